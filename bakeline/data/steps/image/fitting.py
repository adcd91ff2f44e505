"""Steps that bring an image to a model's size without stretching it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks
from bakeline.data.steps.checks import MOST_SIDE
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep, PaddingStep, Size

GRAY = (114.0,)


def check_size(step: Any, least: int = 1) -> None:
    checks.within(step, least, MOST_SIDE, "height", "width")


def check_color(step: Any, field: str = "pad_color") -> None:
    color = getattr(step, field)
    if len(color) not in (1, 3) or not all(map(math.isfinite, color)):
        raise checks.wrong(step, field, "give one value, or red, green and blue")


def fitted(sizes: np.ndarray, room: Any, most_scale: float = math.inf) -> np.ndarray:
    """The largest sizes of these aspect ratios that the room holds."""
    scales = (room / sizes).min(axis=1, keepdims=True).clip(max=most_scale)
    return np.rint(sizes * scales).astype(np.int64).clip(1)


@dataclass(frozen=True)
class Letterbox(PaddingStep):
    height: int = 0
    width: int = 0
    pad_color: tuple[float, ...] = GRAY
    centered: bool = True
    enlarge: bool = True
    antialias: bool = True

    keeps_boxes = True

    def __post_init__(self) -> None:
        check_size(self)
        check_color(self)

    def new_size(self, size: Size) -> Size:
        return self.height, self.width

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = np.array([self.height, self.width])
        sizes = fitted(batch.sizes, size, math.inf if self.enlarge else 1)
        batch.resample(sizes, antialias=self.antialias)
        batch.pad((size - sizes) // 2 * self.centered, size, self.pad_color)


@dataclass(frozen=True)
class ResizeShortestEdge(ImageStep):
    sizes: tuple[int, ...] = ()
    max_size: int | None = None
    antialias: bool = True

    changes_size = True

    def __post_init__(self) -> None:
        if not self.sizes or not all(0 < size <= MOST_SIDE for size in self.sizes):
            raise checks.wrong(self, "sizes", f"give one or more, from 1 to {MOST_SIDE}")
        if self.max_size is not None:
            checks.within(self, max(self.sizes), MOST_SIDE, "max_size")

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return len(self.sizes) > 1

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        wanted = np.take(self.sizes, draws.index(len(self.sizes)))[:, None]
        sizes = batch.sizes * wanted // batch.sizes.min(axis=1, keepdims=True)
        longest = sizes.max(axis=1, keepdims=True)
        sizes = sizes * longest.clip(max=self.max_size or MOST_SIDE) // longest
        batch.resample(sizes.clip(1), antialias=self.antialias)


@dataclass(frozen=True)
class CenterCrop(ImageStep):
    height: int = 0
    width: int = 0

    moves_pixels = changes_size = True
    gives_floats = False

    def __post_init__(self) -> None:
        check_size(self)

    def new_size(self, size: Size) -> Size:
        return self.height, self.width

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        size = (self.height, self.width)
        half = (batch.sizes - size) / 2  # rounded as by torchvision
        batch.crop(np.where(half < 0, np.ceil(half), np.rint(half)).astype(np.int64), size)
