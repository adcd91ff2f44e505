"""Reads blended predictions on another grid, a slab at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bakeline.errors import DataError

_SLAB_VOXELS = 1 << 22


def slabs(
    array: np.ndarray,
    places: Sequence[np.ndarray],
    order: Sequence[int],
    label_dtype: np.dtype | None,
) -> Iterator[tuple[tuple[int | slice, ...], np.ndarray]]:
    """Yields the index and the values of each part of the result, in the order of a file.

    Args:
        array: [C, Z, Y, X].
        places: along its X, Y and Z, where the result's voxels lie. It is interpolated linearly.
        order: the result's axis, from X to Z, that each of those becomes.
        label_dtype: if given, the result is [Z, Y, X]: the channel with the highest value.
    """
    ours = np.argsort(order)[::-1]  # of the result's Z, Y and X
    array, (depths, *plane) = array.transpose(0, *(3 - ours)), [places[axis] for axis in ours]
    step = max(_SLAB_VOXELS // math.prod(map(len, plane)), 1)
    parts = [slice(z, min(z + step, len(depths))) for z in range(0, len(depths), step)]
    if label_dtype is None:
        for channel, values in enumerate(array):
            yield from (
                ((channel, part), _sampled(values, [depths[part], *plane])) for part in parts
            )
        return
    for part in parts:
        scores = (_sampled(values, [depths[part], *plane]) for values in array)
        best = next(scores)
        labels = np.zeros(best.shape, label_dtype)
        for channel, score in enumerate(scores, 1):
            labels[score > best], best = channel, np.maximum(best, score)
        if np.isnan(best).any():
            raise DataError("The predictions hold NaN, which is no class. Has the model diverged?")
        yield (part,), labels


def _sampled(values: np.ndarray, places: Sequence[np.ndarray]) -> np.ndarray:
    """Beyond the outermost voxels, their values hold."""
    for axis, wanted in enumerate(places):
        at = wanted.clip(0, values.shape[axis] - 1)
        below = at.astype(int)
        before: Any = (slice(None),) * axis
        near = values[(*before, below)]
        if (weights := (at - below).astype(values.dtype).reshape(-1, *[1] * (2 - axis))).any():
            near = near + (values[(*before, np.ceil(at).astype(int))] - near) * weights
        values = near
    return values
