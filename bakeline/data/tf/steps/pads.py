"""Puts the image, or a crop of it, on a larger canvas."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image import pads
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import forms, geometry, windows
from bakeline.data.tf.steps.forms import graph_form
from bakeline.data.tf.steps.view import View


def _fit_for(example: Example, *steps: pads.RandomPad) -> Example:
    if not any(step.gives_floats for step in steps):
        return example
    return {**example, F.image: tf.cast(geometry.image_of(example), tf.float32)}


def _pad(example: Example, context: Context, least: Any, most: Any, color: Any) -> Example:
    """Pads to sides from [least, most). The image's own size prevails, and then most."""
    size = geometry.image_size(example)
    most = tf.maximum(most, size)
    canvas = geometry.draw_pair(context, tf.minimum(tf.maximum(least, size), most), most)
    before = geometry.draw_pair(context, 0, canvas - size)
    return geometry.pad(example, before, canvas, _fills(example, color))


def _fills(example: Example, color: Any) -> dict[str, tf.Tensor]:
    """Each channel's mean if color is empty. Otherwise color, and 0 in additional channels."""
    color = tf.convert_to_tensor(color, tf.float32)
    given, image = color.shape[0], geometry.image_of(example)
    if not given:
        images = keys.of_kind(example, Kind.IMAGE)
        return {key: tf.reduce_mean(tf.cast(example[key], tf.float32), [0, 1]) for key in images}
    if given == 1:
        return {F.image: color}
    return {F.image: tf.pad(color, [[0, tf.shape(image)[2] - given]])}


@graph_form(pads.RandomPadImage)
def random_pad_image(step: pads.RandomPadImage, example: Example, context: Context) -> Example:
    size = geometry.image_size(example)
    least = (step.min_image_height, step.min_image_width)
    most = (step.max_image_height, step.max_image_width)
    return _pad(
        _fit_for(example, step),
        context,
        size if None in least else least,
        2 * size if None in most else most,
        step.pad_color,
    )


@graph_form(pads.RandomAbsolutePadImage)
def random_absolute_pad_image(
    step: pads.RandomAbsolutePadImage, example: Example, context: Context
) -> Example:
    size = geometry.image_size(example)
    most = tf.add(size, (step.max_height_padding, step.max_width_padding))
    return _pad(_fit_for(example, step), context, size, most, step.pad_color)


@graph_form(pads.RandomCropPadImage)
def random_crop_pad_image(
    step: pads.RandomCropPadImage, example: Example, context: Context
) -> Example:
    return _crop_and_pad(example, context, [step])


@graph_form(pads.SSDRandomCropPad)
def ssd_random_crop_pad(step: pads.SSDRandomCropPad, example: Example, context: Context) -> Example:
    return _crop_and_pad(example, context, step.rules)


def _crop_and_pad(
    example: Example, context: Context, rules: Sequence[pads.RandomCropPadImage]
) -> Example:
    view, choice = View.of(example), windows.Choice(rules, context)
    least = geometry.scaled(view.size, choice.setting("min_padded_size_ratio"))
    most = geometry.scaled(view.size, choice.setting("max_padded_size_ratio"))
    example = windows.crop(view, context, choice).render()
    example = _fit_for(example, *rules)
    return _pad(example, context, least, most, choice.setting("pad_color"))


@graph_form(pads.SSDRandomCropPadFixedAspectRatio)
def ssd_random_crop_pad_fixed_aspect_ratio(
    step: pads.SSDRandomCropPadFixedAspectRatio, example: Example, context: Context
) -> Example:
    example = forms.apply(step.crop, example, context)
    size = tf.cast(geometry.image_size(example), tf.float32)
    smallest = tf.maximum(size, [size[1] / step.aspect_ratio, size[0] * step.aspect_ratio])
    most = tf.maximum(tf.reduce_min(size * step.max_padded_size_ratio / smallest), 1.0)
    least = tf.maximum(tf.reduce_max(size * step.min_padded_size_ratio / smallest), 1.0)
    canvas = tf.round(smallest * context.uniform(tf.minimum(least, most), most))
    return geometry.pad(example, (0, 0), tf.cast(canvas, tf.int32))


@graph_form(pads.RandomSelfConcatImage)
def random_self_concat_image(
    step: pads.RandomSelfConcatImage, example: Example, context: Context
) -> Example:
    down = context.chance(step.concat_vertical_probability)
    right = context.chance(step.concat_horizontal_probability)
    example = geometry.only_if(down, lambda known: geometry.double(known, 0), example)
    return geometry.only_if(right, lambda known: geometry.double(known, 1), example)
