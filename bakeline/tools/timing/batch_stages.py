"""Times the batch engine's stages, by running them one after another on one thread."""

import time
from collections.abc import Iterable, Sequence

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.engine.batches import Batches
from bakeline.kernels.runtime import pinned
from bakeline.tools.timing import cuts
from bakeline.tools.timing.cuts import Work
from bakeline.tools.timing.meter import Cost

_LEAST_BATCHES = 3


def names_of(steps: Iterable[str]) -> list[str]:
    """Each once: a layout and the step after it may both be said to decode."""
    return list(dict.fromkeys(filter(None, map(cuts.name_of, steps))))


def costs(batches: Batches, seconds: float) -> list[tuple[str, Work, Cost]]:
    """Each stage's name, sort and time. Only the times' proportions mean anything."""
    program, size, position = batches.program, batches.size, batches.first(batches.plan.seed or 0)
    start, end, delivering = 0, time.perf_counter() + seconds, 0.0
    pool = pinned.host_pool.set(program.executor.host_pool())
    with program.executor.on_thread():
        while start < _LEAST_BATCHES * size or time.perf_counter() < end:
            chunk, start = (
                program.prepare(batches.chunk(position, start, start + size)),
                start + size,
            )
            delivering -= time.perf_counter()
            for batch in chunk.pieces(size):
                program.deliver(batch, size)
            delivering += time.perf_counter()
    pinned.host_pool.reset(pool)

    kernels = {step.name for step in batches.plan.steps if isinstance(step, KernelStep)}
    rows: list[tuple[Sequence[str], Work, float]] = []
    for stage in program.stages:
        work = Work.KERNEL if stage.names[0].split(" + ")[0] in kernels else Work.STEP
        rows.append((stage.names, work if rows else Work.DECODE, stage.seconds))
    last = [step.name for step in program.last.parts]
    rows.append(([*last, "batch"], Work.KERNEL if last else Work.BATCH, delivering))
    return [(" + ".join(names_of(names)), work, Cost(spent, spent)) for names, work, spent in rows]
