"""Blends the predictions for overlapping crops into one stored volume."""

import contextlib
import functools
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from bakeline.data.volumes import outputs
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.volumes import instances

_PLACE_KEYS = ("crop_begin", "origin", "volume_shape", "voxel_size")


class Stitcher:
    """Writes the predictions for a volume_input_reader's grid to "a.zarr" or "a.h5:dataset".

        with Stitcher("a.zarr") as stitcher:
            for batch in dataset:
                stitcher.add(batch, model(batch["image"]))

    Where crops overlap, it takes their mean, with weights that fall towards each crop's faces. It
    holds one crop at a time. The array is float32, or float64 if the predictions need it, with the
    axes C, Z, Y, X. It gets its name only once every voxel has a prediction.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, channels_first: bool = False, overwrite: bool = False
    ) -> None:
        outputs.check(path, overwrite)
        self._path, self._channels_first, self._overwrite = path, channels_first, overwrite
        self._stack, self._array = contextlib.ExitStack(), None
        self._volume: tuple[Any, ...] = ()
        self._corners, self._count = np.zeros((64, 3), int), 0  # of the crops so far
        self._missing, self._is_open = 1, False

    def __enter__(self) -> "Stitcher":
        self._is_open = True
        return self

    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        if error[0]:
            self._stack.__exit__(*error)
            return
        with self._stack:
            if self._missing:
                lack = f"{self._missing:,} voxels have" if self._count else "It got"
                raise DataError(
                    f"{self._path} is not written. {lack} no prediction. Add every batch of a "
                    "volume_input_reader that has a grid."
                )

    def add(self, batch: Mapping[str, Any], predictions: Any) -> None:
        """Takes a batch or one example, and [B, X, Y, Z, C] or [X, Y, Z, C] of any library."""
        if not self._is_open:
            raise ConfigError("Use the Stitcher in a `with` block.")
        if missing := [key for key in (*_PLACE_KEYS, "name") if key not in batch]:
            raise DataError(f'The batch lacks "{missing[0]}". Pass one of a volume_input_reader.')
        places = [_on_host(batch[key]).reshape(-1, 3) for key in _PLACE_KEYS]
        values, rank = _on_host(predictions), len(batch["crop_begin"].shape) + 3
        if self._channels_first and values.ndim == rank:
            values = np.moveaxis(values, -4, -1)
        wanted = tuple(batch["valid_mask"].shape if "valid_mask" in batch else values.shape[:-1])
        if values.ndim != rank or values.shape[:-1] != wanted or values.dtype.kind not in "biuf":
            raise DataError(
                f"The predictions are {values.dtype} {list(predictions.shape)}, but the crops "
                f"{list(wanted)}. They need real numbers for the same voxels, and a channel axis: "
                "the last, unless channels_first is set."
            )
        crops, names = values.reshape(-1, *values.shape[-4:]), np.ravel(batch["name"]).tolist()
        for crop, name, begin, origin, shape, size in zip(crops, names, *places, strict=True):
            volume = (name, origin.tolist(), shape.tolist(), crop.shape)
            if self._array is None:
                self._start(crop, shape, size)
            elif volume != self._volume:
                raise DataError(
                    f"A Stitcher takes crops of one region, and of one shape, but got {volume} "
                    f"after {self._volume}. Give each volume its own reader and Stitcher."
                )
            self._volume = volume
            self._blend(self._array, crop, begin - origin, shape)

    def _start(self, crop: np.ndarray, shape: np.ndarray, voxel_size: np.ndarray) -> None:
        dtype, whole = np.result_type(crop.dtype, np.float32), [*shape, crop.shape[3]]
        new = outputs.created(
            self._path, whole, dtype, voxel_size.tolist(), overwrite=self._overwrite
        )
        self._array, self._missing = self._stack.enter_context(new), math.prod(shape.tolist())

    def _blend(self, array: Any, crop: np.ndarray, low: np.ndarray, shape: np.ndarray) -> None:
        """A running mean, which stays exact where the crops agree."""
        size = np.array(crop.shape[:3])
        high, weights = np.minimum(low + size, shape), _weights(crop.shape[:3])
        before, corners = np.zeros((high - low)[::-1], np.float32), self._corners[: self._count]
        for other in corners[(abs(corners - low) < size).all(axis=1)]:
            shared = np.array([np.maximum(low, other), np.minimum(high, other + size)])
            theirs = weights[instances.box_of(*(shared - other))[::-1]]
            before[instances.box_of(*(shared - low))[::-1]] += theirs
        inside, stored = instances.box_of((0, 0, 0), high - low), instances.box_of(low, high)
        values, own = crop[inside].T.astype(array.dtype, order="C"), weights[inside[::-1]]
        if before.any():
            old = array[(..., *stored[::-1])]
            with np.errstate(invalid="ignore"):
                mean = old + (values - old) * (own / (before + own))
            values = np.where((before > 0) & (values != old), mean, values)
        array[(..., *stored[::-1])] = values
        self._missing -= before.size - int(np.count_nonzero(before))
        if self._count == len(self._corners):
            self._corners = np.tile(self._corners, (2, 1))
        self._corners[self._count], self._count = low, self._count + 1


@functools.lru_cache(1)
def _weights(shape: tuple[int, ...]) -> np.ndarray:
    """[Z, Y, X]: the product of a tent along each axis."""
    x, y, z = (np.minimum(np.arange(n, 0, -1), np.arange(1, n + 1)).astype("f4") for n in shape)
    return z[:, None, None] * y[:, None] * x


def _on_host(array: Any) -> np.ndarray:
    from bakeline.kernels.runtime.arrays import adopt, move  # Numba is slow to import

    return move(adopt(array), None)
