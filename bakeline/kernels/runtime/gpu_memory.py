"""One pool of large buffers for all of a GPU's streams.

A result outlives the call that made it, and the next call may run on any stream. With a pool for
each stream, every one would grow to hold all the results that can wait. Buffers are never split,
since one small array would then tie up a large buffer.
"""

import collections
import contextlib
from collections.abc import Callable
from typing import Any

from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.pinned import capacity_for

_Shelves = collections.defaultdict[int, collections.deque[Any]]  # unused buffers, by capacity


class Loan:
    """Its buffer returns when it is collected, on any thread, so that takes no lock."""

    __slots__ = ("_home", "buffer")

    def __init__(self, buffer: Any, home: "Pool | Scope") -> None:
        self.buffer, self._home = buffer, home

    def pointer(self) -> Any:
        """A CuPy MemoryPointer, which keeps the loan alive."""
        cuda, buffer = import_cupy().cuda, self.buffer
        memory = cuda.UnownedMemory(buffer.ptr, buffer.size, self, buffer.device_id)
        return cuda.MemoryPointer(memory, 0)

    def __del__(self) -> None:
        self._home.unused[self.buffer.size].append(self.buffer)


class Pool:
    """Threads may share it. No stream may still be working on a buffer that returns here."""

    def __init__(self, allocate: Callable[[int], Any]) -> None:
        self._allocate = allocate  # bytes -> an object of that `size`, which frees itself
        self.unused = _Shelves(collections.deque)

    def lend(self, size: int) -> Loan:
        return Loan(self.take(size), self)

    def take(self, size: int) -> Any:
        if (buffer := _reuse(self.unused, size)) is not None:
            return buffer
        with contextlib.suppress(RuntimeError):  # CUDA's errors
            return self._allocate(capacity_for(size))
        self.release()
        return self._allocate(capacity_for(size))

    def unused_bytes(self) -> int:
        return sum(capacity * len(shelf) for capacity, shelf in self.unused.copy().items())

    def release(self) -> None:
        """Gives the unused buffers back to the driver."""
        for shelf in self.unused.copy().values():
            shelf.clear()


class Scope:
    """Lends to one call. Until `close`, only that call reuses them, in the order of its stream."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self.unused = pool, _Shelves(collections.deque)

    def lend(self, size: int) -> Loan:
        return Loan(_reuse(self.unused, size) or self._pool.take(size), self)

    def close(self) -> None:
        """The stream must be done."""
        own, self.unused = self.unused, self._pool.unused
        for capacity, shelf in own.copy().items():
            while shelf:
                self.unused[capacity].append(shelf.pop())


def _reuse(unused: _Shelves, size: int) -> Any:
    """The smallest buffer that fits, up to twice the usual capacity. None if there is none."""
    capacity = capacity_for(size)
    most = 2 * capacity
    while capacity <= most:
        if shelf := unused.get(capacity):
            with contextlib.suppress(IndexError):
                return shelf.pop()
        capacity = capacity_for(capacity + 1)
    return None
