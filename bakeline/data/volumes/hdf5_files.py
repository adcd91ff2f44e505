"""Opens an HDF5 dataset, and checks the files that hold its values. HDF5 reads gaps as zeros."""

import collections
import contextlib
import glob
import importlib
import json
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from bakeline.data.storage import files
from bakeline.data.storage.text_files import names_around
from bakeline.data.volumes.stored import OnDemand, StoredArray, axis_letters, changed
from bakeline.errors import ConfigError, DataError, did_you_mean, import_extra

_UNLIMITED = 2**63  # HDF5's marks for "to the end" are at least this


class Dataset(OnDemand):
    """HDF5 locks its file while it is open."""

    def __init__(self, path: str, name: str, shape: tuple[int, ...], dtype: Any) -> None:
        h5py, path = import_extra("h5py", extra="convert"), os.path.abspath(path)
        super().__init__(shape, dtype, lambda: (file := h5py.File(path, "r"), file[name]))
        self._path, self._state = path, files.stat(path)

    def __getitem__(self, region: Any) -> np.ndarray:
        """A file that is open may be replaced by another, but not written to."""
        file, dataset = self.opened()
        try:
            return dataset[region]
        finally:
            status = os.fstat(file.id.get_vfd_handle())
            if (status.st_size, status.st_mtime_ns) != self._state:
                raise changed(self._path)


def open_hdf5(path: str, name: str, location: str) -> StoredArray:
    with import_extra("h5py", extra="convert").File(path, "r") as file:
        return _stored(file, path, name, location)


def _stored(file: Any, path: str, name: str, location: str) -> StoredArray:
    h5py = import_extra("h5py", extra="convert")
    dataset = file.get(name) if name else None
    if dataset is None and name:
        _refuse_broken_links(file, name, location)
    if not isinstance(dataset, h5py.Dataset):
        names: list[str] = []
        file.visit(names.append)
        names = [found for found in names if isinstance(file[found], h5py.Dataset)]
        if name or len(names) != 1:
            raise ConfigError(
                f"{location} names no dataset. Write {path}:NAME, where NAME is one of: "
                f"{', '.join(names[:20]) or '(the file has none)'}."
                + did_you_mean(name, names_around(name, names))
            )
        name, dataset = names[0], file[names[0]]
    sizes = dataset.attrs.get("element_size_um", file.attrs.get("element_size_um", ()))
    sources = {path, *_checked_files(dataset, location)}
    return StoredArray(
        location,
        Dataset(path, name, dataset.shape, dataset.dtype),
        _hdf5_axes(dataset),
        tuple(map(float, np.ravel(sizes))),
        unwritten=_unwritten_share(dataset) if dataset.size else 0,
        fill_value=dataset.fillvalue,
        sources=tuple(sorted(set(map(os.path.abspath, sources)))),
    )


def _refuse_broken_links(file: Any, name: str, location: str) -> None:
    parts = name.strip("/").split("/")
    for inner in ("/".join(parts[: n + 1]) for n in range(len(parts))):
        if file.get(inner) is None:
            if target := getattr(file.get(inner, getlink=True), "filename", None):
                raise DataError(
                    f"{location} is a link into {target}, which is missing or lacks its dataset. "
                    f"Put it beside {file.filename}."
                )
            return


def _hdf5_axes(dataset: Any) -> str | None:
    if "axistags" in dataset.attrs:  # ilastik and VIGRA
        names = [axis["key"] for axis in json.loads(dataset.attrs["axistags"])["axes"]]
    else:
        keys = [key for key in ("axes", "axis_order", "DIMENSION_LABELS") if key in dataset.attrs]
        names = np.ravel(dataset.attrs[keys[0]]).tolist() if keys else []
    return axis_letters(names, dataset.ndim)


def _checked_files(dataset: Any, location: str, _seen: tuple[Any, ...] = ()) -> Iterator[str]:
    """The files that hold its values. Raises if one is missing or short, or cannot be decoded."""
    identity = os.path.realpath(dataset.file.filename), dataset.name
    if identity in _seen:
        raise DataError(f"{location} is a virtual dataset that contains itself. Write it again.")
    _require_filters(dataset, location)
    yield dataset.file.filename
    yield from _raw_files(dataset, location)
    mappings = collections.defaultdict(list)
    for mapping in dataset.virtual_sources() if dataset.is_virtual else ():
        # A name with %b stands for as many sources as there are, and they set the shape.
        if "%b" not in (mapping.file_name + mapping.dset_name).replace("%%", ""):
            names = (name.replace("%%", "%") for name in (mapping.file_name, mapping.dset_name))
            mappings[tuple(names)].append(mapping)
        else:
            folder = glob.escape(os.path.dirname(os.path.abspath(dataset.file.filename)))
            yield from glob.glob(os.path.join(folder, mapping.file_name.replace("%b", "[0-9]*")))
    for (path, name), parts in mappings.items():
        with _source(dataset, path, name) as source:
            if source is None or not all(_fills(source, part) for part in parts):
                cause = "missing or unreadable" if source is None else "smaller than it was"
                raise DataError(
                    f"{location} is a virtual dataset, and its source {path}:{name} is {cause}. "
                    f"Put the whole source beside {dataset.file.filename}."
                )
            yield from _checked_files(source, location, (*_seen, identity))


def _require_filters(dataset: Any, location: str) -> None:
    is_known = import_extra("h5py", extra="convert").h5z.filter_avail
    settings = dataset.id.get_create_plist()
    for code, *_, name in map(settings.get_filter, range(settings.get_nfilters())):
        if not is_known(code):
            with contextlib.suppress(ImportError):
                importlib.import_module("hdf5plugin")  # which registers its filters
        if not is_known(code):
            title = f"{code} {name.decode(errors='replace').partition(';')[0]}".strip()
            raise DataError(
                f"{location} is compressed with the HDF5 filter {title}, which is not installed. "
                "Run `pip install hdf5plugin`, or save it with gzip."
            )


def _unwritten_share(dataset: Any) -> float:
    """At least this fraction of the values was never written, and reads as the fill value."""
    if dataset.is_virtual:
        spaces = [mapping.vspace for mapping in dataset.virtual_sources()]
        if any(map(_is_unlimited, spaces)):
            return 0
        return max(1 - sum(space.get_select_npoints() for space in spaces) / dataset.size, 0)
    if dataset.chunks:
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        return 1 - dataset.id.get_num_chunks() / math.prod(math.ceil(a / b) for a, b in sides)
    return float(not dataset.external and not dataset.id.get_storage_size())


def _raw_files(dataset: Any, location: str) -> Iterator[str]:
    left = dataset.nbytes
    prefix = os.fsdecode(dataset.id.get_access_plist().get_efile_prefix())
    for name, offset, size in dataset.external or ():
        path, needed = os.path.join(prefix, name), min(size, left)
        if needed and (not os.path.isfile(path) or os.path.getsize(path) < offset + needed):
            raise DataError(
                f"{location} keeps its values in {os.path.abspath(path)}, which is missing or "
                "cut off. Put the whole file there."
            )
        left -= needed
        yield from [path] * bool(needed)


@contextlib.contextmanager
def _source(dataset: Any, path: str, name: str) -> Iterator[Any]:
    """The dataset that HDF5 will read, or None. It looks in these places, in this order."""
    h5py = import_extra("h5py", extra="convert")
    own = dataset.file.filename
    folder = os.path.dirname(os.path.abspath(own))
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", folder).split(os.pathsep)
    folders = [*filter(None, prefixes), folder, "", os.path.dirname(os.path.realpath(own))]
    first, inner = ([path], os.path.basename(path)) if os.path.isabs(path) else ([], path)
    paths = [own] if path == "." else [*first, *(os.path.join(each, inner) for each in folders)]
    with contextlib.ExitStack() as stack:
        source = None
        with contextlib.suppress(OSError, StopIteration):
            file = h5py.File(next(filter(os.path.isfile, paths)), "r")
            source = stack.enter_context(file).get(name)
        yield source if isinstance(source, h5py.Dataset) else None


def _fills(source: Any, mapping: Any) -> bool:
    if _is_unlimited(mapping.vspace):
        return True
    if not _is_hyperslab(mapping.src_space):  # the whole source
        return source.size >= mapping.vspace.get_select_npoints()
    last = mapping.src_space.get_select_bounds()[1]
    return len(last) == source.ndim and all(a < b for a, b in zip(last, source.shape, strict=True))


def _is_hyperslab(space: Any) -> bool:
    return space.get_select_type() == import_extra("h5py", extra="convert").h5s.SEL_HYPERSLABS


def _is_unlimited(space: Any) -> bool:
    is_regular = _is_hyperslab(space) and space.is_regular_hyperslab()
    return is_regular and max(map(max, space.get_regular_hyperslab())) >= _UNLIMITED
