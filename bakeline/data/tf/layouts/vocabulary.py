"""Looks names up in a graph that holds only constants.

A lookup table is a resource: it needs an initializer, and one-shot iterators refuse it.
"""

import itertools

import numpy as np
import tensorflow as tf

from bakeline.data.layouts.vocabulary import UNKNOWN, Vocabulary


def lookup(vocabulary: Vocabulary, text: tf.Tensor) -> tf.Tensor:
    """Returns the int64 [N] ids of string [N] text, and UNKNOWN where no name is equal.

    A binary search over hashes finds the one name that each text can be. TensorFlow's own
    hashes would not do: the names must be hashed here, where no op may be running yet.
    """
    names = list(vocabulary.by_bytes) or [b""]
    ids = np.array(list(vocabulary.by_name.values()) or [UNKNOWN], np.int64)
    weights, hashes = _distinct_hashes(names)
    order = np.argsort(hashes)

    codes = tf.io.decode_raw(text, tf.uint8, fixed_length=weights.size)
    wanted = tf.reduce_sum(tf.cast(codes, tf.int64) * weights, axis=1)
    wanted += tf.cast(tf.strings.length(text), tf.int64)
    # Without the last hash, whatever is larger than the others lands on the last name.
    found = tf.gather(order, tf.searchsorted(hashes[order][:-1], wanted))
    matches = tf.equal(tf.gather(tf.constant(names), found), text)
    return tf.where(matches, tf.gather(ids, found), tf.constant(UNKNOWN, tf.int64))


def _distinct_hashes(names: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Draws a weight for each byte position, until length + weighted sum tells all names apart."""
    codes = [np.frombuffer(name, np.uint8) for name in names]
    for seed in itertools.count():
        weights = np.random.default_rng(seed).integers(1 << 36, size=max(map(len, names)) + 1)
        hashes = np.array([len(code) + code @ weights[: len(code)] for code in codes], np.int64)
        if np.unique(hashes).size == len(names):
            break
    return weights, hashes
