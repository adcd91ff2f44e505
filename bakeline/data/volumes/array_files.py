"""Opens an array in a file or a folder of any kind that microscopes and their software write."""

import contextlib
import dataclasses
import glob
import os
import re
from collections.abc import Iterator

from bakeline.data.storage.text_files import names_around
from bakeline.data.volumes import (
    hdf5_files,
    mrc_files,
    nifti_files,
    raw_files,
    tiff_files,
    zarr_files,
)
from bakeline.data.volumes.stored import OnDemand, Packed, StoredArray, as_data_error
from bakeline.errors import ConfigError, DataError, NoFilesError, did_you_mean

_OPENERS = {
    (".tif", ".tiff"): tiff_files.open_tiff,
    (".npy",): raw_files.open_npy,
    nifti_files.SUFFIXES: nifti_files.open_nifti,
    mrc_files.SUFFIXES: mrc_files.open_mrc,
}
_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_DATASET = re.compile(r"(.*?\.(?:h5|hdf5|hdf|he5|zarr|n5)):(.*)", re.IGNORECASE)


def split_dataset(location: str) -> tuple[str, str]:
    """Splits "a.h5:raw" into ("a.h5", "raw"), and "a.zarr:raw" too. Others have the dataset ""."""
    match = _DATASET.fullmatch(location)
    return (match[1], match[2]) if match else (location, "")


def is_hdf5(path: str) -> bool:
    return path.lower().endswith(_HDF5_SUFFIXES)


def paths_of(location: str) -> list[str]:
    """The one file or store that holds a location's values, or else its slices."""
    path, name = split_dataset(location)
    if name and not is_hdf5(path):
        path = os.path.join(path, name.strip("/"))
    if os.path.isfile(path) or (os.path.isdir(path) and zarr_files.is_store(path)):
        return [path]
    is_folder = os.path.isdir(path)
    matches = glob.glob(os.path.join(glob.escape(path), "*") if is_folder else path)
    if slices := [each for each in matches if each.lower().endswith(tiff_files.SLICE_SUFFIXES)]:
        return sorted(slices)
    if matches or is_folder:
        raise ConfigError(
            f"{location} holds no slices ({', '.join(tiff_files.SLICE_SUFFIXES)}), and is no Zarr "
            'or N5 array. For a folder of volumes, give `convert` a glob such as "folder/*.npy", '
            'or a reader "folder/{case}.npy".'
        )
    if "://" in path:
        raise NoFilesError(f"{path} is a URL, and only local volumes are read. Copy it.")
    siblings = glob.glob(os.path.join(glob.escape(os.path.dirname(path)), "*"))
    raise NoFilesError(
        f"Nothing matches {path} (the working directory is {os.getcwd()})."
        + did_you_mean(path, names_around(path, siblings))
    )


@contextlib.contextmanager
def open_array(location: str) -> Iterator[StoredArray]:
    """`stored_array`, whose file is closed after the block."""
    array = stored_array(location)
    try:
        yield array
    finally:
        if isinstance(array.data, OnDemand):
            array.data.close()


def stored_array(location: str) -> StoredArray:
    """Takes a file, "a.h5:dataset", a Zarr or N5 folder, or a folder or glob of slices.

    It reads only the metadata, and leaves no file open.
    """
    paths = paths_of(location)
    with as_data_error(location):
        array = _open(paths, location)
    if array.data.dtype.kind not in "biuf" or array.data.dtype.itemsize > 8:
        raise DataError(f"{location} holds {array.data.dtype}; save it as integers or floats.")
    if 0 in array.data.shape:
        raise DataError(f"{location} is empty: its shape is {array.data.shape}.")
    sources = array.sources or tuple(map(os.path.abspath, paths))
    if isinstance(array.data, Packed):
        array.data.watch(sources)
    return dataclasses.replace(array, sources=sources)


def _open(paths: list[str], location: str) -> StoredArray:
    path, name = split_dataset(location)
    if os.path.isdir(paths[0]):
        return zarr_files.open_store(paths[0], location)
    if paths != [path]:
        return tiff_files.open_slices(paths, location)
    if is_hdf5(path):
        return hdf5_files.open_hdf5(path, name, location)
    for suffixes, opener in _OPENERS.items():
        if path.lower().endswith(suffixes):
            return opener(path)
    known = ", ".join(suffix for suffixes in (*_OPENERS, _HDF5_SUFFIXES) for suffix in suffixes)
    raise ConfigError(f"{location} is not a file of a known kind ({known}).")
