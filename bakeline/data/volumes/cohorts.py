"""Finds the cases that paths with {case} in them stand for, and chooses among them."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from bakeline.data.storage import cache_files
from bakeline.data.volumes import array_files
from bakeline.data.volumes.stored import as_data_error
from bakeline.errors import ConfigError, NoFilesError, did_you_mean, import_extra

CASE = "{case}"

_TOKENS = {CASE: "(?P=case)", "*": "[^/]*", "?": "[^/]"}
_DEEPEST = 8  # groups within groups; links may form a ring


@dataclass(frozen=True)
class Fold:
    count: int
    index: int
    held_out: bool

    def __post_init__(self) -> None:
        if not 0 <= self.index < self.count > 1:
            raise ConfigError(
                f"The fold's index is {self.index} and its count {self.count}. Give a count of 2 "
                "or more, and an index from 0 up to one less."
            )

    def keeps(self, case: str) -> bool:
        """It goes by the name alone, so a case stays in its fold when others come and go."""
        return (int(cache_files.digest(case), 16) % self.count == self.index) == self.held_out


def cases_of(patterns: Sequence[str], wanted: Collection[str] = ()) -> list[str]:
    """The sorted cases of the patterns, or those of them that are wanted. Each must fit all."""
    matches = {pattern: list(_matches(pattern)) for pattern in patterns}
    # "a_seg.nii" is the case "a" of "{case}_seg.nii", and so no case of "{case}.nii".
    shortest: dict[str, int] = {}
    for location, case in (match for each in matches.values() for match in each):
        shortest[location] = min(shortest.get(location, len(case)), len(case))
    found = {p: {c for at, c in own if len(c) == shortest[at]} for p, own in matches.items()}
    for pattern, cases in found.items():
        if not cases:
            raise NoFilesError(
                f"Nothing matches {pattern} (the working directory is {os.getcwd()})."
            )
    every = set[str]().union(*found.values())
    every = every & set(wanted) if wanted else every
    for pattern, cases in found.items():
        if lacking := sorted(every - cases):
            unpaired = cases - set.intersection(*found.values())
            raise NoFilesError(
                f'The case "{lacking[0]}" lacks {pattern.replace(CASE, lacking[0])} '
                f"({len(lacking)} of {len(every)} cases lack that file). Add it, or list the "
                f"others in `cases`.{did_you_mean(lacking[0], unpaired)}"
            )
    return sorted(every)


def names_in(patterns: Sequence[str]) -> list[str]:
    """The cases that fit any of the patterns."""
    return [case for pattern in patterns for _, case in _matches(pattern)]


def _matches(pattern: str) -> Iterator[tuple[str, str]]:
    """Each location that fits, and its case. Hidden files are left out."""
    path, name = array_files.split_dataset(pattern)
    if name and not array_files.is_hdf5(path):
        path, name = f"{path}/{name.strip('/')}", ""
    path, name = os.path.normpath(path).replace(os.sep, "/"), name.strip("/")
    parts = re.split(r"(\{case\}|[*?])", f"{path}:{name}" if CASE in name else path)
    text = "".join(_TOKENS.get(part, re.escape(part)) for part in parts)
    fits = re.compile(text.replace(_TOKENS[CASE], "(?P<case>[^/]+)", 1)).fullmatch
    for found in glob.glob(path.replace("[", "[[]").replace(CASE, "*")):
        for location in _datasets(found) if CASE in name else [found]:
            if match := fits(location.replace(os.sep, "/")):
                yield location, match["case"]


def _datasets(path: str) -> list[str]:
    h5py = import_extra("h5py", extra="convert")

    def names(group: Any, prefix: str, depth: int) -> Iterator[str]:
        for key in group:  # `visit` would pass over links
            yield prefix + key
            if depth and isinstance(group.get(key), h5py.Group):
                yield from names(group[key], f"{prefix}{key}/", depth - 1)

    with as_data_error(path), h5py.File(path, "r") as file:
        return list(names(file, f"{path}:", _DEEPEST))
