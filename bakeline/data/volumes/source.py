"""Stored volumes as a plan's source. An example is a crop, which the plan's first steps place."""

from dataclasses import dataclass

import numpy as np

from bakeline.data.core.keys import INTENSITY_RANGE, VALID_MASK
from bakeline.data.core.plan import Source
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import STRING, Spec, Specs, stored_volume
from bakeline.data.volumes import source_grid
from bakeline.data.volumes.regions import Regions


@dataclass(frozen=True)
class Grid:
    shape: tuple[int, ...]
    overlap: tuple[int, ...]
    fill_value: float = 0.0  # with reflect, the padding of the crop that the model was trained on
    reflect: bool = False

    def starts(self, axis: int, length: int) -> list[int]:
        """The last crop ends where the volume does."""
        last = max(length - self.shape[axis], 0)
        return [*range(0, last, self.shape[axis] - self.overlap[axis]), last]


@dataclass(frozen=True)
class VolumeSource(Source):
    volumes: Regions
    crops_per_epoch: int = 0
    grid: Grid | None = None

    def specs(self) -> Specs:
        volumes = self.volumes
        specs = {
            "image": stored_volume(volumes.channels, volumes.image_dtype, volumes.image_range),
            VALID_MASK: Spec([None] * 3, np.uint8),
            **dict.fromkeys(("crop_begin", "origin", "volume_shape"), Spec([3], np.int64)),
            "voxel_size": Spec([3]),
            "name": Spec([], STRING),
        }
        if volumes.label_dtype is not None:
            specs["instance_labels"] = Spec([None] * 3, volumes.label_dtype)
        if volumes.is_cohort:
            specs["case"] = Spec([], STRING)
        if self.grid:
            specs[source_grid.KEY] = Spec([], STRING)
        if volumes.needs.skeletons:
            specs["skeleton_points"] = Spec([None, 3])
            specs["skeleton_ids"] = Spec([None], volumes.label_dtype)
        if volumes.needs.percentiles is not None:
            specs[INTENSITY_RANGE] = Spec([volumes.channels, 2])
        return specs

    def name_of(self, origin: Origin) -> str:
        return f"{self.volumes.regions[origin.file].entry.files.image}, crop {origin.record}"
