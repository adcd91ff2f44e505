"""Turns each voxel's nearest point into baked coordinates, smoothed: the CPU twin of fill.cu.

Smoothing reads the neighbours' point indices, so no unsmoothed copy of the output is ever made.
Both devices add a window's values in the same order, and so round alike.
"""

import enum
import functools
from typing import Any

import numpy as np

from bakeline.errors import ConfigError
from bakeline.kernels.runtime import cuda, threads
from bakeline.kernels.runtime.arrays import Array, empty, gpu_of
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel
from bakeline.kernels.skeletons import tree
from bakeline.kernels.skeletons.tree import NOTHING, sections

_RUN, _SMOOTHED_RUN = 4, 6  # Voxels along X that one GPU thread writes.
_STRIP = 30  # Cells of a plane that a warp smooths; see fill.cu.
_BAND = 4096  # Voxels of a plane that the CPU smooths at once, so that they stay in its cache.


class Smoothing(enum.IntEnum):
    NONE = 0
    WINDOW = 1
    INSTANCE = 2


_SMOOTHINGS = dict(Smoothing.__members__)


def parse_smoothing(name: str) -> Smoothing:
    """Returns the smoothing with that name, in any case."""
    try:
        return _SMOOTHINGS[name.upper()]
    except (AttributeError, KeyError):
        raise ConfigError(f'smoothing is {name!r}; use "NONE", "WINDOW" or "INSTANCE".') from None


def fill(
    nearest: Array, trees: Array, smoothing: Smoothing, *, channels_first: bool, batched: bool
) -> Array:
    """Returns float32 [3, X, Y, Z] or [X, Y, Z, 3] for point indices [B, X, Y, Z].

    It has a leading B if batched. Otherwise B must be 1.
    """
    batch, nx, ny, nz = sizes = nearest.shape
    shape = (batch, 3, nx, ny, nz) if channels_first else (batch, nx, ny, nz, 3)
    gpu = gpu_of(nearest)
    baked = empty(shape if batched else shape[1:], np.float32, gpu)
    steps = (nx * ny * nz, 1) if channels_first else (1, 3)  # to the next channel, and voxel
    if gpu is None:
        kernel, mode = _fill_planes, []
        if smoothing != Smoothing.NONE:
            kernel, mode = _smooth_planes, [smoothing == Smoothing.INSTANCE]
        arguments = (nearest, trees, *mode, baked.reshape(-1), *steps)
        threads.split(kernel, batch * nx, *arguments, elements=nearest.size)
    else:
        points = tree.address_of_points(trees)
        cuda.launch(
            *_plan_launch(sizes, smoothing), nearest, points, *sizes, baked, *steps, block=128
        )
    return baked


@functools.lru_cache(maxsize=1024)
def _plan_launch(sizes: tuple[int, ...], smoothing: Smoothing) -> tuple[Any, int]:
    """Returns the kernel and its number of threads."""
    batch, nx, ny, nz = sizes
    name, run, for_a_plane = "fill", _RUN, ny * nz
    if smoothing != Smoothing.NONE and for_a_plane:
        name, run, for_a_plane = "smooth", _SMOOTHED_RUN, 32 * cuda.ceil_div(ny * (nz + 1), _STRIP)
    kernel = cuda.kernel("skeletons/fill.cu", name, SMOOTHING=smoothing.name, RUN=run)
    return kernel, batch * cuda.ceil_div(nx, run) * for_a_plane


@cpu_kernel
def _fill_planes(
    start: int,
    stop: int,
    nearest: Array,
    trees: Array,
    baked: Array,
    channel_step: int,
    voxel_step: int,
) -> None:
    points = sections(trees)[1]
    _, nx, ny, nz = nearest.shape
    zero = np.float32(0)
    for plane in range(start, stop):
        sample, x = divmod(plane, nx)
        at = (3 * sample * nx + x * voxel_step) * ny * nz
        for index in nearest[sample, x].reshape(-1):
            if index == NOTHING:
                value = (zero, zero, zero)
            else:
                value = (points[index].x, points[index].y, points[index].z)
            baked[at], baked[at + channel_step], baked[at + 2 * channel_step] = value
            at += voxel_step


@cpu_kernel
def _smooth_planes(
    start: int,
    stop: int,
    nearest: Array,
    trees: Array,
    by_instance: bool,
    baked: Array,
    channel_step: int,
    voxel_step: int,
) -> None:
    """Works on bands of rows with a border, so that a neighbour is a shift and sums vectorise."""
    points = sections(trees)[1]
    _, nx, ny, nz = nearest.shape
    width = nz + 2
    rows = max(_BAND // width, 1)
    bands = np.zeros((3, 3, (rows + 2) * width), np.float32)  # of the planes x - 1 to x + 1
    owners = np.full((3, (rows + 2) * width), NOTHING, np.int32)
    means = np.empty((3, rows * width), np.float32)
    for top in range(0, ny, rows):
        height = min(rows, ny - top)
        for plane in range(start, stop):
            sample, x = divmod(plane, nx)
            for i in range(x - 1 if plane == start or x == 0 else x + 1, x + 2):
                _look_up(nearest[sample], points, i, top, height, bands[i % 3], owners[i % 3])
            for channel in range(3):
                mean = means[channel, : height * width - 2]
                window = (
                    bands[(x - 1) % 3, channel],
                    bands[x % 3, channel],
                    bands[(x + 1) % 3, channel],
                )
                if by_instance:
                    tags = owners[(x - 1) % 3], owners[x % 3], owners[(x + 1) % 3]
                    _instance_means(window, tags, np.uint64(width), mean)
                else:
                    _window_means(window, np.uint64(width), mean)
            first = ((3 * sample * nx + x * voxel_step) * ny + top * voxel_step) * nz
            for y in range(height):
                for z in range(nz):
                    at, cell = first + (y * nz + z) * voxel_step, np.uint64(y * width + z)
                    for channel in range(3):
                        baked[np.uint64(at + channel * channel_step)] = means[channel, cell]


@cpu_kernel
def _look_up(
    nearest: Array, points: Array, x: int, top: int, height: int, band: Array, owners: Array
) -> None:
    """Writes the points and skeletons of the rows from top - 1 to top + height."""
    nx, ny, nz = nearest.shape
    for row in range(height + 2):
        y = top - 1 + row
        is_inside = 0 <= x < nx and 0 <= y < ny
        for z in range(nz):
            cell = np.uint64(row * (nz + 2) + z + 1)
            index = nearest[x, y, z] if is_inside else NOTHING
            if index == NOTHING:
                band[0, cell], band[1, cell], band[2, cell], owners[cell] = 0, 0, 0, NOTHING
            else:
                point = points[np.uint32(index)]
                band[0, cell], band[1, cell], band[2, cell] = point.x, point.y, point.z
                owners[cell] = point.tag


@cpu_kernel
def _instance_means(window: tuple, owners: tuple, width: np.uint64, means: Array) -> None:
    """The background's values are 0, and so are its means."""
    for cell in range(np.uint64(len(means))):
        own = owners[1][cell + width + np.uint64(1)]
        sums = (np.float32(0), np.float32(0))
        sums = _add_own(sums, window[0], owners[0], cell, width, own)
        sums = _add_own(sums, window[1], owners[1], cell, width, own)
        total, count = _add_own(sums, window[2], owners[2], cell, width, own)
        means[cell] = total / count


@cpu_inline
def _add_own(sums: tuple, band: Array, owners: Array, cell: int, width: int, own: int) -> tuple:
    total, count = sums
    for j in range(np.uint64(3)):
        for k in range(np.uint64(3)):
            value, is_own = band[cell + j * width + k], owners[cell + j * width + k] == own
            total += value if is_own else np.float32(0)
            count += np.float32(is_own)
    return total, count


@cpu_kernel
def _window_means(window: tuple, width: np.uint64, means: Array) -> None:
    for cell in range(np.uint64(len(means))):
        sums = _add_all((np.float32(0), np.float32(0)), window[0], cell, width)
        sums = _add_all(sums, window[1], cell, width)
        total, count = _add_all(sums, window[2], cell, width)
        means[cell] = total / max(count, np.float32(1))


@cpu_inline
def _add_all(sums: tuple, band: Array, cell: int, width: int) -> tuple:
    total, count = sums
    for j in range(np.uint64(3)):
        for k in range(np.uint64(3)):
            value = band[cell + j * width + k]
            total, count = total + value, count + np.float32(value > 0)
    return total, count
