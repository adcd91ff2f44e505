"""Writes a new volume to Zarr or HDF5, a box at a time."""

import contextlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from bakeline.data.storage import files, writing
from bakeline.data.volumes import array_files, zarr_files
from bakeline.data.volumes.stored import as_data_error
from bakeline.errors import ConfigError, import_extra

_CHUNK = (32, 64, 64)  # Z, Y, X
_PART_OF_ARRAY = re.compile(r"zarr\.json|c|[c\d][\d.]*|\..*")


def check(location: str | os.PathLike[str], overwrite: bool) -> tuple[Path, str]:
    """Returns the file or the store, and the name of an HDF5 file's dataset."""
    name, dataset = array_files.split_dataset(os.fspath(location))
    path = Path(name).expanduser()
    if not (array_files.is_hdf5(name) or (path.suffix.lower() == ".zarr" and not dataset)):
        raise ConfigError(f'The output is {location}; give "a.zarr", "a.h5" or "a.h5:dataset".')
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
    if array_files.is_hdf5(path.name):
        h5py = import_extra("h5py", extra="volumes")
        path = path.resolve()  # A link to the file is to see the new dataset too.
        with writing.atomic_files([path], overwrite=True) as (draft,):
            with h5py.File(draft, "w") as file:
                # Not compressed: HDF5 does not reuse the room of a chunk that is written again.
                array = file.create_dataset(dataset, stored, dtype, chunks=chunks)
                array.attrs.update(attributes, axes="CZYX"[-len(stored) :])
                yield array
            check(location, overwrite)
            if h5py.is_hdf5(path):
                _add_siblings(draft, dataset, path)
        return
    draft, old = (path.with_name(f".{uuid.uuid4().hex}.partial") for _ in range(2))
    try:
        yield zarr_files.create(draft, stored, np.dtype(dtype), chunks, attributes)
        check(location, overwrite)
        if path.exists():
            shutil.copymode(path, draft)
            path.rename(old)
        draft.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _add_siblings(draft: Path, dataset: str, path: Path) -> None:
    """Turns the draft into a copy of the file at path, with the draft's dataset in it.

    The file itself is not opened to write: a reader may hold it, and a crash could ruin all of it.
    """
    h5py = import_extra("h5py", extra="volumes")
    with writing.drafted(str(draft)) as joined, h5py.File(draft, "r") as new:
        copied = None
        while copied != (state := files.state_of(str(path))):  # Another writer may add to it.
            copied = state
            Path(joined).touch(0o600)
            shutil.copyfile(path, joined)
            with h5py.File(joined, "r+") as file:
                if file.get(dataset, getlink=True) is not None:
                    del file[dataset]
                file.copy(new[dataset], dataset)
        shutil.copymode(path, joined)
