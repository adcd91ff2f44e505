"""Shuffling and mixing as arithmetic on positions, so that any position can be computed alone.

A saved step number means the same record in every release, so these functions must not change.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bakeline.data.order.stream import ENDLESS, whole_weights

_ROUNDS = 40  # two positions move together through a round with probability 1/2


def permute(places: tf.Tensor, size: Any, seed: Any, epochs: Any) -> tf.Tensor:
    """Maps int64 places in [0, size) through the permutation that seed and their epochs choose.

    This is the swap-or-not shuffle (Hoang, Morris and Rogaway, 2012), exact for every size.
    """
    key = _scramble(_scramble(tf.convert_to_tensor(seed, tf.int64)) + epochs)

    def swap(number: tf.Tensor, places: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        round_key = _scramble(key + number)
        partners = (round_key % size - places) % size
        swaps = _scramble(round_key + tf.maximum(places, partners) + 1) < 0
        return number + 1, tf.reshape(tf.where(swaps, partners, places), tf.shape(places))

    first = tf.constant(0, tf.int64)
    return tf.while_loop(lambda number, _: number < _ROUNDS, swap, (first, places))[1]


def _scramble(value: tf.Tensor) -> tf.Tensor:
    """SplitMix64's output function."""
    bits = tf.bitcast(value, tf.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        shifted = tf.bitwise.right_shift(bits, tf.constant(shift, tf.uint64))
        bits = tf.bitwise.bitwise_xor(bits, shifted) * tf.constant(factor, tf.uint64)
    return tf.bitcast(bits, tf.int64)


class Blend:
    """Sources take turns in exact proportion. One that has given all its items loses its turns."""

    def __init__(self, shares: Sequence[float], lengths: Sequence[int]) -> None:
        self._weights = whole_weights(shares)
        self._lengths = lengths

    def counts(self, turns: Any) -> list[Any]:
        """How many of the first turns each source has, lost ones included. Takes tensors too."""
        counts = []
        for index, weight in enumerate(self._weights):
            counts.append(turns * weight // sum(self._weights[index:]))
            turns = turns - counts[-1]
        return counts

    def items(self, turns: int) -> int:
        """How many items the first turns give."""
        return sum(map(min, self.counts(turns), self._lengths))

    def turn_of_item(self, item: int) -> int:
        """The first turn before which that many items, or all there are, have been given."""
        low, high = 0, ENDLESS
        item = min(item, self.items(high))
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if self.items(middle) < item else (low, middle)
        return low

    def at(self, turns: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """For the turns that give an item: its source, its number there, and its number in all."""
        before, after = (tf.stack(self.counts(t), axis=1) for t in (turns, turns + 1))
        lengths = tf.constant(self._lengths, tf.int64)
        given = tf.where((after > before) & (before < lengths))
        items = tf.reduce_sum(tf.minimum(before, lengths), axis=1)
        return given[:, 1], tf.gather_nd(before, given), tf.gather(items, given[:, 0])
