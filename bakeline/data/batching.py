"""Stacks examples into batches, padding those whose shapes differ."""

import tensorflow as tf

from bakeline.data.plan import Batching


def batch(dataset: tf.data.Dataset, batching: Batching) -> tf.data.Dataset:
    """Pads each axis of unknown size, at its end, to the batch's largest: with 0, False or ""."""
    specs = tf.nest.flatten(dataset.element_spec)
    paddable = all(isinstance(s, tf.TensorSpec) and s.shape.rank is not None for s in specs)
    if paddable and not all(spec.shape.is_fully_defined() for spec in specs):
        return dataset.padded_batch(batching.size, drop_remainder=batching.drop_remainder)
    return dataset.batch(batching.size, drop_remainder=batching.drop_remainder)
