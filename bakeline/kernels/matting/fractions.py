"""Brings colours or alpha to fractions of white, and tells the range that they had."""

import numpy as np

from bakeline.kernels.runtime import cuda, driver
from bakeline.kernels.runtime.arrays import Array, empty, gpu_of, move

_BLOCK, _BLOCKS = 512, 256


def to_fractions(values: Array, white: float) -> tuple[Array, float, float]:
    """Returns float32 values / white, clipped to 0-1, and the lowest and highest of values.

    Both are NaN if any value is. It waits for the current stream.
    """
    gpu, factor = gpu_of(values), np.float32(1 / white)
    fractions = empty(values.shape, np.float32, gpu)
    if not values.size:
        return fractions, 0, 0
    if gpu is None:
        np.multiply(values, factor, fractions, dtype=np.float32).clip(0, 1, fractions)
        return fractions, float(values.min()), float(values.max())
    values = move(values.astype(np.float32, copy=False), gpu)
    found, extremes = driver.empty((_BLOCKS, 2), np.float32), np.empty((_BLOCKS, 2), np.float32)
    arguments = (values, values.size, *driver.as_arguments(factor), fractions, found)
    kernel = cuda.kernel("matting/fractions.cu", "to_fractions")
    cuda.launch(kernel, _BLOCKS * _BLOCK, *arguments, block=_BLOCK)
    driver.download(extremes, found)
    driver.wait()
    return fractions, float(extremes[:, 0].min()), float(extremes[:, 1].max())
