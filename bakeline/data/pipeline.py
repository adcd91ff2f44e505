"""Runs a plan: order -> read -> decode -> steps -> transform -> batch -> finish -> prefetch."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from bakeline.data import batching, bridge, guard, losses, reading
from bakeline.data.bridge import KernelStep
from bakeline.data.example import Context, Example, SplitStep
from bakeline.data.plan import Plan

Dataset: TypeAlias = tf.data.Dataset
Steps: TypeAlias = Sequence[tuple[int, Any]]  # each with its index in the plan

_IN_FLIGHT_BYTES = 2 << 30
_SHARED_GUARD_BATCH = 8  # smaller batches, three at a time, would leave cores idle


def run(plan: Plan) -> Dataset:
    stages = _Stages(plan)
    dataset = reading.read_records(plan)
    dataset = stages.decode_and_step(dataset)
    dataset = stages.transform(dataset)
    if plan.batching:
        endless = plan.order.epochs is None
        dataset = batching.batch(dataset, plan.batching, stages.ledger, endless=endless)
    if plan.finish:
        dataset = dataset.map(plan.finish)
    if plan.prefetch:
        dataset = dataset.prefetch(plan.prefetch)
    return dataset.with_options(_options(plan))


class _Stages:
    """The stages that work on (example, origin) pairs."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._parallelism = _parallelism(plan)
        self.ledger = losses.Ledger(plan.files, strict=plan.strict)

    def decode_and_step(self, records: Dataset) -> Dataset:
        """Neighbouring steps of one sort share a stage. Leading graph steps share the decoder's."""
        groups = itertools.groupby(enumerate(self._plan.steps), lambda item: self._stage(item[1]))
        stages = [(stage, list(steps)) for stage, steps in groups]
        leading = stages.pop(0)[1] if stages and stages[0][0] == self._graph_steps else []
        dataset = self._decode(records, leading, last=not stages and not self._plan.regroup)
        for stage, steps in stages:
            dataset = stage(dataset, steps)
        return dataset

    def _stage(self, step: Any) -> Any:
        if isinstance(step, KernelStep):
            return self._kernel_steps
        return self._split_steps if isinstance(step, SplitStep) else self._graph_steps

    def _apply(self, steps: Steps, example: Example, origin: tf.Tensor) -> Example:
        for index, step in steps:
            example = step(example, Context(origin, index))
        return example

    def _decode(self, records: Dataset, steps: Steps, *, last: bool) -> Dataset:
        def decode(record: tf.Tensor, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
            with losses.scope(self.ledger, origin):
                return self._apply(steps, self._plan.layout.decode(record), origin), origin

        files, batches = self._plan.files, self._plan.batching
        if last and batches and batches.size >= _SHARED_GUARD_BATCH:
            return guard.map_batches_of_records(
                records, decode, files, self._parallelism, batches.size
            )
        return guard.map_records(records, decode, files, self._parallelism)

    def _graph_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        def apply(example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
            with losses.scope(self.ledger, origin):
                return self._apply(steps, example, origin), origin

        return guard.map_records(dataset, apply, self._plan.files, self._parallelism)

    def _split_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        for _, step in steps:

            @tf.autograph.experimental.do_not_convert
            def split(example: Example, origin: tf.Tensor, step: SplitStep = step) -> Dataset:
                return Dataset.zip(step.split(example), Dataset.from_tensors(origin).repeat())

            dataset = dataset.flat_map(split)
        return dataset

    def _kernel_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        trip = bridge.Trip(steps, self._plan.kernel_device, self._plan.files)

        @tf.autograph.experimental.do_not_convert
        def apply(example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
            return trip(example, origin), origin

        return dataset.map(apply, num_parallel_calls=min(trip.parallelism, self._plan.parallelism))

    def transform(self, dataset: Dataset) -> Dataset:
        """Runs the caller's functions, and leaves the origins behind."""
        plan = self._plan
        if plan.regroup or not plan.transform:
            dataset = dataset.map(tf.autograph.experimental.do_not_convert(lambda value, _: value))
        if plan.regroup:
            dataset = plan.regroup(dataset)
        if not plan.transform:
            return dataset
        transform = plan.transform

        # Left to AutoGraph, which a user's function may rely on.
        def apply(example: Example, origin: tf.Tensor | None = None) -> Any:
            with losses.scope(self.ledger, origin):
                return transform(example)

        return dataset.map(apply, num_parallel_calls=self._parallelism)


def _parallelism(plan: Plan) -> int:
    """Enough calls at once to fill the cores, if that many records fit in memory."""
    record_bytes = max(source.record_bytes for source in plan.sources)
    fit = _IN_FLIGHT_BYTES // (3 * record_bytes + 1)  # the guard's interleave holds three cycles
    return max(1, min(plan.parallelism, (os.cpu_count() or 1) + 2, fit))


def _options(plan: Plan) -> tf.data.Options:
    options = tf.data.Options()
    if any(isinstance(step, KernelStep) for step in plan.steps):
        # tf.py_function counts as state, which blocks checkpoints, but kernel steps are pure.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    if plan.shard:
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return options
