"""Changes the values in all of the image's channels."""

import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image import values
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.data.tf.steps.forms import graph_form


def _float_image(example: Example) -> tf.Tensor:
    return tf.cast(geometry.image_of(example), tf.float32)


def _squares(size: tf.Tensor, corners: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
    """Bool [H, W, 1]: the pixels in any of the squares at int32 corners [count, 2]."""

    def spans(axis: int) -> tf.Tensor:
        offsets = tf.range(size[axis]) - corners[:, axis, None]
        return tf.cast((offsets >= 0) & (offsets < side), tf.float32)

    return tf.matmul(spans(0), spans(1), transpose_a=True)[..., None] > 0


def _where(inside: tf.Tensor, value: tf.Tensor, image: tf.Tensor) -> tf.Tensor:
    return tf.ensure_shape(tf.where(inside, value, image), image.shape)


@graph_form(values.NormalizeImage)
def normalize_image(step: values.NormalizeImage, example: Example, context: Context) -> Example:
    image = (_float_image(example) - step.original_minval) * step.factor + step.target_minval
    return {**example, F.image: image}


@graph_form(values.SubtractChannelMean)
def subtract_channel_mean(
    step: values.SubtractChannelMean, example: Example, context: Context
) -> Example:
    image = _float_image(example)
    image = tf.ensure_shape(image, [None, None, len(step.means)])
    return {**example, F.image: image - step.means}


@graph_form(values.RandomPixelValueScale)
def random_pixel_value_scale(
    step: values.RandomPixelValueScale, example: Example, context: Context
) -> Example:
    image = _float_image(example)
    factors = context.uniform(step.minval, step.maxval, tf.shape(image))
    return {**example, F.image: tf.clip_by_value(image * factors, 0.0, 255.0)}


@graph_form(values.RandomBlackPatches)
def random_black_patches(
    step: values.RandomBlackPatches, example: Example, context: Context
) -> Example:
    size = geometry.image_size(example)
    sides = tf.cast(size, tf.float32)
    side = tf.cast(tf.reduce_min(sides) * step.size_to_image_ratio, tf.int32)
    places = context.uniform(0, 1 - step.size_to_image_ratio, [step.max_black_patches, 2])
    chosen = context.uniform(shape=[step.max_black_patches]) < step.probability
    corners = tf.boolean_mask(tf.cast(places * sides, tf.int32), chosen)
    image = _where(_squares(size, corners, side), 0.0, _float_image(example))
    return {**example, F.image: image}


@graph_form(values.RandomPatchGaussian)
def random_patch_gaussian(
    step: values.RandomPatchGaussian, example: Example, context: Context
) -> Example:
    image, size = _float_image(example), geometry.image_size(example)
    side = context.uniform(step.min_patch_size, step.max_patch_size, dtype=tf.int32)
    corner = geometry.draw_pair(context, 0, size) - side // 2
    stddev = 255 * context.uniform(step.min_gaussian_stddev, step.max_gaussian_stddev)
    skip, seed = context.chance(step.random_coef), context.seed()

    def patched() -> tf.Tensor:
        noisy = image + tf.random.stateless_normal(tf.shape(image), seed, stddev=stddev)
        inside = _squares(size, corner[None], side)
        return _where(inside, tf.clip_by_value(noisy, 0.0, 255.0), image)

    return {**example, F.image: tf.cond(skip, lambda: image, patched)}
