"""Writes files so that a final name never holds a partial one."""

import collections
import contextlib
import glob
import io
import itertools
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bakeline.data.storage import files, framing
from bakeline.errors import ConfigError, DataError

_BUFFER_BYTES = 256 << 10
_URL = re.compile(r"([A-Za-z][\w+.-]+):/+(.*)", re.DOTALL)  # A Path keeps only one slash.
_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})((?:\.[\w.]+)?)")


@contextlib.contextmanager
def atomic_files(
    paths: Sequence[Path], *, overwrite: bool = False, outdated: Sequence[Path] = ()
) -> Iterator[list[Path]]:
    """Yields a draft path for each of paths, and renames them all once the block succeeds.

    outdated are earlier outputs under other names, which are then deleted. If anything fails, the
    drafts are deleted and existing files stay as they were. A process that is killed outright
    leaves hidden `.*.partial` files, and never old files beside new ones.
    """
    check_destinations([*paths, *outdated], overwrite)
    drafts = [Path(_draft_name(str(path))) for path in paths]
    try:
        for path, draft in zip(paths, drafts, strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            with _errors_naming(path):
                draft.touch()
                if path.exists():  # A private file stays private.
                    draft.chmod(path.stat().st_mode & 0o777 | 0o600)
        yield drafts
        for draft in drafts:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())  # Some file systems report a full disk only now.
        check_destinations(paths, overwrite)  # Another writer may have finished meanwhile.
        _publish(dict(zip(paths, drafts, strict=True)), outdated)
    finally:
        for draft in drafts:
            with contextlib.suppress(OSError):
                draft.unlink()


def _publish(drafts: Mapping[Path, Path], outdated: Sequence[Path]) -> None:
    """Hides all the old files before the first new one appears, so that the two never mix."""
    if len(drafts) == 1 and not outdated:
        ((path, draft),) = drafts.items()
        draft.replace(path)
        return
    old = {path: Path(_draft_name(str(path))) for path in (*drafts, *outdated) if path.exists()}
    try:
        for path, hidden in old.items():
            path.replace(hidden)
        for path, draft in drafts.items():
            draft.replace(path)
    except BaseException:
        for path, draft in drafts.items():
            if not draft.exists():
                path.unlink(missing_ok=True)
        for path, hidden in old.items():
            if os.path.lexists(hidden):
                hidden.replace(path)
        raise
    for hidden in old.values():
        hidden.unlink()


@contextlib.contextmanager
def drafted(path: str) -> Iterator[str]:
    """Yields a name to write to, on any file system. It replaces path if the block succeeds."""
    if files.is_in_bucket(path):  # where an object appears whole, or not at all
        yield path
        return
    draft = _draft_name(path)
    try:
        yield draft
        files.rename(draft, path)
    finally:
        with contextlib.suppress(OSError):
            files.remove(draft)


def _draft_name(path: str) -> str:
    # A draft is not named after its destination, so that no glob for the one matches the other.
    return os.path.join(os.path.dirname(path), f".{uuid.uuid4().hex}.partial")


def existing_records(output: Path, suffix: str = "") -> set[Path]:
    """The file of that name and its shards, of any count, each with that suffix after it."""
    five = "[0-9]" * 5
    shards = output.parent.glob(f"{glob.escape(output.name)}-{five}-of-{five}{suffix}")
    return set(filter(Path.is_file, (Path(f"{output}{suffix}"), *shards)))


def _superseded(paths: Sequence[Path]) -> list[Path]:
    """The same records with another number of shards. A part of a set supersedes nothing."""
    sets = collections.Counter(
        match.groups() if (match := _SHARD.fullmatch(str(path))) else (str(path), 1, "")
        for path in paths
    )
    whole = [(stem, suffix) for (stem, count, suffix), n in sets.items() if n == int(count)]
    found = (path for stem, suffix in whole for path in existing_records(Path(stem), suffix))
    return sorted(set(found) - set(paths))


def shard_paths(output: Path, num_shards: int | None) -> list[Path]:
    """Returns [output], or output-00000-of-00010 and its siblings."""
    if num_shards is None:
        return [output]
    if num_shards < 1:
        raise ConfigError(f"num_shards is {num_shards}, but it must be at least 1.")
    return [Path(f"{output}-{index:05d}-of-{num_shards:05d}") for index in range(num_shards)]


def write_records(
    records: Iterable[bytes],
    paths: Sequence[Path],
    *,
    count: int,
    compression: str = "",
    overwrite: bool = False,
    companions: Mapping[Path, str] | None = None,
) -> None:
    """Writes TFRecord files, one at a time, holding one record at a time, or 64 KiB of small ones.

    Args:
        records: serialized records. Reading paths in order gives them back in order.
        paths: the files to fill. Their record counts differ by at most one.
        count: how many records there are.
        compression: "", "GZIP" or "ZLIB".
        overwrite: whether existing files may be replaced. If paths are one file or a whole set of
            shards, that includes those of the same name with another number of shards.
        companions: text files, such as a config, that appear with the records or not at all.
    """
    from bakeline.data.storage.record_writer import RecordWriter  # Numba is slow to import

    paths = [Path(path).expanduser() for path in paths]
    if compression and compression not in framing.WINDOW_BITS:
        raise ConfigError(f'compression is {compression!r}; give "GZIP", "ZLIB" or "" for none.')
    if len(paths) > max(count, 1):
        raise ConfigError(
            f"{len(paths)} shards were asked for, but the number of records is {count}. "
            "Lower --num_shards, or give write_records fewer paths."
        )
    companions = {Path(path).expanduser(): text for path, text in (companions or {}).items()}
    remaining, written = iter(records), 0
    outputs, outdated = [*paths, *companions], _superseded(paths)
    with atomic_files(outputs, overwrite=overwrite, outdated=outdated) as drafts:
        for draft, text in zip(drafts[len(paths) :], companions.values(), strict=True):
            draft.write_text(text, encoding="utf-8")
        for index, path in enumerate(paths):
            share = len(range(index, count, len(paths)))
            with io.BufferedWriter(_Draft(drafts[index], path), _BUFFER_BYTES) as stream:
                writer = RecordWriter(stream, compression)
                for record in itertools.islice(remaining, share):
                    writer.write(record)
                    written += 1
                    del record  # Free it before the next one is made.
                writer.finish()
        if written < count or next(remaining, None) is not None:
            found = written if written < count else "more"
            raise DataError(f"Expected {count} records but got {found}. Did the input change?")


class _Draft(io.FileIO):
    """A file to write, whose errors name the output that it is to become."""

    def __init__(self, path: Path, shown_as: Path) -> None:
        self._shown_as = shown_as
        super().__init__(path, "w")

    def write(self, data: Any, /) -> int:
        with _errors_naming(self._shown_as):
            return super().write(data)

    def close(self) -> None:
        with _errors_naming(self._shown_as):
            super().close()


@contextlib.contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def check_destinations(paths: Sequence[Path], overwrite: bool) -> None:
    if len(set(paths)) < len(paths):
        twice = next(path for path in paths if paths.count(path) > 1)
        raise ConfigError(f"Two outputs would both be named {twice}. Choose another name.")
    for path in paths:
        if url := _URL.fullmatch(path.as_posix()):
            raise ConfigError(
                f"{url[1]}://{url[2]} is a URL, and only local files are written. Give a local "
                "path, and copy the result."
            )
        if path.exists() and not path.is_file():
            raise ConfigError(f"{path} is a folder or a device. Give the name of a file to write.")
        if path.exists() and not overwrite:
            raise ConfigError(
                f"{path} exists. To replace it, pass --overwrite, or overwrite=True in Python."
            )
