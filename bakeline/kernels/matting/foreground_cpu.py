"""The CPU twin of foreground.cu, which explains the arithmetic.

A level is cut into tiles that stay in the cache for all their sweeps. Each tile is solved as an
image of its own. That is wrong along its cut edges, but the error creeps inwards by one pixel a
sweep, so a margin as wide as the number of sweeps is solved too, and thrown away.
"""

from typing import NamedTuple

import numpy as np

from bakeline.kernels.runtime import threads
from bakeline.kernels.runtime.arrays import Array, read_only
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel

_TILE_HEIGHT, _TILE_WIDTH = 48, 128
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)


class Level(NamedTuple):
    height: int
    width: int
    sweeps: int


def solve(
    image: Array,
    alpha: Array,
    levels: tuple[Level, ...],
    regularization: np.float32,
    front: Array,
    back: Array | None = None,
) -> bool:
    """Fills front and back. Returns whether all of image and alpha was in range.

    All are contiguous float32: alpha is [..., H, W], and the others are [..., H, W, 3].
    """
    shape = (-1, *image.shape[-3:])
    image, alpha = read_only(image.reshape(shape)), read_only(alpha.reshape(shape[:-1]))
    batch, out_of_range = len(image), np.zeros(1, np.bool_)
    coarse: tuple[Array, ...] = (image[:, :1, :1].copy(),) * 2
    for count, (height, width, sweeps) in enumerate(levels, 1):
        if count < len(levels):
            fine = tuple(np.empty((2, batch, height, width, 3), np.float32))
        else:
            unwanted = np.empty((batch, 0, 0, 3), np.float32)
            fine = (front.reshape(shape), unwanted if back is None else back.reshape(shape))
        tile = (max(_TILE_HEIGHT, 4 * sweeps), max(_TILE_WIDTH, 4 * sweeps))
        grid = (-(-height // tile[0]), -(-width // tile[1]))
        arguments = (grid, tile, image, alpha, coarse, sweeps, regularization, fine, out_of_range)
        tiles, work = batch * grid[0] * grid[1], batch * height * width * sweeps
        threads.split(_solve_tiles, tiles, *arguments, elements=work)
        coarse = fine
    return not out_of_range[0]


@cpu_kernel
def _solve_tiles(
    start: int,
    stop: int,
    grid: tuple[int, int],
    tile: tuple[int, int],
    image: Array,
    alpha: Array,
    coarse: tuple[Array, Array],
    sweeps: int,
    regularization: np.float32,
    fine: tuple[Array, Array],
    out_of_range: Array,
) -> None:
    _, height, width, _ = fine[0].shape
    capacity = (min(tile[0] + 2 * sweeps, height) + 2) * (min(tile[1] + 2 * sweeps, width) + 2)
    # Flat planes, each with a border of one pixel, make every sweep a few long vector loops.
    planes = np.zeros((11, capacity), np.float32)
    opacity, color, weights = planes[0], planes[1], planes[2:7]
    front, back, next_front, next_back = planes[7], planes[8], planes[9], planes[10]

    for index in range(start, stop):
        sample, place = divmod(index, grid[0] * grid[1])
        top, left = place // grid[1] * tile[0], place % grid[1] * tile[1]
        ys = _padded_range(top - sweeps, top + tile[0] + sweeps, height)
        xs = _padded_range(left - sweeps, left + tile[1] + sweeps, width)
        rows, stride = len(ys), len(xs)
        image_ys, image_xs = ys * image.shape[1] // height, xs * image.shape[2] // width
        coarse_ys, coarse_xs = ys * coarse[0].shape[1] // height, xs * coarse[0].shape[2] // width
        corner = (top - ys[0] + 1) * stride + left - xs[0] + 1

        _gather(alpha[sample].reshape(alpha.shape[1], -1), image_ys, image_xs, opacity)
        usable = _in_range(opacity[: rows * stride])
        _weigh(opacity, rows, stride, regularization, weights)
        for channel in range(3):
            _gather(_rows(image[sample]), image_ys, 3 * image_xs + channel, color)
            _gather(_rows(coarse[0][sample]), coarse_ys, 3 * coarse_xs + channel, front)
            _gather(_rows(coarse[1][sample]), coarse_ys, 3 * coarse_xs + channel, back)
            usable &= _in_range(color[: rows * stride])
            for _ in range(sweeps):
                _mean_of_neighbours(front, weights, rows, stride, next_front)
                _mean_of_neighbours(back, weights, rows, stride, next_back)
                _correct(color, opacity, weights[4], next_front[: rows * stride], next_back)
                front, back, next_front, next_back = next_front, next_back, front, back
                _repeat_edges(front, rows, stride)
                _repeat_edges(back, rows, stride)
            _scatter(front[corner:], stride, fine[0][sample], top, left, tile, channel)
            _scatter(back[corner:], stride, fine[1][sample], top, left, tile, channel)
        if not usable:
            out_of_range[0] = True


@cpu_inline
def _rows(pixels: Array) -> Array:
    return pixels.reshape(len(pixels), -1)


@cpu_kernel
def _padded_range(start: int, stop: int, size: int) -> Array:
    """Returns the part of range(start, stop) within range(size), with both ends repeated."""
    start, stop = max(start, 0), min(stop, size)
    indices = np.arange(start - 1, stop + 1)
    indices[0], indices[-1] = start, stop - 1
    return indices


@cpu_kernel
def _gather(source: Array, ys: Array, xs: Array, plane: Array) -> None:
    for y in range(len(ys)):
        row, line = source[ys[y]], plane[y * len(xs) :]
        for x in range(len(xs)):
            line[x] = row[np.uint64(xs[x])]  # Unsigned, to skip the test for negative indices.


@cpu_kernel
def _scatter(
    plane: Array,
    stride: int,
    layer: Array,
    top: int,
    left: int,
    tile: tuple[int, int],
    channel: int,
) -> None:
    for y in range(min(tile[0], len(layer) - top)):
        row, line = layer[top + y].reshape(-1)[3 * left + channel :], plane[y * stride :]
        for x in range(min(tile[1], layer.shape[1] - left)):
            row[np.uint64(3 * x)] = line[x]


@cpu_kernel
def _in_range(plane: Array) -> bool:
    usable = True
    for i in range(len(plane)):
        usable &= abs(plane[i] - _HALF) <= _ONE
    return usable


@cpu_inline
def _neighbours(plane: Array, stride: int) -> tuple[Array, Array, Array, Array]:
    """Returns what is left of, right of, above and below plane[stride:]."""
    return plane[stride - 1 :], plane[stride + 1 :], plane[0:], plane[2 * stride :]


@cpu_kernel
def _weigh(
    opacity: Array, rows: int, stride: int, regularization: np.float32, weights: Array
) -> None:
    """Fills weights with each neighbour's share, and then the gain on the residual."""
    centre, sides = opacity[stride:], _neighbours(opacity, stride)
    count = (rows - 2) * stride
    for k in range(4):
        side, weight = sides[k], weights[k][stride:]
        for i in range(count):
            weight[i] = regularization + abs(centre[i] - side[i])
    left, right, up, down, gain = weights[0], weights[1], weights[2], weights[3], weights[4]
    for i in range(stride + count):
        a, total = opacity[i], (left[i] + right[i]) + (up[i] + down[i])
        share = _ONE / total
        left[i] *= share
        right[i] *= share
        up[i] *= share
        down[i] *= share
        gain[i] = _ONE / (a * a + (_ONE - a) * (_ONE - a) + total)


@cpu_kernel
def _mean_of_neighbours(plane: Array, weights: Array, rows: int, stride: int, means: Array) -> None:
    left, right, up, down = _neighbours(plane, stride)
    w0, w1, w2, w3 = (
        weights[0][stride:],
        weights[1][stride:],
        weights[2][stride:],
        weights[3][stride:],
    )
    centre = means[stride:]
    for i in range((rows - 2) * stride):
        centre[i] = (w0[i] * left[i] + w1[i] * right[i]) + (w2[i] * up[i] + w3[i] * down[i])


@cpu_kernel
def _correct(color: Array, opacity: Array, gain: Array, front: Array, back: Array) -> None:
    for i in range(len(front)):
        a, f, b = opacity[i], front[i], back[i]
        residual = (color[i] - a * f - (_ONE - a) * b) * gain[i]
        front[i] = min(max(f + a * residual, _ZERO), _ONE)
        back[i] = min(max(b + (_ONE - a) * residual, _ZERO), _ONE)


@cpu_kernel
def _repeat_edges(plane: Array, rows: int, stride: int) -> None:
    last = (rows - 1) * stride
    for start in range(stride, last, stride):
        plane[start], plane[start + stride - 1] = plane[start + 1], plane[start + stride - 2]
    for x in range(stride):
        plane[x], plane[last + x] = plane[stride + x], plane[last - stride + x]
