"""Where each voxel of a new volume comes from: crops, flips, affine and elastic maps, composed.

Positions are in voxels, with the first voxel's centre at 0.
"""

import itertools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import checks
from bakeline.kernels.runtime.arrays import Array, empty, read_only
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel
from bakeline.kernels.volumes import affine
from bakeline.kernels.volumes.affine import Affine
from bakeline.kernels.volumes.volume_filters import BLUR_REACH

MAX_STRAIN = 0.45
"""Of a displacement grid: the sum over X, Y and Z of its greatest displacement over its spacing.

Below a half, the field is a contraction. So it cannot fold, and iterating finds its inverse.
"""

_MATRIX_SIZE = 12  # Floats that a packed matrix takes.
_FIELD_HEADER = _MATRIX_SIZE + 3
_TOLERANCE = 1e-3  # Voxels; the inverse of a field is iterated until it moves less.
_MOST_ITERATIONS = 200
_POINTS_AT_ONCE = 16  # These iterate together, until the slowest has converged.
_UNMOVED = affine.shift((0, 0, 0))


class DisplacementField(NamedTuple):
    """A displacement grid, restated in the source's space so that later steps leave it alone."""

    to_grid: Affine  # from a position in the source to one among the nodes
    nodes: np.ndarray  # [I, J, K, 3]
    reach: list[float]  # the greatest displacement along X, Y and Z


class Sampling(NamedTuple):
    """How an image is read. Labels take the nearest voxel, and are 0 outside."""

    blur: tuple[float, ...] = (0.0, 0.0, 0.0)  # the source's, first: a Gaussian's sigmas in voxels
    fill: float = 0.0  # outside the source
    mirrors: bool = False  # in place of that: the source's faces are mirrors


PLAIN = Sampling()


@dataclass(frozen=True, eq=False)
class Warp:
    """A map from a new volume's voxels to positions in a source. Start from Warp.identity.

    A voxel goes through the matrix, and is then displaced by each field, the newest first.
    """

    shape: tuple[int, int, int]
    matrix: Affine
    fields: tuple[DisplacementField, ...] = ()
    sampling: Sampling = PLAIN

    @classmethod
    def identity(cls, shape: Sequence[int]) -> "Warp":
        """The map that leaves a volume of this shape as it is."""
        return cls(checks.check_shape(shape), _UNMOVED)

    def crop(self, corner: Sequence[float], shape: Sequence[int]) -> "Warp":
        """Moves the frame to a window, which may reach outside it."""
        return self.remap(affine.shift([float(at) for at in corner]), shape)

    def flip(self, flips: Sequence[bool]) -> "Warp":
        """Mirrors along those of X, Y and Z for which flips is true."""
        flips = tuple(flips)
        ends = [size - 1 if flip else 0 for flip, size in zip(flips, self.shape, strict=True)]
        mirror = affine.scaling([-1 if flip else 1 for flip in flips], ends)
        return Warp(self.shape, affine.compose(self.matrix, mirror), self.fields, self.sampling)

    def remap(self, back: Affine, shape: Sequence[int]) -> "Warp":
        """A new frame, whose voxel p is at back(p) in this one."""
        matrix = affine.compose(self.matrix, back)
        return Warp(checks.check_shape(shape), matrix, self.fields, self.sampling)

    def sampled(self, **changes: Any) -> "Warp":
        """With those fields of its Sampling changed."""
        return Warp(self.shape, self.matrix, self.fields, self.sampling._replace(**changes))

    def blurred(self, sigmas: Sequence[float]) -> "Warp":
        """With the image blurred by so many of this frame's voxels, along the source's axes."""
        rows = zip(self.sampling.blur, self.matrix, strict=True)
        blur = (math.hypot(old, *map(operator.mul, row, sigmas)) for old, row in rows)
        return self.sampled(blur=tuple(blur))

    def transform(self, linear: ArrayLike) -> "Warp":
        """Moves the contents by a matrix [3, 3], about the frame's centre."""
        given, centre = np.asarray(linear, np.float64), [(size - 1) / 2 for size in self.shape]
        forward: Any = None
        if given.shape == (3, 3):
            forward = [(*row, at) for row, at in zip(given.tolist(), centre, strict=True)]
        if not (forward and affine.is_invertible(forward)):
            raise ConfigError(f"linear is {given.tolist()}; give an invertible 3x3 matrix.")
        back = affine.compose(affine.shift(centre), affine.invert(forward))
        return Warp(self.shape, affine.compose(self.matrix, back), self.fields, self.sampling)

    def displace(self, nodes: ArrayLike, spacing: Sequence[float]) -> "Warp":
        """Gives each voxel p what was at p + d(p), where d interpolates nodes [I, J, K, 3].

        Node (i, j, k) lies at (i, j, k) * spacing. Beyond the grid, its outermost values hold.
        """
        grid, steps = np.asarray(nodes, np.float64), checks.check_spacing(spacing)
        if grid.ndim != 4 or grid.shape[3] != 3 or grid.size == 0:
            raise ConfigError(f"nodes has shape {grid.shape}; it must be [I, J, K, 3].")
        strain = sum(reach / step for reach, step in zip(_reach(grid), steps, strict=True))
        if not strain <= MAX_STRAIN:
            raise ConfigError(
                f"The greatest displacements over the spacings add up to {strain:g}, so the volume "
                f"could fold over itself. Keep the sum within {MAX_STRAIN}."
            )
        to_grid = affine.invert(affine.compose(self.matrix, affine.scaling(steps)))
        grid = grid @ np.array(self.matrix)[:, :3].T
        fields = (*self.fields, DisplacementField(to_grid, grid, _reach(grid)))
        return Warp(self.shape, self.matrix, fields, self.sampling)

    def narrow(
        self, source_shape: Sequence[int], *, tightly: bool = False
    ) -> tuple[tuple[slice, ...], "Warp"]:
        """Returns a part of a source that holds all samples, and the same map onto that part."""
        region = [self._span(axis, size) for axis, size in enumerate(source_shape)]
        if not tightly and 2 * (region[2].stop - region[2].start) > source_shape[2]:
            region[2] = slice(0, source_shape[2])  # Whole rows copy much faster.
        return tuple(region), self.onto(region)

    def onto(self, region: Sequence[slice]) -> "Warp":
        """The same map, onto a part of the source."""
        matrix = affine.compose(affine.shift([-part.start for part in region]), self.matrix)
        to_source = affine.shift([part.start for part in region])
        fields = [f._replace(to_grid=affine.compose(f.to_grid, to_source)) for f in self.fields]
        return Warp(self.shape, matrix, tuple(fields), self.sampling)

    def _span(self, axis: int, size: int) -> slice:
        """The indices that are sampled along one of the source's axes, which has that size."""
        *slopes, start = self.matrix[axis]
        reach = sum(field.reach[axis] for field in self.fields)
        low, high = start - reach, start + reach
        for slope, length in zip(slopes, self.shape, strict=True):
            span = slope * (length - 1)
            low, high = (low + span, high) if span < 0 else (low, high + span)
        if self.sampling is not PLAIN:
            if self.sampling.mirrors:
                low, high = min(low, 2 * size - 1 - high), max(high, -1 - low)
            margin = math.ceil(BLUR_REACH * self.sampling.blur[axis])
            low, high = low - margin, high + margin
        return slice(min(max(math.floor(low), 0), size), min(max(math.ceil(high) + 1, 0), size))

    def move_points(self, points: ArrayLike) -> np.ndarray:
        """Returns float32 [P, 3]: where the source's points [P, 3] are in the new volume."""
        given = np.asarray(points, np.float32, order="C")
        if given.ndim != 2 or given.shape[1] != 3:
            raise DataError(f"points has shape {given.shape}; it must be [P, 3].")
        return move_all_points([self], given[None], [len(given)])[0]

    def pack(self) -> np.ndarray:
        """Returns the floats that kernels read: the matrix, then each field in its turn.

        A matrix is its three rows. A field is to_grid, then I, J and K, then the nodes.
        """
        return _floats(affine.flatten(self.matrix), self.fields[::-1])

    @property
    def moves(self) -> bool:
        """False if every point stays where it is."""
        return bool(self.fields) or self.matrix != _UNMOVED


def move_all_points(warps: Sequence[Warp], points: np.ndarray, counts: Sequence[int]) -> np.ndarray:
    """Warp.move_points for a batch [B, P, 3], in one call. Rows past each one's count become 0."""
    fields = [_floats((), warp.fields) for warp in warps]
    inverses = np.array([affine.flatten(affine.invert(warp.matrix)) for warp in warps])
    bounds = np.array([(0, 0), *zip(counts, itertools.accumulate(map(len, fields)), strict=True)])
    moved = empty(points.shape, np.float32, None)
    _move_all_points(read_only(points), bounds, np.concatenate(fields), inverses, moved)
    return moved


def _reach(nodes: np.ndarray) -> list[float]:
    return np.abs(nodes).reshape(-1, 3).max(axis=0).tolist()


def _floats(head: Sequence[float], fields: Sequence[DisplacementField]) -> np.ndarray:
    floats = np.array(head, np.float32)
    for to_grid, nodes, _ in fields:
        header = affine.flatten(to_grid) + nodes.shape[:3]
        floats = np.concatenate([floats, header, nodes.ravel()], dtype=np.float32)
    return read_only(floats)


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
    at = _MATRIX_SIZE
    while at < len(packed):
        at, _ = _displace(packed, at, positions, positions, np.float32(1))
    return positions


@cpu_kernel
def bracket(position: np.float32, size: int) -> tuple:
    """Returns the indices on either side of a position, clamped, and the second one's weight."""
    clamped = min(position, np.float32(size - 1)) if position > 0 else np.float32(0)
    below = np.uint32(clamped)  # Unsigned, so that Numba does not check for indexing from the end.
    weight = clamped - np.float32(below)
    return below, np.uint32(below + (weight > 0)), weight


@cpu_kernel
def blend(a: np.float32, b: np.float32, weight: np.float32) -> np.float32:
    return a + (b - a) * weight if weight > 0 else a


@cpu_kernel
def bilinear(a: Any, b: Any, c: Any, d: Any, u: np.float32, v: np.float32) -> np.float32:
    return blend(blend(np.float32(a), np.float32(b), v), blend(np.float32(c), np.float32(d), v), u)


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
def _displace(packed: Array, at: int, points: Array, starts: Array, sign: np.float32) -> tuple:
    """Sets each of points [N, 3] to its start + sign * d(point), for the field d at packed[at].

    Returns where the next field starts, and the farthest that a coordinate moved.
    """
    to_grid, sizes, first = _matrix(packed, at), at + _MATRIX_SIZE, at + _FIELD_HEADER
    ni, nj, nk = int(packed[sizes]), int(packed[sizes + 1]), int(packed[sizes + 2])
    nodes = packed[first : first + 3 * ni * nj * nk].reshape(ni, nj, nk, 3)
    farthest = np.float32(0)
    for n in range(len(points)):
        gx, gy, gz = _product(to_grid, points[n, 0], points[n, 1], points[n, 2])
        (i0, i1, u), (j0, j1, v), (k0, k1, w) = bracket(gx, ni), bracket(gy, nj), bracket(gz, nk)
        for c in range(3):
            near = nodes[i0, j0, k0, c], nodes[i0, j1, k0, c]
            low = bilinear(*near, nodes[i1, j0, k0, c], nodes[i1, j1, k0, c], u, v)
            near = nodes[i0, j0, k1, c], nodes[i0, j1, k1, c]
            high = bilinear(*near, nodes[i1, j0, k1, c], nodes[i1, j1, k1, c], u, v)
            moved = starts[n, c] + sign * blend(low, high, w)
            farthest = max(farthest, abs(moved - points[n, c]))
            points[n, c] = moved
    return first + nodes.size, farthest


@cpu_kernel
def _move_all_points(
    points: Array, bounds: Array, fields: Array, inverses: Array, moved: Array
) -> None:
    """bounds[i + 1] holds the number of sample i's points, and where its fields end."""
    for i in range(len(points)):
        count, own = bounds[i + 1, 0], fields[bounds[i, 1] : bounds[i + 1, 1]]
        _move_points(points[i, :count], own, inverses[i], moved[i, :count])
        moved[i, count:] = 0


@cpu_kernel
def _move_points(points: Array, fields: Array, inverse: Array, moved: Array) -> None:
    """Undoes each of the packed fields in turn, and then applies the matrix inverse."""
    given, copy = points.reshape(-1), moved.reshape(-1)
    for i in range(len(given)):
        copy[i] = given[i]
    at = 0
    while at < len(fields) and len(points):
        at = _undo_field(moved, fields, at)
    matrix = _matrix(inverse, 0)
    for i in range(len(moved)):
        position = _product(matrix, moved[i, 0], moved[i, 1], moved[i, 2])
        moved[i, 0], moved[i, 1], moved[i, 2] = position


@cpu_kernel
def _undo_field(points: Array, fields: Array, at: int) -> int:
    """Replaces each point by the p for which p + d(p) is that point, for the field d at fields[at].

    Returns where the next field starts.
    """
    for start in range(0, len(points), _POINTS_AT_ONCE):
        guesses = points[start : start + _POINTS_AT_ONCE]
        targets = guesses.copy()
        for _ in range(_MOST_ITERATIONS):
            following, farthest = _displace(fields, at, guesses, targets, np.float32(-1))
            if farthest < _TOLERANCE:
                break
    return int(following)
