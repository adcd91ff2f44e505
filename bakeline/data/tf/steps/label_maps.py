"""The steps of the segmentation dialect."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.segmentation import label_maps
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import forms, geometry
from bakeline.data.tf.steps.forms import graph_form


def _require_size(example: Example, fits: tf.Tensor, *cure: Any) -> Example:
    """Fails, with the image's size and the cure's words, unless all of fits is true."""
    words = label_maps.wrong_size(tf.unstack(geometry.image_size(example), 2), *cure)
    return {**example, F.image: checked(example[F.image], tf.reduce_all(fits), *words)}


_SPOT_PEAK = 0.2


def _with_static_size(example: Example, size: Sequence[int | None]) -> Example:
    """Declares a size that `_require_size` has checked.

    With ensure_shape, the graph optimizer would take the size as known before the check too.
    """

    def declared(value: tf.Tensor) -> tf.Tensor:
        known = [*size, *value.shape[2:]]
        return tf.reshape(value, [side or tf.shape(value)[i] for i, side in enumerate(known)])

    pixels = keys.of_kind(example, Kind.IMAGE, Kind.LABEL_MAP)
    with tf.control_dependencies([example[F.image]]):
        return {**example, **{key: declared(example[key]) for key in pixels}}


def _pad(example: Example, size: Any, ignore_label: int) -> Example:
    fills = dict.fromkeys(keys.of_kind(example, Kind.LABEL_MAP), ignore_label)
    return geometry.pad(example, (0, 0), size, fills)


@graph_form(label_maps.FitToBlock)
def fit_to_block(step: label_maps.FitToBlock, example: Example, context: Context) -> Example:
    table = [[block.height, block.width, int(block.resize)] for block in step.by_file]
    row = tf.gather(table, context.file)
    size, resize = row[:2], row[2] > 0
    fits = tf.reduce_all(tf.equal(geometry.image_size(example), size) | tf.equal(size, 0))
    example = _require_size(example, fits | resize, *step.cure(size))

    def resized(pixels: Example) -> Example:
        pixels = geometry.resize(pixels, size)
        return {**pixels, F.image: tf.cast(pixels[F.image] + 0.5, tf.uint8)}

    if any(block.resize for block in step.by_file):
        example = geometry.only_if(resize & ~fits, resized, example)
    return _with_static_size(example, step.new_size((None, None)))


@graph_form(label_maps.RandomImageScale)
def random_image_scale(
    step: label_maps.RandomImageScale, example: Example, context: Context
) -> Example:
    factor = context.uniform(step.min_scale_ratio, step.max_scale_ratio)
    jitter = context.uniform(-step.aspect_jitter, step.aspect_jitter)
    size = geometry.scaled(geometry.image_size(example), factor + jitter * [1.0, -1.0])
    example = geometry.resize(example, size, align_corners=True)
    return _pad(example, tf.maximum(size, step.min_size), step.ignore_label)


@graph_form(label_maps.RandomImageCrop)
def random_image_crop(
    step: label_maps.RandomImageCrop, example: Example, context: Context
) -> Example:
    size = (step.crop_height, step.crop_width)
    room = geometry.image_size(example) - size
    example = _require_size(example, room >= 0, step.cure)
    return geometry.cut_out(example, geometry.draw_pair(context, 0, room + 1), size)


@graph_form(label_maps.SetFixedImageSize)
def set_fixed_image_size(
    step: label_maps.SetFixedImageSize, example: Example, context: Context
) -> Example:
    size = (step.fixed_height, step.fixed_width)
    example = _require_size(example, tf.equal(geometry.image_size(example), size), step.cure)
    return _with_static_size(example, size)


@graph_form(label_maps.AspectRatioImageResize)
def aspect_ratio_image_resize(
    step: label_maps.AspectRatioImageResize, example: Example, context: Context
) -> Example:
    size = tf.cast(geometry.image_size(example), tf.float32)
    factor = tf.minimum(
        step.min_dimension / tf.reduce_min(size), step.max_dimension / tf.reduce_max(size)
    )
    size = tf.maximum(tf.cast(tf.round(size * factor), tf.int32), 1)
    example = geometry.resize(example, size, step.resize_method, align_corners=True)
    if step.pad_to_max_dimension:
        return _pad(example, [step.max_dimension] * 2, step.ignore_label)
    return example


@graph_form(label_maps.RandomSat)
def random_sat(step: label_maps.RandomSat, example: Example, context: Context) -> Example:
    return forms.apply(step.saturation, example, context)


@graph_form(label_maps.SaltAndPepper)
def salt_and_pepper(step: label_maps.SaltAndPepper, example: Example, context: Context) -> Example:
    image = tf.cast(geometry.image_of(example), tf.float32)
    draws = context.uniform(shape=tf.concat([[2], tf.shape(image)[:2]], axis=0))
    salt, pepper = tf.unstack(tf.cast(draws < step.corrupt_ratio / 2, tf.float32), 2)
    gain = 1 + spread_spots(salt - pepper, step.kern_size)[:, :, None]
    return {**example, F.image: tf.clip_by_value(image * gain, 0.0, 255.0)}


def spread_spots(centres: tf.Tensor, diameter: int) -> tf.Tensor:
    """Puts a cone on each pixel of float32 [H, W], 0.2 times as high as the pixel's value."""
    axis = np.arange(diameter) - (diameter - 1) / 2
    cone = np.maximum(1 - np.hypot(*np.meshgrid(axis, axis)) / ((diameter + 1) / 2), 0)
    kernel = tf.constant(_SPOT_PEAK * cone / cone.max(), tf.float32)[:, :, None, None]
    return tf.nn.conv2d(centres[None, :, :, None], kernel, 1, "SAME")[0, :, :, 0]


@graph_form(label_maps.PadToShape)
def pad_to_shape(step: label_maps.PadToShape, example: Example, context: Context) -> Example:
    known = geometry.image_of(example).shape
    own = geometry.image_size(example)
    size = tf.stack([step.height or own[0], step.width or own[1]])
    words = step.cure(size)
    example = _require_size(example, own <= size, *words)
    example = _pad(example, tf.maximum(size, own), step.ignore_label)
    return _with_static_size(example, [step.height or known[0], step.width or known[1]])


@graph_form(label_maps.ImageToFloat)
def image_to_float(step: label_maps.ImageToFloat, example: Example, context: Context) -> Example:
    return {**example, F.image: tf.cast(geometry.image_of(example), tf.float32)}
