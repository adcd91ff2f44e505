"""The stage that reads and decodes records, with the image steps that follow."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.plan import RecordSource
from bakeline.data.core.step import Numbered
from bakeline.data.engine import array_records, graph_steps, image_run
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.detection_records import DetectionParser
from bakeline.data.engine.fallback import ChunkFunction
from bakeline.data.engine.features import NO_EXAMPLE, Features
from bakeline.data.engine.image_records import DeclaredParser, Parser, SegmentationParser
from bakeline.data.engine.stage import Resources, Stage, names_of
from bakeline.data.layouts.declared import DeclaredLayout
from bakeline.data.layouts.detection import DetectionLayout
from bakeline.data.layouts.segmentation import SegmentationLayout
from bakeline.data.steps import batch_pixels
from bakeline.data.storage.random_access import Payloads, Records
from bakeline.errors import DataError
from bakeline.protos import record_pb2

_READ = ("read", "decode")


Decode = Callable[[Payloads, np.ndarray], list[Any]]  # and origins, to examples or DataErrors


class RecordStage:
    def __init__(self, source: RecordSource, files: Records, resources: Resources) -> None:
        self._source, self._files, self._resources, self.starts = (
            source,
            files,
            resources,
            files.starts,
        )
        self._cache: Cache | None = None

    def first_stage(self, steps: Sequence[Numbered]) -> tuple[Stage, Sequence[Numbered]]:
        source, resources, specs = self._source, self._resources, self._source.specs()
        if parser := self._image_parser():
            joined = image_run.leading(steps, specs, image_run.runs_on_batches)
            return self._of_images(parser, joined), steps[len(joined) :]
        is_for_kernels = (
            isinstance(steps[0].step, KernelStep) if steps else not resources.plan.transform
        )
        if arrays := array_records.decoder_of(source):
            work = self._singly(lambda read, _: arrays(read), cached_on_device=is_for_kernels)
            return Stage(_READ, work, specs), steps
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

    def _ids(self, chunk: Chunk) -> list[int]:
        """They name the records in the cache."""
        return (self.starts[chunk.origins[:, 2]] + chunk.origins[:, 3]).tolist()

    def _of_images(self, parser: Parser, steps: Sequence[Numbered]) -> Stage:
        layout: Any = self._source.layout
        resources, run = (
            self._resources,
            image_run.ImageRun(steps, self._source.specs(), self._resources),
        )
        decoder = resources.decoder(layout.options)
        self._cache = cache = resources.cache()

        def decoded(chunk: Chunk, features: Features) -> dict[str, list[Any]]:
            if not cache:
                return parser.pixels(features, list(range(len(chunk))), decoder)
            known: list[Any] = list(map(cache.get, ids := self._ids(chunk)))
            wanted = [i for i, example in enumerate(known) if example is None]
            fresh = parser.pixels(features, wanted, decoder) if wanted else {}
            for place, i in enumerate(wanted):
                known[i] = example = {key: arrays[place] for key, arrays in fresh.items()}
                is_bad = any(isinstance(array, DataError) for array in example.values())
                if not (is_bad or i in features.issues.errors):
                    known[i] = cache.offer(ids[i], example)
            return {key: [example[key] for example in known] for key in known[0]}

        def work(chunk: Chunk) -> Chunk:
            features = Features(parser.schema, self._files.read(*chunk.origins[:, 2:].T))
            pixels, sizes = run.checked(decoded(chunk, features), features.issues)
            batch = run.batch(
                chunk, parser.columns(features, sizes), pixels, sizes, features.issues
            )
            parser.mend(batch)
            return run.run(chunk, batch)

        return Stage([*_READ, *names_of(steps)], work, run.specs)

    def _singly(self, decode: Decode, *, cached_on_device: bool) -> Callable[[Chunk], Chunk]:
        """For a decoder that gives each example by itself."""
        self._cache = cache = self._resources.cache(on_device=cached_on_device)

        def work(chunk: Chunk) -> Chunk:
            ids = self._ids(chunk)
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
