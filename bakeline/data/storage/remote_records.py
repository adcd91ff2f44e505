"""Fetches records at URLs: many at once, neighbours together, and before they are needed."""

import contextlib
import contextvars
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from bakeline.data.storage import files

_REQUEST_BYTES = 2 << 20  # Several connections are faster than one.
_THREADS_AHEAD, _THREADS_NOW = 96, 32  # for all datasets together; each may hold a socket
_MOST_KEPT_OPEN = 64
_SECONDS_BETWEEN_LOOKS = 0.1

given_up = contextvars.ContextVar[threading.Event | None]("given_up", default=None)
"""Once set, it ends this thread's wait for a request, which may be retried for minutes."""

_opening = threading.Lock()


class _Request:
    """For some bytes of one file. If it is dropped before its turn, it is never made."""

    done: Future[Any]

    def __init__(self, read: files.RangeReader, start: int, stop: int) -> None:
        self.read, self.start, self.stop = read, start, stop

    def result(self) -> np.ndarray:
        while not self.done.done():
            if (event := given_up.get()) and event.is_set():
                raise futures.CancelledError
            with contextlib.suppress(futures.TimeoutError):
                self.done.exception(_SECONDS_BETWEEN_LOOKS)
        return self.done.result()


def _make(reference: "weakref.ref[_Request]") -> Any:
    request = reference()
    return request and np.frombuffer(request.read(request.start, request.stop), np.uint8)


class Fetch:
    """One record, on its way or here. Its bytes are kept while something refers to it."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop, self.requests = start, stop, list[_Request]()

    def has_failed(self) -> bool:
        return any(each.done.done() and each.done.exception() for each in self.requests)

    def copy_to(self, target: np.ndarray) -> int:
        """Waits for the bytes, and returns how many there were. Raises OSError."""
        count = 0
        for each in self.requests:
            part = each.result()[max(self.start - each.start, 0) : self.stop - each.start]
            target[count : count + len(part)] = part
            count += len(part)
        return count


class RemoteRecords:
    """Threads may share it."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths, self._token = paths, object()
        self._fetches = weakref.WeakValueDictionary[tuple[int, int, int], Fetch]()
        weakref.finalize(self, _kept_reader.cache_clear)

    def fetch(self, ranges: Sequence[tuple[int, int, int]], *, is_ahead: bool) -> list[Fetch]:
        """Starts on each (file, start, stop) that is not on its way already, in their order."""
        fetches, new = {}, {}
        for key in dict.fromkeys(ranges):
            fetch = self._fetches.get(key)
            if fetch is None or fetch.has_failed():
                fetch = new[key] = Fetch(*key[1:])
            fetches[key] = fetch
        for file, keys in itertools.groupby(sorted(new), lambda key: key[0]):
            read = functools.partial(_read, self._token, self._paths[file])
            _add_requests([new[key] for key in keys], read)
        pool = _pool(_THREADS_AHEAD if is_ahead else _THREADS_NOW)
        for request in dict.fromkeys(each for fetch in new.values() for each in fetch.requests):
            request.done = pool.submit(_make, weakref.ref(request))
        self._fetches.update(new)
        return [fetches[key] for key in ranges]


def _add_requests(fetches: Sequence[Fetch], read: files.RangeReader) -> None:
    """Takes those of one file, in its order. Nothing between two records is fetched."""
    last = None
    for fetch in fetches:
        if last and last.stop == fetch.start and fetch.stop - last.start <= _REQUEST_BYTES:
            last.stop = fetch.stop
            fetch.requests.append(last)
            continue
        for start in range(fetch.start, fetch.stop, _REQUEST_BYTES):
            last = _Request(read, start, min(start + _REQUEST_BYTES, fetch.stop))
            fetch.requests.append(last)


def _read(token: object, path: str, start: int, stop: int) -> Any:
    with _opening:  # or many threads would open one file
        read = _kept_reader(token, path)
    return read(start, stop)


@functools.lru_cache(_MOST_KEPT_OPEN)
def _kept_reader(token: object, path: str) -> files.RangeReader:
    """The token keeps a new dataset from an open file that has since been replaced."""
    return files.range_reader(path)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """What is needed now has threads of its own, or it would wait behind what is needed later."""
    return ThreadPoolExecutor(threads, "bakeline-fetch")


if hasattr(os, "register_at_fork"):  # A forked child has none of its parent's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_kept_reader.cache_clear)
