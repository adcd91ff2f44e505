"""An image with its labels and its mask, read in boxes along X, Y and Z."""

import contextlib
import dataclasses
import itertools
import logging
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.volumes.array_files import open_array
from bakeline.data.volumes.stored import StoredArray
from bakeline.data.volumes.voxel_geometry import resolve, xyzc_shape
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box

_LOG = logging.getLogger("bakeline")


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


@dataclass(frozen=True)
class Voxels:
    """A stored array as [X, Y, Z, C]. Slicing it along X, Y and Z reads that part.

    `voxels[..., 0:3]` reads nothing, and gives the Voxels of those channels.
    """

    stored: StoredArray
    axes: str
    channels: range | None = None
    owner: Any = None  # whatever keeps the file open
    voxel_size: tuple[float, ...] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        *sizes, channels = xyzc_shape(self.stored, self.axes, "--axes")
        return (*sizes, channels if self.channels is None else len(self.channels))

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
        sides: Any = itertools.zip_longest(box, shape, fillvalue=slice(None))
        wanted = dict(zip("XYZ", (slice(*side.indices(n)) for side, n in sides), strict=True))
        wanted["C"] = slice(channels.start, channels.stop, channels.step)
        data = self.stored.read(tuple(wanted.get(axis, 0) for axis in self.axes))
        present = [axis for axis in self.axes if axis in wanted]
        data = data.transpose([present.index(axis) for axis in wanted if axis in present])
        data = np.expand_dims(data, [i for i, axis in enumerate(wanted) if axis not in present])
        if "Z" not in present:
            data = data[:, :, wanted["Z"]]
        return data.astype(self.dtype, copy=False)


class Labels:
    """Instance ids [X, Y, Z], which are checked as they are read. Ignored voxels read as 0."""

    def __init__(self, voxels: Voxels, ignored: Sequence[int]) -> None:
        self._voxels, self.location = voxels, voxels.stored.location
        self.shape, stored = voxels.shape[:3], voxels.dtype
        self.dtype = (
            stored if stored.kind in "iu" else np.dtype("u1" if stored.kind == "b" else "u8")
        )
        self._ignored = [self._as_stored(label) for label in ignored]

    def _as_stored(self, label: int) -> np.generic:
        stored = self._voxels.dtype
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
        values, known = self._voxels[box][..., 0], None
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
        instances.warn_of_odd_ids(np.unique(pieces.ids), self._voxels.dtype, self.location)
        return pieces

    @property
    def is_stored_as_integers(self) -> bool:
        return self._voxels.dtype.kind != "f"


class Volume:
    """Its files stay open until nothing refers to it or to its parts. Threads may share it."""

    def __init__(self, files: Files) -> None:
        if files.image == files.labels:
            raise ConfigError(f"{files.image} is given as both image and labels. Narrow the globs.")
        if files.ignore_label and not files.labels:
            raise ConfigError(f"{files.image} has an --ignore_label, but no labels.")
        owner = _OpenFiles()
        image = owner.open(files.image)
        labels, mask = (owner.open(each) if each else None for each in (files.labels, files.mask))
        self.files, self._stored = files, list(filter(None, (image, labels, mask)))
        given = {"axes": files.axes, "label_axes": files.label_axes}
        self.geometry = found = resolve(image, labels or mask, **given, voxel_size=files.voxel_size)
        self.image = Voxels(image, found.image_axes, owner=owner, voxel_size=found.voxel_size)
        self.labels = self._mask = None
        if labels:
            self.labels = Labels(Voxels(labels, found.label_axes, owner=owner), files.ignore_label)
        if mask:
            given["axes"] = found.image_axes
            axes = resolve(image, mask, **given, voxel_size=found.voxel_size).label_axes
            self._mask = Voxels(mask, axes, owner=owner)

    @property
    def is_sparse(self) -> bool:
        return bool(self._mask or self.files.ignore_label)

    def annotations(self, box: Box) -> tuple[np.ndarray | None, np.ndarray | None]:
        """The labels, if any, and uint8 0 or 1: which voxels are valid, if not all are."""
        labels, valid = self.labels.read(box) if self.labels else (None, None)
        if self._mask:
            inside = self._mask[box][..., 0] != 0
            valid = inside if valid is None else valid & inside
        return labels, None if valid is None else valid.view(np.uint8)

    def warn_of_unwritten_parts(self) -> None:
        for array in self._stored:
            if array.unwritten:
                _LOG.warning(
                    f"{100 * array.unwritten:.3g}% of {array.location} was never written, and "
                    f"reads as {array.data.fillvalue}. Unless it is sparse, check that its writer "
                    "finished."
                )


class _OpenFiles:
    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        weakref.finalize(self, self._stack.close).atexit = False

    def open(self, location: str) -> StoredArray:
        return self._stack.enter_context(open_array(location))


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
            "them apart."
        )
