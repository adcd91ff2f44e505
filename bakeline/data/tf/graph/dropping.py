"""Drops flagged examples, and fails if an endless stream holds no others."""

from typing import Any

import tensorflow as tf

from bakeline.data.tf.example import Example


def drop_flagged(dataset: tf.data.Dataset, *, limit: int | None, message: str) -> tf.data.Dataset:
    """Turns (example, origin, keep) triples into pairs. Fails after limit drops in a row."""

    @tf.autograph.experimental.do_not_convert
    def count(run: tf.Tensor, triple: tuple[Any, ...]) -> tuple[tf.Tensor, Any]:
        run = tf.where(triple[2], 0, run + 1)
        check = tf.debugging.Assert(run < limit, [f"{limit} records in a row {message}"])
        with tf.control_dependencies([check]):
            return tf.identity(run), triple

    @tf.autograph.experimental.do_not_convert
    def pair(example: Example, origin: tf.Tensor, _: tf.Tensor) -> tuple[Example, tf.Tensor]:
        return example, origin

    if limit:
        dataset = dataset.scan(tf.constant(0), count)
    return dataset.filter(tf.autograph.experimental.do_not_convert(lambda *triple: triple[2])).map(
        pair
    )
