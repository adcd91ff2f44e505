"""A bounded pool of page-locked host buffers, which the GPU copies to and from at full speed."""

import contextvars
import dataclasses
import math
import mmap
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.kernels.runtime import commands, pools, threads
from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.driver import address

ALIGNMENT = 64  # TensorFlow's ops abort the process on a tensor that is aligned to less.

_MOST_BYTES = 6 << 30  # more than one iterator of the batch engine has in work
_WORTH_POOLING = 1 << 18
_PORTABLE = 1  # Page-locked for every GPU.


@dataclasses.dataclass
class _Block:
    memory: Any
    size: int


class PinnedPool(pools.Pool):
    """Hands out buffers as arrays. One is reused once its last view, or tensor, is gone.

    A consumer may keep results for good, as Dataset.cache does. Past the limit the pool therefore
    hands out ordinary memory, which is slower to copy to but cannot starve the machine.
    """

    def __init__(self, allocate: Callable[[int], Any], limit: int) -> None:
        super().__init__(allocate, limit)  # which gives an object with the buffer protocol
        self._ids: set[int] = set()  # of its blocks' memory

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        self.collect()
        try:
            block = self.take(pools.capacity_for(math.prod(shape) * dtype.itemsize))
        except RuntimeError:
            return aligned_empty(shape, dtype)
        array = np.ndarray(shape, dtype, block.memory)
        self.loans.lend((block, None), array)  # which views keep alive
        return array

    def holds(self, array: np.ndarray) -> bool:
        """Whether an array is a view of one of this pool's buffers."""
        base: Any = array
        while isinstance(base, np.ndarray | memoryview) and id(base) not in self._ids:
            base = base.base if isinstance(base, np.ndarray) else base.obj
        return id(base) in self._ids

    def _new(self, capacity: int) -> _Block:
        if self.held_bytes + capacity > self.limit:
            raise RuntimeError("The pool is full.")
        block = _Block(self._allocate(capacity), capacity)
        self._ids.add(id(block.memory))
        weakref.finalize(block, self._ids.discard, id(block.memory))
        return block


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype, make: Any = np.empty) -> np.ndarray:
    """An array whose memory a tensor can take over. make may be np.zeros, which touches no page."""
    size = math.prod(shape) * dtype.itemsize
    block = make(size + ALIGNMENT, np.uint8)
    start = -address(block) % ALIGNMENT
    return block[start : start + size].view(dtype).reshape(shape)


def _page_locked(size: int) -> Any:
    cuda = import_cupy().cuda
    with commands.beside_captures():  # A kernel's helper threads get here too.
        return cuda.PinnedMemoryPointer(cuda.PinnedMemory(size, _PORTABLE), 0)


class _PageLockedPool(PinnedPool):
    def release(self, size: float = math.inf, *, largest_first: bool = False) -> None:
        with commands.beside_captures():
            super().release(size, largest_first=largest_first)


POOL: PinnedPool = _PageLockedPool(_page_locked, _MOST_BYTES)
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
