"""Opens an MRC file: MRC2014, or the older ones that IMOD's mrc_format.txt describes.

Bytes are signed, unless IMOD's flag or the header's own range says otherwise.
"""

import math
import os
from typing import Any

import numpy as np

from bakeline.data.volumes.raw_files import RawArray
from bakeline.data.volumes.stored import StoredArray, microns
from bakeline.errors import ConfigError, DataError, import_extra

SUFFIXES = (".mrc", ".mrcs", ".rec", ".map", ".st", ".mrc.gz", ".map.gz", ".mrc.bz2")

_DTYPES = {0: "i1", 1: "i2", 2: "f4", 6: "u2", 12: "f2", 16: "u1"}  # by mode
_UNREAD = {3: "complex numbers", 4: "complex numbers", 101: "values of 4 bits"}
_RGB, _VOLUME_STACKS = 16, range(401, 631)  # a mode, and space groups
_IMOD_AT, _IMOD_STAMP, _IMOD_SIGNED = 152, 1146047817, 1


def open_mrc(path: str) -> StoredArray:
    if path.lower().endswith((".gz", ".bz2")):
        unpack = "gunzip" if path.lower().endswith(".gz") else "bunzip2"
        raise ConfigError(f"{path} cannot be read in parts. Unpack it first: {unpack} -k '{path}'")
    header, byte_order = _header(path)
    if (mode := int(header["mode"])) in _UNREAD:
        raise DataError(f"{path} holds {_UNREAD[mode]} (mode {mode}). Save it in mode 0, 1 or 2.")
    is_unsigned = mode == 0 and _has_unsigned_bytes(header, byte_order)
    shape = [int(header[key]) for key in ("nz", "ny", "nx")]
    order = [int(header[key]) for key in ("maps", "mapr", "mapc")]
    axes = "".join("XYZ"[axis - 1] for axis in order) if sorted(order) == [1, 2, 3] else "ZYX"
    if header["ispg"] == 0 and shape[0] == 1:
        shape, axes = shape[1:], axes[1:]
    with np.errstate(all="ignore"):
        sizes = [header["cella"][axis] / header[f"m{axis}"] for axis in axes.lower()]
    origin = (
        [header["origin"][axis] for axis in axes.lower()] if header["map"][:3] == b"MAP" else []
    )
    if header["ispg"] in _VOLUME_STACKS and header["mz"] > 0:
        shape[:1], axes = [shape[0] // int(header["mz"]), int(header["mz"])], f"T{axes}"
    if mode == _RGB:
        shape, axes = [*shape, 3], f"{axes}C"
    dtype = "u1" if is_unsigned else byte_order + _DTYPES[mode]
    is_stated = all(0 < size < math.inf for size in sizes)  # 0 is how the format says "unknown"
    return StoredArray(
        path,
        RawArray(path, header.nbytes + int(header["nsymbt"]), tuple(shape), dtype),
        axes,
        tuple(microns(float(size), "Å") for size in sizes) * is_stated,
        origin=tuple(microns(float(at), "Å") for at in origin) * any(origin),
        quirk="unsigned bytes" * is_unsigned,
    )


def _header(path: str) -> tuple[Any, str]:
    """Old files lack the map id, and have odd machine stamps. So the sizes tell the byte order."""
    layout = import_extra("mrcfile.dtypes", extra="volumes").HEADER_DTYPE
    with open(path, "rb") as file:
        content = file.read(layout.itemsize)
    readings = []
    for byte_order in "<>":
        header = np.frombuffer(content, layout.newbyteorder(byte_order), 1)[0]
        sizes = [int(header[key]) for key in ("nx", "ny", "nz")]
        if min(sizes) > 0 and header["nsymbt"] >= 0 and header["mode"] in (*_DTYPES, *_UNREAD):
            readings.append((math.prod(sizes), byte_order, header))
    if not readings:
        raise ValueError(f"its {os.path.getsize(path):,} bytes start with no MRC header")
    _, byte_order, header = min(readings, key=lambda reading: reading[0])
    return header, byte_order


def _has_unsigned_bytes(header: Any, byte_order: str) -> bool:
    """MRC2014's are signed. IMOD has a flag, and in other files the stated range shows it."""
    stamp, flags = np.frombuffer(header.tobytes(), f"{byte_order}i4", 2, _IMOD_AT).tolist()
    if stamp == _IMOD_STAMP:
        return not flags & _IMOD_SIGNED
    return bool(header["dmin"] >= 0 and 127 < header["dmax"] <= 255)
