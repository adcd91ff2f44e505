"""The five image resizers, on tensors. Sizes are int32 [2]."""

from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import resizers
from bakeline.data.steps.padding import Side
from bakeline.data.tf.steps import geometry
from bakeline.errors import ConfigError

_MASKS = F.groundtruth_instance_masks


_METHODS = {
    "BILINEAR": tf.raw_ops.ResizeBilinear,
    "NEAREST_NEIGHBOR": tf.raw_ops.ResizeNearestNeighbor,
    "BICUBIC": tf.raw_ops.ResizeBicubic,
    "AREA": tf.raw_ops.ResizeArea,
}


@dataclass(frozen=True)
class GraphResizer:
    """What `image_resizer_builder.build` returns."""

    settings: resizers.Resizer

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

    def scale(self, image: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Scales an image to where one of this size would go."""
        target = self.scaled_size(size)
        if target is None:
            return image

        def resize(pixels: tf.Tensor) -> tf.Tensor:
            images = pixels if _batch_axes(image) else tf.expand_dims(pixels, 0)
            method = _METHODS[self.settings.resize_method]
            images = method(images=images, size=target, align_corners=self.settings.align_corners)
            return images if _batch_axes(image) else tf.squeeze(images, 0)

        if image.dtype != tf.uint8 or self.settings.resize_method != "BILINEAR":
            return resize(image)
        # Only float32 is vectorised. The cast pays for itself unless most pixels go unread.
        small = tf.reduce_prod(tf.shape(image)[-3:-1]) < 3 * tf.reduce_prod(target)
        scaled = tf.cond(small, lambda: resize(tf.cast(image, tf.float32)), lambda: resize(image))
        if (known := tf.get_static_value(target)) is not None:  # the cond hides it
            scaled.set_shape([*_batch_axes(image), *known, None])
        return scaled

    def pad_and_gray(self, scaled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Pads a scaled image and turns it gray. Returns it with its true shape."""
        self.settings.check_channels(scaled.shape[-1])
        size = tf.shape(scaled)[-3:-1]
        target = self.padded_size(size)
        image = scaled if target is None else self._pad(scaled, target - size)
        if self.settings.convert_to_grayscale:
            image = tf.image.rgb_to_grayscale(image)
        image = tf.ensure_shape(image, [*_batch_axes(image), *self.settings.static_size, None])
        return image, tf.concat([size, tf.shape(image)[-1:]], axis=0)

    @tf.autograph.experimental.do_not_convert
    def resize_masks(self, masks: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Resizes masks [N, H, W] along with an image of this size."""
        masks = tf.convert_to_tensor(masks)
        if (scaled := self.scaled_size(size)) is not None:
            masks = geometry.resize_nearest(
                masks, 1, scaled, align_corners=self.settings.align_corners
            )
            size = scaled
        if (padded := self.padded_size(size)) is not None:
            if scaled is None:  # records may store masks at another size than the image's
                masks = geometry.align({_MASKS: masks}, size)[_MASKS]
            after = padded - size
            masks = tf.pad(masks, [[0, 0], [0, after[0]], [0, after[1]]])
        return tf.ensure_shape(masks, [None, *self.settings.static_size])

    def scaled_size(self, size: tf.Tensor) -> tf.Tensor | None:
        """The size that an image of this size is scaled to, or None if none is ever scaled."""
        to = self.settings
        if isinstance(to, resizers.FixedShape):
            return tf.constant(to.static_size)
        if isinstance(to, resizers.KeepAspectRatio):
            sides = tf.cast(size, tf.float32)
            factor = tf.minimum(
                to.min_dimension / tf.reduce_min(sides), to.max_dimension / tf.reduce_max(sides)
            )
            return tf.maximum(tf.cast(tf.round(factor * sides), tf.int32), 1)
        if isinstance(to, resizers.ConditionalShape):
            sides, threshold = tf.cast(size, tf.float32), float(to.size_threshold)
            if to.condition == "GREATER":
                factor = tf.minimum(tf.reduce_max(sides), threshold) / tf.reduce_max(sides)
            else:
                factor = tf.maximum(tf.reduce_min(sides), threshold) / tf.reduce_min(sides)
            return tf.maximum(tf.cast(factor * sides, tf.int32), 1)
        return None

    def padded_size(self, size: tf.Tensor) -> tf.Tensor | None:
        """The size that a scaled image of this size is padded to, or None if none ever is."""
        padded = self.settings.padded_sizes(size)
        return None if padded is size else tf.convert_to_tensor(padded)

    def _pad(self, image: tf.Tensor, after: tf.Tensor) -> tf.Tensor:
        margins = [*([0, 0] for _ in _batch_axes(image)), [0, after[0]], [0, after[1]], [0, 0]]
        if not any(values := self.settings.pad_value):
            return tf.pad(image, margins)
        inside = tf.pad(tf.ones_like(image[..., :1], tf.bool), margins)
        return tf.where(inside, tf.pad(image, margins), tf.cast(values, image.dtype))


def _batch_axes(image: tf.Tensor) -> list[Side]:
    """[B] for a batch, and [] for one image."""
    return [image.shape[0]] if image.shape.rank == 4 else []
