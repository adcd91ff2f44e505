"""Draws skeletons as a mask: the CPU twin of mask.cu, and the functions that call either."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels import checks
from bakeline.kernels.checks import MAX_COORDINATE
from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import Array, adopt, empty, give_back, gpu_of, move, read_only
from bakeline.kernels.runtime.devices import choose_gpu, use_gpu
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel
from bakeline.kernels.skeletons import tree
from bakeline.kernels.skeletons.packing import PackedSkeletons, Skeletons, first_points, gather

_MAX_RADIUS = 2048  # Up to here, a float32 square root gives a disk's exact width.


def skeleton_to_mask(
    skeletons: Skeletons | PackedSkeletons,
    shape: Sequence[int],
    device: object = None,
    radius: int = 7,
    flank_radius: int = 3,
) -> Array:
    """Draws an XY disk on each point's voxel, and another in the slices above and below.

    Args:
        skeletons: {label: points [N, 3]} in voxel units, or one such dict packed. A dict with the
            key -1 has no skeletons. Points round to the nearest voxel, halves upwards.
        shape: (X, Y, Z).
        device: Where to work: "cpu", "cuda" or "cuda:N". By default, where the points are.
        radius: Of the disk in the point's own slice, in voxels.
        flank_radius: Of the disks in the two neighbouring slices.

    Returns:
        float32 [1, X, Y, Z] of 0 and 1, of the same library and on the same device as the points.
        For an empty dict, it stays where the work ran.
    """
    shape, radii = checks.check_shape(shape), check_radii(radius, flank_radius)
    if isinstance(skeletons, PackedSkeletons) and not skeletons.batched:
        gpu = choose_gpu(device, gpu_of(skeletons.trees))
        records = tree.points_of(move(skeletons.trees, gpu))
        points = records[: skeletons.point_count * tree.POINT.itemsize].view(np.float32)
        with use_gpu(gpu):
            mask = _draw(points.reshape(skeletons.point_count, 4), None, (1, *shape), radii, None)
        return give_back(mask, skeletons.trees)
    if not isinstance(skeletons, Mapping):
        raise DataError(
            f"skeletons is a {type(skeletons).__name__}; give one dict from each label to its "
            "points [N, 3]. points_to_mask draws batches."
        )

    like = first_points(skeletons)
    gpu = choose_gpu(device, gpu_of(adopt(like)))
    gathered = gather(skeletons, gpu)
    with use_gpu(gpu):
        bad_point = driver.Flag(gpu)
        mask = _draw(gathered.points, None, (1, *shape), radii, bad_point)
        if bad_point.take():
            raise gathered.bad_point_error()
    return give_back(mask, like) if skeletons else mask


def points_to_mask(
    points: np.ndarray,
    ids: np.ndarray,
    shape: Sequence[int],
    *,
    radius: int = 7,
    flank_radius: int = 3,
    device: object = None,
) -> Array:
    """skeleton_to_mask for NumPy points [P, 3] or [B, P, 3], and their ids (0 is padding).

    Returns float32 [X, Y, Z] or [B, X, Y, Z] where the work ran: a NumPy array by default, or a
    CuPy array, made on the current stream, if device is "cuda" or "cuda:N".
    """
    shape, radii = checks.check_shape(shape), check_radii(radius, flank_radius)
    points, ids = checks.check_point_table(points, ids)
    gpu = choose_gpu(device, None)
    with use_gpu(gpu):
        bad_point, sizes = driver.Flag(gpu), (*ids.shape[:-1], *shape)
        real = None if np.count_nonzero(ids) == ids.size else move(ids != 0, gpu)
        mask = _draw(move(points, gpu), real, sizes, radii, bad_point)
        if bad_point.take():
            raise checks.bad_point_error(points, ids)
    return mask


def check_radii(radius: int, flank_radius: int) -> tuple[int, int]:
    return (
        checks.check_whole_number(radius, "radius", least=0, most=_MAX_RADIUS),
        checks.check_whole_number(flank_radius, "flank_radius", least=0, most=_MAX_RADIUS),
    )


def _draw(
    points: Array,
    real: Array | None,
    shape: tuple[int, ...],
    radii: tuple[int, int],
    bad_point: driver.Flag | None,
) -> Array:
    """Draws points [B, P, 3 or more], except where real [B, P] is false, on their own device.

    Returns a mask of that shape, [B, X, Y, Z]. Any of these may leave out a B of 1. A point that is
    unusable sets bad_point.
    """
    count, width = points.shape[-2:]
    batch, nx, ny, nz = sizes = shape if len(shape) == 4 else (1, *shape)
    if isinstance(points, np.ndarray):
        mask, rows = empty(sizes, np.float32, None), read_only(points.reshape(batch, count, width))
        real = np.ones((batch, count), bool) if real is None else real.reshape(batch, count)
        arguments = (rows, real, *radii, mask, (bad_point or driver.Flag(None)).word)
        threads.split(_draw_planes, nx, *arguments, elements=mask.size // 8 + 64 * real.size)
        return mask.reshape(shape)

    words = batch * nx * cuda.ceil_div(ny, 32) * nz
    bits, flag = driver.empty((words,), np.uint32), bad_point and bad_point.address
    driver.clear(bits)
    stamp, table = (
        cuda.kernel("skeletons/mask.cu", "stamp_disks"),
        (points, real, batch, count, width),
    )
    cuda.launch(stamp, 32 * batch * count, *table, nx, ny, nz, *radii, bits, flag)
    mask = driver.empty(shape, np.float32)
    cuda.launch(cuda.kernel("skeletons/mask.cu", "expand_bits"), words, bits, *sizes, mask)
    return mask


@cpu_kernel
def _draw_planes(
    start: int,
    stop: int,
    points: Array,
    real: Array,
    radius: int,
    flank_radius: int,
    mask: Array,
    bad_point: Array,
) -> None:
    """Draws the part of every disk that has start <= x < stop."""
    limit = np.float32(MAX_COORDINATE)
    for sample in range(len(points)):
        volume = mask[sample]
        volume[start:stop] = 0
        for i in range(points.shape[1]):
            if not real[sample, i]:
                continue
            px, py, pz = points[sample, i, 0], points[sample, i, 1], points[sample, i, 2]
            if not (abs(px) <= limit and abs(py) <= limit and abs(pz) <= limit):
                bad_point[0] = 1
                continue
            x, y, z = _nearest_voxel(px), _nearest_voxel(py), _nearest_voxel(pz)
            for slice_z in range(max(z - 1, 0), min(z + 2, volume.shape[2])):
                r = radius if slice_z == z else flank_radius
                for row in range(max(x - r, start), min(x + r + 1, stop)):
                    half = int(math.sqrt(r * r - (row - x) ** 2))
                    for column in range(max(y - half, 0), min(y + half + 1, volume.shape[1])):
                        volume[row, column, slice_z] = 1


@cpu_inline
def _nearest_voxel(coordinate: np.float32) -> int:
    return math.floor(np.float64(coordinate) + 0.5)
