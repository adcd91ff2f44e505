"""Runs a plan: positions -> prepare -> regroup into batches -> deliver."""

import collections
import contextlib
import dataclasses
import logging
import secrets
import time
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bakeline import parallel
from bakeline.data.core import nests
from bakeline.data.core.plan import Plan, Shard
from bakeline.data.core.warning_log import Finding
from bakeline.data.engine import handover, prefetch, quota_sources
from bakeline.data.engine.aspect_ratios import ByAspectRatio
from bakeline.data.engine.chunk import Chunk, Progress, concatenate
from bakeline.data.engine.prefetch import Prefetcher
from bakeline.data.engine.program import Batch, Program
from bakeline.data.engine.state import Json, Position, StateFormat
from bakeline.data.engine.volume_crops import VolumeCrops
from bakeline.data.layouts.identity import read_labels
from bakeline.data.layouts.volume_files import VolumeFiles
from bakeline.data.order import stream
from bakeline.data.storage.random_access import IndexedFiles
from bakeline.data.tf.example import FilterStep, SplitStep
from bakeline.data.tf.graph import batching, guard, stages
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import pinned, threads

_LOG = logging.getLogger("bakeline")
_PREPARED_CHUNKS, _DELIVERED_CHUNKS = 6, 6  # the bytes of so many of the largest may be in work
_CHUNKS_IN_BUDGET = 19  # a small or busy GPU gets smaller chunks
_MOST_THREADS = 16
_CHUNK_RECORDS = 16  # smaller batches are prepared several at a time
_CHUNK_BYTES, _CHUNK_STORED_BYTES = 320 << 20, 32 << 20
_SECONDS_BETWEEN_LOOKS = 1.0


class Batches:
    """An iterable of a plan's elements. Each iteration starts at the same place."""

    def __init__(self, plan: Plan, framework: str | None = None) -> None:
        """With a framework, elements stay where the kernels ran. Without, they are NumPy arrays."""
        self.plan, self.framework = plan, framework
        self.log = plan.new_log()
        self.files = self._open()
        stays = None if framework is None else handover.device_dtypes(framework)
        self.program = Program(plan, self.files, self.log, stays)
        specs = nests.flatten(self.program.structure)
        self.bfloat16_keys = [key for key, spec in specs.items() if spec.dtype == "bfloat16"]
        self.shard, self.size = plan.shard or Shard(), plan.batching.size if plan.batching else 1
        self.order = self._order()
        changes_count = any(isinstance(step, FilterStep | SplitStep) for step in plan.steps)
        self.format = StateFormat(
            files={"records": int(self.files.starts[-1]), "fingerprint": self.files.fingerprint()},
            order=self._order_settings(),
            seed=plan.seed,
            shard=self.shard,
            unit=self.order.unit,
            rotates=len(plan.sources) > 1,
            keeps_all=not (changes_count or plan.regroup or plan.skip_bad_records),
        )
        self._given = None if plan.state is None else self.format.load(plan.state)

    def _open(self) -> IndexedFiles | quota_sources.PartlyGenerated | VolumeCrops:
        plan = self.plan
        if isinstance(plan.layout, VolumeFiles):
            return VolumeCrops(plan.layout, plan.steps, self.log)
        if any(source.generated for source in plan.sources):
            return quota_sources.PartlyGenerated(plan, self.log)
        return IndexedFiles(plan.files, plan.index_dir, self.log, skips=plan.skip_bad_records)

    def _order(self) -> stream.Mixture | stream.Quotas | stream.IdentityBatches | ByAspectRatio:
        plan, order = self.plan, self.plan.order
        if groups := order.identities:
            labels = read_labels(plan.files, groups, self.shard.count)
            return stream.IdentityBatches(
                labels, groups.p, groups.k, order.epochs, self.shard.count
            )
        ranges = map(plan.file_numbers, range(len(plan.sources)))
        sizes = tuple(int(self.files.starts[r.stop] - self.files.starts[r.start]) for r in ranges)
        if plan.sources[0].quota:
            return quota_sources.order_of(plan, sizes, self.log)
        weights = tuple(stream.whole_weights(plan.shares))
        mixture = stream.Mixture(sizes, weights, order.epochs, order.shuffle, order.keep_one_in)
        if not order.by_aspect_ratio:
            return mixture
        if not isinstance(self.files, IndexedFiles):
            raise ConfigError("group_by_aspect_ratio needs records of images, not volumes.")
        return ByAspectRatio(mixture, plan, self.files)

    def _order_settings(self) -> Json:
        """By their names in the config."""
        plan, order = self.plan, self.plan.order
        settings: Json = {"shuffle": order.shuffle, "sample_1_of_n_examples": order.keep_one_in}
        if order.by_aspect_ratio:
            settings["group_by_aspect_ratio"] = True
        if order.identities:
            settings["identity_batches"] = dataclasses.asdict(order.identities)
        if isinstance(self.order, stream.Quotas):
            settings["num_examples"] = list(self.order.counts)
            settings["repetitions"] = list(self.order.passes)
        elif len(plan.sources) > 1:  # Then the sources' ends decide the turns too.
            settings["sample_from_datasets_weights"] = stream.whole_weights(plan.shares)
            settings["num_epochs"] = order.epochs or 0
        return settings

    def first_position(self) -> Position:
        """Without a seed, each call draws one."""
        if self._given:
            return self._given
        seed = self.plan.seed
        if seed is None:
            seed = secrets.randbits(53)  # which JSON keeps exactly in any language
            _LOG.info("No seed is set. `seed: %d` gives this iteration again.", seed)
        # Workers can divide one order only if they agree on it.
        is_shared = self.plan.seed is None and self.shard.count > 1
        position = self.format.first(seed, 0 if is_shared else seed)
        if self.format.keeps_all:
            return position._replace(progress=Progress(self.plan.order.start))
        return position._replace(to_pass=self.plan.order.start)

    def records_of_worker(self, position: Position) -> int | None:
        if self.order.length is None:
            return None
        unit = self.order.unit
        return position.deal.rounds(self.shard.index, self.order.length // unit) * unit

    def chunk(self, position: Position, start: int, stop: int) -> Chunk:
        """This worker's records from start to stop, without columns."""
        own, unit, starts = np.arange(start, stop), self.order.unit, self.files.starts
        places = position.deal.units(self.shard.index, own // unit) * unit + own % unit
        origins = np.empty((len(own), 4), np.int64)
        origins[:, 0] = position.seed
        if isinstance(self.order, stream.IdentityBatches):
            origins[:, 0] = self.order.seeds(places, position.order_seed, position.seed)
        origins[:, 1], records = self.order.records(places, position.order_seed)
        origins[:, 2] = files = starts.searchsorted(records, "right") - 1
        origins[:, 3] = records - starts[files]
        return Chunk(origins, list(map(Progress, range(start + 1, stop + 1))), {})

    @property
    def length(self) -> int | None:
        """The number of elements; None if it is endless, or steps can change it."""
        return self.count(drops=bool(self.plan.batching and self.plan.batching.drop_remainder))

    def count(self, *, drops: bool) -> int | None:
        position = self._given or self.format.first(0, 0)
        total = self.records_of_worker(position)
        if total is None or not self.format.keeps_all:
            return None
        left = max(total - position.progress.taken - self.plan.order.start, 0)
        return left // self.size if drops else -(-left // self.size)

    def __len__(self) -> int:
        if (length := self.length) is None:
            raise TypeError("The stream is endless, or its steps drop or split examples.")
        return length

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> "BatchIterator":
        return BatchIterator(self, self.first_position())


class BatchIterator:
    """Its threads start with the first element, and end with the last, an error, or itself."""

    def __init__(self, batches: Batches, position: Position) -> None:
        self._batches, self._position = batches, position
        self._run: _Run | None = None

    def __iter__(self) -> "BatchIterator":
        return self

    def __next__(self) -> Any:
        arrays, batches = self.next_batch().arrays, self._batches
        if batches.framework:
            arrays = handover.hand_over(arrays, batches.framework)
        for key in batches.bfloat16_keys:
            arrays[key] = handover.as_bfloat16(arrays[key], batches.framework)
        structure = batches.program.structure
        is_flat = not (batches.plan.transform or batches.plan.batch_fn or batches.plan.regroup)
        element = arrays if is_flat else nests.unflatten(structure, arrays)
        return batches.plan.unstack(element) if batches.plan.unstack else element

    def next_batch(self) -> Batch:
        if self._run is None:
            self._run = _Run(self._batches, self._position)
            self._stop = weakref.finalize(self, self._run.stop)
        try:
            batch = self._run.next()
        except BaseException:
            self.close()
            raise
        self._position = self._position._replace(progress=batch.progress, to_pass=0)
        return batch

    def state_dict(self) -> Json:
        """The place after the last element, as plain JSON values. `state=` continues from it."""
        return self._batches.format.save(self._position)

    def close(self) -> None:
        """Ends the threads and frees their buffers. Another element would start them again."""
        if self._run is not None:
            self._stop()
            self._run = None


class _Run:
    """The threads of one iterator, which hold no reference to it."""

    def __init__(self, batches: Batches, position: Position) -> None:
        self._batches, self._position, plan = batches, position, batches.plan
        count = plan.threads or min(parallel.cores(), _MOST_THREADS)
        self._threads, self._cores = count, plan.threads or parallel.cores()
        self._helpers = ThreadPoolExecutor(self._cores, "bakeline-kernel")
        self._fit_chunks()
        self._bytes_each = _CHUNK_BYTES  # of a prepared record; the first chunk is one batch
        self._ready: collections.deque[Batch] = collections.deque()
        waiting = plan.prefetch if plan.prefetch >= 0 else 2
        self._pool = batches.program.executor.host_pool()
        self._prepared = Prefetcher(
            self._prepare,
            self._chunks(),
            threads=count,
            waiting=1,
            most_bytes=lambda: _PREPARED_CHUNKS * self._chunk_bytes,
            context=self._thread,
        )
        self._delivered = Prefetcher(
            batches.program.deliver,
            self._deliveries(),
            threads=min(batches.program.deliver_threads or count, count),
            waiting=1 if batches.program.delivers_together else waiting,
            most_bytes=lambda: _DELIVERED_CHUNKS * self._chunk_bytes,
            context=self._thread,
        )

    def next(self) -> Batch:
        if not self._ready:
            self._ready += next(self._delivered).batches
        return self._ready.popleft()

    def stop(self) -> None:
        for prefetcher in (self._delivered, self._prepared):
            prefetcher.stop()
        for prefetcher in (self._delivered, self._prepared):
            prefetcher.join()
        self._helpers.shutdown(wait=not prefetch.is_own_thread(), cancel_futures=True)
        del self._pool, self._ready

    def _fit_chunks(self) -> None:
        budget = self._batches.program.executor.memory_budget()
        self._chunk_bytes = min(_CHUNK_BYTES, budget // _CHUNKS_IN_BUDGET)

    @contextlib.contextmanager
    def _thread(self) -> Iterator[None]:
        threads.own_pool.set(self._helpers)
        pinned.host_pool.set(self._pool)
        with self._batches.program.executor.on_thread():
            yield

    def _prepare(self, chunk: Chunk) -> Chunk:
        chunk.records = len(chunk)
        fitting = _PREPARED_CHUNKS * self._chunk_bytes // (self._bytes_each * len(chunk))
        is_first = self._bytes_each == _CHUNK_BYTES  # which runs alone
        threads.are_cores_busy.set(min(fitting, self._threads) >= self._cores and not is_first)
        chunk = self._batches.program.prepare(chunk)
        self._bytes_each = chunk.nbytes // chunk.records + 1
        return chunk

    def _chunks(self) -> Iterator[Chunk]:
        """Whole batches, as many at a time as is quickest and fits. That changes no value."""
        batches, position, size = self._batches, self._position, self._batches.size
        total, next_look = batches.records_of_worker(position), 0.0
        start, end = position.progress.taken, stream.ENDLESS if total is None else total
        is_seen = any(getattr(step, "batched", False) for step in batches.plan.steps)
        most = size if is_seen else batches.program.group or _CHUNK_RECORDS
        while start < end:
            if time.monotonic() >= next_look:
                batches.files.check_unchanged()
                self._fit_chunks()
                next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            count = max(min(most, self._chunk_bytes // self._bytes_each) // size, 1) * size
            chunk = batches.chunk(position, start, min(start + count, end))
            if count > size:
                stored = batches.files.sizes(*chunk.origins[:, 2:].T).cumsum()
                if (fitting := int(stored.searchsorted(_CHUNK_STORED_BYTES))) < len(chunk):
                    chunk = chunk.take(range(min(max(fitting // size, 1) * size, len(chunk))))
            start += len(chunk)
            yield chunk

    def _deliveries(self) -> Iterator[Sequence[Chunk]]:
        for chunks in filter(None, self._regrouped()):
            yield from [chunks] if self._batches.program.delivers_together else zip(chunks)

    def _regrouped(self) -> Iterator[list[Chunk]]:
        """Chunks of the batch size, whatever has been dropped or split, as they become ready."""
        batches, size, held = self._batches, self._batches.size, list[Chunk]()
        for chunk in self._examples():
            if len(chunk) == size and not held:
                yield [chunk]
                continue
            whole = concatenate([*held, chunk])
            full = len(whole) - len(whole) % size
            yield [whole.take(range(at, at + size)) for at in range(0, full, size)]
            held = [whole.take(range(full, len(whole)))] if full < len(whole) else []
        if self._prepared.is_stopped:
            return
        batches.files.check_unchanged()
        if held and batches.plan.batching and batches.plan.batching.drop_remainder:
            batches.log.report(Finding(batching.REMAINDER, len(held[0])))
        else:
            yield held

    def _examples(self) -> Iterator[Chunk]:
        """The prepared chunks that are not empty, less what comes before the start."""
        plan, done = self._batches.plan, self._position.progress
        to_pass, empty_in_a_row = self._position.to_pass, 0
        for chunk in self._prepared:
            error, dropped_by = chunk.error, chunk.dropped_by
            empty_in_a_row = 0 if len(chunk) else empty_in_a_row + chunk.records
            if to_pass or (len(chunk) and chunk.progress[0] <= done):
                first = max(min(to_pass, len(chunk)), sum(p <= done for p in chunk.progress))
                to_pass, chunk = max(to_pass - first, 0), chunk.take(range(first, len(chunk)))
            if len(chunk):
                yield chunk
            if error:
                raise error
            limit = guard.MOST_SKIPPED_IN_A_ROW
            if dropped_by != guard.ALL_BAD:
                limit = stages.MOST_FILTERED_IN_A_ROW
            if plan.order.epochs is None and empty_in_a_row >= limit:
                raise DataError(f"{limit} records in a row {dropped_by or 'gave no example.'}")
