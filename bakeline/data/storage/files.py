"""Access to files, whether local or at a URL. Every failure is an OSError."""

import builtins
import contextlib
import functools
import importlib
import os
from typing import IO, Literal, NamedTuple, Protocol

from bakeline.data.storage import wildcards

Mode = Literal["rb", "wb"]


class FileState(NamedTuple):
    size: int
    time: int  # of the last change, in nanoseconds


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


class _Local:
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


def open(path: str, mode: Mode = "rb") -> IO[bytes]:
    return _backend(path).open(path, mode)


def stat(path: str) -> FileState:
    return _backend(path).stat(path)


def state_of(path: str) -> FileState | None:
    """Like stat, but None if the file is gone. A URL that cannot be reached is still an error."""
    with contextlib.suppress(OSError if is_local(path) else FileNotFoundError):
        return stat(path)
    return None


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
    return _backend_of_scheme(None if is_local(path) else path.partition("://")[0])


@functools.cache
def _backend_of_scheme(scheme: str | None) -> Backend:
    if scheme is None:
        return _Local()
    return importlib.import_module("bakeline.data.tf.gfile").Gfile()  # which imports TensorFlow
