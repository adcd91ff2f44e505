"""Runs a plan: order -> read -> decode -> steps -> transform -> batch -> prefetch."""

import itertools
import os
from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from bakeline.data import batching, bridge, guard, reading
from bakeline.data.bridge import KernelStep
from bakeline.data.example import Context, Example, Step
from bakeline.data.plan import Plan

Dataset: TypeAlias = tf.data.Dataset

_IN_FLIGHT_BYTES = 2 << 30


def run(plan: Plan) -> Dataset:
    leading = list(itertools.takewhile(lambda item: not _is_kernel(item), enumerate(plan.steps)))
    later = list(enumerate(plan.steps))[len(leading) :]

    dataset = reading.read_records(plan)
    dataset = _decode(dataset, plan, leading)
    for is_kernel, steps in itertools.groupby(later, _is_kernel):
        dataset = (_kernel_steps if is_kernel else _graph_steps)(dataset, plan, list(steps))
    dataset = _transform(dataset, plan)
    if plan.batching:
        dataset = batching.batch(dataset, plan.batching)
    if plan.prefetch:
        dataset = dataset.prefetch(plan.prefetch)
    return dataset.with_options(_options(has_kernels=bool(later)))


def _is_kernel(numbered_step: tuple[int, Any]) -> bool:
    return isinstance(numbered_step[1], KernelStep)


def _apply(
    steps: Sequence[tuple[int, Step]], example: Example, origin: tf.Tensor
) -> tuple[Example, tf.Tensor]:
    for index, step in steps:
        example = step(example, Context(origin, index))
    return example, origin


def _decode(records: Dataset, plan: Plan, steps: Sequence[tuple[int, Any]]) -> Dataset:
    def decode(record: tf.Tensor, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
        return _apply(steps, plan.layout.decode(record), origin)

    return guard.map_records(records, decode, plan.files, _parallelism(plan))


def _graph_steps(dataset: Dataset, plan: Plan, steps: Sequence[tuple[int, Any]]) -> Dataset:
    @tf.autograph.experimental.do_not_convert
    def apply(example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
        return _apply(steps, example, origin)

    return dataset.map(apply, num_parallel_calls=_parallelism(plan))


def _kernel_steps(dataset: Dataset, plan: Plan, steps: Sequence[tuple[int, Any]]) -> Dataset:
    trip = bridge.Trip(steps, plan.kernel_device, plan.files)

    @tf.autograph.experimental.do_not_convert
    def apply(example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
        return trip(example, origin), origin

    return dataset.map(apply, num_parallel_calls=min(trip.parallelism, plan.parallelism))


def _transform(dataset: Dataset, plan: Plan) -> Dataset:
    dataset = dataset.map(tf.autograph.experimental.do_not_convert(lambda example, _: example))
    if plan.transform is None:
        return dataset
    return dataset.map(plan.transform, num_parallel_calls=_parallelism(plan))


def _parallelism(plan: Plan) -> int:
    """Enough calls at once to fill the cores, if that many records fit in memory."""
    record_bytes = max(source.record_bytes for source in plan.sources)
    fit = _IN_FLIGHT_BYTES // (3 * record_bytes + 1)  # the guard's interleave holds three cycles
    return max(1, min(plan.parallelism, (os.cpu_count() or 1) + 2, fit))


def _options(*, has_kernels: bool) -> tf.data.Options:
    options = tf.data.Options()
    if has_kernels:
        # tf.py_function counts as state, which blocks checkpoints, but kernel steps are pure.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    return options
