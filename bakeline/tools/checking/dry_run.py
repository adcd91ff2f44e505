"""Runs a plan's decoder and steps on chosen records, so that each one's error can be caught."""

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import nests
from bakeline.data.core.plan import Batching, Engine, Plan
from bakeline.data.core.records import Origin
from bakeline.data.core.warning_log import Finding, WarningKind, WarningLog
from bakeline.data.engine.chunk import Chunk, Progress, concatenate
from bakeline.data.engine.program import Program
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import frames
from bakeline.data.storage import random_access
from bakeline.data.tf import data_warnings
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.graph import batching, guard, stages
from bakeline.data.tf.steps import fast_path
from bakeline.tools.checking.findings import Json
from bakeline.tools.checking.walking import Record

FRAME_SIZES = "bakeline/frame_sizes"  # int32 [T, 2], added to a decoded sequence

Forms = dict[str, tuple[tf.DType, Sequence[int]]]  # each key's dtype and shape

_TRIAL_BATCH_SIZE = 2  # enough to show padding; a whole batch of masks can take many gigabytes


def decoding_of(layout: Any) -> images.Decoding:
    """The options by which a layout, or one that it wraps, decodes images."""
    if hasattr(layout, "decoding"):
        return layout.decoding
    return decoding_of(layout.layout) if hasattr(layout, "layout") else images.PLAIN


class _Collector(WarningLog):
    """Keeps each record's findings, in place of warning."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.files, on_bad_annotation=plan.on_bad_annotation)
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
        self._layout = self._traced(lambda record, _: plan.layout.decode(record), record)
        self._decode = self._traced(self._decoded, record)
        self._steps: Callable[..., Example] | None = None

    def trace_steps(self) -> None:
        """Prepares `apply_steps` to run the leading graph steps. Raises if they do not fit."""
        steps = (
            frames.OneFrame() if isinstance(step, frames.EveryFrame) else step
            for step in self._plan.steps
        )
        leading = stages.leading_graph_steps(enumerate(steps))

        def apply(example: Example, origin: tf.Tensor) -> Example:
            example = {key: value for key, value in example.items() if key != FRAME_SIZES}
            return stages.apply_graph_steps(leading, example, origin)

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
            key: {"dtype": dtype.name, "shape": list(shape[1:])}
            for key, (dtype, shape) in sorted(run(plan, sized, records).items())
        } or None

    def _on_batch_engine(self, plan: Plan, sized: Batching, records: Sequence[Record]) -> Forms:
        plan = dataclasses.replace(plan, batching=sized, cache_bytes=0)
        program = Program(plan, _Held(records, len(plan.files)), self._warning_log, None)
        origins = np.array([Origin(0, 0, record.file, record.number) for record in records])
        chunks: list[Chunk] = []
        with program.executor.on_thread():
            for origin in origins:
                chunk = program.prepare(Chunk(origin[None], [Progress()], {}))
                if chunk.error:
                    raise chunk.error
                chunks += [chunk] if len(chunk) else []
                if len(chunks) == sized.size:
                    break
            if not chunks:
                return {}
            arrays = program.deliver([concatenate(c.take([0]) for c in chunks)]).batches[0].arrays
        specs = nests.flatten(program.structure)
        is_pair = not isinstance(program.structure, dict)  # of features and labels
        return {
            (key.partition("/")[2] or {"0": F.image}.get(key, "label")) if is_pair else key: (
                specs[key].dtype,
                array.shape,
            )
            for key, array in arrays.items()
        }

    def _on_graph_engine(self, plan: Plan, sized: Batching, records: Sequence[Record]) -> Forms:
        as_is = tf.autograph.experimental.do_not_convert
        columns = [record.payload for record in records], list(map(_origin, records))
        pairs = tf.data.Dataset.from_tensor_slices(columns)
        pairs = pairs.map(as_is(lambda record, origin: (self._layout(record, origin), origin)))
        pairs = stages.Stages(plan, self._warning_log).apply(pairs, list(enumerate(plan.steps)))
        examples = pairs.map(as_is(lambda example, _: example))
        batches = batching.batch(examples, sized, self._warning_log, endless=False).take(1)
        for batch in batches.map(plan.batch_fn) if plan.batch_fn else batches:
            tensors = batch if isinstance(batch, dict) else {**batch[0], **batch[1]}
            return {key: (value.dtype, value.shape.as_list()) for key, value in tensors.items()}
        return {}

    def _traced(self, function: Callable[[Any, tf.Tensor], Example], spec: Any) -> Any:
        def scoped(value: Any, origin: tf.Tensor) -> Example:
            with data_warnings.scope(self._warning_log, origin):
                return function(value, origin)

        return tf.function(scoped, autograph=False).get_concrete_function(spec, guard.ORIGIN_SPEC)

    def _decoded(self, record: tf.Tensor, origin: tf.Tensor) -> Example:
        example = self._layout(record, origin)
        decoding = decoding_of(self._plan.layout)
        if F.is_annotated in example:  # a sequence, whose frames stay encoded
            size_of = functools.partial(_decoded_size, decoding=decoding)
            sizes = tf.map_fn(size_of, example[F.image], fn_output_signature=tf.int32)
            return {**example, FRAME_SIZES: sizes}
        if isinstance(self._plan.layout, fast_path.Parse):
            return fast_path.DecodePixels(decoding)(example, Context(origin, 0))
        return example


def _origin(record: Record) -> tf.Tensor:
    return tf.constant(Origin(0, 0, record.file, record.number), tf.int64)


def _decoded_size(encoded: tf.Tensor, decoding: images.Decoding) -> tf.Tensor:
    return tf.shape(images.decode_image(encoded, decoding))[:2]
