"""Selects an example's boxes, together with every other key that has a row for each box."""

import tensorflow as tf

from bakeline.data import keys
from bakeline.data.example import Example
from bakeline.data.standard_fields import InputDataFields as F


def count(example: Example) -> tf.Tensor:
    """The number of boxes, or of classes in an example that has no boxes key."""
    key = F.groundtruth_boxes if F.groundtruth_boxes in example else F.groundtruth_classes
    return tf.shape(example[key])[0]


def score_rows(example: Example) -> tf.Tensor:
    """multiclass_scores as [N, C], or with no rows if it is empty. The decoder leaves it flat."""
    scores = example[F.multiclass_scores]
    if scores.shape.rank != 1:
        return scores
    columns = tf.size(scores) // tf.maximum(count(example), 1)
    return tf.reshape(scores, [tf.size(scores) // tf.maximum(columns, 1), columns])


def take(example: Example, indices: tf.Tensor) -> Example:
    """Keeps the rows at int32 indices, in that order; they may repeat.

    A list that the record lacks has length 0, and stays empty.
    """
    taken = {}
    wanted = tf.shape(indices)
    for key in keys.of_kind(example, *keys.PER_BOX_KINDS):
        value = score_rows(example) if key == F.multiclass_scores else example[key]
        present = tf.sign(tf.gather(tf.shape(value), 0))
        value = tf.gather(value, tf.slice(indices, [0], wanted * present))
        was_flat = key == F.multiclass_scores and example[key].shape.rank == 1
        taken[key] = tf.reshape(value, [-1]) if was_flat else value
    if F.num_groundtruth_boxes in example:
        taken[F.num_groundtruth_boxes] = tf.size(indices)
    return {**example, **taken}


def keep(example: Example, wanted: tf.Tensor) -> Example:
    """Keeps the rows where bool [N] wanted is true."""
    return take(example, tf.cast(tf.where(wanted)[:, 0], tf.int32))


def concat(first: Example, second: Example) -> Example:
    """Returns first, with the rows of second after its own."""
    per_box = keys.of_kind(first, *keys.PER_BOX_KINDS)
    joined = {key: tf.concat([first[key], second[key]], axis=0) for key in per_box}
    if (key := F.num_groundtruth_boxes) in first:
        joined[key] = first[key] + second[key]
    return {**first, **joined}
