"""Steps that warp or blur an image."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks
from bakeline.data.steps.image import fitting
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ColorStep, PaddingStep, Size
from bakeline.kernels.images import render_ops


def affine(
    degrees: np.ndarray, shear_y: Any, shear_x: Any, scales: Any, before: Any, after: Any
) -> np.ndarray:
    """[B, 3, 3] that scale, shear and turn anticlockwise about `before`, and move it to `after`."""
    cos, sin, ones = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.ones(len(degrees))
    turns = np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1)
    shears = np.array([[ones, ones * shear_y], [ones * shear_x, ones]]) * scales
    matrices = np.tile(np.eye(3), (len(degrees), 1, 1))
    matrices[:, :2, :2] = linear = turns @ shears.transpose(2, 0, 1)
    matrices[:, :2, 2] = after - (linear @ before[..., None])[..., 0]
    return matrices


@dataclass(frozen=True)
class RandomAffine(PaddingStep):
    max_rotation: float = 10.0
    max_shear: float = 2.0
    min_scale: float = 0.5
    max_scale: float = 1.5
    max_translation: float = 0.1
    height: int = 0
    width: int = 0
    pad_color: tuple[float, ...] = fitting.GRAY
    min_visible: float = 0.1
    probability: float = 1.0

    is_random = True

    def __post_init__(self) -> None:
        checks.within(self, 0, 180, "max_rotation")
        checks.within(self, 0, 40, "max_shear")
        checks.within(self, 0.001, 1000, "min_scale", "max_scale")
        checks.ordered(self, "min_scale", "max_scale")
        checks.fraction(self, "max_translation", "min_visible", "probability")
        fitting.check_color(self)
        if self.height or self.width:
            fitting.check_size(self)

    def new_size(self, size: Size) -> Size:
        return (self.height, self.width) if self.height else size

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        chosen = draws.random() < self.probability
        sizes = 0 * batch.sizes + (self.height, self.width) if self.height else batch.sizes
        limits = (self.max_rotation, *[self.max_shear] * 2, *[self.max_translation] * 2)
        degrees, shear_y, shear_x, *shifts = (chosen * draws.uniform(-n, n) for n in limits)
        scales = np.where(chosen, draws.uniform(self.min_scale, self.max_scale), 1)
        shears, centres = (
            np.tan(np.radians([shear_y, shear_x])),
            sizes * (0.5 + np.transpose(shifts)),
        )
        unblurred = (sizes - batch.sizes) // 2 + batch.sizes / 2
        centres = np.where(chosen[:, None], centres, unblurred)
        matrices = affine(degrees, shears[0], shears[1], scales, batch.sizes / 2, centres)
        batch.warp(matrices, sizes, self.pad_color, self.min_visible)


@dataclass(frozen=True)
class RandomBlur(ColorStep):
    min_sigma: float = 0.1
    max_sigma: float = 2.0
    probability: float = 0.5

    is_random = True
    clips = False

    def __post_init__(self) -> None:
        checks.within(self, 0, 16, "min_sigma", "max_sigma")
        checks.ordered(self, "min_sigma", "max_sigma")
        checks.fraction(self, "probability")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        chosen = draws.random() < self.probability
        sigmas = chosen * draws.uniform(self.min_sigma, self.max_sigma)
        batch.recolor(render_ops.blur(batch.sizes, sigmas))
