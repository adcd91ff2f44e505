"""An image with its labels and its mask, read in boxes along X, Y and Z."""

import copy
import dataclasses
import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.storage import files as file_states
from bakeline.data.volumes import scratch
from bakeline.data.volumes.array_files import stored_array
from bakeline.data.volumes.orientation import AS_STORED, Orientation
from bakeline.data.volumes.stored import OnDemand, Packed, StoredArray
from bakeline.data.volumes.voxel_geometry import require_one_grid, resolve, xyzc_shape
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box

_LOG = logging.getLogger("bakeline")
_MOST_REORDERED = 2 << 30  # bytes. A larger array is not held on the disk twice, even for a while.


@dataclass(frozen=True)
class Files:
    """What a user says of one volume. None leaves it to the files."""

    image: str
    labels: str | None = None
    mask: str | None = None
    axes: str | None = None
    label_axes: str | None = None
    voxel_size: tuple[float, ...] | None = None
    ignore_label: tuple[int, ...] = ()
    more_channels: tuple[str, ...] = ()  # files whose channels follow the image's
    as_stored: bool = False
    as_float: bool = False
    replace_nan: float | None = None

    @property
    def locations(self) -> list[str]:
        return list(filter(None, (self.image, *self.more_channels, self.labels, self.mask)))


@dataclass(frozen=True)
class Voxels:
    """A stored array as [X, Y, Z, C]. Slicing it along X, Y and Z reads that part.

    `voxels[..., 0:3]` reads nothing, and gives the Voxels of those channels.
    """

    stored: StoredArray
    axes: str
    orientation: Orientation = AS_STORED
    channels: range | None = None
    voxel_size: tuple[float, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        *sizes, channels = xyzc_shape(self.stored, self.axes, "--axes")
        count = channels if self.channels is None else len(self.channels)
        return (*self.orientation.ours(sizes), count)

    @property
    def dtype(self) -> np.dtype:
        return self.stored.data.dtype.newbyteorder("=")

    def __getitem__(self, box: Any) -> Any:
        box = box if isinstance(box, tuple) else (box,)
        *shape, count = self.shape
        channels = range(count) if self.channels is None else self.channels
        if len(box) == 2 and box[0] is ...:
            part = channels[box[1]]
            part = part if isinstance(part, range) else range(part, part + 1)
            return dataclasses.replace(self, channels=part)
        if len(box) > 3 or not all(isinstance(side, slice) for side in box):
            raise ConfigError("Index stored voxels by slices along X, Y and Z, or by [..., c].")
        sides: Any = itertools.zip_longest(
            box, shape, self.orientation.flips, fillvalue=slice(None)
        )
        picks = [*(range(n)[:: -1 if flip else 1][side] for side, n, flip in sides), channels]
        wanted = dict(zip((*self.orientation.ours("XYZ"), "C"), map(_rising, picks), strict=True))
        data = self.stored.read(tuple(wanted.get(axis, 0) for axis in self.axes))
        present = [axis for axis in self.axes if axis in wanted]
        data = data.transpose([present.index(axis) for axis in wanted if axis in present])
        data = data[tuple(slice(None) if axis in present else None for axis in wanted)]
        data = data[tuple(np.s_[: len(p)] if p.step > 0 or not p else np.s_[::-1] for p in picks)]
        return data.astype(self.dtype, copy=False)

    def whole_numbers(self, box: Box) -> np.ndarray:
        """[X, Y, Z], with what the file's scaling has moved off a whole number put back."""
        values = self[box][..., 0]
        if not self.stored.rounding:
            return values
        whole = np.rint(values)
        return np.where(abs(values - whole) <= self.stored.rounding, whole, values)


def _rising(pick: range) -> slice:
    return (
        slice(min(pick[0], pick[-1]), max(pick[0], pick[-1]) + 1, abs(pick.step))
        if pick
        else np.s_[0:0]
    )


class Image:
    """[X, Y, Z, C]: the channels of one or more files."""

    def __init__(self, parts: Sequence[Voxels], as_float: bool, replace_nan: float | None) -> None:
        self.parts, self._replace_nan = parts, replace_nan
        self.shape = (*parts[0].shape[:3], sum(part.shape[3] for part in parts))
        is_mixed = len({part.dtype for part in parts}) > 1
        self.dtype = np.dtype(np.float32) if as_float or is_mixed else parts[0].dtype

    def __getitem__(self, box: Box) -> np.ndarray:
        values, *more = (part[box].astype(self.dtype, copy=False) for part in self.parts)
        if more:  # Channels are outermost in memory, so that each is copied in its own order.
            values = np.concatenate([part.T for part in (values, *more)]).T
        if self._replace_nan is not None and self.dtype.kind == "f":
            values = np.where(np.isnan(values), self.dtype.type(self._replace_nan), values)
        return values


class Labels:
    """Instance ids [X, Y, Z], which are checked as they are read. Ignored voxels read as 0."""

    def __init__(self, voxels: Voxels, ignored: Sequence[int]) -> None:
        self.voxels, self.location = voxels, voxels.stored.location
        self.shape, stored = voxels.shape[:3], voxels.dtype
        self.dtype = (
            stored if stored.kind in "iu" else np.dtype("u1" if stored.kind == "b" else "u8")
        )
        self._ignored = [self._as_stored(label) for label in ignored]

    def _as_stored(self, label: int) -> np.generic:
        stored = self.voxels.dtype
        if stored.kind == "u" and label == -1:  # as it wraps round when it is saved
            label = np.iinfo(stored).max
        if np.array(label).astype(stored).item() != label:
            raise ConfigError(
                f"--ignore_label is {label}, but {self.location} holds {stored}, which has no such "
                "value. Give the value that the file has."
            )
        return stored.type(label)

    def read(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """The ids and, if any label is ignored, bool: where they are known."""
        values, known = self.voxels.whole_numbers(box), None
        if self._ignored:
            known = np.logical_and.reduce([values != label for label in self._ignored])
            values = np.where(known, values, values.dtype.type(0))
        instances.require_ids(values, self.location)
        return values.astype(self.dtype, copy=False), known

    def __getitem__(self, box: Box) -> np.ndarray:
        return self.read(box)[0]

    def pieces(self) -> instances.Pieces:
        """Scans the whole volume."""
        pieces = instances.pieces_of(self)
        instances.warn_of_odd_ids(np.unique(pieces.ids), self.voxels.dtype, self.location)
        return pieces

    @property
    def is_stored_as_integers(self) -> bool:
        return self.voxels.dtype.kind != "f"


class Volume:
    """It opens files as they are read, and they close when it goes. Threads may share it."""

    def __init__(self, files: Files) -> None:
        if files.labels in (files.image, *files.more_channels):
            raise ConfigError(
                f"{files.labels} is given as both image and labels. Narrow the globs."
            )
        if files.ignore_label and not files.labels:
            raise ConfigError(f"{files.image} has an --ignore_label, but no labels.")
        image, *more = map(stored_array, (files.image, *files.more_channels))
        labels, mask = (stored_array(each) if each else None for each in (files.labels, files.mask))
        self.files, self.stored = files, list(filter(None, (image, *more, labels, mask)))
        paths = dict.fromkeys(path for array in self.stored for path in array.sources)
        self.states = {path: file_states.state_of(path) for path in paths}
        given: Any = {"label_axes": files.label_axes, "voxel_size": files.voxel_size}
        found = resolve(image, labels or mask, axes=files.axes, **given)
        turned = found if files.as_stored else found.oriented(image)

        def partner(array: StoredArray, axes: str) -> Voxels:
            voxels = Voxels(array, axes, turned.orientation)
            if voxels.shape[:3] != turned.shape:
                raise DataError(
                    f"{image.location} has shape {image.data.shape} and {array.location} has shape "
                    f"{array.data.shape}, so they do not cover the same voxels."
                )
            if not files.as_stored:
                has_size = files.voxel_size is not None
                require_one_grid(image, found.image_axes, array, axes, has_size=has_size)
            return voxels

        parts = [Voxels(image, found.image_axes, turned.orientation, voxel_size=turned.voxel_size)]
        parts += [partner(each, files.axes or each.axes or found.image_axes) for each in more]
        self.image = Image(parts, files.as_float, files.replace_nan)
        self.geometry = dataclasses.replace(turned, channels=self.image.shape[3])
        self.labels = self._mask = None
        if labels:
            self.labels = Labels(partner(labels, found.label_axes), files.ignore_label)
        if mask:
            self._mask = partner(
                mask, resolve(image, mask, axes=found.image_axes, **given).label_axes
            )

    @property
    def is_sparse(self) -> bool:
        return bool(self._mask or self.files.ignore_label)

    def annotations(self, box: Box) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The labels, if any, and uint8 0 or 1: which voxels are valid, if not all are."""
        labels, valid = self.labels.read(box) if self.labels else (None, None)
        if self._mask:
            inside = self._mask.whole_numbers(box) != 0
            valid = inside if valid is None else valid & inside
        return labels, None if valid is None else valid.view(np.uint8)

    def check_unwritten_parts(self, *, strict: bool = False) -> None:
        """Sparse labels lack chunks by design, and so does an image with a blank border."""
        for index, array in enumerate(self.stored):
            is_image = index <= len(self.files.more_channels)
            if not array.unwritten or (array.omits_fill and not is_image):
                continue
            if is_image and array.unwritten == 1:
                raise DataError(
                    f"{array.location} has no chunks, so all of it would read as "
                    f"{array.fill_value}. Check that its writer finished, and copy all of it."
                )
            problem = (
                f"{100 * array.unwritten:.3g}% of {array.location} was never written, or its "
                f"chunks are gone, and reads as {array.fill_value}. Unless it is sparse, check "
                "that its writer finished, and that all of it was copied."
            )
            if is_image and strict:
                raise DataError(f"{problem} The reader is strict.")
            _LOG.warning("%s", problem)

    def close(self, *, unpacked_too: bool = False) -> None:
        for data in (array.data for array in self.stored):
            if isinstance(data, OnDemand) and (unpacked_too or not isinstance(data, Packed)):
                data.close()

    @property
    def packed_bytes(self) -> int:
        """What `unpacked` takes of the disk."""
        others = (self.labels.voxels if self.labels else None, self._mask)
        size = sum(_bytes_of(each) for each in others if each and _is_packed(each))
        return size + _bytes_of(self.image) * _is_packed(*self.image.parts)

    def unpacked(self) -> tuple["Volume", list[np.ndarray]]:
        """The same volume with its packed arrays in temporary files, and those files' arrays.

        They lie as examples do, so a crop is a view, with nothing left to join, turn or scale.
        """
        result, arrays = copy.copy(self), []

        def kept(whole: Any, parts: Sequence[Voxels]) -> Voxels | None:
            from bakeline.kernels.volumes import reorder  # Numba is slow to import

            if not _is_packed(*parts) or _bytes_of(whole) > _MOST_REORDERED:
                return None
            arrays.append(values := scratch.on_disk(whole.shape, whole.dtype))
            for block in instances.blocks(whole.shape[:3]):
                values[block] = reorder.contiguous(whole[block])
            values.setflags(write=False)
            for part in filter(_is_packed, parts):
                part.stored.data.close()
            return Voxels(dataclasses.replace(parts[0].stored, data=values), "XYZC")

        if image := kept(self.image, self.image.parts):
            result.image = Image([image], as_float=False, replace_nan=None)
        if self.labels and (labels := kept(self.labels.voxels, [self.labels.voxels])):
            result.labels = Labels(labels, self.files.ignore_label)
        if self._mask:
            result._mask = kept(self._mask, [self._mask]) or self._mask
        return result, arrays


def _is_packed(*parts: Voxels) -> bool:
    return any(isinstance(part.stored.data, Packed) for part in parts)


def _bytes_of(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def common_label_dtype(dtypes: Sequence[np.dtype]) -> np.dtype:
    common = np.result_type(*set(dtypes))
    return np.dtype(np.uint64) if common.kind == "f" else common  # no id is negative


def require_one_image_type(images: Iterator[tuple[str, int, np.dtype]]) -> None:
    """Takes each image's location, channels and dtype."""
    types = {f"{channels}-channel {dtype.name}": name for name, channels, dtype in images}
    if len(types) > 1:
        (first, first_name), (other, other_name), *_ = types.items()
        raise DataError(
            f"{other_name} is {other}, but {first_name} is {first}. The images of one dataset must "
            "agree, and only you know how their intensities compare: save them alike, or read "
            "them apart. If their values are in one unit, as in CT, give a reader as_float: true."
        )
