"""Reads records in a graph, so that a damaged one is named or skipped.

TensorFlow's own error names no file, and its reader abandons the rest of the file.
"""

import copy
import functools
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data.core.plan import Plan
from bakeline.data.core.records import Origin
from bakeline.data.storage import files as file_system
from bakeline.data.storage import framing, index, integrity
from bakeline.data.tf import callbacks, data_warnings
from bakeline.errors import ConfigError, DataError

Dataset: TypeAlias = tf.data.Dataset

_BUFFER_BYTES = 256 << 10
_LOOK_FOR_CHANGES = 1 << 62  # added to an offset
_RECORDS_BETWEEN_LOOKS = 1024
_END_OF_FILE = b"\0bakeline: end of file\0"

# Stands for a damaged record under SKIP. It does not decode, so it is counted with the rest.
DAMAGED = b"\0bakeline: damaged\0"


class Reader:
    """Makes datasets of (record, origin) pairs from a plan's files."""

    def __init__(self, plan: Plan) -> None:
        _refuse_unknown_schemes(plan)
        self._plan = plan
        self._offsets: tf.Tensor | None = None
        # A buffer only costs a copy where records are much larger than it.
        are_large = all(source.record_bytes > 4 * _BUFFER_BYTES for source in plan.records.sets)
        self._buffer_bytes = 0 if are_large else _BUFFER_BYTES
        if plan.order.is_global:
            refuse_compressed(plan)
        self._is_indexed = plan.order.is_global or plan.skip_bad_records
        log = plan.new_log()
        self._watch = integrity.FileWatch(plan.records.files, log, seeks=self._is_indexed)
        self.streams = integrity.StreamCheck(plan.records.files, self._watch)
        if not self._is_indexed:
            self.streams.check_at_start(only_chance=plan.service is not None)
            return
        self.index = index.open_index(plan.records.files, plan.index_dir)
        if not plan.skip_bad_records:
            self.index.require_intact()
        self.index.warn_of_lost_bytes()

    def loaded(self) -> "Reader":
        """A reader for the graph being traced, which loads the index each time that it runs."""
        reader, plan = copy.copy(self), self._plan
        if self._is_indexed:
            load = functools.partial(
                index.current_offsets, self.index, plan.records.files, plan.index_dir
            )
            reader._offsets = callbacks.if_local(
                lambda: callbacks.numpy_call(lambda: load(), [], tf.int64, [None]),
                self._offsets_from_file,
            )
        return reader

    def _offsets_from_file(self) -> tf.Tensor:
        """int64 [records]. If it can, the graph holds only the index's name."""
        plan = self._plan
        is_private = not (plan.index_dir or file_system.is_local(plan.records.files[0].path))
        if callbacks.is_remote() and is_private:  # Workers cannot see this machine's cache.
            return tf.constant(index.current_offsets(self.index, plan.records.files, None))
        words = tf.io.decode_raw(tf.io.read_file(self.index.path), tf.int64)
        return words[self.index.header_words :]

    def locate(self, seed: Any, epochs: tf.Tensor, records: tf.Tensor) -> tuple[tf.Tensor, ...]:
        """The origins and the offsets of records, which are counted over all files.

        Some offsets, the first and the last among them, are marked with _LOOK_FOR_CHANGES.
        """
        starts = tf.constant(self.index.starts, tf.int64)
        files = tf.searchsorted(starts, records, side="right", out_type=tf.int64) - 1
        columns = [tf.zeros_like(files) + seed, epochs, files, records - tf.gather(starts, files)]
        places = tf.range(tf.size(records))
        marked = tf.equal(places % _RECORDS_BETWEEN_LOOKS, 0) | tf.equal(
            places, tf.size(records) - 1
        )
        marks = tf.cast(marked, tf.int64) * _LOOK_FOR_CHANGES
        return tf.stack(columns, axis=1), tf.gather(self._offsets, records) + marks

    @tf.autograph.experimental.do_not_convert
    def one_record(self, origin: tf.Tensor, offset: tf.Tensor) -> Dataset:
        path, _ = self._file(origin[2])
        is_marked, offset = offset >= _LOOK_FOR_CHANGES, offset % _LOOK_FOR_CHANGES
        variant = tf.raw_ops.TFRecordDatasetV2(
            filenames=path, compression_type="", buffer_size=0, byte_offsets=offset
        )
        record = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
        here = Dataset.from_tensors(origin)
        # Zipped with a single element, the read is tried once, however it fails.
        attempt = Dataset.zip(here, record).ignore_errors()
        fallback = Dataset.zip(here, Dataset.from_tensors(DAMAGED))
        if not self._plan.skip_bad_records:
            fail = functools.partial(self._fail, offset=offset)
            fallback = fallback.filter(
                tf.autograph.experimental.do_not_convert(lambda o, _: fail(o))
            )

        def look(origin: np.ndarray, is_damaged: bool) -> None:
            self._watch.check(origin[2])
            self._watch.check_all()
            if is_damaged:
                self._require_current_index(origin[2])

        @tf.autograph.experimental.do_not_convert
        def swap(origin: tf.Tensor, record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            is_damaged = tf.equal(record, DAMAGED) if self._plan.skip_bad_records else False
            return record, tf.cond(
                is_marked | is_damaged,
                lambda: origin + tf.cast(callbacks.verify(look, [origin, is_damaged]), tf.int64),
                lambda: origin,
            )

        return attempt.concatenate(fallback).take(1).map(swap)

    def whole_file(self, visit: tf.Tensor) -> Dataset:
        """The records of visit, which is an origin without its record number."""
        if not self._plan.skip_bad_records:
            never = callbacks.verify(lambda n: self.streams.check_lengths(int(n)), [visit[2]])
            return self._streamed(visit + tf.cast(never, tf.int64))
        # A compressed file has no offsets, so it is streamed. Of the two parts, one is empty.
        starts = tf.constant(self.index.starts, tf.int64)
        records = tf.range(starts[visit[2]], starts[visit[2] + 1])
        places = self.locate(visit[0], tf.zeros_like(records) + visit[1], records)
        compressed = tf.not_equal(self._file(visit[2])[1], "")
        streamed = self._streamed(visit).take(-tf.cast(compressed, tf.int64))
        return Dataset.from_tensor_slices(places).flat_map(self.one_record).concatenate(streamed)

    def _streamed(self, visit: tf.Tensor) -> Dataset:
        """Reads a file from its start, and notices a failed read.

        Reads are numbered before and after ignore_errors, so the two numbers differ once one has
        failed. An end marker follows the records, so that a failure of the last is seen too.
        """
        path, compression = self._file(visit[2])

        @tf.autograph.experimental.do_not_convert
        def checked(number: tf.Tensor, read: tuple[tf.Tensor, tf.Tensor]) -> tuple[tf.Tensor, ...]:
            attempt, record = read
            origin = tf.concat([visit, [number]], axis=0)

            def damaged() -> tf.Tensor:
                if self._plan.skip_bad_records:
                    return tf.constant(DAMAGED)
                return tf.where(self._fail(origin), record, DAMAGED)

            def unusual() -> tf.Tensor:
                return tf.cond(is_read, lambda: self._at_end(origin[2]), damaged)

            is_read = tf.equal(attempt, number)
            return tf.cond(
                tf.equal(record, _END_OF_FILE) | ~is_read, unusual, lambda: record
            ), origin

        @tf.autograph.experimental.do_not_convert
        def is_record(record: tf.Tensor, _: tf.Tensor) -> tf.Tensor:
            return tf.not_equal(record, _END_OF_FILE)

        # ignore_errors would retry forever a file that no longer opens, so it is opened outside.
        opens = tf.data.FixedLengthRecordDataset(path, 1, buffer_size=1).take(1).skip(1)
        reads = tf.data.TFRecordDataset(path, compression, buffer_size=self._buffer_bytes)
        counted = reads.concatenate(Dataset.from_tensors(_END_OF_FILE)).enumerate().ignore_errors()
        return opens.enumerate().concatenate(counted).enumerate().map(checked).filter(is_record)

    def _at_end(self, file: tf.Tensor) -> tf.Tensor:
        """The end marker of a whole file. For one that is cut off it fails, or gives DAMAGED."""
        skips = self._plan.skip_bad_records

        def look(file: int) -> None:
            if (damage := self.streams.ending(int(file))) and not skips:
                raise DataError(damage)

        def is_cut_off(file: int, _: bool) -> bool:
            return bool(self.streams.ending(int(file)))

        cut_off = never = callbacks.verify(look, [file])
        if skips:
            cut_off = callbacks.if_local(
                lambda: callbacks.numpy_call(is_cut_off, [file, never], tf.bool), lambda: never
            )
        return tf.where(cut_off, DAMAGED, _END_OF_FILE)

    def _require_current_index(self, file: int) -> None:
        """For a file in which a read failed: the cause may be offsets that no longer fit it."""
        self._watch.check(file)
        plan = self._plan
        index.require_current(self.index, plan.records.files[file], file, plan.index_dir)

    def _file(self, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        files = self._plan.records.files
        paths, compressions = [f.path for f in files], [f.compression for f in files]
        return tf.gather(paths, number), tf.gather(compressions, number)

    def _fail(self, origin: tf.Tensor, offset: tf.Tensor | int = -1) -> tf.Tensor:
        def explain(origin: np.ndarray, offset: int) -> str:
            place = Origin(*origin.tolist())
            file = self._plan.records.files[place.file]
            if offset >= 0:
                try:
                    self._require_current_index(place.file)
                except DataError as error:
                    return str(error)
            return framing.explain_damage(file, place.record, None if offset < 0 else int(offset))

        plain = [
            data_warnings.record_name(self._plan.records.files, origin),
            "is corrupt or cut off.",
        ]
        return callbacks.fail(explain, [origin, tf.cast(offset, tf.int64)], plain=plain)


def _refuse_unknown_schemes(plan: Plan) -> None:
    for file in plan.records.files:
        if file_system.is_unknown_to_tensorflow(file.path):
            raise ConfigError(
                f"The graph engine reads through TensorFlow, which cannot open {file.path}. Set "
                "engine: BATCH, which needs uncompressed files and no data_service; or import "
                "tensorflow_io first."
            )


def refuse_compressed(plan: Plan) -> None:
    if compressed := [file for file in plan.records.files if file.compression]:
        path = compressed[0].path
        raise ConfigError(
            f"This order seeks in files, but {path} is {compressed[0].compression}-"
            f"compressed ({len(compressed)} of {len(plan.records.files)} files are). Rewrite each "
            "with: "
            f'bakeline convert --format=records --input_path="{path}" --output="{path}.plain"'
        )
