"""A detection model's resizing and normalising, for one image."""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from bakeline.data.steps.detection.normalizing import UNIT_RANGE, Preprocess, ReverseChannels
from bakeline.data.tf.steps.resizers import GraphResizer


def preprocess(
    settings: Preprocess, image: tf.Tensor, size: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the float32 image and its true shape. size is as for `GraphResizer.scale`."""
    resizer = GraphResizer(settings.resizer)
    scaled = tf.cast(resizer.scale(image, size), tf.float32)
    if not settings.normalize_padding:
        return resizer.pad_and_gray(_normalized(settings, scaled))
    image, true_shape = resizer.pad_and_gray(scaled)
    return _normalized(settings, image), true_shape


def _normalized(settings: Preprocess, image: tf.Tensor) -> tf.Tensor:
    for each in settings.normalizations:
        if isinstance(each, ReverseChannels):
            image = tf.reverse(image, [-1])
        elif each == UNIT_RANGE:
            image = image * (2 / 255) - 1
        elif each.applies_to(image.shape[-1]):
            image = _by_channel(tf.divide, _by_channel(tf.subtract, image, each.means), each.stds)
    return image


def _by_channel(
    operation: Callable[..., tf.Tensor], image: tf.Tensor, values: Sequence[float]
) -> tf.Tensor:
    if not values:
        return image
    constant = np.array(values, np.float32)
    if image.shape[-1] in (1, None) or len(values) == 1:
        return operation(image, constant)
    # Broadcasting along an axis of 3 is not vectorised. Along whole rows of pixels it is.
    shape = tf.shape(image)
    lines = operation(tf.reshape(image, [shape[0], -1]), tf.tile(constant, shape[1:2]))
    return tf.ensure_shape(tf.reshape(lines, shape), image.shape)
