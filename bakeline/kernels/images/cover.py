"""Resizes backgrounds with Pillow's bilinear filter: the CPU twin of cover.cu, and its caller."""

from collections.abc import Sequence

import numba
import numpy as np

from bakeline.kernels.images import render
from bakeline.kernels.runtime import cuda, packed, threads
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.packed import pointer
from bakeline.kernels.runtime.streams import StreamContext
from bakeline.kernels.runtime.threads import cpu_kernel

_WEIGHT_UNIT = 2.0**22  # 8-bit pixels get weights of so many bits, and are rounded after each axis


def cover(
    images: Sequence[Array], height: int, width: int, places: np.ndarray, stream: StreamContext
) -> Array:
    """Scales each [H, W, 3] evenly until it just covers the size, and crops what is left over.

    Its place, from 0 to 1, slides the crop from the top or left to the bottom or right. The images
    are all uint8, uint16 or float32, and so is the resulting stack.
    """
    sources = packed.pack(images, stream)
    sizes, wanted = sources.shapes[:, :2], np.array([height, width])
    extents = np.minimum(wanted * (sizes / wanted).min(axis=1, keepdims=True), sizes)
    corners = (sizes - extents) * places[:, None]
    boxes = np.stack([corners, np.minimum(corners + extents, sizes)], axis=2).astype(np.float32)
    table = np.column_stack([sources.addresses, sizes])
    (_, stack), _ = render.allocate(
        np.tile([height, width, 3], (len(table), 1)), sources.dtype, stream
    )
    if stream.device == "cpu":
        threads.split(_cover, len(table), table, boxes, stack, elements=stack.size)
        return stack
    kernel = cuda.kernel("images/cover.cu", "cover", PIXEL=cuda.C_TYPES[sources.dtype])
    stream.hold(tables := (stream.upload(table), stream.upload(boxes)))
    cuda.launch(kernel, stack.size // 3, *tables, *stack.shape[:3], stack)
    return stack


@cpu_kernel
def _cover(start: int, stop: int, table: np.ndarray, boxes: np.ndarray, stack: np.ndarray) -> None:
    for i in range(start, stop):
        source = numba.carray(pointer(table[i, 0]), (table[i, 1], table[i, 2], 3), stack.dtype)
        _resize(source, boxes[i], stack[i])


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
def _resize(source: np.ndarray, box: np.ndarray, result: np.ndarray) -> None:
    (height, width, _), is_8_bit = result.shape, source.itemsize == 1
    half, narrow = 0.5 if is_8_bit else 0.0, np.empty((len(source), 3 * width), np.float32)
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
            if is_8_bit:
                red, green, blue = np.floor(red), np.floor(green), np.floor(blue)
            narrow[y, 3 * x], narrow[y, 3 * x + 1], narrow[y, 3 * x + 2] = red, green, blue
    sums = np.empty(3 * width)
    for y in range(height):
        sums[:] = half
        for k in range(down[y, 1]):
            row, share = narrow[down[y, 0] + k], shares[y, k]
            for x in range(len(sums)):
                sums[x] += row[x] * share
        row = result[y].reshape(-1)
        for x in range(len(sums)):
            row[x] = np.rint(np.float32(sums[x])) if source.itemsize == 2 else sums[x]
