"""Runs a plan.

order -> read -> decode -> graph steps -> | a tf.data service ends here |
    -> kernel steps, and all after them -> transform -> batch -> finish -> prefetch
"""

import dataclasses
import functools
import itertools
from typing import Any, TypeAlias

import tensorflow as tf

from bakeline.data import batching, callbacks, losses, order
from bakeline.data.bridge import KernelStep, Trip
from bakeline.data.bridge.resident import ResidentBatches
from bakeline.data.example import Example, FilterStep
from bakeline.data.plan import Plan
from bakeline.data.stages import Stages
from bakeline.errors import ConfigError

Dataset: TypeAlias = tf.data.Dataset

_BATCHES_AT_ONCE = 3


def run(plan: Plan) -> Dataset:
    stages = Stages(plan)
    dataset = _batches(plan, stages) if plan.batching else _transformed(plan, stages)
    if plan.finish:
        dataset = batching.finish(dataset, plan.finish, stages.parallelism)
    if plan.prefetch:
        dataset = dataset.prefetch(plan.prefetch)
    return dataset.with_options(_options(plan))


def _batches(plan: Plan, stages: Stages) -> Dataset:
    assert plan.batching
    endless = plan.order.epochs is None
    stack = functools.partial(
        batching.batch, batching=plan.batching, ledger=stages.ledger, endless=endless
    )
    if stages.shares_guards and endless and plan.batching.drop_remainder and not plan.transform:
        steps = list(enumerate(plan.steps))
        return _without_origins(stages.decode(order.read_records(plan), steps, stack))
    # One thread copies a kernel's results more slowly than a GPU makes them.
    at_once = min(stages.parallelism, _BATCHES_AT_ONCE) if _has_kernel_steps(plan) else None
    return stack(_transformed(plan, stages), at_once=at_once)


def run_resident(plan: Plan, framework: str) -> ResidentBatches:
    """Runs the plan's last kernel steps outside tf.data, which would copy results to the host."""
    if not plan.batching:
        raise ConfigError("Results stay on the GPU a batch at a time; give a batch_size.")
    last: list[tuple[int, KernelStep]] = []
    for index, step in reversed(list(enumerate(plan.steps))):
        if not isinstance(step, KernelStep):
            break
        last.insert(0, (index, step))
    earlier = dataclasses.replace(plan, steps=plan.steps[: len(plan.steps) - len(last)])
    stages = Stages(earlier)
    pairs = examples(earlier, stages).prefetch(plan.batching.size)
    trip = Trip(last, plan.kernel_device, plan.files)
    return ResidentBatches(pairs, trip, plan.batching, stages.ledger, framework)


def examples(plan: Plan, stages: Stages) -> Dataset:
    """(example, origin) pairs, after all of the plan's steps."""
    steps = list(enumerate(plan.steps))
    local = (KernelStep, FilterStep)  # both call back into this process
    early = list(itertools.takewhile(lambda item: not isinstance(item[1], local), steps))
    with callbacks.remote(plan.service is not None):
        dataset = stages.decode(order.read_records(plan), early)
    dataset = _serve(dataset, plan, stages.ledger)
    return stages.apply(dataset, steps[len(early) :])


def _serve(dataset: Dataset, plan: Plan, ledger: losses.Ledger) -> Dataset:
    if plan.service is None:
        return dataset
    service = tf.data.experimental.service
    distribute = service.distribute(
        service.ShardingPolicy.DYNAMIC,
        plan.service.address,
        job_name=plan.service.job_name,
        data_transfer_protocol="grpc",
    )
    settle = tf.autograph.experimental.do_not_convert(lambda *pair: losses.settle(ledger, *pair))
    return dataset.apply(distribute).map(settle)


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
    transform, ledger = plan.transform, stages.ledger

    # Left to AutoGraph, which a user's function may rely on.
    def apply(example: Example, origin: tf.Tensor | None = None) -> Any:
        with losses.scope(ledger, origin):
            return transform(example)

    return dataset.map(apply, num_parallel_calls=stages.parallelism)


def _has_kernel_steps(plan: Plan) -> bool:
    return any(isinstance(step, KernelStep) for step in (*plan.steps, plan.transform))


def _options(plan: Plan) -> tf.data.Options:
    options = tf.data.Options()
    if _has_kernel_steps(plan):
        # tf.py_function counts as state, which blocks checkpoints, but kernel steps are pure.
        options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    # tf.distribute's default would shard the one seed, mistaking it for the list of files.
    policy = tf.data.experimental.AutoShardPolicy
    divided = plan.shard or plan.service
    options.experimental_distribute.auto_shard_policy = policy.OFF if divided else policy.DATA
    return options
