"""Queues work on CuPy's current stream through the CUDA driver, without giving up the GIL.

CuPy releases the GIL around each launch and copy, though they return within microseconds. In a
pipeline other threads then take it, and getting it back costs more than most kernels do. So a short
command runs with the GIL held. Under a CommandQueue, all of them run later, in one call without it.
"""

import collections
import contextvars
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.kernels.runtime import commands
from bakeline.kernels.runtime.commands import CLEAR, COPY, GATHER, LAUNCH, POLL, WAIT
from bakeline.kernels.runtime.devices import Gpu, import_cupy

_INLINE_BYTES = 1 << 16  # Up to here, an upload from ordinary memory does not wait for the stream.
_PORTABLE_AND_MAPPED = 3  # Page-locked memory that every GPU can address.
_HOST_MEMORY = 1  # cudaMemoryTypeHost
_USES_HOST_PAGE_TABLES = 100  # A cudaDeviceAttr.

_unused_words: collections.deque[tuple[np.ndarray, int]] = collections.deque()


class FlagWasSet(BaseException):
    """A kernel met bad data under a CommandQueue. For its error, repeat the work without one."""


class CommandQueue:
    """Commands for one stream that are recorded now, and run at the next wait.

    While it is `deferring`, the host's arrays must not change, and CuPy's own work must follow a
    call of submit.
    """

    def __init__(self, stream: int, allocate: Callable[[int], Any]) -> None:
        self.allocate = allocate  # bytes -> a CuPy MemoryPointer
        self.words: list[int] = []
        self.held: list[Any] = []  # whatever owns the memory that the commands name
        self.flags: list[Flag] = []
        self._stream = stream

    def submit(self) -> None:
        """Queues the commands so far on the stream."""
        if self.words:
            words, self.words = self.words, []
            commands.run(words, self._stream, release_gil=True)

    def finish(self) -> None:
        """Runs the commands to their end."""
        self.words.append(WAIT)
        self.submit()
        self.held.clear()
        flags, self.flags = self.flags, []
        if sum(flag.read() for flag in flags):
            raise FlagWasSet


deferring: contextvars.ContextVar[CommandQueue | None] = contextvars.ContextVar(
    "command_queue", default=None
)


def empty(shape: tuple[int, ...], dtype: Any) -> Any:
    """Returns an unwritten CuPy array, without making a CommandQueue's owner submit it."""
    if (command_queue := deferring.get()) is None:
        return import_cupy().ndarray(shape, dtype)
    memory = command_queue.allocate(math.prod(shape) * np.dtype(dtype).itemsize)
    command_queue.held.append(memory)  # A launch may name it by a bare address.
    return import_cupy().ndarray(shape, dtype, memory)


def hold(arrays: Any) -> None:
    """Keeps arrays that a launch names only by address, until a CommandQueue has run it."""
    if command_queue := deferring.get():
        command_queue.held.append(arrays)


def launch(kernel: Any, blocks: int, block: tuple[int, int], arguments: Sequence[Any]) -> None:
    """Starts a RawKernel.

    CuPy arrays arrive as pointers, None as a null pointer, and an int as `long long` or an address.
    Other types go through as_arguments.
    """
    words = [a if type(a) is int else 0 if a is None else a.data.ptr for a in arguments]
    _issue((LAUNCH, kernel.kernel.ptr, blocks, *block, len(words), *words), arguments)


def launch_each(kernel: Any, block: tuple[int, int], launches: Sequence[Sequence[int]]) -> None:
    """Starts a RawKernel several times. A launch is its number of blocks, and then its arguments.

    These are all ints, so the caller holds the arrays that they name.
    """
    function, words = kernel.kernel.ptr, list[int]()
    for blocks, *arguments in launches:
        words += (LAUNCH, function, blocks, *block, len(arguments), *arguments)
    _issue(words, None)


def as_arguments(value: np.generic | np.ndarray) -> tuple[int, ...]:
    """Packs a scalar or a record for launch. One of over 8 bytes must be the last parameter."""
    return tuple(memoryview(value.tobytes() + bytes(-value.nbytes % 8)).cast("q"))


def clear(target: Any) -> None:
    """Fills a contiguous CuPy array with zeros."""
    if size := target.nbytes:
        _issue((CLEAR, target.data.ptr, size), target)


def upload(target: Any, source: np.ndarray) -> None:
    """Fills a contiguous CuPy array from a contiguous array, which must outlive the copy."""
    if size := source.nbytes:
        words = (COPY, target.data.ptr, address(source), size)
        _issue(words, (target, source), is_long=size > _INLINE_BYTES)


def upload_through(target: Any, staged: np.ndarray, source: np.ndarray) -> None:
    """Like upload, by way of a page-locked buffer of the same shape. source may have strides."""
    size = source.nbytes
    if size <= _INLINE_BYTES or not source[:1].flags.c_contiguous:
        np.copyto(staged, source)
        upload(target, staged)
        return
    host, rows = address(staged), 1 if source.flags.c_contiguous else len(source)
    gather = (GATHER, host, address(source), rows, source.strides[0], size // rows)
    _issue((*gather, COPY, target.data.ptr, host, size), (target, staged, source), is_long=True)


def send(source: np.ndarray) -> Any:
    """Returns a CuPy copy of an array that need not be kept, on a GPU that stages_uploads."""
    target = empty(source.shape, source.dtype)
    if not source.flags.c_contiguous or (deferring.get() is None and _may_be_read_later(source)):
        source = source.copy()
    upload(target, source)
    return target


def _may_be_read_later(source: np.ndarray) -> bool:
    """Page-locked memory is read in place. A small array is quicker to copy than to ask about."""
    if source.nbytes <= _INLINE_BYTES:
        return True
    return import_cupy().cuda.runtime.pointerGetAttributes(address(source)).type == _HOST_MEMORY


@functools.cache
def stages_uploads(gpu: int) -> bool:
    """Whether the driver has its own copy of ordinary memory by the time that an upload returns."""
    return not import_cupy().cuda.runtime.deviceGetAttribute(_USES_HOST_PAGE_TABLES, gpu)


def download(target: np.ndarray, source: Any) -> None:
    """Fills a contiguous array from a contiguous CuPy array, once the stream is done."""
    if size := source.nbytes:
        _issue((COPY, address(target), source.data.ptr, size), (target, source), is_long=True)


def copy(target: Any, source: Any) -> None:
    """Copies between contiguous CuPy arrays of one shape and dtype."""
    if size := source.nbytes:
        _issue((COPY, target.data.ptr, source.data.ptr, size), (target, source))


def wait() -> None:
    """Returns once the current stream is done."""
    if command_queue := deferring.get():
        command_queue.finish()
        return
    stream = import_cupy().cuda.get_current_stream()
    if not commands.run((POLL,), stream.ptr, release_gil=False):
        stream.synchronize()


def address(array: np.ndarray) -> int:
    """Returns where an array's memory starts."""
    return array.__array_interface__["data"][0]


def _issue(words: Sequence[int], owners: Any, *, is_long: bool = False) -> None:
    if command_queue := deferring.get():
        command_queue.words += words
        command_queue.held.append(owners)
    else:
        commands.run(words, import_cupy().cuda.get_current_stream().ptr, release_gil=is_long)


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
        """Waits for the current stream, and returns whether the flag was set. That ends its use.

        A CommandQueue looks at it later, so this returns False at once.
        """
        if not self._on_gpu:
            return bool(self.word[0])
        if command_queue := deferring.get():
            command_queue.flags.append(self)
            return False
        wait()
        return self.read()

    def read(self) -> bool:
        """Like `take`, without the wait: the GPU kernel must be done."""
        if is_set := bool(self.word[0]):
            self.word[0] = 0
        _unused_words.append((self.word, self.address))
        return is_set


def _take_word() -> tuple[np.ndarray, int]:
    try:
        return _unused_words.pop()
    except IndexError:
        cuda = import_cupy().cuda
        memory = cuda.PinnedMemoryPointer(cuda.PinnedMemory(4, _PORTABLE_AND_MAPPED), 0)
        word = np.frombuffer(memory, np.int32, 1)
        word[0] = 0
        return word, memory.ptr
