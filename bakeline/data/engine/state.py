"""The saved position of a stream: plain JSON values, checked against the reader that takes them.

Version 2 holds these keys. Version 1 lacks the last two rows, and is of epoch 0.

    version, draws    of this format, and of order/draws.py
    seed, order_seed  of the draws, and of the order. They differ only among unseeded workers
    files             IndexedFiles.fingerprint, and the number of records
    order             the settings that decide which record has which position
    workers, start, pending    a shares.ShardAssignment
    worker, taken, parts       whose state it is, and its chunk.Progress
    to_pass           see Position
    epoch, given, finished     see Position
    details, reshuffles        further settings that decide the order
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bakeline.data.core.plan import Shard
from bakeline.data.engine.chunk import Progress
from bakeline.data.order import draws
from bakeline.data.order.shares import ShardAssignment
from bakeline.errors import ConfigError

VERSION = 2
SEED_BITS = 53  # which JSON keeps exactly in any language

Json = dict[str, Any]
_COUNTS = ("workers", "start", "worker", "taken", "parts", "to_pass", "epoch", "given")


class Position(NamedTuple):
    seed: int
    order_seed: int
    assignment: ShardAssignment
    progress: Progress = Progress()
    to_pass: int = 0  # examples before the first, for a start_step whose place must be searched
    epoch: int = 0  # the iteration's number. The seeds are those of the first.
    given: int = 0  # examples that this worker has delivered or passed over, in this epoch
    is_finished: bool = False  # whether its loop has seen the epoch end


@dataclass(frozen=True)
class StateFormat:
    """Writes and reads the states of one reader."""

    files: Json
    order: Json
    details: Json  # with lists, not tuples
    seed: int | None  # the config's
    reshuffles: bool
    shard: Shard
    unit: int
    rotates: bool
    keeps_all: bool  # whether each record gives one example, so that workers stay level

    def first(self, seed: int, order_seed: int, epoch: int) -> Position:
        assignment = ShardAssignment(self.shard.count, rotates=self.rotates)
        return Position(seed, order_seed, assignment, epoch=epoch)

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
            "epoch": position.epoch,
            "given": position.given,
            "finished": position.is_finished,
            "details": dict(self.details),
            "reshuffles": self.reshuffles,
        }

    def checked(self, given: Any) -> list[Json]:
        """Takes one state, or a list with that of every worker. Returns them in this version."""
        states = list(given) if isinstance(given, list | tuple) and given else [given]
        return list(map(self._checked, states))

    def load(self, given: Any) -> Position:
        first = (states := self.checked(given))[0]
        assignment = ShardAssignment(
            first["workers"], first["start"], tuple(first["pending"]), self.rotates
        )
        by_worker = {state["worker"]: state for state in states}
        if any(
            s[key] != first[key]
            for s in states
            for key in ("order_seed", "workers", "start", "pending", "epoch")
        ):
            raise ConfigError("The states are of different runs. Give those of one moment.")
        if assignment.workers == self.shard.count and (own := by_worker.get(self.shard.index)):
            return Position(
                own["seed"],
                own["order_seed"],
                assignment,
                Progress(own["taken"], own["parts"]),
                own["to_pass"],
                own["epoch"],
                own["given"],
                own["finished"],
            )
        position = Position(first["seed"], first["order_seed"], assignment, epoch=first["epoch"])
        if all(state["finished"] for state in states):
            return position._replace(is_finished=True)
        taken = self._taken_by_all(by_worker, assignment.workers)
        if assignment.workers == self.shard.count:
            return position._replace(progress=Progress(taken[0]), given=first["given"])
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

    def _checked(self, state: Any) -> Json:
        if not isinstance(state, Mapping) or "version" not in state:
            raise ConfigError(f"state is {state!r:.80}; give the result of state_dict().")
        for key, ours in (("version", (1, VERSION)), ("draws", (draws.VERSION,))):
            if state.get(key) not in ours:
                raise ConfigError(
                    f'The state has "{key}": {state.get(key)!r}, but this bakeline reads '
                    f"{ours[-1]}. Upgrade bakeline."
                )
        if state["version"] == 1:
            given = state.get("to_pass") or state.get("taken")
            state = {
                **state,
                "epoch": 0,
                "given": given,
                "finished": False,
                "details": self.details,
            }
        if not _is_well_formed(state):
            raise ConfigError("The state is damaged: a key is missing, or holds a wrong value.")
        if state["files"] != self.files:
            raise ConfigError(
                "The state does not fit the files: their records or their order have changed "
                f"({state['files'].get('records')} records then, {self.files['records']} now). "
                "Restore the files, or start without the state."
            )
        saved = {"seed": state["seed"], **state["order"], **state["details"]}
        now = {"seed": state["seed"] if self.seed is None else self.seed, **self.order}
        now |= self.details
        if state["epoch"]:
            saved["reshuffle_each_iteration"] = state.get("reshuffles")
            now["reshuffle_each_iteration"] = self.reshuffles
        for name in sorted({*saved, *now}):
            if saved.get(name) != now.get(name):
                raise ConfigError(
                    f"The state does not fit the order: its {name} is {saved.get(name)}, and the "
                    f"reader's is {now.get(name)}. Set it back, or start without the state."
                )
        return dict(state)


def _is_well_formed(state: Mapping[str, Any]) -> bool:
    kinds = {
        "seed": int,
        "order_seed": int,
        "files": Mapping,
        "order": Mapping,
        "pending": list | tuple,
        "details": Mapping,
        "finished": bool,
    }
    if not all(isinstance(state.get(key), kind) for key, kind in kinds.items()):
        return False
    counts = [*map(state.get, _COUNTS), *state["pending"]]
    if not all(isinstance(count, int) and 0 <= count < 2**42 for count in counts):
        return False
    return state["worker"] < state["workers"] and all(
        -(2**63) <= state[key] < 2**63 for key in ("seed", "order_seed")
    )
