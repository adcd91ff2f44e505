"""Copies a volume that lies in a file's axis order into ours, about twice as fast as NumPy."""

import numpy as np

from bakeline.kernels.runtime.arrays import Array, bits_of, empty, read_only
from bakeline.kernels.runtime.threads import cpu_kernel

_ROWS = 8  # along Y, of a tile
_PADDING = 16  # so that a tile's slices do not compete for one part of the cache


def contiguous(volume: np.ndarray) -> np.ndarray:
    """Takes [X, Y, Z] or [X, Y, Z, C]. A copy is in memory that is quick to upload."""
    if volume.flags.c_contiguous and volume.flags.aligned and volume.dtype.isnative:
        return volume
    return copy(empty(volume.shape, volume.dtype.newbyteorder("="), None), volume)


def copy(target: np.ndarray, volume: np.ndarray) -> np.ndarray:
    """Fills and returns a contiguous target of the same shape."""
    if volume.dtype == target.dtype and volume.size and abs(volume.strides[0]) == volume.itemsize:
        # With the channels next to Z, as they are in the target, the two reverse as one axis.
        slices = np.moveaxis(volume.T, 0, 1) if volume.ndim == 4 else volume.T
        source = np.require(slices, requirements=["C", "A"]).reshape(-1, *slices.shape[-2:])
        _reverse_axes(read_only(bits_of(source)), bits_of(target).reshape(-1))
    else:
        target[...] = volume
    return target


@cpu_kernel
def _reverse_axes(source: Array, result: Array) -> None:
    """Indices are unsigned, so that Numba does not check for indexing from the end."""
    nz, ny, nx = source.shape
    flat, step = source.reshape(-1), min(_ROWS, ny) * nx + _PADDING
    tile = np.empty(nz * step, source.dtype)
    for top in range(0, ny, _ROWS):
        rows = min(_ROWS, ny - top)
        for z in range(nz):
            start, at = np.uint64((z * ny + top) * nx), np.uint64(z * step)
            for i in range(np.uint64(rows * nx)):
                tile[at + i] = flat[start + i]
        for x in range(nx):
            for y in range(rows):
                start, at = np.uint64((x * ny + top + y) * nz), np.uint64(y * nx + x)
                for k in range(np.uint64(nz)):
                    result[start + k] = tile[k * np.uint64(step) + at]
