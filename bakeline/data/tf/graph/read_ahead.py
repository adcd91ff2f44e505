"""Bounds the memory of a parallel interleave, without changing what a checkpoint records."""

from collections.abc import Callable

import tensorflow as tf

_SPARE_CYCLES_BYTES = 256 << 20
_SPARE_ELEMENT_BYTES = 32 << 20  # Beside reading more than this, opening a file takes no time.
_WORKING_BYTES = 512 << 20  # of one stage


def interleave(
    dataset: tf.data.Dataset,
    function: Callable[..., tf.data.Dataset],
    cycle: int,
    *,
    cycle_bytes: int,
    block_length: int = 1,
    most_spare: int | None = None,
    threads: int | None,
) -> tf.data.Dataset:
    """Dataset.interleave prepares two more cycles. This has fewer if they are large or many."""
    if threads and cycle_bytes > min(_SPARE_CYCLES_BYTES // 2, cycle * _SPARE_ELEMENT_BYTES):
        return _bounded(dataset, function, cycle, block_length, threads, block_length, 0)
    if threads and most_spare is not None and most_spare < 2 * cycle:
        buffer = tf.data.AUTOTUNE
        return _bounded(dataset, function, cycle, block_length, threads, buffer, most_spare)
    return dataset.interleave(function, cycle, block_length, threads)


def most_in_work(element_bytes: int) -> int:
    """How many elements a stage may work on at once, if each takes that much memory meanwhile."""
    return max(1, _WORKING_BYTES // (element_bytes + 1))


def interleave_blocks(
    dataset: tf.data.Dataset,
    function: Callable[..., tf.data.Dataset],
    cycle: int,
    *,
    at_once: int,
    block_length: int = 1,
) -> tf.data.Dataset:
    """For a function that gives one block. Works on at_once elements, at most three cycles."""
    if at_once >= 3 * cycle:
        return dataset.interleave(function, cycle, block_length, cycle)
    # An element is freed once its end is read, for which its buffer must be longer than its block.
    threads, spare = min(at_once, cycle), max(at_once - cycle, 0)
    return _bounded(dataset, function, cycle, block_length, threads, 2 * block_length, spare)


def _bounded(
    dataset: tf.data.Dataset,
    function: Callable[..., tf.data.Dataset],
    cycle: int,
    block_length: int,
    threads: int,
    buffer: int,
    spare: int,
) -> tf.data.Dataset:
    """Each element keeps up to buffer results, and spare more elements start before their turn."""
    # The public method makes this very dataset, but hides these two settings.
    from tensorflow.python.data.ops.interleave_op import _ParallelInterleaveDataset

    return _ParallelInterleaveDataset(
        dataset, function, cycle, block_length, threads, buffer, spare
    )
