"""Draws a batch's crop windows, as tf.image.sample_distorted_bounding_box distributes them."""

import numpy as np

from bakeline.data.order.draws import fraction
from bakeline.kernels.runtime.threads import cpu_kernel, cpu_part

_ATTEMPTS = 100
_FIRST_SLOT = 64  # the slots before it are the step's other draws


@cpu_kernel
def draw_windows(
    keys: np.ndarray, sizes: np.ndarray, boxes: np.ndarray, kept: np.ndarray, rules: np.ndarray
) -> np.ndarray:
    """Returns int [B, 4]: top, left, height and width. If no attempt succeeds, the whole image.

    rules is [B, 5]: the fraction of some box to cover, and the ranges of aspect ratio and of area.
    """
    windows = np.zeros((len(keys), 4), np.int64)
    objects = np.empty((boxes.shape[1] + 1, 4), np.int64)
    for i in range(len(keys)):
        height, width = windows[i, 2], windows[i, 3] = sizes[i, 0], sizes[i, 1]
        objects[0, 0] = objects[0, 1] = count = 0
        objects[0, 2], objects[0, 3] = height, width
        for j in range(boxes.shape[1]):
            if kept[i, j]:
                for side in range(4):
                    value = min(boxes[i, j, side], 1) if boxes[i, j, side] > 0 else 0
                    objects[count, side] = np.float32(value) * np.float32(sizes[i, side % 2])
                count += 1
        for slot in range(_FIRST_SLOT, _FIRST_SLOT + 4 * _ATTEMPTS, 4):
            ratio = rules[i, 1] + (rules[i, 2] - rules[i, 1]) * fraction(keys[i], slot)
            least, most = rules[i, 3] * height * width, rules[i, 4] * height * width
            h, w = _size(height, width, ratio, least, most, fraction(keys[i], slot + 1))
            top = int(fraction(keys[i], slot + 2) * (height - h))
            left = int(fraction(keys[i], slot + 3) * (width - w))
            fits = least <= h * w <= most and 0 < h <= height and 0 < w <= width
            if fits and _covers(objects, max(count, 1), top, left, h, w, rules[i, 0]):
                windows[i, 0], windows[i, 1], windows[i, 2], windows[i, 3] = top, left, h, w
                break
    return windows


@cpu_part
def _size(
    height: int, width: int, ratio: float, least: float, most: float, draw: float
) -> tuple[int, int]:
    """The height is uniform among those whose area and width are allowed."""
    tallest = min(round(np.sqrt(most / ratio)), int((width + 0.4999) / ratio), height)
    lowest = min(round(np.sqrt(least / ratio)), tallest)
    h = lowest + int(draw * (tallest - lowest + 1))
    h += h * round(h * ratio) < least  # by rounding
    h -= h * round(h * ratio) > most
    return h, round(h * ratio)


@cpu_part
def _covers(
    objects: np.ndarray, count: int, top: int, left: int, height: int, width: int, share: float
) -> bool:
    for j in range(count):
        y0, x0, y1, x1 = objects[j, 0], objects[j, 1], objects[j, 2], objects[j, 3]
        rows = max(min(y1, top + height) - max(y0, top), 0)
        columns = max(min(x1, left + width) - max(x0, left), 0)
        area = (y1 - y0) * (x1 - x0)
        if area >= 1 and np.float32(rows * columns / area) >= np.float32(share):
            return True
    return False
