"""One pool of large buffers for all of a GPU's streams.

A result outlives the call that made it, and the next call may run on any stream. With a pool for
each stream, every one would grow to hold all the results that can wait. Buffers are never split,
since one small array would then tie up a large buffer.
"""

import collections
import contextlib
import math
import threading
from collections.abc import Callable
from typing import Any

from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.loans import Loans
from bakeline.kernels.runtime.pinned import capacity_for, reuse

_FreeLists = collections.defaultdict[int, collections.deque[Any]]  # unused buffers, by capacity


class PooledBuffer:
    """Its buffer returns to the pool once it is collected."""

    __slots__ = ("__weakref__", "buffer")

    def __init__(self, buffer: Any) -> None:
        self.buffer = buffer

    def pointer(self) -> Any:
        """A CuPy MemoryPointer, which keeps this object alive."""
        cuda, buffer = import_cupy().cuda, self.buffer
        memory = cuda.UnownedMemory(buffer.ptr, buffer.size, self, buffer.device_id)
        return cuda.MemoryPointer(memory, 0)


class Pool:
    """Threads may share it. No stream may still be working on a buffer that returns here.

    Attributes:
        held_bytes: of all its buffers, in use or not.
        limit: it grows past this many bytes only for buffers that are all in use at once.
    """

    def __init__(self, allocate: Callable[[int], Any], limit: int) -> None:
        self._allocate = allocate  # bytes -> an object of that `size`, which frees itself
        self.unused, self.held_bytes, self.limit = _FreeLists(collections.deque), 0, limit
        self._resizing, self.sorting, self._loans = threading.RLock(), threading.Lock(), Loans()

    def lend(self, size: int, scope: "Scope | None" = None) -> PooledBuffer:
        self._collect()
        buffer = (scope and reuse(scope.unused, capacity_for(size))) or self._take(size)
        self._loans.lend((buffer, scope), lent := PooledBuffer(buffer))
        return lent

    def _collect(self) -> None:
        with self.sorting:
            for buffer, scope in self._loans.returned():
                (scope or self).unused[buffer.size].append(buffer)

    def _take(self, size: int) -> Any:
        capacity = capacity_for(size)
        is_full = self.held_bytes + capacity > self.limit
        largest = max(self.unused.copy(), default=0) if is_full else 0
        if (buffer := reuse(self.unused, capacity, largest)) is not None:
            return buffer
        with self._resizing:
            self.release(self.held_bytes + capacity - self.limit)
            try:
                buffer = self._allocate(capacity)
            except RuntimeError:  # CUDA's errors
                self.release()
                buffer = self._allocate(capacity)
            self.held_bytes += capacity
        return buffer

    def unused_bytes(self) -> int:
        self._collect()
        return sum(capacity * len(buffers) for capacity, buffers in self.unused.copy().items())

    def release(self, size: float = math.inf) -> None:
        """Gives so many bytes of unused buffers back to the driver, the smallest first."""
        self._collect()
        with self._resizing:
            for capacity, buffers in sorted(self.unused.copy().items()):
                with contextlib.suppress(IndexError):
                    while size > 0:
                        buffers.pop()
                        size, self.held_bytes = size - capacity, self.held_bytes - capacity


class Scope:
    """One call's buffers. Until `close`, only that call reuses them, in its stream's order."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self.unused = pool, _FreeLists(collections.deque)

    def lend(self, size: int) -> PooledBuffer:
        return self._pool.lend(size, self)

    def close(self) -> None:
        """Gives the unused buffers to the pool. The call's stream must be done."""
        with self._pool.sorting:
            own, self.unused = self.unused, self._pool.unused
        for capacity, buffers in own.copy().items():
            while buffers:
                self.unused[capacity].append(buffers.pop())
