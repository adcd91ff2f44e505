"""Each class's ancestors and descendants, for expand_labels_hierarchy."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Relatives:
    """Each class's family: itself and its relatives in one direction, in ascending order."""

    ids: tuple[int, ...]  # ascending
    families: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, relatives: Mapping[int, Iterable[int]]) -> "Relatives":
        ids = tuple(sorted(relatives))
        return cls(ids, tuple(tuple(sorted({own, *relatives[own]})) for own in ids))


@dataclass(frozen=True)
class Hierarchy:
    ancestors: Relatives
    descendants: Relatives
