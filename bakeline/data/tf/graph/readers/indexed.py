"""shuffle_mode GLOBAL: each epoch is one permutation of all records, read by their offsets."""

from typing import TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data.core.plan import Plan, Shard
from bakeline.data.tf.example import mix
from bakeline.data.tf.graph import read_ahead
from bakeline.data.tf.graph.readers import schedule
from bakeline.data.tf.graph.readers.reading import Reader
from bakeline.errors import DataError

Dataset: TypeAlias = tf.data.Dataset

_CHUNK = 1024  # positions computed at once
_MOST_READERS = 4  # not the core count, because a checkpoint records it
_READ_AHEAD_BYTES = 1 << 30


def read(plan: Plan, reader: Reader, seed: tf.Tensor) -> Dataset:
    stream = _Stream(plan, reader)
    return stream.read(seed, stream.first_turn, stream.last_turn)


def read_in_splits(plan: Plan, reader: Reader, seed: tf.Tensor | int) -> Dataset:
    """For tf.data service. A split is a run of positions, long enough to repay loading offsets."""
    stream = _Stream(plan, reader)
    size = max(16, sum(stream.sizes) // 256)

    @tf.autograph.experimental.do_not_convert
    def split(start: tf.Tensor) -> Dataset:
        return stream.read(seed, start, tf.minimum(start + size, stream.last_turn))

    return Dataset.range(stream.first_turn, stream.last_turn, size).flat_map(split)


def count(plan: Plan, reader: Reader) -> int:
    """This worker's records in an epoch."""
    return sum(_Stream(plan, reader).shares)


def read_places(plan: Plan, reader: Reader, places: Dataset) -> Dataset:
    """Reads the record at each (origin, offset), in order."""
    fit = _READ_AHEAD_BYTES // (3 * plan.records.record_bytes + 1)
    threads = max(1, min(plan.order.readers, _MOST_READERS, fit))
    return read_ahead.interleave(
        places,
        reader.one_record,
        threads,
        cycle_bytes=threads * plan.records.record_bytes,
        threads=threads,
    )


class _Stream:
    """One worker's records, as a function of their position."""

    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._plan, self._reader = plan, reader
        self._shard = shard = plan.shard or Shard()
        starts = reader.index.starts
        bounds = [starts[plan.records.file_numbers(i).start] for i in range(len(plan.records.sets))]
        self._firsts, self.sizes = bounds, np.diff([*bounds, starts[-1]]).tolist()
        self.shares = [len(range(shard.index, size, shard.count)) for size in self.sizes]
        epochs = plan.order.epochs
        if epochs is None and 0 in self.shares:
            raise DataError(
                f"A source has {min(self.sizes)} records, too few for {shard.count} workers: none "
                f"is left for worker {shard.index}."
            )
        lengths = [share * epochs if epochs else schedule.ENDLESS for share in self.shares]
        self._blend = schedule.Blend(plan.records.shares, lengths)
        self.first_turn = self._blend.turn_of_item(plan.order.start * plan.order.keep_one_in)
        self.last_turn = self._blend.turn_of_item(sum(lengths))

    def read(self, seed: tf.Tensor | int, first: tf.Tensor | int, last: tf.Tensor | int) -> Dataset:
        reader = self._reader.loaded()

        @tf.autograph.experimental.do_not_convert
        def chunk(start: tf.Tensor) -> Dataset:
            epochs, records = self._at(tf.range(start, tf.minimum(start + _CHUNK, last)), seed)
            return Dataset.from_tensor_slices(reader.locate(seed, epochs, records))

        return read_places(self._plan, reader, Dataset.range(first, last, _CHUNK).flat_map(chunk))

    def _at(self, turns: tf.Tensor, seed: tf.Tensor | int) -> tuple[tf.Tensor, tf.Tensor]:
        """The epochs and the records (counted over all files) of these turns."""
        order, shard, common = self._plan.order, self._shard, self._plan.seed
        sources, numbers, items = self._blend.at(turns)
        kept = tf.where(tf.equal(items % order.keep_one_in, 0))[:, 0]
        sources, numbers = tf.gather(sources, kept), tf.gather(numbers, kept)
        seeds = [mix(seed, index) for index in range(len(self.sizes))]
        first, size, share, key = (
            tf.gather(tf.convert_to_tensor(values, tf.int64), sources)
            for values in (self._firsts, self.sizes, self.shares, seeds)
        )
        epochs, places = numbers // share, numbers % share
        # Workers divide a permutation by the config's seed alone, so that their parts are disjoint
        # even if one has begun more iterations. Any other seed shuffles a worker's own part.
        if order.shuffle and common is None:
            places = schedule.permute(places, share, key, epochs)
        elif order.shuffle and order.epochs and order.reshuffles:
            own = schedule.permute(places, share, key, epochs)
            places = tf.where(tf.equal(seed, tf.constant(common, tf.int64)), places, own)
            key = tf.gather([mix(common, index) for index in range(len(self.sizes))], sources)
        places = places * shard.count + shard.index
        if order.shuffle and common is not None:
            places = schedule.permute(places, size, key, epochs)
        return epochs, first + places
