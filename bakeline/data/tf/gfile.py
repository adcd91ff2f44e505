"""The back end of storage/files.py for other URLs: tf.io.gfile, with its errors as OSError."""

import contextlib
import errno
import io
from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from bakeline.data.storage.files import Backend, FileState, Mode

_ERROR_NUMBERS = {
    tf.errors.NotFoundError: errno.ENOENT,
    tf.errors.AlreadyExistsError: errno.EEXIST,
    tf.errors.PermissionDeniedError: errno.EACCES,
    tf.errors.UnauthenticatedError: errno.EACCES,
}


@contextlib.contextmanager
def _os_errors(path: str) -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise OSError(_ERROR_NUMBERS.get(type(error), errno.EIO), error.message, path) from error


class _Stream(io.BufferedIOBase):
    """A GFile opens its file on first use, so any call may be the one to fail."""

    def __init__(self, path: str, mode: Mode) -> None:
        self._path, self._file = path, tf.io.gfile.GFile(path, mode)

    def read(self, size: int | None = -1, /) -> bytes:
        with _os_errors(self._path):
            return self._file.read(-1 if size is None else size)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        with _os_errors(self._path):
            self._file.seek(offset, whence)
            return self._file.tell()

    def write(self, data: Any, /) -> int:
        with _os_errors(self._path):
            self._file.write(data)
        return len(data)

    def close(self) -> None:
        super().close()
        with _os_errors(self._path):
            self._file.close()


class Gfile(Backend):
    def open(self, path: str, mode: Mode) -> Any:
        return _Stream(path, mode)

    def stat(self, path: str) -> FileState:
        with _os_errors(path):
            status = tf.io.gfile.stat(path)
        return FileState(status.length, status.mtime_nsec)

    def exists(self, path: str) -> bool:
        with _os_errors(path):
            return tf.io.gfile.exists(path)

    def isdir(self, path: str) -> bool:
        with _os_errors(path):
            return tf.io.gfile.isdir(path)

    def glob(self, pattern: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), _os_errors(pattern):
            return tf.io.gfile.glob(pattern)
        return []

    def listdir(self, path: str) -> list[str]:
        with _os_errors(path):
            return tf.io.gfile.listdir(path)

    def rename(self, source: str, target: str) -> None:
        with _os_errors(source):
            tf.io.gfile.rename(source, target, overwrite=True)

    def remove(self, path: str) -> None:
        with _os_errors(path):
            tf.io.gfile.remove(path)

    def makedirs(self, path: str) -> None:
        with _os_errors(path):
            tf.io.gfile.makedirs(path)
