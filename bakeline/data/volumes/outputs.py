"""Writes a new volume to Zarr, HDF5 or NIfTI, a part at a time.

An HDF5 file is copied to add a dataset beside its others, so the disk must hold it twice.
"""

import contextlib
import gzip
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bakeline.data.storage import files, writing
from bakeline.data.volumes import array_files, drafts, nifti_files, zarr_files
from bakeline.data.volumes.scratch import as_write_error
from bakeline.data.volumes.stored import as_data_error
from bakeline.errors import ConfigError, import_extra

_CHUNK = (32, 64, 64)  # Z, Y, X
_PART_OF_ARRAY = re.compile(r"zarr\.json|c|[c\d][\d.]*|\..*")


def is_nifti(name: str) -> bool:
    return name.lower().endswith(nifti_files.SUFFIXES)


def check(
    location: str | os.PathLike[str], overwrite: bool, *, takes_nifti: bool = False
) -> tuple[Path, str]:
    """Returns the file or the store, and the name of an HDF5 file's dataset."""
    name, dataset = array_files.split_dataset(os.fspath(location))
    path = Path(name).expanduser()
    is_zarr = path.suffix.lower() == ".zarr" and not dataset
    if not (array_files.is_hdf5(name) or is_zarr or (takes_nifti and is_nifti(name))):
        more = '"a.nii.gz", "a.nii", ' * takes_nifti
        raise ConfigError(
            f'The output is {location}; give {more}"a.zarr", "a.h5" or "a.h5:dataset".'
        )
    if array_files.is_hdf5(name):
        writing.check_destinations([path], overwrite=True)
        is_taken = path.exists() and (_holds(path, dataset or "data") or not dataset)
    elif is_taken := (path / "zarr.json").is_file():
        _require_lone_array(path)
    else:
        writing.check_destinations([path], overwrite=True)
        is_taken = path.exists()
    if is_taken and not overwrite:
        raise ConfigError(f"{location} exists. Pass overwrite=True to replace it.")
    return path, dataset or "data"


def _holds(path: Path, dataset: str) -> bool:
    """Whether writing that dataset replaces something. Raises if it would replace a group."""
    h5py = import_extra("h5py", extra="volumes")
    if not h5py.is_hdf5(path):
        return True
    with as_data_error(str(path)), h5py.File(path, "r") as file:
        parents = (file.get(str(parent)) for parent in PurePosixPath(dataset).parents)
        if isinstance(file.get(dataset), h5py.Group) or h5py.Dataset in map(type, parents):
            raise ConfigError(
                f"{path}:{dataset} is a group, or lies inside a dataset. Choose another name."
            )
        return dataset in file


def _require_lone_array(path: Path) -> None:
    with as_data_error(str(path)):
        is_array = json.loads((path / "zarr.json").read_bytes()).get("node_type") == "array"
    if not (is_array and all(map(_PART_OF_ARRAY.fullmatch, os.listdir(path)))):
        raise ConfigError(
            f"{path} holds more than one array, and all of it would be replaced. Choose another "
            f'name, such as "{path / "prediction.zarr"}".'
        )


@contextlib.contextmanager
def created(
    location: str | os.PathLike[str],
    shape: Sequence[int],
    dtype: Any,
    voxel_size: Sequence[float] | None,
    *,
    overwrite: bool,
) -> Iterator[Any]:
    """Yields zeros of shape [X, Y, Z] or [X, Y, Z, C], with the axes reversed as files have them.

    The array gets its name only if the block succeeds. An HDF5 file keeps its other datasets.
    """
    path, dataset = check(location, overwrite)
    stored = tuple(map(int, shape[::-1]))
    chunks = (*stored[:-3], *map(min, stored[-3:], _CHUNK))
    attributes = {} if voxel_size is None else {"element_size_um": [*map(float, voxel_size)][::-1]}
    is_hdf5 = array_files.is_hdf5(path.name)
    path = path.resolve() if is_hdf5 else path  # A link to the file is to see the new dataset too.
    with as_write_error(location), drafts.draft_of(path) as draft:
        if is_hdf5:
            with _opened_to_write(draft, "w") as (file, raw):
                # Not compressed: HDF5 does not reuse the room of a chunk that is written again.
                array = file.create_dataset(dataset, stored, dtype, chunks=chunks)
                array.attrs.update(attributes, axes="CZYX"[-len(stored) :])
                yield _Checked(array, raw)
        else:
            yield zarr_files.create(draft, stored, np.dtype(dtype), chunks, attributes)
        check(location, overwrite)
        has_siblings = is_hdf5 and import_extra("h5py", extra="volumes").is_hdf5(path)
        drafts.publish(_with_siblings(draft, dataset, path) if has_siblings else draft, path)


def write_nifti(
    location: str | os.PathLike[str], header: bytes, slabs: Iterable[np.ndarray], *, overwrite: bool
) -> None:
    """The slabs follow each other in the file."""
    path, _ = check(location, overwrite, takes_nifti=True)
    with as_write_error(location), drafts.draft_of(path) as draft:
        is_packed = path.suffix.lower() == ".gz"
        with gzip.GzipFile(draft, "wb", 1, mtime=0) if is_packed else draft.open("wb") as file:
            file.write(header)
            for values in slabs:
                file.write(values.tobytes())
        check(location, overwrite, takes_nifti=True)
        drafts.publish(draft, path)


class _Checked:
    """An HDF5 dataset that reports a failed write."""

    def __init__(self, array: Any, file: drafts.PatientFile) -> None:
        self._array, self._file, self.shape, self.dtype = array, file, array.shape, array.dtype

    def __getitem__(self, region: Any) -> np.ndarray:
        self._file.check()
        return self._array[region]

    def __setitem__(self, region: Any, values: np.ndarray) -> None:
        self._array[region] = values
        self._file.check()


@contextlib.contextmanager
def _opened_to_write(path: Path, mode: str) -> Iterator[tuple[Any, drafts.PatientFile]]:
    h5py = import_extra("h5py", extra="volumes")
    with drafts.PatientFile(path, mode.rstrip("+") + "+") as raw:
        with h5py.File(raw, mode) as file:
            yield file, raw
        raw.check()


def _with_siblings(draft: Path, dataset: str, path: Path) -> Path:
    """Returns a copy of the file at path, with the draft's dataset in it.

    The file itself is not opened to write: a reader may hold it, and a crash could ruin all of it.
    """
    joined, copied = draft.with_name("joined"), None
    with import_extra("h5py", extra="volumes").File(draft, "r") as new:
        while copied != (state := files.state_of(str(path))):  # Another writer may add to it.
            copied = state
            joined.touch(0o600)
            shutil.copyfile(path, joined)
            with _opened_to_write(joined, "r+") as (file, _):
                if file.get(dataset, getlink=True) is not None:
                    del file[dataset]
                file.copy(new[dataset], dataset)
    return joined
