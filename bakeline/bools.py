"""Pillow's bool arrays store True as the byte 255, which shows once they are read as bytes."""

from typing import Any

import numpy as np


def plain_bools(array: Any) -> Any:
    """Returns a NumPy or CuPy array in which each True is the byte 1. Other dtypes pass."""
    if array.dtype.kind != "b":
        return array
    stored = array.view(np.uint8)
    if isinstance(array, np.ndarray):
        return array if stored.max(initial=0) <= 1 else np.asarray(stored != 0)
    with array.device:  # To look at the values first would wait for the GPU.
        return stored != 0
