"""Finds input files, and pairs those of one list with those of another."""

import glob
import os
import re
from collections.abc import Iterator, Sequence

from bakeline.data.storage.text_files import names_around
from bakeline.data.volumes.array_files import split_dataset
from bakeline.errors import ConfigError, NoFilesError, did_you_mean

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")


def find(values: Sequence[str], *, flag: str) -> list[str]:
    """Expands a flag's values: paths or globs, split at commas, with an optional `:dataset`."""
    found = [location for pattern in _patterns(values) for location in _matches(pattern, flag)]
    if not found:
        raise ConfigError(f"{flag} is empty. Give a path or a glob.")
    return found


def children(folder: str) -> list[str]:
    """The paths in a folder, sorted, less hidden ones and those that operating systems add."""
    names = (name for name in sorted(os.listdir(folder)) if name.lower() not in _SYSTEM_FILES)
    return [os.path.join(folder, name) for name in names if not name.startswith(".")]


def under(location: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """A file itself, or the files of a folder at any depth. Links are followed, but no loop."""
    if not os.path.isdir(location):
        yield location
    elif (real := os.path.realpath(location)) not in above:
        for child in children(location):
            yield from under(child, (*above, real))


def is_listed(values: Sequence[str]) -> bool:
    """Whether values name every file outright, so that their order is the user's own."""
    return all(os.path.exists(split_dataset(pattern)[0]) for pattern in _patterns(values))


def pair(
    primaries: Sequence[str], partners: Sequence[str], *, listed: bool, flags: tuple[str, str]
) -> list[str]:
    """Returns partners, reordered so that each belongs to the primary at its position.

    Files belong together when their paths vary alike within their lists: img_2.tif and
    masks/02.npy both vary by "2". Position decides only if both lists were spelled out (listed)
    and the names do not contradict it. Sorting two globs would shift every pair after a gap.
    """
    paired = _paired(primaries, partners, listed, flags)
    refuse_other_folders(primaries, paired)
    return paired


def refuse_other_folders(primaries: Sequence[str], partners: Sequence[str]) -> None:
    """Raises if images/a/1 goes with masks/b/1, though there is a masks/a/1 or an images/b/1."""
    for primary, partner in zip(primaries, partners, strict=True):
        paths = [os.path.abspath(split_dataset(each)[0]) for each in (primary, partner)]
        both = [os.path.dirname(path) for path in paths]
        (top, name), (other_top, other_name) = map(os.path.split, both)
        mirrors = os.path.join(top, other_name), os.path.join(other_top, name)
        for folder, path in zip(mirrors, paths, strict=True):
            rival = os.path.join(folder, os.path.basename(path))
            if os.path.exists(rival) and not any(f"{a}/".startswith(f"{folder}/") for a in both):
                raise ConfigError(
                    f"{primary} would be paired with {partner}, though {rival} is a closer match. "
                    "Check the paths. If they are meant, reach one of the two folders through a "
                    "link in another place."
                )


def _paired(
    primaries: Sequence[str], partners: Sequence[str], listed: bool, flags: tuple[str, str]
) -> list[str]:
    if len(primaries) == len(partners) == 1:
        return list(partners)
    wanted, offered = _varying_parts(primaries), _varying_parts(partners)
    if not set(wanted) & set(offered):  # as in cam1/img/2.png and cam1/mask/2.png
        wanted, offered = _less_shared_words(wanted), _less_shared_words(offered)
    by_part = dict(zip(offered, partners, strict=True))
    if len(by_part) == len(partners) and sorted(wanted) == sorted(offered):
        by_name = [by_part[part] for part in wanted]
        for primary, named, given in zip(primaries, by_name, partners, strict=True):
            if listed and named != given:
                raise ConfigError(
                    f"By position {primary} goes with {given}, but by name with {named}. "
                    f"List {flags[0]} and {flags[1]} in the same order."
                )
        return by_name
    if listed and len(primaries) == len(partners):
        return list(partners)
    alone = [path for path, part in zip(primaries, wanted, strict=True) if part not in by_part]
    alone += [by_part[part] for part in sorted(set(offered) - set(wanted))]
    raise ConfigError(
        f"The {len(primaries)} of {flags[0]} and the {len(partners)} of {flags[1]} do not pair up"
        + (f": nothing goes with {', '.join(alone[:3])}. " if alone else ". ")
        + "Name partners alike, or list both in the same order, with commas and without globs."
    )


def _patterns(values: Sequence[str]) -> list[str]:
    patterns = []
    for value in values:
        is_one_path = os.path.exists(os.path.expanduser(split_dataset(value)[0]))
        has_more_files = "," in split_dataset(value)[1]
        patterns += [value] if is_one_path and not has_more_files else value.split(",")
    return [os.path.expanduser(pattern.strip()) for pattern in patterns if pattern.strip()]


def _matches(pattern: str, flag: str) -> list[str]:
    path, dataset = split_dataset(pattern)
    paths = [path] if os.path.exists(path) else sorted(glob.glob(path, recursive=True), key=_words)
    if not paths and "://" in path:
        raise NoFilesError(f"{flag}: {path} is a URL, and only local files are read. Copy them.")
    if not paths:
        folder = os.path.dirname(path)
        siblings = glob.glob(os.path.join(glob.escape(folder), "*"))
        raise NoFilesError(
            f"{flag}: nothing matches {path} (the working directory is {os.getcwd()})."
            + did_you_mean(path, names_around(path, siblings))
        )
    return [f"{path}:{dataset}" if dataset else path for path in paths]


def _words(location: str) -> tuple[str, ...]:
    """Runs of letters and of digits. Numbers are padded, so that 2 equals 02 and precedes 10."""
    path, dataset = split_dataset(location)
    text = f"{os.path.splitext(os.path.normpath(path))[0]} {dataset}"
    words = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return tuple(word.zfill(32) if word.isdigit() else word for word in words)


def _less_shared_words(parts: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    shared = {word for word in set(parts[0]).intersection(*parts) if not word.isdigit()}
    return [tuple(word for word in part if word not in shared) for part in parts]


def _varying_parts(locations: Sequence[str]) -> list[tuple[str, ...]]:
    """Each location's words, less those that all of them start or end with."""
    parts = [_words(location) for location in locations]
    while all(parts) and len({part[0] for part in parts}) == 1:
        parts = [part[1:] for part in parts]
    while all(parts) and len({part[-1] for part in parts}) == 1:
        parts = [part[:-1] for part in parts]
    return parts
