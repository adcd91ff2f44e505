"""Opens a Zarr 2, Zarr 3, OME-Zarr or N5 array through TensorStore.

A codec that TensorStore lacks needs the zarr package. Absent chunks of labels are not reported,
since writers leave empty chunks out. In a sharded Zarr, only whole shards are counted.
"""

import contextlib
import importlib
import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bakeline.data.volumes.stored import StoredArray, axis_letters, microns
from bakeline.errors import ConfigError, DataError, import_extra

_AXIS_KEYS = ("axes", "axis_names", "_ARRAY_DIMENSIONS")
_SIZE_KEYS = ("pixelResolution", "element_size_um", "voxel_size", "resolution")
_UNIT_KEYS = ("units", "unit")
_AXIS_TYPES, _OLDEST_AXES = {"channel": "c", "time": "t"}, "tczyx"
_METADATA = ("zarr.json", ".zarray", ".zattrs", "attributes.json")
_CHUNK_NAME = re.compile(r"(c[./])?\d+([./]\d+)*")
_MOST_LISTED = 20

Json = dict[str, Any]
_Geometry = tuple[str | None, tuple[float, ...], tuple[float, ...]]  # axes, spacing and origin


class Store:
    """A TensorStore that is indexed as an HDF5 dataset is."""

    def __init__(self, store: Any) -> None:
        self._store, self.shape, self.dtype = store, store.shape, store.dtype.numpy_dtype

    def __getitem__(self, region: Any) -> np.ndarray:
        return self._store[region].read().result()

    def __setitem__(self, region: Any, values: np.ndarray) -> None:
        self._store[region].write(values).result()


def is_store(path: str) -> bool:
    names = ("zarr.json", ".zarray", ".zgroup", "attributes.json")
    is_named = any(part.lower().endswith((".zarr", ".n5")) for part in Path(path).parts[-1:])
    return is_named or any(os.path.isfile(os.path.join(path, name)) for name in names)


def open_store(path: str, location: str) -> StoredArray:
    """Takes an array, a pyramid, for its finest level, or a group that holds one of these."""
    folder = Path(os.path.abspath(path))
    found = list(_arrays(folder))
    if len(found) != 1:
        listed = ", ".join(str(each.relative_to(folder)) for each in found[:_MOST_LISTED])
        raise ConfigError(
            f"{location} is no array. Write {path}/NAME, where NAME is one of: "
            f"{listed or '(it has none)'}."
        )
    folder = found[0] / (_finest_level(found[0]) or "")
    driver, attributes = _metadata(folder)
    if not driver:
        raise DataError(f"{location} lists the level {folder}, which is missing. Copy all of it.")
    if attributes.get("isLabelMultiset"):
        raise DataError(f"{location} holds Paintera's label multisets. Export it as plain labels.")
    folders, names = _contents(folder)
    data, chunks, fill_value, is_nested = _values(folder, driver, names, location)
    written = sum(map(bool, map(_CHUNK_NAME.fullmatch, names)))
    count = math.prod(-(-size // chunk) for size, chunk in zip(data.shape, chunks, strict=True))
    axes, spacing, origin = _geometry(folder, attributes, driver == "n5", len(data.shape))
    if axes and len(spacing) == len(axes):
        spacing, origin = (
            tuple(size for axis, size in zip(axes, sizes, strict=False) if axis in "XYZ")
            for sizes in (spacing, origin)
        )
    return StoredArray(
        location,
        data,
        axes,
        spacing,
        origin=origin,
        unwritten=max(1 - written / count, 0) if count else 0,
        fill_value=fill_value or 0,
        omits_fill=True,
        quirk="nested chunks" * is_nested,
        sources=(*folders, *(str(folder / name) for name in _METADATA if name in names)),
    )


def _contents(folder: Path) -> tuple[list[str], list[str]]:
    """All its folders, and its files' paths from it."""
    folders, names = [], []
    for top, _, inner in os.walk(folder, followlinks=True):
        folders.append(top)
        prefix = "".join(f"{part}/" for part in Path(top).relative_to(folder).parts)
        names += [prefix + name for name in inner]
    return folders, names


def _values(folder: Path, driver: Any, names: list[str], location: str) -> tuple[Any, ...]:
    """The array, the shape of a chunk's file, the fill value, and whether chunks nest unstated.

    OME-Zarr 0.2 nested them before .zarray had a field to say so.
    """
    spec, stated = {"driver": driver, "kvstore": _files(folder)}, _json(folder / ".zarray")
    is_flat = driver == "zarr" and stated.get("dimension_separator") != "/"
    if is_nested := is_flat and any(re.fullmatch(r"\d+(/\d+)+", name) for name in names):
        spec |= {"metadata": stated | {"dimension_separator": "/"}, "assume_metadata": True}
    try:
        store = _open(spec, read=True, open=True)
    except ValueError as error:  # The metadata is sound JSON, so it names what TensorStore lacks.
        cause = str(error).partition(" [")[0].rpartition('": ')[2][:200]
        cure = "Save it with gzip, zstd or blosc"
        if driver != "n5" and not is_nested:
            cure += ", or install the zarr package and that codec"
            with contextlib.suppress(Exception):  # whatever a missing codec raises
                array = importlib.import_module("zarr").open_array(str(folder), mode="r")
                chunks = getattr(array, "shards", None) or array.chunks
                return array, chunks, array.fill_value, False
        raise DataError(
            f"{location} has a codec or a setting that TensorStore lacks ({cause}). {cure}."
        ) from error
    store = store.T if driver == "n5" else store  # which lists the fastest axis first
    return Store(store), store.chunk_layout.write_chunk.shape, store.fill_value, is_nested


def create(
    folder: Path, shape: tuple[int, ...], dtype: Any, chunks: tuple[int, ...], attributes: Json
) -> Store:
    """A new Zarr 3 array of zeros, whose axes are the last of C, Z, Y and X."""
    metadata = {
        "shape": shape,
        "data_type": np.dtype(dtype).name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
        "codecs": [{"name": "zstd", "configuration": {"level": 1}}],
        "dimension_names": list("czyx"[-len(shape) :]),
        "attributes": attributes,
    }
    spec = {"driver": "zarr3", "kvstore": _files(folder), "metadata": metadata}
    return Store(_open({**spec, "context": {"file_io_sync": False}}, create=True))


def _open(spec: Json, **mode: bool) -> Any:
    return import_extra("tensorstore", extra="volumes").open(spec, **mode).result()


def _files(folder: Path) -> Json:
    return {"driver": "file", "path": f"{os.path.abspath(folder)}/"}


def _json(path: Path) -> Json:
    return json.loads(path.read_bytes()) if path.is_file() else {}


def _metadata(folder: Path) -> tuple[str | None, Json]:
    """TensorStore's driver, if the folder is an array, and its attributes."""
    if node := _json(folder / "zarr.json"):
        return "zarr3" if node.get("node_type") == "array" else None, node.get("attributes", {})
    if attributes := _json(folder / "attributes.json"):
        return "n5" if "dimensions" in attributes else None, attributes
    return "zarr" if (folder / ".zarray").is_file() else None, _json(folder / ".zattrs")


def _pyramid(folder: Path) -> Json:
    _, attributes = _metadata(folder)
    return next(iter(attributes.get("ome", attributes).get("multiscales", ())), {})


def _finest_level(folder: Path) -> str | None:
    if pyramid := _pyramid(folder):
        return pyramid["datasets"][0]["path"]
    return "s0" if _metadata(folder / "s0")[0] == "n5" else None


def _arrays(folder: Path) -> Iterator[Path]:
    if _metadata(folder)[0] or _finest_level(folder):
        yield folder
        return
    for inner in sorted(folder.iterdir()):
        if inner.is_dir() and not inner.name.startswith("."):
            yield from _arrays(inner)


def _geometry(array: Path, attributes: Json, is_n5: bool, rank: int) -> _Geometry:
    """Of the conventions that the array or its pyramid follows, the most exact."""
    transform = attributes.get("transform")
    for group in array.parents[:2]:
        pyramid = _pyramid(group)
        for level in (e for e in pyramid.get("datasets", ()) if group / e["path"] == array):
            transform = level.get("transform", transform)
            if "axes" in pyramid or not (transform or is_n5 or rank != len(_OLDEST_AXES)):
                return _turned(_of_ome(pyramid, level), is_n5)
    if isinstance(transform, dict) and "scale" in transform:  # COSEM's, which is in C order
        units = transform.get("units", ())
        sizes, origin = (_in_microns(transform.get(k, ()), units) for k in ("scale", "translate"))
        found = axis_letters(transform.get("axes", ()), rank), sizes, origin
        return _turned(found, transform.get("order") == "F")
    if is_n5 and re.fullmatch(r"s\d+", array.name):
        attributes = _inherited(_metadata(array.parent)[1], int(array.name[1:])) | attributes
    names = _json(array / "zarr.json").get("dimension_names") or ()
    return _turned(_of_attributes(attributes, names, rank), is_n5)


def _turned(geometry: _Geometry, reverses: bool) -> _Geometry:
    axes, spacing, origin = geometry
    return (axes and axes[::-1], spacing[::-1], origin[::-1]) if reverses else geometry


def _of_ome(pyramid: Json, level: Json) -> _Geometry:
    # Version 0.3 has only names, and those before it always have the same five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", _OLDEST_AXES)]
    changes = [c for each in (level, pyramid) for c in each.get("coordinateTransformations", ())]
    scale, origin = np.ones(len(axes)), np.zeros(len(axes))
    for change in changes:
        scale = scale * change.get("scale", 1)
        origin = origin * change.get("scale", 1) + change.get("translation", 0)
    names = [_AXIS_TYPES.get(axis.get("type", ""), axis["name"]) for axis in axes]
    units = [axis.get("unit") for axis in axes]
    return (
        axis_letters(names, len(axes)),
        _in_microns(scale.tolist(), units) * any("scale" in change for change in changes),
        _in_microns(origin.tolist(), units) * any("translation" in change for change in changes),
    )


def _inherited(group: Json, level: int) -> Json:
    """What an N5 pyramid's group says of one level."""
    every = group.get("downsamplingFactors") or group.get("scales") or ()
    found = {key: group[key] for key in (*_AXIS_KEYS, *_SIZE_KEYS, *_UNIT_KEYS) if key in group}
    if np.ndim(every) == 2 and level < len(every):
        return found | {"downsamplingFactors": every[level]}
    return found


def _of_attributes(attributes: Json, names: Any, rank: int) -> _Geometry:
    names = next((attributes[key] for key in _AXIS_KEYS if key in attributes), names)
    key = next((key for key in _SIZE_KEYS if isinstance(attributes.get(key), list | dict)), "")
    sizes, units = (
        attributes.get(key, ()),
        next(filter(None, map(attributes.get, _UNIT_KEYS)), None),
    )
    if isinstance(sizes, dict):  # the N5 Viewer's pixelResolution
        sizes, units = sizes.get("dimensions", ()), sizes.get("unit")
    if np.shape(factors := attributes.get("downsamplingFactors", 1)) == np.shape(sizes):
        sizes = np.multiply(sizes, factors).tolist()
    units = None if key == "element_size_um" else units
    origin = attributes.get("offset", ())
    origin = origin if np.shape(origin) == (len(sizes),) else ()
    return axis_letters(names, rank), _in_microns(sizes, units), _in_microns(origin, units)


def _in_microns(sizes: Any, units: Any) -> tuple[float, ...]:
    each = units[-len(sizes) :] if isinstance(units, list) else [units or None] * len(sizes)
    return tuple(map(microns, sizes, each))
