"""Brings colours or alpha to fractions of white, and tells the range that they had."""

import numpy as np

from bakeline.kernels.runtime import cuda, driver
from bakeline.kernels.runtime.arrays import Array, empty, gpu_of, move

_BLOCK, _BLOCKS = 512, 256


def to_fractions(rows: Array, white: float) -> tuple[Array, list[tuple[float, float]]]:
    """Returns float32 rows / white, clipped to 0-1, and each row's lowest and highest value.

    Both are NaN if any value is. rows is [N, M], and not empty. It waits for the current stream.
    """
    gpu, factor = gpu_of(rows), np.float32(1 / white)
    fractions = empty(rows.shape, np.float32, gpu)
    if gpu is None:
        np.multiply(rows, factor, fractions, dtype=np.float32).clip(0, 1, fractions)
        lows = highs = rows
    else:
        rows, blocks = move(rows.astype(np.float32, copy=False), gpu), _BLOCKS // len(rows) + 1
        found = driver.empty((len(rows), blocks, 2), np.float32)
        arguments = (rows, rows.shape[1], blocks, *driver.as_arguments(factor), fractions, found)
        kernel = cuda.kernel("matting/fractions.cu", "to_fractions")
        cuda.launch(kernel, len(rows) * blocks * _BLOCK, *arguments, block=_BLOCK)
        driver.download(extremes := np.empty(found.shape, np.float32), found)
        driver.wait()
        lows, highs = extremes[..., 0], extremes[..., 1]
    return fractions, list(zip(lows.min(axis=1).tolist(), highs.max(axis=1).tolist(), strict=True))
