"""shuffle_mode BUFFER: files are read from start to end, interleaved, and shuffled in a buffer."""

import itertools
import logging
import math
import os
from typing import TypeAlias

import tensorflow as tf

from bakeline import parallel
from bakeline.data.core.plan import FileSet, Order, Plan, Shard
from bakeline.data.storage import framing
from bakeline.data.tf.example import mix
from bakeline.data.tf.graph import read_ahead
from bakeline.data.tf.graph.readers import schedule
from bakeline.data.tf.graph.readers.reading import Reader
from bakeline.errors import ConfigError, DataError

Dataset: TypeAlias = tf.data.Dataset

_LOG = logging.getLogger("bakeline")

_READ_AHEAD_BYTES = 2 << 30
_SPARE_FILES = 16  # that are opened before their turn, of all sources together
_OTHER_FILES = 32  # that any program has open
LARGE_BUFFER_BYTES = 4 << 30


def read(plan: Plan, reader: Reader, seed: tf.Tensor | int) -> Dataset:
    warn_of_large_buffers(plan)
    reader = reader.loaded()
    readers = _readers(plan)
    if not plan.service:
        _require_open_files(sum(readers))
    streams = [_read_source(plan, reader, *source, seed) for source in enumerate(readers)]
    records = streams[0]
    if len(streams) > 1:
        worker = (plan.shard or Shard()).index
        records = Dataset.sample_from_datasets(streams, plan.records.shares, seed=mix(seed, worker))
    keep_one_in = plan.order.keep_one_in
    return records.shard(keep_one_in, 0) if keep_one_in > 1 else records


def read_in_splits(plan: Plan, reader: Reader, seed: tf.Tensor | int) -> Dataset:
    """For tf.data service. A split is one file of one epoch."""
    if plan.order.keep_one_in > 1 or plan.skip_bad_records:
        raise ConfigError(
            "With data_service, sample_1_of_n_examples and on_bad_record: SKIP need "
            "shuffle_mode: GLOBAL."
        )
    return read(plan, reader, seed)


def count(plan: Plan, reader: Reader) -> int | None:
    """This worker's records in an epoch, if `build` has passed over all their headers."""
    shard, total = plan.shard or Shard(), 0
    for files in map(plan.records.file_numbers, range(len(plan.records.sets))):
        by_file = len(files) >= shard.count
        for file in files[shard.index :: shard.count] if by_file else files:
            if (records := reader.streams.count(file)) is None:
                return None
            first = (shard.index + files.start - file) % shard.count
            total += records if by_file else len(range(first, records, shard.count))
    return total


def _readers(plan: Plan) -> list[int]:
    """How many files of each source take turns."""
    pairs = zip(plan.records.shares, plan.records.sets, strict=True)
    return [min(math.ceil(plan.order.readers * share), len(each.files)) for share, each in pairs]


def _require_open_files(count: int) -> None:
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    if 0 < limit < count + _SPARE_FILES + _OTHER_FILES:
        raise ConfigError(
            f"This reader keeps {count} files open, too many under `ulimit -n {limit}`. Lower "
            "num_readers or the number of weights, or set engine: BATCH or shuffle_mode: GLOBAL."
        )


def _read_source(
    plan: Plan, reader: Reader, index: int, readers: int, seed: tf.Tensor | int
) -> Dataset:
    order, source, shard = plan.order, plan.records.sets[index], plan.shard or Shard()
    # Workers divide the files before any shuffle; where those are too few, each file's records.
    files = plan.records.file_numbers(index)
    by_file = len(files) >= shard.count
    if not by_file and order.epochs is None:
        _require_records(source, shard)
    shuffle_seed = mix(seed, index, shard.index)

    @tf.autograph.experimental.do_not_convert
    def records_of_file(epoch: tf.Tensor, file: tf.Tensor) -> Dataset:
        records = reader.whole_file(tf.stack([seed, epoch, file]))
        if by_file:
            return records
        # Each file starts with the next worker, so that short files leave none without records.
        return records.shard(shard.count, (shard.index + files.start - file) % shard.count)

    visit = _splits if plan.service else _visits
    records = visit(order, files[shard.index :: shard.count] if by_file else files, shuffle_seed)
    records = read_ahead.interleave(
        records,
        records_of_file,
        # A service worker that read ahead would take the splits that the others need.
        min(readers, 2) if plan.service else readers,
        cycle_bytes=2 * readers * order.block_length * source.record_bytes,
        block_length=order.block_length,
        most_spare=int(_SPARE_FILES * plan.records.shares[index]),
        threads=None if plan.service else _reading_threads(order, source, readers),
    )
    if not order.shuffle:
        return records
    records = shuffled(records, order.buffer_of(index), shuffle_seed)
    # TensorFlow would restore a full-sized buffer into a smaller one, and give wrong records.
    # With one more stage, it refuses such a checkpoint.
    is_smaller = order.buffer_of(index) < order.record_buffer
    return records.take(schedule.ENDLESS) if is_smaller else records


def shuffled(dataset: Dataset, buffer_size: int, seed: tf.Tensor) -> Dataset:
    """Dataset.shuffle, less its seed generator, which inside a function would block checkpoints."""
    specs = tf.nest.flatten(dataset.element_spec)
    variant = tf.raw_ops.ShuffleDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        buffer_size=buffer_size,
        seed=seed,
        seed2=1,
        reshuffle_each_iteration=False,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    result = tf.data.experimental.from_variant(variant, dataset.element_spec)
    result.source = dataset  # its callbacks live only as long as the Python object
    return result


def _visits(order: Order, files: range, seed: tf.Tensor) -> Dataset:
    """(epoch, file) pairs."""

    @tf.autograph.experimental.do_not_convert
    def of_epoch(epoch: tf.Tensor) -> Dataset:
        numbers = Dataset.range(files.start, files.stop, files.step)
        if order.shuffle:
            numbers = shuffled(numbers, order.file_buffer, mix(seed, epoch))
        return Dataset.zip(Dataset.from_tensors(epoch).repeat(), numbers)

    return Dataset.range(order.epochs or schedule.ENDLESS).flat_map(of_epoch)


def _splits(order: Order, files: range, seed: tf.Tensor) -> Dataset:
    """(epoch, file) pairs, each computed from its position alone."""

    @tf.autograph.experimental.do_not_convert
    def at(position: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        epoch, place = position // len(files), position % len(files)
        if order.shuffle:
            place = schedule.permute(place, len(files), seed, epoch)
        return epoch, files.start + files.step * place

    return Dataset.range((order.epochs or 0) * len(files) or schedule.ENDLESS).map(at)


def _require_records(source: FileSet, shard: Shard) -> None:
    """A worker with no record of its own would search endless epochs for one."""
    for position, file in enumerate(source.files):
        skipped = (shard.index - position) % shard.count
        if next(itertools.islice(framing.payloads(file), skipped, None), None) is not None:
            return
    raise DataError(
        f"{source.files[0].path} and its like have too few records for {shard.count} workers: "
        f"none is left for worker {shard.index}."
    )


def _reading_threads(order: Order, source: FileSet, readers: int) -> int | None:
    """None, which reads on the caller's thread, where parallel readers would hold too much."""
    held = 3 * readers * 2 * order.block_length  # tf.data opens 3 cycles, and buffers 2 blocks each
    if held * source.record_bytes > _READ_AHEAD_BYTES:
        return None
    return min(readers, 2 * parallel.cores())


def warn_of_large_buffers(plan: Plan) -> None:
    if plan.shuffle_buffer_bytes > LARGE_BUFFER_BYTES:
        _LOG.warning("%s", large_buffer_advice(plan.order.record_buffer, plan.shuffle_buffer_bytes))


def large_buffer_advice(records: int, size: int) -> str:
    return (
        f"A full shuffle buffer of {records} records takes about {size / 1e9:.1f} GB. Lower "
        "shuffle_buffer_size, or set shuffle_mode: GLOBAL, which needs no buffer."
    )
