"""The seed that an iteration of a dataset starts from."""

import logging
import secrets

import tensorflow as tf

_LOG = logging.getLogger("bakeline")
_ADVICE = "bakeline: no seed is set. `seed: {}` gives this iteration of the dataset again."


def iteration_seed(seed: int | None) -> tf.data.Dataset:
    """One seed: the config's, or else another at each iteration.

    Otherwise `model.fit(epochs=n)` over a one-epoch dataset would repeat its augmentations.
    """
    if seed is not None:
        return tf.data.Dataset.from_tensors(tf.constant(seed, tf.int64))

    @tf.autograph.experimental.do_not_convert
    def logged(drawn: tf.Tensor) -> tf.Tensor:
        # Python's log would need a callback, which keeps a graph from running on another machine.
        tf.print(tf.strings.format(_ADVICE, drawn), output_stream=tf.compat.v1.logging.info)
        return drawn

    # A TF1 graph draws anew each time that its iterator is initialized.
    again = tf.executing_eagerly() or tf.inside_function() or None
    return tf.data.Dataset.random(rerandomize_each_iteration=again).take(1).map(logged)


def numbers(seed: int | None) -> tf.data.Dataset:
    """Endless int64, which differ in each iteration. They follow the seed, or else TensorFlow's."""
    first, second = tf.compat.v1.get_seed(None) if seed is None else (seed, 1)
    variant = tf.raw_ops.RandomDatasetV2(
        seed=first or 0,
        seed2=second or 0,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64))


def fixed_seed(seed: int | None) -> int:
    """The config's seed, or one that is drawn now."""
    if seed is None:
        seed = secrets.randbits(62)
        _LOG.info("No seed is set, so %d was drawn.", seed)
    return seed
