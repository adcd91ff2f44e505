"""Loads the libraries that the benchmarks compare with. bakeline does not depend on them."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

# SKOOTS imports these for its models and configs. Its skeleton functions never call them.
_UNUSED_BY_SKOOTS = (
    "bism",
    "bism.backends",
    "bism.models",
    "bism.models.spatial_embedding",
    "bism.modules",
    "yacs",
    "yacs.config",
)


def load_skoots() -> ModuleType | None:
    """Returns skoots.lib.skeleton, or None after saying how to install it."""
    for name in _UNUSED_BY_SKOOTS:
        sys.modules.setdefault(name, mock.MagicMock())
    try:
        return importlib.import_module("skoots.lib.skeleton")
    except ImportError as error:
        print(
            f"SKOOTS is not timed ({error}): pip install torch && pip install --no-deps skoots",
            file=sys.stderr,
        )
        return None


def load_pymatting(name: str) -> Callable[..., Any] | None:
    """Returns a function of pymatting.foreground, or None after saying how to install it."""
    if "pymatting" not in sys.modules:
        spec = importlib.util.find_spec("pymatting")
        if spec is None or spec.origin is None:
            print("PyMatting is not timed: pip install pymatting", file=sys.stderr)
            return None
        # Its __init__ files compile every solver it has, so bare packages stand in for them.
        for package in ("pymatting", "pymatting.util", "pymatting.foreground"):
            folder = Path(spec.origin).parent / package.partition(".")[2]
            sys.modules[package] = ModuleType(package)
            sys.modules[package].__path__ = [str(folder)]
    return getattr(importlib.import_module(f"pymatting.foreground.{name}"), name)
