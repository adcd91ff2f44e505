"""Unfinished outputs. Each lies in plain sight, and a later run removes a dead one."""

import contextlib
import glob
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yields a name to write to, in a folder that goes after the block."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for other in path.parent.glob(f"{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        with contextlib.suppress(OSError), open(other / "lock", "r+b") as lock:
            if _takes(lock):
                shutil.rmtree(other)
    folder = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    folder.mkdir()
    try:
        with open(folder / "new", "wb") as lock:
            _takes(lock)
            with contextlib.suppress(OSError):  # Windows renames no open file.
                os.rename(lock.name, folder / "lock")
            yield folder / "draft"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def publish(draft: Path, path: Path) -> None:
    """Replaces any file or folder of that name. A private one stays private."""
    if path.exists():
        shutil.copymode(path, draft)
    if draft.is_file():
        with draft.open("r+b") as file:
            os.fsync(file.fileno())  # Some file systems report a full disk only now.
    elif path.exists():
        path.rename(draft.with_name("old"))
    draft.replace(path)


def _takes(lock: Any) -> bool:
    """Whether it got the lock, which ends with its process, however that ends."""
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


class PatientFile(io.FileIO):
    """Keeps a failed write to itself until `check`. HDF5 crashes once it has met one."""

    _error: OSError | None = None

    def write(self, data: Any, /) -> int:
        left = whole = memoryview(data).cast("B")
        with self._keeping():
            while len(left) and not self._error:
                left = left[super().write(left) :]
        return len(whole)

    def truncate(self, size: int | None = None, /) -> int:
        with self._keeping():
            return super().truncate(size)
        return size or 0

    def check(self) -> None:
        if self._error:
            raise self._error

    @contextlib.contextmanager
    def _keeping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._error = self._error or OSError(error.errno, error.strerror)
