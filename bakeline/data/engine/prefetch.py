"""Maps a function over items on threads of its own, in order, and a bounded way ahead."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

_END = object()
_JOIN_SECONDS = 10


class Prefetcher:
    """The threads take the items too, so prefetchers can be chained. Call `stop` to end them.

    Results that wait or are in work take about most_bytes, going by the size of the recent ones.
    The first runs alone. It may be unusually small, so each result at most doubles their number.
    """

    def __init__(
        self,
        function: Callable[[Any], Any],
        items: Iterator[Any],
        *,
        threads: int,
        waiting: int,
        most_bytes: Callable[[], int],
        context: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        self._function, self._items, self._context = function, items, context
        self._most_ahead, self._most_bytes = threads + waiting, most_bytes
        self._ahead, self._recent_bytes = 1, 0
        self._started = self._delivered = 0
        self._results: dict[int, Any] = {}
        self.is_stopped = self._is_exhausted = False
        self._changed, self._taking = threading.Condition(), threading.Lock()
        self._threads = [
            threading.Thread(target=self._work, name="bakeline-batch", daemon=True)
            for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> "Prefetcher":
        return self

    def __next__(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self.is_stopped or self._delivered in self._results)
            if self.is_stopped or self._results[self._delivered] is _END:
                raise StopIteration
            result = self._results.pop(self._delivered)
            self._delivered += 1
            self._changed.notify_all()
        if isinstance(result, BaseException):
            raise result
        return result

    def stop(self) -> None:
        with self._changed:
            self.is_stopped = True
            self._changed.notify_all()

    def join(self) -> None:
        """Waits for stopped threads, but not for good: a collector may call it under any lock."""
        if not is_own_thread():
            for thread in self._threads:
                thread.join(_JOIN_SECONDS)
        self._results.clear()
        self._items = iter(())  # A generator holds what it was working on.

    def _work(self) -> None:
        with self._context():
            while self._work_on_one():
                pass

    def _work_on_one(self) -> bool:
        with self._taking:
            with self._changed:
                self._changed.wait_for(self._may_start)
                if self.is_stopped or self._is_exhausted:
                    return False
                number, self._started = self._started, self._started + 1
            try:
                item = next(self._items, _END)
            except BaseException as error:
                item = error
            if item is _END or isinstance(item, BaseException):
                self._is_exhausted = True
                self._store(number, item)
                return False
        try:
            result = self._function(item)
            self._recent_bytes = max(result.nbytes, self._recent_bytes * 7 // 8)
            fitting = self._most_bytes() // (self._recent_bytes + 1)
            self._ahead = max(1, min(self._most_ahead, fitting, 2 * self._ahead))
        except BaseException as error:
            result = error
        self._store(number, result)
        return True

    def _may_start(self) -> bool:
        has_room = self._started - self._delivered < self._ahead
        return has_room or self.is_stopped or self._is_exhausted

    def _store(self, number: int, result: Any) -> None:
        with self._changed:
            self._results[number] = result
            self._changed.notify_all()


def is_own_thread() -> bool:
    """Whether the calling thread works for some iterator, and so must not wait for one."""
    return threading.current_thread().name.startswith("bakeline")
