"""Small pieces that the detection layouts share."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bakeline.data.layouts import lists
from bakeline.data.layouts.detection import CONTEXT_FEATURE_LENGTH, CONTEXT_FEATURES
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example


def list_of(dtype: Any) -> tf.io.FixedLenSequenceFeature:
    """A list that is empty if the record lacks it. Cheaper than a sparse VarLenFeature."""
    return tf.io.FixedLenSequenceFeature([], tf.as_dtype(dtype), allow_missing=True)


def stack_columns(columns: Sequence[tf.Tensor], what: str) -> tf.Tensor:
    """Stacks lists of one length as [length, len(columns)]. The error calls them what."""
    lengths = tf.concat(tf.shape_n(columns), axis=0)
    equal = tf.reduce_all(tf.equal(lengths, lengths[0]))
    first = checked(columns[0], equal, *lists.unequal(what, lengths))
    return tf.stack([first, *columns[1:]], axis=1)


def rows_of(flat: tf.Tensor, width: int | tf.Tensor, key: str, unit: str) -> tf.Tensor:
    """Cuts the list of record key into [rows, width]. The error calls the width unit."""
    size = tf.size(flat)
    rows = size // tf.maximum(width, 1)
    words = lists.no_multiple(key, size, unit, width)
    return tf.reshape(checked(flat, tf.equal(rows * width, size), *words), [rows, width])


def either(use_first: tf.Tensor, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Chooses between two short lists of any lengths, more cheaply than a cond."""
    chosen = tf.cast(use_first, tf.int32)
    return tf.concat([first[: chosen * tf.size(first)], second[chosen * tf.size(second) :]], axis=0)


def context_features(stored: Example) -> Example:
    length = stored[CONTEXT_FEATURE_LENGTH]
    features = rows_of(
        stored[CONTEXT_FEATURES],
        tf.cast(length, tf.int32),
        CONTEXT_FEATURES,
        CONTEXT_FEATURE_LENGTH,
    )
    return {F.context_features: features, F.context_feature_length: length}
