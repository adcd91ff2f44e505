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
from bakeline.kernels.runtime import cuda, threads
from bakeline.kernels.runtime.arrays import (
    Array,
    adopt,
    give_back,
    gpu_of,
    module_of,
    move,
    read_only,
)
from bakeline.kernels.runtime.devices import import_cupy, use_gpu
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel

_NATIVE_TYPES = frozenset(map(np.dtype, (np.float32, np.float64, np.complex64, np.complex128)))

_BLOCK, _BYTES_PER_STEP = 256, 256 * 64  # These mirror image_entropy.cu.
_MAX_BLOCKS = 512  # for each image
_PIECE = 4096  # The pixels that the CPU takes at a time.
_BITS_OF_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))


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


def scaled_entropy_gradient(
    images: Array, statistics: Array, upstream: Array, *, out: Array | None = None
) -> Array:
    """Returns entropy_gradient(images) times upstream [B], in one pass over images [B, H, W].

    statistics is entropy_statistics(images). It and upstream are moved to the images' device.
    The result is written to out if given: a C-contiguous NumPy or CuPy array of its kind.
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
        if out is not None and not _can_hold(out, values):
            raise DataError(
                f"out must be C-contiguous {values.dtype} of shape {values.shape}, on the images' "
                "device."
            )
        gradient = _differentiate(values, statistics, upstream, out)
    return give_back(gradient, images)


def _can_hold(out: Array, images: Array) -> bool:
    alike = (out.shape, out.dtype, gpu_of(out)) == (images.shape, images.dtype, gpu_of(images))
    return alike and out.flags.c_contiguous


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


def _differentiate(
    images: Array, statistics: Array, upstream: Array | None, out: Array | None = None
) -> Array:
    count, pixels = math.prod(images.shape[:-2]), images.shape[-2] * images.shape[-1]
    gradient = module_of(images).empty(images.shape, images.dtype) if out is None else out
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
    return cuda.kernel("focus/image_entropy.cu", name, REAL=real, PARTS=parts)


@cpu_kernel
def _sum_pieces(start: int, stop: int, images: Array, sums: Array) -> None:
    sizes, logs = np.empty(_PIECE), np.empty(_PIECE)
    for index in range(start, stop):
        sample, piece = divmod(index, sums.shape[2])
        pixels = images[sample, piece * _PIECE : (piece + 1) * _PIECE]
        _fill_sizes_and_logs(pixels, sizes, logs)
        total = weighted = 0.0
        for i in range(len(pixels)):
            total += sizes[i]
            weighted += sizes[i] * logs[i]
        sums[sample, 0, piece], sums[sample, 1, piece] = total, weighted


@cpu_kernel
def _differentiate_pieces(
    start: int, stop: int, images: Array, statistics: Array, upstream: Array, gradient: Array
) -> None:
    sizes, logs = np.empty(_PIECE), np.empty(_PIECE)
    for index in range(start, stop):
        sample, piece = divmod(index, -(-images.shape[1] // _PIECE))
        pixels = images[sample, piece * _PIECE : (piece + 1) * _PIECE]
        slopes = gradient[sample, piece * _PIECE : (piece + 1) * _PIECE]
        _fill_sizes_and_logs(pixels, sizes, logs)
        total = statistics[sample, 1]
        mean_log, factor = np.log(total) - statistics[sample, 0], upstream[sample] / total
        for i in range(len(pixels)):
            slope = pixels[i] * (1 / sizes[i]) * ((mean_log - logs[i]) * factor)
            slopes[i] = slope if sizes[i] != 0 else 0


@cpu_kernel
def _fill_sizes_and_logs(pixels: Array, sizes: Array, logs: Array) -> None:
    """Writes each pixel's magnitude and its logarithm, which is finite even for 0."""
    if pixels.real.itemsize == 8:  # These can overflow when squared.
        for i in range(len(pixels)):
            sizes[i] = abs(pixels[i])
            logs[i] = math.log(sizes[i]) if sizes[i] != 0 else 0
        return
    for i in range(len(pixels)):
        x, y = np.float64(pixels[i].real), np.float64(pixels[i].imag)
        sizes[i] = math.sqrt(x * x + y * y)
    for i in range(len(pixels)):
        logs[i] = _log(sizes[i])


@cpu_inline
def _log(value: float) -> float:
    """math.log to within 1e-12, in operations that the compiler can vectorise."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)  # from 0.707 to 1.414
    s = (mantissa - 1) / (mantissa + 1)  # The log of the mantissa is 2 atanh(s).
    t = s * s
    series = 1 + t * (1 / 3 + t * (1 / 5 + t * (1 / 7 + t * (1 / 9 + t * (1 / 11 + t * (1 / 13))))))
    return float(exponent * math.log(2) + 2 * s * series)
