"""Targets from a voxel's neighbours: the CPU twins of voxel_targets.cu, and their callers.

Labels are contiguous integers [B, X, Y, Z] on the current device. valid is uint8 like them, or None
if all voxels are valid. Results are float32.
"""

import math
from typing import Any

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import Array, bits_of, empty, gpu_of, move, read_only
from bakeline.kernels.runtime.threads import cpu_kernel

_ALL_VALID = np.zeros((0, 0, 0, 0), np.uint8)


def affinities(
    labels: Array,
    valid: Array | None,
    offsets: Any,
    channels_first: bool,
    *,
    with_mask: bool = True,
) -> tuple[Array, Array | None]:
    """For each of offsets [K, 3], 1 where the voxel there is of the same instance.

    The uint8 mask is 1 where both voxels exist and are valid. Elsewhere the affinity is 0.
    """
    gpu, offsets = gpu_of(labels), np.array(offsets, np.int64)
    result = _new(labels, len(offsets), channels_first)
    known = empty(result.shape, np.uint8, gpu) if with_mask else None
    if gpu is None:
        outputs = [result, np.zeros((0,) * 5, np.uint8) if known is None else known]
        outputs = [_channels_last(array, channels_first) for array in outputs]
        _split(_affinities, labels, _or_all(valid), offsets, *outputs)
    else:
        table = (move(offsets, gpu), len(offsets), int(channels_first))
        _launch("affinities", labels, valid, *table, result, known)
    return result, known


def boundaries(labels: Array, valid: Array | None) -> Array:
    """1 on each valid voxel that shares a face with a valid one of another label."""
    result = empty(labels.shape, np.float32, gpu := gpu_of(labels))
    if gpu is None:
        _split(_boundaries, labels, _or_all(valid), result)
    else:
        _launch("boundaries", labels, valid, result)
    return result


def one_hot(labels: Array, valid: Array | None, count: int, channels_first: bool) -> Array:
    """count channels, which are all 0 where a voxel is not valid."""
    result, too_high = _new(labels, count, channels_first), driver.Flag(gpu_of(labels))
    if gpu_of(labels) is None:
        last = _channels_last(result, channels_first)
        _split(_one_hot, labels, _or_all(valid), last, too_high.word)
    else:
        _launch("one_hot", labels, valid, count, int(channels_first), result, too_high.address)
    if too_high.take():
        ids = move(labels, None)[... if valid is None else move(valid, None) != 0]
        raise DataError(
            f"The labels run from {ids.min()} to {ids.max()}, but num_classes is {count}, which "
            "includes the background. Raise it, or give such a label as ignore_label."
        )
    return result


def boundary_distance(
    labels: Array, sides: np.ndarray, most: float = math.inf, valid: Array | None = None
) -> Array:
    """The exact distance from each valid voxel of an instance to the nearest of another label.

    sides [B, 3] are a voxel's. No distance exceeds most, or the volume's diagonal.
    """
    gpu, diagonals = gpu_of(labels), np.linalg.norm(sides * labels.shape[1:], axis=1)
    settings = np.column_stack([sides, diagonals.clip(max=most)]).astype(np.float32)
    settings, spare = move(settings, gpu), (1,) if valid is None else (labels.size,)
    before: list[Any] = [None] * 3
    for axis in (2, 1, 0):
        after = [empty(labels.shape, np.float32, gpu)]
        after += [empty(spare, dtype, gpu) for dtype in (f"u{labels.itemsize}", np.float32)]
        if gpu is None:
            flat = [array.reshape(-1) for array in (*(after if axis == 2 else before), *after)]
            _split(_spread, labels, _or_all(valid).reshape(-1), settings, axis, *flat)
        else:
            _launch("spread_distance", labels, valid, settings, axis, *before, *after)
        before = after
    return before[0]


def finish_bake(
    labels: Array, baked: Array, *, channels_first: bool, with_offsets: bool
) -> tuple[Array, Array | None]:
    """Cuts off any margin that baked has around the labels, and subtracts each voxel's position."""
    margin = (baked.shape[2 if channels_first else 1] - labels.shape[1]) // 2
    wanted = (_new(labels, 3, channels_first) if each else None for each in (margin, with_offsets))
    positions, offsets = wanted
    if gpu_of(labels) is None:
        none = np.zeros((0,) * 5, np.float32)
        arrays = (none if array is None else array for array in (baked, positions, offsets))
        _split(_finish, labels, margin, *(_channels_last(a, channels_first) for a in arrays))
    else:
        _launch("finish_bake", labels, baked, margin, int(channels_first), positions, offsets)
    return positions if margin else baked, offsets


def _new(labels: Array, channels: int, channels_first: bool) -> Array:
    batch, *sizes = labels.shape
    shape = (batch, channels, *sizes) if channels_first else (batch, *sizes, channels)
    return empty(shape, np.float32, gpu_of(labels))


def _channels_last(array: np.ndarray, channels_first: bool) -> np.ndarray:
    return np.moveaxis(array, 1, -1) if channels_first else array


def _or_all(valid: np.ndarray | None) -> np.ndarray:
    return read_only(_ALL_VALID if valid is None else valid)


def _launch(name: str, labels: Array, *arguments: Any) -> None:
    kernel = cuda.kernel("volumes/voxel_targets.cu", name, BITS=cuda.word_of(labels))
    cuda.launch(kernel, labels.size, *labels.shape, labels, *arguments)


def _split(kernel: Any, labels: np.ndarray, *arguments: Any) -> None:
    """A kernel takes a range of the X planes of the whole batch."""
    planes = len(labels) * labels.shape[1]
    threads.split(kernel, planes, read_only(bits_of(labels)), *arguments, elements=labels.size)


@cpu_kernel
def _affinities(
    start: int, stop: int, labels: Array, valid: Array, offsets: Array, result: Array, known: Array
) -> None:
    _, nx, ny, nz = labels.shape
    has_valid, has_mask = len(valid) > 0, len(known) > 0
    for plane in range(start, stop):
        b, x = divmod(plane, nx)
        for y in range(ny):
            for c in range(len(offsets)):
                i, j, dz = x + offsets[c, 0], y + offsets[c, 1], offsets[c, 2]
                for z in range(nz):
                    is_known = 0 <= i < nx and 0 <= j < ny and 0 <= z + dz < nz
                    if is_known and has_valid:
                        is_known = valid[b, x, y, z] != 0 and valid[b, i, j, z + dz] != 0
                    label = labels[b, x, y, z]
                    is_joined = is_known and label != 0 and labels[b, i, j, z + dz] == label
                    result[b, x, y, z, c] = is_joined
                    if has_mask:
                        known[b, x, y, z, c] = is_known


@cpu_kernel
def _boundaries(start: int, stop: int, labels: Array, valid: Array, result: Array) -> None:
    _, nx, ny, nz = labels.shape
    all_valid = len(valid) == 0
    for plane in range(start, stop):
        b, x = divmod(plane, nx)
        left, right = max(x - 1, 0), min(x + 1, nx - 1)
        for y in range(ny):
            up, down = max(y - 1, 0), min(y + 1, ny - 1)
            for z in range(nz):
                label, differs = labels[b, x, y, z], False
                below, above = max(z - 1, 0), min(z + 1, nz - 1)
                in_slice = (left, y, z), (right, y, z), (x, up, z), (x, down, z)
                for i, j, k in (*in_slice, (x, y, below), (x, y, above)):
                    if labels[b, i, j, k] != label:
                        differs |= all_valid or valid[b, i, j, k] != 0
                result[b, x, y, z] = differs and (all_valid or valid[b, x, y, z] != 0)


@cpu_kernel
def _one_hot(
    start: int, stop: int, labels: Array, valid: Array, result: Array, too_high: Array
) -> None:
    _, nx, ny, nz, count = result.shape
    for plane in range(start, stop):
        b, x = divmod(plane, nx)
        result[b, x] = 0
        for y in range(ny):
            for z in range(nz):
                if len(valid) == 0 or valid[b, x, y, z]:
                    if labels[b, x, y, z] < np.uint64(count):
                        result[b, x, y, z, labels[b, x, y, z]] = 1
                    else:
                        too_high[0] = 1


@cpu_kernel
def _spread(
    start: int,
    stop: int,
    labels: Array,
    valid: Array,
    settings: Array,
    axis: int,
    before: Array,
    owners_before: Array,
    gaps_before: Array,
    result: Array,
    owners: Array,
    gaps: Array,
) -> None:
    """All arrays after the labels are flat."""
    _, nx, ny, nz = labels.shape
    size, stride = (nx, ny, nz)[axis], (ny * nz, nz, 1)[axis]
    flat, all_valid, is_first, zero = labels.reshape(-1), len(valid) == 0, axis == 2, np.float32(0)
    for plane in range(start, stop):
        b, x = divmod(plane, nx)
        side, far = settings[b, axis], settings[b, 3] * settings[b, 3]
        for y in range(ny):
            for z in range(nz):
                index, at = (plane * ny + y) * nz + z, (x, y, z)[axis]
                is_valid = all_valid or valid[index] != 0
                label = flat[index] if is_valid or is_first else owners_before[index]
                gap = zero if is_valid else far if is_first else gaps_before[index]
                is_done = label == 0 if is_valid else axis == 0
                least = zero if is_done else far if is_first else before[index]
                for direction in (-1, 1):
                    for step in range(
                        direction, size - at if direction > 0 else -1 - at, direction
                    ):
                        length, other = np.float32(step) * side, index + step * stride
                        square = length * length
                        if square >= least:
                            break
                        is_known = all_valid or valid[other] != 0
                        if is_first and not is_known:
                            continue
                        theirs = flat[other] if is_known else owners_before[other]
                        near = square if is_known else square + gaps_before[other]
                        beyond = far if is_first else square + before[other]
                        if theirs == label:
                            least = min(least, beyond)
                        elif near < gap:
                            least, label = min(gap, beyond), theirs
                        else:
                            least = min(least, near)
                        gap = min(gap, near)
                result[index] = np.sqrt(least) if axis == 0 else least
                if not is_valid:
                    owners[index], gaps[index] = label, gap


@cpu_kernel
def _finish(
    start: int, stop: int, labels: Array, margin: int, baked: Array, points: Array, offsets: Array
) -> None:
    _, nx, ny, nz = labels.shape
    for plane in range(start, stop):
        b, x = divmod(plane, nx)
        for y in range(ny):
            for z in range(nz):
                is_instance = labels[b, x, y, z] != 0
                for c in range(3):
                    point = baked[b, x + margin, y + margin, z + margin, c] - np.float32(margin)
                    if len(points):
                        points[b, x, y, z, c] = point if is_instance else 0
                    if len(offsets):
                        own = np.float32((x, y, z)[c])
                        offsets[b, x, y, z, c] = point - own if is_instance else 0
