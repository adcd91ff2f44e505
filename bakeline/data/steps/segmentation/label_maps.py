"""The steps of the segmentation dialect. Labels keep their dtype, and take the nearest pixel."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.record_issues import sentence
from bakeline.data.core.specs import Specs
from bakeline.data.layouts.lists import Words
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, image_batch
from bakeline.data.steps.detection.resizers import KeepAspectRatio
from bakeline.data.steps.image import colors
from bakeline.data.steps.image.scales import RESIZE_METHODS
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ColorStep, ImageStep, Size, image_of
from bakeline.kernels.images import render_ops


def wrong_size(size: Any, *cure: Any) -> Words:
    return "The image is", size[0], "x", size[1], *cure


def _refuse_sizes(batch: ImageBatch, wrong: np.ndarray, cure: Callable[[int], Words]) -> None:
    """wrong is bool [B, 2]."""
    batch.issues.refuse(
        wrong[:, 0] | wrong[:, 1], lambda i: sentence(wrong_size(batch.sizes[i], *cure(i)))
    )


def _check_channels(step: Any, specs: Specs) -> None:
    for field, key in (("images_channel_dim", F.image), ("labels_channel_dim", keys.LABELS)):
        found = specs[key].shape[-1] if key in specs and specs[key].rank else None
        if found not in (None, getattr(step, field)):
            raise checks.wrong(step, field, f"{key} has {found} channel(s)")


def _pad_batch(batch: ImageBatch, least: Any, ignore_label: int) -> None:
    batch.label_fill = ignore_label
    batch.pad(0, np.maximum(batch.sizes, least))


@dataclass(frozen=True)
class BlockSize:
    """What a reader's block says of its images. A height of 0 says nothing."""

    height: int = 0
    width: int = 0
    resize: bool = False  # else an image of another size is an error


@dataclass(frozen=True)
class FitToBlock(ImageStep):
    """Resizes or checks each example as its block asks. The image stays uint8."""

    by_file: tuple[BlockSize, ...]

    on_graph = changes_size = True
    gives_floats = False

    def new_size(self, size: Size) -> Size:
        sides = ({b.height for b in self.by_file}, {b.width for b in self.by_file})
        return tuple(side.pop() or None if len(side) == 1 else None for side in sides)

    def cure(self, size: Any) -> Words:
        end = "in height and width. Correct those, or resize with rheight and rwidth."
        return "but its block promises", size[0], "x", size[1], end

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return np.array([[block.height, block.width, int(block.resize)] for block in self.by_file])

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        blocks = self._table[batch.files]
        sizes, resizes = blocks[:, :2], blocks[:, 2:] > 0
        _refuse_sizes(
            batch, (batch.sizes != sizes) & (sizes > 0) & ~resizes, lambda i: self.cure(sizes[i])
        )
        if resizes.any():
            batch.resize(np.where(resizes, sizes, batch.sizes))
            batch.recolor(render_ops.round_values(len(batch)))


@dataclass(frozen=True)
class RandomImageScale(ImageStep):
    min_scale_ratio: float = 0.5
    max_scale_ratio: float = 2.0
    aspect_jitter: float = 0.0
    min_size: tuple[int, int] = (0, 0)  # a smaller result is padded
    ignore_label: int = keys.IGNORE_LABEL

    on_graph = is_random = changes_size = True

    def __post_init__(self) -> None:
        checks.scale_range(self, "min_scale_ratio", "max_scale_ratio")
        checks.not_negative(self, "aspect_jitter")
        checks.ordered(self, "aspect_jitter", "min_scale_ratio")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        factors = draws.uniform(self.min_scale_ratio, self.max_scale_ratio)
        jitters = draws.uniform(-self.aspect_jitter, self.aspect_jitter)
        factors = np.column_stack([factors + jitters, factors - jitters])
        batch.resize(image_batch.scaled(batch.sizes, factors), align_corners=True)
        _pad_batch(batch, self.min_size, self.ignore_label)


@dataclass(frozen=True)
class RandomImageCrop(ImageStep):
    crop_height: int
    crop_width: int
    images_channel_dim: int = 3
    labels_channel_dim: int = 1

    on_graph = is_random = moves_pixels = changes_size = True
    gives_floats = False

    def __post_init__(self) -> None:
        checks.image_size(self, "crop_height", "crop_width")

    def new_size(self, size: Size) -> Size:
        return self.crop_height, self.crop_width

    def specs(self, specs: Specs) -> Specs:
        _check_channels(self, specs)
        return super().specs(specs)

    @property
    def cure(self) -> str:
        size = f"{self.crop_height} x {self.crop_width}"
        return f"and too small to crop {size} from. Scale or resize it first."

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = (self.crop_height, self.crop_width)
        _refuse_sizes(batch, batch.sizes < size, lambda _: (self.cure,))
        batch.crop(draws.pair(0, batch.sizes - size + 1), size)


@dataclass(frozen=True)
class SetFixedImageSize(ImageStep):
    fixed_height: int
    fixed_width: int
    images_channel_dim: int = 3
    labels_channel_dim: int = 1

    on_graph = changes_size = True
    gives_floats = False

    def __post_init__(self) -> None:
        checks.positive(self, "fixed_height", "fixed_width")

    def new_size(self, size: Size) -> Size:
        return self.fixed_height, self.fixed_width

    def specs(self, specs: Specs) -> Specs:
        _check_channels(self, specs)
        if not (image := image_of(specs)).fits([self.fixed_height, self.fixed_width, None]):
            cure = f"with fixed_width it must match the image, {image.shape[0]} x {image.shape[1]}"
            raise checks.wrong(self, "fixed_height", cure)
        return super().specs(specs)

    @property
    def cure(self) -> str:
        size = f"{self.fixed_height} x {self.fixed_width}"
        return f"but set_fixed_image_size promises {size}. It does not resize."

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = (self.fixed_height, self.fixed_width)
        _refuse_sizes(batch, batch.sizes != size, lambda _: (self.cure,))


@dataclass(frozen=True)
class AspectRatioImageResize(ImageStep):
    min_dimension: int = 600
    max_dimension: int = 1024
    resize_method: str = "BILINEAR"
    pad_to_max_dimension: bool = False
    ignore_label: int = keys.IGNORE_LABEL

    on_graph = changes_size = True

    def __post_init__(self) -> None:
        checks.positive_range(self, "min_dimension", "max_dimension")
        checks.within_pixels(
            self, "max_dimension" if self.pad_to_max_dimension else "min_dimension", "min_dimension"
        )
        checks.one_of(self, "resize_method", RESIZE_METHODS)

    def new_size(self, size: Size) -> Size:
        return (self.max_dimension if self.pad_to_max_dimension else None,) * 2

    def has_batch_form(self, specs: Specs) -> bool:
        return self.resize_method == "BILINEAR"

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        resizer = KeepAspectRatio(
            min_dimension=self.min_dimension, max_dimension=self.max_dimension
        )
        batch.resize(resizer.scaled_sizes(batch.sizes), align_corners=True)
        if self.pad_to_max_dimension:
            _pad_batch(batch, self.max_dimension, self.ignore_label)


@dataclass(frozen=True)
class RandomSat(colors.RgbStep):
    min_scale: float = 0.9
    max_scale: float = 1.1

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative_range(self, "min_scale", "max_scale")

    @property
    def saturation(self) -> colors.RandomAdjustSaturation:
        return colors.RandomAdjustSaturation(self.min_scale, self.max_scale)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        self.saturation.apply(batch, draws)


@dataclass(frozen=True)
class SaltAndPepper(ColorStep):
    corrupt_ratio: float = 0.004
    kern_size: int = 5

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.fraction(self, "corrupt_ratio")
        checks.positive(self, "kern_size")

    def has_batch_form(self, specs: Specs) -> bool:
        return False


@dataclass(frozen=True)
class PadToShape(ImageStep):
    """Pads below and to the right: the image with 0. A side of None stays as it is."""

    height: int | None
    width: int | None
    ignore_label: int = keys.IGNORE_LABEL

    on_graph = changes_size = True
    gives_floats = False

    def __post_init__(self) -> None:
        checks.positive(self, *(f for f in ("height", "width") if getattr(self, f) is not None))

    def new_size(self, size: Size) -> Size:
        for field, side in zip(("height", "width"), size, strict=True):
            if side and side > (getattr(self, field) or side):
                raise checks.wrong(self, field, f"pad_to_shape cannot cut the image's {side}")
        return self.height or size[0], self.width or size[1]

    def cure(self, size: Any) -> Words:
        return "and exceeds the", size[0], "x", size[1], "of pad_to_shape. Raise that."

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = np.array([self.height or 0, self.width or 0])
        limits = np.where(size > 0, size, batch.sizes)
        _refuse_sizes(batch, batch.sizes > limits, lambda i: self.cure(limits[i]))
        _pad_batch(batch, size, self.ignore_label)


@dataclass(frozen=True)
class ImageToFloat(ImageStep):
    """Ends a list of steps, so that crops and flips before it move a quarter of the bytes."""

    on_graph = True

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        """The pixels are rendered in the dtype of the last specs."""
