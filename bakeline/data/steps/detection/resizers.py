"""The five image resizers. Each scales, then pads, then turns gray, and may skip any of those.

Sampling is TensorFlow 1's: no half-pixel centres and no antialiasing. Sizes are int32 [2].
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, image_batch
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.padding import Size
from bakeline.data.tf.steps import geometry
from bakeline.errors import ConfigError

_MASKS = F.groundtruth_instance_masks
_METHODS = {
    "BILINEAR": tf.raw_ops.ResizeBilinear,
    "NEAREST_NEIGHBOR": tf.raw_ops.ResizeNearestNeighbor,
    "BICUBIC": tf.raw_ops.ResizeBicubic,
    "AREA": tf.raw_ops.ResizeArea,
}


@dataclass(frozen=True, kw_only=True)
class Resizer:
    """The identity, and the base of the others."""

    resize_method: str = "BILINEAR"
    convert_to_grayscale: bool = False

    align_corners: ClassVar[bool] = False

    @tf.autograph.experimental.do_not_convert
    def __call__(self, image: tf.Tensor, masks: tf.Tensor | None = None) -> list[tf.Tensor]:
        """Resizes an image [H, W, channels] and its masks [N, H, W].

        Returns [image, masks if given, true shape]. The true shape is int32 [height, width,
        channels] before padding. Masks keep their dtype. So does the image, unless interpolated.
        A batch [B, H, W, channels] has one true shape, and its masks may be [B, N, H, W].
        """
        image = tf.convert_to_tensor(image)
        if image.shape.rank not in (3, 4, None):
            raise ConfigError(
                f"An image must be [H, W, channels] or [B, H, W, channels], not {image.shape}."
            )
        size = tf.shape(image)[-3:-1]
        image, true_shape = self.pad_and_gray(self.scale(image, size))
        if masks is None:
            return [image, true_shape]
        masks = tf.convert_to_tensor(masks)
        if masks.shape.rank != 4:
            return [image, self.resize_masks(masks, size), true_shape]
        shape = tf.shape(masks)
        flat = tf.reshape(masks, [shape[0] * shape[1], shape[2], shape[3]])
        flat = self.resize_masks(flat, size)
        stacked = tf.reshape(flat, tf.concat([shape[:2], tf.shape(flat)[1:]], axis=0))
        return [image, tf.ensure_shape(stacked, masks.shape[:2] + flat.shape[1:]), true_shape]

    @property
    def static_size(self) -> tuple[Size, Size]:
        """The height and width of every result, or None where they depend on the image."""
        return None, None

    def scaled_size(self, size: tf.Tensor) -> tf.Tensor | None:
        """The size that an image of this size is scaled to, or None if none is ever scaled."""
        return None

    def padded_size(self, size: tf.Tensor) -> tf.Tensor | None:
        """The size that a scaled image of this size is padded to, or None if none ever is."""
        return None

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        """The batch form of `scaled_size`: a pair, or int [B, 2]."""
        return sizes

    def padded_sizes(self, sizes: np.ndarray) -> Any:
        return sizes

    @property
    def has_batch_form(self) -> bool:
        return self.resize_method == "BILINEAR" and not self.convert_to_grayscale

    def scale_batch(self, batch: ImageBatch) -> None:
        batch.resize(self.scaled_sizes(batch.sizes), align_corners=self.align_corners)

    def pad_batch(self, batch: ImageBatch) -> None:
        fill = getattr(self, "per_channel_pad_value", ()) or 0
        batch.pad_pixels(self.padded_sizes(batch.sizes), fill)

    def for_any_channels(self) -> "Resizer":
        """The same geometry, without the settings that are about colours."""
        return dataclasses.replace(self, convert_to_grayscale=False)

    def scale(self, image: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Scales an image to where one of this size would go."""
        target = self.scaled_size(size)
        if target is None:
            return image

        def resize(pixels: tf.Tensor) -> tf.Tensor:
            images = pixels if _batch_axes(image) else tf.expand_dims(pixels, 0)
            method = _METHODS[self.resize_method]
            images = method(images=images, size=target, align_corners=self.align_corners)
            return images if _batch_axes(image) else tf.squeeze(images, 0)

        if image.dtype != tf.uint8 or self.resize_method != "BILINEAR":
            return resize(image)
        # Only float32 is vectorised. The cast pays for itself unless most pixels go unread.
        small = tf.reduce_prod(tf.shape(image)[-3:-1]) < 3 * tf.reduce_prod(target)
        scaled = tf.cond(small, lambda: resize(tf.cast(image, tf.float32)), lambda: resize(image))
        if (known := tf.get_static_value(target)) is not None:  # the cond hides it
            scaled.set_shape([*_batch_axes(image), *known, None])
        return scaled

    def pad_and_gray(self, scaled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Pads a scaled image and turns it gray. Returns it with its true shape."""
        size = tf.shape(scaled)[-3:-1]
        target = self.padded_size(size)
        image = scaled if target is None else self._pad(scaled, target - size)
        if self.convert_to_grayscale:
            if image.shape[-1] not in (3, None):
                raise ConfigError(
                    f"convert_to_grayscale needs 3 channels, but the image has {image.shape[-1]}."
                )
            image = tf.image.rgb_to_grayscale(image)
        image = tf.ensure_shape(image, [*_batch_axes(image), *self.static_size, None])
        return image, tf.concat([size, tf.shape(image)[-1:]], axis=0)

    @tf.autograph.experimental.do_not_convert
    def resize_masks(self, masks: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Resizes masks [N, H, W] along with an image of this size."""
        masks = tf.convert_to_tensor(masks)
        if (scaled := self.scaled_size(size)) is not None:
            masks = geometry.resize_nearest(masks, 1, scaled, align_corners=self.align_corners)
            size = scaled
        if (padded := self.padded_size(size)) is not None:
            if scaled is None:  # records may store masks at another size than the image's
                masks = geometry.align({_MASKS: masks}, size)[_MASKS]
            after = padded - size
            masks = tf.pad(masks, [[0, 0], [0, after[0]], [0, after[1]]])
        return tf.ensure_shape(masks, [None, *self.static_size])

    def _pad(self, image: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        batch = [[0, 0] for _ in _batch_axes(image)]
        return tf.pad(image, [*batch, [0, after[0]], [0, after[1]], [0, 0]])


@dataclass(frozen=True, kw_only=True)
class FixedShape(Resizer):
    height: int = 300
    width: int = 300

    def __post_init__(self) -> None:
        _require_positive(height=self.height, width=self.width)
        checks.within_pixels(self, "height", "width")

    @property
    def static_size(self) -> tuple[Size, Size]:
        return self.height, self.width

    def scaled_size(self, size: tf.Tensor) -> tf.Tensor:
        return tf.constant([self.height, self.width])

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        return self.static_size


@dataclass(frozen=True, kw_only=True)
class KeepAspectRatio(Resizer):
    min_dimension: int = 600
    max_dimension: int = 1024
    pad_to_max_dimension: bool = False
    per_channel_pad_value: tuple[float, ...] = ()  # empty is zeros, for any number of channels

    def __post_init__(self) -> None:
        _require_positive(min_dimension=self.min_dimension)
        side = "max_dimension" if self.pad_to_max_dimension else "min_dimension"
        checks.within_pixels(self, side, side)
        if self.min_dimension > self.max_dimension:
            raise ConfigError(
                f"min_dimension > max_dimension ({self.min_dimension} > {self.max_dimension}); "
                "lower the first or raise the second."
            )

    @property
    def static_size(self) -> tuple[Size, Size]:
        side = self.max_dimension if self.pad_to_max_dimension else None
        return side, side

    def scaled_size(self, size: tf.Tensor) -> tf.Tensor:
        sides = tf.cast(size, tf.float32)
        factor = tf.minimum(
            self.min_dimension / tf.reduce_min(sides), self.max_dimension / tf.reduce_max(sides)
        )
        return tf.maximum(tf.cast(tf.round(factor * sides), tf.int32), 1)

    def padded_size(self, size: tf.Tensor) -> tf.Tensor | None:
        return tf.constant(self.static_size) if self.pad_to_max_dimension else None

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        sides = sizes.astype(np.float32)
        factors = np.minimum(self.min_dimension / sides.min(1), self.max_dimension / sides.max(1))
        return np.maximum(np.rint(factors[:, None] * sides).astype(np.int64), 1)

    def padded_sizes(self, sizes: np.ndarray) -> Any:
        return self.static_size if self.pad_to_max_dimension else sizes

    def for_any_channels(self) -> Resizer:
        return dataclasses.replace(self, convert_to_grayscale=False, per_channel_pad_value=())

    def _pad(self, image: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        values = self.per_channel_pad_value
        if values and image.shape[-1] not in (len(values), None):
            raise ConfigError(
                f"per_channel_pad_value has {len(values)} values, but the image has "
                f"{image.shape[-1]} channels. Give one for each."
            )
        padded = super()._pad(image, after)
        if not any(values):
            return padded
        inside = super()._pad(tf.ones_like(image[..., :1], tf.bool), after)
        return tf.where(inside, padded, tf.cast(values, image.dtype))


@dataclass(frozen=True, kw_only=True)
class ConditionalShape(Resizer):
    condition: str = "GREATER"
    size_threshold: int = 300

    align_corners: ClassVar[bool] = True

    def __post_init__(self) -> None:
        _require_positive(size_threshold=self.size_threshold)
        if self.condition not in ("GREATER", "SMALLER"):
            raise ConfigError(f"condition is {self.condition}; give GREATER or SMALLER.")

    def scaled_size(self, size: tf.Tensor) -> tf.Tensor:
        sides, threshold = tf.cast(size, tf.float32), float(self.size_threshold)
        if self.condition == "GREATER":
            factor = tf.minimum(tf.reduce_max(sides), threshold) / tf.reduce_max(sides)
        else:
            factor = tf.maximum(tf.reduce_min(sides), threshold) / tf.reduce_min(sides)
        return tf.maximum(tf.cast(factor * sides, tf.int32), 1)

    def scaled_sizes(self, sizes: np.ndarray) -> Any:
        pick, bound = (np.max, np.minimum) if self.condition == "GREATER" else (np.min, np.maximum)
        side = pick(sizes, axis=1, keepdims=True).astype(np.float32)
        return image_batch.scaled(sizes, bound(side, self.size_threshold) / side)


@dataclass(frozen=True, kw_only=True)
class PadToMultiple(Resizer):
    multiple: int = 1

    def __post_init__(self) -> None:
        _require_positive(multiple=self.multiple)
        checks.within_pixels(self, "multiple", "multiple")

    def padded_size(self, size: tf.Tensor) -> tf.Tensor:
        return size + -size % self.multiple

    def padded_sizes(self, sizes: np.ndarray) -> Any:
        return self.padded_size(sizes)


def _batch_axes(image: tf.Tensor) -> list[Size]:
    """[B] for a batch, and [] for one image."""
    return [image.shape[0]] if image.shape.rank == 4 else []


def _require_positive(**fields: int) -> None:
    for name, value in fields.items():
        if value < 1:
            raise ConfigError(f"{name} is {value}; give 1 or more.")
