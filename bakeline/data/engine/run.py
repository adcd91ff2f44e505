"""The threads of one iterator: positions -> prepare -> regroup into batches -> deliver."""

import collections
import contextlib
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from bakeline import parallel
from bakeline.data.core import drops
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.warning_log import Finding
from bakeline.data.engine import handover, prefetch
from bakeline.data.engine.batches import Batches
from bakeline.data.engine.chunk import Chunk, concatenate
from bakeline.data.engine.prefetch import Prefetcher
from bakeline.data.engine.program import Batch
from bakeline.data.engine.read_ahead import ReadAhead
from bakeline.data.engine.state import Position
from bakeline.data.order import stream
from bakeline.data.storage import remote_records
from bakeline.errors import DataError
from bakeline.kernels.runtime import pinned, pools, streams, threads

_PREPARED_CHUNKS, _DELIVERED_CHUNKS = 6, 6  # the bytes of so many of the largest may be in work
_CHUNKS_IN_BUDGET = 19  # a small or busy GPU gets smaller chunks
_MOST_THREADS, _THREADS_IF_SPREAD = 16, 4  # More would only wait for each other and the GIL.
_CHUNK_RECORDS = 16  # smaller batches are prepared several at a time
_BATCHES_IN_A_CALL = 4  # of kernel steps, whose Python costs as much for one as for several
_CHUNKS_IN_A_CALL = 2  # the bytes of so many are the most that such a call makes
_CHUNK_BYTES, _CHUNK_STORED_BYTES = 320 << 20, 32 << 20
_BYTES_FOR_A_CORE = 20 << 20  # of a chunk without a GPU, where a larger one is no quicker
_SECONDS_BETWEEN_LOOKS = 1.0


class _MeanSize:
    """Of a record, so far. No chunk is longer than this allows.

    Otherwise chance would now and then put several long chunks in work at once, and each such peak
    would enlarge the pools for good.
    """

    def __init__(self) -> None:
        self._totals = 0, 0

    def after(self, nbytes: int, records: int) -> int:
        nbytes, records = self._totals = self._totals[0] + nbytes, self._totals[1] + records
        return nbytes // records + 1


class Run:
    """The threads of one iterator, which hold no reference to it."""

    def __init__(self, batches: Batches, position: Position) -> None:
        self._batches, self._position, plan = batches, position, batches.plan
        most = _THREADS_IF_SPREAD if batches.program.spreads_work else _MOST_THREADS
        count = plan.threads or min(parallel.cores(), most)
        self._threads, self._cores = count, plan.threads or parallel.cores()
        self._helpers = ThreadPoolExecutor(
            self._cores, "bakeline-kernel", batches.program.executor.bind_thread
        )
        self._is_cpu = isinstance(batches.program.executor, streams.Cpu)
        self._share = threads.USUAL_SHARE if self._is_cpu else threads.LARGE_SHARE
        total = batches.examples_of_worker(position)
        self._wanted = None if total is None else max(total - position.given, 0)
        self._fit_chunks()
        self._bytes_each = _CHUNK_BYTES  # of a prepared record; the first chunk is one batch
        self._mean_prepared, self._mean_stored = _MeanSize(), _MeanSize()
        self._ready: collections.deque[Batch] = collections.deque()
        self._error: Exception | None = None  # what comes after those
        program, callers = batches.program, batches.program.deliver_threads
        if program.last.parts and self._batches_in_a_call(0) > 1:
            callers = program.executor.parallelism  # More would only hold more memory.
        self._pool = batches.program.executor.host_pool()
        self._given_up = threading.Event()
        self._prepared = Prefetcher(
            self._prepare,
            self._chunks(),
            threads=count,
            waiting=1,
            most_bytes=lambda: _PREPARED_CHUNKS * self._chunk_bytes,
            context=self._thread,
        )
        self._delivered = Prefetcher(
            functools.partial(program.deliver, size=batches.size),
            self._regrouped() if program.delivers_together else self._calls(),
            threads=min(callers, self._cores),
            waiting=max(plan.prefetch - 1, 1),  # Each thread holds a result too.
            most_bytes=lambda: _DELIVERED_CHUNKS * self._chunk_bytes,
            context=self._thread,
        )

    def next(self) -> Batch:
        while not self._ready:
            if self._error:
                raise self._error
            batches, _, self._error = next(self._delivered)
            self._ready += batches
        return self._ready.popleft()

    def stop(self) -> None:
        for prefetcher in (self._delivered, self._prepared):
            prefetcher.stop()
        self._given_up.set()
        for prefetcher in (self._delivered, self._prepared):
            prefetcher.join()
        self._helpers.shutdown(wait=not prefetch.is_own_thread(), cancel_futures=True)
        del self._pool, self._ready, self._error
        self._batches.source.release()

    def _fit_chunks(self) -> None:
        budget = self._batches.program.executor.memory_budget()
        self._chunk_bytes = min(_CHUNK_BYTES, budget // _CHUNKS_IN_BUDGET)
        self._wanted_bytes = min(
            self._chunk_bytes, _BYTES_FOR_A_CORE * self._cores if self._is_cpu else _CHUNK_BYTES
        )

    @contextlib.contextmanager
    def _thread(self) -> Iterator[None]:
        threads.own_pool.set(self._helpers)
        pinned.host_pool.set(self._pool)
        pools.reclaim.set(handover.reclaim)
        remote_records.given_up.set(self._given_up)
        threads.least_share.set(self._share)
        with self._batches.program.executor.on_thread():
            yield

    def _prepare(self, chunk: Chunk) -> Chunk:
        chunk.records = len(chunk)
        fitting = _PREPARED_CHUNKS * self._chunk_bytes // (self._bytes_each * len(chunk))
        is_first = self._bytes_each == _CHUNK_BYTES  # which runs alone
        are_cores_busy = min(fitting, self._threads) >= self._cores and not is_first
        threads.least_share.set(threads.NO_SHARING if are_cores_busy else self._share)
        chunk = self._batches.program.prepare(chunk)
        # What is needed only on the way may make a chunk twice as large, with fewer in work.
        nbytes = max(chunk.held_bytes, chunk.work_bytes // 2)
        mean = self._mean_prepared.after(nbytes, chunk.records)
        self._bytes_each = max(nbytes // chunk.records + 1, mean)
        return chunk

    def _chunks(self) -> Iterator[Chunk]:
        """Whole batches, as many at a time as is quickest and fits. That changes no value."""
        batches, position, size = self._batches, self._position, self._batches.size
        start, end, next_look = position.progress.taken, batches.records_of_worker(position), 0.0
        if self._wanted is not None:
            end = start + self._wanted if batches.format.keeps_all or not self._wanted else None
        end = stream.ENDLESS if end is None else end
        ahead = ReadAhead(batches, position, start, end)
        has_batched_step = any(
            isinstance(s, KernelStep) and s.sees_batches for s in batches.plan.steps
        )
        most = size if has_batched_step else batches.program.group or _CHUNK_RECORDS
        while start < end:
            if time.monotonic() >= next_look:
                batches.source.check_unchanged()
                self._fit_chunks()
                next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            count = max(min(most, self._wanted_bytes // self._bytes_each) // size, 1) * size
            chunk = batches.chunk(position, start, min(start + count, end))
            if count > size:
                stored = batches.source.sizes(*chunk.origins[:, 2:].T).cumsum()
                usual = _CHUNK_STORED_BYTES // self._mean_stored.after(int(stored[-1]), len(chunk))
                fitting = min(int(stored.searchsorted(_CHUNK_STORED_BYTES)), usual)
                if fitting < len(chunk):
                    chunk = chunk.take(range(min(max(fitting // size, 1) * size, len(chunk))))
            start += len(chunk)
            yield ahead.of(chunk)

    def _batches_in_a_call(self, prepared_bytes: int) -> int:
        """prepared_bytes are an example's."""
        each = max(self._batches.program.written_bytes / _CHUNKS_IN_A_CALL, prepared_bytes, 1)
        return max(min(int(self._wanted_bytes / each) // self._batches.size, _BATCHES_IN_A_CALL), 1)

    def _calls(self) -> Iterator[Chunk]:
        """Chunks of as many batches as kernel steps should take at once. That changes no value."""
        held: list[Chunk] = []
        try:
            for chunk in self._regrouped():
                count = self._batches.size * self._batches_in_a_call(self._bytes_each)
                held.append(chunk)
                if sum(map(len, held)) >= count:
                    pieces = list(concatenate(held).pieces(count))
                    held = [pieces.pop()] if len(pieces[-1]) < count else []
                    yield from pieces
        except Exception:
            yield from held  # The batches before an error are good.
            raise
        yield from held

    def _regrouped(self) -> Iterator[Chunk]:
        """Chunks of whole batches, whatever has been dropped or split, as they become ready."""
        batches, size, held = self._batches, self._batches.size, list[Chunk]()
        for chunk in self._examples():
            whole = concatenate([*held, chunk])
            full = len(whole) - len(whole) % size
            held = [whole.take(range(full, len(whole)))] if full < len(whole) else []
            if full:
                yield whole.take(range(full)) if held else whole
        if self._prepared.is_stopped:
            return
        batches.source.check_unchanged()
        if held and batches.plan.batching and batches.plan.batching.drop_remainder:
            batches.log.report(Finding(drops.REMAINDER, len(held[0])))
        else:
            yield from held

    def _examples(self) -> Iterator[Chunk]:
        """The prepared chunks that are not empty, less what comes before the start."""
        plan, done = self._batches.plan, self._position.progress
        to_pass, empty_in_a_row, wanted = self._position.to_pass, 0, self._wanted
        for chunk in self._prepared:
            error, dropped_by = chunk.error, chunk.dropped_by
            empty_in_a_row = 0 if len(chunk) else empty_in_a_row + chunk.records
            if to_pass or (len(chunk) and tuple(chunk.progress[0]) <= done):
                given = sum(tuple(each) <= done for each in chunk.progress.tolist())
                first = max(min(to_pass, len(chunk)), given)
                to_pass, chunk = max(to_pass - first, 0), chunk.take(range(first, len(chunk)))
            if wanted is not None and (wanted := wanted - len(chunk)) <= 0:
                yield chunk.take(range(len(chunk) + wanted)) if wanted else chunk
                return
            if len(chunk):
                yield chunk
            if error:
                raise error
            limit = drops.MOST_SKIPPED_IN_A_ROW
            if dropped_by != drops.ALL_BAD:
                limit = drops.MOST_FILTERED_IN_A_ROW
            if (plan.order.epochs is None or wanted) and empty_in_a_row >= limit:
                raise DataError(f"{limit} records in a row {dropped_by or 'gave no example.'}")
