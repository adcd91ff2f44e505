"""The stages that run through the fallback: steps without a batch form, and a user's transform."""

from collections.abc import Sequence

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import FilterStep, Numbered, SplitStep, Step
from bakeline.data.engine import image_run
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.fallback import ChunkFunction
from bakeline.data.engine.stage import Resources, Stage
from bakeline.data.steps.image_step import MixingStep


def leading(steps: Sequence[Numbered], specs: Specs) -> Sequence[Numbered]:
    """The first steps, as far as they need the fallback."""

    def needs_it(step: Step, specs: Specs) -> bool:
        has_own_stage = isinstance(step, KernelStep | FilterStep | SplitStep | MixingStep)
        return not (has_own_stage or image_run.runs_on_batches(step, specs))

    return image_run.leading(steps, specs, needs_it)


def stage(
    names: Sequence[str], function: ChunkFunction, resources: Resources, *, may_skip: bool = True
) -> Stage:
    def work(chunk: Chunk) -> Chunk:
        examples = list(map(resources.on_host(chunk).example, range(len(chunk))))
        return resources.bad.of_results(chunk, function(examples, chunk.origins), may_skip=may_skip)

    return Stage(names, work, function.specs, names)
