"""What a detection model's `preprocess` does to pixels, without the model.

A normalisation maps float32 [H, W, channels] in 0-255 to the units that a network was trained in.
Each is affine and works pixel by pixel, so it commutes with scaling.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.errors import ConfigError
from bakeline.kernels.images import render_ops

Normalization = Callable[[tf.Tensor], tf.Tensor]

_CAFFE_MEANS = (123.68, 116.779, 103.939)
_TORCH_MEANS = tuple(255 * mean for mean in (0.485, 0.456, 0.406))
_TORCH_STDS = tuple(255 * std for std in (0.229, 0.224, 0.225))


def to_unit_range(image: tf.Tensor) -> tf.Tensor:
    """Maps to [-1, 1]."""
    return image * (2 / 255) - 1


def subtract_imagenet_means(image: tf.Tensor) -> tf.Tensor:
    return Standardize(_CAFFE_MEANS)(image) if image.shape[-1] == 3 else image


def standardize_as_imagenet(image: tf.Tensor) -> tf.Tensor:
    return Standardize(_TORCH_MEANS, _TORCH_STDS)(image) if image.shape[-1] == 3 else image


def reverse_channels(image: tf.Tensor) -> tf.Tensor:
    return tf.reverse(image, [-1])


@dataclass(frozen=True)
class Standardize:
    """(x - means) / stds, with one of each for every channel. Empty means 0, or 1."""

    means: tuple[float, ...] = ()
    stds: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not all(self.stds):
            raise ConfigError(f"channel_stds is {list(self.stds)}; none may be 0.")

    def __call__(self, image: tf.Tensor) -> tf.Tensor:
        if self.means:
            image = _by_channel(tf.subtract, image, self.means, "channel_means")
        if self.stds:
            image = _by_channel(tf.divide, image, self.stds, "channel_stds")
        return image


def _by_channel(
    operation: Callable[..., tf.Tensor], image: tf.Tensor, values: Sequence[float], name: str
) -> tf.Tensor:
    channels, constant = image.shape[-1], np.array(values, np.float32)
    if channels in (1, None) or len(values) == 1:
        return operation(image, constant)
    if channels != len(values):
        raise ConfigError(f"{name} has {len(values)} values for an image of {channels} channels.")
    # Broadcasting along an axis of 3 is not vectorised. Along whole rows of pixels it is.
    shape = tf.shape(image)
    rows = operation(tf.reshape(image, [shape[0], -1]), tf.tile(constant, shape[1:2]))
    return tf.ensure_shape(tf.reshape(rows, shape), image.shape)


@dataclass(frozen=True)
class Preprocess:
    """Resizes and normalises, as a model's `preprocess` method does, but for one image."""

    resizer: Resizer
    normalizations: tuple[Normalization, ...] = ()
    normalize_padding: bool = True  # SSD pads in normalised units; the others pad raw pixels

    def __call__(self, image: tf.Tensor, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns the float32 image and its true shape. size is as for `Resizer.scale`."""
        scaled = tf.cast(self.resizer.scale(image, size), tf.float32)
        if not self.normalize_padding:
            return self.resizer.pad_and_gray(self._normalize(scaled))
        image, true_shape = self.resizer.pad_and_gray(scaled)
        return self._normalize(image), true_shape

    def on_batch(self, batch: ImageBatch) -> None:
        self.resizer.scale_batch(batch)
        batch.columns[F.true_image_shape] = batch.shapes()
        if self.normalize_padding:
            self.resizer.pad_batch(batch)
        for normalize in self.normalizations:
            batch.recolor(_as_op(normalize, len(batch)))
        if not self.normalize_padding:
            self.resizer.pad_batch(batch)

    def _normalize(self, image: tf.Tensor) -> tf.Tensor:
        for normalize in self.normalizations:
            image = normalize(image)
        return image


_STANDARDS: dict[Normalization, Standardize] = {
    to_unit_range: Standardize((127.5,), (127.5,)),
    subtract_imagenet_means: Standardize(_CAFFE_MEANS),
    standardize_as_imagenet: Standardize(_TORCH_MEANS, _TORCH_STDS),
}


def _as_op(normalize: Any, count: int) -> render_ops.Op:
    if normalize is reverse_channels:
        return render_ops.reverse_channels(count)
    standard = _STANDARDS.get(normalize, normalize)
    scale = 1 / np.array(standard.stds or 1)
    return render_ops.affine(count, scale, -scale * np.array(standard.means or 0))
