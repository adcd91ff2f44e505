"""Selects an example's boxes, together with every other key that has a row for each box."""

from collections.abc import Callable

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.example import Example


def count(example: Example) -> tf.Tensor:
    """The number of boxes, or of classes in an example that has no boxes key."""
    key = F.groundtruth_boxes if F.groundtruth_boxes in example else F.groundtruth_classes
    return tf.shape(example[key])[0]


def length(value: tf.Tensor) -> tf.Tensor:
    """The size of the first axis."""
    value = tf.convert_to_tensor(value)
    return tf.size(value) if value.shape.rank == 1 else tf.shape(value)[0]  # one op, not two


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
    taken = {key: example[key] for key in keys.of_kind(example, *keys.PER_BOX_KINDS)}
    is_flat = F.multiclass_scores in taken and taken[F.multiclass_scores].shape.rank == 1
    if is_flat:
        taken[F.multiclass_scores] = score_rows(example)
    # Each op costs more than its arithmetic here, so the keys share those that they can.
    lengths = tf.convert_to_tensor([length(value) for value in taken.values()], tf.int32)
    counts = tf.unstack(tf.expand_dims(tf.sign(lengths) * tf.size(indices), 1), len(taken))
    for key, wanted in zip(list(taken), counts, strict=True):
        taken[key] = tf.gather(taken[key], tf.slice(indices, [0], wanted))
    if is_flat:
        taken[F.multiclass_scores] = tf.reshape(taken[F.multiclass_scores], [-1])
    if F.num_groundtruth_boxes in example:
        taken[F.num_groundtruth_boxes] = tf.size(indices)
    return {**example, **taken}


def keep(example: Example, wanted: tf.Tensor) -> Example:
    """Keeps the rows where bool [N] wanted is true."""
    return take(example, tf.cast(tf.reshape(tf.where(wanted), [-1]), tf.int32))


def change_if(chosen: tf.Tensor, change: Callable[[Example], Example], example: Example) -> Example:
    """Changes the rows if bool [] chosen is true. Other keys stay out of the conditional."""
    names = [*keys.of_kind(example, *keys.PER_BOX_KINDS), F.num_groundtruth_boxes]
    own = {key: example[key] for key in names if key in example}
    return {**example, **tf.cond(chosen, lambda: change(own), lambda: own)}


def concat(first: Example, second: Example) -> Example:
    """Returns first, with the rows of second after its own."""
    per_box = keys.of_kind(first, *keys.PER_BOX_KINDS)
    joined = {key: tf.concat([first[key], second[key]], axis=0) for key in per_box}
    if (key := F.num_groundtruth_boxes) in first:
        joined[key] = first[key] + second[key]
    return {**first, **joined}
