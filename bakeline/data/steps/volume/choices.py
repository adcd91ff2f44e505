"""`one_of` for volume steps. It shares their pass, as one step of their kind."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bakeline.data.core.choice import Choice, common_shape
from bakeline.data.core.random_source import Random
from bakeline.data.core.specs import StaticShape
from bakeline.data.steps.volume.volume_pass import GeometricStep, ImageFilter, ToneStep
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import tones
from bakeline.kernels.volumes.warps import Warps


class _OfVolumes(Choice):
    @property
    def also_reads(self) -> tuple[str, ...]:
        """None of the steps reads more than the voxel size."""
        return max(each.also_reads for each in self.step)

    def _drawn(self, random: Random) -> Iterator[tuple[Any, Random]]:
        """Each step that some examples get, with draws in which only those are active."""
        picks = self.picks(random.random())
        for number in sorted(set(picks.tolist()) - {len(self.step)}):
            yield self.step[number], random.only(picks == number)


class OneOfWarps(_OfVolumes, GeometricStep):
    @property
    def exact(self) -> bool:  # type: ignore[override]
        return all(each.exact for each in self.step)

    @property
    def changes_shape(self) -> bool:  # type: ignore[override]
        return any(each.changes_shape for each in self.step)

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return common_shape([shape, *(each.static_shape(shape) for each in self.step)])

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        for step, own in self._drawn(random):
            warp = step.extend(warp, own, *values)
        return warp


class OneOfIntensities(_OfVolumes, ImageFilter):
    @property
    def mixes_voxels(self) -> bool:
        return any(each.mixes_voxels for each in self.step)

    def filter(self, images: Array, random: Random, *values: np.ndarray) -> Array:
        for step, own in self._drawn(random):
            if not isinstance(step, ToneStep):
                images = step.filter(images, own, *values)
            elif tone := step.draw(own):
                tones.change(images, [tone])
        return images
