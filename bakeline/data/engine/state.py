"""The saved position of a stream: plain JSON values, checked against the reader that takes them.

Version 1 holds these keys:

    version, draws    of this format, and of order/draws.py
    seed, order_seed  of the draws, and of the order. They differ only among unseeded workers
    files             IndexedFiles.fingerprint, and the number of records
    order             the settings that decide which record has which position
    workers, start, pending    a shares.ShardAssignment
    worker, taken, parts       whose state it is, and its chunk.Progress
    to_pass           see Position
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bakeline.data.core.plan import Shard
from bakeline.data.engine.chunk import Progress
from bakeline.data.order import draws
from bakeline.data.order.shares import ShardAssignment
from bakeline.errors import ConfigError

VERSION = 1

Json = dict[str, Any]
_COUNTS = ("workers", "start", "worker", "taken", "parts", "to_pass")


class Position(NamedTuple):
    seed: int
    order_seed: int
    assignment: ShardAssignment
    progress: Progress = Progress()
    to_pass: int = 0  # examples before the first, for a start_step whose place must be searched


@dataclass(frozen=True)
class StateFormat:
    """Writes and reads the states of one reader."""

    files: Json
    order: Json
    seed: int | None  # the config's
    shard: Shard
    unit: int
    rotates: bool
    keeps_all: bool  # whether each record gives one example, so that workers stay level

    def first(self, seed: int, order_seed: int) -> Position:
        return Position(seed, order_seed, ShardAssignment(self.shard.count, rotates=self.rotates))

    def save(self, position: Position) -> Json:
        assignment = position.assignment
        return {
            "version": VERSION,
            "draws": draws.VERSION,
            "seed": position.seed,
            "order_seed": position.order_seed,
            "files": dict(self.files),
            "order": dict(self.order),
            "workers": assignment.workers,
            "start": assignment.start,
            "pending": list(assignment.pending),
            "worker": self.shard.index,
            **position.progress._asdict(),
            "to_pass": position.to_pass,
        }

    def load(self, given: Any) -> Position:
        """Takes one state, or a list with that of every worker."""
        states = list(given) if isinstance(given, list | tuple) and given else [given]
        for state in states:
            self._check(state)
        first = states[0]
        assignment = ShardAssignment(
            first["workers"], first["start"], tuple(first["pending"]), self.rotates
        )
        by_worker = {state["worker"]: state for state in states}
        if any(
            s[key] != first[key]
            for s in states
            for key in ("order_seed", "workers", "start", "pending")
        ):
            raise ConfigError("The states are of different runs. Give those of one moment.")
        if assignment.workers == self.shard.count and (own := by_worker.get(self.shard.index)):
            return Position(
                own["seed"],
                own["order_seed"],
                assignment,
                Progress(own["taken"], own["parts"]),
                own["to_pass"],
            )
        position = Position(first["seed"], first["order_seed"], assignment)
        taken = self._taken_by_all(by_worker, assignment.workers)
        if assignment.workers == self.shard.count:
            return position._replace(progress=Progress(taken[self.shard.index]))
        rounds = [count // self.unit for count in taken]
        return position._replace(assignment=assignment.after(rounds, self.shard.count))

    def _taken_by_all(self, by_worker: Mapping[int, Json], workers: int) -> Sequence[int]:
        if any(state["parts"] or state["to_pass"] for state in by_worker.values()):
            raise ConfigError(
                "The state is amid a sequence's frames, or before a start_step, so only its own "
                f"worker can continue it, as one of {workers}."
            )
        if len(by_worker) == workers:
            return [by_worker[worker]["taken"] for worker in range(workers)]
        counts = {state["taken"] for state in by_worker.values()}
        if not self.keeps_all or len(counts) > 1:
            raise ConfigError(
                f"The state is that of worker {min(by_worker)} of {workers}, and this is worker "
                f"{self.shard.index} of {self.shard.count}. Filters and skipped records leave each "
                f"worker at a place of its own, so give the states of all {workers} as a list."
            )
        return [*counts] * workers

    def _check(self, state: Any) -> None:
        if not isinstance(state, Mapping) or "version" not in state:
            raise ConfigError(f"state is {state!r:.80}; give the result of state_dict().")
        for key, ours in (("version", VERSION), ("draws", draws.VERSION)):
            if state.get(key) != ours:
                raise ConfigError(
                    f'The state has "{key}": {state.get(key)!r}, but this bakeline reads {ours}. '
                    "Upgrade bakeline."
                )
        if not _is_well_formed(state):
            raise ConfigError("The state is damaged: a key is missing, or holds a wrong value.")
        if state["files"] != self.files:
            raise ConfigError(
                "The state does not fit the files: their records or their order have changed "
                f"({state['files'].get('records')} records then, {self.files['records']} now). "
                "Restore the files, or start without the state."
            )
        saved = {"seed": state["seed"], **state["order"]}
        now = {"seed": state["seed"] if self.seed is None else self.seed, **self.order}
        for name in sorted({*saved, *now}):
            if saved.get(name) != now.get(name):
                raise ConfigError(
                    f"The state does not fit the order: its {name} is {saved.get(name)}, and the "
                    f"reader's is {now.get(name)}. Set it back, or start without the state."
                )


def _is_well_formed(state: Mapping[str, Any]) -> bool:
    kinds = {
        "seed": int,
        "order_seed": int,
        "files": Mapping,
        "order": Mapping,
        "pending": list | tuple,
    }
    if not all(isinstance(state.get(key), kind) for key, kind in kinds.items()):
        return False
    counts = [*map(state.get, _COUNTS), *state["pending"]]
    if not all(isinstance(count, int) and 0 <= count < 2**42 for count in counts):
        return False
    return state["worker"] < state["workers"] and all(
        -(2**63) <= state[key] < 2**63 for key in ("seed", "order_seed")
    )
