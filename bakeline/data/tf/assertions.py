"""Checks on values inside a graph."""

import tensorflow as tf


def checked(value: tf.Tensor, condition: tf.Tensor, *message: str | tf.Tensor) -> tf.Tensor:
    """Returns value, which fails with the message's words unless the scalar condition holds.

    Tensors in the message must be int32 or strings: any other type costs a cond.
    """
    words = [tf.convert_to_tensor(word) for word in message]
    with tf.control_dependencies([tf.debugging.Assert(condition, words, summarize=8)]):
        return tf.identity(value)
