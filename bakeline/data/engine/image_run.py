"""Runs neighbouring image steps on a whole chunk: decode, draw, move the annotations, render."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import Specs
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.features import Features
from bakeline.data.engine.image_decoder import ImageDecoder
from bakeline.data.engine.image_records import Parser
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.batch_pixels import PIXEL_KEYS, Pixels
from bakeline.data.steps.image_batch import MASKS, ImageBatch, Remarks
from bakeline.data.storage import random_access
from bakeline.kernels.runtime.streams import Executor


class Outcome(NamedTuple):
    columns: dict[str, Column]  # in which the rows of unusual examples mean nothing
    remarks: Remarks
    decoded_bytes: int


class ImageRun:
    """specs are those of the steps' graph form."""

    def __init__(
        self,
        steps: Sequence[tuple[int, Any]],
        specs: Specs,
        executor: Executor,
        decoder: ImageDecoder | None,
        on_bad_annotation: OnBadAnnotation,
    ) -> None:
        self._steps, self._executor, self._decoder = steps, executor, decoder
        self._specs, self._policy = specs, on_bad_annotation

    def of_records(
        self, chunk: Chunk, parser: Parser, features: Features, cache: Cache | None, ids: list[int]
    ) -> Outcome:
        """ids name the records in the cache."""
        known: list[Any] = list(map(cache.get, ids)) if cache else [None] * len(ids)
        wanted = [i for i, example in enumerate(known) if example is None]
        decoded: Pixels = {}
        for key, stored in parser.files.items() if wanted else ():
            counts, spans = (
                features.counts(stored),
                features.table(stored, features.width(stored) or 1),
            )
            if key == F.image:
                decoded[key] = self._codec.images(features.data, spans[wanted, 0])
            else:
                files = [
                    features.strings(spans[i, : counts[i] if key == MASKS else 1]) for i in wanted
                ]
                decoded[key] = (self._codec.masks if key == MASKS else self._codec.labels)(files)
        if cache:
            for place, i in enumerate(wanted):
                known[i] = example = {key: arrays[place] for key, arrays in decoded.items()}
                if all(array is not None for array in example.values()):
                    known[i] = cache.offer(ids[i], example)
            decoded = {key: [example[key] for example in known] for key in parser.files}
        sizes = batch_pixels.checked(decoded, features.remarks)
        columns = parser.columns(features, sizes)
        batch = ImageBatch(
            columns, decoded, sizes, chunk.origins[:, 2], features.remarks, self._policy
        )
        parser.mend(batch)
        return self._run(chunk, batch)

    def of_examples(self, chunk: Chunk) -> Outcome:
        """All but its pixels must be on the host."""
        columns, remarks = dict(chunk.columns), Remarks(len(chunk))
        is_encoded = {key: c.dtype.hasobject for key, c in columns.items()}
        pixels = {key: list(columns.pop(key).rows) for key in PIXEL_KEYS if key in columns}
        if is_encoded[F.image]:
            data, spans, _ = random_access.joined([row.item() for row in pixels[F.image]])
            pixels[F.image] = self._codec.images(data, spans)
        if is_encoded.get(MASKS):
            pixels[MASKS] = self._codec.masks(pixels[MASKS])
        sizes = batch_pixels.checked(pixels, remarks)
        columns.setdefault(F.original_image_spatial_shape, Column(None, sizes.astype(np.int32)))
        files = chunk.origins[:, 2]
        return self._run(chunk, ImageBatch(columns, pixels, sizes, files, remarks, self._policy))

    @property
    def _codec(self) -> ImageDecoder:
        assert self._decoder
        return self._decoder

    def _run(self, chunk: Chunk, batch: ImageBatch) -> Outcome:
        decoded_bytes = 3 * int(batch.sizes.prod(axis=1).sum())
        with np.errstate(all="ignore"):  # of padding, and of boxes that have been reported
            for index, step in self._steps:
                step.on_batch(batch, BatchDraws(chunk.origins, index))
                if batch.cut is not None:
                    self._executor.run(lambda stream: batch_pixels.drop_emptied(batch, stream))
        columns = batch.finish()
        columns |= self._executor.run(
            lambda stream: batch_pixels.rendered(batch, columns, self._specs, stream)
        )
        wanted = {key: columns[key] for key in self._specs}
        return Outcome(wanted, batch.remarks, decoded_bytes)
