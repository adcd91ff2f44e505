"""`one_of` for volume steps. It shares their pass, as one step of their kind."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeline.data.core.choice import Choice, common_shape
from bakeline.data.core.kernel_step import Random
from bakeline.data.core.specs import StaticShape
from bakeline.data.steps.volume.volume_pass import GeometricStep, ImageFilter, ToneStep
from bakeline.kernels import Warp
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import tones


class _OfVolumes(Choice):
    @property
    def also_reads(self) -> tuple[str, ...]:
        """None of the steps reads more than the voxel size."""
        return max(each.also_reads for each in self.step)


class OneOfWarps(_OfVolumes, GeometricStep):
    @property
    def exact(self) -> bool:  # type: ignore[override]
        return all(each.exact for each in self.step)

    @property
    def changes_shape(self) -> bool:  # type: ignore[override]
        return any(each.changes_shape for each in self.step)

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return common_shape([shape, *(each.static_shape(shape) for each in self.step)])

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        step = (*self.step, None)[self.picks(random.random())]
        return step.extend(warp, random, *values) if step else warp


class OneOfIntensities(_OfVolumes, ImageFilter):
    """Each step runs on all volumes, and those that did not draw it give it draws that skip it."""

    @property
    def mixes_voxels(self) -> bool:
        return any(each.mixes_voxels for each in self.step)

    def filter(
        self, images: Array, randoms: Sequence[Random], *values: Sequence[np.ndarray]
    ) -> Array:
        picks = self.picks([random.random() for random in randoms]).tolist()
        for number in sorted(set(picks) - {len(self.step)}):
            own = [r if n == number else _Skipping() for r, n in zip(randoms, picks, strict=True)]
            if isinstance(step := self.step[number], ToneStep):
                tones.change(images, [[step.draw(random)] for random in own])
            else:
                images = step.filter(images, own, *values)
        return images


class _Skipping:
    """Draws the upper end of any range, which is below no probability."""

    def random(self) -> float:
        return 1.0

    def uniform(self, low: float, high: float, size: tuple[int, ...] | None = None) -> Any:
        return high if size is None else np.full(size, high)
