"""What is left of boxes in the image after an affine map."""

import numpy as np

from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel


@cpu_kernel
def visible_parts(boxes: np.ndarray, matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Maps [B, N, 4] boxes by [B, 2, 3] matrices, and clips the results to the unit square.

    Returns the boxes around what is left, and the share of each area that this is.
    """
    bounds, shares = np.zeros_like(boxes), np.zeros(boxes.shape[:2])
    points, clipped = np.empty((16, 2)), np.empty((16, 2))
    for b, n in np.ndindex(*boxes.shape[:2]):
        for corner in range(4):
            y, x = boxes[b, n, corner // 2 * 2], boxes[b, n, 3 if 0 < corner < 3 else 1]
            for axis in range(2):
                of_y, of_x, shift = matrices[b, axis, 0], matrices[b, axis, 1], matrices[b, axis, 2]
                points[corner, axis] = y * of_y + x * of_x + shift
        count, whole = 4, _area(points, 4)
        for side in range(4):  # after Sutherland and Hodgman
            count = _clip(points, count, side // 2, side % 2, clipped)
            points, clipped = clipped, points
        if count:
            shares[b, n] = _area(points, count) / whole if whole else 1
            for axis in range(2):
                low = high = points[0, axis]
                for i in range(1, count):
                    low, high = min(low, points[i, axis]), max(high, points[i, axis])
                bounds[b, n, axis], bounds[b, n, 2 + axis] = low, high
    return bounds, shares


@cpu_inline
def _clip(points: np.ndarray, count: int, axis: int, edge: int, result: np.ndarray) -> int:
    made = 0
    for i in range(count):
        j = i + 1 if i + 1 < count else 0
        start, end = (points[i, 0], points[i, 1]), (points[j, 0], points[j, 1])
        before, after = (start[axis] - edge) * (1 - 2 * edge), (end[axis] - edge) * (1 - 2 * edge)
        if before >= 0:
            result[made, 0], result[made, 1], made = start[0], start[1], made + 1
        if before * after < 0:
            other = start[1 - axis] + (end[1 - axis] - start[1 - axis]) * before / (before - after)
            result[made, axis], result[made, 1 - axis], made = edge, other, made + 1
    return made


@cpu_inline
def _area(points: np.ndarray, count: int) -> float:
    twice = 0.0
    for i in range(count):
        after = (i + 1) % count
        twice += points[i, 0] * points[after, 1] - points[after, 0] * points[i, 1]
    return abs(twice) / 2
