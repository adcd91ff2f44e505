"""How the axes of a file become X, Y and Z."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Orientation(NamedTuple):
    """Our axis i is the stored axis order[i], reversed if flips[i]."""

    order: tuple[int, ...] = (0, 1, 2)
    flips: tuple[bool, ...] = (False, False, False)

    def ours(self, stored: Sequence[Any]) -> tuple[Any, ...]:
        """Takes one value for each axis."""
        return tuple(stored[axis] for axis in self.order)

    def stored(self, ours: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(ours[self.order.index(axis)] for axis in range(3))

    def to_stored(self, shape: Sequence[int]) -> np.ndarray:
        """[4, 4]: from our voxel indices to the stored ones. shape is ours."""
        matrix = np.diag([0.0, 0, 0, 1])
        for axis, (stored, flip, size) in enumerate(
            zip(self.order, self.flips, shape, strict=True)
        ):
            matrix[stored, axis], matrix[stored, 3] = (-1, size - 1) if flip else (1, 0)
        return matrix

    def place(self, points: np.ndarray, shape: Sequence[int]) -> np.ndarray:
        """Stored points [P, 3] in our voxel indices. shape is ours."""
        turned = points[:, self.order]
        return np.where(self.flips, np.subtract(shape, 1) - turned, turned).astype(points.dtype)


AS_STORED = Orientation()
