"""Queues work on CuPy's current stream through the CUDA driver, without letting go of the GIL.

CuPy releases the GIL around each launch and copy, though they return within microseconds. In a
pipeline other threads then take it, and getting it back costs more than most kernels do.
"""

import collections
import ctypes
import functools
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeline.kernels.devices import Gpu, import_cupy

_ADDRESS, _SIZE = ctypes.c_void_p, ctypes.c_size_t
_SIGNATURES: dict[str, Any] = {
    "cuLaunchKernel": None,  # Converting its eleven arguments by a signature is slow.
    "cuMemcpyHtoDAsync_v2": [_ADDRESS, _ADDRESS, _SIZE, _ADDRESS],
    "cuMemcpyDtoHAsync_v2": [_ADDRESS, _ADDRESS, _SIZE, _ADDRESS],
    "cuMemcpyDtoDAsync_v2": [_ADDRESS, _ADDRESS, _SIZE, _ADDRESS],
    "cuStreamQuery": [_ADDRESS],
    "cuMemsetD8Async": [_ADDRESS, ctypes.c_ubyte, _SIZE, _ADDRESS],
}
_MOST_ARGUMENTS = 64
_INLINE_BYTES = 1 << 16  # Up to here, an upload from ordinary memory does not wait for the stream.
_PORTABLE_AND_MAPPED = 3  # Page-locked memory that every GPU can address.
_HOST_MEMORY = 1  # cudaMemoryTypeHost
_USES_HOST_PAGE_TABLES = 100  # A cudaDeviceAttr.

_spare_frames: collections.deque[tuple[Any, Any]] = collections.deque()
_spare_words: collections.deque[tuple[np.ndarray, int]] = collections.deque()


def launch(kernel: Any, blocks: int, block: tuple[int, int], arguments: Sequence[Any]) -> None:
    """Starts a RawKernel.

    CuPy arrays arrive as pointers, None as a null pointer, and an int as `long long` or an address.
    Other types go through as_arguments.
    """
    words = [a if type(a) is int else 0 if a is None else a.data.ptr for a in arguments]
    try:
        frame = _spare_frames.pop()
    except IndexError:
        frame = _new_frame()
    struct.pack_into(f"{len(words)}q", frame[0], 0, *words)
    function, stream = _ADDRESS(kernel.kernel.ptr), _ADDRESS(_stream())
    _call("cuLaunchKernel", (function, blocks, 1, 1, *block, 1, 0, stream, frame[1], None))
    _spare_frames.append(frame)


def as_arguments(value: np.generic | np.ndarray) -> tuple[int, ...]:
    """Spells a scalar or a record for launch. One of over 8 bytes must be the last parameter."""
    return tuple(memoryview(value.tobytes() + bytes(-value.nbytes % 8)).cast("q"))


def _new_frame() -> tuple[Any, Any]:
    """Returns room for a launch's arguments, and a pointer to each."""
    words = (ctypes.c_int64 * _MOST_ARGUMENTS)()
    start = ctypes.addressof(words)
    return words, (_ADDRESS * len(words))(*range(start, start + ctypes.sizeof(words), 8))


def clear(target: Any) -> None:
    """Fills a contiguous CuPy array with zeros."""
    if target.nbytes:
        _call("cuMemsetD8Async", (target.data.ptr, 0, target.nbytes, _stream()))


def upload(target: Any, source: np.ndarray) -> None:
    """Fills a contiguous CuPy array from a contiguous array, which must outlive the copy."""
    if size := source.nbytes:
        host = address(source)
        waits = size > _INLINE_BYTES and not _is_page_locked(host)
        _call("cuMemcpyHtoDAsync_v2", (target.data.ptr, host, size, _stream()), waits=waits)


def send(source: np.ndarray) -> Any:
    """Returns a CuPy copy of an array, on a GPU that stages_uploads. The array is then free."""
    target, size = import_cupy().ndarray(source.shape, source.dtype), source.nbytes
    is_large = size > _INLINE_BYTES
    host: int | bytes
    if not (is_large and source.flags.c_contiguous) or _is_page_locked(host := address(source)):
        host = source.tobytes()  # The driver would read page-locked memory in place, later.
    if size:
        _call("cuMemcpyHtoDAsync_v2", (target.data.ptr, host, size, _stream()), waits=is_large)
    return target


@functools.cache
def stages_uploads(gpu: int) -> bool:
    """Whether the driver has its own copy of ordinary memory by the time that an upload returns."""
    return not import_cupy().cuda.runtime.deviceGetAttribute(_USES_HOST_PAGE_TABLES, gpu)


def download(target: np.ndarray, source: Any) -> None:
    """Fills a contiguous array from a contiguous CuPy array, once the stream is done."""
    if size := source.nbytes:
        host = address(target)
        waits = not _is_page_locked(host)
        _call("cuMemcpyDtoHAsync_v2", (host, source.data.ptr, size, _stream()), waits=waits)


def copy(target: Any, source: Any) -> None:
    """Copies between contiguous CuPy arrays of one shape and dtype."""
    if size := source.nbytes:
        _call("cuMemcpyDtoDAsync_v2", (target.data.ptr, source.data.ptr, size, _stream()))


def wait() -> None:
    """Returns once the current stream is done. If it is so already, the GIL is kept."""
    stream = import_cupy().cuda.get_current_stream()
    if _function("cuStreamQuery", False)(stream.ptr):
        stream.synchronize()


def address(array: np.ndarray) -> int:
    """Returns where an array's memory starts."""
    return array.__array_interface__["data"][0]


class Flag:
    """An int32 that a kernel on either device sets when it meets bad data.

    A GPU writes it straight into host memory, which spares a clearing pass and a copy.
    """

    word: np.ndarray  # int32 [1], for a CPU kernel
    address: int  # for a GPU kernel

    def __init__(self, gpu: Gpu) -> None:
        self._on_gpu = gpu is not None
        self.word, self.address = _take_word() if self._on_gpu else (np.zeros(1, np.int32), 0)

    def take(self) -> bool:
        """Waits for the current stream, and returns whether the flag was set. That ends its use."""
        if not self._on_gpu:
            return bool(self.word[0])
        wait()
        is_set, self.word[0] = bool(self.word[0]), 0
        _spare_words.append((self.word, self.address))
        return is_set


def _take_word() -> tuple[np.ndarray, int]:
    try:
        return _spare_words.pop()
    except IndexError:
        cuda = import_cupy().cuda
        memory = cuda.PinnedMemoryPointer(cuda.PinnedMemory(4, _PORTABLE_AND_MAPPED), 0)
        word = np.frombuffer(memory, np.int32, 1)
        word[0] = 0
        return word, memory.ptr


def _stream() -> int:
    return import_cupy().cuda.get_current_stream().ptr


def _is_page_locked(host: int) -> bool:
    return import_cupy().cuda.runtime.pointerGetAttributes(host).type == _HOST_MEMORY


def _call(name: str, arguments: tuple[Any, ...], *, waits: bool = False) -> None:
    function = _function(name, waits)
    if function(*arguments):
        cuda = import_cupy().cuda
        cuda.runtime.memGetInfo()  # A new thread has no context until it makes a runtime call.
        if status := function(*arguments):
            raise cuda.driver.CUDADriverError(status)


@functools.cache
def _function(name: str, releases_gil: bool) -> Any:
    load = ctypes.CDLL if releases_gil else ctypes.PyDLL
    function = load("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")[name]
    function.argtypes = _SIGNATURES[name]
    return function
