"""The changes that render.py can make to a batch of images, each with parameters for every image.

Sizes and corners are int [images, 2], with y first. render_cpu.py gives the words' meaning.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bakeline.kernels.images.render_cpu import (
    AFFINE,
    FILTER,
    GRAY,
    HUE,
    NOTHING,
    RESIZE,
    REVERSE,
    ROUND,
    SATURATION,
    SHARPEN,
    TABLE,
    WARP,
    WINDOW,
    WORDS,
)

# From an image's index and int [3, 256] counts of its levels, to [3, 256] or [256] new values.
MakeTable = Callable[[int, np.ndarray], np.ndarray]


class Op(NamedTuple):
    code: int
    words: np.ndarray  # int32 [images, WORDS]
    sizes: np.ndarray | None = None  # if it changes them
    needs_mean: bool = False  # of the image so far, which completes the words
    make_table: MakeTable | None = None
    needs_counts: np.ndarray | None = None  # bool [images]; the others' tables are given zeros

    def only(self, chosen: np.ndarray) -> "Op":
        """Leaves the images for which bool [images] chosen is false as they are."""
        self.words[~chosen, 0] = NOTHING
        return self


def _words(code: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    words = np.zeros((count, WORDS), np.int32)
    words[:, 0] = code
    return words, words.view(np.float32)


def window(old: np.ndarray, corners: Any, sizes: np.ndarray, fill: Any = 0) -> Op:
    """Takes a window, which may reach beyond the image. A fill of None is each channel's mean."""
    words, floats = _words(WINDOW, len(old))
    words[:, 1:3], words[:, 3:5], words[:, 5:7] = old, corners, 1
    floats[:, 7:10] = 0 if fill is None else fill
    return Op(WINDOW, words, sizes, fill is None)


def flip(sizes: np.ndarray, axis: int, chosen: np.ndarray) -> Op:
    op = window(sizes, 0, sizes)
    op.words[:, 3 + axis], op.words[:, 5 + axis] = chosen * (sizes[:, axis] - 1), 1 - 2 * chosen
    return op


def resize(old: np.ndarray, sizes: np.ndarray, *, align_corners: bool) -> Op:
    """TensorFlow 1's sampling, with no half-pixel centres. Planes take the nearest pixel."""
    words, floats = _words(RESIZE, len(old))
    words[:, 1:3], words[:, 3] = old, align_corners
    less = (sizes > 1) & align_corners
    floats[:, 7:9] = (old - less).astype(np.float32) / (sizes - less).astype(np.float32)
    return Op(RESIZE, words, sizes)


def affine(count: int, scale: Any, offset: Any, *, clip: bool = False) -> Op:
    """x * scale + offset, which broadcast to [images, 3], and then a clip to 0-255 if asked."""
    words, floats = _words(AFFINE, count)
    floats[:, 1:4], floats[:, 4:7], words[:, 7] = scale, offset, clip
    return Op(AFFINE, words)


def contrast(factors: np.ndarray) -> Op:
    return affine(len(factors), factors[:, None], 0, clip=True)._replace(needs_mean=True)


def hue(turns: np.ndarray) -> Op:
    words, floats = _words(HUE, len(turns))
    floats[:, 1] = turns % 1 * 6
    return Op(HUE, words)


def saturation(factors: np.ndarray) -> Op:
    words, floats = _words(SATURATION, len(factors))
    floats[:, 1] = factors
    return Op(SATURATION, words)


def reverse_channels(count: int) -> Op:
    return Op(REVERSE, _words(REVERSE, count)[0])


def round_values(count: int) -> Op:
    return Op(ROUND, _words(ROUND, count)[0])


def resample(old: np.ndarray, sizes: np.ndarray, *, antialias: bool) -> Op:
    """Bilinear between pixel centres, as in Pillow and PyTorch."""
    words, floats = _words(FILTER, len(old))
    words[:, 1:3], floats[:, 7:9] = old, old / sizes
    floats[:, 9:11] = np.maximum(old / sizes, 1) if antialias else 1
    return Op(FILTER, words, sizes).only((old != sizes).any(axis=1))


def blur(sizes: np.ndarray, sigmas: np.ndarray) -> Op:
    """A Gaussian out to three deviations, of the pixels that exist."""
    words, floats = _words(FILTER, len(sizes))
    words[:, 1:3], words[:, 3], floats[:, 7:9], floats[:, 9:11] = sizes, 1, 1, sigmas[:, None]
    return Op(FILTER, words).only(sigmas > 0.01)


def warp(
    old: np.ndarray, inverses: np.ndarray, sizes: np.ndarray, fill: Any, regions: Any = None
) -> Op:
    """inverses [images, 2, 3] map a new (y, x, 1) to the old one, in pixels from the corner.

    With regions [images, 4] of top, left, bottom and right, only those are read and changed.
    """
    words, floats = _words(WARP, len(old))
    words[:, 1:3], words[:, 16], floats[:, 7:10] = old, regions is not None, fill
    words[:, 3:7] = np.hstack([0 * old, old]) if regions is None else regions
    of_centres = inverses.copy()
    of_centres[..., 2] += (inverses[..., :2].sum(axis=2) - 1) / 2
    floats[:, 10:16] = of_centres.reshape(-1, 6)
    return Op(WARP, words, sizes)


def sharpen(sizes: np.ndarray, factors: np.ndarray) -> Op:
    """As Pillow's ImageEnhance.Sharpness."""
    words, floats = _words(SHARPEN, len(sizes))
    words[:, 1:3], floats[:, 7] = sizes, factors
    return Op(SHARPEN, words)


def from_gray(factors: np.ndarray) -> Op:
    """As Pillow's ImageEnhance.Color."""
    words, floats = _words(GRAY, len(factors))
    floats[:, 1] = factors
    return Op(GRAY, words)


def look_up(
    sizes: np.ndarray, regions: np.ndarray, make_table: MakeTable, needs_counts: np.ndarray
) -> Op:
    """In each region, rounds the values to the levels 0 to 255, and replaces them by a table's."""
    words, _ = _words(TABLE, len(sizes))
    words[:, 1:3], words[:, 3:7] = sizes, regions
    return Op(TABLE, words, make_table=make_table, needs_counts=needs_counts)
