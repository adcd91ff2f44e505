"""The rules by which a pool of buffers, on the host or on a GPU, reuses them and grows.

Buffers are never split, since one small array would then tie up a large buffer.
"""

import collections
import contextlib
import contextvars
import functools
import math
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from bakeline.kernels.runtime.loans import Loans

FreeLists = collections.defaultdict[int, collections.deque[Any]]  # unused buffers, by capacity

_USUAL_TIMES, _MOST_TIMES = 2, 8  # that a buffer may be too large. Its user may keep it for good.
_WORTH_WAITING = 4 << 20  # bytes
_EARLY, _LATE = 0.1, 0.9  # of a thread's patience

reclaim = contextvars.ContextVar[Callable[[], None]]("reclaim", default=lambda: None)
"""What this thread does while it waits for a buffer, to free some that are only held back."""


class Pool:
    """Threads may share it.

    Attributes:
        held_bytes: of all its buffers, in use or not.
        limit: it grows past this many bytes only for buffers that are all in use at once.
        loans: of a buffer, and of the scope that it returns to, or None for the pool itself.
    """

    def __init__(self, allocate: Callable[[int], Any], limit: int) -> None:
        self._allocate = allocate  # bytes -> an object of that `size`, which frees itself
        self.unused, self.held_bytes, self.limit = FreeLists(collections.deque), 0, limit
        self._resizing, self.sorting, self.loans = threading.RLock(), threading.Lock(), Loans()
        self._patience, self._waiting = Patience(), set[int]()
        self._largest = self._peak = 0  # the most bytes that one buffer has had, and that all have

    def collect(self) -> None:
        with self.sorting:
            for buffer, scope in self.loans.returned():
                (scope or self).unused[buffer.size].append(buffer)

    def take(self, capacity: int) -> Any:
        """A buffer of at least that capacity. Call `collect` first."""
        is_full = self.held_bytes + capacity > self.limit
        if buffer := reuse(self.unused, capacity, _MOST_TIMES if is_full else _USUAL_TIMES):
            return buffer
        self._waiting.add(thread := threading.get_ident())
        try:
            buffer = self._awaited(capacity) if capacity >= _WORTH_WAITING else None
        finally:
            self._waiting.discard(thread)
        return buffer or self._added(capacity)

    def _awaited(self, capacity: int) -> Any:
        """One that comes back, or that is traded for unused ones of other sizes; or None.

        Threads that wait together may hold what the others want, so they trade early. A lone one
        mostly waits for a consumer that has paused, after which the other sizes are wanted again.
        """
        for spent in self._patience.tries():
            reclaim.get()()
            self.collect()
            if buffer := reuse(self.unused, capacity, _MOST_TIMES):
                return buffer
            if spent >= (_EARLY if len(self._waiting) > 1 else _LATE) or capacity > self._largest:
                with self._resizing:
                    if (excess := self.held_bytes + capacity - self._peak) <= self.unused_bytes():
                        self.release(excess, largest_first=True)
                        return self._added(capacity)
        return None

    def _added(self, capacity: int) -> Any:
        with self._resizing:
            self.release(self.held_bytes + capacity - self.limit)
            try:
                buffer = self._new(capacity)
            except RuntimeError:  # CUDA's errors
                self.release()
                buffer = self._new(capacity)
            self.held_bytes += capacity
            self._peak = max(self._peak, self.held_bytes)
            self._largest = max(self._largest, capacity)
        return buffer

    def _new(self, capacity: int) -> Any:
        return self._allocate(capacity)

    def unused_bytes(self) -> int:
        self.collect()
        return sum(capacity * len(buffers) for capacity, buffers in self.unused.copy().items())

    def release(self, size: float = math.inf, *, largest_first: bool = False) -> None:
        """Frees so many bytes of unused buffers."""
        self.collect()
        with self._resizing:
            for capacity, buffers in sorted(self.unused.copy().items(), reverse=largest_first):
                with contextlib.suppress(IndexError):
                    while size > 0:
                        buffers.pop()
                        size, self.held_bytes = size - capacity, self.held_bytes - capacity


class Patience:
    """How long a thread waits for another's buffer before the pool grows.

    Chance brings ever higher peaks of demand, which pass in moments. So a pool grows freely at
    first, and then waits such peaks out, for a small share of the time. If that is too little, the
    work has changed, and it starts anew.
    """

    GROWING, LONGEST, SHARE = 60, 1, 0.05  # seconds, seconds, and of the time

    def __init__(self) -> None:
        self._growing_until, self._saving_since = math.inf, -math.inf

    def tries(self) -> Iterator[float]:
        """Sleeps between its items, the share that is spent. The main thread never waits."""
        if threading.current_thread() is threading.main_thread():
            return
        now = time.monotonic()
        self._growing_until = min(self._growing_until, now + self.GROWING)
        since = max(self._saving_since, now - self.LONGEST / self.SHARE)
        end = now + (now - since) * self.SHARE
        while self._growing_until <= (later := time.monotonic()):
            if later >= end:
                self._growing_until = later + self.GROWING
                return
            self._saving_since = max(self._saving_since, since + (later - now) / self.SHARE)
            yield (later - now) / (end - now)
            time.sleep(0.001)


@functools.lru_cache(maxsize=1024)
def capacity_for(size: int) -> int:
    """Rounds up by at most a quarter, so that similar sizes share buffers."""
    unit = max(1 << 16, 1 << max(size.bit_length() - 3, 0))
    return max(-(-size // unit), 1) * unit


def reuse(unused: FreeLists, capacity: int, times: int = _USUAL_TIMES) -> Any:
    """Takes the smallest buffer that fits, up to so many times the capacity; or None."""
    for size in _capacities(capacity, times * capacity):
        if unused.get(size):
            with contextlib.suppress(IndexError):
                return unused[size].pop()
    return None


@functools.lru_cache(maxsize=1024)
def _capacities(least: int, most: int) -> tuple[int, ...]:
    return (least, *_capacities(capacity_for(least + 1), most)) if least <= most else ()
