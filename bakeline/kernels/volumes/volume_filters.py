"""Blur, missing slices and NaN: the CPU twins of volume_filters.cu, and their callers.

Images are contiguous float32 [B, X, Y, Z, C], on the current device.
"""

import math

import numpy as np

from bakeline.kernels.runtime import cuda, driver, threads
from bakeline.kernels.runtime.arrays import Array, empty, gpu_of, move
from bakeline.kernels.runtime.threads import cpu_kernel

BLUR_REACH = 4  # standard deviations


def blur(images: Array, sigmas: np.ndarray) -> Array:
    """A Gaussian of sigmas [B, 3] voxels, as scipy.ndimage.gaussian_filter's by default."""
    gpu = gpu_of(images)
    for axis in (np.flatnonzero(sigmas.any(axis=0)) + 1).tolist():
        weights = move(_gaussians(sigmas[:, axis - 1, None]), gpu)
        result, shape = empty(images.shape, np.float32, gpu), images.shape
        sizes = math.prod(shape[1:axis]), shape[axis], math.prod(shape[axis + 1 :])
        if gpu is None:
            lines = [array.reshape(-1, *sizes[1:]) for array in (images, result)]
            rows = len(lines[0]) * shape[axis]
            threads.split(_blur_rows, rows, *lines, weights, elements=images.size)
        else:
            arguments = (images, images.size, *sizes, weights, weights.shape[1] // 2, result)
            cuda.launch(
                cuda.kernel("volumes/volume_filters.cu", "blur_axis"), images.size, *arguments
            )
        images = result
    return images


def blank_slices(images: Array, values: np.ndarray) -> None:
    """Fills each slice, in place, with its one of float32 values [B, Z], unless that is NaN."""
    if (gpu := gpu_of(images)) is None:
        for sample, z in np.argwhere(~np.isnan(values)).tolist():
            images[sample, :, :, z] = values[sample, z]
        return
    _, nx, ny, nz, channels = images.shape
    arguments = (images, images.size, nx * ny, nz, channels, move(values, gpu))
    cuda.launch(cuda.kernel("volumes/volume_filters.cu", "blank_slices"), images.size, *arguments)


def are_finite(images: Array) -> bool:
    """A CommandQueue is told True, and repeats its work if that was wrong."""
    if (gpu := gpu_of(images)) is None:
        return bool(np.isfinite(images).all())
    flag, kernel = driver.Flag(gpu), cuda.kernel("volumes/volume_filters.cu", "find_not_finite")
    cuda.launch(kernel, images.size, images, images.size, flag.address)
    return not flag.take()


def _gaussians(sigmas: np.ndarray) -> np.ndarray:
    radii = (BLUR_REACH * sigmas + 0.5).astype(int)
    steps = np.arange(-radii.max(), radii.max() + 1)
    weights = np.exp(-0.5 * (steps / np.where(radii, sigmas, 1)) ** 2) * (abs(steps) <= radii)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


@cpu_kernel
def _blur_rows(start: int, stop: int, image: Array, result: Array, weights: Array) -> None:
    """image is [lines, size, inner], and a row is one place in its first two axes."""
    lines, size, inner = image.shape
    radius, lines_each = weights.shape[1] // 2, lines // len(weights)
    for row in range(start, stop):
        line, at = divmod(row, size)
        sample = line // lines_each
        for i in range(inner):
            result[line, at, i] = 0
        for step in range(-radius, radius + 1):
            other, weight = at + step, weights[sample, radius + step]
            while other < 0 or other >= size:
                other = -1 - other if other < 0 else 2 * size - 1 - other
            if weight != 0:
                for i in range(inner):
                    result[line, at, i] += weight * image[line, other, i]
