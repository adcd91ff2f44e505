"""Steps that change the colours: the image's first three channels. Results are float32, 0-255."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context, Example, Step
from bakeline.data.tf.steps import geometry
from bakeline.errors import ConfigError
from bakeline.kernels.images import render_ops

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


def _need_rgb(step: Step, example: Example) -> None:
    channels = geometry.image_of(example).shape[2]
    if channels is not None and channels < 3:
        raise ConfigError(
            f"{type(step).__name__} needs red, green and blue, but the image has {channels} "
            "channel(s). Put it before rgb_to_gray."
        )


def _gray(rgb: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(rgb * (0.2989, 0.587, 0.114), axis=2, keepdims=True)


@dataclass(frozen=True)
class RandomAdjustBrightness:
    max_delta: float = 0.2

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_delta")

    def __call__(self, example: Example, context: Context) -> Example:
        return _adjust(example, tf.add, context.uniform(-self.max_delta, self.max_delta))

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        offsets = 255 * draws.uniform(-self.max_delta, self.max_delta)[:, None]
        batch.recolor(render_ops.affine(len(batch), 1, offsets, clip=True))


@dataclass(frozen=True)
class RandomAdjustContrast:
    min_delta: float = 0.8
    max_delta: float = 1.25

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_delta", "max_delta")

    def __call__(self, example: Example, context: Context) -> Example:
        factor = context.uniform(self.min_delta, self.max_delta)
        return _adjust(example, tf.image.adjust_contrast, factor)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.contrast(draws.uniform(self.min_delta, self.max_delta)))


@dataclass(frozen=True)
class RandomAdjustHue:
    max_delta: float = 0.02

    def __post_init__(self) -> None:
        checks.fraction(self, "max_delta")

    def __call__(self, example: Example, context: Context) -> Example:
        _need_rgb(self, example)
        shift = context.uniform(-self.max_delta, self.max_delta)
        return _adjust(example, tf.image.adjust_hue, shift)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.hue(draws.uniform(-self.max_delta, self.max_delta)))


@dataclass(frozen=True)
class RandomAdjustSaturation:
    min_delta: float = 0.8
    max_delta: float = 1.25

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_delta", "max_delta")

    def __call__(self, example: Example, context: Context) -> Example:
        _need_rgb(self, example)
        factor = context.uniform(self.min_delta, self.max_delta)
        return _adjust(example, tf.image.adjust_saturation, factor)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.recolor(render_ops.saturation(draws.uniform(self.min_delta, self.max_delta)))


@dataclass(frozen=True)
class RandomDistortColor:
    color_ordering: int = 0

    def __post_init__(self) -> None:
        checks.one_of(self, "color_ordering", (0, 1))

    def _steps(self) -> list[Any]:
        steps: list[Any] = [
            RandomAdjustBrightness(32 / 255),
            RandomAdjustSaturation(0.5, 1.5),
            RandomAdjustHue(0.2),
        ]
        steps.insert(1 if self.color_ordering else 3, RandomAdjustContrast(0.5, 1.5))
        return steps

    def __call__(self, example: Example, context: Context) -> Example:
        for step in self._steps():
            example = step(example, context)
        return example

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        for step in self._steps():
            step.on_batch(batch, draws)


@dataclass(frozen=True)
class AdjustGamma:
    gamma: float = 1.0
    gain: float = 1.0

    def __post_init__(self) -> None:
        checks.not_negative(self, "gamma", "gain")

    def __call__(self, example: Example, context: Context) -> Example:
        return _adjust(example, lambda rgb: self.gain * rgb**self.gamma)


@dataclass(frozen=True)
class RGBtoGray:
    def __call__(self, example: Example, context: Context) -> Example:
        return _recolor(example, _gray)


@dataclass(frozen=True)
class RandomRGBtoGray:
    probability: float = 0.1

    def __post_init__(self) -> None:
        checks.fraction(self, "probability")

    def __call__(self, example: Example, context: Context) -> Example:
        chosen = context.chance(self.probability)

        def change(rgb: tf.Tensor) -> tf.Tensor:
            return tf.cond(chosen, lambda: _gray(rgb) + tf.zeros_like(rgb), lambda: rgb)

        return _recolor(example, change)


@dataclass(frozen=True)
class RandomJpegQuality:
    random_coef: float = 0.0
    min_jpeg_quality: int = 0
    max_jpeg_quality: int = 100
    dct_method: str = "INTEGER_ACCURATE"  # the reader's

    def __post_init__(self) -> None:
        checks.fraction(self, "random_coef")
        checks.within(self, 0, 100, "min_jpeg_quality")
        # The maximum is never drawn, so it must lie above the minimum.
        checks.within(self, self.min_jpeg_quality + 1, 101, "max_jpeg_quality")

    def __call__(self, example: Example, context: Context) -> Example:
        skip = context.chance(self.random_coef)
        quality = context.uniform(self.min_jpeg_quality, self.max_jpeg_quality, dtype=tf.int32)

        def recode(rgb: tf.Tensor) -> tf.Tensor:
            recoded = tf.image.adjust_jpeg_quality(
                tf.saturate_cast(rgb, tf.uint8), quality, self.dct_method
            )
            return tf.ensure_shape(tf.cast(recoded, tf.float32), rgb.shape)

        return _recolor(example, lambda rgb: tf.cond(skip, lambda: rgb, lambda: recode(rgb)))
