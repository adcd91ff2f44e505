"""Where each voxel of a new volume comes from: crops, flips, affine and elastic maps, composed.

Positions are in voxels, with the first voxel's centre at 0.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import checks
from bakeline.kernels.volumes.warps import Warps

MAX_STRAIN = 0.45
"""Of a displacement grid: the sum over X, Y and Z of its greatest displacement over its spacing.

Below a half, the field is a contraction. So it cannot fold, and iterating finds its inverse.
"""


@dataclasses.dataclass(frozen=True, eq=False)
class Warp:
    """A map from a new volume's voxels to positions in a source. Start from Warp.identity.

    A voxel goes through the matrix, and is then displaced by each field, the newest first.
    """

    shape: tuple[int, int, int]
    matrix: ArrayLike  # [3, 4]: the rows of [linear | offset]
    fields: tuple[np.ndarray, ...] = ()  # the `fields`, `ends` and `reach` of Warps

    @classmethod
    def identity(cls, shape: Sequence[int]) -> "Warp":
        """The map that leaves a volume of this shape as it is."""
        return _only(Warps.identity(shape))

    def crop(self, corner: Sequence[float], shape: Sequence[int]) -> "Warp":
        """Moves the frame to a window, which may reach outside it."""
        return _only(self.as_batch().crop(corner, shape))

    def flip(self, flips: Sequence[bool]) -> "Warp":
        """Mirrors along those of X, Y and Z for which flips is true."""
        return _only(self.as_batch().flip(flips))

    def transform(self, linear: ArrayLike) -> "Warp":
        """Moves the contents by a matrix [3, 3], about the frame's centre."""
        return _only(self.as_batch().transform(linear))

    def displace(self, nodes: ArrayLike, spacing: Sequence[float]) -> "Warp":
        """Gives each voxel p what was at p + d(p), where d interpolates nodes [I, J, K, 3].

        Node (i, j, k) lies at (i, j, k) * spacing. Beyond the grid, its outermost values hold.
        """
        grid, steps = np.asarray(nodes, np.float64), checks.check_spacing(spacing)
        if grid.ndim != 4 or grid.shape[3] != 3 or grid.size == 0:
            raise ConfigError(f"nodes has shape {grid.shape}; it must be [I, J, K, 3].")
        if not (strain := (abs(grid).max(axis=(0, 1, 2)) / steps).sum()) <= MAX_STRAIN:
            raise ConfigError(
                f"The greatest displacements over the spacings add up to {strain:g}, so the volume "
                f"could fold over itself. Keep the sum within {MAX_STRAIN}."
            )
        rows, sizes = grid.reshape(1, -1, 3).copy(), np.array([grid.shape[:3]])
        return _only(self.as_batch().displace(rows, sizes, steps))

    def narrow(self, source_shape: Sequence[int]) -> tuple[tuple[slice, ...], "Warp"]:
        """Returns a part of a source that holds all samples, and the same map onto that part."""
        (box,), narrowed = self.as_batch().narrowed(source_shape)
        return box, _only(narrowed)

    def pack(self) -> np.ndarray:
        """Returns the floats that kernels read: the matrix, then each field in its turn."""
        return self.as_batch().pack()[0][0]

    def move_points(self, points: ArrayLike) -> np.ndarray:
        """Returns float32 [P, 3]: where the source's points [P, 3] are in the new volume."""
        given = np.asarray(points, np.float32, order="C")
        if given.ndim != 2 or given.shape[1] != 3:
            raise DataError(f"points has shape {given.shape}; it must be [P, 3].")
        return self.as_batch().move_points(given[None], [len(given)])[0]

    def as_batch(self) -> Warps:
        tables: Any = dict(zip(("fields", "ends", "reach"), self.fields, strict=False))
        matrices = np.array([self.matrix], np.float64)
        return dataclasses.replace(Warps.identity(self.shape), matrices=matrices, **tables)


def _only(warps: Warps) -> Warp:
    return Warp(warps.shape, warps.matrices[0], (warps.fields, warps.ends, warps.reach))
