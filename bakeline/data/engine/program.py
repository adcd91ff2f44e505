"""A plan's work as two functions of chunks: one that may change their length, and one that may not.

prepare:  read -> decode -> all steps up to the last that is no kernel step -> transform
deliver:  the remaining kernel steps -> stack -> batch_fn
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bakeline.data.core import nests
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import Plan
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.engine import array_records, handover, image_decoder, image_records
from bakeline.data.engine.bad_records import BadRecords, DamageError, Results
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk, Progress, size_of
from bakeline.data.engine.delivery import Delivery, Stays
from bakeline.data.engine.features import Features
from bakeline.data.engine.image_run import ImageRun
from bakeline.data.engine.kernel_steps import KernelSteps
from bakeline.data.engine.mixing import Mixing
from bakeline.data.engine.volume_crops import VolumeCrops
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.batch_step import MixingStep, Regular
from bakeline.data.steps.detection import model_steps
from bakeline.data.steps.image_batch import has_batch_form
from bakeline.data.steps.true_shape import AddTrueImageShape
from bakeline.data.steps.volume import volume_pass
from bakeline.data.storage.random_access import Payloads, Records
from bakeline.data.tf import fallback
from bakeline.data.tf.codecs.images import Decoding
from bakeline.data.tf.example import Example, FilterStep, SplitStep
from bakeline.data.tf.fallback import GraphFunction
from bakeline.data.tf.graph import stages
from bakeline.data.tf.steps.fast_path import DecodePixels
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import streams
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.streams import StreamContext

Indexed = list[tuple[int, Any]]  # steps, each with the index that its draws go by


@dataclass
class Batch:
    arrays: dict[str, Array]
    origins: np.ndarray
    progress: Progress


class Delivered(NamedTuple):
    batches: list[Batch]
    nbytes: int


class Stage(NamedTuple):
    parts: Sequence[Any]  # the layout, steps or functions that it runs
    run: Callable[[Chunk], Chunk]


class Program:
    """Threads may share it.

    Attributes:
        structure: the specs of a delivered element.
        stages: those of `prepare`.
        last: the kernel steps of `deliver`.
        fallbacks: the parts that run an example at a time, for want of a batch form.
        group: how many images the GPU's decoder wants at once, or 0.
    """

    def __init__(
        self, plan: Plan, files: Records | VolumeCrops, log: WarningLog, stays: Stays
    ) -> None:
        """stays tells the dtypes that are delivered on the device, if any are."""
        self._plan, self._log, self._bad, self._stays = plan, log, BadRecords(plan, log), stays
        self.stages, self.fallbacks, self.group = list[Stage](), list[Any](), 0
        steps, true_shape = _with_passes(model_steps.split_up(plan.steps)), None
        if isinstance(files, VolumeCrops):
            count = len(files.geometry)
            steps = _with_passes([files.drawn, *plan.steps[count:]], count - 1)
        ends_here = steps and not (plan.transform or plan.regroup)
        if ends_here and isinstance(steps[-1][1], AddTrueImageShape):
            _, true_shape = steps.pop()
        parser = image_records.parser_of(plan.layout)
        uses_device = (
            parser or stays or any(_sort_of(s) in (KernelStep, ImageRun) for _, s in steps)
        )
        self.executor = plan.kernel_device.executor() if uses_device else streams.Cpu()

        self.structure: Any = {}
        if isinstance(files, VolumeCrops):
            done = self._add_volume_crops(files)
        else:
            self._files = files
            done = self._add_image_records(parser, steps) if parser else self._add_records(steps)
        self.last = self._add_stages(steps[done:])
        self._adds_true_shape = true_shape and true_shape.applies_to(self.structure)
        if self._adds_true_shape:
            self.structure = {**self.structure, F.true_image_shape: tf.TensorSpec([3], tf.int32)}
        self._delivery = Delivery(plan, self.structure, log, stays)
        self.structure = self._delivery.structure

    def _traced(self, function: Any, structure: Any, **options: bool) -> GraphFunction:
        traced = GraphFunction(function, structure, self._log, **options)
        self.structure = traced.structure
        return traced

    def _graph_decoder(self, steps: Indexed) -> Callable[[Payloads, int, Any], Results]:
        """The layout and steps, for the record at a place in what was read."""
        traced = self._traced(
            lambda value, origin: stages.apply_graph_steps(
                steps, self._plan.layout.decode(value["record"]), origin
            ),
            fallback.RECORD,
        )

        def decode(read: Payloads, place: int, origin: Any) -> Results:
            if place in read.damage:
                raise DamageError(read.damage[place])
            return traced({"record": read.data[slice(*read.spans[place])].tobytes()}, origin)

        return decode

    def _ids(self, chunk: Chunk) -> list[int]:
        return (self._files.starts[chunk.origins[:, 2]] + chunk.origins[:, 3]).tolist()

    def _add_records(self, steps: Indexed) -> int:
        """The first stage, for records without an image. Returns how many steps it includes."""
        plan, cache, decoder = self._plan, None, array_records.decoder_of(self._plan.layout)
        if plan.cache_bytes:
            is_next = isinstance(steps[0][1], KernelStep) if steps else not plan.transform
            cache = Cache(plan.cache_bytes, self.executor if is_next else streams.Cpu())
        # Without a cache or a batch form between them, decoding and graph steps are one call.
        joined = [] if cache or decoder else _leading(steps, None)
        decode_one = self._graph_decoder(joined)

        def stage(chunk: Chunk) -> Chunk:
            ids = self._ids(chunk)
            known = list(map(cache.get, ids)) if cache else [None] * len(chunk)
            places = {i: n for n, i in enumerate(i for i, e in enumerate(known) if e is None)}
            if not places:
                return chunk.with_examples(range(len(chunk)), known)  # type: ignore[arg-type]
            read = self._files.read(*chunk.origins[list(places), 2:].T)
            decoded = decoder(read.data, read.spans) if decoder else [None] * len(places)

            def decode(i: int) -> Results:
                if (example := known[i]) is not None:
                    return [example]
                if (example := decoded[places[i]]) is None:
                    (example,) = decode_one(read, places[i], chunk.origins[i])
                return [cache.offer(ids[i], example) if cache else example]

            return self._bad.for_each(chunk, decode, may_skip=True)

        self.stages.append(Stage([plan.layout, *_plain(joined)], stage))
        self.fallbacks += [] if decoder else self.stages[-1].parts
        return len(joined)

    def _add_volume_crops(self, crops: VolumeCrops) -> int:
        cache = Cache(self._plan.cache_bytes, self.executor) if self._plan.cache_bytes else None

        for_gpu = isinstance(self.executor, streams.Gpu)

        def stage(chunk: Chunk) -> Chunk:
            each = lambda i: [crops.example(chunk.origins[i], cache, for_gpu)]  # noqa: E731
            return self._bad.for_each(chunk, each, may_skip=True)

        self.structure = crops.specs
        self.stages.append(Stage([self._plan.layout], stage))
        return 0

    def _add_image_records(self, parser: image_records.Parser, steps: Indexed) -> int:
        plan, joined = self._plan, _leading(steps, ImageRun)
        decode_one = self._graph_decoder(joined)
        run = self._image_run(joined, parser.decoding)
        cache = Cache(plan.cache_bytes, self.executor) if plan.cache_bytes else None

        def stage(chunk: Chunk) -> Chunk:
            read = self._files.read(*chunk.origins[:, 2:].T)
            features = Features(parser.schema, read.data, read.spans)
            outcome = run.of_records(chunk, parser, features, cache, self._ids(chunk))
            return self._bad.settle(chunk, outcome, lambda i: decode_one(read, i, chunk.origins[i]))

        self.stages.append(Stage([plan.layout, *_plain(joined)], stage))
        return len(joined)

    def _image_run(self, steps: Indexed, options: Decoding | None) -> ImageRun:
        """Call it once their graph form has been traced."""
        decoder = None
        if options:
            on_gpu = image_decoder.gpu_decoder(self.executor, self._plan.jpeg_decoder)
            decoder = image_decoder.ImageDecoder(on_gpu, options)
            self.group = on_gpu.group if on_gpu else 0
        return ImageRun(steps, self.structure, self.executor, decoder, self._plan.on_bad_annotation)

    def _add_stages(self, steps: Indexed) -> KernelSteps:
        """Returns the kernel steps that are left for `deliver`."""
        plan, last = self._plan, None
        groups = [(s, list(g)) for s, g in itertools.groupby(steps, lambda item: _sort_of(item[1]))]
        for sort, group in groups:
            parts = _plain(group)
            if sort is KernelStep:
                kernels = KernelSteps(group, self.structure, self._log)
                self.structure = {
                    key: spec
                    for key, spec in kernels.specs.items()
                    if key not in volume_pass.HIDDEN_KEYS
                }
                self.fallbacks += [step for step in parts if not step.takes_batches]
                if group is groups[-1][1] and not (plan.regroup or plan.transform):
                    last = kernels
                else:
                    self.stages.append(Stage(parts, functools.partial(self._run_kernels, kernels)))
            elif sort is FilterStep:
                self.stages += [Stage([s], functools.partial(self._filter, s)) for s in parts]
            elif sort is MixingStep:
                for index, step in group:
                    self._add_mixing(index, step)
            elif sort is SplitStep:
                for step in parts:
                    self._add_graph([step], functools.partial(_split, step))
            elif sort is ImageRun and batch_pixels.accepts(
                self.structure, decodes=isinstance(parts[0], DecodePixels)
            ):
                self._add_images(group)
            else:
                self._add_graph(parts, functools.partial(stages.apply_graph_steps, group))
        if regroup := plan.regroup:
            self._add_graph([regroup], lambda e, _: regroup(tf.data.Dataset.from_tensors(e)))
        if transform := plan.transform:
            self._add_graph([transform], lambda example, _: transform(example), is_users=True)
        return last or KernelSteps([], nests.flatten(self.structure), self._log)

    def _add_graph(
        self, parts: list[Any], function: Callable[[Example, Any], Any], *, is_users: bool = False
    ) -> None:
        traced = self._traced(function, self.structure, autograph=is_users)

        def stage(chunk: Chunk) -> Chunk:
            chunk = self._on_host(chunk)
            each = lambda i: traced(chunk.example(i), chunk.origins[i])  # noqa: E731
            return self._bad.for_each(chunk, each, may_skip=not is_users)

        self.stages.append(Stage(parts, stage))
        self.fallbacks += parts

    def _add_images(self, steps: Indexed) -> None:
        traced = self._traced(functools.partial(stages.apply_graph_steps, steps), self.structure)
        run = self._image_run(steps, getattr(steps[0][1], "decoding", None))

        def stage(chunk: Chunk) -> Chunk:
            self._annotations_on_host(chunk)

            def redo(i: int) -> Results:
                return traced(self._on_host(chunk.take([i])).example(0), chunk.origins[i])

            return self._bad.settle(chunk, run.of_examples(chunk), redo)

        self.stages.append(Stage(_plain(steps), stage))

    def _add_mixing(self, index: int, step: MixingStep) -> None:
        """It takes in the stages so far, since the records that it borrows go through them too."""
        if any(isinstance(each, SplitStep) for each in self._plan.steps):
            raise ConfigError("A step that mixes examples cannot take every frame of a sequence.")
        self._traced(functools.partial(stages.apply_graph_steps, [(index, step)]), self.structure)
        earlier = self.stages

        def prepare(chunk: Chunk) -> Chunk:
            return self._annotations_on_host(_through(earlier, chunk))

        mixing = Mixing(index, step, self._plan, self._files.starts, self.structure, self.executor)
        parts = [part for stage in earlier for part in stage.parts]
        self.stages = [Stage([*parts, step], functools.partial(mixing.run, prepare))]

    @property
    def delivers_together(self) -> bool:
        """Whether delivering is so little work that a call should take several batches."""
        return self._delivery.only_uploads and not self.last.parts and bool(self.group)

    @property
    def deliver_threads(self) -> int | None:
        """None if delivering is work for every core."""
        if self.delivers_together:
            return 1
        return None if self._delivery.runs_graph else self.executor.most_calls

    def prepare(self, chunk: Chunk) -> Chunk:
        """Takes a chunk without columns."""
        return self.complete(_through(self.stages, chunk))

    def complete(self, chunk: Chunk) -> Chunk:
        """Follows the stages."""
        if len(chunk):
            self._delivery.prepare(chunk.columns)
        return chunk

    def _filter(self, step: FilterStep, chunk: Chunk) -> Chunk:
        values = {key: self._on_host(chunk, [key]).columns[key].padded() for key in step.reads}
        keeps = np.asarray(step.keeps(values))
        if keeps.all():
            return chunk
        for i in np.flatnonzero(~keeps).tolist():
            self._log.add(Finding(stages.dropped_kind(step), 1), chunk.origin(i))
        kept = chunk.take(np.flatnonzero(keeps).tolist())
        kept.dropped_by = stages.all_dropped(step)
        return kept

    def _on_host(self, chunk: Chunk, wanted: Sequence[str] | None = None) -> Chunk:
        away = [
            key
            for key in (chunk.columns if wanted is None else wanted)
            if not chunk.columns[key].is_on_host
        ]
        if away:
            chunk.columns |= self.executor.run(
                lambda stream: {
                    key: Column(stream.download(chunk.columns[key].rows)) for key in away
                }
            )
        return chunk

    def _annotations_on_host(self, chunk: Chunk) -> Chunk:
        return self._on_host(chunk, [k for k in chunk.columns if k not in batch_pixels.PIXEL_KEYS])

    def _run_kernels(self, kernels: KernelSteps, chunk: Chunk) -> Chunk:
        def job(stream: StreamContext) -> dict[str, Column]:
            columns = kernels.run(chunk, stream).columns
            stream.download([])  # waits, since another stream may come next
            return columns

        try:
            chunk.columns = self.executor.run(job)
        except DataError as failure:
            count, error = kernels.find_fault(chunk, self.executor.run, failure)
            chunk = chunk.take(range(count))
            chunk.error = error
            return self._run_kernels(kernels, chunk) if count else chunk
        return chunk

    def deliver(self, chunks: Sequence[Chunk]) -> Delivered:
        """Each chunk has the examples of one batch, or a single one if the plan has no batching."""

        def job(stream: StreamContext) -> list[dict[str, Array]]:
            if self._stays:
                handover.reclaim()  # first, so that this batch can reuse their memory
            works = [self.last.run(chunk, stream) for chunk in chunks]
            for work in works if self._adds_true_shape else ():
                work.update({F.true_image_shape: np.array(work.shapes(F.image), np.int32)})
            return self._delivery.stack(works, stream)

        try:
            stacked = self.executor.run(job)
        except DataError as failure:
            raise self.last.find_fault(chunks[0], self.executor.run, failure)[1] from None
        batches = [
            Batch(self._delivery.finish(arrays, self.executor.run), c.origins, c.progress[-1])
            for arrays, c in zip(stacked, chunks, strict=True)
        ]
        return Delivered(batches, len(batches) * sum(map(size_of, batches[0].arrays.values())))


def _through(stages: Sequence[Stage], chunk: Chunk) -> Chunk:
    for stage in stages:
        if len(chunk):
            chunk = stage.run(chunk)
    return chunk


def _sort_of(step: Any) -> type | None:
    """None for a step that has only a graph form."""
    sorts = (
        sort for sort in (KernelStep, FilterStep, SplitStep, MixingStep) if isinstance(step, sort)
    )
    return next(sorts, ImageRun if has_batch_form(step) else None)


def _leading(steps: Indexed, sort: type | None) -> Indexed:
    return list(itertools.takewhile(lambda item: _sort_of(item[1]) is sort, steps))


def _plain(steps: Indexed) -> list[Any]:
    return [step for _, step in steps]


def _split(step: SplitStep, example: Example, _: Any) -> tf.data.Dataset:
    return step.split(example)


def _with_passes(steps: Sequence[Any], index: int = 0) -> list[tuple[int, Any]]:
    """Joins volume steps. Each result has the index of its first member, which its draws go by."""
    indexed: Indexed = []
    for step in volume_pass.fold(steps):
        if isinstance(step, MixingStep) and not (
            indexed and isinstance(indexed[-1][1], MixingStep)
        ):
            indexed.append((index, Regular()))
        indexed.append((index, step))
        is_pass = isinstance(step, volume_pass.VolumePass)
        index += len(step.geometry) + len(step.intensity) if is_pass else 1
    return indexed
