"""Large arrays in temporary files that have no name, so that not even a killed run leaves one."""

import contextlib
import ctypes
import errno
import functools
import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from bakeline.errors import BakelineError, DataError

MOST_BYTES_IN_MEMORY = 64 << 20

_CANNOT_RESERVE = (errno.EOPNOTSUPP, errno.EINVAL)


class WriteError(DataError, OSError):
    """The disk is full, or takes no more for another reason."""


@contextlib.contextmanager
def as_write_error(what: object, cure: str = "write to another disk") -> Iterator[None]:
    try:
        yield
    except BakelineError:
        raise
    except (OSError, ValueError) as error:  # the second is TensorStore's
        cause = getattr(error, "strerror", None) or str(error).partition(" [source")[0]
        raise WriteError(
            f"{what} cannot be written ({cause}). If the disk is full, free some space, or {cure}."
        ) from error


def zeros(shape: tuple[int, ...], dtype: Any, folder: Any = None) -> np.ndarray:
    """In memory or, if they are many, as `on_disk` gives them."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MOST_BYTES_IN_MEMORY:
        return np.zeros(shape, dtype)
    return on_disk(shape, dtype, folder)


def on_disk(shape: tuple[int, ...], dtype: Any, folder: Any = None) -> np.ndarray:
    """Zeros in a file that goes when they do. Its room is reserved, or a full disk is a signal."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    what = f"A temporary file of {size:,} bytes in {folder or tempfile.gettempdir()}"
    cure = "write to another disk" if folder else "set TMPDIR to another folder"
    with as_write_error(what, cure), tempfile.TemporaryFile(dir=folder) as file:
        file.truncate(size)
        try:
            getattr(os, "posix_fallocate", lambda *_: None)(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in _CANNOT_RESERVE:
                raise
        return np.ndarray(shape, dtype, _mapped(file.fileno(), size))


def page_out(array: np.ndarray) -> None:
    """Takes a result of `on_disk` out of the process's memory, until it is next read."""
    if hasattr(mmap, "MADV_DONTNEED"):
        size = ctypes.c_size_t(array.nbytes)
        _libc().madvise(ctypes.c_void_p(array.ctypes.data), size, mmap.MADV_DONTNEED)


def _mapped(descriptor: int, size: int) -> Any:
    """Python's own map keeps a descriptor open, and a cohort has more volumes than those."""
    if os.name != "posix":
        return mmap.mmap(descriptor, size)
    libc, length, access = _libc(), ctypes.c_size_t(size), mmap.PROT_READ | mmap.PROT_WRITE
    address = libc.mmap(None, length, access, mmap.MAP_SHARED, descriptor, ctypes.c_int64(0))
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, libc.munmap, ctypes.c_void_p(address), length).atexit = False
    return memory


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    return libc
