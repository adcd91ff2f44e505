"""Resizes a background on the host, with Pillow's bilinear filter but in pooled memory."""

import numpy as np

from bakeline.kernels.runtime import pinned
from bakeline.kernels.runtime.arrays import read_only
from bakeline.kernels.runtime.threads import cpu_kernel

_WEIGHT_UNIT = 2.0**22  # 8-bit pixels get weights of so many bits, and are rounded after each axis


def cover(image: np.ndarray, height: int, width: int, *, place: float) -> np.ndarray:
    """Scales [H, W, 3] evenly until it just covers the size, and crops what is left over.

    place, from 0 to 1, slides the crop from the top or left to the bottom or right. The result is
    uint8 or uint16 if the image is, and otherwise float32.
    """
    rows, columns = image.shape[:2]
    scale = min(rows / height, columns / width)
    tall, wide = min(height * scale, rows), min(width * scale, columns)
    top, left = (rows - tall) * place, (columns - wide) * place
    box = np.array([[top, min(top + tall, rows)], [left, min(left + wide, columns)]], np.float32)
    source = np.ascontiguousarray(image, np.uint8 if image.dtype == np.uint8 else np.float32)
    narrow, result = (pinned.host_empty((n, width, 3), source.dtype) for n in (rows, height))
    _resize(read_only(source), box, narrow, result)
    return np.rint(result).astype(np.uint16) if image.dtype == np.uint16 else result


@cpu_kernel
def _taps(ends: np.ndarray, old: int, new: int, is_8_bit: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each new pixel's first old one and their number, and the weights of a triangle."""
    step = np.float64(ends[1] - ends[0]) / new
    reach = max(step, 1.0)
    spans, weights = np.empty((new, 2), np.uint64), np.zeros((new, 2 * int(reach) + 3))
    for i in range(new):
        centre, total = ends[0] + (i + 0.5) * step, 0.0
        first = max(int(centre - reach + 0.5), 0)
        count = min(int(centre + reach + 0.5), old) - first
        spans[i, 0], spans[i, 1] = first, count
        for k in range(count):
            weights[i, k] = max(1 - abs((first + k - centre + 0.5) * (1 / reach)), 0)
            total += weights[i, k]
        for k in range(count):
            weight = weights[i, k] / total
            weights[i, k] = int(weight * _WEIGHT_UNIT + 0.5) / _WEIGHT_UNIT if is_8_bit else weight
    return spans, weights


@cpu_kernel
def _resize(source: np.ndarray, box: np.ndarray, narrow: np.ndarray, result: np.ndarray) -> None:
    (height, width, _), is_8_bit = result.shape, source.itemsize == 1
    half = 0.5 if is_8_bit else 0.0
    down, shares = _taps(box[0], len(source), height, is_8_bit)
    across, weights = _taps(box[1], source.shape[1], width, is_8_bit)
    for y in range(down[0, 0], down[-1, 0] + down[-1, 1]):
        for x in range(width):
            red = green = blue = half
            for k in range(across[x, 1]):
                at, weight = across[x, 0] + k, weights[x, k]
                red += source[y, at, 0] * weight
                green += source[y, at, 1] * weight
                blue += source[y, at, 2] * weight
            narrow[y, x, 0], narrow[y, x, 1], narrow[y, x, 2] = red, green, blue
    sums = np.empty(3 * width)
    for y in range(height):
        sums[:] = half
        for k in range(down[y, 1]):
            row, share = narrow[down[y, 0] + k].reshape(-1), shares[y, k]
            for x in range(len(sums)):
                sums[x] += row[x] * share
        row = result[y].reshape(-1)
        for x in range(len(sums)):
            row[x] = sums[x]
