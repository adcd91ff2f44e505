"""Sources with quotas: each epoch takes an exact number of records from each, in stored order."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import tensorflow as tf

from bakeline.data.core.drops import wrong_count_kinds
from bakeline.data.core.plan import FileSet, Plan, Quota
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.storage import sampling
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import mix
from bakeline.data.tf.graph.readers import schedule, streaming
from bakeline.data.tf.graph.readers.reading import Reader
from bakeline.errors import ConfigError

Dataset: TypeAlias = tf.data.Dataset

_CHUNK = 1024  # turns computed at once
_END_OF_PASS = b"\0bakeline: end of pass\0"

_plain = tf.autograph.experimental.do_not_convert


def read(plan: Plan, reader: Reader, seed: tf.Tensor) -> Dataset:
    streaming.warn_of_large_buffers(plan)
    if plan.shard and plan.shard.count > 1:
        _require_records(plan.records.sets, plan.shard.count)
    warning_log = plan.new_log()
    reader = reader.loaded()
    blocks = [_Block(plan, index, reader, warning_log) for index in range(len(plan.records.sets))]
    # Workers divide one interleaving, so it cannot depend on the seed of one's iteration.
    shared_seed = tf.constant(plan.seed or 0, tf.int64) if plan.shard else seed

    @_plain
    def of_epoch(epoch: tf.Tensor) -> Dataset:
        streams = [block.epoch(seed, epoch) for block in blocks]
        records = streams[0]
        if len(streams) > 1:
            counts = [block.quota.per_epoch for block in blocks]
            order = turns(counts, mix(shared_seed, epoch) if plan.order.shuffle else None)
            # A last turn each lets the blocks find out whether they have records to spare.
            order = order.concatenate(Dataset.range(len(streams)))
            records = Dataset.choose_from_datasets(streams, order, stop_on_empty_dataset=False)
        if plan.shard:
            records = records.shard(plan.shard.count, plan.shard.index)
        if not plan.order.shuffle:
            return records
        return streaming.shuffled(records, plan.order.record_buffer, mix(seed, epoch, 1))

    return Dataset.range(plan.order.epochs or schedule.ENDLESS).flat_map(of_epoch)


def _require_records(sources: Sequence[FileSet], workers: int) -> None:
    """Refuses to leave a worker without records, which an endless reader would wait for."""
    total = 0
    for source in sources:
        quota = source.quota or Quota()
        found = quota.count
        if not source.generated:
            found = sampling.count_if_few(source.files, workers) or workers
        total += quota.repetitions * (min(found, quota.count) if len(sources) > 1 else found)
    if total < workers:
        raise ConfigError(f"An epoch has {total} example(s), too few for {workers} workers.")


def turns(counts: list[int], seed: tf.Tensor | None) -> Dataset:
    """Each index i, counts[i] times: in rising order, or in the permutation that seed chooses."""
    ends = list(itertools.accumulate(counts))

    @_plain
    def chunk(start: tf.Tensor) -> Dataset:
        places = tf.range(start, tf.minimum(start + _CHUNK, ends[-1]))
        if seed is not None:
            places = schedule.permute(places, ends[-1], seed, 0)
        owners = tf.searchsorted(tf.constant(ends, tf.int64), places, "right", tf.int64)
        return Dataset.from_tensor_slices(owners)

    return Dataset.range(0, ends[-1], _CHUNK).flat_map(chunk)


class _Block:
    """One source's (record, origin) pairs."""

    def __init__(self, plan: Plan, index: int, reader: Reader, warning_log: WarningLog) -> None:
        self._source, self._files = plan.records.sets[index], plan.records.file_numbers(index)
        self._reader, self._warning_log = reader, warning_log
        self._is_cut = len(plan.records.sets) > 1
        self.quota = self._source.quota or Quota()

    def epoch(self, seed: tf.Tensor, epoch: tf.Tensor) -> Dataset:
        # Origins count passes as epochs, so that each repetition is augmented differently.
        first = epoch * self.quota.repetitions
        passes = Dataset.range(first, first + self.quota.repetitions)
        records = passes.flat_map(_plain(lambda number: self._one_pass(seed, number)))
        if not self._is_cut:
            return records
        wanted = self.quota.per_epoch
        peeked = records.take(wanted + 1).enumerate().filter(_plain(lambda n, _: n < wanted))
        return peeked.map(_plain(lambda _, pair: pair))

    def _one_pass(self, seed: tf.Tensor, number: tf.Tensor) -> Dataset:
        files, generated = self._files, self._source.generated
        if generated:
            numbers = Dataset.range(self.quota.count)
            return numbers.map(
                _plain(lambda n: (generated, tf.stack([seed, number, files.start, n])))
            )
        records = Dataset.range(files.start, files.stop).flat_map(
            _plain(lambda file: self._reader.whole_file(tf.stack([seed, number, file])))
        )
        if not self.quota.count:
            return records
        end = Dataset.from_tensors((_END_OF_PASS, tf.zeros([4], tf.int64)))
        counted = records.concatenate(end).enumerate().filter(self._is_record)
        return counted.map(_plain(lambda _, pair: pair))

    @_plain
    def _is_record(self, before: tf.Tensor, pair: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        """False for the end marker. On the way, it reports a count that proves wrong."""
        is_record, declared = tf.not_equal(pair[0], _END_OF_PASS), self.quota.count
        missing, spare = wrong_count_kinds(self._source, is_cut=self._is_cut)
        with data_warnings.scope(self._warning_log):
            is_spare = tf.cast(is_record & tf.equal(before, declared), tf.int32)
            keep = data_warnings.report(
                missing, tf.where(is_record, 0 * before, declared - before), is_record
            )
            return data_warnings.report(spare, is_spare, keep)
