"""Turns the predictions for a grid's crops into stored volumes."""

import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from bakeline.data.volumes import (
    array_files,
    nifti_files,
    outputs,
    regridding,
    scratch,
    source_grid,
)
from bakeline.data.volumes.blending import Blend
from bakeline.data.volumes.cohorts import CASE
from bakeline.data.volumes.orientation import AS_STORED
from bakeline.data.volumes.source_grid import SourceGrid
from bakeline.errors import ConfigError, DataError

_PLACE_KEYS = ("crop_begin", "origin", "volume_shape", "voxel_size")


class Stitcher:
    """Writes the predictions for a volume_input_reader's grid.

        with Stitcher("out/{case}.nii.gz", on_source_grid=True) as stitcher:
            for batch in dataset:
                stitcher.add(batch, model(batch["image"]))

    Where crops overlap, it takes their mean, with weights that fall towards each crop's faces. The
    values are float32, or float64 if the predictions need it. An output gets its name only once
    every voxel has a prediction.

    With on_source_grid, values are interpolated linearly but not changed, so offsets keep the
    model's voxels and axes. Outside a cohort, {case} is the image's file name. A Stitcher needs all
    crops of a case.

    Args:
        path: "a.zarr" or "a.h5:dataset", with the axes C, Z, Y, X; or "a.nii" or "a.nii.gz", with
            the channels on the fifth axis. For several volumes, put {case} in it.
        channels_first: whether predictions are [B, C, X, Y, Z].
        overwrite: whether an output may exist.
        on_source_grid: undoes the reader's resampling and turning, so that an output has its
            source's shape and, as NIfTI, its affine.
        label_map: writes the number of each voxel's highest channel, in place of the channels.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        channels_first: bool = False,
        overwrite: bool = False,
        on_source_grid: bool = False,
        label_map: bool = False,
    ) -> None:
        self._path, self._channels_first = os.fspath(path), channels_first
        self._options = overwrite, on_source_grid, label_map
        outputs.check(path, overwrite, takes_nifti=True)
        self._outputs: dict[str, _Output] = {}  # by their paths
        self._written, self._is_open = set[str](), False

    def __enter__(self) -> "Stitcher":
        self._is_open = True
        return self

    def __exit__(self, *error: Any) -> None:
        self._is_open = False
        try:
            self._finish([p for p, o in self._outputs.items() if not (error[0] or o.blend.missing)])
            for path, output in self._outputs.items() if not error[0] else ():
                raise _incomplete(path, f"{output.blend.missing:,} voxels have")
            if not (error[0] or self._written):
                raise _incomplete(self._path, "It got")
        finally:
            while self._outputs:
                self._outputs.popitem()[1].discard()

    def add(self, batch: Mapping[str, Any], predictions: Any) -> None:
        """Takes a batch or one example, and [B, X, Y, Z, C] or [X, Y, Z, C] of any library."""
        if not self._is_open:
            raise ConfigError("Use the Stitcher in a `with` block.")
        if missing := [key for key in (*_PLACE_KEYS, "name") if key not in batch]:
            raise DataError(f'The batch lacks "{missing[0]}". Pass one of a volume_input_reader.')
        places = [on_host(batch[key]).reshape(-1, 3) for key in _PLACE_KEYS]
        values, rank = on_host(predictions), len(batch["crop_begin"].shape) + 3
        if self._channels_first and values.ndim == rank:
            values = np.moveaxis(values, -4, -1)
        wanted = tuple(batch["valid_mask"].shape if "valid_mask" in batch else values.shape[:-1])
        if values.ndim != rank or values.shape[:-1] != wanted or values.dtype.kind not in "biuf":
            raise DataError(
                f"The predictions are {values.dtype} {list(predictions.shape)}, but the crops "
                f"{list(wanted)}. They need real numbers for the same voxels, and a channel axis: "
                "the last, unless channels_first is set."
            )
        crops = values.reshape(-1, *values.shape[-4:])
        names, cases, grids = (
            list(map(os.fsdecode, np.ravel(batch[key]).tolist()))
            if key in batch
            else [""] * len(crops)
            for key in ("name", "case", source_grid.KEY)
        )
        paths = [self._path.replace(CASE, c or _stem(n)) for c, n in zip(cases, names, strict=True)]
        # Those of this batch wait, since it may come again, as for a mean over flips.
        self._finish([p for p, o in self._outputs.items() if o.has_all and p not in paths])
        for path, crop, name, grid, begin, origin, shape, size in zip(
            paths, crops, names, grids, *places, strict=True
        ):
            volume = (name, origin.tolist(), shape.tolist(), crop.shape)
            if path in self._written:
                raise DataError(
                    f"{path} is written, but got another crop. Read the grid only once."
                )
            if path not in self._outputs:
                self._outputs[path] = _Output(path, volume, crop, size, grid, *self._options)
            if volume != (output := self._outputs[path]).volume:
                raise DataError(
                    f"{path} takes crops of one region, and of one shape, but got {volume} after "
                    f"{output.volume}. Put {CASE} in the Stitcher's path, or give each volume its "
                    "own reader and Stitcher."
                )
            with scratch.as_write_error(path):
                output.blend.add(crop, begin - origin)

    def _finish(self, paths: list[str]) -> None:
        for path in paths:
            self._outputs.pop(path).finish()
            self._written.add(path)


class _Output:
    """Crops are blended in the output itself or, if it needs more work, in a temporary array."""

    def __init__(
        self,
        path: str,
        volume: tuple[Any, ...],
        crop: np.ndarray,
        voxel_size: np.ndarray,
        grid: str,
        overwrite: bool,
        on_source_grid: bool,
        label_map: bool,
    ) -> None:
        shape, channels = volume[2], crop.shape[3]
        if on_source_grid and not grid:
            raise DataError(
                f'on_source_grid needs the key "{source_grid.KEY}". Pass the whole batch, of a '
                "reader that has a grid."
            )
        if label_map and channels < 2:
            raise DataError("label_map needs a channel for each class, the background's too.")
        self._path, self.volume, self._overwrite = path, volume, overwrite
        self._size, self._on_source_grid = voxel_size.tolist(), on_source_grid
        self._labels = np.min_scalar_type(channels - 1) if label_map else None
        own = SourceGrid(shape, (0, 0, 0), shape, self._size, AS_STORED, None, 0)
        self._grid, self._stack = SourceGrid.decoded(grid) if grid else own, contextlib.ExitStack()
        file, _ = outputs.check(path, overwrite, takes_nifti=True)
        self._is_direct = not (on_source_grid or label_map or outputs.is_nifti(path))
        dtype = np.result_type(crop.dtype, np.float32)
        if self._is_direct:
            new = outputs.created(path, [*shape, channels], dtype, self._size, overwrite=overwrite)
            self.blend = Blend(self._stack.enter_context(new))
        else:
            with scratch.as_write_error(path):
                file.parent.mkdir(parents=True, exist_ok=True)
            self.blend = Blend(scratch.zeros((channels, *shape[::-1]), dtype, file.parent))

    @property
    def has_all(self) -> bool:
        """In a shuffled grid, crops may still come after every voxel is covered."""
        return not self.blend.missing and len(self.blend.places) >= self._grid.crops

    def discard(self) -> None:
        self._stack.__exit__(GeneratorExit, GeneratorExit(), None)

    def finish(self) -> None:
        self._stack.close()
        if self._is_direct:
            return
        grid, array = self._grid, self.blend.array
        places = [np.arange(count, dtype=float) for count in array.shape[:0:-1]]
        turn, size, to_file = AS_STORED, self._size, grid.to_file(self._size)
        if self._on_source_grid:
            turn, places = grid.orientation, grid.places(size)
            size = turn.stored(grid.voxel_size)
            to_file = grid.to_file(grid.voxel_size) @ np.linalg.inv(turn.to_stored(grid.shape))
        shape = [*turn.stored(list(map(len, places))), *[len(array)] * (self._labels is None)]
        dtype = array.dtype if self._labels is None else self._labels
        slabs = regridding.slabs(array, places, turn.order, self._labels)
        if outputs.is_nifti(self._path):
            header = nifti_files.header_for(
                grid.nifti_fields, to_file, grid.voxel_size, shape, dtype
            )
            outputs.write_nifti(
                self._path, header, (v for _, v in slabs), overwrite=self._overwrite
            )
            return
        with outputs.created(self._path, shape, dtype, size, overwrite=self._overwrite) as stored:
            for index, values in slabs:
                stored[index] = values


def _incomplete(path: str, lack: str) -> DataError:
    return DataError(
        f"{path} is not written. {lack} no prediction. Add every batch of a volume_input_reader "
        "that has a grid."
    )


def _stem(location: str) -> str:
    """Stands for the case of a volume that has none."""
    name = os.path.basename(array_files.split_dataset(location)[0].rstrip("/"))
    return re.sub(r"(\.ome)?\.\w+(\.gz)?$", "", name)


def on_host(array: Any) -> np.ndarray:
    from bakeline.kernels.runtime.arrays import adopt, move  # Numba is slow to import

    return move(adopt(array), None)
