"""The stream of undecoded records, each with its origin, in the order that a plan asks for."""

import itertools
import logging
import math
import os
import secrets
from typing import TypeAlias

import tensorflow as tf

from bakeline.data import callbacks, framing
from bakeline.data.example import mix
from bakeline.data.plan import Order, Plan, Shard, Source
from bakeline.errors import DataError

Dataset: TypeAlias = tf.data.Dataset

_LOG = logging.getLogger("bakeline")

_READ_AHEAD_BYTES = 2 << 30
_LARGE_BUFFER_BYTES = 4 << 30
_END_OF_FILE = b"\0bakeline: end of file\0"


def read_records(plan: Plan) -> Dataset:
    """Returns (record, origin) pairs."""
    _warn_of_large_buffers(plan)

    @tf.autograph.experimental.do_not_convert
    def records(seed: tf.Tensor) -> Dataset:
        # shuffle() would mix TensorFlow's global seed into ours. This graph is our own.
        tf.compat.v1.get_default_graph().seed = None
        stream = _mix(plan, seed)
        keep_one_in = plan.order.keep_one_in
        return stream.shard(keep_one_in, 0) if keep_one_in > 1 else stream

    return _iteration_seed(plan.seed).flat_map(records)


def _iteration_seed(seed: int | None) -> Dataset:
    """One seed: always the same if the config gives one, else another at each iteration.

    Without this, `model.fit(epochs=n)` over a one-epoch dataset would repeat its augmentations.
    """
    advice = "No seed is set. `seed: {}` gives this iteration of the dataset again."

    @tf.autograph.experimental.do_not_convert
    def logged(seed: tf.Tensor) -> Dataset:
        tf.print(tf.strings.format(advice, seed), output_stream=tf.compat.v1.logging.info)
        return _successive_seeds(seed)

    if seed is not None:  # made inside a function, so that each iteration starts it afresh
        first = tf.autograph.experimental.do_not_convert(lambda _: _successive_seeds(seed))
        return Dataset.range(1).flat_map(first)
    if not (tf.executing_eagerly() or tf.inside_function()):
        return Dataset.random().take(1).flat_map(logged)  # a TF1 graph draws at each initializer
    global_seed, op_seed = tf.compat.v1.random.get_seed(None)  # set by tf.random.set_seed
    drawn = secrets.randbits(62) if global_seed is None else (global_seed << 31) + op_seed
    _LOG.info(advice.format(drawn).replace("this", "the first"))
    return _successive_seeds(drawn)


def _successive_seeds(seed: int | tf.Tensor) -> Dataset:
    # Dataset.random would mix in TensorFlow's global seed.
    variant = tf.raw_ops.RandomDatasetV2(
        seed=seed,
        seed2=1,
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        rerandomize_each_iteration=True,
        output_types=[tf.int64],
        output_shapes=[[]],
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int64)).take(1)


def _mix(plan: Plan, seed: tf.Tensor) -> Dataset:
    streams = [_read_source(plan, index, seed) for index in range(len(plan.sources))]
    if len(streams) == 1:
        return streams[0]
    total = sum(source.weight for source in plan.sources)
    weights = [source.weight / total for source in plan.sources]
    return Dataset.sample_from_datasets(streams, weights, seed=mix(seed, _worker(plan)))


def _worker(plan: Plan) -> int:
    return plan.shard.index if plan.shard else 0


def _read_source(plan: Plan, index: int, seed: tf.Tensor) -> Dataset:
    order, source, shard = plan.order, plan.sources[index], plan.shard or Shard()
    share = source.weight / sum(source.weight for source in plan.sources)
    readers = min(math.ceil(order.readers * share), len(source.files))
    first = sum(len(earlier.files) for earlier in plan.sources[:index])
    # Workers divide the files before any shuffle; where those are too few, each file's records.
    by_file = len(source.files) >= shard.count
    mine = range(first, first + len(source.files))
    mine = mine[shard.index :: shard.count] if by_file else mine
    if not by_file and order.epochs is None:
        _require_records(source, shard)
    shuffle_seed = mix(seed, index, shard.index)

    @tf.autograph.experimental.do_not_convert
    def files_of_epoch(epoch: tf.Tensor) -> Dataset:
        files = Dataset.range(mine.start, mine.stop, mine.step)
        if order.shuffle:
            files = files.shuffle(order.file_buffer, seed=mix(shuffle_seed, epoch))
        return Dataset.zip(Dataset.from_tensors(tf.stack([seed, epoch])).repeat(), files)

    @tf.autograph.experimental.do_not_convert
    def records_of_file(seed_and_epoch: tf.Tensor, file: tf.Tensor) -> Dataset:
        records = _read_file(plan, file, tf.concat([seed_and_epoch, [file]], axis=0))
        if by_file:
            return records
        # Each file starts with the next worker, so that short files leave none without records.
        return records.shard(shard.count, (shard.index + first - file) % shard.count)

    records = (
        Dataset.range(order.epochs or 2**62)
        .flat_map(files_of_epoch)
        .interleave(
            records_of_file,
            cycle_length=readers,
            block_length=order.block_length,
            num_parallel_calls=_reading_threads(order, source, readers),
        )
    )
    return records.shuffle(order.record_buffer, seed=shuffle_seed) if order.shuffle else records


def _require_records(source: Source, shard: Shard) -> None:
    """A worker with no record of its own would search endless epochs for one."""
    for position, file in enumerate(source.files):
        skipped = (shard.index - position) % shard.count
        if next(itertools.islice(framing.payloads(file), skipped, None), None) is not None:
            return
    raise DataError(
        f"{source.files[0].path} and its like have too few records for {shard.count} workers: "
        f"none is left for worker {shard.index}."
    )


def _reading_threads(order: Order, source: Source, readers: int) -> int | None:
    """None, which reads on the caller's thread, where parallel readers would hold too much."""
    held = 3 * readers * 2 * order.block_length  # tf.data opens 3 cycles, and buffers 2 blocks each
    if held * source.record_bytes > _READ_AHEAD_BYTES:
        return None
    return min(readers, 2 * (os.cpu_count() or 1))


def _read_file(plan: Plan, file: tf.Tensor, origin: tf.Tensor) -> Dataset:
    """One file's records. TensorFlow's error for a damaged one names no file, so we raise ours.

    A graph cannot catch an error, but it can see one: a count of reads taken before
    ignore_errors runs ahead of a count taken after it. The end marker shows the final counts.
    """
    path = tf.gather([f.path for f in plan.files], file)
    compression = tf.gather([f.compression for f in plan.files], file)

    def explain(file: int, number: int) -> str:
        return framing.explain_damage(plan.files[file], int(number))

    @tf.autograph.experimental.do_not_convert
    def is_record(number: tf.Tensor, read: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        attempt, record = read
        return tf.cond(
            tf.equal(attempt, number),
            lambda: tf.not_equal(record, _END_OF_FILE),
            lambda: callbacks.fail(explain, [file, number]),
        )

    @tf.autograph.experimental.do_not_convert
    def with_origin(number: tf.Tensor, read: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, ...]:
        return read[1], tf.concat([origin, [number]], axis=0)

    # ignore_errors would retry forever a file that no longer opens, so it is opened once outside.
    opens = tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1).skip(1)
    reads = tf.data.TFRecordDataset(path, compression, buffer_size=256 << 10)
    counted = reads.concatenate(Dataset.from_tensors(_END_OF_FILE)).enumerate().ignore_errors()
    return opens.enumerate().concatenate(counted).enumerate().filter(is_record).map(with_origin)


def _warn_of_large_buffers(plan: Plan) -> None:
    size = plan.order.record_buffer * sum(source.record_bytes for source in plan.sources)
    if plan.order.shuffle and size > _LARGE_BUFFER_BYTES:
        _LOG.warning(
            "A full shuffle buffer of %d records takes about %.1f GB. Lower shuffle_buffer_size.",
            plan.order.record_buffer,
            size / 1e9,
        )
