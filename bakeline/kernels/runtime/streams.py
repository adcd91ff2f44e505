"""Where a group of kernel steps runs: on the CPU, or on one of a GPU's few pooled streams."""

import contextlib
import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import numpy as np

from bakeline import parallel
from bakeline.kernels.runtime import commands, driver, gpu_memory, pinned, staging
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.devices import (
    OutOfMemoryError,
    explaining_memory,
    is_out_of_memory,
    make_current,
    use_gpu,
)
from bakeline.kernels.runtime.threads import cpu_kernel

Result = TypeVar("Result")

ALIGNMENT = 256  # of arrays on a GPU, as cudaMalloc gives. TensorFlow and XLA count on it.

_WORTH_GATHERING = 4  # The link is this much faster than a copy on the host.
_FEW_BYTES = 1 << 16
_WORTH_SHARING = 1 << 20  # bytes; smaller arrays come from the stream's own pool, which is quicker
_MOST_POOLED_BYTES = 6 << 30
_OWN_POOL_SHARE = 24  # a stream's own pool may leave this fraction of the shared limit unused


class StreamContext(Protocol):
    """The stream and buffers with which one call copies to its device and back."""

    device: str  # as the kernels name it: "cpu" or "cuda"

    def defer(self, wanted: bool) -> None:
        """Starts putting GPU work off until a result is needed, or completes it and stops."""

    def upload(self, array: Array) -> Array:
        """Returns the array on this stream's device."""

    def window(self, array: Array, region: tuple[slice, ...]) -> Array:
        """Returns array[region] on the device, copying little else. Its rows are contiguous."""

    def keep(self, array: np.ndarray) -> Array:
        """Returns a complete copy on the device, in memory of its own."""

    def lasting(self, size: int) -> Array:
        """Returns so many unwritten bytes on the device, in memory of their own."""

    def hold(self, owners: Any) -> None:
        """Keeps what a launch names only by address, until the stream is done."""

    def gather(self, rows: Sequence[Array]) -> Array:
        """Returns arrays of either side as one zero-padded array on this stream's device."""

    def aligned(self, array: Array) -> Array:
        """Returns a contiguous array of either side, or a copy that frameworks can take over."""

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        """Returns the arrays on the host, complete."""

    def stack_on_host(self, column: Sequence[Array]) -> np.ndarray:
        """Returns the arrays as one zero-padded array on the host, complete."""


class Cpu:
    """The host, which is its own stream context: nothing needs to be copied."""

    device = "cpu"
    parallelism = most_calls = min(parallel.cores(), 4)  # each kernel spreads over threads too

    def memory_budget(self) -> int:
        return _MOST_POOLED_BYTES

    def run(self, job: Callable[[StreamContext], Result]) -> Result:
        return job(self)

    def host_pool(self) -> pinned.PinnedPool:
        return pinned.ordinary_pool()

    def on_thread(self) -> AbstractContextManager[None]:
        return contextlib.nullcontext()

    def bind_thread(self) -> None:
        pass

    def defer(self, wanted: bool) -> None:
        pass

    def upload(self, array: Array) -> Array:
        return array

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        return [np.asarray(array) for array in arrays]

    def window(self, array: Array, region: tuple[slice, ...]) -> Array:
        return array[region]

    def keep(self, array: np.ndarray) -> Array:
        return np.array(array)

    def lasting(self, size: int) -> Array:
        return np.empty(size, np.uint8)

    def hold(self, owners: Any) -> None:
        pass

    def gather(self, rows: Sequence[Array]) -> Array:
        return self.stack_on_host(rows)

    def aligned(self, array: Array) -> Array:
        if array.dtype.hasobject or not driver.address(array) % pinned.ALIGNMENT:
            return array
        return stack_rows([array])[0]

    def stack_on_host(self, column: Sequence[Array]) -> np.ndarray:
        return stack_rows(column)


def stack_rows(rows: Sequence[np.ndarray], fill: Any = 0) -> np.ndarray:
    """Returns host arrays as a new one, with each axis padded at its end to the largest."""
    shape, dtype = _stacked_shape(rows), rows[0].dtype
    if dtype.hasobject:
        return _fill(np.empty(shape, dtype), rows, b"")
    stack = pinned.aligned_for_host(shape, dtype)
    are_lists = len(shape) > 1 and all(row.shape[1:] == shape[2:] for row in rows)
    if fill or not (are_lists and stack.size):
        return _fill(stack, rows, fill)
    # NumPy would give up the GIL for each row, and then wait for it.
    if stack.nbytes <= _FEW_BYTES:
        size, flat = stack[0].nbytes, stack.reshape(-1).view(np.uint8)
        flat.data[:] = b"".join(row.tobytes().ljust(size, b"\0") for row in rows)
    elif all(row.flags.c_contiguous and row.dtype == dtype for row in rows):
        copy_rows(np.array([(driver.address(row), row.nbytes) for row in rows]), stack)
    else:
        _fill(stack, rows)
    return stack


def copy_rows(sources: np.ndarray, stack: np.ndarray) -> None:
    """Fills a contiguous array from [rows, 2] addresses and numbers of bytes, and then with 0."""
    _copy_rows(sources, stack.reshape(len(stack), -1).view(np.uint8))


@cpu_kernel
def _copy_rows(sources: np.ndarray, targets: np.ndarray) -> None:
    for i in range(len(sources)):
        commands.memmove(np.int64(targets[i].ctypes.data), sources[i, 0], sources[i, 1])
        targets[i, sources[i, 1] :] = 0


def _stacked_shape(arrays: Sequence[Array]) -> tuple[int, ...]:
    return (len(arrays), *map(max, zip(*(array.shape for array in arrays), strict=True)))


def _fill(stack: Array, arrays: Sequence[Array], fill: Any = 0) -> Array:
    for index, array in enumerate(arrays):
        if array.shape[1:] != stack.shape[2:]:
            stack[index] = fill
        elif array.ndim and len(array) < stack.shape[1]:
            stack[index, len(array) :] = fill
        stack[(index, *map(slice, array.shape), ...)] = array
    return stack


class _GpuStream:
    """Each call has a stream to itself, so that its copies overlap another's kernels."""

    device = "cuda"

    def __init__(self, cupy: Any, shared: gpu_memory.Pool) -> None:
        self._cupy, self._shared = cupy, shared
        self._stream = cupy.cuda.Stream(non_blocking=True)
        self._in_flight: list[Array] = []  # buffers that the stream may still be using
        self._held: list[Any] = []  # likewise, until the job ends
        self.memory = cupy.cuda.MemoryPool()
        # Of the running job, unless it runs without deferring:
        self._command_queue: driver.CommandQueue | None = None
        self._scope: gpu_memory.Scope | None = None

    def run(self, job: Callable[[StreamContext], Result], *, least_memory: bool = False) -> Result:
        """With least_memory, it defers no work and rounds no size up."""
        with self._stream, self._cupy.cuda.using_allocator(self._allocate):
            # After bad data, the job is repeated without deferring, so that its step can raise.
            with contextlib.suppress(driver.FlagWasSet):
                if not least_memory:
                    return self._attempt(job, driver.CommandQueue(self._stream.ptr, self._malloc))
            return self._attempt(job, None)

    def _attempt(
        self, job: Callable[[StreamContext], Result], command_queue: driver.CommandQueue | None
    ) -> Result:
        self._command_queue = command_queue
        self._scope = scope = gpu_memory.Scope(self._shared) if command_queue else None
        outer = driver.deferring.set(None)
        try:
            result = job(self)
            self.defer(False)
            return result
        finally:
            driver.deferring.set(None)
            self._wait()  # since another stream may take this one's buffers
            self._held.clear()
            driver.deferring.reset(outer)
            self._command_queue = self._scope = None
            if scope:
                scope.close()
            if self._shared.held_bytes > self._shared.limit:
                self._shared.release(self._shared.unused_bytes() - self._shared.limit)
            if self.memory.free_bytes() > self._shared.limit // _OWN_POOL_SHARE:
                self.memory.free_all_blocks()

    def _allocate(self, size: int) -> Any:
        """CuPy is about to compute something, so what it may read must be queued first."""
        if self._command_queue:
            self._command_queue.submit()
        return self._malloc(size)

    def _malloc(self, size: int) -> Any:
        """A user's step may switch to another stream, for which CuPy's pool has its own lists."""
        is_shared = size >= _WORTH_SHARING and self._cupy.cuda.get_current_stream() == self._stream
        if is_shared and self._scope:
            return self._scope.lend(size).pointer()
        return self.memory.malloc(size)

    def defer(self, wanted: bool) -> None:
        if not wanted and self._command_queue and self._command_queue.held:
            self._command_queue.finish()
        driver.deferring.set(self._command_queue if wanted else None)

    def upload(self, array: Array) -> Array:
        if isinstance(array, self._cupy.ndarray):
            return array if array.flags.c_contiguous else self._cupy.ascontiguousarray(array)
        result = driver.empty(array.shape, array.dtype)
        self._copy(result, array)
        return result

    def lasting(self, size: int) -> Array:
        cuda = self._cupy.cuda
        with explaining_memory():
            return self._cupy.ndarray(size, np.uint8, cuda.MemoryPointer(cuda.Memory(size), 0))

    def hold(self, owners: Any) -> None:
        self._held.append(owners)

    def window(self, array: Array, region: tuple[slice, ...]) -> Array:
        if not isinstance(array, np.ndarray):
            return self.upload(array)[region]
        slab = array[region[0]]
        if pinned.POOL.holds(array) and slab.nbytes < _WORTH_GATHERING * array[region].nbytes:
            return self.upload(slab)[(slice(None), *region[1:])]
        return self.upload(array[region])

    def keep(self, array: np.ndarray) -> Array:
        kept = self._cupy.ndarray(array.shape, array.dtype, self.lasting(array.nbytes).data)
        self._copy(kept, array)
        self.download([])
        return kept

    def gather(self, rows: Sequence[Array]) -> Array:
        stack = driver.empty(_stacked_shape(rows), rows[0].dtype)
        if any(row.shape != stack.shape[1:] for row in rows):
            if all(isinstance(row, np.ndarray) for row in rows):
                self._copy(stack, self.stack_on_host(rows))
                return stack
            with self._not_deferring():
                return _fill(stack, [self.upload(row) for row in rows])
        if stack.nbytes < _FEW_BYTES and all(isinstance(row, np.ndarray) for row in rows):
            self._copy(stack, np.array(rows))
            return stack
        for index, row in enumerate(rows):
            self._copy(stack[index], row)
        return stack

    def aligned(self, array: Array) -> Array:
        if isinstance(array, np.ndarray):
            return Cpu().aligned(array)
        return self.gather([array])[0] if array.data.ptr % ALIGNMENT else array

    @contextlib.contextmanager
    def _not_deferring(self) -> Iterator[None]:
        """For CuPy's in-place operations, which allocate nothing and so submit no queue."""
        was_deferring = driver.deferring.get() is not None
        self.defer(False)
        yield
        self.defer(was_deferring)

    def _copy(self, target: Array, source: Array) -> None:
        if not isinstance(source, np.ndarray):
            driver.copy(target, self.upload(source))
        elif source.flags.c_contiguous and pinned.POOL.holds(source):
            driver.upload(target, source)
        else:
            self._in_flight.append(staging.start_upload(target, source))
        self._in_flight.append(source)

    def download(self, arrays: Sequence[Array]) -> list[np.ndarray]:
        # The copies may be deferred even if the step's work is not, since this ends in a wait.
        mode = driver.deferring.set(self._command_queue)
        results = [self._start_download(array) for array in arrays]
        self._wait()  # TensorFlow cannot wait on our stream
        driver.deferring.reset(mode)
        return results

    def stack_on_host(self, column: Sequence[Array]) -> np.ndarray:
        if not all(isinstance(array, np.ndarray) for array in column):
            column = self.download(column)
        return _fill(pinned.POOL.empty(_stacked_shape(column), column[0].dtype), column)

    def _start_download(self, array: Array) -> np.ndarray:
        if isinstance(array, np.ndarray | np.generic):
            return np.asarray(array)
        if not (isinstance(array, self._cupy.ndarray) and array.flags.c_contiguous):
            array = self._cupy.asarray(array, order="C")
        result = pinned.POOL.empty(array.shape, array.dtype)
        self._in_flight += [array, result]
        driver.download(result, array)
        return result

    def _wait(self) -> None:
        driver.wait()
        self._in_flight.clear()


class Gpu:
    """The streams of one GPU, shared by every pipeline in the process."""

    parallelism = 3  # of calls for single examples; more only queue for the GIL
    most_calls = 6  # for batches, whose compiled parts run without the GIL

    def __init__(self, index: int) -> None:
        import cupy

        self._cupy = cupy
        self.index = index
        self._idle: queue.LifoQueue[_GpuStream] = queue.LifoQueue()
        self._exclusive = threading.Lock()
        with use_gpu(index), explaining_memory():
            self.memory = gpu_memory.Pool(cupy.cuda.Memory, _MOST_POOLED_BYTES)
            self.streams = [_GpuStream(cupy, self.memory) for _ in range(self.most_calls)]
        for stream in self.streams:
            self._idle.put(stream)
        self.memory_budget()

    def memory_budget(self) -> int:
        """Sets and returns what the pool may hold: half of what others leave on the card.

        A model may take its memory later, so pipelines ask again from time to time.
        """
        with use_gpu(self.index):
            free, total = self._cupy.cuda.runtime.memGetInfo()
        self.memory.limit = min(
            _MOST_POOLED_BYTES, total // 4, (free + self.memory.held_bytes) // 2
        )
        return self.memory.limit

    def host_pool(self) -> pinned.PinnedPool:
        return pinned.POOL

    def bind_thread(self) -> None:
        """For a thread of our own: to allocate page-locked memory, it would otherwise use GPU 0."""
        make_current(self.index)

    @contextlib.contextmanager
    def on_thread(self) -> Iterator[None]:
        """Makes the GPU current, for a thread that may allocate at any time."""
        with use_gpu(self.index), commands.beside_captures():
            yield

    def run(self, job: Callable[[StreamContext], Result]) -> Result:
        with self.on_thread():
            with self._exclusive:
                stream = self._idle.get()
            try:
                return stream.run(job)
            except Exception as error:
                # That is retried below, once the traceback has let go of the failed call's arrays.
                if not (isinstance(error, OutOfMemoryError) or is_out_of_memory(error)):
                    raise
            finally:
                self._idle.put(stream)
            return self._run_exclusively(job)

    def _run_exclusively(self, job: Callable[[StreamContext], Result]) -> Result:
        """Runs with all the memory that the other streams were holding."""
        with self._exclusive, explaining_memory():
            for _ in self.streams:
                self._idle.get().memory.free_all_blocks()
            self.memory.release()
            try:
                return self.streams[0].run(job, least_memory=True)
            finally:
                for stream in self.streams:
                    self._idle.put(stream)


Executor = Cpu | Gpu


@functools.cache
def gpu(index: int) -> Gpu:
    return Gpu(index)
