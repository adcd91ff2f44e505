"""A plan's work as two functions of chunks: one that may change their length, and one that may not.

prepare:  the source's stage -> all steps up to the last that is no kernel step -> transform
deliver:  the remaining kernel steps -> stack
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core import drops
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import FilterStep, Numbered, SplitStep
from bakeline.data.core.warning_log import Finding, Findings
from bakeline.data.engine import graph_steps, handover, image_run, parts
from bakeline.data.engine.chunk import Chunk, Progress
from bakeline.data.engine.delivery import Delivery, StaysOnDevice
from bakeline.data.engine.kernel_steps import KernelSteps
from bakeline.data.engine.mixing import Mixing
from bakeline.data.engine.parts import Parts
from bakeline.data.engine.sources import Reader
from bakeline.data.engine.stage import Resources, Stage, names_of, through
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_step import CheckRows, MixingStep
from bakeline.data.steps.true_shape import AddTrueImageShape
from bakeline.data.steps.volume import volume_pass
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import packed
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.streams import StreamContext


class Batch(NamedTuple):
    parts: Parts
    origins: np.ndarray
    progress: Progress

    @property
    def arrays(self) -> dict[str, Array]:
        return parts.arrays_of(self.parts)


class Delivered(NamedTuple):
    batches: list[Batch]
    nbytes: int
    error: DataError | None = None  # what comes after these batches, in place of the rest


class Program:
    """Threads may share it.

    Attributes:
        stages: those of `prepare`.
        last: the kernel steps of `deliver`.
        delivery: its `specs` and `arrange` describe a delivered element.
    """

    def __init__(self, source: Reader, resources: Resources, stays: StaysOnDevice) -> None:
        """stays tells the dtypes that are delivered on the device, if any are."""
        self._source, self._resources, self._stays = source, resources, stays
        self._mixings: list[Mixing] = []
        plan, steps = resources.plan, _with_row_checks(resources.plan.numbered)
        ends = [] if plan.transform else steps[-1:]
        self._adds_true_shape = any(isinstance(step, AddTrueImageShape) for _, step in ends)
        first, rest = source.first_stage(steps[: len(steps) - self._adds_true_shape])
        self.stages, self.last = [first], KernelSteps([], {}, resources.log)
        rest = volume_pass.fold(rest)
        while rest:
            rest = rest[self._add_stage(rest) :]

        specs, arrange = volume_pass.visible(self.last.specs or self.stages[-1].specs), None
        if self._adds_true_shape:
            specs = AddTrueImageShape().specs(specs)
        if plan.transform:
            function = resources.fallback().transform(plan.transform, specs, resources.log)
            self.stages.append(
                graph_steps.stage(["transform"], function, resources, may_skip=False)
            )
            specs, arrange = function.specs, function.arrange
        self.delivery = Delivery(resources, specs, arrange, stays)
        self.executor = resources.use_device() if stays else resources.executor
        self.group = resources.group

    def _add_stage(self, steps: Sequence[Numbered]) -> int:
        """For the first steps. Returns how many it has taken."""
        (draw_id, step), specs, resources = steps[0], self.stages[-1].specs, self._resources
        if isinstance(step, KernelStep):
            return self._add_kernels(steps, specs)
        if isinstance(step, MixingStep):
            self._add_mixing(draw_id, step, specs)
        elif isinstance(step, FilterStep | SplitStep):
            work = self._filter if isinstance(step, FilterStep) else self._split
            self.stages.append(Stage([step.name], functools.partial(work, step), step.specs(specs)))
        elif run := image_run.leading(steps, specs, image_run.runs_on_batches):
            self.stages.append(image_run.stage(run, specs, resources))
            return len(run)
        else:
            run = graph_steps.leading(steps, specs)
            function = resources.fallback().steps(run, specs, resources.log)
            self.stages.append(graph_steps.stage(names_of(run), function, resources))
            return len(run)
        return 1

    def _add_kernels(self, steps: Sequence[Numbered], specs: Specs) -> int:
        run = list(itertools.takewhile(lambda each: isinstance(each.step, KernelStep), steps))
        self._resources.use_device()
        decodes = any(isinstance(step, KernelStep) and step.decodes_jpegs for _, step in run)
        decoder = self._resources.gpu_decoder() if decodes else None
        kernels = KernelSteps(run, specs, self._resources.log, decoder)
        if len(run) == len(steps) and not self._resources.plan.transform:
            self.last = kernels
        else:
            work = functools.partial(self._run_kernels, kernels)
            self.stages.append(Stage(names_of(run), work, volume_pass.visible(kernels.specs)))
        return len(run)

    def _add_mixing(self, draw_id: int, step: MixingStep, specs: Specs) -> None:
        """It takes in the stages so far, since the records that it borrows go through them too."""
        earlier, resources, plan = self.stages, self._resources, self._resources.plan
        if any(isinstance(each, SplitStep) for each in plan.steps):
            raise ConfigError("A step that mixes examples cannot take every frame of a sequence.")

        def prepare(chunk: Chunk) -> Chunk:
            return image_run.annotations_on_host(through(earlier, chunk), resources)

        mixing = Mixing(draw_id, step, plan, self._source.starts, specs, resources.use_device())
        self._mixings.append(mixing)
        names = [*(name for stage in earlier for name in stage.names), step.name]
        fallbacks = [name for stage in earlier for name in stage.fallbacks]
        self.stages = [
            Stage(names, functools.partial(mixing.run, prepare), mixing.specs, fallbacks)
        ]

    @property
    def delivers_together(self) -> bool:
        """Whether delivering is so little work that a call should take several batches."""
        return self.delivery.takes_several and not self.last.parts

    @functools.cached_property
    def written_bytes(self) -> float:
        """What `deliver`'s steps make of an example. Infinite if a call must take one batch."""
        specs = [
            spec
            for written in self.last.written
            for key, spec in volume_pass.visible(written).items()
            if key != "skeleton_points"  # a short list
        ]
        is_sized = all(spec.rank is not None and None not in spec.shape for spec in specs)
        are_free = all(step.takes_batches and not step.sees_batches for step in self.last.parts)
        if not (is_sized and are_free and self.delivery.takes_several):
            return math.inf
        return sum(math.prod(filter(None, spec.shape)) * spec.dtype.itemsize for spec in specs)

    @property
    def deliver_threads(self) -> int:
        return 2 if self.delivers_together and self.group else self.executor.most_calls

    @property
    def spreads_work(self) -> bool:
        """Whether `prepare` shares its heavy work among the cores by itself."""
        return bool(self.group) and not any(stage.fallbacks for stage in self.stages)

    def origins_read(self, origins: np.ndarray) -> np.ndarray:
        """Those of all the records that `prepare` reads for these."""
        for mixing in reversed(self._mixings):
            members, wanted = mixing.members(origins)
            origins = members[wanted]
        return origins

    def prepare(self, chunk: Chunk) -> Chunk:
        """Takes a chunk without columns."""
        prepared, chunk.fetched = through(self.stages, chunk), None
        if len(prepared):
            self.delivery.prepare(prepared.columns)
        return prepared

    def _filter(self, step: Any, chunk: Chunk) -> Chunk:
        columns = self._resources.on_host(chunk, step.reads).columns
        keeps = np.asarray(step.keeps({key: columns[key].padded() for key in step.reads}))
        if keeps.all():
            return chunk
        for i in np.flatnonzero(~keeps).tolist():
            self._resources.log.add(Finding(drops.dropped_kind(step), 1), chunk.origin(i))
        kept = chunk.take(np.flatnonzero(keeps).tolist())
        kept.dropped_by = drops.all_dropped(step)
        return kept

    def _split(self, step: Any, chunk: Chunk) -> Chunk:
        def parts(i: int) -> list[dict[str, Array]]:
            example = chunk.example(i)
            return [step.part(example, n) for n in range(len(example[step.counted_key]))]

        return self._resources.bad.for_each(self._resources.on_host(chunk), parts, may_skip=True)

    def _run_kernels(self, kernels: KernelSteps, chunk: Chunk) -> Chunk:
        try:
            work = self.executor.run(functools.partial(kernels.run, chunk))
        except DataError as failure:
            count, error = kernels.find_fault(chunk, self.executor.run, failure)
            chunk = chunk.take(range(count))
            chunk.error = error
            return self._run_kernels(kernels, chunk) if count else chunk
        self._resources.log.add_all(work.findings)
        chunk.columns = work.columns
        return chunk

    def deliver(self, chunk: Chunk, size: int) -> Delivered:
        """Makes batches of that size. Several need finite `written_bytes`."""

        def job(stream: StreamContext) -> tuple[list[Parts], Findings]:
            if self._stays:
                handover.reclaim()  # first, so that this batch can reuse their memory
            work = self.last.run(chunk, stream)
            columns, findings = work.columns, work.findings
            del work  # and its copies of the inputs
            stream.defer(False)
            if self._adds_true_shape:
                shapes = packed.shapes_of(columns[F.image].pixels).astype(np.int32)
                columns[F.true_image_shape] = Column(None, shapes)
            return self.delivery.stack(columns, size, stream), findings

        try:
            stacked, findings = self.executor.run(job)
        except DataError as failure:
            if len(chunk) > size:
                return self._deliver_until_fault(chunk, size)
            raise self.last.find_fault(chunk, self.executor.run, failure)[1] from None
        self._resources.log.add_all(findings)
        firsts = range(0, len(chunk), size)
        ends = chunk.progress[[min(at + size, len(chunk)) - 1 for at in firsts]].tolist()
        batches = [
            Batch(own, chunk.origins[at : at + size], Progress(*end))
            for own, at, end in zip(stacked, firsts, ends, strict=True)
        ]
        return Delivered(batches, len(batches) * parts.nbytes(stacked[0]))

    def _deliver_until_fault(self, chunk: Chunk, size: int) -> Delivered:
        batches, nbytes = list[Batch](), 0
        for batch in chunk.pieces(size):
            try:
                made = self.deliver(batch, size)
            except DataError as error:
                return Delivered(batches, nbytes, error)
            batches, nbytes = batches + made.batches, nbytes + made.nbytes
        return Delivered(batches, nbytes)


def _with_row_checks(steps: Sequence[Numbered]) -> list[Numbered]:
    result: list[Numbered] = []
    for draw_id, step in steps:
        if isinstance(step, MixingStep) and not (
            result and isinstance(result[-1].step, MixingStep)
        ):
            result.append(Numbered(draw_id, CheckRows()))
        result.append(Numbered(draw_id, step))
    return result
