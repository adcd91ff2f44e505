"""A plan as a Python iterable, and its iterators."""

import logging
import secrets
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from bakeline.data.core.plan import Plan, Shard
from bakeline.data.core.specs import BFLOAT16
from bakeline.data.core.step import FilterStep, SplitStep
from bakeline.data.engine import handover
from bakeline.data.engine.chunk import Chunk, Progress
from bakeline.data.engine.fallback import Fallback
from bakeline.data.engine.frameworks import Framework
from bakeline.data.engine.program import Batch, Program
from bakeline.data.engine.record_reader import RecordReader
from bakeline.data.engine.run import Run
from bakeline.data.engine.sources import Examples
from bakeline.data.engine.stage import Resources
from bakeline.data.engine.state import Json, Position, StateFormat
from bakeline.data.engine.volume_crops import VolumeCrops
from bakeline.data.order import stream
from bakeline.data.volumes.source import VolumeSource

_LOG = logging.getLogger("bakeline")


class Batches:
    """An iterable of a plan's elements. Each iteration starts at the same place."""

    def __init__(
        self, plan: Plan, fallback: Callable[[], Fallback], framework: Framework | None = None
    ) -> None:
        """With a framework, elements stay where the kernels ran. Without, they are NumPy arrays."""
        resources = Resources(plan, fallback, plan.new_log())
        self.plan, self.framework, self.log = plan, framework, resources.log
        self.source: Examples
        if isinstance(plan.source, VolumeSource):
            self.source = VolumeCrops(plan.source, resources)
        else:
            self.source = RecordReader(plan.records, resources)
        self.program = Program(
            self.source, resources, framework.stays_on_device if framework else None
        )
        self.specs, self.arrange = self.program.delivery.specs, self.program.delivery.arrange
        self.bfloat16_keys = [key for key, spec in self.specs.items() if spec.dtype == BFLOAT16]
        self.shard, self.size = plan.shard or Shard(), plan.batching.size if plan.batching else 1
        self.order = self.source.positions
        changes_count = any(isinstance(step, FilterStep | SplitStep) for step in plan.steps)
        self.format = StateFormat(
            files={
                "records": int(self.source.starts[-1]),
                "fingerprint": self.source.fingerprint(),
            },
            order=self.source.order_settings,
            seed=plan.seed,
            shard=self.shard,
            unit=self.order.unit,
            rotates=self.source.is_mixed,
            keeps_all=not (changes_count or plan.skip_bad_records),
        )
        self._given = None if plan.state is None else self.format.load(plan.state)

    def first_position(self) -> Position:
        """Without a seed, each call draws one."""
        if self._given:
            return self._given
        seed = self.plan.seed
        if seed is None:
            seed = secrets.randbits(53)  # which JSON keeps exactly in any language
            _LOG.info("No seed is set. `seed: %d` gives this iteration again.", seed)
        # Workers can divide one order only if they agree on it.
        is_shared = self.plan.seed is None and self.shard.count > 1
        position = self.format.first(seed, 0 if is_shared else seed)
        if self.format.keeps_all:
            return position._replace(progress=Progress(self.plan.order.start))
        return position._replace(to_pass=self.plan.order.start)

    def records_of_worker(self, position: Position) -> int | None:
        if self.order.length is None:
            return None
        unit = self.order.unit
        return position.assignment.rounds(self.shard.index, self.order.length // unit) * unit

    def chunk(self, position: Position, start: int, stop: int) -> Chunk:
        """This worker's records from start to stop, without columns."""
        own, unit, starts = np.arange(start, stop), self.order.unit, self.source.starts
        places = position.assignment.units(self.shard.index, own // unit) * unit + own % unit
        origins = np.empty((len(own), 4), np.int64)
        origins[:, 0] = position.seed
        if isinstance(self.order, stream.IdentityBatches):
            origins[:, 0] = self.order.seeds(places, position.order_seed, position.seed)
        origins[:, 1], records = self.order.records(places, position.order_seed)
        origins[:, 2] = files = starts.searchsorted(records, "right") - 1
        origins[:, 3] = records - starts[files]
        return Chunk(origins, list(map(Progress, range(start + 1, stop + 1))), {})

    @property
    def length(self) -> int | None:
        """The number of elements; None if it is endless, or steps can change it."""
        return self.count(drops=bool(self.plan.batching and self.plan.batching.drop_remainder))

    def count(self, *, drops: bool) -> int | None:
        position = self._given or self.format.first(0, 0)
        total = self.records_of_worker(position)
        if total is None or not self.format.keeps_all:
            return None
        left = max(total - position.progress.taken - self.plan.order.start, 0)
        return left // self.size if drops else -(-left // self.size)

    def __len__(self) -> int:
        if (length := self.length) is None:
            raise TypeError("The stream is endless, or its steps drop or split examples.")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> "BatchIterator":
        return BatchIterator(self, self.first_position())


class BatchIterator:
    """Its threads start with the first element, and end with the last, an error, or itself."""

    def __init__(self, batches: Batches, position: Position) -> None:
        self._batches, self._position = batches, position
        self._run: Run | None = None

    def __iter__(self) -> "BatchIterator":
        return self

    def __next__(self) -> Any:
        arrays, batches = self.next_batch().arrays, self._batches
        framework, form = batches.framework or Framework(), batches.plan.form
        arrays = handover.hand_over(arrays, framework)
        for key in batches.bfloat16_keys:
            arrays[key] = framework.as_bfloat16(arrays[key])
        return form.as_lists(batches.arrange(arrays)) if form else batches.arrange(arrays)

    def next_batch(self) -> Batch:
        if self._run is None:
            self._run = Run(self._batches, self._position)
            self._stop = weakref.finalize(self, self._run.stop)
        try:
            batch = self._run.next()
        except BaseException:
            self.close()
            raise
        self._position = self._position._replace(progress=batch.progress, to_pass=0)
        return batch

    def state_dict(self) -> Json:
        """The place after the last element, as plain JSON values. `state=` continues from it."""
        return self._batches.format.save(self._position)

    def close(self) -> None:
        """Ends the threads and frees their buffers. Another element would start them again."""
        if self._run is not None:
            self._stop()
            self._run = None
