"""SKOOTS's smoothing of a baked volume: the CPU twin of average.cu, and its caller."""

import numpy as np

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import checks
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
from bakeline.kernels.runtime.devices import use_gpu
from bakeline.kernels.runtime.threads import cpu_kernel


def average_baked_skeletons(baked: Array, kernel_size: int = 3) -> Array:
    """Replaces each value by its window's sum over the window's count of positive values.

    Args:
        baked: [B, 3, X, Y, Z].
        kernel_size: The side of the cubic window; an odd number.

    Returns:
        float32 of the same shape, library and device. With a kernel_size of 3, it equals a bake
        with the smoothing "WINDOW".
    """
    size = checks.check_whole_number(kernel_size, "kernel_size", least=1, most=255)
    if size % 2 == 0:
        raise ConfigError(f"kernel_size is {size}; it must be odd, so the window has a centre.")
    values = adopt(baked)
    if values.ndim != 5 or values.shape[1] != 3 or values.dtype.kind not in "iuf":
        raise DataError(
            f"baked is {values.dtype} of shape {values.shape}; it must be numbers of shape "
            "[B, 3, X, Y, Z]. Use baked[None] for a single volume."
        )

    gpu = gpu_of(values)
    with use_gpu(gpu):
        values = move(values, gpu).astype(np.float32, copy=False)
        volumes = values.reshape(3 * len(values), *values.shape[2:])
        means = module_of(volumes).empty_like(volumes)
        if gpu is None:
            planes = volumes.shape[0] * volumes.shape[1]
            threads.split(
                _average, planes, read_only(volumes), size // 2, means, elements=means.size
            )
        else:
            kernel = cuda.kernel("skeletons/average.cu", "average", REACH=size // 2)
            cuda.launch(kernel, means.size, volumes, *volumes.shape, means)
    return give_back(means.reshape(values.shape), baked)


@cpu_kernel
def _average(start: int, stop: int, volumes: Array, reach: int, means: Array) -> None:
    _, nx, ny, nz = volumes.shape
    for plane in range(start, stop):
        v, x = divmod(plane, nx)
        for y in range(ny):
            for z in range(nz):
                total, count = np.float32(0), 0
                for i in range(max(x - reach, 0), min(x + reach + 1, nx)):
                    for j in range(max(y - reach, 0), min(y + reach + 1, ny)):
                        for k in range(max(z - reach, 0), min(z + reach + 1, nz)):
                            total += volumes[v, i, j, k]
                            count += volumes[v, i, j, k] > 0
                means[v, x, y, z] = total / np.float32(max(count, 1))
