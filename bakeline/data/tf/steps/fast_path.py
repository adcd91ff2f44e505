"""Runs an input function's steps as one, and touches as few pixels as it can.

The leading flips and crops share one window, and come before decoding. So only that part of a JPEG
is decoded, and only the masks that survive. Images are uint8 until resized, and masks always.
"""

from dataclasses import dataclass, replace

import tensorflow as tf

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core.step import Step
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.model_steps import MakeTargets
from bakeline.data.steps.detection.normalizing import Preprocess
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.steps.image_batch import MASKS
from bakeline.data.tf.codecs.jpeg import PendingImage
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import forms, model_inputs, transform
from bakeline.data.tf.steps import view as views
from bakeline.data.tf.steps.forms import graph_form
from bakeline.data.tf.steps.model_steps import with_image, with_masks
from bakeline.data.tf.steps.resizers import GraphResizer
from bakeline.data.tf.steps.view import View


@dataclass(frozen=True)
class FastTransform(Step):
    """PrepareLabels, the augmentations and MakeTargets, on pixels that may still be encoded."""

    settings: Transform
    augmentations: tuple[Step, ...]
    targets: MakeTargets | None  # None in a plan that has been cut short, for timing
    options: ImageOptions
    approximate: bool  # allows `PendingImage.rough_window`


@graph_form(FastTransform)
def fast_transform(step: FastTransform, example: Example, context: Context) -> Example:
    settings, later = step.settings, views.fold(step.augmentations)
    has_window = bool(later) and later[0].only_reframes
    window, later = (later[0], later[1:]) if has_window else (views.Folded(()), later)

    example = transform.prepare_labels(settings, example)
    has_copies = settings.retain_original_image or F.image_additional_channels in example
    if example[F.image].dtype == tf.string and not has_copies and (step.approximate or has_window):
        copies: Example = {}
        example, size = _decode_window(step, example, window, context, last=not later)
    else:
        example, copies = transform.set_copies_aside(settings, with_image(example, step.options))
        example, size = _render(step, views.reframe(window, View.of(example), context)), None
    for each in later:
        example = forms.apply(each, example, context)
    if not step.targets:
        return {**example, **copies}
    example, inputs = transform.drop_strays(settings, example), step.targets.inputs
    # Other keys keep their rows, for padding to cut and report. Merging moves rows forward.
    if MASKS in example and not settings.merge_boxes:
        example = {**example, MASKS: example[MASKS][: inputs.shapes.sizes.boxes]}
    example = transform.resize(settings, example, size)
    return model_inputs.pad(inputs, transform.make_targets(settings, {**example, **copies}))


def _decode_window(
    step: FastTransform, example: Example, window: Step, context: Context, *, last: bool
) -> tuple[Example, tf.Tensor | None]:
    """Returns the example and, if the codec may have scaled it down, its unscaled size."""
    example = dict(example)
    pending = PendingImage(example.pop(F.image), step.options)
    example.setdefault(F.original_image_spatial_shape, pending.size)
    view = views.reframe(window, View.of(example, pending.size), context)

    preprocess, least = step.settings.preprocess, None
    if step.approximate and last and isinstance(preprocess, Preprocess):
        least = GraphResizer(preprocess.resizer).scaled_size(view.size)
    if step.approximate:
        pixels = pending.rough_window(view.corner, view.size, least)
    else:
        pixels = pending.window(view.corner, view.size)
    flipped = replace(view, example={F.image: pixels}, cropped=False).render()
    return {**_render(step, view), **flipped}, None if least is None else view.size


def _render(step: FastTransform, view: View) -> Example:
    return replace(view, example=with_masks(view.example, view.source_size, step.options)).render()
