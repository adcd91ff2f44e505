"""Times a whole plan, and then each of its cuts."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from tqdm import tqdm

from bakeline import parallel
from bakeline.data.core import warning_log
from bakeline.data.core.plan import Engine, Plan
from bakeline.data.engine.batches import Batches
from bakeline.data.storage import sampling
from bakeline.data.tf import datasets, fallback
from bakeline.errors import BakelineError
from bakeline.tools.timing import batch_stages, cuts, meter
from bakeline.tools.timing.cuts import Work
from bakeline.tools.timing.meter import Cost

_LOG = logging.getLogger("bakeline")

_LEAST_SAMPLE = 32  # examples on which a filter's or a split's yield is counted
_FEW_RECORDS = 64


@dataclass(frozen=True)
class Stage:
    name: str
    work: Work
    so_far: Cost  # of all stages up to this one, for each example that the whole plan delivers


@dataclass(frozen=True)
class Profile:
    plan: Plan
    build_seconds: float
    first_seconds: float  # to the first element, building included
    idle_memory: int  # bytes, before building
    peak_memory: int
    cores: int
    free_cores: float
    stages: tuple[Stage, ...]
    other_rate: float | None = None  # examples a second on the other engine
    why_no_other: str = ""
    fallbacks: tuple[str, ...] = ()  # what BATCH runs through TensorFlow

    @property
    def whole(self) -> Cost:
        return self.stages[-1].so_far

    @property
    def added(self) -> list[Cost]:
        """What each stage adds. These sum to the whole."""
        walls, cpus = zip(*(stage.so_far for stage in self.stages), strict=True)
        return list(map(Cost, _increments(walls), _increments(cpus)))


def measure(make_plan: Callable[[Engine | None], Plan], *, seconds: float) -> Profile:
    """Repeats the data without end, and times each stage for at least that many seconds.

    make_plan is given None for the config's own engine.
    """
    idle_memory, start = meter.peak_memory(), time.perf_counter()
    plan = make_plan(None)
    if plan.service:  # its workers cannot be timed from here, and its trainers would lose data
        _LOG.warning("data_service is left out: all stages are timed in this process.")
    plan = _endless(plan)
    size, is_graph = plan.batching.size if plan.batching else 1, plan.engine is Engine.GRAPH
    shortened = list(cuts.of(plan)) if is_graph else []

    total = len(shortened) + 2
    with tqdm(None, "Timing the whole", total, leave=False, unit=" stages", disable=None) as bar:
        dataset = datasets.dataset(plan)
        build_seconds = time.perf_counter() - start
        elements = iter(dataset)
        next(elements)
        first_seconds = time.perf_counter() - start
        whole = meter.steady_cost(elements, size, seconds)
        peak_memory = max(idle_memory, meter.peak_memory())

        stages: list[Stage] = []
        other_rate, why_no_other, on_batch = None, "", None if is_graph else plan
        with _without_warnings():
            del dataset, elements
            for cut in shortened:
                bar.update()
                bar.set_description(f"Timing {cut.name[:40]}")
                stages = _with_stage(stages, cut, size, seconds)
            stages.append(Stage("batch" if plan.batching else "deliver", Work.BATCH, whole))
            bar.update()
            bar.set_description("Timing the other engine")
            try:
                other = _endless(make_plan(Engine.BATCH if is_graph else Engine.GRAPH))
                other_rate = 1 / _cost(datasets.dataset(other), size, seconds).wall
                on_batch = on_batch or other
            except BakelineError as error:
                why_no_other = str(error)
            fallbacks = []
            if on_batch:
                batches = Batches(on_batch, lambda: fallback)
                fallbacks = batch_stages.names_of(
                    name for stage in batches.program.stages for name in stage.fallbacks
                )
            if not is_graph:
                stages = _scaled(batch_stages.costs(batches, seconds), whole)

    if is_graph and (count := sampling.count_if_few(plan.records.files, _FEW_RECORDS)):
        _LOG.warning(
            f"There are only {count} record(s), so files are opened again and again, and reading "
            "looks slower than it is. Time the whole dataset."
        )
    return Profile(
        plan=plan,
        build_seconds=build_seconds,
        first_seconds=first_seconds,
        idle_memory=idle_memory,
        peak_memory=peak_memory,
        cores=parallel.cores(),
        free_cores=meter.free_cores(min(seconds, 1)),
        stages=tuple(stages),
        other_rate=other_rate,
        why_no_other=why_no_other,
        fallbacks=tuple(fallbacks),
    )


def _endless(plan: Plan) -> Plan:
    return replace(plan, order=replace(plan.order, epochs=None), service=None)


def _cost(dataset: Iterable[Any], size: int, seconds: float) -> Cost:
    elements = iter(dataset)
    next(elements)
    return meter.steady_cost(elements, size, seconds)


def _scaled(rows: Sequence[tuple[str, Work, Cost]], whole: Cost) -> list[Stage]:
    """Divides the whole among the stages, in the proportion of their own times."""
    sums = np.cumsum([cost for _, _, cost in rows], axis=0)
    so_far = (sums / sums[-1] * whole).tolist()
    return [Stage(n, work, Cost(*cost)) for (n, work, _), cost in zip(rows, so_far, strict=True)]


def _with_stage(earlier: list[Stage], cut: cuts.Cut, size: int, seconds: float) -> list[Stage]:
    """Times one more cut. A filter that keeps 1 example in 10 multiplies earlier costs by 10."""
    sample = max(_LEAST_SAMPLE, round(seconds / earlier[-1].so_far.wall)) if earlier else 1
    ratio = cut.output_ratio(sample)
    earlier = [replace(s, so_far=Cost(*(part / ratio for part in s.so_far))) for s in earlier]
    return [*earlier, Stage(cut.name, cut.work, _cost(cut.dataset(), size, seconds))]


def _increments(totals: Sequence[float]) -> list[float]:
    """No stage saves time, so a total that is above a later one is noise, and is lowered to it."""
    lowered = [min(totals[index:]) for index in range(len(totals))]
    return [after - before for before, after in zip([0, *lowered], lowered, strict=False)]


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Each cut would repeat the whole plan's warnings, and give totals over repeated data."""
    level = _LOG.level
    _LOG.setLevel(logging.ERROR)
    try:
        with warning_log.totals_afterwards():
            yield
    finally:
        _LOG.setLevel(level)
