"""Steps that change the scale: resizes, and the square crops of CenterNet and EfficientDet."""

from dataclasses import dataclass

import numpy as np

from bakeline.data.core.specs import Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks, image_batch
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep, Size

RESIZE_METHODS = ("BILINEAR", "NEAREST_NEIGHBOR", "BICUBIC", "AREA")


@dataclass(frozen=True)
class ResizeImage(ImageStep):
    new_height: int = 0
    new_width: int = 0
    method: str = "BILINEAR"
    antialias: bool = False

    on_graph = changes_size = True
    batch_only_fields = ("antialias",)

    def __post_init__(self) -> None:
        checks.image_size(self, "new_height", "new_width")
        checks.one_of(self, "method", RESIZE_METHODS)
        if self.antialias and self.method != "BILINEAR":
            raise checks.wrong(self, "method", "with antialias, give BILINEAR")

    def new_size(self, size: Size) -> Size:
        return self.new_height, self.new_width

    def has_batch_form(self, specs: Specs) -> bool:
        return self.method == "BILINEAR"

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        if self.antialias:
            batch.resample((self.new_height, self.new_width), antialias=True)
        else:
            batch.resize((self.new_height, self.new_width))


@dataclass(frozen=True)
class RandomResizeMethod(ImageStep):
    target_height: int = 0
    target_width: int = 0

    on_graph = is_random = changes_size = True

    def __post_init__(self) -> None:
        checks.image_size(self, "target_height", "target_width")

    def new_size(self, size: Size) -> Size:
        return self.target_height, self.target_width

    def has_batch_form(self, specs: Specs) -> bool:
        return False


@dataclass(frozen=True)
class RandomImageScale(ImageStep):
    min_scale_ratio: float = 0.5
    max_scale_ratio: float = 2.0

    on_graph = is_random = changes_size = True

    def __post_init__(self) -> None:
        checks.scale_range(self, "min_scale_ratio", "max_scale_ratio")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        factors = draws.uniform(self.min_scale_ratio, self.max_scale_ratio)[:, None]
        batch.resize(image_batch.scaled(batch.sizes, factors), align_corners=True)


@dataclass(frozen=True)
class RandomDownscaleToTargetPixels(ImageStep):
    random_coef: float = 0.0
    min_target_pixels: int = 300_000
    max_target_pixels: int = 500_000

    on_graph = is_random = changes_size = True

    def __post_init__(self) -> None:
        checks.fraction(self, "random_coef")
        checks.positive_range(self, "min_target_pixels", "max_target_pixels")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        pixels, span = batch.sizes.prod(axis=1), self.max_target_pixels - self.min_target_pixels
        targets = self.min_target_pixels + draws.index(span)
        factors = np.sqrt(targets.astype(np.float32) / pixels.astype(np.float32))[:, None]
        stays = (draws.random() < self.random_coef) | (pixels <= targets)
        batch.resize(
            np.where(stays[:, None], batch.sizes, image_batch.scaled(batch.sizes, factors))
        )


@dataclass(frozen=True)
class RandomSquareCropByScale(ImageStep):
    """The crop of Zhou et al. 2019, "Objects as Points"."""

    max_border: int = 128
    scale_min: float = 0.6
    scale_max: float = 1.3
    num_scales: int = 8

    on_graph = is_random = moves_pixels = changes_size = True
    gives_floats = False

    def __post_init__(self) -> None:
        checks.not_negative(self, "max_border")
        checks.scale_range(self, "scale_min", "scale_max")
        checks.positive(self, "num_scales")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sizes, limit = batch.sizes, max(self.max_border, 1)
        scales = np.linspace(self.scale_min, self.scale_max, self.num_scales, dtype=np.float32)
        sides = image_batch.scaled(sizes.max(axis=1), scales[draws.index(self.num_scales)])[:, None]
        powers = 2 ** np.arange(limit.bit_length())[:, None, None]
        divisors = np.where(powers * sizes >= 2 * limit, powers, limit).min(axis=0)
        borders = np.minimum(self.max_border // divisors, sizes // 2)
        batch.crop(draws.pair(borders, sizes - borders + 1) - sides // 2, sides)


@dataclass(frozen=True)
class RandomScaleCropAndPadToSquare(ImageStep):
    """The scale jitter of Tan et al. 2020, "EfficientDet"."""

    output_size: int = 512
    scale_min: float = 0.1
    scale_max: float = 2.0

    on_graph = is_random = moves_pixels = changes_size = True

    def __post_init__(self) -> None:
        checks.image_size(self, "output_size", "output_size")
        checks.scale_range(self, "scale_min", "scale_max")

    def new_size(self, size: Size) -> Size:
        return self.output_size, self.output_size

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sides = batch.sizes.astype(np.float32)
        long_sides = draws.uniform(self.scale_min, self.scale_max)[:, None] * self.output_size
        batch.resize(image_batch.scaled(sides / sides.max(axis=1, keepdims=True), long_sides))
        batch.crop(draws.pair(0, batch.sizes - self.output_size), self.output_size)
