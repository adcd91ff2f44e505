"""Opens a TIFF stack, or a series of slices in files of their own."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from bakeline.data.volumes import scratch
from bakeline.data.volumes.raw_files import RawArray
from bakeline.data.volumes.stored import Packed, StoredArray, as_data_error, microns
from bakeline.errors import DataError, import_extra

SLICE_SUFFIXES = (".tif", ".tiff", ".png", ".bmp", ".jpg", ".jpeg")
NO_SLICE_SPACING = ", which has no slice spacing: 1 of its unit is assumed"


def open_tiff(location: str) -> StoredArray:
    with _opened(location) as tiff:
        return _stack(tiff, location)


def _opened(path: str) -> Any:
    return import_extra("tifffile", extra="convert").TiffFile(path)


def _stack(tiff: Any, location: str) -> StoredArray:
    path = os.path.abspath(location)
    series, *others = every = tiff.series
    if others:
        is_plane = series.axes in ("YX", "YXS") and not tiff.is_ome
        if not is_plane or any((s.shape, s.dtype) != (series.shape, series.dtype) for s in others):
            raise DataError(
                f"{location} holds {len(every)} separate images. Save each volume as one "
                "stack in a file of its own."
            )
        shape = (len(every), *series.shape)  # a stack that was saved page by page
        return StoredArray(location, _packed(path, shape, series.dtype))
    if _lacks_slices(tiff, series):
        raise DataError(
            f"{location} has fewer slices than its metadata lists. It may be cut off, or be one "
            "part of a set of files."
        )
    spacing: tuple[float, ...] = ()
    caveat = ""
    if tiff.is_ome:
        spacing = _ome_spacing(tiff.ome_metadata)
    elif tiff.is_imagej:
        spacing = _imagej_spacing(tiff.imagej_metadata, series.keyframe)
        if "spacing" not in tiff.imagej_metadata and "Z" in series.axes:
            caveat = NO_SLICE_SPACING
    parts = {page.parent.filehandle.path for page in series.pages} if series.is_multifile else ()
    data: Any = _packed(path, series.shape, series.dtype)
    if not parts and series.dataoffset is not None:
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        data = RawArray(path, series.dataoffset, series.shape, dtype)
    sources = tuple(sorted({path, *parts}))
    return StoredArray(location, data, _tiff_axes(tiff, series), spacing, caveat, sources=sources)


def _packed(path: str, shape: tuple[int, ...], dtype: Any) -> Packed:
    """Of all the file's series."""

    def decode() -> np.ndarray:
        values = scratch.zeros(shape, dtype)
        with _opened(path) as tiff:
            parts = values.reshape(len(tiff.series), *tiff.series[0].shape)
            for series, part in zip(tiff.series, parts, strict=True):
                series.asarray(out=part)
        return values

    return Packed(shape, dtype, decode)


def open_slices(paths: Sequence[str], location: str) -> StoredArray:
    """The files follow each other along Z, in the order of the numbers in their names."""
    paths = sorted(paths, key=lambda path: (_numbers(path), path))
    _require_even_steps(paths, location)
    paths = list(map(os.path.abspath, paths))
    first = _slice(paths[0])
    shape, dtype = first.shape, first.dtype

    def plane(z: int) -> np.ndarray:
        pixels = _slice(paths[z])
        if (pixels.shape, pixels.dtype) != (shape, dtype):
            raise DataError(
                f"{paths[z]} is {pixels.dtype} {pixels.shape}, but {paths[0]} is {dtype} "
                f"{shape}. The slices of a volume must agree; move other files away."
            )
        return pixels

    planes = Packed.of_planes((len(paths), *first.shape), first.dtype, plane)
    return StoredArray(location, planes, "ZYXC"[: first.ndim + 1])


def _numbers(path: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", os.path.basename(path))))


def _require_even_steps(paths: Sequence[str], location: str) -> None:
    varying = [c for c in zip(*map(_numbers, paths), strict=False) if len(set(c)) > 1]
    if len(paths) > 1 and len(varying) != 1:
        raise DataError(
            f"The names in {location}, such as {paths[0]} and {paths[-1]}, must differ in exactly "
            'one number, which is the slice\'s. Pick one series with a glob, such as "*_c0.tif".'
        )
    steps = [b - a for column in varying for a, b in itertools.pairwise(column)]
    for z, step in enumerate(steps):
        if step != min(steps) or not step:
            raise DataError(
                f"{location} has a slice missing or doubled between {paths[z]} and {paths[z + 1]}. "
                "Mend that, or number the files evenly."
            )


def _slice(path: str) -> np.ndarray:
    with contextlib.ExitStack() as stack, as_data_error(path):
        if not path.lower().endswith((".tif", ".tiff")):
            return np.asarray(stack.enter_context(Image.open(path)))
        stored = open_tiff(path)
        shape = stored.data.shape
        is_color = len(shape) == 3 and shape[2] in (3, 4) and stored.axes in (None, "YXC")
        if len(shape) != 2 and not is_color:
            raise DataError(
                f"{path} has shape {shape}, so it is no slice. For a folder of volumes, give "
                '`convert` a glob such as "folder/*.tif", or a reader "folder/{case}.tif".'
            )
        return stored.read(())


def _lacks_slices(tiff: Any, series: Any) -> bool:
    """tifffile carries on without missing slices, or fills them with zeros."""
    if tiff.is_ome:
        return any(page is None for page in series.pages)
    sizes = zip(series.axes, series.shape, strict=True)
    slices = math.prod(size for axis, size in sizes if axis not in "YXS")
    return slices < (tiff.imagej_metadata or {}).get("images", 1) and "S" not in series.axes


def _tiff_axes(tiff: Any, series: Any) -> str | None:
    # Given a bare array, tifffile stores any dimension of 3 or 4 as colour, whatever it means.
    is_bare = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
    if is_bare or set(series.axes) & set("IQ"):
        return None
    return series.axes.replace("S", "C")


def _ome_spacing(xml: str) -> tuple[float, ...]:
    pixels = ElementTree.fromstring(xml).findall(".//{*}Pixels")[0].attrib
    if "PhysicalSizeX" not in pixels or "PhysicalSizeY" not in pixels:
        return ()
    return tuple(
        microns(float(pixels[key]), pixels.get(f"{key}Unit"))
        for key in ("PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX")
        if key in pixels
    )


def _imagej_spacing(metadata: dict[str, Any], page: Any) -> tuple[float, ...]:
    unit = metadata.get("unit")
    if unit is None and "spacing" not in metadata:
        return ()
    sizes = [microns(float(metadata.get("spacing", 1.0)), metadata.get("zunit", unit))]
    for tag, unit_key in (("YResolution", "yunit"), ("XResolution", "unit")):
        pixels, length = page.tags.valueof(tag, (1, 1))
        sizes.append(microns(length / pixels if pixels else 0.0, metadata.get(unit_key, unit)))
    return tuple(sizes)
