"""The intensities of a whole volume, measured a block at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box

_HALF = 16  # bits of a float32 that one pass settles
_SAMPLED = 1 << 18  # values of an image, roughly
_SIGN = np.uint32(1 << 31)


def intensity_range(image: Any, percentiles: Sequence[float]) -> np.ndarray:
    """Returns float32 [C, 2]: the values of image [X, Y, Z, C] that are to become 0 and 1.

    They are the two percentiles or, given none, the mean and the mean plus the deviation.
    """
    ends = _percentiles(image, percentiles) if percentiles else _mean_and_above(image)
    return ends.astype(np.float32)


def usual_range(images: Iterable[np.ndarray]) -> tuple[float, float] | None:
    """Holds all values of each image but a few hot voxels. None if the images are blank."""
    ends = []
    for image in images:
        values = image.ravel(order="K")[:: image.size // _SAMPLED | 1].astype(float)
        if (values := values[np.isfinite(values)]).size:
            ends += np.percentile(values, [0.01, 99.99]).tolist()
    return (min(ends), max(ends)) if len(set(ends)) > 1 else None


def _channels(image: Any, block: Box) -> list[np.ndarray]:
    values = image[block]
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise DataError(
            f"{image.parts[0].stored.location} has NaN or infinite values, so it cannot be "
            "normalised whole. Give the volume replace_nan, or mend the file."
        )
    return [values[..., channel].ravel(order="K") for channel in range(image.shape[3])]


def _mean_and_above(image: Any) -> np.ndarray:
    def look(block: Box) -> list[tuple[float, ...]]:
        return [(len(v), v.mean(dtype=float), v.var(dtype=float)) for v in _channels(image, block)]

    counts, means, variances = np.array(list(instances.scan(look, image.shape, "Measuring"))).T
    mean = np.average(means, axis=1, weights=counts)
    variance = np.average(variances + (means - mean[:, None]) ** 2, axis=1, weights=counts)
    return np.column_stack([mean, mean + np.sqrt(variance)])


def _percentiles(image: Any, percentiles: Sequence[float]) -> np.ndarray:
    """Exact for float32, interpolated as NumPy's: one pass finds high bits, and another the low."""
    places = np.array(percentiles) / 100 * (np.prod(image.shape[:3]) - 1)
    ranks = np.concatenate([np.floor(places), np.ceil(places)])

    def histogram(halves: np.ndarray) -> np.ndarray:
        return np.bincount(halves, minlength=1 << _HALF)

    def high_bits(block: Box) -> np.ndarray:
        return np.array([histogram(_keys(values) >> _HALF) for values in _channels(image, block)])

    def low_bits(block: Box) -> np.ndarray:
        pairs = zip(map(_keys, _channels(image, block)), highs, strict=True)
        return np.array([[histogram(k[k >> _HALF == h] & 0xFFFF) for h in own] for k, own in pairs])

    up_to = sum(instances.scan(high_bits, image.shape, "Measuring"), np.zeros(1)).cumsum(axis=-1)
    highs = (up_to[:, None] <= ranks[:, None]).sum(axis=-1)
    before = np.take_along_axis(np.pad(up_to, [(0, 0), (1, 0)]), highs, axis=1)
    up_to = sum(instances.scan(low_bits, image.shape, "Measuring"), np.zeros(1)).cumsum(axis=-1)
    keys = (highs << _HALF | (up_to <= (ranks - before)[..., None]).sum(axis=-1)).astype(np.uint32)
    values = np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float32).astype(float)
    below, above = np.split(values, 2, axis=1)
    return below + (above - below) * (places % 1)


def _keys(values: np.ndarray) -> np.ndarray:
    """uint32, in the order of the values."""
    bits = values.astype(np.float32).view(np.uint32)
    return bits ^ ((bits.view(np.int32) >> 31).view(np.uint32) | _SIGN)
