"""This process's place in a training job: its rank, and its GPU."""

import dataclasses
import functools
import numbers
import os
import sys
from typing import Any

from bakeline.data.core.plan import Plan, Shard
from bakeline.data.core.step import SplitStep
from bakeline.data.engine.frameworks import Framework, Jax
from bakeline.errors import ConfigError
from bakeline.kernels.runtime import devices

_first_user = functools.cache(os.getpid)  # the process that first made a loader


def with_shard(plan: Plan, shard: Any) -> Plan:
    """Takes (index, count), or None."""
    if shard is None:
        return plan
    are_numbers = isinstance(shard, tuple | list) and all(
        isinstance(each, numbers.Integral) for each in shard
    )
    if not (are_numbers and len(shard) == 2 and 0 <= shard[0] < shard[1]):
        raise ConfigError(
            f"shard is {shard!r}; give (index, count), with index from 0 to count - 1."
        )
    splits = any(isinstance(step, SplitStep) for step in plan.steps)
    is_level = plan.order.shuffle and shard[1] > 1 and not splits
    return dataclasses.replace(plan, shard=Shard(int(shard[0]), int(shard[1]), is_level))


def for_this_process(plan: Plan, framework: Framework) -> Plan:
    """Fills in what the plan leaves open."""
    if plan.shard is None and plan.order.shuffle and not plan.service:
        plan = with_shard(plan, _rank(framework))
    return on_current_gpu(plan, framework)


def may_choose_gpu(plan: Plan) -> bool:
    device = plan.kernel_device
    return device.kind != "CPU" and device.gpu_index is None and devices.gpu_count() > 1


def on_current_gpu(plan: Plan, framework: Framework) -> Plan:
    if not may_choose_gpu(plan) or (gpu := framework.current_gpu()) is None:
        return plan
    devices.make_current(gpu)
    return dataclasses.replace(
        plan, kernel_device=dataclasses.replace(plan.kernel_device, gpu_index=gpu)
    )


def _rank(framework: Framework) -> tuple[int, int] | None:
    torch, jax = sys.modules.get("torch.distributed"), sys.modules.get("jax")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_rank(), torch.get_world_size()
    if jax and (isinstance(framework, Jax) or getattr(jax.distributed, "is_initialized", bool)()):
        return jax.process_index(), jax.process_count()
    return None


def check_process() -> None:
    """Refuses a process in which the engine would hang, or repeat its examples."""
    if (data := sys.modules.get("torch.utils.data")) and data.get_worker_info():
        raise ConfigError(
            "This is a DataLoader's worker, and each would give all examples, in every epoch the "
            "same. bakeline has threads of its own: use its loader in place of the DataLoader."
        )
    if _first_user() != os.getpid():
        raise ConfigError(
            "This process was forked from one that had used bakeline, whose threads and GPU it "
            'lacks. Start it with multiprocessing.get_context("spawn").'
        )
