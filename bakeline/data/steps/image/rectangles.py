"""Steps that draw a rectangle by its area and shape, and crop to it or erase it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.specs import Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, range_checks
from bakeline.data.steps.image import fitting
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ColorStep, ImageStep, Size, check_channels
from bakeline.kernels.images import render_ops

_ATTEMPTS = 10


def _check_ranges(step: Any) -> None:
    checks.positive_range(step, "min_area", "max_area")
    checks.fraction(step, "max_area")
    checks.positive_range(step, "min_aspect_ratio", "max_aspect_ratio")


def _drawn_sides(step: Any, sizes: np.ndarray, most: np.ndarray, draws: BatchDraws) -> np.ndarray:
    """int [B, 2]: those of the first attempt that is no larger than most, or else zeros.

    The area is uniform, and so is the logarithm of the aspect ratio.
    """
    shares = step.min_area + (step.max_area - step.min_area) * draws.table(_ATTEMPTS)
    spread = step.max_aspect_ratio / step.min_aspect_ratio
    ratios = step.min_aspect_ratio * spread ** draws.table(_ATTEMPTS)
    areas = shares * sizes.prod(axis=1, keepdims=True)
    sides = np.rint(np.sqrt(np.dstack([areas / ratios, areas * ratios])))
    fits = ((sides > 0) & (sides <= most[:, None])).all(axis=2)
    first = sides[np.arange(len(sizes)), fits.argmax(axis=1)]
    return np.where(fits.any(axis=1, keepdims=True), first, 0).astype(np.int64)


@dataclass(frozen=True)
class RandomResizedCrop(ImageStep):
    """Of Szegedy et al. 2015, "Going Deeper with Convolutions"."""

    height: int = 0
    width: int = 0
    min_area: float = 0.08
    max_area: float = 1.0
    min_aspect_ratio: float = 3 / 4
    max_aspect_ratio: float = 4 / 3
    antialias: bool = True
    min_visible: float = 0.1

    is_random = moves_pixels = changes_size = True

    def __post_init__(self) -> None:
        fitting.check_size(self)
        _check_ranges(self)
        checks.fraction(self, "min_visible")

    def new_size(self, size: Size) -> Size:
        return self.height, self.width

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sizes = batch.sizes
        sides = _drawn_sides(self, sizes, sizes, draws)
        corners, is_drawn = draws.pair(0, sizes - sides + 1), sides > 0
        allowed = sizes[:, ::-1] * (1 / self.min_aspect_ratio, self.max_aspect_ratio)
        central = np.rint(allowed).clip(1, sizes).astype(np.int64)
        batch.crop(
            np.where(is_drawn, corners, (sizes - central) // 2),
            np.where(is_drawn, sides, central),
            overlap=self.min_visible,
        )
        batch.resample((self.height, self.width), antialias=self.antialias)


@dataclass(frozen=True)
class RandomErasing(ColorStep):
    """Of Zhong et al. 2020."""

    min_area: float = 0.02
    max_area: float = 0.33
    min_aspect_ratio: float = 1 / 3.3
    max_aspect_ratio: float = 1 / 0.3
    color: tuple[float, ...] = (0.0,)

    is_random = covers_pixels = True
    clips = False

    def __post_init__(self) -> None:
        _check_ranges(self)
        fitting.check_color(self, "color")

    def specs(self, specs: Specs) -> Specs:
        check_channels(specs, "color", len(self.color))
        return super().specs(specs)

    def problems(self, specs: Specs) -> Iterator[str]:
        return range_checks.color(specs[F.image].range, f"The color of {self.name}", self.color)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sides = _drawn_sides(self, batch.sizes, batch.sizes - 1, draws)
        corners = draws.pair(0, batch.sizes - sides + 1)
        regions = np.hstack([corners, corners + sides])[:, None]
        batch.recolor(render_ops.patches(batch.sizes, regions, self.color))
