"""A bounded pool of page-locked host buffers, which the GPU copies to and from at full speed."""

import collections
import contextlib
import contextvars
import functools
import math
import mmap
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bakeline.kernels.runtime import commands, threads
from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.driver import address
from bakeline.kernels.runtime.loans import Loans

ALIGNMENT = 64  # TensorFlow's ops abort the process on a tensor that is aligned to less.

_MOST_BYTES = 6 << 30  # more than one iterator of the batch engine has in work
_WORTH_POOLING = 1 << 18
_PORTABLE = 1  # Page-locked for every GPU.


class PinnedPool:
    """Hands out buffers as arrays. One is reused once its last view, or tensor, is gone.

    A consumer may keep results for good, as Dataset.cache does. Past the limit the pool therefore
    hands out ordinary memory, which is slower to copy to but cannot starve the machine.
    """

    def __init__(self, allocate: Callable[[int], Any], limit: int) -> None:
        self._allocate = allocate  # bytes -> an object with the buffer protocol, or None
        self._limit = limit
        self._lock = threading.Lock()
        self._free: dict[int, collections.deque[Any]] = {}
        self._blocks: dict[int, int] = {}  # each one's capacity, by its id
        self._loans, self.total_bytes = Loans(), 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        size = math.prod(shape) * dtype.itemsize
        block = self._take(capacity_for(size))
        if block is None:
            return aligned_empty(shape, dtype)
        self._loans.lend(block, array := np.ndarray(shape, dtype, block))  # which views keep alive
        return array

    def holds(self, array: np.ndarray) -> bool:
        """Whether an array is a view of one of this pool's buffers."""
        base: Any = array
        while isinstance(base, np.ndarray | memoryview) and id(base) not in self._blocks:
            base = base.base if isinstance(base, np.ndarray) else base.obj
        return id(base) in self._blocks

    def _take(self, capacity: int) -> Any:
        with self._lock:
            for block in self._loans.returned():
                self._free[self._blocks[id(block)]].append(block)
            if (block := reuse(self._free, capacity)) is not None:
                return block
            for other, blocks in self._free.items():
                while blocks and self.total_bytes + capacity > self._limit:
                    del self._blocks[id(blocks.pop())]
                    self.total_bytes -= other
            if self.total_bytes + capacity > self._limit:
                return None
            block = self._allocate(capacity)
            if block is not None:
                self.total_bytes += capacity
                self._blocks[id(block)] = capacity
                self._free.setdefault(capacity, collections.deque())
            return block


@functools.lru_cache(maxsize=1024)
def capacity_for(size: int) -> int:
    """Rounds up by at most a quarter, so that similar sizes share buffers."""
    unit = max(1 << 16, 1 << max(size.bit_length() - 3, 0))
    return max(-(-size // unit), 1) * unit


def reuse(unused: Mapping[int, collections.deque[Any]], capacity: int, largest: int = 0) -> Any:
    """Takes the smallest buffer that fits, up to twice the capacity or up to largest; or None."""
    for size in _capacities(capacity, max(2 * capacity, largest)):
        if unused.get(size):
            with contextlib.suppress(IndexError):
                return unused[size].pop()
    return None


@functools.lru_cache(maxsize=1024)
def _capacities(least: int, most: int) -> tuple[int, ...]:
    return (least, *_capacities(capacity_for(least + 1), most)) if least <= most else ()


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, make: Any = np.empty) -> np.ndarray:
    """An array whose memory a tensor can take over. make may be np.zeros, which touches no page."""
    size = math.prod(shape) * dtype.itemsize
    block = make(size + ALIGNMENT, np.uint8)
    start = -address(block) % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def _page_locked(size: int) -> Any:
    cuda = import_cupy().cuda
    try:
        with commands.beside_captures():  # A kernel's helper threads get here too.
            return cuda.PinnedMemoryPointer(cuda.PinnedMemory(size, _PORTABLE), 0)
    except cuda.runtime.CUDARuntimeError:
        return None


POOL = PinnedPool(_page_locked, _MOST_BYTES)
"""The process's one pool of page-locked memory. It allocates nothing until it is asked."""

host_pool: contextvars.ContextVar[PinnedPool | None] = contextvars.ContextVar("pool", default=None)
"""Where this thread's CPU kernels get their results. Fresh memory costs page faults."""


def ordinary_pool() -> PinnedPool:
    """A pool of memory that is not page-locked, which is freed with the pool and its arrays."""
    return PinnedPool(lambda size: mmap.mmap(-1, size, access=mmap.ACCESS_COPY), _MOST_BYTES)


def aligned_for_host(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Like host_empty, but aligned even without a pool."""
    return (host_empty if host_pool.get() else aligned_empty)(shape, dtype)


def host_empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    if (pool := host_pool.get()) is None:
        return np.empty(shape, dtype)
    is_large = math.prod(shape) * dtype.itemsize >= _WORTH_POOLING
    return pool.empty(shape, dtype) if is_large else aligned_empty(shape, dtype)


def map_on_cores(function: Callable[[Any], Any], items: Sequence[Any] | np.ndarray) -> list[Any]:
    """For a function that spends its time without the GIL. It gets this thread's pool."""
    results: list[Any] = [None] * len(items)
    pool = host_pool.get()

    def work(start: int, stop: int) -> None:
        host_pool.set(pool)
        results[start:stop] = map(function, items[start:stop])

    threads.split(work, len(items), elements=1 << 62)
    return results
