"""The changes that render.py can make to a batch of images, each with parameters for every image.

Sizes and corners are int [images, 2], with y first. render_cpu.py gives the words' meaning.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.kernels.images.render_cpu import (
    AFFINE,
    FILTER,
    GAMMA,
    GRAY,
    HUE,
    NOTHING,
    PATCHES,
    RESIZE,
    REVERSE,
    ROUND,
    SATURATION,
    SHARPEN,
    TABLE,
    TO_GRAY,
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
    moves_pixels: bool = False  # so that masks, labels and layers follow it
    needs_mean: bool = False  # of the image so far, which completes the words
    make_table: MakeTable | None = None
    needs_counts: np.ndarray | None = None  # bool [images]; the others' tables are given zeros
    regions: np.ndarray | None = None  # int32 [images, P, 4], whose address completes the words

    def only(self, chosen: np.ndarray) -> "Op":
        """Leaves the images for which bool [images] chosen is false as they are."""
        self.words[~chosen, 0] = NOTHING
        if self.sizes is None:
            return self
        return self._replace(sizes=np.where(chosen[:, None], self.sizes, self.words[:, 1:3]))


def for_layer(ops: Sequence[Op], *, like_image: bool = False) -> list[Op]:
    """The ops for a layer that follows the image, such as its alpha: those that move pixels.

    Every fill is 0, or with like_image the image's. A mean fill is then the layer's own mean.
    """
    return [op if like_image else _without_fill(op) for op in ops if op.moves_pixels]


def _without_fill(op: Op) -> Op:
    if op.code not in (WINDOW, WARP):
        return op
    words = op.words.copy()
    words[:, 7:10] = 0
    return op._replace(words=words, needs_mean=False)


def _words(code: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    words = np.zeros((count, WORDS), np.int32)
    words[:, 0] = code
    return words, words.view(np.float32)


def window(old: np.ndarray, corners: Any, sizes: np.ndarray, fill: Any = 0) -> Op:
    """Takes a window, which may reach beyond the image. A fill of None is each channel's mean."""
    words, floats = _words(WINDOW, len(old))
    words[:, 1:3], words[:, 3:5], words[:, 5:7] = old, corners, 1
    floats[:, 7:10] = 0 if fill is None else fill
    return Op(WINDOW, words, sizes, moves_pixels=True, needs_mean=fill is None)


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
    return Op(RESIZE, words, sizes, moves_pixels=True)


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


def gamma(count: int, gamma: Any, gain: Any) -> Op:
    """255 * gain * (x / 255) ** gamma, clipped to 0-255. Each is one value or [images].

    A negative x counts as 0.
    """
    words, floats = _words(GAMMA, count)
    floats[:, 1], floats[:, 2] = gamma, gain
    return Op(GAMMA, words)


def to_gray(count: int) -> Op:
    """Sets all channels to the value of tf.image.rgb_to_grayscale, with no clip."""
    return Op(TO_GRAY, _words(TO_GRAY, count)[0])


def patches(sizes: np.ndarray, regions: np.ndarray, fill: Any = 0) -> Op:
    """Fills int [images, P, 4] regions of top, left, bottom and right. Empty ones do nothing.

    The fill broadcasts to [images, 3].
    """
    words, floats = _words(PATCHES, len(sizes))
    words[:, 3], floats[:, 7:10] = regions.shape[1], fill
    inside = np.clip(regions, 0, np.tile(sizes, 2)[:, None]).astype(np.int32, order="C")
    has_area = (inside[..., :2] < inside[..., 2:]).all(axis=2)
    return Op(PATCHES, words, regions=inside if inside.size else None).only(has_area.any(axis=1))


def reverse_channels(count: int) -> Op:
    return Op(REVERSE, _words(REVERSE, count)[0])


def round_values(count: int) -> Op:
    return Op(ROUND, _words(ROUND, count)[0])


def resample(old: np.ndarray, sizes: np.ndarray, *, antialias: bool) -> Op:
    """Bilinear between pixel centres, as in Pillow and PyTorch."""
    words, floats = _words(FILTER, len(old))
    words[:, 1:3], floats[:, 7:9] = old, old / sizes
    floats[:, 9:11] = np.maximum(old / sizes, 1) if antialias else 1
    return Op(FILTER, words, sizes, moves_pixels=True).only((old != sizes).any(axis=1))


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
    return Op(WARP, words, sizes, moves_pixels=True)


def quarter_turn(sizes: np.ndarray, chosen: np.ndarray) -> Op:
    """Turns the images for which bool [images] chosen is true anticlockwise, as np.rot90 does."""
    inverses = np.tile([[0.0, 1, 0], [-1, 0, 0]], (len(sizes), 1, 1))
    inverses[:, 1, 2] = sizes[:, 1]
    return warp(sizes, inverses, sizes[:, ::-1], 0).only(chosen)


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
