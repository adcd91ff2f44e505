"""One pool of large buffers for all of a GPU's streams.

A result outlives the call that made it, and the next call may run on any stream. With a pool for
each stream, every one would grow to hold all the results that can wait.
"""

import collections
from typing import Any

from bakeline.kernels.runtime import pools
from bakeline.kernels.runtime.devices import import_cupy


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


class Pool(pools.Pool):
    """No stream may still be working on a buffer that returns here."""

    def lend(self, size: int, scope: "Scope | None" = None) -> PooledBuffer:
        self.collect()
        capacity = pools.capacity_for(size)
        buffer = (scope and pools.reuse(scope.unused, capacity)) or self.take(capacity)
        self.loans.lend((buffer, scope), lent := PooledBuffer(buffer))
        return lent


class Scope:
    """One call's buffers. Until `close`, only that call reuses them, in its stream's order."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self.unused = pool, pools.FreeLists(collections.deque)

    def lend(self, size: int) -> PooledBuffer:
        return self._pool.lend(size, self)

    def close(self) -> None:
        """Gives the unused buffers to the pool. The call's stream must be done."""
        with self._pool.sorting:
            own, self.unused = self.unused, self._pool.unused
        for capacity, buffers in own.copy().items():
            while buffers:
                self.unused[capacity].append(buffers.pop())
