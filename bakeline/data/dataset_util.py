"""Helpers for writing tf.train.Example records, and for iterating in a TF1 graph."""

from collections.abc import Iterable

import tensorflow as tf


def int64_feature(value: int) -> tf.train.Feature:
    return int64_list_feature([value])


def int64_list_feature(value: Iterable[int]) -> tf.train.Feature:
    return tf.train.Feature(int64_list=tf.train.Int64List(value=value))


def bytes_feature(value: bytes) -> tf.train.Feature:
    return bytes_list_feature([value])


def bytes_list_feature(value: Iterable[bytes]) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=value))


def float_feature(value: float) -> tf.train.Feature:
    return float_list_feature([value])


def float_list_feature(value: Iterable[float]) -> tf.train.Feature:
    return tf.train.Feature(float_list=tf.train.FloatList(value=value))


def make_initializable_iterator(dataset: tf.data.Dataset) -> tf.compat.v1.data.Iterator:
    """A TF1 iterator that tables_initializer(), a Supervisor or a MonitoredSession starts."""
    iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
    tf.compat.v1.add_to_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    return iterator
