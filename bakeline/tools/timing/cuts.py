"""Cuts a plan short after each of its stages. A stage costs its cut's time less the previous cut's.

Each cut is an ordinary plan, so stages overlap and fuse in it as they do in training.
"""

import enum
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import Plan
from bakeline.data.steps.detection import outputs
from bakeline.data.steps.segmentation.label_maps import FitToBlock
from bakeline.data.steps.volume.volume_pass import VolumePass
from bakeline.data.tf.example import FilterStep, SplitStep
from bakeline.data.tf.graph import pipeline, readers
from bakeline.data.tf.graph.stages import Stages
from bakeline.data.tf.steps import fast_path, view

Names = Mapping[Any, str]  # of step classes, as configs spell them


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
            return pipeline.run(replace(plan, transform=_discard, batch_fn=None))
        numbers = readers.read_records(plan).map(_discard)
        return numbers.batch(batching.size) if batching else numbers

    def output_ratio(self, sample: int) -> float:
        """Examples out for each one in. For a filter or a split, sample examples are counted."""
        steps = self.plan.steps
        if not (steps and isinstance(steps[-1], FilterStep | SplitStep)):
            return 1
        before = replace(self.plan, steps=steps[:-1], batching=None)
        stages = Stages(before)
        inputs = pipeline.examples(before, stages).take(sample)
        results = stages.apply(inputs, [(len(before.steps), steps[-1])]).map(_discard)
        return max(1, sum(1 for _ in results)) / sample


def of(plan: Plan, names: Names) -> Iterator[Cut]:
    """In running order. Batching, the last stage, has no cut: it is the plan itself."""
    bare = replace(plan, steps=())
    yield Cut("read", Work.READ, bare)
    work = Work.PARSE if isinstance(plan.layout, fast_path.Parse) else Work.DECODE
    yield Cut(work.name.lower(), work, bare)
    for index, step in enumerate(plan.steps):
        earlier = plan.steps[:index]
        parts: list[tuple[str, Work, Any]]
        if isinstance(step, fast_path.FastTransform):
            is_decoded = any(isinstance(other, fast_path.DecodePixels) for other in earlier)
            parts = list(_parts(step, names, decodes=not is_decoded))
        else:
            parts = [(*_describe(step, names), step)]
        for name, work, part in parts:
            yield Cut(name, work, replace(plan, steps=(*earlier, part)))


def _describe(step: Any, names: Names) -> tuple[str, Work]:
    if isinstance(step, fast_path.DecodePixels):
        return "decode", Work.DECODE
    if isinstance(getattr(step, "__self__", None), outputs.Outputs):
        return "pad", Work.BATCH
    if isinstance(step, FitToBlock):
        return "fit to the block's size", Work.STEP
    return name_of(step, names), Work.KERNEL if isinstance(step, KernelStep) else Work.STEP


def name_of(step: Any, names: Names) -> str:
    if isinstance(step, view.Folded):
        return " + ".join(name_of(part, names) for part in step.steps)
    if isinstance(step, VolumePass):
        return " + ".join(name_of(part, names) for part in (*step.geometry, *step.intensity))
    return names.get(type(step)) or re.sub("(?<=.)(?=[A-Z])", "_", type(step).__name__).lower()


def _parts(
    step: fast_path.FastTransform, names: Names, *, decodes: bool
) -> Iterator[tuple[str, Work, fast_path.FastTransform]]:
    """The one step of a pipeline file, stopped after decoding and after each augmentation."""
    (window, first), *later = step.prefixes()
    words = ["decode"] * decodes + ([name_of(window, names)] if window else [])
    if words:
        yield " + ".join(words), Work.DECODE if decodes else Work.STEP, first
    for augmentation, prefix in later:
        yield name_of(augmentation, names), Work.STEP, prefix
    yield "resize and normalise", Work.RESIZE, step


@tf.autograph.experimental.do_not_convert
def _discard(*_: Any) -> tf.Tensor:
    return tf.constant(0, tf.uint8)
