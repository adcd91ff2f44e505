"""A mask that keeps instances apart: the CPU twins of instance_mask.cu, and their caller."""

import math

import numpy as np

from bakeline.kernels import checks
from bakeline.kernels.checks import MAX_COORDINATE
from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import Array, bits_of, empty, gpu_of, move, read_only
from bakeline.kernels.runtime.threads import cpu_kernel, cpu_part
from bakeline.kernels.skeletons.mask import check_radii

_BLOCK = 256
_ROW_BITS = 30  # of a claim on a voxel, which has its rank above them
_ROWS = (1 << _ROW_BITS) - 1


def instance_mask(
    labels: Array,
    points: np.ndarray,
    ids: np.ndarray,
    spacings: np.ndarray,
    *,
    radius: int,
    flank_radius: int,
    margin: int = 0,
) -> Array:
    """points_to_mask's disks, each cut to its own instance, with a gap wherever two would touch.

    A skeleton itself is also drawn on background. Of two voxels that touch, one on a skeleton
    stays, and among equals that of the lower id.

    Args:
        labels: contiguous integers [B, X, Y, Z], on the current device.
        points: NumPy [B, P, 3].
        ids: NumPy [B, P]. 0 is padding.
        spacings: [B, 3]: how many voxels neighbouring points may lie apart along each axis. A point
            is drawn as a box that reaches its neighbours'.
        radius: of the disk in a point's own slices.
        flank_radius: of those in the slices above and below.
        margin: so many voxels of labels, on every side, lie outside the mask.

    Returns:
        float32 [B, X, Y, Z], less the margin.
    """
    radii, gpu, (batch, *sizes) = check_radii(radius, flank_radius), gpu_of(labels), labels.shape
    points, ids = checks.check_point_table(points, ids)
    if (own := ids.astype(labels.dtype, copy=False)) is not ids:
        own *= own.astype(ids.dtype) == ids  # An id that no label can be is padding.
    reaches = (np.maximum(spacings - 1, 0) / 2).astype(np.float32)
    tables = [move(table, gpu) for table in (points, bits_of(own), reaches)]
    claims, bad_point = empty(labels.shape, np.uint32, gpu), driver.Flag(gpu)
    mask = empty((batch, *(size - 2 * margin for size in sizes)), np.float32, gpu)
    if gpu is None:
        bits, work = read_only(bits_of(labels)), labels.size // 8 + 64 * ids.size
        tables = list(map(read_only, tables))
        arguments = (*tables, bits, *radii, margin, claims, bad_point.word)
        threads.split(_claim, sizes[0], *arguments, elements=work)
        threads.split(
            _keep_apart, mask.shape[1], tables[1], claims, margin, mask, elements=mask.size
        )
    else:
        claim, keep_apart = (
            cuda.kernel("skeletons/instance_mask.cu", name, BITS=cuda.word_of(labels))
            for name in ("claim_disks", "keep_apart")
        )
        driver.clear(claims)
        arguments = (*tables, labels, *ids.shape, *sizes, *radii, margin, claims, bad_point.address)
        cuda.launch(claim, 32 * ids.size, *arguments)
        blocks = cuda.ceil_div(mask.shape[2] * mask.shape[3], _BLOCK)
        arguments = (tables[1], ids.shape[1], claims, blocks, *sizes, margin, mask)
        cuda.launch(keep_apart, batch * mask.shape[1] * blocks * _BLOCK, *arguments, block=_BLOCK)
    if bad_point.take():
        raise checks.bad_point_error(points, ids)
    return mask


@cpu_kernel
def _claim(
    start: int,
    stop: int,
    points: Array,
    ids: Array,
    reaches: Array,
    labels: Array,
    radius: int,
    flank_radius: int,
    margin: int,
    claims: Array,
    bad_point: Array,
) -> None:
    """Of the voxels with start <= x < stop. The rank is 1 on a disk, and 2 on the skeleton."""
    (_, nx, ny, nz), values, best = labels.shape, labels.reshape(-1), claims.reshape(-1)
    low, high = np.empty(3, np.int64), np.empty(3, np.int64)
    claims[:, start:stop] = 0
    for b in range(len(ids)):
        for n in np.flatnonzero(ids[b]):
            for axis in range(3):
                centre = np.float64(points[b, n, axis] + np.float32(margin))
                if not abs(centre) <= MAX_COORDINATE:
                    bad_point[0] = 1
                    return
                low[axis] = math.floor(centre - reaches[b, axis] + 0.5)
                high[axis] = math.floor(centre + reaches[b, axis] + 0.5)
            own, on_disk, on_skeleton = ids[b, n], 1 << _ROW_BITS | n, 2 << _ROW_BITS | n
            for z in range(max(low[2] - 1, 0), min(high[2] + 2, nz)):
                is_flank = z < low[2] or z > high[2]
                wide = flank_radius if is_flank else radius
                for x in range(max(low[0] - wide, start), min(high[0] + wide + 1, stop)):
                    across, first = max(low[0] - x, x - high[0], 0), (b * nx + x) * ny * nz + z
                    reach = int(math.sqrt(wide**2 - across**2))
                    for y in range(max(low[1] - reach, 0), min(high[1] + reach + 1, ny)):
                        at = np.uint64(first + y * nz)
                        if values[at] == own:
                            best[at] = max(best[at], on_disk)
                    if is_flank or across:
                        continue
                    for y in range(max(low[1], 0), min(high[1] + 1, ny)):
                        at = np.uint64(first + y * nz)
                        if values[at] == own or values[at] == 0:
                            best[at] = max(best[at], on_skeleton)


@cpu_kernel
def _keep_apart(start: int, stop: int, ids: Array, claims: Array, margin: int, mask: Array) -> None:
    """A pass that vectorises finds the few voxels that may touch another instance's."""
    batch, nx, ny, nz = claims.shape
    area, slack = ny * nz, nz + 1
    owners = np.zeros((3, area + 2 * slack), ids.dtype)  # of three planes, which take turns
    may_touch = np.empty(area, np.bool_)
    for b in range(batch):
        for x in range(start + margin - 2, stop + margin):
            ahead = owners[(x + 1) % 3, slack:]
            next_claims = claims[b, min(max(x + 1, 0), nx - 1)].ravel()
            for n in range(area):
                ahead[n] = ids[b, np.uint64(next_claims[n] & _ROWS)] if next_claims[n] else 0
            if x < start + margin:
                continue
            may_touch[:], own = False, owners[x % 3, slack:]
            for way in range(27):
                others = owners[way // 9, way // 3 % 3 * nz + way % 3 :]
                for n in range(area):
                    may_touch[n] |= (others[n] != 0) & (others[n] != own[n]) & (own[n] != 0)
            plane = mask[b, x - margin].reshape(-1)
            for y in range(margin, ny - margin):
                first, depth = y * nz + margin, nz - 2 * margin
                for z in range(depth):
                    plane[np.uint64((y - margin) * depth + z)] = own[np.uint64(first + z)] != 0
            for place in np.flatnonzero(may_touch):
                y, z = divmod(place, nz)
                if margin <= y < ny - margin and margin <= z < nz - margin:
                    mask[b, x - margin, y - margin, z - margin] = _stays(ids[b], claims[b], x, y, z)


@cpu_part
def _stays(ids: Array, claims: Array, x: int, y: int, z: int) -> bool:
    nx, ny, nz = claims.shape
    rank, ours = claims[x, y, z] >> _ROW_BITS, ids[claims[x, y, z] & _ROWS]
    for i in range(max(x - 1, 0), min(x + 2, nx)):
        for j in range(max(y - 1, 0), min(y + 2, ny)):
            for k in range(max(z - 1, 0), min(z + 2, nz)):
                other, theirs = claims[i, j, k] >> _ROW_BITS, ids[claims[i, j, k] & _ROWS]
                if theirs != ours and (other > rank or (other == rank and theirs < ours)):
                    return False
    return True
