"""Checks on the labels, points and options that the skeleton kernels share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeline.bools import plain_bools
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime.arrays import Array, module_of

Spacing = tuple[float, float, float]

MAX_COORDINATE = 1e9
"""Of a point. With the limit on anisotropy, this keeps squared distances finite in float32."""

MAX_AXIS = 1 << 24
"""Of a volume. Beyond it, float32 cannot tell neighbouring voxels apart."""


def integer_labels(labels: Array, name: str) -> Array:
    """Returns labels with an integer dtype. Floats must be whole numbers."""
    kind = labels.dtype.kind
    if kind in "iu":
        return labels
    if kind == "b":
        return plain_bools(labels).view(np.uint8)
    if kind != "f":
        raise DataError(f"{name} has dtype {labels.dtype}; labels must be whole numbers.")
    with np.errstate(invalid="ignore"):
        integers = labels.astype(np.int64)
    changed = (integers != labels) | ~module_of(labels).isfinite(labels)
    if changed.any():
        raise DataError(
            f"{name} holds {float(labels[changed][0])}, which is not a whole 64-bit number. This "
            "may be an image, or labels resized with interpolation; resize with nearest neighbour."
        )
    return integers


def check_spacing(anisotropy: Any) -> Spacing:
    """Returns anisotropy as three floats."""
    try:
        x, y, z = map(float, anisotropy)
        if 1e-12 <= x <= 1e9 and 1e-12 <= y <= 1e9 and 1e-12 <= z <= 1e9:
            return x, y, z
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"anisotropy is {anisotropy!r}; give the voxel's size along X, Y and Z as three positive "
        "numbers (from 1e-12 to 1e9), such as (1, 1, 3)."
    )


def check_shape(shape: Sequence[int]) -> tuple[int, int, int]:
    """Returns a volume's shape as three ints."""
    try:
        x, y, z = map(operator.index, shape)
        if min(x, y, z) >= 0 and max(x, y, z) <= MAX_AXIS:
            return x, y, z
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"A volume's shape is {shape!r}; it must be three whole numbers (X, Y, Z) of at most "
        f"{MAX_AXIS}. A 2D image has Z = 1."
    )


def check_whole_number(value: Any, name: str, *, least: int, most: int) -> int:
    """Returns value as an int."""
    try:
        if least <= value <= most and value == int(value):
            return int(value)
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"{name} is {value!r}; it must be a whole number from {least} to {most}.")


def check_point_table(points: Any, ids: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns points [P, 3] or [B, P, 3] as contiguous float32, and their ids as integers."""
    points = np.asarray(points, np.float32, order="C")
    ids = integer_labels(np.asarray(ids), "ids")
    if ids.ndim not in (1, 2) or points.shape != (*ids.shape, 3):
        raise DataError(
            f"points has shape {points.shape} and ids {ids.shape}; they must be [P, 3] and [P], "
            "or [B, P, 3] and [B, P] for a batch."
        )
    return points, ids


def bad_point_error(points: np.ndarray, ids: np.ndarray) -> DataError:
    """Describes the first of points [..., 3] that is unusable and is not padding."""
    bad = ~(np.abs(points) <= MAX_COORDINATE).all(axis=-1) & (ids != 0)
    return DataError(
        f"The skeleton of label {ids[bad][0]} has the point {points[bad][0].tolist()}. Coordinates "
        f"must be finite voxel indices within ±{MAX_COORDINATE:g}; NaN often comes from the "
        "centroid of an empty object, or from dividing by a voxel size of 0."
    )
