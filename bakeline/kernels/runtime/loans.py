"""Tells when a buffer's user is gone, without running any Python code at that moment.

A finalizer runs on whichever thread drops the last reference, which is mostly the training loop's.
Python discards a KeyboardInterrupt that arrives inside one, so Ctrl-C would be lost.
"""

import collections
import weakref
from collections.abc import Iterator
from typing import Any


class Loans:
    """Threads may share it."""

    def __init__(self) -> None:
        self._ended: collections.deque[Any] = collections.deque()
        self._items: dict[int, tuple[Any, Any]] = {}

    def lend(self, item: Any, borrower: object) -> None:
        """Holds item for as long as borrower lives."""
        reference = weakref.ref(borrower, self._ended.append)
        self._items[id(reference)] = reference, item

    def returned(self) -> Iterator[Any]:
        """Each item once."""
        while self._ended:
            try:
                reference = self._ended.popleft()
            except IndexError:
                return
            yield self._items.pop(id(reference))[1]
