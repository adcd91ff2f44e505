"""Blends the predictions for one volume's overlapping crops."""

import collections
import functools
import itertools
import math
from typing import Any

import numpy as np

from bakeline.kernels.volumes import instances

_AROUND = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


class Blend:
    """A running mean with weights that fall towards a crop's faces. It is exact where crops agree.

    Attributes:
        array: [C, Z, Y, X], in a file or in memory.
        missing: the number of voxels that no crop has covered.
        places: how often a crop has come, by its first voxel.
    """

    def __init__(self, array: Any) -> None:
        self.array, self.missing = array, math.prod(array.shape[1:])
        self.places = collections.Counter[tuple[int, ...]]()
        self._cells = collections.defaultdict[Any, list[tuple[int, ...]]](list)  # of a crop's size

    def add(self, crop: np.ndarray, low: np.ndarray) -> None:
        """Takes [X, Y, Z, C], of one shape in every call, and its first voxel."""
        array, size = self.array, np.array(crop.shape[:3])
        high, weights = np.minimum(low + size, array.shape[:0:-1]), _weights(crop.shape[:3])
        before = np.zeros((high - low)[::-1], np.float32)
        cells = map(tuple, (low // size + _AROUND).tolist())
        near = np.array([at for cell in cells for at in self._cells.get(cell, ())], int).reshape(
            -1, 3
        )
        for other in near[(abs(near - low) < size).all(axis=1)]:
            shared = np.array([np.maximum(low, other), np.minimum(high, other + size)])
            theirs = weights[instances.box_of(*(shared - other))[::-1]]
            before[instances.box_of(*(shared - low))[::-1]] += theirs * self.places[tuple(other)]
        inside, stored = instances.box_of((0, 0, 0), high - low), instances.box_of(low, high)
        values, own = crop[inside].T.astype(array.dtype, order="C"), weights[inside[::-1]]
        if before.any():
            old = array[(..., *stored[::-1])]
            with np.errstate(invalid="ignore"):
                mean = old + (values - old) * (own / (before + own))
            values = np.where((before > 0) & (values != old), mean, values)
        array[(..., *stored[::-1])] = values
        self.missing -= before.size - int(np.count_nonzero(before))
        if (place := tuple(low.tolist())) not in self.places:
            self._cells[tuple((low // size).tolist())].append(place)
        self.places[place] += 1


@functools.lru_cache(1)
def _weights(shape: tuple[int, ...]) -> np.ndarray:
    """[Z, Y, X]: the product of a tent along each axis."""
    x, y, z = (np.minimum(np.arange(n, 0, -1), np.arange(1, n + 1)).astype("f4") for n in shape)
    return z[:, None, None] * y[:, None] * x
