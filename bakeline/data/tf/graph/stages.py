"""Decoding and the steps: the stages that map (example, origin) pairs."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from bakeline import parallel
from bakeline.data.core.drops import MOST_FILTERED_IN_A_ROW, all_dropped, dropped_kind
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import Plan
from bakeline.data.core.step import FilterStep, SplitStep, specs_after
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.storage import framing
from bakeline.data.tf import data_warnings
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.bridge.kernel_group import KernelGroup
from bakeline.data.tf.example import Example
from bakeline.data.tf.graph import dropping, guard
from bakeline.data.tf.graph.readers.reading import DAMAGED
from bakeline.data.tf.layouts.records import example_of
from bakeline.data.tf.steps import forms

Dataset: TypeAlias = tf.data.Dataset
Steps: TypeAlias = Sequence[Any]  # Numbered, and fused

_IN_FLIGHT_BYTES = 2 << 30
_LONGEST_CYCLE = 8  # not the core count, because a checkpoint records it
_SHARED_GUARD_BATCH = 8  # smaller batches, three at a time, would leave cores idle


class Stages:
    def __init__(self, plan: Plan, warning_log: WarningLog | None = None) -> None:
        self._plan = plan
        self.warning_log = warning_log or plan.new_log()
        # An interleave holds three cycles.
        fit = _IN_FLIGHT_BYTES // (3 * plan.records.record_bytes + 1)
        most = max(1, min(plan.parallelism, fit))
        self._cycle = min(most, _LONGEST_CYCLE)
        self.parallelism = min(most, parallel.cores() + 2)

    @property
    def shares_guards(self) -> bool:
        """Whether decoding and all steps are one stage, which runs a batch's records together."""
        plan = self._plan
        is_large = plan.batching is not None and plan.batching.size >= _SHARED_GUARD_BATCH
        is_one_stage = all(map(_is_graph_step, plan.steps))
        return (
            is_large
            and is_one_stage
            and not (plan.regroup or plan.skip_bad_records or plan.service)
        )

    def decode(
        self, records: Dataset, steps: Steps, stack: Callable[[Dataset], Dataset] | None = None
    ) -> Dataset:
        """Decodes, and applies steps. The leading graph steps share the decoder's stage.

        stack is for a plan that shares_guards; see guard.map_batches_of_records.
        """
        leading = leading_graph_steps(steps)

        def decode(record: tf.Tensor, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
            if self._plan.skip_bad_records:
                record = _unless_damaged(record)
            record = _unless_too_long(record, self._plan.records.files[0].max_record_bytes)
            with data_warnings.scope(self.warning_log, origin) as scope:
                example = forms.apply_all(leading, example_of(self._plan.records, record), origin)
            return {**example, **scope.evidence}, origin

        plan = self._plan
        if plan.batching and self.shares_guards:
            size = plan.batching.size
            return guard.map_batches_of_records(
                records, decode, plan, self.parallelism, size, stack
            )
        return self.apply(self._guarded(records, decode), steps[len(leading) :])

    def apply(self, dataset: Dataset, steps: Steps) -> Dataset:
        """Neighbouring steps of one sort share a stage."""
        for stage, group in itertools.groupby(steps, lambda item: self._stage(item[1])):
            dataset = stage(dataset, list(group))
        return dataset

    def _stage(self, step: Any) -> Callable[[Dataset, Steps], Dataset]:
        if _is_graph_step(step):
            return self._graph_steps
        if isinstance(step, KernelStep):
            return self._kernel_steps
        return self._filter_steps if isinstance(step, FilterStep) else self._split_steps

    def _guarded(self, dataset: Dataset, function: guard.Function) -> Dataset:
        return guard.map_records(dataset, function, self._plan, self.warning_log, self._cycle)

    def _graph_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        def apply(example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
            earlier = {key: example[key] for key in self.warning_log.deferred if key in example}
            with data_warnings.scope(self.warning_log, origin) as scope:
                example = forms.apply_all(steps, example, origin)
            return {**example, **earlier, **scope.evidence}, origin

        return self._guarded(dataset, apply)

    def _split_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        for _, step in steps:

            @tf.autograph.experimental.do_not_convert
            def split(example: Example, origin: tf.Tensor, step: SplitStep = step) -> Dataset:
                return Dataset.zip(parts_of(step, example), Dataset.from_tensors(origin).repeat())

            dataset = dataset.flat_map(split)
        return dataset

    def _filter_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        for _, step in steps:
            kind = dropped_kind(step)

            @tf.autograph.experimental.do_not_convert
            def flag(
                example: Example, origin: tf.Tensor, step: FilterStep = step, kind: Any = kind
            ) -> tuple[Any, ...]:
                with data_warnings.scope(self.warning_log, origin):
                    keep = step.keeps(example)
                    return (
                        example,
                        origin,
                        data_warnings.report(kind, tf.cast(~keep, tf.int32), keep),
                    )

            dataset = dropping.drop_flagged(
                dataset.map(flag),
                limit=None if self._plan.order.epochs else MOST_FILTERED_IN_A_ROW,
                message=all_dropped(step),
            )
        return dataset

    def _kernel_steps(self, dataset: Dataset, steps: Steps) -> Dataset:
        plan, (first_id, _) = self._plan, steps[0]
        earlier = itertools.takewhile(lambda each: each.draw_id != first_id, plan.numbered)
        planned = specs_after((step for _, step in earlier), plan.source.specs())
        kernel_group = KernelGroup(steps, plan.kernel_device, self.warning_log, planned)

        @tf.autograph.experimental.do_not_convert
        def apply(example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
            return kernel_group(example, origin), origin

        return dataset.map(
            apply, num_parallel_calls=min(kernel_group.parallelism, self._plan.parallelism)
        )


def parts_of(step: SplitStep, example: Example) -> Dataset:
    indices = Dataset.range(tf.size(example[step.counted_key], tf.int64), output_type=tf.int32)
    return indices.map(tf.autograph.experimental.do_not_convert(lambda i: step.part(example, i)))


def leading_graph_steps(steps: Steps) -> Steps:
    """The steps before the first that needs a stage of its own."""
    return list(itertools.takewhile(lambda item: _is_graph_step(item[1]), steps))


def _is_graph_step(step: Any) -> bool:
    return not isinstance(step, KernelStep | FilterStep | SplitStep)


def _unless_too_long(record: tf.Tensor, limit: int) -> tf.Tensor:
    """Fails on a record above the limit, for those whose headers `build` did not read."""
    if limit >= framing.MAX_RECORD_BYTES:
        return record
    length = tf.strings.length(record)
    cure = f"bytes, above the limit of {limit:,}. Raise max_record_bytes in the reader."
    return checked(record, length <= limit, "The record has", length, cure)


def _unless_damaged(record: tf.Tensor) -> tf.Tensor:
    cause = "it is corrupt or cut off (in a compressed file, the records after it are lost too)"
    return checked(record, tf.not_equal(record, DAMAGED), cause)
