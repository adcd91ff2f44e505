"""Image entropy and its gradient: the CPU twin of image_entropy.cu, and their callers.

With a = |pixel| and S = sum(a), the entropy of p = a / S is log S - sum(a log a) / S, which needs
only one pass. Sums are taken in an order fixed by the image's size, so an image gives the same bits
on every run, in any batch and on any number of cores.
"""

import functools
import math
from typing import Any

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels import cuda, threads
from bakeline.kernels.arrays import Array, adopt, give_back, gpu_of, module_of, move, read_only
from bakeline.kernels.devices import import_cupy, use_gpu
from bakeline.kernels.threads import cpu_inline, cpu_kernel

_NATIVE_TYPES = frozenset(map(np.dtype, (np.float32, np.float64, np.complex64, np.complex128)))

_BLOCK, _BYTES_PER_STEP = 256, 256 * 64  # These mirror image_entropy.cu.
_MAX_BLOCKS = 512  # for each image
_PIECE = 4096  # The pixels that the CPU takes at a time.


def entropy(images: Array) -> Array:
    """Returns -sum(p log p) in nats, with p = |pixel| / sum(|pixel|). Sharper images score lower.

    Args:
        images: Complex or real, [H, W] or [B, H, W].

    Returns:
        float32 [] or [B], of the same library and device. A blank image gives 0, and one that holds
        NaN or infinity gives NaN.
    """
    values = adopt(images)
    with use_gpu(gpu_of(values)):
        entropies, _ = _measure(_prepare(values))
    return give_back(entropies, images)


def entropy_gradient(images: Array) -> Array:
    """Returns dH/dRe + i dH/dIm for each image's entropy H, as tf.GradientTape reports it.

    The result has the shape, library, device and dtype of images; integers and float16 give
    float32. It is 0 where a pixel is 0.
    """
    values = adopt(images)
    with use_gpu(gpu_of(values)):
        values = _prepare(values)
        gradient = _differentiate(values, _measure(values)[1], None)
    return give_back(gradient, images)


def entropy_statistics(images: Array) -> Array:
    """Returns float64 [B, 2] for images [B, H, W]: each one's entropy, and its sum of magnitudes.

    They are all that scaled_entropy_gradient needs from a forward pass. [H, W] gives [2].
    """
    values = adopt(images)
    with use_gpu(gpu_of(values)):
        _, statistics = _measure(_prepare(values))
    return give_back(statistics, images)


def scaled_entropy_gradient(images: Array, statistics: Array, upstream: Array) -> Array:
    """Returns entropy_gradient(images) times upstream [B], in one pass over images [B, H, W].

    statistics is entropy_statistics(images). It and upstream are moved to the images' device.
    """
    values = adopt(images)
    gpu = gpu_of(values)
    with use_gpu(gpu):
        values = _prepare(values)
        statistics = move(adopt(statistics), gpu).astype(np.float64, copy=False)
        upstream = move(adopt(upstream), gpu).astype(np.float32, copy=False)
        batch = values.shape[:-2]
        if statistics.shape != (*batch, 2) or upstream.shape != batch:
            raise DataError(
                f"statistics has shape {statistics.shape} and upstream {upstream.shape}; images "
                f"of shape {values.shape} need {(*batch, 2)} and {batch}."
            )
        gradient = _differentiate(values, statistics, upstream)
    return give_back(gradient, images)


def _prepare(images: Array) -> Array:
    """Returns images contiguous, and in a dtype that the kernels read."""
    if images.ndim not in (2, 3) or images.dtype.kind not in "biufc":
        raise DataError(
            f"images is {images.dtype} of shape {images.shape}; it must be numbers of shape "
            "[H, W] or [B, H, W]. Drop a channel axis, as in images[..., 0]."
        )
    images = move(images, gpu_of(images))
    if images.dtype in _NATIVE_TYPES:
        return images
    if images.dtype.itemsize > 8:  # long double
        return images.astype(np.complex128 if images.dtype.kind == "c" else np.float64)
    return images.astype(np.float32)


def _measure(images: Array) -> tuple[Array, Array]:
    """Returns float32 entropies [...] and float64 statistics [..., 2], for images [..., H, W]."""
    batch = images.shape[:-2]
    count, pixels = math.prod(batch), images.shape[-2] * images.shape[-1]
    if isinstance(images, np.ndarray):
        pieces = cuda.ceil_div(pixels, _PIECE)
        sums = np.empty((count, 2, pieces))
        flat = read_only(images.reshape(count, pixels))
        threads.split(_sum_pieces, count * pieces, flat, sums, elements=images.size)
        with np.errstate(all="ignore"):
            total, weighted = sums.sum(axis=2).T
            entropies = np.where(total == 0, 0, np.maximum(np.log(total) - weighted / total, 0))
        statistics = np.stack([entropies, total], axis=1)
        return entropies.astype(np.float32).reshape(batch), statistics.reshape(*batch, 2)

    cupy, blocks = import_cupy(), _blocks_per_image(images)
    sums = cupy.empty((count, blocks, 2), np.float64)
    sum_blocks = _kernel("sum_blocks", images.dtype)
    cuda.launch(sum_blocks, count * blocks * _BLOCK, images, pixels, blocks, sums, block=_BLOCK)
    # Allocated after the launch, so that the GPU is already at work.
    entropies, statistics = cupy.empty(batch, np.float32), cupy.empty((*batch, 2), np.float64)
    finish = _kernel("finish", images.dtype)
    cuda.launch(finish, count * _BLOCK, sums, blocks, entropies, statistics, block=_BLOCK)
    return entropies, statistics


def _differentiate(images: Array, statistics: Array, upstream: Array | None) -> Array:
    count, pixels = math.prod(images.shape[:-2]), images.shape[-2] * images.shape[-1]
    gradient = module_of(images).empty(images.shape, images.dtype)
    if isinstance(images, np.ndarray):
        arguments = (
            read_only(images.reshape(count, pixels)),
            read_only(statistics.reshape(count, 2)),
            read_only(np.ones(count, np.float32) if upstream is None else upstream.reshape(count)),
            gradient.reshape(count, pixels),
        )
        pieces = count * cuda.ceil_div(pixels, _PIECE)
        threads.split(_differentiate_pieces, pieces, *arguments, elements=images.size)
    else:
        kernel, blocks = _kernel("differentiate", images.dtype), _blocks_per_image(images)
        inputs = (images, pixels, blocks, statistics, upstream)
        cuda.launch(kernel, count * blocks * _BLOCK, *inputs, gradient, block=_BLOCK)
    return gradient


def _blocks_per_image(images: Array) -> int:
    size = images.shape[-2] * images.shape[-1] * images.itemsize
    return min(max(cuda.ceil_div(size, _BYTES_PER_STEP), 1), _MAX_BLOCKS)


@functools.cache
def _kernel(name: str, dtype: np.dtype) -> Any:
    real, parts = cuda.C_TYPES[np.finfo(dtype).dtype], 2 if dtype.kind == "c" else 1
    return cuda.kernel("image_entropy.cu", name, REAL=real, PARTS=parts)


@cpu_kernel
def _sum_pieces(start: int, stop: int, images: Array, sums: Array) -> None:
    for index in range(start, stop):
        sample, piece = divmod(index, sums.shape[2])
        pixels = images[sample, piece * _PIECE : (piece + 1) * _PIECE]
        total = weighted = 0.0
        for i in range(len(pixels)):
            size = _magnitude(pixels[i])
            if size != 0:
                total += size
                weighted += size * math.log(size)
        sums[sample, 0, piece], sums[sample, 1, piece] = total, weighted


@cpu_kernel
def _differentiate_pieces(
    start: int, stop: int, images: Array, statistics: Array, upstream: Array, gradient: Array
) -> None:
    for index in range(start, stop):
        sample, piece = divmod(index, -(-images.shape[1] // _PIECE))
        pixels = images[sample, piece * _PIECE : (piece + 1) * _PIECE]
        slopes = gradient[sample, piece * _PIECE : (piece + 1) * _PIECE]
        total = statistics[sample, 1]
        mean_log, factor = np.log(total) - statistics[sample, 0], upstream[sample] / total
        for i in range(len(pixels)):
            size = _magnitude(pixels[i])
            slope = (mean_log - math.log(size)) * factor
            slopes[i] = pixels[i] * (1 / size) * slope if size != 0 else 0


@cpu_inline
def _magnitude(pixel: Any) -> float:
    x, y = np.float64(pixel.real), np.float64(pixel.imag)
    square = x * x + y * y
    # hypot is slow, and only 64-bit pixels can leave this range.
    return math.sqrt(square) if 1e-290 < square < 1e290 else math.hypot(x, y)
