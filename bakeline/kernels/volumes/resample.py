"""Resamples volumes through a Warp: the CPU twin of resample.cu, and the functions that call it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import checks
from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import (
    Array,
    adopt,
    bits_of,
    empty,
    give_back,
    gpu_of,
    move,
    read_only,
)
from bakeline.kernels.runtime.devices import choose_gpu, use_gpu
from bakeline.kernels.runtime.threads import cpu_kernel
from bakeline.kernels.volumes import reorder
from bakeline.kernels.volumes import tones as toning
from bakeline.kernels.volumes.positions import clamped, locate_plane
from bakeline.kernels.volumes.tones import Tone
from bakeline.kernels.volumes.volume_filters import blur
from bakeline.kernels.volumes.warp import Warp
from bakeline.kernels.volumes.warps import ZEROS, Padding, Warps

MAX_PLANE = 1 << 30
"""Of a result's Y * Z. The GPU counts a plane's voxels in 32 bits."""

_BLOCK = 256
_NO_LABELS = np.empty((0, 0, 0), np.uint8)


def resample_volume(
    image: Array, labels: Array, warp: Warp, tones: Sequence[Tone] = (), *, device: object = None
) -> tuple[Array, Array]:
    """Warps an image and its labels in one pass, and changes the image's intensities.

    The image is interpolated linearly, and labels take the nearest voxel, halves upwards. A source
    reaches half a voxel past its outermost centres. Beyond that both are 0, before the tones.

    Args:
        image: [X, Y, Z, C], of any real dtype.
        labels: [X, Y, Z], of any real dtype.
        warp: The new volume's shape, and where its voxels come from.
        tones: Changes of intensity, applied in order to the new image.
        device: Where to work: "cpu", "cuda" or "cuda:N". By default, where image is.

    Returns:
        The image as float32 [*warp.shape, C], and the labels [*warp.shape] in their own dtype. Each
        is of its input's library and on its device.
    """
    values, ids = _checked(image, "image", (4,)), _checked(labels, "labels", (3,))
    if values.shape[:3] != ids.shape:
        raise DataError(
            f"image has shape {values.shape} and labels {ids.shape}; they must be [X, Y, Z, C] and "
            "[X, Y, Z]."
        )
    with use_gpu(gpu := choose_gpu(device, gpu_of(values))):
        new_values, new_ids = resample_batch(
            [move(values, gpu)], [move(ids, gpu)], warp.as_batch(), tones
        )
    return give_back(new_values[0], image), give_back(new_ids[0], labels)


def resample_nearest(volume: Array, warp: Warp, *, device: object = None) -> Array:
    """Warps a volume [X, Y, Z] or [X, Y, Z, C] as resample_volume does labels: values stay exact.

    Returns [*warp.shape] or [*warp.shape, C], of the same dtype, library and device.
    """
    source = _checked(volume, "volume", (3, 4))
    with use_gpu(gpu := choose_gpu(device, gpu_of(source))):
        result = resample_nearest_batch([move(source, gpu)], warp.as_batch())
    return give_back(result[0], volume)


def resample_batch(
    images: Sequence[Array],
    labels: Sequence[Array] | None,
    warps: Warps,
    tones: Sequence[Tone],
) -> tuple[Array, Array]:
    """resample_volume for a batch, with a fixed number of launches. The results are stacked.

    The sources are on the current device, and may be windows of larger arrays. They share their
    dtypes and channels, and the maps their shape. Without labels, the second
    result is empty.
    """
    gpu, channels, shape = gpu_of(images[0]), images[0].shape[3], (len(warps), *warps.shape)
    if images[0].dtype not in cuda.C_TYPES or warps.blur.any():
        images = list(map(_blurred, images, warps.blur))
    mirrors, fill = warps.padding.mirrors, np.float32(warps.padding.fill)
    new_images = empty((*shape, channels), np.float32, gpu)
    new_labels = empty(
        shape if labels else (0, 0, 0, 0), labels[0].dtype if labels else np.uint8, gpu
    )
    table = move(toning.pack(tones, len(warps), channels), gpu)
    statistics = [tone.statistics for tone in tones]
    if gpu is None:
        done = 0
        for i in range(len(warps)):
            ids, new_ids = (labels[i], new_labels[i]) if labels else (_NO_LABELS, _NO_LABELS)
            sources = map(read_only, map(reorder.contiguous, (images[i], bits_of(ids))))
            _split(
                _resample_planes,
                warps.at(i),
                mirrors,
                fill,
                *sources,
                new_images[i],
                bits_of(new_ids),
            )
    else:
        done = next((i for i, kind in enumerate(statistics) if kind), len(statistics))
        types = {"IMAGE": cuda.C_TYPES[images[0].dtype], "BITS": cuda.word_of(new_labels)}
        kernel = cuda.kernel("volumes/resample.cu", "resample", CHANNELS=channels, **types)
        outputs = (table, len(statistics), done, new_images, new_labels if labels else 0)
        _launch(kernel, warps, gpu, labels or images, images, mirrors, fill, *outputs)
    toning.apply(new_images, statistics, table, done=done)
    return new_images, new_labels


def resample_nearest_batch(
    volumes: Sequence[Array], warps: Warps, padding: Padding = ZEROS
) -> Array:
    """resample_nearest for a batch, on the terms of resample_batch."""
    first = volumes[0]
    mirrors, fill = padding.mirrors, bits_of(np.array(padding.fill).astype(first.dtype))[()]
    gpu, channels = gpu_of(first), math.prod(first.shape[3:])
    result = empty((len(warps), *warps.shape, *first.shape[3:]), first.dtype, gpu)
    if gpu is None:
        for i, (volume, moves, new) in enumerate(zip(volumes, warps.moves, result, strict=True)):
            if not moves and volume.shape == new.shape:
                reorder.copy(new, volume)
                continue
            bits = read_only(
                bits_of(reorder.contiguous(volume)).reshape(*volume.shape[:3], channels)
            )
            new_bits = bits_of(new).reshape(*warps.shape, channels)
            _split(_nearest_planes, warps.at(i), mirrors, fill, bits, new_bits)
    else:
        kernel = cuda.kernel(
            "volumes/resample.cu", "resample_nearest", CHANNELS=channels, BITS=cuda.word_of(first)
        )
        _launch(kernel, warps, gpu, volumes, volumes, mirrors, fill, result)
    return result


def _blurred(image: Array, sigmas: np.ndarray) -> Array:
    values = image.astype(np.float32, order="C")
    return blur(values[None], sigmas[None])[0] if values.size else values


def _checked(volume: Array, name: str, ranks: tuple[int, ...]) -> Array:
    array = adopt(volume)
    real = array.dtype.kind in "biuf" and array.dtype.itemsize <= 8
    if not real or array.ndim not in ranks or 0 in array.shape[3:]:
        wanted = " or ".join("[X, Y, Z]" if rank == 3 else "[X, Y, Z, C]" for rank in ranks)
        raise DataError(
            f"{name} is {array.dtype} of shape {array.shape}; it must be real numbers of shape "
            f"{wanted}. A 2D image has Z = 1."
        )
    checks.check_shape(array.shape[:3])
    return array


def _split(kernel: Any, warps: Warps, *arrays: Any) -> None:
    (floats,), (length,) = warps.pack()
    threads.split(kernel, warps.shape[0], floats[:length], *arrays, elements=math.prod(warps.shape))


def _launch(
    kernel: Any,
    warps: Warps,
    gpu: int,
    copied: Sequence[Array],
    interpolated: Sequence[Array],
    mirrors: bool,
    fill: np.generic,
    *arguments: Any,
) -> None:
    nx, ny, nz = shape = warps.shape
    if ny * nz > MAX_PLANE:
        raise ConfigError(f"The new shape is {shape}; keep Y * Z within {MAX_PLANE:,}.")
    floats, lengths = warps.pack()
    sources = np.empty((len(warps), 11), np.int64)  # of Source, in resample.cu
    sources[:, :3] = [volume.shape[:3] for volume in copied]
    sources[:, 3], sources[:, 4] = np.arange(len(warps)) * floats.shape[1], lengths
    sources[:, 5:8], sources[:, 8:] = _windows(copied), _windows(interpolated)
    tables = move(sources, gpu), move(floats, gpu)
    count = len(warps) * nx * cuda.ceil_div(ny * nz, _BLOCK) * _BLOCK
    padding = int(mirrors), *driver.as_arguments(fill)
    cuda.launch(kernel, count, *tables, *shape, *padding, *arguments, block=_BLOCK)
    driver.hold((copied, interpolated))


def _windows(volumes: Sequence[Array]) -> list[tuple[int, int, int]]:
    """Each CuPy array's address, and its steps along X and Y in voxels."""
    size = volumes[0].itemsize * math.prod(volumes[0].shape[3:])
    return [(each.data.ptr, each.strides[0] // size, each.strides[1] // size) for each in volumes]


@cpu_kernel
def _bracket(position: np.float32, size: int) -> tuple:
    """Returns the indices on either side of a position, clamped, and the second one's weight."""
    inside = clamped(position, size)
    below = np.uint32(inside)  # Unsigned, so that Numba does not check for indexing from the end.
    weight = inside - np.float32(below)
    return below, np.uint32(below + (weight > 0)), weight


@cpu_kernel
def _blend(a: np.float32, b: np.float32, weight: np.float32) -> np.float32:
    return a + (b - a) * weight if weight > 0 else a


@cpu_kernel
def _bilinear(a: Any, b: Any, c: Any, d: Any, u: np.float32, v: np.float32) -> np.float32:
    near, far = _blend(np.float32(a), np.float32(b), v), _blend(np.float32(c), np.float32(d), v)
    return _blend(near, far, u)


@cpu_kernel
def _nearest(position: np.float32, size: int) -> int:
    """Returns the nearest index, or -1 outside."""
    shifted = position + np.float32(0.5)
    return int(shifted) if 0 <= shifted < np.float32(size) else -1


@cpu_kernel
def _mirror(positions: Array, shape: tuple) -> None:
    """Brings positions [N, 3] into the source, as if its faces were mirrors."""
    half = np.float32(0.5)
    for axis in range(3):
        size = np.float32(shape[axis])
        for n in range(len(positions)):
            shifted = positions[n, axis] + half
            if not 0 <= shifted < size:
                folded = np.fmod(abs(shifted), size + size)
                inside = min(folded, size + size - folded) - half
                positions[n, axis] = min(inside, size - np.float32(1))


@cpu_kernel
def _nearest_planes(
    start: int, stop: int, packed: Array, mirrors: bool, fill: Any, source: Array, result: Array
) -> None:
    nx, ny, nz, channels = source.shape
    (_, height, depth, _), values = result.shape, source.ravel()
    for x in range(start, stop):
        positions = locate_plane(packed, x, height, depth)
        if mirrors:
            _mirror(positions, source.shape)
        plane = result[x].ravel()
        for n in range(height * depth):
            px, py, pz = positions[n, 0], positions[n, 1], positions[n, 2]
            i, j, k = _nearest(px, nx), _nearest(py, ny), _nearest(pz, nz)
            first, is_inside = ((i * ny + j) * nz + k) * channels, (i | j | k) >= 0
            if channels == 1:
                plane[n] = values[np.uint64(first)] if is_inside else fill
                continue
            for c in range(channels):
                plane[n * channels + c] = values[first + c] if is_inside else fill


@cpu_kernel
def _resample_planes(
    start: int,
    stop: int,
    packed: Array,
    mirrors: bool,
    fill: np.float32,
    image: Array,
    labels: Array,
    new_image: Array,
    new_labels: Array,
) -> None:
    _, height, depth, _ = new_image.shape
    values, ids, channels = image.reshape(-1), labels.reshape(-1), np.uint64(image.shape[3])
    nearest = np.empty(height * depth, np.int64)
    cells, weights = np.empty((3, len(nearest)), np.uint64), np.empty((3, len(nearest)), np.float32)
    for x in range(start, stop):
        positions = locate_plane(packed, x, height, depth)
        _address(positions, image.shape, mirrors, nearest, cells, weights)
        new_values, new_ids = new_image[x].reshape(-1), new_labels[x : x + 1].reshape(-1)
        for n, voxel in enumerate(nearest[: len(new_ids)]):
            if voxel >= 0:  # An expression with 0 would take uint64 through a float.
                new_ids[n] = ids[np.uint64(voxel)]
            else:
                new_ids[n] = 0
        for c in range(channels):
            for n in range(np.uint64(len(nearest))):
                value = fill
                if mirrors or nearest[n] >= 0:
                    at, dx, dy = cells[0, n] + c, cells[1, n], cells[2, n]
                    u, v, w = weights[0, n], weights[1, n], weights[2, n]
                    near = values[at], values[at + dy]
                    value = _bilinear(*near, values[at + dx], values[at + dx + dy], u, v)
                    if w > 0:
                        at += channels
                        near = values[at], values[at + dy]
                        above = _bilinear(*near, values[at + dx], values[at + dx + dy], u, v)
                        value = _blend(value, above, w)
                new_values[n * channels + c] = value


@cpu_kernel
def _address(
    positions: Array, shape: tuple, mirrors: bool, nearest: Array, cells: Array, weights: Array
) -> None:
    """Finds where a plane samples the flat source, in loops of their own, which vectorise.

    nearest gets the voxel, or -1 outside. cells gets the first corner's value, and the steps from
    it along X and Y.
    """
    nx, ny, nz, channels = shape
    flat = positions.reshape(-1)
    for n in range(len(positions)):
        px, py, pz = flat[3 * n], flat[3 * n + 1], flat[3 * n + 2]
        i, j, k = _nearest(px, nx), _nearest(py, ny), _nearest(pz, nz)
        nearest[n] = (i * ny + j) * nz + k if min(i, j, k) >= 0 else -1
    if mirrors:
        _mirror(positions, shape)
    for n in range(len(positions)):
        px, py, pz = flat[3 * n], flat[3 * n + 1], flat[3 * n + 2]
        (i0, i1, u), (j0, j1, v), (k0, _, w) = _bracket(px, nx), _bracket(py, ny), _bracket(pz, nz)
        cells[0, n] = ((i0 * ny + j0) * nz + k0) * channels
        cells[1, n] = np.int64(i1 - i0) * ny * nz * channels
        cells[2, n] = np.int64(j1 - j0) * nz * channels
        weights[0, n], weights[1, n], weights[2, n] = u, v, w
