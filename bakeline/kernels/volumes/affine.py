"""Affine maps of 3D space, as plain floats.

A pipeline composes a dozen for each example while it holds the GIL, and at this size NumPy's calls
cost several times more than the arithmetic.
"""

import math
from collections.abc import Sequence

Row = tuple[float, float, float, float]
Affine = tuple[Row, Row, Row]
"""The rows of [linear | offset]."""


def scaling(factors: Sequence[float], offset: Sequence[float] = (0, 0, 0)) -> Affine:
    """Returns the map p -> factors * p + offset."""
    (a, b, c), (x, y, z) = factors, offset
    return (a, 0, 0, x), (0, b, 0, y), (0, 0, c, z)


def shift(offset: Sequence[float]) -> Affine:
    return scaling((1, 1, 1), offset)


def compose(outer: Affine, inner: Affine) -> Affine:
    """Returns the map that applies inner first."""
    (a, b, c, d), (e, f, g, h), (i, j, k, m) = inner
    first, second, third = [
        (
            x * a + y * e + z * i,
            x * b + y * f + z * j,
            x * c + y * g + z * k,
            x * d + y * h + z * m + w,
        )
        for x, y, z, w in outer
    ]
    return first, second, third


def _determinant(matrix: Affine) -> float:
    (a, b, c, _), (d, e, f, _), (g, h, i, _) = matrix
    return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)


def is_invertible(matrix: Affine) -> bool:
    """False also where the determinant is no more than rounding error, or is not finite."""
    greatest = math.prod(math.hypot(*row[:3]) for row in matrix)
    return 1e-12 * greatest < abs(_determinant(matrix)) < math.inf


def invert(matrix: Affine) -> Affine:
    (a, b, c, x), (d, e, f, y), (g, h, i, z) = matrix
    cofactors = (
        (e * i - f * h, c * h - b * i, b * f - c * e),
        (f * g - d * i, a * i - c * g, c * d - a * f),
        (d * h - e * g, b * g - a * h, a * e - b * d),
    )
    scale = _determinant(matrix)
    first, second, third = [
        (u / scale, v / scale, w / scale, -(u * x + v * y + w * z) / scale) for u, v, w in cofactors
    ]
    return first, second, third


def flatten(matrix: Affine) -> tuple[float, ...]:
    return matrix[0] + matrix[1] + matrix[2]
