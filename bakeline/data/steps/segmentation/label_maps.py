"""The steps of the segmentation dialect. Labels keep their dtype, and take the nearest pixel."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, image_batch
from bakeline.data.steps.detection.resizers import KeepAspectRatio
from bakeline.data.steps.image import colors
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.kernels.images import render_ops

_SPOT_PEAK = 0.2


def _require_size(example: Example, fits: tf.Tensor, *cure: Any) -> Example:
    """Fails, with the image's size and the cure's words, unless all of fits is true."""
    height, width = tf.unstack(geometry.image_size(example), 2)
    words = ("The image is", height, "x", width, *cure)
    return {**example, F.image: checked(example[F.image], tf.reduce_all(fits), *words)}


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


def _pad_batch(batch: ImageBatch, least: Any, ignore_label: int) -> None:
    batch.label_fill = ignore_label
    batch.pad_pixels(np.maximum(batch.sizes, least))


def _check_channels(step: Any, example: Example) -> None:
    for field, key in (("images_channel_dim", F.image), ("labels_channel_dim", keys.LABELS)):
        found = example[key].shape[-1] if key in example and example[key].shape.rank else None
        if found not in (None, getattr(step, field)):
            raise checks.wrong(step, field, f"{key} has {found} channel(s)")


@dataclass(frozen=True)
class BlockSize:
    """What a reader's block says of its images. A height of 0 says nothing."""

    height: int = 0
    width: int = 0
    resize: bool = False  # else an image of another size is an error


@dataclass(frozen=True)
class FitToBlock:
    """Resizes or checks each example as its block asks. The image stays uint8."""

    by_file: tuple[BlockSize, ...]

    def __call__(self, example: Example, context: Context) -> Example:
        table = [[block.height, block.width, int(block.resize)] for block in self.by_file]
        row = tf.gather(table, context.file)
        size, resize = row[:2], row[2] > 0
        fits = tf.reduce_all(tf.equal(geometry.image_size(example), size) | tf.equal(size, 0))
        cure = "in height and width. Correct those, or resize with rheight and rwidth."
        example = _require_size(
            example, fits | resize, "but its block promises", size[0], "x", size[1], cure
        )

        def resized(pixels: Example) -> Example:
            pixels = geometry.resize(pixels, size)
            return {**pixels, F.image: tf.cast(pixels[F.image] + 0.5, tf.uint8)}

        if any(block.resize for block in self.by_file):
            example = geometry.only_if(resize & ~fits, resized, example)
        sides = ({b.height for b in self.by_file}, {b.width for b in self.by_file})
        shared = [side.pop() if len(side) == 1 else None for side in sides]
        return _with_static_size(example, [side or None for side in shared])

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return np.array([[block.height, block.width, int(block.resize)] for block in self.by_file])

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        blocks = self._table[batch.files]
        sizes, resizes = blocks[:, :2], blocks[:, 2:] > 0
        batch.remarks.unusual |= ((batch.sizes != sizes) & (sizes > 0) & ~resizes).any(axis=1)
        if resizes.any():
            batch.resize(np.where(resizes, sizes, batch.sizes))
            batch.recolor(render_ops.round_values(len(batch)))


@dataclass(frozen=True)
class RandomImageScale:
    min_scale_ratio: float = 0.5
    max_scale_ratio: float = 2.0
    aspect_jitter: float = 0.0
    min_size: tuple[int, int] = (0, 0)  # a smaller result is padded
    ignore_label: int = keys.IGNORE_LABEL

    def __post_init__(self) -> None:
        checks.scale_range(self, "min_scale_ratio", "max_scale_ratio")
        checks.not_negative(self, "aspect_jitter")
        checks.ordered(self, "aspect_jitter", "min_scale_ratio")

    def __call__(self, example: Example, context: Context) -> Example:
        factor = context.uniform(self.min_scale_ratio, self.max_scale_ratio)
        jitter = context.uniform(-self.aspect_jitter, self.aspect_jitter)
        size = geometry.scaled(geometry.image_size(example), factor + jitter * [1.0, -1.0])
        example = geometry.resize(example, size, align_corners=True)
        return _pad(example, tf.maximum(size, self.min_size), self.ignore_label)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        factors = draws.uniform(self.min_scale_ratio, self.max_scale_ratio)
        jitters = draws.uniform(-self.aspect_jitter, self.aspect_jitter)
        factors = np.column_stack([factors + jitters, factors - jitters])
        batch.resize(image_batch.scaled(batch.sizes, factors), align_corners=True)
        _pad_batch(batch, self.min_size, self.ignore_label)


@dataclass(frozen=True)
class RandomImageCrop:
    crop_height: int
    crop_width: int
    images_channel_dim: int = 3
    labels_channel_dim: int = 1

    def __post_init__(self) -> None:
        checks.image_size(self, "crop_height", "crop_width")

    def __call__(self, example: Example, context: Context) -> Example:
        _check_channels(self, example)
        size = (self.crop_height, self.crop_width)
        room = geometry.image_size(example) - size
        cure = f"and too small to crop {size[0]} x {size[1]} from. Scale or resize it first."
        example = _require_size(example, room >= 0, cure)
        return geometry.cut_out(example, geometry.draw_pair(context, 0, room + 1), size)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = (self.crop_height, self.crop_width)
        batch.remarks.unusual |= (batch.sizes < size).any(axis=1)
        batch.crop(draws.pair(0, batch.sizes - size + 1), size)


@dataclass(frozen=True)
class SetFixedImageSize:
    fixed_height: int
    fixed_width: int
    images_channel_dim: int = 3
    labels_channel_dim: int = 1

    def __post_init__(self) -> None:
        checks.positive(self, "fixed_height", "fixed_width")

    def __call__(self, example: Example, context: Context) -> Example:
        _check_channels(self, example)
        size = (self.fixed_height, self.fixed_width)
        if not geometry.image_of(example).shape[:2].is_compatible_with(size):
            height, width = geometry.image_of(example).shape[:2]
            raise checks.wrong(
                self,
                "fixed_height",
                f"with fixed_width it must match the image, {height} x {width}",
            )
        cure = f"but set_fixed_image_size promises {size[0]} x {size[1]}. It does not resize."
        example = _require_size(example, tf.equal(geometry.image_size(example), size), cure)
        return _with_static_size(example, size)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.remarks.unusual |= (batch.sizes != (self.fixed_height, self.fixed_width)).any(axis=1)


@dataclass(frozen=True)
class AspectRatioImageResize:
    min_dimension: int = 600
    max_dimension: int = 1024
    resize_method: str = "BILINEAR"
    pad_to_max_dimension: bool = False
    ignore_label: int = keys.IGNORE_LABEL

    def __post_init__(self) -> None:
        checks.positive_range(self, "min_dimension", "max_dimension")
        checks.within_pixels(
            self, "max_dimension" if self.pad_to_max_dimension else "min_dimension", "min_dimension"
        )
        checks.one_of(self, "resize_method", geometry.RESIZE_METHODS)

    def __call__(self, example: Example, context: Context) -> Example:
        size = tf.cast(geometry.image_size(example), tf.float32)
        factor = tf.minimum(
            self.min_dimension / tf.reduce_min(size), self.max_dimension / tf.reduce_max(size)
        )
        size = tf.maximum(tf.cast(tf.round(size * factor), tf.int32), 1)
        example = geometry.resize(example, size, self.resize_method, align_corners=True)
        if self.pad_to_max_dimension:
            return _pad(example, [self.max_dimension] * 2, self.ignore_label)
        return example

    @property
    def has_batch_form(self) -> bool:
        return self.resize_method == "BILINEAR"

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        resizer = KeepAspectRatio(
            min_dimension=self.min_dimension, max_dimension=self.max_dimension
        )
        batch.resize(resizer.scaled_sizes(batch.sizes), align_corners=True)
        if self.pad_to_max_dimension:
            _pad_batch(batch, self.max_dimension, self.ignore_label)


@dataclass(frozen=True)
class RandomSat:
    min_scale: float = 0.9
    max_scale: float = 1.1

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_scale", "max_scale")

    def __call__(self, example: Example, context: Context) -> Example:
        return colors.RandomAdjustSaturation(self.min_scale, self.max_scale)(example, context)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        colors.RandomAdjustSaturation(self.min_scale, self.max_scale).on_batch(batch, draws)


@dataclass(frozen=True)
class SaltAndPepper:
    corrupt_ratio: float = 0.004
    kern_size: int = 5

    def __post_init__(self) -> None:
        checks.fraction(self, "corrupt_ratio")
        checks.positive(self, "kern_size")

    def __call__(self, example: Example, context: Context) -> Example:
        image = tf.cast(geometry.image_of(example), tf.float32)
        draws = context.uniform(shape=tf.concat([[2], tf.shape(image)[:2]], axis=0))
        salt, pepper = tf.unstack(tf.cast(draws < self.corrupt_ratio / 2, tf.float32), 2)
        gain = 1 + spread_spots(salt - pepper, self.kern_size)[:, :, None]
        return {**example, F.image: tf.clip_by_value(image * gain, 0.0, 255.0)}


def spread_spots(centres: tf.Tensor, diameter: int) -> tf.Tensor:
    """Puts a cone on each pixel of float32 [H, W], 0.2 times as high as the pixel's value."""
    axis = np.arange(diameter) - (diameter - 1) / 2
    cone = np.maximum(1 - np.hypot(*np.meshgrid(axis, axis)) / ((diameter + 1) / 2), 0)
    kernel = tf.constant(_SPOT_PEAK * cone / cone.max(), tf.float32)[:, :, None, None]
    return tf.nn.conv2d(centres[None, :, :, None], kernel, 1, "SAME")[0, :, :, 0]


@dataclass(frozen=True)
class PadToShape:
    """Pads below and to the right: the image with 0. A side of None stays as it is."""

    height: int | None
    width: int | None
    ignore_label: int = keys.IGNORE_LABEL

    def __post_init__(self) -> None:
        checks.positive(self, *(f for f in ("height", "width") if getattr(self, f) is not None))

    def __call__(self, example: Example, context: Context) -> Example:
        known = geometry.image_of(example).shape
        for field, side in (("height", known[0]), ("width", known[1])):
            if side and side > (getattr(self, field) or side):
                raise checks.wrong(self, field, f"pad_to_shape cannot cut the image's {side}")
        own = geometry.image_size(example)
        size = tf.stack([self.height or own[0], self.width or own[1]])
        words = ("and exceeds the", size[0], "x", size[1], "of pad_to_shape. Raise that.")
        example = _require_size(example, own <= size, *words)
        example = _pad(example, tf.maximum(size, own), self.ignore_label)
        return _with_static_size(example, [self.height or known[0], self.width or known[1]])

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = np.array([self.height or 0, self.width or 0])
        batch.remarks.unusual |= ((batch.sizes > size) & (size > 0)).any(axis=1)
        _pad_batch(batch, size, self.ignore_label)


@dataclass(frozen=True)
class ImageToFloat:
    """Ends a list of steps, so that crops and flips before it move a quarter of the bytes."""

    def __call__(self, example: Example, context: Context) -> Example:
        return {**example, F.image: tf.cast(geometry.image_of(example), tf.float32)}

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        """The pixels are rendered in the dtype that the graph form gives."""
