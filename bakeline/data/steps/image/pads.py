"""Steps that put the image, or a crop of it, on a larger canvas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.image import crops
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.data.tf.steps.view import View
from bakeline.errors import ConfigError


def _pad(example: Example, context: Context, least: Any, most: Any, color: Any) -> Example:
    """Pads to sides from [least, most). The image's own size prevails, and then most."""
    size = geometry.image_size(example)
    most = tf.maximum(most, size)
    canvas = geometry.draw_pair(context, tf.minimum(tf.maximum(least, size), most), most)
    before = geometry.draw_pair(context, 0, canvas - size)
    return geometry.pad(example, before, canvas, _fills(example, color))


def _pad_batch(batch: ImageBatch, draws: BatchDraws, least: Any, most: Any, color: Any) -> None:
    most = np.maximum(most, batch.sizes)
    canvas = draws.pair(np.minimum(np.maximum(least, batch.sizes), most), most)
    batch.pad(draws.pair(0, canvas - batch.sizes), canvas, color or None)


def _fit_for(example: Example, *colors: Sequence[float]) -> Example:
    """Makes the image float32, unless uint8 holds each of these fills. An empty one is the mean."""
    if all(color and all(value in range(256) for value in color) for color in colors):
        return example
    return {**example, F.image: tf.cast(geometry.image_of(example), tf.float32)}


def _fills(example: Example, color: Any) -> dict[str, tf.Tensor]:
    """Each channel's mean if color is empty. Otherwise color, and 0 in additional channels."""
    color = tf.convert_to_tensor(color, tf.float32)
    given, image = color.shape[0], geometry.image_of(example)
    if not given:
        images = keys.of_kind(example, Kind.IMAGE)
        return {key: tf.reduce_mean(tf.cast(example[key], tf.float32), [0, 1]) for key in images}
    if given > (image.shape[2] or given):
        raise ConfigError(
            f"pad_color has {given} values, but the image has {image.shape[2]} channel(s)."
        )
    if given == 1:
        return {F.image: color}
    return {F.image: tf.pad(color, [[0, tf.shape(image)[2] - given]])}


def _check_color(step: Any) -> None:
    if len(step.pad_color) == 2 or not all(map(math.isfinite, step.pad_color)):
        raise checks.wrong(step, "pad_color", "give red, green and blue, or leave it unset")


def _check_size_ratios(step: Any) -> None:
    for field in ("min_padded_size_ratio", "max_padded_size_ratio"):
        ratios = getattr(step, field)
        if len(ratios) != 2 or not all(0 <= ratio <= 1000 for ratio in ratios):
            raise checks.wrong(
                step, field, "give two ratios up to 1000, for the height and the width"
            )


@dataclass(frozen=True)
class RandomPadImage:
    min_image_height: int | None = None
    min_image_width: int | None = None
    max_image_height: int | None = None
    max_image_width: int | None = None
    pad_color: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        _check_color(self)
        for bound in ("min", "max"):
            pair = (f"{bound}_image_height", f"{bound}_image_width")
            given = [field for field in pair if getattr(self, field) is not None]
            if len(given) == 1:
                raise checks.wrong(self, given[0], f"give both {' and '.join(pair)}, or neither")
            checks.not_negative(self, *given)
            if given:
                checks.within_pixels(self, *pair)

    def __call__(self, example: Example, context: Context) -> Example:
        size = geometry.image_size(example)
        least = (self.min_image_height, self.min_image_width)
        most = (self.max_image_height, self.max_image_width)
        return _pad(
            _fit_for(example, self.pad_color),
            context,
            size if None in least else least,
            2 * size if None in most else most,
            self.pad_color,
        )

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        least = (self.min_image_height, self.min_image_width)
        most = (self.max_image_height, self.max_image_width)
        _pad_batch(
            batch,
            draws,
            batch.sizes if None in least else least,
            2 * batch.sizes if None in most else most,
            self.pad_color,
        )


@dataclass(frozen=True)
class RandomAbsolutePadImage:
    max_height_padding: int = 0
    max_width_padding: int = 0
    pad_color: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        checks.within(self, 0, 4 * checks.MOST_SIDE, "max_height_padding", "max_width_padding")
        _check_color(self)

    def __call__(self, example: Example, context: Context) -> Example:
        size = geometry.image_size(example)
        most = tf.add(size, (self.max_height_padding, self.max_width_padding))
        return _pad(_fit_for(example, self.pad_color), context, size, most, self.pad_color)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        most = np.add(batch.sizes, (self.max_height_padding, self.max_width_padding))
        _pad_batch(batch, draws, batch.sizes, most, self.pad_color)


@dataclass(frozen=True)
class RandomCropPadImage(crops.CropRule):
    min_padded_size_ratio: tuple[float, ...] = (1.0, 1.0)
    max_padded_size_ratio: tuple[float, ...] = (2.0, 2.0)
    pad_color: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_size_ratios(self)
        _check_color(self)

    def __call__(self, example: Example, context: Context) -> Example:
        return _crop_and_pad(example, context, [self])


def _crop_and_pad(
    example: Example, context: Context, rules: Sequence[RandomCropPadImage]
) -> Example:
    view, choice = View.of(example), crops.Choice(rules, context)
    least = geometry.scaled(view.size, choice.setting("min_padded_size_ratio"))
    most = geometry.scaled(view.size, choice.setting("max_padded_size_ratio"))
    example = crops.crop(view, context, choice).render()
    example = _fit_for(example, *(rule.pad_color for rule in rules))
    return _pad(example, context, least, most, choice.setting("pad_color"))


def _listed_rule(
    pad_color_r: float = 0.0, pad_color_g: float = 0.0, pad_color_b: float = 0.0, **fields: Any
) -> RandomCropPadImage:
    """The rule of an SSDRandomCropPadOperation, whose ratios have no default."""
    fields = {"min_padded_size_ratio": (), "max_padded_size_ratio": (), **fields}
    return RandomCropPadImage(**fields, pad_color=(pad_color_r, pad_color_g, pad_color_b))


@dataclass(frozen=True)
class SSDRandomCropPad:
    operations: tuple[crops.Operation, ...] = ()

    def __post_init__(self) -> None:
        self._rules()

    def _rules(self) -> list[RandomCropPadImage]:
        if self.operations:
            return crops.rules_of(_listed_rule, self.operations)
        return crops.rules_of(RandomCropPadImage, crops.SSD_OPERATIONS[1:])

    def __call__(self, example: Example, context: Context) -> Example:
        return _crop_and_pad(example, context, self._rules())


@dataclass(frozen=True)
class SSDRandomCropPadFixedAspectRatio:
    operations: tuple[crops.Operation, ...] = ()
    aspect_ratio: float = 1.0
    min_padded_size_ratio: tuple[float, ...] = (1.0, 1.0)
    max_padded_size_ratio: tuple[float, ...] = (2.0, 2.0)

    def __post_init__(self) -> None:
        crops.SSDRandomCrop(self.operations)
        checks.positive(self, "aspect_ratio")
        _check_size_ratios(self)

    def __call__(self, example: Example, context: Context) -> Example:
        example = crops.SSDRandomCrop(self.operations)(example, context)
        size = tf.cast(geometry.image_size(example), tf.float32)
        smallest = tf.maximum(size, [size[1] / self.aspect_ratio, size[0] * self.aspect_ratio])
        most = tf.maximum(tf.reduce_min(size * self.max_padded_size_ratio / smallest), 1.0)
        least = tf.maximum(tf.reduce_max(size * self.min_padded_size_ratio / smallest), 1.0)
        canvas = tf.round(smallest * context.uniform(tf.minimum(least, most), most))
        return geometry.pad(example, (0, 0), tf.cast(canvas, tf.int32))


@dataclass(frozen=True)
class RandomSelfConcatImage:
    concat_vertical_probability: float = 0.1
    concat_horizontal_probability: float = 0.1

    def __post_init__(self) -> None:
        checks.fraction(self, "concat_vertical_probability", "concat_horizontal_probability")

    def __call__(self, example: Example, context: Context) -> Example:
        down = context.chance(self.concat_vertical_probability)
        right = context.chance(self.concat_horizontal_probability)
        example = geometry.only_if(down, lambda known: geometry.double(known, 0), example)
        return geometry.only_if(right, lambda known: geometry.double(known, 1), example)
