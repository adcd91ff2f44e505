"""Access to files, whether local or at a URL. Every failure is an OSError."""

import builtins
import contextlib
import functools
import importlib
import importlib.util
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any, Literal, NamedTuple, Protocol, TypeVar

from bakeline.data.storage import wildcards
from bakeline.errors import import_extra

Mode = Literal["rb", "wb"]
RangeReader = Callable[[int, int], Any]  # from a start and a stop to a buffer, which may be short
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

AT_ONCE = 32  # files, where each call waits for a network


class FileState(NamedTuple):
    size: int
    time: int  # of the last change, in nanoseconds; in a bucket, any number that changes with it


class Backend(Protocol):
    """The files of one or more schemes. This module's functions say what each method does."""

    def open(self, path: str, mode: Mode) -> IO[bytes]: ...
    def stat(self, path: str) -> FileState: ...
    def exists(self, path: str) -> bool: ...
    def isdir(self, path: str) -> bool: ...
    def glob(self, pattern: str) -> list[str]: ...
    def listdir(self, path: str) -> list[str]: ...
    def rename(self, source: str, target: str) -> None: ...
    def remove(self, path: str) -> None: ...
    def makedirs(self, path: str) -> None: ...

    def states(self, paths: Sequence[str]) -> list[FileState | None]:
        return at_once(state_of, paths)

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        return at_once(lambda path: self.exists(path) and not self.isdir(path), paths)

    def range_reader(self, path: str) -> RangeReader:
        stream, lock = self.open(path, "rb"), threading.Lock()

        def read(start: int, stop: int) -> bytes:
            with lock:
                stream.seek(start)
                return stream.read(stop - start)

        return read


class _Local(Backend):
    def states(self, paths: Sequence[str]) -> list[FileState | None]:
        return list(map(state_of, paths))

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        return [os.path.exists(path) and not os.path.isdir(path) for path in paths]

    def open(self, path: str, mode: Mode) -> IO[bytes]:
        return builtins.open(path, mode)

    def stat(self, path: str) -> FileState:
        status = os.stat(path)
        return FileState(status.st_size, status.st_mtime_ns)

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def isdir(self, path: str) -> bool:
        return os.path.isdir(path)

    def glob(self, pattern: str) -> list[str]:
        return wildcards.glob(pattern)

    def listdir(self, path: str) -> list[str]:
        return os.listdir(path)

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def remove(self, path: str) -> None:
        os.remove(path)

    def makedirs(self, path: str) -> None:
        os.makedirs(path, exist_ok=True)


def is_local(path: str) -> bool:
    return "://" not in path


def is_in_bucket(path: str) -> bool:
    """Whether it is read by ranged requests, without TensorFlow."""
    return path.startswith(("s3://", "gs://")) and _has_obstore()


def is_unknown_to_tensorflow(path: str) -> bool:
    return path.startswith("s3://") and "tensorflow_io" not in sys.modules


def at_once(function: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Maps a function that waits for files."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(function, items))


def open(path: str, mode: Mode = "rb") -> IO[bytes]:
    """Use it in a `with` block."""
    return _backend(path).open(path, mode)


def range_reader(path: str) -> RangeReader:
    """Threads may share it. It keeps the file open until it is dropped."""
    return _backend(path).range_reader(path)


def stat(path: str) -> FileState:
    return _backend(path).stat(path)


def state_of(path: str) -> FileState | None:
    """Like stat, but None if the file is gone. A URL that cannot be reached is still an error."""
    with contextlib.suppress(OSError if is_local(path) else FileNotFoundError):
        return stat(path)
    return None


def states(paths: Iterable[str]) -> list[FileState | None]:
    """The state_of each, in as few round trips as can be."""
    runs = itertools.groupby(paths, _backend)
    return [state for backend, run in runs for state in backend.states(list(run))]


def are_files(paths: Iterable[str]) -> list[bool]:
    """Whether each exists and is no folder."""
    runs = itertools.groupby(paths, _backend)
    return [answer for backend, run in runs for answer in backend.are_files(list(run))]


def exists(path: str) -> bool:
    return _backend(path).exists(path)


def isdir(path: str) -> bool:
    return _backend(path).isdir(path)


def glob(pattern: str) -> list[str]:
    """The files and folders that match, hidden ones too, in no order. See wildcards.py."""
    return _backend(pattern).glob(pattern)


def listdir(path: str) -> list[str]:
    return _backend(path).listdir(path)


def rename(source: str, target: str) -> None:
    """Replaces any file at target, which has source's scheme."""
    _backend(source).rename(source, target)


def remove(path: str) -> None:
    _backend(path).remove(path)


def makedirs(path: str) -> None:
    """Makes a folder and its parents, unless they exist."""
    _backend(path).makedirs(path)


def _backend(path: str) -> Backend:
    if is_local(path):
        return _LOCAL
    return _buckets() if is_in_bucket(path) or is_unknown_to_tensorflow(path) else _gfile()


_LOCAL = _Local()


@functools.cache
def _has_obstore() -> bool:
    return importlib.util.find_spec("obstore") is not None


@functools.cache
def _buckets() -> Backend:
    import_extra("obstore", extra="cloud")
    return importlib.import_module("bakeline.data.storage.buckets").Buckets()


@functools.cache
def _gfile() -> Backend:
    return importlib.import_module("bakeline.data.tf.gfile").Gfile()  # which imports TensorFlow
