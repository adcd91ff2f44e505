"""Reads files of any format with the caller's function, in the order that a reader asks for."""

import math
import os
from collections.abc import Callable, Iterable
from typing import TypeAlias

import tensorflow as tf

from bakeline.builders.planning import reader_plan
from bakeline.data.storage import record_files
from bakeline.data.tf import datasets
from bakeline.data.tf.assertions import checked
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

Dataset: TypeAlias = tf.data.Dataset
Path: TypeAlias = str | os.PathLike[str]
ShardFn: TypeAlias = Callable[[Dataset], Dataset]

_plain = tf.autograph.experimental.do_not_convert


def read_dataset(
    file_read_func: Callable[[tf.Tensor], Dataset],
    input_files: Path | Iterable[Path],
    config: InputReader,
    filename_shard_fn: ShardFn | None = None,
) -> Dataset:
    """Returns the files' undecoded records: interleaved, repeated and shuffled.

    Args:
        file_read_func: maps a path to its records, as tf.data.TFRecordDataset does.
        input_files: paths or globs. Each must match a file.
        config: gives `shuffle` and its two buffer sizes, `seed`, `num_epochs`, `num_readers`,
            `read_block_length` and `sample_from_datasets_weights`, one for each of input_files.
            Its own paths, `sample_1_of_n_examples`, decoding, steps and engine are for `build`.
        filename_shard_fn: maps the dataset of paths to this worker's part, before any shuffle.

    Raises:
        ValueError: the config is wrong, or a path matches no file (also a RuntimeError).
    """
    reader = reader_plan.as_reader(config)
    _check(reader)
    paths = [input_files] if isinstance(input_files, str | os.PathLike) else input_files
    sources = _sources([os.fspath(p) for p in paths], list(reader.sample_from_datasets_weights))
    seed = reader.seed if reader.HasField("seed") else None

    def read(files: list[str], share: float) -> Dataset:
        names = Dataset.from_tensor_slices(files)
        names = visits = filename_shard_fn(names) if filename_shard_fn else names
        if reader.shuffle:
            visits = visits.shuffle(reader.filenames_shuffle_buffer_size, seed)
        visits = visits.repeat(reader.num_epochs or None)
        if not reader.num_epochs:
            visits = _fails_if_empty(names.flat_map(file_read_func), files).concatenate(visits)
        cycle = min(math.ceil(reader.num_readers * share), len(files))
        records = visits.interleave(
            file_read_func, cycle, reader.read_block_length, tf.data.AUTOTUNE, deterministic=True
        )
        return records.shuffle(reader.shuffle_buffer_size, seed) if reader.shuffle else records

    streams = [read(files, share) for files, share in sources]
    if len(streams) > 1:
        streams = [Dataset.sample_from_datasets(streams, [share for _, share in sources], seed)]
    return datasets.with_tf1_methods(streams[0])


def shard_function_for_context(input_context: tf.distribute.InputContext | None) -> ShardFn | None:
    """The filename_shard_fn that gives each input pipeline every n-th file."""
    if input_context is None:
        return None
    count, index = input_context.num_input_pipelines, input_context.input_pipeline_id
    return lambda names: names.shard(count, index)


def _check(reader: InputReader) -> None:
    buffers = ("shuffle_buffer_size", "filenames_shuffle_buffer_size") if reader.shuffle else ()
    for name in ("num_readers", "read_block_length", *buffers):
        if not getattr(reader, name):
            raise ConfigError(f"{name} is 0; give 1 or more, or leave it unset.")
    settings = {
        "shuffle_mode: GLOBAL": reader.shuffle_mode == input_reader_pb2.GLOBAL,
        "on_bad_record: SKIP": reader.on_bad_record == input_reader_pb2.SKIP,
        "identity_batches": reader.HasField("identity_batches"),
        "data_service": reader.HasField("data_service"),
    }
    for setting, applies in settings.items():
        if applies:
            raise ConfigError(f"read_dataset cannot follow {setting}. Remove it, or use build.")


def _sources(paths: list[str], weights: list[float]) -> list[tuple[list[str], float]]:
    """Each source's files, and its share of the records."""
    if not paths:
        raise ConfigError("input_files is empty. Give at least one path.")
    if not weights:
        return [(record_files.expand_all(paths), 1.0)]
    if len(weights) != len(paths) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise ConfigError(
            f"sample_from_datasets_weights is {weights}. Give one weight for each of the "
            f"{len(paths)} input files, none negative and not all 0."
        )
    weighted = zip(paths, weights, strict=True)
    return [(record_files.expand_all([path]), w / sum(weights)) for path, w in weighted if w]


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
