"""Assigns the positions of one stream to workers, and assigns them anew for another number."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class ShardAssignment:
    """What is still to be assigned: the pending units, and then every one from start on.

    A unit is one position, or one batch of identities. In each round every worker gets one.
    """

    workers: int = 1
    start: int = 0
    pending: tuple[int, ...] = ()
    rotates: bool = False  # Mixed sources take turns too, which could give a worker only one.

    def units(self, worker: int, rounds: np.ndarray) -> np.ndarray:
        """A worker's units in these int64 rounds. They rise with the round."""
        seats = worker
        if self.rotates:
            shifts = (rounds.astype(np.uint64) * _GOLDEN >> np.uint64(40)).astype(np.int64)
            seats = (worker + shifts) % self.workers  # type: ignore[assignment]
        assigned = rounds * self.workers + seats
        units = assigned + (self.start - len(self.pending))
        if self.pending:
            is_early = assigned < len(self.pending)
            units[is_early] = np.array(self.pending)[assigned[is_early]]
        return units

    def left(self, length: int) -> int:
        """The units for all workers, of a stream of that many."""
        return sum(unit < length for unit in self.pending) + max(length - self.start, 0)

    def rounds(self, worker: int, length: int) -> int:
        """How many units a worker gets of a stream of that many."""
        whole = self.left(length) // self.workers
        return whole + int(self.units(worker, np.array([whole]))[0] < length)

    def after(self, taken: Sequence[int], workers: int) -> "ShardAssignment":
        """What is left for new workers, once each of the old has taken that many rounds."""
        most = max(taken)
        behind = [self.units(w, np.arange(count, most)) for w, count in enumerate(taken)]
        assigned = most * self.workers
        pending = (*sorted(np.concatenate(behind).tolist()), *self.pending[assigned:])
        start = self.start + max(assigned - len(self.pending), 0)
        return dataclasses.replace(self, workers=workers, start=start, pending=pending)
