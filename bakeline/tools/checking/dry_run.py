"""Runs a plan's decoder and steps on chosen records, so that each one's error can be caught."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.core.plan import Batching, Engine, Plan
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import name_of
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import Finding, WarningKind, WarningLog
from bakeline.data.engine.chunk import Chunk, concatenate, of_origins
from bakeline.data.engine.program import Program
from bakeline.data.engine.record_stage import RecordStage
from bakeline.data.engine.stage import Resources
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import frames
from bakeline.data.steps.detection.model_steps import DecodePixels
from bakeline.data.steps.image_step import MixingStep
from bakeline.data.storage import random_access
from bakeline.data.tf import data_warnings, fallback
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.graph import batching, fusing, guard, pipeline, stages
from bakeline.data.tf.layouts.records import example_of
from bakeline.data.tf.steps import forms
from bakeline.tools.checking.findings import Json
from bakeline.tools.checking.walking import Record

FRAME_SIZES = "bakeline/frame_sizes"  # int32 [T, 2], added to a decoded sequence

Forms = dict[str, tuple[str, Sequence[int]]]  # each key's dtype and shape

_TRIAL_BATCH_SIZE = 2  # enough to show padding; a whole batch of masks can take many gigabytes


def options_of(plan: Plan) -> ImageOptions:
    """Those by which its images are decoded."""
    steps = [step for step in plan.steps if isinstance(step, DecodePixels)]
    return steps[0].options if steps else getattr(plan.records.layout, "options", DEFAULT_OPTIONS)


class _Collector(WarningLog):
    """Keeps each record's findings, in place of warning."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.source.name_of, on_bad_annotation=plan.on_bad_annotation)
        self.by_record: dict[Any, list[Finding]] = defaultdict(list)

    def refuses(self, kind: WarningKind) -> bool:
        return False

    def add(self, finding: Finding, origin: Origin | None) -> None:
        self.by_record[origin and (origin.file, origin.record)].append(finding)


class _Held:
    """Records in memory, for the batch engine to read."""

    def __init__(self, records: Sequence[Record], files: int) -> None:
        self._payloads = {(record.file, record.number): record.payload for record in records}
        self.starts = np.zeros(files + 1, np.int64)  # only a cache would go by them

    def read(self, files: np.ndarray, numbers: np.ndarray) -> random_access.Payloads:
        return random_access.joined([self._payloads[at] for at in zip(files, numbers, strict=True)])


class DryRun:
    """Its methods may be called from several threads, each with its own record."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._warning_log = _Collector(plan)
        record = tf.TensorSpec([], tf.string)
        # Tracing a decoder takes a second or more, so `decode` and `first_batch` share this one.
        self._layout = self._traced(lambda record, _: example_of(plan.records, record), record)
        self._decode = self._traced(self._decoded, record)
        self._steps: Callable[..., Example] | None = None

    def trace_steps(self) -> None:
        """Prepares `apply_steps` to run the leading graph steps. Raises if they do not fit."""
        leading = stages.leading_graph_steps(
            [
                Numbered(
                    draw_id, frames.OneFrame() if isinstance(step, frames.EveryFrame) else step
                )
                for draw_id, step in fusing.fused(self._plan)
                if not isinstance(step, MixingStep)
            ]
        )

        def apply(example: Example, origin: tf.Tensor) -> Example:
            example = {key: value for key, value in example.items() if key != FRAME_SIZES}
            return forms.apply_all(leading, example, origin)

        if leading:
            specs = tf.nest.map_structure(
                tf.TensorSpec.from_tensor, self._decode.structured_outputs
            )
            self._steps = self._traced(apply, specs)

    def decode(self, record: Record) -> Example:
        """Returns the example with all of its pixels decoded, or raises one of guard.FAILURES."""
        with tf.device("CPU:0"):
            return self._decode(tf.constant(record.payload), _origin(record))

    def apply_steps(self, example: Example, record: Record) -> None:
        if self._steps:
            with tf.device("CPU:0"):
                self._steps(example, _origin(record))

    def take_findings(self, record: Record) -> list[Finding]:
        """What the decoder and the steps have reported of this record."""
        return self._warning_log.by_record.pop((record.file, record.number), [])

    def first_batch(self, records: Sequence[Record]) -> Json | None:
        """Takes records that decode through all steps into a small batch.

        Returns each key's dtype and shape, or None if filters leave nothing. The plan's reader is
        not used, as it may write an index.
        """
        order = dataclasses.replace(self._plan.order, epochs=1)
        plan = dataclasses.replace(self._plan, order=order, skip_bad_records=False, parallelism=1)
        sized = dataclasses.replace(
            plan.batching or Batching(1), size=_TRIAL_BATCH_SIZE, drop_remainder=False
        )
        run = self._on_batch_engine if plan.engine is Engine.BATCH else self._on_graph_engine
        return {
            key: {"dtype": dtype, "shape": list(shape[1:])}
            for key, (dtype, shape) in sorted(run(plan, sized, records).items())
        } or None

    def _on_batch_engine(self, plan: Plan, sized: Batching, records: Sequence[Record]) -> Forms:
        plan = dataclasses.replace(plan, batching=sized, cache_bytes=0)
        resources = Resources(plan, lambda: fallback, self._warning_log)
        held = _Held(records, len(plan.records.files))
        program = Program(RecordStage(plan.records, held, resources), resources, None)
        origins = np.array([Origin(0, 0, record.file, record.number) for record in records])
        chunks: list[Chunk] = []
        with program.executor.on_thread():
            for origin in origins:
                chunk = program.prepare(of_origins(origin[None]))
                if chunk.error:
                    raise chunk.error
                chunks += [chunk] if len(chunk) else []
                if len(chunks) == sized.size:
                    break
            if not chunks:
                return {}
            batch = concatenate(c.take([0]) for c in chunks)
            arrays = program.deliver(batch, len(batch)).batches[0].arrays
        specs = program.delivery.specs
        element = program.delivery.arrange(
            {k: (name_of(specs[k].dtype), a.shape) for k, a in arrays.items()}
        )
        if isinstance(element, dict):
            return element
        inputs, targets = element
        inputs = inputs if isinstance(inputs, dict) else {F.image: inputs}
        return inputs | (targets if isinstance(targets, dict) else {"label": targets})

    def _on_graph_engine(self, plan: Plan, sized: Batching, records: Sequence[Record]) -> Forms:
        as_is = tf.autograph.experimental.do_not_convert
        columns = [record.payload for record in records], list(map(_origin, records))
        pairs = tf.data.Dataset.from_tensor_slices(columns)
        pairs = pairs.map(as_is(lambda record, origin: (self._layout(record, origin), origin)))
        pairs = stages.Stages(plan, self._warning_log).apply(pairs, fusing.fused(plan))
        examples = pairs.map(as_is(lambda example, _: example))
        batches = batching.batch(examples, sized, self._warning_log, endless=False).take(1)
        for batch in batches.map(pipeline.arranger(plan.form)) if plan.form else batches:
            tensors = batch if isinstance(batch, dict) else {**batch[0], **batch[1]}
            return {
                key: (value.dtype.name, value.shape.as_list()) for key, value in tensors.items()
            }
        return {}

    def _traced(self, function: Callable[[Any, tf.Tensor], Example], spec: Any) -> Any:
        def scoped(value: Any, origin: tf.Tensor) -> Example:
            with data_warnings.scope(self._warning_log, origin):
                return function(value, origin)

        return tf.function(scoped, autograph=False).get_concrete_function(spec, guard.ORIGIN_SPEC)

    def _decoded(self, record: tf.Tensor, origin: tf.Tensor) -> Example:
        example = self._layout(record, origin)
        options = options_of(self._plan)
        is_for_model = any(isinstance(step, DecodePixels) for step in self._plan.steps)
        if F.is_annotated in example:  # a sequence, whose frames stay encoded
            size_of = functools.partial(_decoded_size, options=options)
            sizes = tf.map_fn(size_of, example[F.image], fn_output_signature=tf.int32)
            return {**example, FRAME_SIZES: sizes}
        return (
            forms.apply(DecodePixels(options), example, Context(origin, 0))
            if is_for_model
            else example
        )


def _origin(record: Record) -> tf.Tensor:
    return tf.constant(Origin(0, 0, record.file, record.number), tf.int64)


def _decoded_size(encoded: tf.Tensor, options: ImageOptions) -> tf.Tensor:
    return tf.shape(images.decode_image(encoded, options))[:2]
