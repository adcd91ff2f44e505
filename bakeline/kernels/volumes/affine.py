"""Stacks of affine maps of 3D space: float64 [B, 3, 4], each the rows of [linear | offset].

They are compiled, since BLAS rounds differently on each CPU, and a tie must break alike on all.
"""

import numpy as np
from numpy.typing import ArrayLike

from bakeline.kernels.runtime.threads import cpu_quick

_IDENTITY = np.eye(3)


def of(count: int, linear: ArrayLike = _IDENTITY, offset: ArrayLike = 0) -> np.ndarray:
    """The maps p -> linear @ p + offset. Either may be one for all."""
    matrices = np.empty((count, 3, 4))
    matrices[..., :3], matrices[..., 3] = linear, offset
    return matrices


def scaling(count: int, factors: ArrayLike, offset: ArrayLike = 0) -> np.ndarray:
    """The maps p -> factors * p + offset."""
    return of(count, _IDENTITY * np.asarray(factors)[..., None], offset)


@cpu_quick
def compose(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The maps that apply inner first."""
    result = np.empty(outer.shape)
    for n in range(len(outer)):
        for i in range(3):
            x, y, z = outer[n, i, 0], outer[n, i, 1], outer[n, i, 2]
            for j in range(4):
                result[n, i, j] = x * inner[n, 0, j] + y * inner[n, 1, j] + z * inner[n, 2, j]
            result[n, i, 3] += outer[n, i, 3]
    return result


@cpu_quick
def invert(matrices: np.ndarray) -> np.ndarray:
    """NaN where the determinant is no more than rounding error, or is not finite."""
    result = np.empty(matrices.shape)
    for n in range(len(matrices)):
        m, inverse, determinant, greatest = matrices[n], result[n], 0.0, 1.0
        for i in range(3):
            a, b = (i + 1) % 3, (i + 2) % 3
            for j in range(3):
                c, d = (j + 1) % 3, (j + 2) % 3
                inverse[i, j] = m[c, a] * m[d, b] - m[c, b] * m[d, a]
            inverse[i, 3] = -(
                inverse[i, 0] * m[0, 3] + inverse[i, 1] * m[1, 3] + inverse[i, 2] * m[2, 3]
            )
            determinant += m[0, i] * inverse[i, 0]
            greatest *= np.sqrt(m[i, 0] ** 2 + m[i, 1] ** 2 + m[i, 2] ** 2)
        scale = determinant if 1e-12 * greatest < abs(determinant) < np.inf else np.nan
        for i in range(3):
            for j in range(4):
                inverse[i, j] /= scale
    return result
