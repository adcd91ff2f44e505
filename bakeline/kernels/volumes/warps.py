"""The maps of a whole batch of volumes, as tables. `Warp` says what one of them means."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bakeline.errors import ConfigError
from bakeline.kernels import checks
from bakeline.kernels.runtime.arrays import Array, empty, read_only
from bakeline.kernels.runtime.threads import cpu_quick
from bakeline.kernels.volumes import affine, positions
from bakeline.kernels.volumes.instances import Box
from bakeline.kernels.volumes.positions import FIELD_HEADER, MATRIX_SIZE
from bakeline.kernels.volumes.volume_filters import BLUR_REACH

_UNMOVED = affine.of(1)


class Padding(NamedTuple):
    """What an image has outside its source. Labels are 0 there."""

    fill: float = 0.0
    mirrors: bool = False  # in place of that: the source's faces are mirrors


ZEROS = Padding()


@dataclass(frozen=True, eq=False, slots=True)
class Warps:
    """An argument is one value for all maps, or has a leading axis with one for each."""

    shapes: np.ndarray  # int64 [B, 3]
    matrices: np.ndarray  # see affine.py
    # [B, W]. A field is a matrix from the source to its grid, then I, J and K, then nodes
    # [I, J, K, 3] in the source's space. So later steps leave it alone.
    fields: np.ndarray
    ends: np.ndarray  # int64 [B]: how much of each row the fields take
    reach: np.ndarray  # [B, 3]: the fields' greatest displacement
    blur: np.ndarray  # [B, 3]: a Gaussian's sigmas, for the source's image
    padding: Padding = ZEROS

    @classmethod
    def identity(cls, shape: Any) -> "Warps":
        count = len(shapes := _checked_shapes(shape, 1))
        zeros, ends = np.zeros((count, 3)), np.zeros(count, np.int64)
        return cls(shapes, affine.of(count), np.zeros((count, 0)), ends, zeros, zeros)

    @classmethod
    def joined(cls, warps: Sequence["Warps"]) -> "Warps":
        """The maps of them all, which share their padding."""
        tables: Any = list(zip(*(warp._tables for warp in warps), strict=True))
        width = max(fields.shape[1] for fields in tables[2])
        tables[2] = [np.hstack([f, np.zeros((len(f), width - f.shape[1]))]) for f in tables[2]]
        arrays: Any = [*map(np.concatenate, tables), warps[0].padding]
        return cls(*arrays)

    def __len__(self) -> int:
        return len(self.ends)

    def at(self, index: int) -> "Warps":
        """One of the maps."""
        arrays: Any = [*(table[index : index + 1] for table in self._tables), self.padding]
        return Warps(*arrays)

    @property
    def _tables(self) -> tuple[np.ndarray, ...]:
        return self.shapes, self.matrices, self.fields, self.ends, self.reach, self.blur

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of maps that share it."""
        return tuple(self.shapes[0].tolist())

    @property
    def moves(self) -> np.ndarray:
        """bool [B]: false where every point stays where it is."""
        return (self.ends > 0) | (self.matrices != _UNMOVED).any(axis=(1, 2))

    def crop(self, corner: ArrayLike, shape: Any) -> "Warps":
        return self.remap(affine.of(len(self), offset=corner), shape)

    def flip(self, flips: ArrayLike) -> "Warps":
        flips = np.asarray(flips, bool)
        return self.remap(affine.scaling(len(self), 1 - 2 * flips, (self.shapes - 1) * flips))

    def remap(self, back: np.ndarray, shape: Any = None) -> "Warps":
        """A new frame, whose voxel p is at back(p) in this one."""
        shapes = self.shapes if shape is None else _checked_shapes(shape, len(self))
        rest = self.fields, self.ends, self.reach, self.blur, self.padding
        return Warps(shapes, affine.compose(self.matrices, back), *rest)

    def padded(self, fill: float = 0.0, mirrors: bool = False) -> "Warps":
        """With the image filled outside its source, or mirrored."""
        arrays: Any = [*self._tables, Padding(fill, mirrors)]
        return Warps(*arrays)

    def blurred(self, sigmas: np.ndarray) -> "Warps":
        """With the image blurred by so many of this frame's voxels, along the source's axes."""
        squares = ((self.matrices[..., :3] * sigmas[..., None, :]) ** 2).sum(axis=2)
        arrays: Any = [*self._tables[:-1], np.sqrt(self.blur**2 + squares), self.padding]
        return Warps(*arrays)

    def transform(self, linear: ArrayLike) -> "Warps":
        given, centres, count = np.asarray(linear, np.float64), (self.shapes - 1) / 2, len(self)
        fits = given.shape in ((3, 3), (count, 3, 3))
        inverses = affine.invert(affine.of(count, given if fits else 0, centres))
        if np.isnan(inverses).any():
            raise ConfigError(f"linear is {given.tolist()}; give an invertible 3x3 matrix.")
        inverses[..., 3] += centres
        return self.remap(inverses)

    def displace(self, nodes: np.ndarray, sizes: np.ndarray, spacing: ArrayLike) -> "Warps":
        """sizes has each grid's I, J and K, or zeros for none. nodes is [B, N, 3], padded."""
        count, (matrices, ends, reach) = len(self), (self.matrices, self.ends, self.reach)
        to_grids = affine.invert(affine.compose(matrices, affine.scaling(count, spacing)))
        fields = np.zeros((count, FIELD_HEADER + 3 * nodes.shape[1] + self.fields.shape[1]))
        ends, reach = ends.copy(), reach.copy()
        _add_fields(matrices, to_grids, sizes, nodes, self.fields, fields, ends, reach)
        return Warps(self.shapes, matrices, fields, ends, reach, self.blur, self.padding)

    def regions(self, source_shape: Any, *, tightly: bool = False) -> np.ndarray:
        """int64 [B, 2, 3]: the first voxel and the end of a part that holds all samples."""
        sizes, margins = _checked_shapes(source_shape, len(self)), np.ceil(BLUR_REACH * self.blur)
        tables = self.matrices, self.shapes, self.reach, margins, sizes
        return _regions(*tables, self.padding.mirrors, tightly)

    def onto(self, regions: np.ndarray) -> "Warps":
        """The same map, onto a part of the source."""
        matrices, fields = self.matrices.copy(), self.fields.copy()
        matrices[..., 3] -= regions[:, 0]
        _shift_fields(fields, self.ends, regions)
        return Warps(self.shapes, matrices, fields, self.ends, self.reach, self.blur, self.padding)

    def narrowed(self, source_shape: Any, *, tightly: bool = False) -> tuple[list[Box], "Warps"]:
        """The `regions` as slices, and the same maps onto them."""
        regions = self.regions(source_shape, tightly=tightly)
        return boxes_of(regions), self.onto(regions)

    def move_points(self, points: np.ndarray, counts: ArrayLike) -> np.ndarray:
        """Of contiguous float32 [B, P, 3]. Rows past each one's count become 0."""
        tables = np.array(counts), *self.pack(), affine.invert(self.matrices)
        positions.move_points(read_only(points), *tables, moved := empty(points.shape, "f4", None))
        return moved

    def pack(self) -> tuple[np.ndarray, np.ndarray]:
        """What kernels read: float32 rows of the matrix and the fields, and their lengths."""
        parts = self.matrices.reshape(-1, MATRIX_SIZE), self.fields
        return np.concatenate(parts, axis=1, dtype=np.float32), self.ends + MATRIX_SIZE


def boxes_of(regions: np.ndarray) -> list[Box]:
    return [tuple(map(slice, *corners)) for corners in regions.tolist()]


def _checked_shapes(shape: Any, count: int) -> np.ndarray:
    """Takes one for all, or a table."""
    if isinstance(shape, np.ndarray) and shape.ndim == 2:
        checks.check_shape(shape.max(axis=0).tolist())
        return shape
    return np.array([checks.check_shape(shape)] * count)


@cpu_quick
def _add_fields(
    matrices: Array,
    to_grids: Array,
    sizes: Array,
    nodes: Array,
    old: Array,
    new: Array,
    ends: Array,
    reach: Array,
) -> None:
    for n in range(len(ends)):
        count = sizes[n, 0] * sizes[n, 1] * sizes[n, 2]
        for axis in range(3 if count else 0):
            for j in range(4):
                new[n, 4 * axis + j] = to_grids[n, axis, j]
            new[n, MATRIX_SIZE + axis], row, farthest = sizes[n, axis], matrices[n, axis], 0.0
            for i in range(count):
                moved = row[0] * nodes[n, i, 0] + row[1] * nodes[n, i, 1] + row[2] * nodes[n, i, 2]
                new[n, FIELD_HEADER + 3 * i + axis], farthest = moved, max(farthest, abs(moved))
            reach[n, axis] += farthest
        length = FIELD_HEADER + 3 * count if count else 0
        for i in range(ends[n]):
            new[n, length + i] = old[n, i]
        ends[n] += length


@cpu_quick
def _shift_fields(fields: Array, ends: Array, regions: Array) -> None:
    for n in range(len(ends)):
        at, row, start = 0, fields[n], regions[n, 0]
        while at < ends[n]:
            for i in range(at, at + MATRIX_SIZE, 4):
                row[i + 3] += row[i] * start[0] + row[i + 1] * start[1] + row[i + 2] * start[2]
            at = positions.end_of_field(row, at)


@cpu_quick
def _regions(
    matrices: Array,
    shapes: Array,
    reach: Array,
    margins: Array,
    sizes: Array,
    mirrors: bool,
    tightly: bool,
) -> Array:
    regions = np.empty((len(sizes), 2, 3), np.int64)
    for n in range(len(sizes)):
        for axis in range(3):
            row, size = matrices[n, axis], sizes[n, axis]
            low, high = row[3] - reach[n, axis], row[3] + reach[n, axis]
            for j in range(3):
                span = row[j] * (shapes[n, j] - 1)
                low, high = low + min(span, 0.0), high + max(span, 0.0)
            if mirrors:
                low, high = min(low, 2 * size - 1 - high), max(high, -1 - low)
            start = min(max(np.floor(low - margins[n, axis]), 0.0), size)
            stop = min(max(np.ceil(high + margins[n, axis]) + 1, 0.0), size)
            if axis == 2 and not tightly and 2 * (stop - start) > size:
                start, stop = 0, size  # Whole rows copy much faster.
            regions[n, 0, axis], regions[n, 1, axis] = start, stop
    return regions
