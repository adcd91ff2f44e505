"""One worker's share of a plan: where its examples lie, how many there are, and what makes them."""

import functools
from collections.abc import Callable

import numpy as np

from bakeline.data.core.plan import Plan, Shard
from bakeline.data.core.step import FilterStep, SplitStep
from bakeline.data.engine.chunk import Chunk, Progress
from bakeline.data.engine.delivery import StaysOnDevice
from bakeline.data.engine.fallback import Fallback
from bakeline.data.engine.program import Program
from bakeline.data.engine.record_reader import RecordReader
from bakeline.data.engine.sources import Examples
from bakeline.data.engine.stage import Resources
from bakeline.data.engine.state import Position, StateFormat
from bakeline.data.engine.volume_crops import VolumeCrops
from bakeline.data.order import stream
from bakeline.data.volumes.source import VolumeSource

_LAPS = 1 << 32  # Seeds beyond an epoch's end are those of epochs that never come.


class Batches:
    """It has no position of its own. Threads may share it."""

    def __init__(
        self, plan: Plan, fallback: Callable[[], Fallback], stays: StaysOnDevice = None
    ) -> None:
        self._resources, self._stays = Resources(plan, fallback, plan.new_log()), stays
        self.plan, self.log = plan, self._resources.log
        self.source: Examples
        if isinstance(plan.source, VolumeSource):
            self.source = VolumeCrops(plan.source, self._resources)
        else:
            self.source = RecordReader(plan.records, self._resources)
        self.shard, self.size = plan.shard or Shard(), plan.batching.size if plan.batching else 1
        self.order = self.source.positions
        changes_count = any(isinstance(step, FilterStep | SplitStep) for step in plan.steps)
        self.format = StateFormat(
            files={
                "records": int(self.source.starts[-1]),
                "fingerprint": self.source.fingerprint(),
            },
            order=self.source.order_settings,
            details=self.source.order_details,
            seed=plan.seed,
            reshuffles=plan.order.reshuffles,
            shard=self.shard,
            unit=self.order.unit,
            rotates=self.source.is_mixed,
            keeps_all=not (changes_count or plan.skip_bad_records),
        )

    @functools.cached_property
    def program(self) -> Program:
        """Making it touches the device."""
        return Program(self.source, self._resources, self._stays)

    def first(self, seed: int, epoch: int = 0, start: int = 0) -> Position:
        """start is the number of examples to pass over."""
        # Workers can divide one order only if they agree on it.
        is_shared = self.plan.seed is None and self.shard.count > 1
        position = self.format.first(seed, 0 if is_shared else seed, epoch)._replace(given=start)
        if self.format.keeps_all:
            return position._replace(progress=Progress(start))
        return position._replace(to_pass=start)

    def records_of_worker(self, position: Position) -> int | None:
        """In a whole epoch. None is endless."""
        if self.order.length is None:
            return None
        unit = self.order.unit
        return position.assignment.rounds(self.shard.index, self.order.length // unit) * unit

    def examples_of_worker(self, position: Position) -> int | None:
        """In a whole epoch, where that is known. To reach it, a worker may read on past the end."""
        if self.order.length is None or not self.shard.is_level:
            return self.records_of_worker(position) if self.format.keeps_all else None
        unit = self.order.unit
        return -(-position.assignment.left(self.order.length // unit) // self.shard.count) * unit

    def count(self, position: Position, *, drops: bool = False) -> int | None:
        """The elements after a position; None if it is endless, or steps can change that."""
        if (total := self.examples_of_worker(position)) is None:
            return None
        left, batching = max(total - position.given, 0), self.plan.batching
        drops |= bool(batching and batching.drop_remainder)
        return left // self.size if drops else -(-left // self.size)

    def chunk(self, position: Position, start: int, stop: int) -> Chunk:
        """This worker's records from start to stop, without columns."""
        own, unit, starts = np.arange(start, stop), self.order.unit, self.source.starts
        places = position.assignment.units(self.shard.index, own // unit) * unit + own % unit
        laps, places = np.divmod(places, self.order.length or stream.ENDLESS)
        origins, records = np.empty((len(own), 4), np.int64), np.empty_like(own)
        epoch = position.epoch * self.plan.order.reshuffles
        for lap in range(laps[0], laps[-1] + 1):
            part = slice(*laps.searchsorted([lap, lap + 1]))
            seed, order_seed = (
                stream.seed_of_epoch(each, epoch + lap * _LAPS)
                for each in (position.seed, position.order_seed)
            )
            origins[part, 0] = seed
            if isinstance(self.order, stream.IdentityBatches):
                origins[part, 0] = self.order.seeds(places[part], order_seed, seed)
            origins[part, 1], records[part] = self.order.records(places[part], order_seed)
        origins[:, 2] = files = starts.searchsorted(records, "right") - 1
        origins[:, 3] = records - starts[files]
        return Chunk(origins, list(map(Progress, range(start + 1, stop + 1))), {})
