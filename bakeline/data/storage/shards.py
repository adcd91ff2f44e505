"""Tells from names such as a-00002-of-00010 whether a pattern found all that it asks for."""

import collections
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from bakeline.data.storage import wildcards
from bakeline.errors import ConfigError, NoFilesError

_SHARD = re.compile(r"(.*)-(\d{1,6})-of-(\d{1,6})((?:\.[\w.]+)?)")


class _Set(NamedTuple):
    stem: str
    total: str  # as written, with its zeros
    suffix: str

    def path(self, number: int, digits: int) -> str:
        return f"{self.stem}-{number:0{digits}}-of-{self.total}{self.suffix}"

    @property
    def in_any_folder(self) -> "_Set":
        return self._replace(stem=os.path.basename(self.stem))


def check(globs: Mapping[str, Sequence[str]], *, every: Sequence[str]) -> None:
    """Takes each pattern's matches, and all the files that are read with them."""
    spread: dict[_Set, list[int]] = collections.defaultdict(list)
    for shard_set, numbers in _sets(every).items():
        spread[shard_set.in_any_folder] += map(int, numbers)
    for pattern, paths in globs.items():
        sets = _sets(paths)
        _refuse_two_versions(pattern, sets, set(paths))
        for shard_set, numbers in sets.items():
            total, counts = (
                int(shard_set.total),
                collections.Counter(spread[shard_set.in_any_folder]),
            )
            if len(counts) >= total and len(set(counts.values())) == 1:
                continue  # It is whole, though it may lie in several folders.
            first = int(total in counts and 0 not in counts)  # Some writers count from 1.
            lacking = sorted(set(range(first, first + total)) - set(map(int, numbers)))
            names = [shard_set.path(number, min(map(len, numbers))) for number in lacking]
            if absent := [name for name in names if _would_match(pattern, name)]:
                raise NoFilesError(
                    f'"{pattern}" asks for shards that do not exist: {len(absent)} of {total}, '
                    f"such as {absent[0]}. Copy or write them again. To read only the others, "
                    "name those one by one."
                )


def _sets(paths: Iterable[str]) -> dict[_Set, set[str]]:
    sets = collections.defaultdict(set)
    for match in filter(None, map(_SHARD.fullmatch, paths)):
        sets[_Set(match[1], match[3], match[4])].add(match[2])
    return sets


def _would_match(pattern: str, path: str) -> bool:
    return bool(wildcards.name_pattern(os.path.basename(pattern)).fullmatch(os.path.basename(path)))


def _refuse_two_versions(pattern: str, sets: Iterable[_Set], paths: set[str]) -> None:
    """A dataset that is written again, in another number of shards, leaves the old files behind."""
    versions: dict[str, str] = {}
    for stem, total, suffix in sets:
        whole, own = stem + suffix, f"{stem}-*-of-{total}{suffix}"
        if (other := versions.setdefault(whole, whole if whole in paths else own)) != own:
            raise ConfigError(
                f'"{pattern}" matches both {other} and {own}, which look like two versions of one '
                "dataset. Delete the old one. To read both, give each an input_path of its own."
            )
