"""Steps that put the image, or a crop of it, on a larger canvas."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.specs import Specs
from bakeline.data.core.step import specs_after
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, range_checks
from bakeline.data.steps.image import crops
from bakeline.data.steps.image_batch import ImageBatch, scaled
from bakeline.data.steps.image_step import ImageStep, PaddingStep


def _pad_batch(batch: ImageBatch, draws: BatchDraws, least: Any, most: Any, color: Any) -> None:
    most = np.maximum(most, batch.sizes)
    canvas = draws.pair(np.minimum(np.maximum(least, batch.sizes), most), most)
    batch.pad(draws.pair(0, canvas - batch.sizes), canvas, color if np.size(color) else None)


class RandomPad(PaddingStep):
    """An empty pad_color is each channel's mean."""

    on_graph = is_random = True

    @property
    def gives_floats(self) -> bool:  # type: ignore[override]
        """Unless uint8 holds the colour."""
        return not (self.pad_color and all(value in range(256) for value in self.pad_color))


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
class RandomPadImage(RandomPad):
    min_image_height: int | None = None
    min_image_width: int | None = None
    max_image_height: int | None = None
    max_image_width: int | None = None
    pad_color: tuple[float, ...] = ()

    keeps_boxes = True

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

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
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
class RandomAbsolutePadImage(RandomPad):
    max_height_padding: int = 0
    max_width_padding: int = 0
    pad_color: tuple[float, ...] = ()

    keeps_boxes = True

    def __post_init__(self) -> None:
        checks.within(self, 0, 4 * checks.MOST_SIDE, "max_height_padding", "max_width_padding")
        _check_color(self)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        most = np.add(batch.sizes, (self.max_height_padding, self.max_width_padding))
        _pad_batch(batch, draws, batch.sizes, most, self.pad_color)


@dataclass(frozen=True)
class RandomCropPadImage(crops.CropRule, RandomPad):
    min_padded_size_ratio: tuple[float, ...] = (1.0, 1.0)
    max_padded_size_ratio: tuple[float, ...] = (2.0, 2.0)
    pad_color: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_size_ratios(self)
        _check_color(self)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        _crop_and_pad(batch, draws, [self])


def _crop_and_pad(
    batch: ImageBatch, draws: BatchDraws, rules: Sequence[RandomCropPadImage]
) -> None:
    """The canvas's limits are ratios to the size before the crop."""
    sizes, chosen = batch.sizes, crops.crop_batch(batch, draws, crops.table_of(rules))
    least, most, colors = (
        np.array([getattr(rule, field) for rule in rules], np.float32)[chosen]
        for field in ("min_padded_size_ratio", "max_padded_size_ratio", "pad_color")
    )
    _pad_batch(batch, draws, scaled(sizes, least), scaled(sizes, most), colors)


def _listed_rule(
    pad_color_r: float = 0.0, pad_color_g: float = 0.0, pad_color_b: float = 0.0, **fields: Any
) -> RandomCropPadImage:
    """The rule of an SSDRandomCropPadOperation, whose ratios have no default."""
    fields = {"min_padded_size_ratio": (), "max_padded_size_ratio": (), **fields}
    return RandomCropPadImage(**fields, pad_color=(pad_color_r, pad_color_g, pad_color_b))


@dataclass(frozen=True)
class SSDRandomCropPad(ImageStep):
    operations: tuple[crops.Operation, ...] = ()

    on_graph = is_random = moves_pixels = changes_size = True

    def __post_init__(self) -> None:
        _ = self.rules  # which checks them

    @functools.cached_property
    def rules(self) -> list[RandomCropPadImage]:
        if self.operations:
            return crops.rules_of(_listed_rule, self.operations)
        return crops.rules_of(RandomCropPadImage, crops.SSD_OPERATIONS[1:])

    def specs(self, specs: Specs) -> Specs:
        return specs_after(self.rules, specs)

    def problems(self, specs: Specs) -> Iterator[str]:
        yield from super().problems(specs)
        for rule in self.rules:
            setting = f"A pad colour of {self.name}"
            yield from range_checks.color(specs[F.image].range, setting, rule.pad_color)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        _crop_and_pad(batch, draws, self.rules)


@dataclass(frozen=True)
class SSDRandomCropPadFixedAspectRatio(ImageStep):
    operations: tuple[crops.Operation, ...] = ()
    aspect_ratio: float = 1.0
    min_padded_size_ratio: tuple[float, ...] = (1.0, 1.0)
    max_padded_size_ratio: tuple[float, ...] = (2.0, 2.0)

    on_graph = is_random = moves_pixels = changes_size = True
    gives_floats = False

    def __post_init__(self) -> None:
        _ = self.crop  # which checks the operations
        checks.positive(self, "aspect_ratio")
        _check_size_ratios(self)

    @functools.cached_property
    def crop(self) -> crops.SSDRandomCrop:
        return crops.SSDRandomCrop(self.operations)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        self.crop.apply(batch, draws)
        sizes, ratio = batch.sizes.astype(np.float32), np.float32(self.aspect_ratio)
        smallest = np.maximum(sizes, np.column_stack([sizes[:, 1] / ratio, sizes[:, 0] * ratio]))
        most = (sizes * self.max_padded_size_ratio / smallest).min(axis=1).clip(1)
        least = (sizes * self.min_padded_size_ratio / smallest).max(axis=1).clip(1, most)
        factors = least + (most - least) * draws.random()
        batch.pad(0, np.rint(smallest * factors[:, None]).astype(np.int64))


@dataclass(frozen=True)
class RandomSelfConcatImage(ImageStep):
    concat_vertical_probability: float = 0.1
    concat_horizontal_probability: float = 0.1

    on_graph = is_random = moves_pixels = changes_size = True
    gives_floats = False

    adds_boxes = True

    def __post_init__(self) -> None:
        checks.fraction(self, "concat_vertical_probability", "concat_horizontal_probability")

    def has_batch_form(self, specs: Specs) -> bool:
        return False
