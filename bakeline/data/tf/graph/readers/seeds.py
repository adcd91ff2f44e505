"""The seed that an iteration of a dataset starts from."""

import logging
import secrets

import numpy as np
import tensorflow as tf

from bakeline.data.core.plan import Order
from bakeline.data.tf.example import mix

_LOG = logging.getLogger("bakeline")
_SCALARS = {"output_types": [tf.int64], "output_shapes": [[]]}
_ADVICE = "bakeline: no seed is set. `seed: {}` gives this iteration of the dataset again."


def iteration_seed(seed: int | None, order: Order) -> tf.data.Dataset:
    """One seed, which differs in each iteration. An endless stream keeps the config's.

    Otherwise `model.fit(epochs=n)` over a one-epoch dataset would repeat its augmentations.
    """
    if seed is not None and not (order.epochs and order.reshuffles):
        return tf.data.Dataset.from_tensors(tf.constant(seed, tf.int64))
    if seed is not None:
        is_tf1 = not tf.compat.v1.executing_eagerly_outside_functions()
        with tf.init_scope(), tf.__internal__.eager_context.eager_mode():
            first = int(next(iter((_of_a_shuffle if is_tf1 else _random)(seed, 1))))
        to_seed = tf.autograph.experimental.do_not_convert(
            lambda n: tf.where(tf.equal(n, first), np.int64(seed), n)
        )
        return numbers(seed).take(1).map(to_seed)

    @tf.autograph.experimental.do_not_convert
    def logged(drawn: tf.Tensor) -> tf.Tensor:
        # Python's log would need a callback, which keeps a graph from running on another machine.
        tf.print(tf.strings.format(_ADVICE, drawn), output_stream=tf.compat.v1.logging.info)
        return drawn

    # A TF1 graph draws anew each time that its iterator is initialized.
    again = (order.reshuffles and (tf.executing_eagerly() or tf.inside_function())) or None
    return tf.data.Dataset.random(rerandomize_each_iteration=again).take(1).map(logged)


def numbers(seed: int | None) -> tf.data.Dataset:
    """int64, which differ in each iteration. They follow the seed, or else TensorFlow's."""
    first, second = tf.compat.v1.get_seed(None) if seed is None else (seed, 1)
    make = _random if tf.compat.v1.executing_eagerly_outside_functions() else _of_a_shuffle
    return make(first or 0, second or 0)


def _random(seed: int, seed2: int) -> tf.data.Dataset:
    variant = tf.raw_ops.RandomDatasetV2(
        seed=seed,
        seed2=seed2,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        **_SCALARS,
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64))


def _of_a_shuffle(seed: int, seed2: int) -> tf.data.Dataset:
    """TF1's one-shot iterator cannot hold a seed generator, and this op has one inside it."""
    variant = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(tf.data.Dataset.range(64)),
        buffer_size=64,
        seed=seed,
        seed2=seed2,
        reshuffle_each_iteration=True,
        **_SCALARS,
    )
    shuffled = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64))
    return shuffled.batch(16).map(tf.autograph.experimental.do_not_convert(lambda n: mix(n)))


def fixed_seed(seed: int | None) -> int:
    """The config's seed, or one that is drawn now."""
    if seed is None:
        seed = secrets.randbits(62)
        _LOG.info("No seed is set, so %d was drawn.", seed)
    return seed
