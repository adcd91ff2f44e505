"""The operations that RandAugment and AutoAugment choose from. Those on colours are Pillow's.

Each image gets its own: names is a str [B], in which "" does nothing, and amounts is float [B].
"""

from collections.abc import Callable

import numpy as np

from bakeline.data.steps.image.distortions import affine
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.kernels.images import render_ops

FILL = 128
MOVES = ("rotate", "shear_y", "shear_x", "translate_y", "translate_x")

_LEVELS = np.arange(256)


def _contrast(factor: float, counts: np.ndarray) -> np.ndarray:
    mean = round(counts @ _LEVELS @ (0.299, 0.587, 0.114) / counts[0].sum())
    return mean + (_LEVELS - mean) * factor


def _stretched(counts: np.ndarray) -> np.ndarray:
    low, high = np.flatnonzero(counts)[[0, -1]]
    return (_LEVELS - low) * 255 / (high - low) if high > low else _LEVELS


def _equalized(counts: np.ndarray) -> np.ndarray:
    step = counts[counts > 0][:-1].sum() // 255
    return (counts.cumsum() - counts + step // 2) // step if step else _LEVELS


_TABLES: dict[str, Callable[[float, np.ndarray], np.ndarray]] = {
    "brightness": lambda factor, _: _LEVELS * factor,
    "posterize": lambda bits, _: _LEVELS & -(1 << 8 - int(bits)),
    "solarize": lambda least, _: np.where(least > _LEVELS, _LEVELS, 255 - _LEVELS),
    "solarize_add": lambda amount, _: _LEVELS + amount * (_LEVELS < 128),
    "cutout": lambda *_: np.full(256, FILL),
    "contrast": _contrast,
    "autocontrast": lambda _, counts: np.array(list(map(_stretched, counts))),
    "equalize": lambda _, counts: np.array(list(map(_equalized, counts))),
}
_NEED_COUNTS = ("contrast", "autocontrast", "equalize")


def whole(batch: ImageBatch) -> np.ndarray:
    """Regions, int [B, 4] of top, left, bottom and right, that cover the images."""
    return np.hstack([0 * batch.sizes, batch.sizes])


def matrices(names: np.ndarray, amounts: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """A turn, in degrees, is about the region's centre, and a shear about its corner."""
    degrees, shear_y, shear_x, *shifts = (amounts * (names == name) for name in MOVES)
    centres = (regions[:, :2] + regions[:, 2:]) / 2
    pivots = np.where((names == "rotate")[:, None], centres, regions[:, :2])
    return affine(degrees, shear_y, shear_x, 1, pivots, pivots + np.trunc(shifts).T)


def recolor(batch: ImageBatch, names: np.ndarray, amounts: np.ndarray, regions: np.ndarray) -> None:
    """color and sharpness ignore the regions."""
    if (chosen := names == "color").any():
        batch.recolor(render_ops.from_gray(amounts).only(chosen))
    if (chosen := names == "sharpness").any():
        batch.recolor(render_ops.sharpen(batch.sizes, amounts).only(chosen))
    if (
        chosen := np.isin(names, list(_TABLES)) & (regions[:, :2] < regions[:, 2:]).all(axis=1)
    ).any():

        def table(i: int, counts: np.ndarray) -> np.ndarray:
            return _TABLES[names[i]](amounts[i], counts).clip(0, 255)

        op = render_ops.look_up(batch.sizes, regions, table, np.isin(names, _NEED_COUNTS))
        batch.recolor(op.only(chosen))
