"""Resizes, and the square crops of CenterNet and EfficientDet."""

import functools

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.steps.image import scales
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import batch_of_one, geometry
from bakeline.data.tf.steps.forms import graph_form


@graph_form(scales.ResizeImage)
def resize_image(step: scales.ResizeImage, example: Example, context: Context) -> Example:
    if step.antialias:
        return batch_of_one.apply(step, example, context)
    return geometry.resize(example, (step.new_height, step.new_width), step.method)


@graph_form(scales.RandomResizeMethod)
def random_resize_method(
    step: scales.RandomResizeMethod, example: Example, context: Context
) -> Example:
    pixels = {key: example[key] for key in keys.of_kind(example, *keys.GRIDS)}
    resize = functools.partial(geometry.resize, pixels, (step.target_height, step.target_width))
    resizes = [functools.partial(resize, method) for method in geometry.RESIZE_METHODS]
    chosen = context.uniform(0, len(resizes), dtype=tf.int32)
    return {**example, **tf.switch_case(chosen, resizes)}


@graph_form(scales.RandomImageScale)
def random_image_scale(
    step: scales.RandomImageScale, example: Example, context: Context
) -> Example:
    factor = context.uniform(step.min_scale_ratio, step.max_scale_ratio)
    size = geometry.scaled(geometry.image_size(example), factor)
    return geometry.resize(example, size, align_corners=True)


@graph_form(scales.RandomDownscaleToTargetPixels)
def random_downscale_to_target_pixels(
    step: scales.RandomDownscaleToTargetPixels, example: Example, context: Context
) -> Example:
    size = geometry.image_size(example)
    pixels = tf.reduce_prod(size)
    target = context.uniform(step.min_target_pixels, step.max_target_pixels, dtype=tf.int32)
    factor = tf.sqrt(tf.cast(target, tf.float32) / tf.cast(pixels, tf.float32))
    unchanged = context.chance(step.random_coef) | (pixels <= target)
    return geometry.resize(example, tf.where(unchanged, size, geometry.scaled(size, factor)))


@graph_form(scales.RandomSquareCropByScale)
def random_square_crop_by_scale(
    step: scales.RandomSquareCropByScale, example: Example, context: Context
) -> Example:
    size = geometry.image_size(example)
    choices = tf.linspace(float(step.scale_min), float(step.scale_max), step.num_scales)
    scale = choices[context.uniform(0, step.num_scales, dtype=tf.int32)]
    side = geometry.scaled(tf.reduce_max(size), scale)
    border = _border(step, size)
    centre = geometry.draw_pair(context, border, size - border + 1)
    return geometry.cut_out(example, centre - side // 2, [side, side])


def _border(step: scales.RandomSquareCropByScale, size: tf.Tensor) -> tf.Tensor:
    """For each axis, max_border divided by the least power of two that leaves room for it."""
    limit = max(step.max_border, 1)
    powers = tf.constant([[2**exponent] for exponent in range(limit.bit_length())])
    divisor = tf.reduce_min(tf.where(powers * size >= 2 * limit, powers, limit), axis=0)
    return tf.minimum(step.max_border // divisor, size // 2)


@graph_form(scales.RandomScaleCropAndPadToSquare)
def random_scale_crop_and_pad_to_square(
    step: scales.RandomScaleCropAndPadToSquare, example: Example, context: Context
) -> Example:
    sides = tf.cast(geometry.image_size(example), tf.float32)
    long_side = context.uniform(step.scale_min, step.scale_max) * step.output_size
    size = geometry.scaled(sides / tf.reduce_max(sides), long_side)
    corner = geometry.draw_pair(context, 0, size - step.output_size)
    return geometry.cut_out(geometry.resize(example, size), corner, [step.output_size] * 2)
