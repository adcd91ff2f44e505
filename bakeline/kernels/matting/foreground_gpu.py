"""Launches foreground.cu: once for all the tiny levels, then once for every two sweeps."""

import functools
from typing import NamedTuple

import numpy as np

from bakeline.kernels.matting.foreground_cpu import Level
from bakeline.kernels.runtime import cuda, driver
from bakeline.kernels.runtime.arrays import Array, gpu_of

# These mirror foreground.cu.
_TINY_PIXELS = 1024
_TINY_LEVELS = np.dtype([("count", np.int32), ("levels", np.int32, (16, 3))])
_TILE_HEIGHT, _TILE_WIDTH = 16, 32


class _Pass(NamedTuple):
    tiles: int
    sizes: tuple[int, ...]  # The arguments of solve_tiles, from coarse_height to tiles.


class _Launches(NamedTuple):
    tiny_levels: tuple[int, ...]  # One record, passed by value.
    passes: tuple[_Pass, ...]
    scratch_pixels: tuple[int, int]  # Of the two buffers that the launches write in turn.


def solve(
    image: Array,
    alpha: Array,
    levels: tuple[Level, ...],
    regularization: np.float32,
    front: Array,
    back: Array | None = None,
) -> bool:
    """foreground_cpu.solve for CuPy arrays on the current device. Waits for the current stream."""
    height, width, _ = levels[-1]
    batch = alpha.size // (height * width)
    tiny_levels, passes, scratch_pixels = _plan_launches(levels)
    scratch = [driver.empty((6 * batch * pixels,), np.float32) for pixels in scratch_pixels]
    source, target = scratch[0].data.ptr, scratch[1].data.ptr
    problem = (image.data.ptr, alpha.data.ptr, height, width, *driver.as_arguments(regularization))

    solve_tiny = cuda.kernel("matting/foreground.cu", "solve_tiny_levels")
    driver.launch(solve_tiny, 3 * batch, (_TINY_PIXELS, 1), (*problem, source, *tiny_levels))
    out_of_range, launches = driver.Flag(gpu_of(image)), []
    results = (0, front.data.ptr, 0 if back is None else back.data.ptr)
    for count, (tiles, sizes) in enumerate(passes, 1):
        outputs = (target, 0, 0) if count < len(passes) else results
        launches.append((batch * tiles, *problem, source, *sizes, *outputs, out_of_range.address))
        source, target = target, source
    solve_tiles = cuda.kernel("matting/foreground.cu", "solve_tiles")
    driver.launch_each(solve_tiles, (_TILE_WIDTH, _TILE_HEIGHT), launches)
    return not out_of_range.take()


@functools.lru_cache(maxsize=1024)
def _plan_launches(levels: tuple[Level, ...]) -> _Launches:
    # The last level always goes to solve_tiles, which writes the results and checks every pixel.
    tiny = [level for level in levels[:-1] if level.height * level.width <= _TINY_PIXELS]
    record = np.zeros(1, _TINY_LEVELS)
    record["count"], record["levels"][0, : len(tiny)] = len(tiny), tiny

    passes, sizes = [], [tiny[-1][:2]]
    for height, width, sweeps in levels[len(tiny) :]:
        across = cuda.ceil_div(width, _TILE_WIDTH - 2)
        tiles = across * cuda.ceil_div(height, _TILE_HEIGHT - 2)
        for done in range(0, sweeps, 2):
            fused = min(sweeps - done, 2)
            passes.append(_Pass(tiles, (*sizes[-1], height, width, fused, across, tiles)))
            sizes.append((height, width))
    pixels = [height * width for height, width in sizes[:-1]]
    return _Launches(
        driver.as_arguments(record), tuple(passes), (max(pixels[::2]), max(pixels[1::2], default=1))
    )
