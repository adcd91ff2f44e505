"""Takes voxels and points through packed Warps: the CPU twin of `locate` in resample.cu.

A field moves sixteen positions at once. Their values lie in the rows of one small array, so that
the loops vectorise, and each keeps its cell's nodes until it leaves that cell.
"""

from typing import Any

import numpy as np

from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel

MATRIX_SIZE = 12  # Floats that a packed matrix takes.
FIELD_HEADER = MATRIX_SIZE + 3

_TOLERANCE = 1e-3  # Voxels; the inverse of a field is iterated until all lanes move less.
_MOST_ITERATIONS = 200
_LANES = 16
# Where the rows start: three each for X, Y and Z, and then eight corners for each of those.
_POSITION, _START, _WEIGHT, _CELL, _KEPT_CELL, _NODES = range(0, 18 * _LANES, 3 * _LANES)
_SCRATCH = _NODES + 24 * _LANES


@cpu_kernel
def locate_plane(packed: Array, x: int, ny: int, nz: int) -> Array:
    """Returns float32 [ny * nz, 3]: the positions in the source of the new voxels with this x."""
    positions = np.empty((ny * nz, 3), np.float32)
    matrix = _matrix(packed, 0)
    for y in range(ny):
        for z in range(nz):
            i = y * nz + z
            position = _product(matrix, np.float32(x), np.float32(y), np.float32(z))
            positions[i, 0], positions[i, 1], positions[i, 2] = position
    at = MATRIX_SIZE
    while at < len(packed):
        _displace(packed[at:], positions, nz, np.float32(1), 1)
        at = end_of_field(packed, at)
    return positions


@cpu_kernel
def move_points(
    points: Array, counts: Array, packed: Array, lengths: Array, inverses: Array, moved: Array
) -> None:
    """Undoes each map's fields, the oldest first, and then applies its inverse matrix."""
    for n in range(len(points)):
        given, copy, own = points[n].reshape(-1), moved[n].reshape(-1), moved[n, : counts[n]]
        for i in range(len(given)):
            copy[i] = given[i] if i < own.size else 0
        stop = lengths[n]
        while stop > MATRIX_SIZE:
            at = MATRIX_SIZE
            while end_of_field(packed[n], at) < stop:
                at = end_of_field(packed[n], at)
            _displace(packed[n][at:], own, 1, np.float32(-1), _MOST_ITERATIONS)
            stop = at
        matrix = _matrix(inverses[n].reshape(-1), 0)
        for i in range(len(own)):
            position = _product(matrix, copy[3 * i], copy[3 * i + 1], copy[3 * i + 2])
            copy[3 * i], copy[3 * i + 1], copy[3 * i + 2] = position


@cpu_inline
def end_of_field(packed: Array, at: int) -> int:
    sizes = at + MATRIX_SIZE
    return sizes + 3 + 3 * int(packed[sizes]) * int(packed[sizes + 1]) * int(packed[sizes + 2])


@cpu_inline
def clamped(position: np.float32, size: int) -> Any:
    return min(position, np.float32(size - 1)) if position > 0 else np.float32(0)


@cpu_inline
def _matrix(m: Array, at: int) -> tuple:
    """Returns the rows as tuples, which stay in registers."""
    return (
        (m[at], m[at + 1], m[at + 2], m[at + 3]),
        (m[at + 4], m[at + 5], m[at + 6], m[at + 7]),
        (m[at + 8], m[at + 9], m[at + 10], m[at + 11]),
    )


@cpu_inline
def _product(matrix: tuple, x: np.float32, y: np.float32, z: np.float32) -> tuple:
    a, b, c = matrix
    return (
        a[0] * x + a[1] * y + a[2] * z + a[3],
        b[0] * x + b[1] * y + b[2] * z + b[3],
        c[0] * x + c[1] * y + c[2] * z + c[3],
    )


@cpu_kernel
def _displace(field: Array, points: Array, stride: int, sign: np.float32, most_steps: int) -> None:
    """Iterates p = start + sign * d(p) for each of points [N, 3], in place.

    The lanes take points that lie stride apart, and then the neighbours of those.
    """
    to_grid, flat = _matrix(field, 0), points.reshape(-1)
    ni, nj, nk = int(field[MATRIX_SIZE]), int(field[MATRIX_SIZE + 1]), int(field[MATRIX_SIZE + 2])
    s = np.full(_SCRATCH, -1, np.float32)
    for block in range(0, len(points), _LANES * stride):
        last = min((len(points) - block) // stride, _LANES) - 1  # which further lanes repeat
        for first in range(block, block + stride):
            for n in range(_LANES):
                at = 3 * (first + min(n, last) * stride)
                for c in range(3):
                    row = c * _LANES + n
                    s[_POSITION + row] = s[_START + row] = flat[np.uint64(at + c)]
            for _ in range(most_steps):
                strays = 0
                for n in range(_LANES):
                    grid = _product(to_grid, s[n], s[_LANES + n], s[2 * _LANES + n])
                    strays += _find_cell(s, n, clamped(grid[0], ni))
                    strays += _find_cell(s, _LANES + n, clamped(grid[1], nj))
                    strays += _find_cell(s, 2 * _LANES + n, clamped(grid[2], nk))
                if strays:
                    _load_cells(s, field, ni, nj, nk)
                unsettled = 0
                for n in range(_LANES):
                    unsettled += _step(s, n, 0, sign) + _step(s, n, 1, sign) + _step(s, n, 2, sign)
                if not unsettled:
                    break
            for n in range(last + 1):
                for c in range(3):
                    flat[np.uint64(3 * (first + n * stride) + c)] = s[c * _LANES + n]


@cpu_inline
def _find_cell(s: Array, row: int, position: np.float32) -> Any:
    """Returns 1 if that is not the kept one."""
    cell = np.floor(position)
    s[_CELL + row], s[_WEIGHT + row] = cell, position - cell
    return np.int32(cell != s[_KEPT_CELL + row])


@cpu_kernel
def _load_cells(s: Array, field: Array, ni: int, nj: int, nk: int) -> None:
    for n in range(_LANES):
        is_kept = True
        for row in range(n, 3 * _LANES, _LANES):
            is_kept &= s[_CELL + row] == s[_KEPT_CELL + row]
            s[_KEPT_CELL + row] = s[_CELL + row]
        if is_kept:
            continue
        i, j, k = int(s[_CELL + n]), int(s[_CELL + _LANES + n]), int(s[_CELL + 2 * _LANES + n])
        for corner in range(8):
            column = min(i + (corner >> 1 & 1), ni - 1) * nj + min(j + (corner & 1), nj - 1)
            node = FIELD_HEADER + 3 * (column * nk + min(k + (corner >> 2), nk - 1))
            for c in range(3):
                s[_NODES + (8 * c + corner) * _LANES + n] = field[np.uint64(node + c)]


@cpu_inline
def _step(s: Array, n: int, c: int, sign: np.float32) -> Any:
    """Moves one coordinate of a lane. Returns 1 if that was by the tolerance or more."""
    u, v, w = s[_WEIGHT + n], s[_WEIGHT + _LANES + n], s[_WEIGHT + 2 * _LANES + n]
    at, row = _NODES + 8 * c * _LANES + n, c * _LANES + n
    low, high = _bilinear(s, at, u, v), _bilinear(s, at + 4 * _LANES, u, v)
    before, s[row] = s[row], s[_START + row] + sign * (low + (high - low) * w)
    return np.int32(abs(s[row] - before) >= _TOLERANCE)


@cpu_inline
def _bilinear(s: Array, at: int, u: np.float32, v: np.float32) -> Any:
    near = s[at] + (s[at + _LANES] - s[at]) * v
    far = s[at + 2 * _LANES] + (s[at + 3 * _LANES] - s[at + 2 * _LANES]) * v
    return near + (far - near) * u
