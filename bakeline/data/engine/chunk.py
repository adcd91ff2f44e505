"""Examples on their way through the engine, stored key by key."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bakeline.data.core.column import Column, joined
from bakeline.data.core.records import Origin
from bakeline.kernels.runtime.arrays import Array


class Progress(NamedTuple):
    """How far a worker has got in its input."""

    taken: int = 0  # records that it is done with, the dropped ones included
    parts: int = 0  # examples that it has made of the next one, if a step splits records


@dataclass
class Chunk:
    origins: np.ndarray  # int64 [N, 4]
    progress: np.ndarray  # int64 [N, 2]: the Progress after each example
    columns: dict[str, Column]
    error: Exception | None = None  # what comes after these examples, in place of the rest
    dropped_by: str = ""  # the last cause of a missing example, to end "N records in a row ..."
    records: int = 0  # that were read for it
    work_bytes: int = 0  # that it needed on the way, if more than it holds
    fetched: object = dataclasses.field(default=None, init=False)  # see read_ahead.py

    def __len__(self) -> int:
        return len(self.progress)

    @functools.cached_property
    def held_bytes(self) -> int:
        """When it is first asked."""
        return sum(column.nbytes for column in self.columns.values()) if len(self) else 0

    @property
    def nbytes(self) -> int:
        return max(self.held_bytes, self.work_bytes)

    def origin(self, index: int) -> Origin:
        return Origin(*self.origins[index].tolist())

    def example(self, index: int) -> dict[str, Array]:
        return {key: column.rows[index] for key, column in self.columns.items()}

    def take(self, indices: Sequence[int]) -> "Chunk":
        columns = {key: column.take(indices) for key, column in self.columns.items()}
        chosen = np.asarray(indices, np.int64)
        origins, progress = self.origins[chosen], self.progress[chosen]
        return dataclasses.replace(self, origins=origins, progress=progress, columns=columns)

    def pieces(self, size: int) -> Iterator["Chunk"]:
        """So many examples at a time. The last may be short."""
        for at in range(0, count := len(self), size):
            yield self if count <= size else self.take(range(at, min(at + size, count)))

    def with_examples(
        self, indices: Sequence[int], examples: Sequence[Mapping[str, Array]]
    ) -> "Chunk":
        """New examples, each of which stems from the one at its index."""
        keys = examples[0] if examples else ()
        taken = dataclasses.replace(self, columns={}).take(indices)
        taken.columns = {key: Column([example[key] for example in examples]) for key in keys}
        return taken


def of_origins(origins: np.ndarray, taken: np.ndarray | None = None) -> Chunk:
    """A chunk without columns. taken is each example's Progress, by default its index."""
    progress = np.zeros((len(origins), 2), np.int64)
    progress[:, 0] = np.arange(len(origins)) if taken is None else taken
    return Chunk(origins, progress, {})


def concatenate(chunks: Iterable[Chunk]) -> Chunk:
    """Of chunks that are not empty."""
    first, *rest = every = list(chunks)
    if not rest:
        return first
    return Chunk(
        np.concatenate([chunk.origins for chunk in every]),
        np.concatenate([chunk.progress for chunk in every]),
        {key: joined([chunk.columns[key] for chunk in every]) for key in first.columns},
    )
