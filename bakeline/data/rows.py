"""Selects an example's boxes, together with every other key that has a row for each box."""

import tensorflow as tf

from bakeline.data import keys
from bakeline.data.example import Example
from bakeline.data.standard_fields import InputDataFields as F


def take(example: Example, indices: tf.Tensor) -> Example:
    """Keeps the rows at int32 indices, in that order; they may repeat.

    A list that the record lacks has length 0, and stays empty.
    """
    taken = {}
    for key in keys.of_kind(example, *keys.PER_BOX_KINDS):
        value = example[key]
        flat_scores = key == F.multiclass_scores and value.shape.rank == 1
        if flat_scores:
            boxes, size = tf.shape(example[F.groundtruth_boxes])[0], tf.size(value)
            columns = size // tf.maximum(boxes, 1)
            value = tf.reshape(value, [size // tf.maximum(columns, 1), columns])
        present = tf.minimum(tf.shape(value)[0], 1)
        value = tf.gather(value, indices[: present * tf.size(indices)])
        taken[key] = tf.reshape(value, [-1]) if flat_scores else value
    if F.num_groundtruth_boxes in example:
        taken[F.num_groundtruth_boxes] = tf.size(indices)
    return {**example, **taken}


def keep(example: Example, wanted: tf.Tensor) -> Example:
    """Keeps the rows where bool [N] wanted is true."""
    return take(example, tf.cast(tf.where(wanted)[:, 0], tf.int32))
