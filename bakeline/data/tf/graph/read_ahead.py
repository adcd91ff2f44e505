"""Bounds the memory of a parallel interleave, without changing what a checkpoint records."""

from collections.abc import Callable

import tensorflow as tf

_SPARE_CYCLES_BYTES = 256 << 20


def interleave(
    dataset: tf.data.Dataset,
    function: Callable[..., tf.data.Dataset],
    cycle: int,
    *,
    cycle_bytes: int,
    block_length: int = 1,
    threads: int | None,
) -> tf.data.Dataset:
    """Dataset.interleave prepares two more cycles. This leaves them out if they would be large."""
    if threads is None or 2 * cycle_bytes <= _SPARE_CYCLES_BYTES:
        return dataset.interleave(function, cycle, block_length, threads)
    # The public method makes this very dataset, but hides two of its settings.
    from tensorflow.python.data.ops.interleave_op import _ParallelInterleaveDataset

    return _ParallelInterleaveDataset(
        dataset, function, cycle, block_length, threads, block_length, prefetch_input_elements=0
    )
