"""Specs to TensorFlow's, and back."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from bakeline.data.core.specs import Spec, Specs


def to_tf(specs: Specs) -> dict[str, tf.TensorSpec]:
    return {
        key: tf.TensorSpec(None if spec.rank is None else spec.shape, tf.as_dtype(spec.dtype))
        for key, spec in specs.items()
    }


def of_tensors(example: Mapping[str, Any]) -> dict[str, Spec]:
    """Of dense tensors, or of their specs. Other values are left out."""
    return {
        key: Spec(None if v.shape.rank is None else v.shape.as_list(), v.dtype.as_numpy_dtype)
        for key, v in example.items()
        if isinstance(v, tf.Tensor | tf.TensorSpec) and v.dtype.is_numpy_compatible
    }
