"""What a prediction must know of its source to lie over it. A batch carries it as JSON."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.volumes.orientation import Orientation

KEY = "source_grid"


@dataclass(frozen=True)
class SourceGrid:
    """Sizes and places are along our X, Y and Z, in the source's voxels."""

    whole_shape: Sequence[int]
    begin: Sequence[int]  # of the region
    shape: Sequence[int]
    voxel_size: Sequence[float]
    orientation: Orientation  # against the file's own axes
    nifti_fields: dict[str, Any] | None
    crops: int  # that cover the region

    def encoded(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def decoded(cls, text: bytes | str) -> "SourceGrid":
        fields = json.loads(text)
        return cls(**fields | {"orientation": Orientation(*map(tuple, fields["orientation"]))})

    def to_file(self, voxel_size: Sequence[float]) -> np.ndarray:
        """[4, 4]: from the indices of the region, resampled to that size, to those of the file."""
        steps = np.divide(voxel_size, self.voxel_size)
        to_whole = np.diag([*steps, 1])
        to_whole[:3, 3] = (steps - 1) / 2 + self.begin
        return self.orientation.to_stored(self.whole_shape) @ to_whole

    def places(self, voxel_size: Sequence[float]) -> list[np.ndarray]:
        """Along our axes, where the file's voxels lie among resampled ones, in its order."""
        steps = np.divide(voxel_size, self.voxel_size)
        sides = zip(self.shape, steps, self.orientation.flips, strict=True)
        return [
            ((np.arange(n) + 0.5) / step - 0.5)[:: -1 if flip else 1] for n, step, flip in sides
        ]
