"""Reads files of any format with the caller's function, in the order that a reader asks for."""

import math
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from bakeline.data.core.plan import Order
from bakeline.data.tf import datasets
from bakeline.data.tf.assertions import checked

Dataset: TypeAlias = tf.data.Dataset
ShardFn: TypeAlias = Callable[[Dataset], Dataset]

_plain = tf.autograph.experimental.do_not_convert


def read_files(
    file_read_func: Callable[[tf.Tensor], Dataset],
    sources: list[tuple[list[str], float]],
    order: Order,
    seed: int | None,
    filename_shard_fn: ShardFn | None,
) -> Dataset:
    """Each source is its files, and its share of the records."""

    def read(files: list[str], share: float) -> Dataset:
        names = Dataset.from_tensor_slices(files)
        names = visits = filename_shard_fn(names) if filename_shard_fn else names
        if order.shuffle:
            visits = visits.shuffle(order.file_buffer, seed)
        visits = visits.repeat(order.epochs)
        if not order.epochs:
            visits = _fails_if_empty(names.flat_map(file_read_func), files).concatenate(visits)
        cycle = min(math.ceil(order.readers * share), len(files))
        records = visits.interleave(
            file_read_func, cycle, order.block_length, tf.data.AUTOTUNE, deterministic=True
        )
        return records.shuffle(order.record_buffer, seed) if order.shuffle else records

    streams = [read(files, share) for files, share in sources]
    if len(streams) > 1:
        streams = [Dataset.sample_from_datasets(streams, [share for _, share in sources], seed)]
    return datasets.with_tf1_methods(streams[0])


def _fails_if_empty(records: Dataset, files: list[str]) -> Dataset:
    """A dataset of no strings. Without its error, endless epochs of nothing would hang."""
    problem = (
        f"This worker has no record in the {len(files)} file(s) from {files[0]} on: they are "
        "empty, or filename_shard_fn left it none."
    )
    marks = records.take(1).map(_plain(lambda *_: "record")).concatenate(Dataset.from_tensors(""))
    return marks.take(1).filter(
        _plain(lambda mark: checked(tf.constant(False), tf.not_equal(mark, ""), problem))
    )
