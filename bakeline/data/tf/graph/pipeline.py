"""Runs a plan.

order -> read -> decode -> graph steps -> | a tf.data service ends here |
    -> kernel steps, and all after them -> transform -> batch -> form -> prefetch
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import Form, Plan
from bakeline.data.core.step import FilterStep, SplitStep
from bakeline.data.steps.detection.model_inputs import ModelInputs
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Example
from bakeline.data.tf.graph import batching, fusing, readers, service
from bakeline.data.tf.graph.stages import Stages, Steps
from bakeline.data.tf.steps import model_inputs

Dataset: TypeAlias = tf.data.Dataset

_BATCHES_AT_ONCE = 3


def run(plan: Plan) -> Dataset:
    stages = Stages(plan)
    dataset = _batches(plan, stages) if plan.batching else _transformed(plan, stages)
    if plan.form:
        dataset = batching.map_batches(dataset, arranger(plan.form), stages.parallelism)
    if plan.prefetch:
        dataset = dataset.prefetch(plan.prefetch)
    return dataset.with_options(_options(plan))


def arranger(form: Form) -> Callable[[Example], Any]:
    @tf.autograph.experimental.do_not_convert
    def arrange(batch: Example) -> Any:
        return (
            model_inputs.finish(form, batch)
            if isinstance(form, ModelInputs)
            else form.arrange(batch)
        )

    return arrange


def _batches(plan: Plan, stages: Stages) -> Dataset:
    assert plan.batching
    endless = plan.order.epochs is None
    stack = functools.partial(
        batching.batch, batching=plan.batching, warning_log=stages.warning_log, endless=endless
    )
    if stages.shares_guards and endless and plan.batching.drop_remainder and not plan.transform:
        steps = fusing.fused(plan)
        return _without_origins(stages.decode(readers.read_records(plan), steps, stack))
    # One thread copies a kernel's results more slowly than a GPU makes them.
    at_once = min(stages.parallelism, _BATCHES_AT_ONCE) if _has_kernel_steps(plan) else None
    return stack(_transformed(plan, stages), at_once=at_once)


def examples(plan: Plan, stages: Stages) -> Dataset:
    """(example, origin) pairs, after all of the plan's steps."""
    steps = fusing.fused(plan)
    local = (KernelStep, FilterStep)  # both call back into this process
    early = list(itertools.takewhile(lambda item: not isinstance(item[1], local), steps))
    if plan.service:
        dataset = _served(plan, stages, early)
    else:
        dataset = stages.decode(readers.read_records(plan), early)
    return stages.apply(dataset, steps[len(early) :])


def _served(plan: Plan, stages: Stages, steps: Steps) -> Dataset:
    read, count = readers.in_splits(plan)
    if plan.skip_bad_records or any(isinstance(step, SplitStep) for _, step in steps):
        count = None
    report = tf.autograph.experimental.do_not_convert(
        lambda *pair: data_warnings.report_deferred(stages.warning_log, *pair)
    )
    return service.served(plan, lambda seed: stages.decode(read(seed), steps), count).map(report)


def _without_origins(pairs: Dataset) -> Dataset:
    return pairs.map(tf.autograph.experimental.do_not_convert(lambda value, _: value))


def _transformed(plan: Plan, stages: Stages) -> Dataset:
    """The examples after the caller's functions, without their origins."""
    dataset = examples(plan, stages)
    if plan.regroup or not plan.transform:
        dataset = _without_origins(dataset)
    if plan.regroup:
        dataset = plan.regroup(dataset)
    if not plan.transform:
        return dataset
    transform, warning_log = plan.transform, stages.warning_log

    # Left to AutoGraph, which a user's function may rely on.
    def apply(example: Example, origin: tf.Tensor | None = None) -> Any:
        with data_warnings.scope(warning_log, origin):
            return transform(example)

    return dataset.map(apply, num_parallel_calls=stages.parallelism)


def _has_kernel_steps(plan: Plan) -> bool:
    return any(isinstance(step, KernelStep) for step in (*plan.steps, plan.transform))


def _options(plan: Plan) -> tf.data.Options:
    options = tf.data.Options()
    if _has_kernel_steps(plan):
        # For stages that a user adds. Kernel steps have no state.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    # tf.distribute's default would shard the one seed, mistaking it for the list of files.
    policy = tf.data.experimental.AutoShardPolicy
    divided = plan.shard or plan.service
    options.experimental_distribute.auto_shard_policy = policy.OFF if divided else policy.DATA
    return options
