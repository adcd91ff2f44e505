"""Protobuf InputReader configs to fast tf.data pipelines, with CuPy kernel steps."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bakeline.builders.config_flags import config_from_flags, define_flags
    from bakeline.builders.transforms import kernel_step, transform
    from bakeline.data.tf.bridge.differentiable import entropy

__all__ = ["config_from_flags", "define_flags", "entropy", "kernel_step", "transform"]
__version__ = "0.1.0"

# Imported on first use, so that bakeline.kernels and `bakeline --help` need no TensorFlow.
_HOMES = {
    "config_from_flags": "bakeline.builders.config_flags",
    "define_flags": "bakeline.builders.config_flags",
    "entropy": "bakeline.data.tf.bridge.differentiable",
    "kernel_step": "bakeline.builders.transforms",
    "transform": "bakeline.builders.transforms",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bakeline' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
