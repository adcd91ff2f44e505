"""Turns images of any dtype, units and channels into colours: float32 RGB [H, W, 3] in [0, 1]."""

from collections.abc import Sequence

import numpy as np

from bakeline.data import drawing
from bakeline.data.steps.detection.normalizing import Normalization, ReverseChannels

NOT_FINITE = (1.0, 0.0, 1.0)

# The usual units of a colour image: black, white, and the least peak that suggests them.
_UNITS = ((0.0, 1.0, 0.0), (-1.0, 1.0, 0.0), (0.0, 255.0, 8.0))
_OVERSHOOT = 0.2  # of the range; resizing and jitter leave it by less
_DECIBELS = 50  # below a complex image's peak, where black is


def shown_size(image: np.ndarray) -> tuple[int, int]:
    """The image's height and width, scaled down to what a panel can show."""
    scale = min(1, drawing.FINEST_SIDE / max(image.shape[:2]))
    return max(round(image.shape[0] * scale), 1), max(round(image.shape[1] * scale), 1)


def resampled(layer: np.ndarray, size: Sequence[int]) -> np.ndarray:
    """[H, W, ...] at another height and width, by nearest neighbour."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new)
        for old, new in zip(layer.shape[:2], size, strict=False)
    )
    return layer[np.ix_(rows, columns)]


def unnormalized(image: np.ndarray, normalizations: Sequence[Normalization]) -> np.ndarray:
    for each in reversed(normalizations):
        if isinstance(each, ReverseChannels):
            image = image[..., ::-1]
        elif each.applies_to(image.shape[-1]):
            image = image * np.array(each.stds or 1) + np.array(each.means or 0)
    return image


def colors(image: np.ndarray) -> np.ndarray:
    """Of [H, W] or [H, W, channels]. It shows the first three channels, or the first of two."""
    image = np.atleast_3d(image)
    image = image[..., :3] if image.shape[2] >= 3 else image[..., :1]
    finite = np.isfinite(image).all(axis=2, keepdims=True)
    values = np.where(finite, image, 0)
    if np.iscomplexobj(values):
        values = _decibels(np.abs(values))
    black, white = _levels(values[finite[..., 0]])
    shades = np.clip((values.astype(np.float64) - black) / ((white - black) or 1), 0, 1)
    return np.where(finite, shades, NOT_FINITE).astype(np.float32)


def fractions(layer: np.ndarray) -> np.ndarray:
    """A matte in [0, 1]. Those of uint8 and uint16 fill their dtype's range."""
    white = np.iinfo(layer.dtype).max if layer.dtype in (np.uint8, np.uint16) else 1
    return np.clip(layer / np.float32(white), 0, 1)


def _levels(values: np.ndarray) -> tuple[float, float]:
    """The values to show as black and as white, of [pixels, channels]."""
    if not values.size:
        return 0, 1
    low, high = float(values.min()), float(values.max())
    if values.dtype == np.uint8 and (high > 1 or values.shape[1] == 3):
        return 0, 255
    if values.shape[1] == 3 or low == high:
        for black, white, least_peak in _UNITS:
            slack = _OVERSHOOT * (white - black)
            if black - slack <= low and least_peak + black <= high <= white + slack:
                return black, white
    return low, high


def _decibels(magnitudes: np.ndarray) -> np.ndarray:
    """A few bright scatterers would leave the rest black on a linear scale."""
    return 20 * np.log10(np.maximum(magnitudes / (magnitudes.max() or 1), 10 ** (-_DECIBELS / 20)))
