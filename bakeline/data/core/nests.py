"""Nested structures of tensors or specs, as flat dicts."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf


def flatten(structure: Any) -> dict[str, Any]:
    """Names each leaf by its path. A flat dict keeps its keys."""
    paths = ("/".join(map(str, p)) for p in tf.__internal__.nest.yield_flat_paths(structure))
    return dict(zip(paths, tf.nest.flatten(structure), strict=True))


def unflatten(structure: Any, leaves: Mapping[str, Any]) -> Any:
    return tf.nest.pack_sequence_as(structure, [leaves[key] for key in flatten(structure)])
