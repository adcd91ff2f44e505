"""From the paths that users write to the record files that they mean."""

import collections
import contextlib
import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence

from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, catalogs, files, framing, shards
from bakeline.errors import ConfigError, DataError, NoFilesError, nearest_name

_LOG = logging.getLogger("bakeline")

# What a text proto makes of the backslashes in a Windows path.
_UNESCAPED = {"\a": "/a", "\b": "/b", "\f": "/f", "\n": "/n", "\r": "/r", "\t": "/t", "\v": "/v"}


def find_record_files(
    patterns: Sequence[str],
    max_record_bytes: int = framing.MAX_RECORD_BYTES,
    *,
    strict: bool = False,
    skip_bad_records: bool = False,
    index_dir: str | None = None,
) -> tuple[RecordFile, ...]:
    """Expands each pattern in turn and detects compression. Empty files are left out."""
    paths = expand_all(patterns)
    indexed = catalogs.sound_files(paths, index_dir)

    def identify(path: str) -> RecordFile | None:
        if path in indexed:
            return RecordFile(path, "", max_record_bytes)
        try:
            return framing.identify(path, max_record_bytes)
        except framing.BadStartError:
            if not skip_bad_records:
                raise
            return RecordFile(path, "", max_record_bytes)  # a scan finds any later records

    found = files.at_once(identify, paths)
    empty = [path for path, file in zip(paths, found, strict=True) if file is None]
    if len(empty) == len(paths):
        raise DataError(
            f"There is no record in the {len(paths)} file(s) that {list(patterns)} matches: they "
            "are empty. Did the program that wrote them fail, or not close its writer?"
        )
    for doubt in _doubts(paths, empty):
        if strict:
            raise DataError(f"{doubt} The reader is strict.")
        _LOG.warning("%s", doubt)
    return tuple(file for file in found if file is not None)


def _doubts(paths: Sequence[str], empty: Sequence[str]) -> Iterator[str]:
    """What may be meant: writers leave shards empty, and users list a file twice to favour it."""
    if empty:
        yield (
            f"{len(empty)} of {len(paths)} record files are empty, such as {empty[0]}. Write them "
            "again, or leave them out of input_path."
        )
    if repeated := [path for path, count in collections.Counter(paths).items() if count > 1]:
        yield (
            f"{len(repeated)} file(s) are listed more than once, such as {repeated[0]}, so each "
            "epoch repeats their records. sample_from_datasets_weights can favour some too."
        )


def expand_all(patterns: Sequence[str]) -> list[str]:
    """Expands each pattern in turn. Raises if they miss a shard, or match the same records twice.

    Files that are named one by one, and a pattern that is listed twice, are taken as given.
    """
    matches = {pattern: expand(pattern) for pattern in patterns}
    globs = {p: paths for p, paths in matches.items() if paths != [os.path.expanduser(p)]}
    first: dict[str, tuple[str, str]] = {}
    for pattern, paths in matches.items():
        for path in paths:
            real = os.path.realpath(path) if files.is_local(path) else path
            other, as_named = first.setdefault(real, (pattern, path))
            if (other, as_named) != (pattern, path) and (pattern in globs or other in globs):
                raise ConfigError(
                    f'"{pattern}" matches {path}, and "{other}" matches the same file as '
                    f"{as_named}, so its records would come twice. Let each file match once."
                )
    shards.check(globs, every=[path for paths in matches.values() for path in paths])
    return [_unambiguous(path) for pattern in patterns for path in matches[pattern]]


def _unambiguous(path: str) -> str:
    """TensorFlow's readers take "link/../a" for "a", whereas the system follows the link."""
    if ".." not in path or not files.is_local(path):
        return path
    real = os.path.realpath(path)
    return path if real == os.path.realpath(os.path.normpath(path)) else real


def expand(pattern: str) -> list[str]:
    """Returns the sorted files that a path, a glob or `name@shards` stands for."""
    path = os.path.expanduser(pattern)
    if _only_files([path]):  # even if its name has brackets or an @
        return [path]
    if sharded := re.fullmatch(r"(.+)@(\d{1,6})(\.[\w.]+)?", path):
        stem, count, suffix = sharded[1], int(sharded[2]), sharded[3] or ""
        if count:
            names = [f"{stem}-{i:05}-of-{count:05}{suffix}" for i in range(count)]
            if absent := set(names) - set(_only_files(names)):
                raise _no_such_file(min(absent))
            return names
    # As in a shell, * leaves hidden files out: among them are the drafts of a killed writer.
    with _reaching():
        found = [match for match in files.glob(path) if _is_hidden(path) or not _is_hidden(match)]
    # A local link to nothing is kept, so that it is reported.
    matches = (
        [m for m in found if not files.isdir(m)] if files.is_local(path) else _only_files(found)
    )
    if not matches:
        raise _no_such_file(path)
    return sorted(matches)


def existing_file(path: str) -> str:
    """Returns path with `~` expanded, or explains why no such file exists."""
    path = os.path.expanduser(path)
    if not _only_files([path]):
        raise _no_such_file(path)
    return path


def _only_files(paths: Sequence[str]) -> list[str]:
    with _reaching():
        return list(itertools.compress(paths, files.are_files(paths)))


@contextlib.contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{error.filename} cannot be reached: {error.strerror}") from error


def _is_hidden(path: str) -> bool:
    name, folder = os.path.basename(path), os.path.basename(os.path.dirname(path))
    return name.startswith(".") or folder == cache_files.FOLDER


def _no_such_file(path: str) -> NoFilesError:
    with _reaching():
        return NoFilesError(f"No file matches {path!r}. {why_missing(path)}".rstrip())


def why_missing(path: str) -> str:
    """The likely reason that nothing is found at path, and the cure."""
    if "PATH_TO_BE_CONFIGURED" in path:
        mended = path.replace("PATH_TO_BE_CONFIGURED", "/your/data")
        return f'Replace the placeholder with a real path, as in "{mended}".'
    if any(character in path for character in _UNESCAPED) or ("\\" in path and os.sep == "/"):
        mended = path.translate(str.maketrans({**_UNESCAPED, "\\": "/"}))
        return f'A backslash starts an escape in a config. Use forward slashes: "{mended}".'
    if path and files.isdir(path):
        return f'It is a folder. For the files in it, write "{os.path.join(path, "*")}".'
    if not files.is_local(path):
        return _near_match(path).lstrip()
    return f"The working directory is {os.getcwd()}.{_near_match(path)}"


def _near_match(path: str) -> str:
    """Suggests a name in place of the first part of path that does not exist."""
    folder, name = os.path.split(path)
    rest: list[str] = []
    while folder and name and not files.isdir(folder):
        rest.insert(0, name)
        folder, name = os.path.split(folder)
    try:
        names = files.listdir(folder or ".")
    except OSError:
        return ""
    for other in names:
        if other != name and _joined(other) == _joined(name):
            found = os.path.join(folder, other, *rest)
            return f' "{found}" looks the same, but its accents are stored another way. Copy it.'
    nearest = nearest_name(name, names)
    return f' Did you mean "{os.path.join(folder, nearest, *rest)}"?' if nearest else ""


def _joined(name: str) -> str:
    """macOS stores an accent apart from its letter, and keyboards type the two as one."""
    return unicodedata.normalize("NFC", name)
