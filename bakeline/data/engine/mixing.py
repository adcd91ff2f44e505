"""Runs a step that mixes examples. What it borrows is a hash of the example's origin.

So a position is still all the state, and no value depends on the batch size.
"""

import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from bakeline.data.core.column import Column, joined
from bakeline.data.core.plan import Plan
from bakeline.data.core.records import BORROWED
from bakeline.data.core.specs import Specs
from bakeline.data.engine.chunk import Chunk, of_origins
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.image.choices import OneOfMixes
from bakeline.data.steps.image_step import MixingStep
from bakeline.kernels.runtime.streams import Executor, StreamContext


class Mixing:
    """starts has the number of records before each file, and specs are those of the examples."""

    def __init__(
        self,
        draw_id: int,
        step: MixingStep,
        plan: Plan,
        starts: np.ndarray,
        specs: Specs,
        executor: Executor,
    ) -> None:
        self._draw_id, self._step, self._executor = draw_id, step, executor
        self._before, self.specs = specs, step.specs(specs)
        self._policy = plan.on_bad_annotation
        files = list(map(plan.records.file_numbers, range(len(plan.records.sets))))
        self._starts, self._firsts = starts, starts[[each.start for each in files]]
        self._sizes = starts[[each.stop for each in files]] - self._firsts
        self._ends = np.cumsum(plan.records.shares * (self._sizes > 0))

    def run(self, prepare: Callable[[Chunk], Chunk], chunk: Chunk) -> Chunk:
        """Takes a chunk without columns. If a borrowed record is dropped, its host stands in."""
        count, (origins, wanted) = self._step.copies, self.members(chunk.origins)
        asked = np.flatnonzero(wanted)
        got = prepare(of_origins(origins[wanted], asked))

        places = np.full(wanted.shape, -1)
        places.flat[got.progress[:, 0]] = range(len(got))
        if got.error:  # The examples end before the first that may have met it.
            places[(got.progress[-1, 0] + 1) // count if len(got) else 0 :] = -1
        kept = np.flatnonzero(places[:, 0] >= 0)
        result = dataclasses.replace(
            chunk.take(kept.tolist()), error=got.error, dropped_by=got.dropped_by
        )
        if len(kept):
            members = np.where(places < 0, places[:, :1], places)[kept].ravel()
            parts = (
                got if np.array_equal(members, np.arange(len(got))) else got.take(members.tolist())
            )
            result.columns = self._executor.run(lambda stream: self._mixed(parts, result, stream))
            result.work_bytes = got.nbytes + result.nbytes
        return result

    def members(self, hosts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For origins [B, 4]: those to mix, [B, copies, 4], and which of them are read."""
        origins = np.repeat(hosts[:, None], self._step.copies, axis=1)
        wanted = np.tile(np.arange(self._step.copies) == 0, (len(hosts), 1))
        for step, places, draws in self._ways(hosts):
            wanted[places, 1 : step.copies] = _chosen(step, draws)[:, None]
        if self._ends[-1]:
            keys = BatchDraws(hosts, self._draw_id).keys
            origins[:, 1:] = self._borrowed(keys, self._step.copies - 1)
        return origins, wanted

    def _ways(self, hosts: np.ndarray) -> Iterator[tuple[MixingStep, np.ndarray, BatchDraws]]:
        """Each step that some of the hosts get, with their places and their draws."""
        draws = BatchDraws(hosts, self._draw_id)
        if not isinstance(self._step, OneOfMixes):
            yield self._step, np.arange(len(hosts)), draws
            return
        picks = self._step.picks(draws.random())
        for number, step in enumerate(self._step.ways):
            if len(places := np.flatnonzero(picks == number)):
                yield step, places, BatchDraws(hosts[places], self._draw_id).branch(number)

    def _borrowed(self, keys: np.ndarray, count: int) -> np.ndarray:
        """Origins [B, count, 4], of sets drawn by their weights."""
        draws = BatchDraws(
            np.column_stack([keys.repeat(count), np.tile(range(count), len(keys))]), 0
        )
        sources = self._ends.searchsorted(draws.random() * self._ends[-1], "right")
        records = self._firsts[sources] + (draws.random() * self._sizes[sources]).astype(np.int64)
        files = self._starts.searchsorted(records, "right") - 1
        columns = draws.keys, np.full_like(files, BORROWED), files, records - self._starts[files]
        return np.column_stack(columns).reshape(len(keys), count, 4)

    def _mixed(self, parts: Chunk, result: Chunk, stream: StreamContext) -> dict[str, Column]:
        made, order = [], []
        for step, places, draws in self._ways(result.origins):
            members = (places[:, None] * self._step.copies + np.arange(step.copies)).ravel()
            own = parts if len(members) == len(parts) else parts.take(members.tolist())
            batch = batch_pixels.batch_of(
                own.columns, self._before, own.origins[:, 2], self._policy
            )
            with np.errstate(all="ignore"):
                columns = step.mix(batch, _chosen(step, draws), draws, self.specs, stream)
            made.append(OneOfMixes.completed(columns, self.specs))
            order.append(places)
        if len(made) == 1:
            return {key: made[0][key] for key in self.specs}
        back = np.concatenate(order).argsort().tolist()
        return {key: joined([each[key] for each in made]).take(back) for key in self.specs}


def _chosen(step: MixingStep, draws: BatchDraws) -> np.ndarray:
    return draws.random() < step.probability
