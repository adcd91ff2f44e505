"""Times the batch engine's stages, by running them one after another on one thread."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.engine.loader import Batches
from bakeline.data.steps import batch_step, output
from bakeline.data.steps.detection import model_steps
from bakeline.data.tf.steps import fast_path
from bakeline.kernels.runtime import pinned
from bakeline.tools.timing import cuts
from bakeline.tools.timing.cuts import Names, Work
from bakeline.tools.timing.meter import Cost

_LEAST_BATCHES = 3
_WORDS = {
    batch_step.Regular: "",
    output.MarkOriginal: "",
    fast_path.DecodePixels: "decode",
    model_steps.PrepareLabels: "",
    model_steps.MakeTargets: "resize and normalise",
}


def names_of(parts: Sequence[Any], batches: Batches, names: Names) -> list[str]:
    """Of a layout, steps and functions."""

    def name(part: Any) -> str:
        if part is batches.plan.layout:
            return "parse" if isinstance(part, fast_path.Parse) else "decode"
        return _WORDS.get(type(part), cuts.name_of(part, names))

    return list(filter(None, map(name, parts)))


def costs(batches: Batches, names: Names, seconds: float) -> list[tuple[str, Work, Cost]]:
    """Each stage's name, sort and time. Only the times' proportions mean anything."""
    program, size, position = batches.program, batches.size, batches.first_position()
    totals = np.zeros((len(program.stages) + 1, 2))

    def timed(index: int, function: Callable[[Any], Any], chunk: Any) -> Any:
        wall, cpu = time.perf_counter(), time.process_time()
        result = function(chunk)
        totals[index] += time.perf_counter() - wall, time.process_time() - cpu
        return result

    start, end, pool = (
        0,
        time.perf_counter() + seconds,
        pinned.host_pool.set(program.executor.host_pool()),
    )
    with program.executor.on_thread():
        while start < _LEAST_BATCHES * size or time.perf_counter() < end:
            chunk, start = batches.chunk(position, start, start + size), start + size
            for index, stage in enumerate(program.stages):
                chunk = timed(index, stage.run, chunk) if len(chunk) else chunk
            for first in range(0, len(program.complete(chunk)), size):
                batch = chunk.take(range(first, min(first + size, len(chunk))))
                timed(-1, program.deliver, [batch])
    pinned.host_pool.reset(pool)

    rows = []
    groups = [*(stage.parts for stage in program.stages), program.last.parts]
    for index, (parts, total) in enumerate(zip(groups, totals.tolist(), strict=True)):
        words = names_of(parts, batches, names)
        work = Work.KERNEL if any(isinstance(part, KernelStep) for part in parts) else Work.STEP
        if index == 0:
            words, work = ["read", *words], Work.DECODE
        elif parts is groups[-1]:
            words, work = [*words, "batch"], work if parts else Work.BATCH
        rows.append((" + ".join(words), work, Cost(*total)))
    return rows
