"""Changes the colours: the image's first three channels."""

from collections.abc import Callable

import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image import colors
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import forms, geometry
from bakeline.data.tf.steps.forms import graph_form

Change = Callable[[tf.Tensor], tf.Tensor]


def _recolor(example: Example, change: Change) -> Example:
    image = tf.cast(geometry.image_of(example), tf.float32)
    channels = image.shape[2]
    if channels is not None and channels <= 3:
        return {**example, F.image: change(image)}
    return {**example, F.image: tf.concat([change(image[:, :, :3]), image[:, :, 3:]], axis=2)}


def _adjust(example: Example, adjust: Callable[..., tf.Tensor], *amounts: tf.Tensor) -> Example:
    """Runs a tf.image.adjust_* function, which expects values from 0 to 1."""

    def change(rgb: tf.Tensor) -> tf.Tensor:
        adjusted = tf.clip_by_value(adjust(rgb / 255, *amounts) * 255, 0.0, 255.0)
        adjusted.set_shape(rgb.shape)
        return adjusted

    return _recolor(example, change)


def _gray(rgb: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(rgb * (0.2989, 0.587, 0.114), axis=2, keepdims=True)


@graph_form(colors.RandomAdjustBrightness)
def random_adjust_brightness(
    step: colors.RandomAdjustBrightness, example: Example, context: Context
) -> Example:
    return _adjust(example, tf.add, context.uniform(-step.max_delta, step.max_delta))


@graph_form(colors.RandomAdjustContrast)
def random_adjust_contrast(
    step: colors.RandomAdjustContrast, example: Example, context: Context
) -> Example:
    factor = context.uniform(step.min_delta, step.max_delta)
    return _adjust(example, tf.image.adjust_contrast, factor)


@graph_form(colors.RandomAdjustHue)
def random_adjust_hue(step: colors.RandomAdjustHue, example: Example, context: Context) -> Example:
    shift = context.uniform(-step.max_delta, step.max_delta)
    return _adjust(example, tf.image.adjust_hue, shift)


@graph_form(colors.RandomAdjustSaturation)
def random_adjust_saturation(
    step: colors.RandomAdjustSaturation, example: Example, context: Context
) -> Example:
    factor = context.uniform(step.min_delta, step.max_delta)
    return _adjust(example, tf.image.adjust_saturation, factor)


@graph_form(colors.RandomDistortColor)
def random_distort_color(
    step: colors.RandomDistortColor, example: Example, context: Context
) -> Example:
    for part in step.parts():
        example = forms.apply(part, example, context)
    return example


@graph_form(colors.AdjustGamma)
def adjust_gamma(step: colors.AdjustGamma, example: Example, context: Context) -> Example:
    return _adjust(example, lambda rgb: step.gain * rgb**step.gamma)


@graph_form(colors.RgbToGray)
def rgb_to_gray(step: colors.RgbToGray, example: Example, context: Context) -> Example:
    return _recolor(example, _gray)


@graph_form(colors.RandomRgbToGray)
def random_rgb_to_gray(step: colors.RandomRgbToGray, example: Example, context: Context) -> Example:
    chosen = context.chance(step.probability)

    def change(rgb: tf.Tensor) -> tf.Tensor:
        return tf.cond(chosen, lambda: _gray(rgb) + tf.zeros_like(rgb), lambda: rgb)

    return _recolor(example, change)


@graph_form(colors.RandomJpegQuality)
def random_jpeg_quality(
    step: colors.RandomJpegQuality, example: Example, context: Context
) -> Example:
    skip = context.chance(step.random_coef)
    quality = context.uniform(step.min_jpeg_quality, step.max_jpeg_quality, dtype=tf.int32)

    def recode(rgb: tf.Tensor) -> tf.Tensor:
        recoded = tf.image.adjust_jpeg_quality(
            tf.saturate_cast(rgb, tf.uint8), quality, step.dct_method
        )
        return tf.ensure_shape(tf.cast(recoded, tf.float32), rgb.shape)

    return _recolor(example, lambda rgb: tf.cond(skip, lambda: rgb, lambda: recode(rgb)))
