"""Cuts a plan short after each of its stages. A stage costs its cut's time less the previous cut's.

Each cut is an ordinary plan, so stages overlap and fuse in it as they do in training.
"""

import enum
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from bakeline.builders.planning import draw_ids
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import Plan
from bakeline.data.core.step import FilterStep, SplitStep, Step
from bakeline.data.steps.detection.model_steps import DecodePixels, MakeTargets, PrepareLabels
from bakeline.data.steps.padding import PadToSizes
from bakeline.data.tf.graph import pipeline, readers
from bakeline.data.tf.graph.stages import Stages

_NAMES = {
    "decode_pixels": "decode",
    "make_targets": "resize and normalise",
    "fit_to_block": "fit to the block's size",
    **dict.fromkeys(("check_rows", "mark_original", "prepare_labels"), ""),
}


class Work(enum.Enum):
    READ = enum.auto()
    PARSE = enum.auto()
    DECODE = enum.auto()
    STEP = enum.auto()
    KERNEL = enum.auto()
    RESIZE = enum.auto()
    BATCH = enum.auto()


@dataclass(frozen=True)
class Cut:
    name: str
    work: Work
    plan: Plan  # it ends with this stage

    def dataset(self) -> tf.data.Dataset:
        """Runs the cut. Each example is replaced by a 0, so that batching it costs nothing."""
        plan, batching = self.plan, self.plan.batching
        if self.work is not Work.READ:
            return pipeline.run(replace(plan, transform=_discard, form=None))
        numbers = readers.read_records(plan).map(_discard)
        return numbers.batch(batching.size) if batching else numbers

    def output_ratio(self, sample: int) -> float:
        """Examples out for each one in. For a filter or a split, sample examples are counted."""
        steps = self.plan.steps
        if not (steps and isinstance(steps[-1], FilterStep | SplitStep)):
            return 1
        before = replace(self.plan, numbered=self.plan.numbered[:-1], batching=None)
        stages = Stages(before)
        inputs = pipeline.examples(before, stages).take(sample)
        results = stages.apply(inputs, self.plan.numbered[-1:]).map(_discard)
        return max(1, sum(1 for _ in results)) / sample


def of(plan: Plan) -> Iterator[Cut]:
    """In running order. Batching, the last stage, has no cut: it is the plan itself."""
    bare, steps, names = replace(plan, numbered=()), plan.steps, list[str]()
    yield Cut("read", Work.READ, bare)
    work = Work.PARSE if any(isinstance(step, DecodePixels) for step in steps) else Work.DECODE
    yield Cut(work.name.lower(), work, bare)
    for count, (step, following) in enumerate(itertools.pairwise([*steps, Step()]), 1):
        names += filter(None, [name_of(step.name)])
        is_start = isinstance(step, PrepareLabels) and following.only_reframes
        if names and not (is_start or draw_ids.run_as_one(step, following)):
            work = Work.KERNEL if isinstance(step, KernelStep) else Work.STEP
            work = Work.DECODE if names[0] == "decode" else work
            cut = replace(plan, numbered=plan.numbered[:count])
            if isinstance(step, MakeTargets):
                unpadded = draw_ids.with_steps(cut, [*cut.steps[:-1], _without_padding(step)])
                yield Cut(" + ".join(names), Work.RESIZE, unpadded)
                names, work = ["pad"], Work.BATCH
            yield Cut(" + ".join(names), work, cut)
            names = []


def name_of(step: str) -> str:
    """In a report. It is empty for the steps that no config names and that cost next to nothing."""
    return _NAMES.get(step, step)


def _without_padding(step: MakeTargets) -> MakeTargets:
    shapes = replace(step.inputs.shapes, sizes=PadToSizes())
    return replace(step, inputs=replace(step.inputs, shapes=shapes))


@tf.autograph.experimental.do_not_convert
def _discard(*_: Any) -> tf.Tensor:
    return tf.constant(0, tf.uint8)
