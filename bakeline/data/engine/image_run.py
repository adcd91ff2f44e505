"""Runs neighbouring image steps on a whole chunk: draw, move the annotations, and render once."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.data.core.column import Column
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.specs import STRING, Specs
from bakeline.data.core.step import Numbered, Step, specs_after
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.image_decoder import Decoded, ImageDecoder, decode_masks
from bakeline.data.engine.stage import Resources, Stage, names_of
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.batch_pixels import PIXEL_KEYS, Pixels
from bakeline.data.steps.detection.model_steps import DecodePixels
from bakeline.data.steps.image_batch import MASKS, ImageBatch
from bakeline.data.steps.image_step import ImageStep, MixingStep, with_image
from bakeline.data.storage import random_access
from bakeline.errors import DataError


def runs_on_batches(step: Step, specs: Specs) -> bool:
    if not isinstance(step, ImageStep) or isinstance(step, MixingStep):
        return False
    is_held = batch_pixels.accepts(specs, decodes=isinstance(step, DecodePixels))
    return is_held and step.has_batch_form(specs)


def leading(
    steps: Sequence[Numbered], specs: Specs, wanted: Callable[[Step, Specs], bool]
) -> Sequence[Numbered]:
    """The first steps, as far as each is wanted with the specs that it meets."""
    for count, (_, step) in enumerate(steps):
        if not wanted(step, specs):
            return steps[:count]
        specs = step.specs(specs)
    return steps


class ImageRun:
    """specs are those of its results."""

    def __init__(self, steps: Sequence[Numbered], specs: Specs, resources: Resources) -> None:
        ours: Sequence[tuple[int, Any]] = steps
        self._steps = ours
        self._before, self._resources, self._executor = specs, resources, resources.use_device()
        # Masks and labels keep sizes of their own, unless a step has to move them with the image.
        moves = any(s.moves_pixels or s.changes_size or not s.on_graph for _, s in ours)
        self._moved = PIXEL_KEYS if moves else (F.image,)
        if moves and specs[F.image].dtype != STRING:
            specs = with_image(specs, specs[F.image].shape[:2])
        self.specs = specs_after((step for _, step in steps), specs)

    def checked(
        self, decoded: dict[str, Decoded], issues: RecordIssues
    ) -> tuple[Pixels, np.ndarray]:
        """Notes the errors among decoded. Returns usable pixels, and the images' sizes."""
        for arrays in (arrays for arrays in decoded.values() if isinstance(arrays, list)):
            for i in [i for i, array in enumerate(arrays) if isinstance(array, DataError)]:
                issues.errors.setdefault(i, str(arrays[i]))
                arrays[i] = None
        return decoded, batch_pixels.checked(decoded, self._before, issues, self._moved)

    def batch(
        self,
        chunk: Chunk,
        columns: dict[str, Column],
        pixels: Pixels,
        sizes: np.ndarray,
        issues: RecordIssues,
    ) -> ImageBatch:
        columns |= {key: Column(pixels.pop(key)) for key in pixels.keys() - {*self._moved, MASKS}}
        policy = self._resources.plan.on_bad_annotation
        return ImageBatch(columns, pixels, sizes, chunk.origins[:, 2], issues, policy)

    def run(self, chunk: Chunk, batch: ImageBatch) -> Chunk:
        work_bytes = max(Column(batch.pixels[F.image]).nbytes, chunk.work_bytes)
        with np.errstate(all="ignore"):  # of padding, and of boxes that have been reported
            for draw_id, step in self._steps:
                step.apply(batch, BatchDraws(chunk.origins, draw_id))
                if batch.cut is not None:
                    self._executor.run(lambda stream: batch_pixels.drop_emptied(batch, stream))
        columns = batch.finish()
        columns |= self._executor.run(
            lambda stream: batch_pixels.rendered(batch, columns, self.specs, stream)
        )
        wanted = {key: columns[key] for key in self.specs}
        made = dataclasses.replace(chunk, columns=wanted, work_bytes=work_bytes)
        return self._resources.bad.without_bad(made, batch.issues)


def stage(steps: Sequence[Numbered], specs: Specs, resources: Resources) -> Stage:
    """For examples that an earlier stage has made. A first step DecodePixels decodes them."""
    run, first = ImageRun(steps, specs, resources), steps[0].step
    decoder = resources.decoder(first.options) if isinstance(first, DecodePixels) else None

    def work(chunk: Chunk) -> Chunk:
        columns, issues = dict(annotations_on_host(chunk, resources).columns), RecordIssues()
        decoded = {key: columns.pop(key).pixels for key in PIXEL_KEYS if key in columns}
        pixels, sizes = run.checked(
            _decoded(decoded, specs, decoder) if decoder else decoded, issues
        )
        if decoder:
            columns.setdefault(F.original_image_spatial_shape, Column(None, sizes.astype(np.int32)))
        return run.run(chunk, run.batch(chunk, columns, pixels, sizes, issues))

    return Stage(names_of(steps), work, run.specs)


def annotations_on_host(chunk: Chunk, resources: Resources) -> Chunk:
    return resources.on_host(chunk, [key for key in chunk.columns if key not in PIXEL_KEYS])


def _decoded(pixels: Pixels, specs: Specs, decoder: ImageDecoder) -> dict[str, Decoded]:
    if specs[F.image].dtype == STRING:
        data, spans, _ = random_access.joined([row.item() for row in pixels[F.image]])
        pixels[F.image] = decoder.images(data, spans)
    if MASKS in specs and specs[MASKS].dtype == STRING:
        pixels[MASKS] = decoder.each(decode_masks, pixels[MASKS])
    return pixels
