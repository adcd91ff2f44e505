"""Runs the stages of a Transform on a parsed record, and touches as few pixels as it can.

The leading flips and crops share one window, and come before decoding. So only that part of a JPEG
is decoded, and only the masks that survive. Images are uint8 until resized, and masks always.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import tensorflow as tf

from bakeline.data.layouts import annotation_checks
from bakeline.data.layouts.detection import DetectionLayout
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.normalizing import Preprocess
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.codecs import images
from bakeline.data.tf.codecs.jpeg import PendingImage
from bakeline.data.tf.example import Context, Example, Step
from bakeline.data.tf.steps import view as views
from bakeline.data.tf.steps.view import View, WindowStep

_MASKS = F.groundtruth_instance_masks


@dataclass(frozen=True)
class Parse:
    """A layout that leaves images and PNG masks encoded, and gives every image a source id."""

    layout: DetectionLayout | SequenceLayout
    decoding: images.Decoding = images.PLAIN  # for the steps that decode the pixels

    def decode(self, record: tf.Tensor) -> Example:
        layout = self.layout
        example = (
            layout.parse(record) if isinstance(layout, DetectionLayout) else layout.decode(record)
        )
        ids = example[F.source_id]
        numbers = tf.strings.to_hash_bucket_fast(record, 2**62)
        if ids.shape.rank:  # one for each frame
            numbers += tf.range(tf.size(ids, tf.int64))
        return {**example, F.source_id: tf.where(tf.equal(ids, ""), tf.as_string(numbers), ids)}


@dataclass(frozen=True)
class DecodePixels:
    """Completes what Parse began, for steps that need a decoded example."""

    decoding: images.Decoding = images.PLAIN

    def __call__(self, example: Example, context: Context) -> Example:
        example = _with_image(example, self.decoding)
        return _with_masks(example, tf.shape(example[F.image])[:2], self.decoding)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        """A batch is decoded as it is made."""


@dataclass(frozen=True)
class FastTransform:
    """A step that gives what `transform(example, augment)` gives, but with uint8 masks."""

    transform: Transform
    augmentations: tuple[Step, ...] = ()
    max_masks: int | None = None  # masks beyond this many are not made
    approximate: bool = False  # allows `PendingImage.rough_window`
    decoding: images.Decoding = images.PLAIN
    stop_after: int | None = None  # see `prefixes`

    def prefixes(self) -> Iterator[tuple[Step | None, "FastTransform"]]:
        """For timing: each augmentation, with a copy of this step that ends after it, unresized.

        The first is the leading window, or None if there is none. Decoding is part of it.
        """
        window, later = self._window_and_later_steps()
        for count, step in enumerate((window, *later)):
            yield step, replace(self, stop_after=count)

    def __call__(self, example: Example, context: Context) -> Example:
        leading, later = self._window_and_later_steps()
        window = leading or views.Folded(())

        example = self.transform.prepare_labels(example)
        if self._can_defer_decoding(example) and (self.approximate or leading):
            copies: Example = {}
            example, size = self._decode_window(example, window, context, last=not later)
        else:
            example, copies = self.transform.set_copies_aside(_with_image(example, self.decoding))
            view = window.reframe(View.of(example), context)
            example, size = self._render(view), None
        for step in later[: self.stop_after]:
            example = step(example, context)
        if self.stop_after is not None:
            return {**example, **copies}
        example = self.transform.drop_strays(example)
        example = self.transform.resize(self._limit_masks(example), size)
        return self.transform.make_targets({**example, **copies})

    def _window_and_later_steps(self) -> tuple[WindowStep | None, tuple[Step, ...]]:
        steps = views.fold(self.augmentations)
        if steps and isinstance(steps[0], WindowStep):
            return steps[0], steps[1:]
        return None, steps

    def _can_defer_decoding(self, example: Example) -> bool:
        """Whether the image is still encoded, and nothing needs the whole of it."""
        has_copies = self.transform.retain_original_image or F.image_additional_channels in example
        return example[F.image].dtype == tf.string and not has_copies

    def _decode_window(
        self, example: Example, window: WindowStep, context: Context, *, last: bool
    ) -> tuple[Example, tf.Tensor | None]:
        """Returns the example and, if the codec may have scaled it down, its unscaled size."""
        example = dict(example)
        pending = PendingImage(example.pop(F.image), self.decoding)
        example.setdefault(F.original_image_spatial_shape, pending.size)
        view = window.reframe(View.of(example, pending.size), context)

        preprocess, least = self.transform.preprocess, None
        if self.approximate and last and isinstance(preprocess, Preprocess):
            least = preprocess.resizer.scaled_size(view.size)
        if self.approximate:
            pixels = pending.rough_window(view.corner, view.size, least)
        else:
            pixels = pending.window(view.corner, view.size)
        flipped = replace(view, example={F.image: pixels}, cropped=False).render()
        return {**self._render(view), **flipped}, None if least is None else view.size

    def _render(self, view: View) -> Example:
        example = _with_masks(view.example, view.source_size, self.decoding)
        return replace(view, example=example).render()

    def _limit_masks(self, example: Example) -> Example:
        """Keeps max_masks masks. Other keys keep their rows, for padding to cut and report."""
        if _MASKS not in example or self.transform.merge_boxes:  # merging moves rows forward
            return example
        return {**example, _MASKS: example[_MASKS][: self.max_masks]}


def _with_image(example: Example, decoding: images.Decoding) -> Example:
    if example[F.image].dtype != tf.string:
        return example
    image = images.decode_image(example[F.image], decoding)
    return {F.original_image_spatial_shape: tf.shape(image)[:2], **example, F.image: image}


def _with_masks(example: Example, size: tf.Tensor, decoding: images.Decoding) -> Example:
    if (masks := example.get(_MASKS)) is None:
        return example
    if masks.dtype == tf.string:
        masks = images.decode_masks(masks, size[0], size[1], decoding)
    return {**example, _MASKS: annotation_checks.upright(masks, 1, size)}
