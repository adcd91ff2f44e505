"""Steps that crop to a window inside the image."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np

from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.image.crop_sampling import draw_windows
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep, Size
from bakeline.errors import ConfigError

Operation = Mapping[str, Any]  # the fields of one of the SSDRandomCrop*Operation messages
T = TypeVar("T")


@dataclass(frozen=True)
class CropRule:
    """Which windows may be drawn, and what becomes of the boxes."""

    min_object_covered: float = 1.0
    min_aspect_ratio: float = 0.75
    max_aspect_ratio: float = 1.33
    min_area: float = 0.1
    max_area: float = 1.0
    overlap_thresh: float = 0.3
    random_coef: float = 0.0
    clip_boxes: bool = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "min_object_covered")
        checks.positive_range(self, "min_aspect_ratio", "max_aspect_ratio")
        checks.positive_range(self, "min_area", "max_area")
        checks.fraction(self, "max_area", "overlap_thresh", "random_coef")

    @property
    def ranges(self) -> tuple[tuple[float, float], tuple[float, float]]:
        return (self.min_aspect_ratio, self.max_aspect_ratio), (self.min_area, self.max_area)


# The sampling of Liu et al. 2016, "SSD: Single Shot MultiBox Detector".
SSD_OPERATIONS: tuple[Operation, ...] = tuple(
    {
        "min_object_covered": overlap,
        "min_aspect_ratio": 0.5,
        "max_aspect_ratio": 2.0,
        "min_area": 0.1,
        "max_area": 1.0,
        "overlap_thresh": overlap,
        "random_coef": 0.15,
    }
    for overlap in (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
)


def rules_of(rule: Callable[..., T], operations: Sequence[Operation], **fixed: Any) -> list[T]:
    """Makes a rule of each operation, in which the numbers that are left out are 0."""
    zeros = dict.fromkeys(SSD_OPERATIONS[0], 0.0)
    rules = []
    for index, operation in enumerate(operations):
        try:
            rules.append(rule(**{**zeros, **operation, **fixed}))
        except ConfigError as error:
            raise ConfigError(f"in operations[{index}], {error}") from None
    return rules


def crop_batch(batch: ImageBatch, draws: BatchDraws, rules: np.ndarray) -> np.ndarray:
    """Crops each image by one of the rules, which are from `table_of`. Returns their numbers."""
    chosen = rules[numbers := draws.index(len(rules))]
    boxes = batch.rows.get(F.groundtruth_boxes, np.zeros((len(batch), 0, 4), np.float32))
    windows = draw_windows(draws.keys, batch.sizes, np.array(boxes), batch.kept, chosen)
    overlap, skip, clip = chosen[:, 5:].T
    batch.crop(
        windows[:, :2], windows[:, 2:], overlap=overlap, clip=clip > 0, skip=draws.random() < skip
    )
    return numbers


class CropStep(ImageStep):
    on_graph = is_random = moves_pixels = changes_size = only_reframes = True
    gives_floats = False


def table_of(rules: Sequence[CropRule]) -> np.ndarray:
    return np.array([[getattr(r, field.name) for field in fields(CropRule)] for r in rules], float)


@dataclass(frozen=True)
class RandomCropImage(CropRule, CropStep):
    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        crop_batch(batch, draws, table_of([self]))


@dataclass(frozen=True)
class RandomCropToAspectRatio(CropStep):
    aspect_ratio: float = 1.0
    overlap_thresh: float = 0.3
    clip_boxes: bool = True

    def __post_init__(self) -> None:
        checks.positive(self, "aspect_ratio")
        checks.fraction(self, "overlap_thresh")

    def _cropped(self, sizes: np.ndarray) -> np.ndarray:
        heights, widths = sizes.astype(np.float32).T
        sides = np.rint(np.column_stack([widths / self.aspect_ratio, heights * self.aspect_ratio]))
        return np.clip(sides.astype(np.int64), 1, sizes)

    def new_size(self, size: Size) -> Size:
        return (None, None) if None in size else tuple(self._cropped(np.array([size]))[0].tolist())

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        sizes = self._cropped(batch.sizes)
        corners = draws.pair(0, batch.sizes - sizes + 1)
        batch.crop(corners, sizes, overlap=self.overlap_thresh, clip=self.clip_boxes)


@dataclass(frozen=True)
class SSDRandomCrop(CropStep):
    operations: tuple[Operation, ...] = ()

    def __post_init__(self) -> None:
        _ = self.rules  # which checks them

    @functools.cached_property
    def rules(self) -> list[CropRule]:
        return rules_of(CropRule, self.operations or SSD_OPERATIONS)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return table_of(self.rules)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        crop_batch(batch, draws, self._table)


@dataclass(frozen=True)
class SSDRandomCropFixedAspectRatio(CropStep):
    operations: tuple[Operation, ...] = ()
    aspect_ratio: float = 1.0

    def __post_init__(self) -> None:
        checks.positive(self, "aspect_ratio")
        _ = self.rules  # which checks them

    @functools.cached_property
    def rules(self) -> list[CropRule]:
        fixed = {"min_aspect_ratio": self.aspect_ratio, "max_aspect_ratio": self.aspect_ratio}
        return rules_of(CropRule, self.operations or SSD_OPERATIONS, **fixed)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return table_of(self.rules)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        crop_batch(batch, draws, self._table)
        RandomCropToAspectRatio(self.aspect_ratio).apply(batch, draws)
