"""Steps that change the scale: resizes, and the square crops of CenterNet and EfficientDet."""

import functools
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks, image_batch
from bakeline.data.steps.image.fitting import Antialiased
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry


@dataclass(frozen=True)
class ResizeImage:
    new_height: int = 0
    new_width: int = 0
    method: str = "BILINEAR"
    antialias: bool = False

    def __post_init__(self) -> None:
        checks.image_size(self, "new_height", "new_width")
        checks.one_of(self, "method", geometry.RESIZE_METHODS)
        if self.antialias and self.method != "BILINEAR":
            raise checks.wrong(self, "method", "with antialias, give BILINEAR")

    def __call__(self, example: Example, context: Context) -> Example:
        if self.antialias:
            return Antialiased(self.new_height, self.new_width)(example, context)
        return geometry.resize(example, (self.new_height, self.new_width), self.method)

    @property
    def has_batch_form(self) -> bool:
        return self.method == "BILINEAR"

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        if self.antialias:
            Antialiased(self.new_height, self.new_width).on_batch(batch, draws)
        else:
            batch.resize((self.new_height, self.new_width))


@dataclass(frozen=True)
class RandomResizeMethod:
    target_height: int = 0
    target_width: int = 0

    def __post_init__(self) -> None:
        checks.image_size(self, "target_height", "target_width")

    def __call__(self, example: Example, context: Context) -> Example:
        pixels = {key: example[key] for key in keys.of_kind(example, *geometry.GRIDS)}
        resize = functools.partial(geometry.resize, pixels, (self.target_height, self.target_width))
        resizes = [functools.partial(resize, method) for method in geometry.RESIZE_METHODS]
        chosen = context.uniform(0, len(resizes), dtype=tf.int32)
        return {**example, **tf.switch_case(chosen, resizes)}


@dataclass(frozen=True)
class RandomImageScale:
    min_scale_ratio: float = 0.5
    max_scale_ratio: float = 2.0

    def __post_init__(self) -> None:
        checks.scale_range(self, "min_scale_ratio", "max_scale_ratio")

    def __call__(self, example: Example, context: Context) -> Example:
        factor = context.uniform(self.min_scale_ratio, self.max_scale_ratio)
        size = geometry.scaled(geometry.image_size(example), factor)
        return geometry.resize(example, size, align_corners=True)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        factors = draws.uniform(self.min_scale_ratio, self.max_scale_ratio)[:, None]
        batch.resize(image_batch.scaled(batch.sizes, factors), align_corners=True)


@dataclass(frozen=True)
class RandomDownscaleToTargetPixels:
    random_coef: float = 0.0
    min_target_pixels: int = 300_000
    max_target_pixels: int = 500_000

    def __post_init__(self) -> None:
        checks.fraction(self, "random_coef")
        checks.positive_range(self, "min_target_pixels", "max_target_pixels")

    def __call__(self, example: Example, context: Context) -> Example:
        size = geometry.image_size(example)
        pixels = tf.reduce_prod(size)
        target = context.uniform(self.min_target_pixels, self.max_target_pixels, dtype=tf.int32)
        factor = tf.sqrt(tf.cast(target, tf.float32) / tf.cast(pixels, tf.float32))
        unchanged = context.chance(self.random_coef) | (pixels <= target)
        return geometry.resize(example, tf.where(unchanged, size, geometry.scaled(size, factor)))


@dataclass(frozen=True)
class RandomSquareCropByScale:
    """The crop of Zhou et al. 2019, "Objects as Points"."""

    max_border: int = 128
    scale_min: float = 0.6
    scale_max: float = 1.3
    num_scales: int = 8

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_border")
        checks.scale_range(self, "scale_min", "scale_max")
        checks.positive(self, "num_scales")

    def __call__(self, example: Example, context: Context) -> Example:
        size = geometry.image_size(example)
        scales = tf.linspace(float(self.scale_min), float(self.scale_max), self.num_scales)
        scale = scales[context.uniform(0, self.num_scales, dtype=tf.int32)]
        side = geometry.scaled(tf.reduce_max(size), scale)
        border = self.border(size)
        centre = geometry.draw_pair(context, border, size - border + 1)
        return geometry.cut_out(example, centre - side // 2, [side, side])

    def border(self, size: tf.Tensor) -> tf.Tensor:
        """For each axis, max_border divided by the least power of two that leaves room for it."""
        limit = max(self.max_border, 1)
        powers = tf.constant([[2**exponent] for exponent in range(limit.bit_length())])
        divisor = tf.reduce_min(tf.where(powers * size >= 2 * limit, powers, limit), axis=0)
        return tf.minimum(self.max_border // divisor, size // 2)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sizes, limit = batch.sizes, max(self.max_border, 1)
        scales = np.linspace(self.scale_min, self.scale_max, self.num_scales, dtype=np.float32)
        sides = image_batch.scaled(sizes.max(axis=1), scales[draws.index(self.num_scales)])[:, None]
        powers = 2 ** np.arange(limit.bit_length())[:, None, None]
        divisors = np.where(powers * sizes >= 2 * limit, powers, limit).min(axis=0)
        borders = np.minimum(self.max_border // divisors, sizes // 2)
        batch.crop(draws.pair(borders, sizes - borders + 1) - sides // 2, sides)


@dataclass(frozen=True)
class RandomScaleCropAndPadToSquare:
    """The scale jitter of Tan et al. 2020, "EfficientDet"."""

    output_size: int = 512
    scale_min: float = 0.1
    scale_max: float = 2.0

    def __post_init__(self) -> None:
        checks.image_size(self, "output_size", "output_size")
        checks.scale_range(self, "scale_min", "scale_max")

    def __call__(self, example: Example, context: Context) -> Example:
        sides = tf.cast(geometry.image_size(example), tf.float32)
        long_side = context.uniform(self.scale_min, self.scale_max) * self.output_size
        size = geometry.scaled(sides / tf.reduce_max(sides), long_side)
        corner = geometry.draw_pair(context, 0, size - self.output_size)
        return geometry.cut_out(geometry.resize(example, size), corner, [self.output_size] * 2)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sides = batch.sizes.astype(np.float32)
        long_sides = draws.uniform(self.scale_min, self.scale_max)[:, None] * self.output_size
        batch.resize(image_batch.scaled(sides / sides.max(axis=1, keepdims=True), long_sides))
        batch.crop(draws.pair(0, batch.sizes - self.output_size), self.output_size)
