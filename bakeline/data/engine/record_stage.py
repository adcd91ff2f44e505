"""The stage that reads and decodes records, with the image steps that follow."""

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.data.codecs.png_batches import LazyMasks
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import RecordSource
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.step import Numbered
from bakeline.data.engine import array_records, graph_steps, image_run
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.detection_records import DetectionParser
from bakeline.data.engine.fallback import ChunkFunction
from bakeline.data.engine.features import NO_EXAMPLE, Features
from bakeline.data.engine.image_cache import ImageCache
from bakeline.data.engine.image_decoder import Decoded, ImageDecoder, merged
from bakeline.data.engine.image_records import DeclaredParser, Parser, SegmentationParser
from bakeline.data.engine.stage import Resources, Stage, names_of
from bakeline.data.layouts.declared import DeclaredLayout
from bakeline.data.layouts.detection import DetectionLayout
from bakeline.data.layouts.segmentation import SegmentationLayout
from bakeline.data.steps import batch_pixels
from bakeline.data.storage import random_access
from bakeline.data.storage.random_access import Payloads, Records
from bakeline.errors import DataError
from bakeline.kernels.runtime.packed import Packed
from bakeline.kernels.runtime.streams import Gpu, StreamContext
from bakeline.protos import record_pb2

_READ = ("read", "decode")


Decode = Callable[[Payloads, np.ndarray], list[Any]]  # and origins, to examples or DataErrors


class RecordStage:
    """A `sources.Reader` of records. RecordReader adds their order."""

    def __init__(self, source: RecordSource, files: Records, resources: Resources) -> None:
        self._source, self._files, self._resources = source, files, resources
        self.starts = files.starts
        self._cache: Cache | ImageCache | None = None

    def first_stage(self, steps: Sequence[Numbered]) -> tuple[Stage, Sequence[Numbered]]:
        source, resources, specs = self._source, self._resources, self._source.specs()
        if parser := self._image_parser():
            joined = image_run.leading(steps, specs, image_run.runs_on_batches)
            return self._of_images(parser, joined), steps[len(joined) :]
        is_for_kernels = (
            isinstance(steps[0].step, KernelStep) if steps else not resources.plan.transform
        )
        if arrays := array_records.decoder_of(source):
            return Stage(_READ, self._of_arrays(arrays, is_for_kernels), specs), steps
        # Without a cache between them, decoding and the steps that follow are one call.
        joined = () if resources.plan.cache_bytes else graph_steps.leading(steps, specs)
        function = resources.fallback().decoder(source, joined, resources.log)
        work = self._singly(
            lambda *both: _checked(function, *both), cached_on_device=is_for_kernels
        )
        stage = Stage(
            [*_READ, *names_of(joined)], work, function.specs, ["decode", *names_of(joined)]
        )
        return stage, steps[len(joined) :]

    def _image_parser(self) -> Parser | None:
        layout, identity = self._source.layout, self._source.identity
        if not batch_pixels.accepts(layout.specs(), decodes=isinstance(layout, DetectionLayout)):
            return None
        if isinstance(layout, DetectionLayout) and DetectionParser.reads(layout):
            return DetectionParser(layout, identity, self._resources.fallback)
        if isinstance(layout, SegmentationLayout) and not layout.with_noise:
            return SegmentationParser(layout, identity)
        if isinstance(layout, DeclaredLayout) and DeclaredParser.reads(layout):
            return DeclaredParser(layout, identity)
        return None

    def _ids(self, chunk: Chunk) -> np.ndarray:
        """They name the records in the cache."""
        return self.starts[chunk.origins[:, 2]] + chunk.origins[:, 3]

    def _of_images(self, parser: Parser, steps: Sequence[Numbered]) -> Stage:
        layout: Any = self._source.layout
        resources, cache_bytes = self._resources, self._resources.plan.cache_bytes
        run = image_run.ImageRun(steps, self._source.specs(), resources)
        decoder = resources.decoder(layout.options)
        self._cache = cache = (
            ImageCache(cache_bytes, resources.executor, self.starts[-1]) if cache_bytes else None
        )

        # With nothing to read or decode, more threads would only take the GIL from each other.
        turns = threading.Semaphore(2) if isinstance(resources.executor, Gpu) else None

        def work(chunk: Chunk) -> Chunk:
            is_cached = cache and not cache.lacks(self._ids(chunk)).any()
            with turns if turns and is_cached else contextlib.nullcontext():
                return make(chunk)

        def make(chunk: Chunk) -> Chunk:
            if cache:
                features, decoded = self._through(cache, parser, decoder, chunk)
            else:
                features = Features(parser.schema, self._files.read(*chunk.origins[:, 2:].T))
                decoded = parser.pixels(features, np.arange(len(chunk)), decoder)
            pixels, sizes = run.checked(decoded, issues := features.issues)
            batch = run.batch(chunk, parser.columns(features, sizes), pixels, sizes, issues)
            parser.mend(batch)
            return run.run(chunk, batch)

        return Stage([*_READ, *names_of(steps)], work, run.specs)

    def _through(
        self, cache: ImageCache, parser: Parser, decoder: ImageDecoder, chunk: Chunk
    ) -> tuple[Features, dict[str, Decoded]]:
        """Reads and decodes only the records that the cache lacks, and offers it those."""
        slots = cache.slots[ids := self._ids(chunk)]
        hits, misses = np.flatnonzero(slots >= 0), np.flatnonzero(slots < 0)
        read = random_access.joined(list(map(cache.records.__getitem__, slots[hits].tolist())))
        known = cache.pixels(slots[hits])
        if not len(misses):
            return Features(parser.schema, read), known
        fresh = self._files.read(*chunk.origins[misses, 2:].T)
        spans = np.empty((len(chunk), 2), np.int64)
        spans[hits], spans[misses] = read.spans + len(fresh.data), fresh.spans
        data = np.concatenate([fresh.data, read.data]) if len(hits) else fresh.data
        damage = {int(misses[i]): cause for i, cause in fresh.damage.items()}
        features = Features(parser.schema, Payloads(data, spans, damage))
        decoded = parser.pixels(features, misses, decoder)
        _offer(cache, ids[misses], parser, features, misses, decoded)
        executor = self._resources.executor
        return features, {
            key: merged([(hits, known.get(key)), (misses, arrays)], executor)
            for key, arrays in decoded.items()
        }

    def _of_arrays(
        self, decoder: array_records.ArrayDecoder, is_for_kernels: bool
    ) -> Callable[[Chunk], Chunk]:
        if self._resources.plan.cache_bytes:
            return self._singly(lambda read, _: decoder(read), cached_on_device=is_for_kernels)

        def work(chunk: Chunk) -> Chunk:
            made = decoder.stacked(self._files.read(*chunk.origins[:, 2:].T))
            if isinstance(made, dict):
                return dataclasses.replace(chunk, columns=made)
            return self._resources.bad.of_results(chunk, made)

        return work

    def _singly(self, decode: Decode, *, cached_on_device: bool) -> Callable[[Chunk], Chunk]:
        """For a decoder that gives each example by itself."""
        self._cache = cache = self._resources.cache(on_device=cached_on_device)

        def work(chunk: Chunk) -> Chunk:
            ids = self._ids(chunk).tolist()
            results: list[Any] = list(map(cache.get, ids)) if cache else [None] * len(chunk)
            if not (wanted := [i for i, example in enumerate(results) if example is None]):
                return chunk.with_examples(range(len(chunk)), results)
            origins = chunk.origins[wanted]
            for i, made in zip(
                wanted, decode(self._files.read(*origins[:, 2:].T), origins), strict=True
            ):
                results[i] = cache.offer(ids[i], made) if cache and isinstance(made, dict) else made
            return self._resources.bad.of_results(chunk, results)

        return work


def _offer(
    cache: ImageCache,
    ids: np.ndarray,
    parser: Parser,
    features: Features,
    places: np.ndarray,
    decoded: dict[str, Decoded],
) -> None:
    """decoded is of the records at these places among features. Bad ones are left out."""
    sizes, issues = np.zeros(len(ids), np.int64), RecordIssues()
    for arrays in decoded.values():
        if isinstance(arrays, LazyMasks):
            arrays.decode_all(issues)
        if isinstance(arrays, Packed):
            sizes += arrays.sizes
            continue
        issues.errors |= {i: str(a) for i, a in enumerate(arrays) if isinstance(a, DataError)}
        sizes += [getattr(array, "nbytes", 0) for array in arrays]
    features.issues.errors = {
        int(places[i]): e for i, e in issues.errors.items()
    } | features.issues.errors
    sound = np.flatnonzero(~np.isin(places, list(features.issues.errors)))
    if not len(new := sound[cache.claim(ids[sound], sizes[sound])]):
        return

    def slim(stored: bytes) -> bytes:
        record = record_pb2.Example.FromString(stored)
        if not (blanks := parser.blanks(record.features.feature)):
            return stored  # Its id may be a hash of these very bytes.
        for key in record.features.feature.keys() & blanks:
            if values := record.features.feature[key].bytes_list.value:
                values[:] = [b""] * len(values)
        return record.SerializeToString()

    def pixels(stream: StreamContext) -> dict[str, Packed]:
        return {
            key: Column(arrays).take(new.tolist()).packed(stream) for key, arrays in decoded.items()
        }

    cache.add(ids[new], list(map(slim, features.strings(features.spans[places[new]]))), pixels)


def _checked(decode: ChunkFunction, read: Payloads, origins: np.ndarray) -> list[Any]:
    """Some bytes that are no protobuf message crash TensorFlow's parser, so it never gets them."""
    results: list[Any] = []
    for i, (start, stop) in enumerate(read.spans.tolist()):
        try:
            record_pb2.SequenceExample.FromString(record := read.data[start:stop].tobytes())
            results.append(
                DataError(read.damage[i])
                if i in read.damage
                else {"record": np.array(record, object)}
            )
        except DecodeError:
            results.append(DataError(NO_EXAMPLE))
    sound = [i for i, result in enumerate(results) if isinstance(result, dict)]
    for i, made in zip(sound, decode([results[i] for i in sound], origins[sound]), strict=True):
        results[i] = made
    return results
