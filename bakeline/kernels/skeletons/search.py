"""Finds, for each voxel, the nearest point of its own skeleton: the CPU twin of search.cu.

The voxels of a small tile that share a label search together, so the tree is walked once for
all of them. Two exact tests discard nearly every point before a voxel sees it:

* A box is skipped if it is farther from the tile than every voxel's best point so far.
* A point is skipped if the pivot (the point nearest the tile's centre so far) beats it even at the
  tile's corner that favours it most. This is the filter of Kanungo et al., "An efficient k-means
  clustering algorithm" (2002).

Both devices round a distance in the same way and break ties by the points' given order, so the
answer does not depend on the tiles or the tree.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import Array, empty, read_only
from bakeline.kernels.runtime.driver import Flag
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel
from bakeline.kernels.skeletons.tree import FAN_OUT, MAX_HEIGHT, NOTHING, find_slot, sections

BatchShape = tuple[int, int, int, int]  # B, X, Y, Z
Vector = tuple[np.float32, np.float32, np.float32]

_TILE = 4  # Voxels along each side of a tile on the CPU.
_WARP_TILE = (4, 8, 2)  # A tile on the GPU, with a lane for each (x, y).
_BLOCK = 128
_INDEX = np.dtype(np.int32)
_SLACK = np.float32(1e-5)  # Several times the rounding error of the filter's float32 distances.


class Matches(NamedTuple):
    nearest: Array  # int32 [B, X, Y, Z]: the index of a point as given, or NOTHING
    distance: Array | None  # float32 [B, X, Y, Z]


def find_nearest(
    labels: Array, shape: BatchShape, trees: Array, unmatched: Flag | None, *, with_distance: bool
) -> Matches:
    """Searches a buffer from tree.pack for contiguous integer labels on its device.

    The labels are read as having that shape. One without a skeleton sets unmatched.
    """
    if isinstance(labels, np.ndarray):
        return _search_on_cpu(labels.reshape(shape), trees, unmatched, with_distance)
    nearest = driver.empty(shape, _INDEX)
    distance = driver.empty(shape, np.float32) if with_distance else None
    kernel, blocks = _plan_launch(shape, labels.dtype, with_distance)
    arguments = (labels, trees, *shape, nearest, distance, unmatched and unmatched.address)
    if blocks:
        driver.launch(kernel, blocks, (_BLOCK, 1), arguments)
    return Matches(nearest, distance)


@functools.lru_cache(maxsize=1024)
def _plan_launch(shape: BatchShape, labels: np.dtype, with_distance: bool) -> tuple[Any, int]:
    """Returns the kernel and its number of blocks."""
    kernel = cuda.kernel(
        "skeletons/search.cu",
        "find_nearest",
        LABEL=cuda.C_TYPES[labels],
        DISTANCE=int(with_distance),
        BLOCK=_BLOCK,
        TILE_Y=_WARP_TILE[1],
        DEPTH=_WARP_TILE[2],
    )
    warps = shape[0] * math.prod(map(cuda.ceil_div, shape[1:], _WARP_TILE))
    return kernel, cuda.ceil_div(32 * warps, _BLOCK)


def _search_on_cpu(
    labels: np.ndarray, trees: np.ndarray, unmatched: Flag | None, with_distance: bool
) -> Matches:
    batch, nx = labels.shape[:2]
    nearest = empty(labels.shape, np.int32, None)
    distance = np.zeros(labels.shape if with_distance else (0, 0, 0, 0), np.float32)
    # Only this first, small pass is compiled anew for each dtype of labels.
    arguments = (read_only(labels), trees, nearest, (unmatched or Flag(None)).word)
    threads.split(_find_skeletons, batch * nx, *arguments, elements=labels.size)
    slabs = batch * cuda.ceil_div(nx, _TILE)
    threads.split(_search_slabs, slabs, trees, nearest, distance, elements=labels.size)
    return Matches(nearest, distance if with_distance else None)


@cpu_kernel
def _find_skeletons(
    start: int, stop: int, labels: Array, trees: Array, owners: Array, unmatched: Array
) -> None:
    """Writes each voxel's skeleton, for a range of the B * X planes."""
    _, _, _, _, skeletons, slots = sections(trees)
    _, nx, ny, nz = labels.shape
    for plane in range(start, stop):
        sample, x = divmod(plane, nx)
        known, owner = np.int64(0), NOTHING
        for y in range(ny):
            for z in range(nz):
                label = np.int64(labels[sample, x, y, z])
                if label != known and label != 0:
                    known = label
                    owner = slots[find_slot(slots, skeletons, label, sample)]
                    if owner == NOTHING:
                        unmatched[0] = 1
                owners[sample, x, y, z] = owner if label != 0 else NOTHING


@cpu_kernel
def _search_slabs(start: int, stop: int, trees: Array, nearest: Array, distance: Array) -> None:
    """Replaces each voxel's skeleton in nearest by its point, for a range of slabs of tiles."""
    scale, _, points, nodes, skeletons, _ = sections(trees)
    _, nx, ny, nz = nearest.shape
    waiting = np.empty((_TILE**3, 4), np.int32)  # x, y, z and skeleton of the tile's foreground
    voxels = np.empty((3, _TILE**3), np.float32)
    best, winners = np.empty(_TILE**3, np.float32), np.empty(_TILE**3, np.int32)
    stack = np.empty((FAN_OUT * MAX_HEIGHT, 2), np.int32)
    bounds = np.empty(len(stack), np.float32)

    for slab in range(start, stop):
        sample, tile_x = divmod(slab, (nx + _TILE - 1) // _TILE)
        for y0 in range(0, ny, _TILE):
            for z0 in range(0, nz, _TILE):
                left = _list_foreground(nearest, sample, tile_x * _TILE, y0, z0, waiting)
                while left:
                    skeleton = skeletons[waiting[0, 3]]
                    count, left = _take_first_label(waiting, left, voxels)
                    _search_tile(
                        skeleton, points, nodes, scale, voxels, count, best, winners, stack, bounds
                    )
                    for v in range(count):
                        x, y, z = int(voxels[0, v]), int(voxels[1, v]), int(voxels[2, v])
                        nearest[sample, x, y, z] = winners[v]
                        if distance.size:
                            distance[sample, x, y, z] = np.sqrt(best[v])


@cpu_inline
def _list_foreground(owners: Array, sample: int, x0: int, y0: int, z0: int, waiting: Array) -> int:
    _, nx, ny, nz = owners.shape
    n = 0
    for x in range(x0, min(x0 + _TILE, nx)):
        for y in range(y0, min(y0 + _TILE, ny)):
            for z in range(z0, min(z0 + _TILE, nz)):
                owner = owners[sample, x, y, z]
                if owner != NOTHING:
                    waiting[n, 0], waiting[n, 1], waiting[n, 2], waiting[n, 3] = x, y, z, owner
                    n += 1
    return n


@cpu_inline
def _take_first_label(waiting: Array, count: int, voxels: Array) -> tuple[int, int]:
    """Moves the first voxel, and all of its skeleton, to voxels. Returns (moved, left)."""
    owner = waiting[0, 3]
    moved = left = 0
    for i in range(count):
        if waiting[i, 3] == owner:
            for axis in range(3):
                voxels[axis, moved] = waiting[i, axis]
            moved += 1
        else:
            for column in range(4):
                waiting[left, column] = waiting[i, column]
            left += 1
    return moved, left


@cpu_kernel
def _search_tile(
    skeleton: Array,
    points: Array,
    nodes: Array,
    scale: Vector,
    voxels: Array,
    count: int,
    best: Array,
    winners: Array,
    stack: Array,
    bounds: Array,
) -> None:
    """Writes the squared distance and the point of voxels[:, :count] to best and winners.

    stack holds the (node, height) pairs still to visit, and bounds their distances from the tile.
    """
    low = high = (voxels[0, 0], voxels[1, 0], voxels[2, 0])
    for v in range(count):
        x, y, z = voxels[0, v], voxels[1, v], voxels[2, v]
        low = (min(low[0], x), min(low[1], y), min(low[2], z))
        high = (max(high[0], x), max(high[1], y), max(high[2], z))
        best[v] = np.inf
    half = np.float32(0.5)
    centre = ((low[0] + high[0]) * half, (low[1] + high[1]) * half, (low[2] + high[2]) * half)
    reach = pivot_distance = np.float32(np.inf)
    pivot = centre

    top_stop = skeleton.first + skeleton.count
    for top in range(skeleton.first, top_stop, FAN_OUT):
        first, stop, height, depth = top, min(top + FAN_OUT, top_stop), skeleton.height, 0
        while True:
            if height:
                depth = _push(nodes, first, stop, height, low, high, scale, stack, bounds, depth)
            else:
                for i in range(first, stop):
                    point = (points[i].x, points[i].y, points[i].z)
                    from_centre = _between(centre, point, scale)
                    if from_centre < pivot_distance:
                        pivot, pivot_distance = point, from_centre
                for i in range(first, stop):
                    point = (points[i].x, points[i].y, points[i].z)
                    if not _is_always_farther(point, pivot, low, high, scale):
                        _keep_if_nearer(point, points[i].tag, scale, voxels, count, best, winners)
                reach = best[0]
                for v in range(count):
                    reach = max(reach, best[v])

            while depth and bounds[depth - 1] > reach:
                depth -= 1
            if not depth:
                break
            depth -= 1
            node, height = nodes[stack[depth, 0]], stack[depth, 1]
            first, stop = node.first, node.first + node.count


@cpu_inline
def _push(
    nodes: Array,
    first: int,
    stop: int,
    height: int,
    low: Vector,
    high: Vector,
    scale: Vector,
    stack: Array,
    bounds: Array,
    depth: int,
) -> int:
    """Stacks nodes[first:stop], with the nearest to the tile on top, and returns the new depth."""
    zero = np.float32(0)
    nearest = depth
    for i in range(first, stop):
        node = nodes[i]
        gap = (
            max(node.low_x - high[0], low[0] - node.high_x, zero),
            max(node.low_y - high[1], low[1] - node.high_y, zero),
            max(node.low_z - high[2], low[2] - node.high_z, zero),
        )
        stack[depth, 0], stack[depth, 1], bounds[depth] = i, height - 1, _squared(gap, scale)
        if bounds[depth] < bounds[nearest]:
            nearest = depth
        depth += 1
    top = depth - 1
    stack[top, 0], stack[nearest, 0] = stack[nearest, 0], stack[top, 0]
    bounds[top], bounds[nearest] = bounds[nearest], bounds[top]
    return depth


@cpu_inline
def _keep_if_nearer(
    point: Vector, tag: int, scale: Vector, voxels: Array, count: int, best: Array, winners: Array
) -> None:
    # Written without branches, so that it compiles to vector instructions.
    for v in range(count):
        distance = _between((voxels[0, v], voxels[1, v], voxels[2, v]), point, scale)
        old_distance, old_tag = best[v], winners[v]
        wins = (distance < old_distance) | ((distance == old_distance) & (tag < old_tag))
        best[v] = distance if wins else old_distance
        winners[v] = tag if wins else old_tag


@cpu_kernel
def _is_always_farther(
    point: Vector, pivot: Vector, low: Vector, high: Vector, scale: Vector
) -> bool:
    corner = (
        high[0] if point[0] > pivot[0] else low[0],
        high[1] if point[1] > pivot[1] else low[1],
        high[2] if point[2] > pivot[2] else low[2],
    )
    own = _between(corner, point, scale)
    return own - _between(corner, pivot, scale) > _SLACK * (own + _between(high, low, scale))


@cpu_kernel
def _between(a: Vector, b: Vector, scale: Vector) -> np.float32:
    return _squared((a[0] - b[0], a[1] - b[1], a[2] - b[2]), scale)


@cpu_kernel
def _squared(offset: Vector, scale: Vector) -> np.float32:
    x, y, z = offset[0] * scale[0], offset[1] * scale[1], offset[2] * scale[2]
    return x * x + y * y + z * z
