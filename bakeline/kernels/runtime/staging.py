"""Copies large arrays between the host and the current GPU through page-locked memory.

Pageable memory crosses the link several times slower, and a fresh array also pays for page faults.
"""

import numpy as np

from bakeline.kernels.runtime import driver, pinned, threads
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.devices import import_cupy

_WORTH_PINNING = range(1 << 20, (1 << 28) + 1)  # in bytes
_COPY_UNIT = 45  # bytes for an element of threads.split, which gives a thread about 6 MB


def upload(array: np.ndarray) -> Array:
    """Returns a contiguous CuPy copy of array, made on the current stream."""
    cupy, dtype = import_cupy(), array.dtype.newbyteorder("=")
    if array.nbytes not in _WORTH_PINNING:
        return cupy.asarray(array.astype(dtype, copy=False), order="C")
    result = cupy.empty(array.shape, dtype)
    staged = start_upload(result, array)
    driver.wait()
    del staged  # which the pool may now lend to another thread
    return result


def start_upload(target: Array, source: np.ndarray) -> np.ndarray:
    """Returns the page-locked buffer, which the caller must keep until the stream is done."""
    staged, elements = pinned.POOL.empty(source.shape, target.dtype), source.nbytes // _COPY_UNIT
    if elements < 2 * threads.least_share.get() and source.dtype == staged.dtype:
        driver.upload_through(target, staged, source)
        return staged
    rows = staged, source  # One core copies slower than the link does.
    while len(rows[0]) == 1 and rows[0].ndim > 1:
        rows = rows[0][0], rows[1][0]
    threads.split(_copy_rows, len(rows[0]), *rows, elements=elements)
    driver.upload(target, staged)
    return staged


def download(array: Array) -> np.ndarray:
    """Returns a NumPy copy of a contiguous CuPy array, once the current stream has made it."""
    if array.nbytes not in _WORTH_PINNING:
        return array.get()
    result = pinned.POOL.empty(array.shape, array.dtype)
    driver.download(result, array)
    driver.wait()
    return result


def _copy_rows(start: int, stop: int, target: np.ndarray, source: np.ndarray) -> None:
    np.copyto(target[start:stop], source[start:stop])
