"""Reads and writes NIfTI-1 and NIfTI-2, as nifti1.h describes them. Nibabel handles the header.

The slope and intercept are applied, which gives float32, and labels that they moved off a whole
number are put back. The fourth axis is time if the header has a time unit or a time step.
"""

import gzip
import math
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.volumes import scratch
from bakeline.data.volumes.orientation import AS_STORED, Orientation
from bakeline.data.volumes.raw_files import RawArray
from bakeline.data.volumes.stored import Packed, StoredArray
from bakeline.errors import DataError, import_extra

SUFFIXES = (".nii", ".nii.gz")

_MICRONS = {1: 1e6, 2: 1e3, 3: 1.0}  # by the code of the spatial unit
_MILLIMETRES, _SPACE_BITS, _TIME_BITS = 2, 0x07, 0x38
_TIME_SERIES, _VECTOR, _LABEL = 2001, 1007, 1002  # intent codes
_SPATIAL_FIELDS = (
    *("qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d"),
    *("qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z"),
)
_BLOCK_BYTES, _LONGEST_HEADER = 1 << 20, 540


@dataclass(frozen=True, eq=False)
class Space:
    """Where a file's first three axes lie in the scanner."""

    affine: np.ndarray | None  # in the file's unit. None if it states no orientation
    unit: float | None  # in microns. Programs take an unstated one for millimetres
    fields: dict[str, Any]  # of the header, as JSON values, which `header_for` takes

    def orientation(self) -> Orientation:
        """That which brings the axes nearest to right, anterior and superior."""
        if self.affine is None:
            return AS_STORED
        ours, signs = _nibabel().io_orientation(self.affine).T
        order = ours.argsort()
        return Orientation(tuple(order.tolist()), tuple((signs[order] < 0).tolist()))

    def __str__(self) -> str:
        assert self.affine is not None
        sides, first = np.linalg.norm(self.affine[:3, :3], axis=0), self.affine[:3, 3]
        return (
            f"the orientation {''.join(_nibabel().aff2axcodes(self.affine))}, the spacing "
            f"{sides.round(4).tolist()} and the origin {first.round(4).tolist()}"
        )


class _Scaled:
    def __init__(self, raw: RawArray, slope: float, inter: float) -> None:
        self._raw, self._slope, self._inter = raw, slope, inter
        self.shape, self.dtype = raw.shape, np.dtype(np.float32)

    def __getitem__(self, region: Any) -> np.ndarray:
        return _scaled(self._raw[region], self._slope, self._inter)


def open_nifti(path: str) -> StoredArray:
    (header, is_packed), whole_path = _header(path), os.path.abspath(path)
    shape, stored = header.get_data_shape(), header.get_data_dtype()
    offset = max(header.get_data_offset(), header.single_vox_offset)
    slope, inter = header.get_slope_inter()
    slope, inter = (1.0, 0.0) if slope is None else (slope, inter)
    is_scaled = (slope, inter) != (1, 0)
    dtype = np.dtype(np.float32) if is_scaled else stored

    def decode() -> np.ndarray:
        values = scratch.zeros(shape[::-1], dtype)
        flat, done, left = values.reshape(-1), 0, b""
        for block in _gunzipped(whole_path, offset):  # to the end, where the checksum is
            left += block
            part = np.frombuffer(left, stored, min(len(left) // stored.itemsize, len(flat) - done))
            flat[done : done + len(part)] = _scaled(part, slope, inter) if is_scaled else part
            done += len(part)
            left = left[part.nbytes :] if done < len(flat) else b""
        if done < len(flat):
            raise EOFError(f"it holds {done:,} of {len(flat):,} values")
        return values.T

    data: Any = Packed(shape, dtype, decode)
    if not is_packed:
        data = RawArray(path, offset, shape, stored, "F")
        data = _Scaled(data, slope, inter) if is_scaled else data
    space, sides = _space(header, path), np.array(header.get_zooms()[:3], float)
    if space.affine is not None:  # which is what viewers go by, if the two disagree
        lengths = np.linalg.norm(space.affine[:3, : len(sides)], axis=0)
        sides = sides if np.allclose(sides, lengths, 1e-4, 0) else lengths
    return StoredArray(
        path,
        data,
        _axes(header),
        tuple((sides * (space.unit or _MICRONS[_MILLIMETRES])).tolist()),
        "" if space.unit else ", which has no unit: millimetres are assumed",
        space=space,
        rounding=0.501 * abs(slope) if stored.kind in "iu" and abs(slope) < 0.99 else 0,
    )


def header_for(
    fields: dict[str, Any] | None,
    to_source: np.ndarray,
    voxel_size: Sequence[float],
    shape: Sequence[int],
    dtype: Any,
) -> bytes:
    """All that precedes the values of [X, Y, Z] labels, or of [X, Y, Z, C] numbers.

    fields are the source's, and to_source [4, 4] takes a new voxel's indices to those there.
    Without fields, the axes are the scanner's, and voxel_size, in microns, is the source's.
    """
    nibabel = _nibabel()
    header = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_dtype(dtype)
    header.set_data_shape((*shape[:3], 1, shape[3]) if shape[3:] else shape)
    header["intent_code"] = _VECTOR if shape[3:] else _LABEL
    if fields is None:
        affine = np.diag([*np.divide(voxel_size, _MICRONS[_MILLIMETRES]), 1])
        header.set_qform(affine, "aligned")
        header.set_sform(affine, "aligned")
        header["xyzt_units"] = _MILLIMETRES
    for name, value in (fields or {}).items():
        header[name] = [*value, 1, 1, 1, 1] if name == "pixdim" else value
    if not np.array_equal(to_source, np.eye(4)):
        qform, sform = header.get_qform() @ to_source, header.get_sform() @ to_source
        header.set_qform(qform, int(header["qform_code"]))
        header.set_sform(sform, int(header["sform_code"]))
    header.set_data_offset(header.single_vox_offset)
    return header.binaryblock.ljust(header.single_vox_offset, b"\0")


def _nibabel() -> Any:
    return import_extra("nibabel", extra="volumes")


def _header(path: str) -> tuple[Any, bool]:
    """Also whether the file is gzipped. nibabel.load takes four times as long, for every case."""
    with open(path, "rb") as file:
        is_packed = file.peek(2).startswith(b"\x1f\x8b")
        content = (gzip.GzipFile(fileobj=file) if is_packed else file).read(_LONGEST_HEADER)
    for kind in (_nibabel().Nifti1Header, _nibabel().Nifti2Header):
        if kind.may_contain_header(content):
            return kind(content[: kind.sizeof_hdr]), is_packed
    raise ValueError("it starts with no NIfTI header")


def _scaled(values: np.ndarray, slope: float, inter: float) -> np.ndarray:
    return (values * np.float64(slope) + inter).astype(np.float32)


def _gunzipped(path: str, skipped: int) -> Iterator[bytes]:
    """The gzip module takes the GIL for every few kilobytes."""
    with open(path, "rb") as file:
        stream, packed = zlib.decompressobj(zlib.MAX_WBITS | 16), b""
        while packed := packed or file.read(_BLOCK_BYTES):
            if stream.eof:  # Further members may follow, or zeros.
                if not (packed := packed.lstrip(b"\0")):
                    continue
                stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
            block = stream.decompress(packed, 4 * _BLOCK_BYTES)
            packed = stream.unused_data if stream.eof else stream.unconsumed_tail
            yield block[skipped:]
            skipped = max(skipped - len(block), 0)
        if not stream.eof:
            raise EOFError("it ends before its checksum")


def _space(header: Any, path: str) -> Space:
    affine = header.get_best_affine() if header["sform_code"] or header["qform_code"] else None
    if affine is not None and not 0 < abs(np.linalg.det(affine)) < math.inf:
        if header["dim"][0] > 2:
            raise DataError(
                f"{path} has the affine {affine[:3].tolist()}, which places no volume. Save it "
                "with its true one, or with sform_code and qform_code at 0."
            )
        affine = None
    unit = int(header["xyzt_units"]) & _SPACE_BITS
    fields = {name: header[name].tolist() for name in _SPATIAL_FIELDS}
    fields |= {"pixdim": header["pixdim"][:4].tolist(), "xyzt_units": unit}
    return Space(affine, _MICRONS.get(unit), fields)


def _axes(header: Any) -> str:
    """The fourth is time. Some programs keep channels there, and then state no time step."""
    rank, step = len(header.get_data_shape()), header["pixdim"][4]
    is_timed = int(header["xyzt_units"]) & _TIME_BITS or header["intent_code"] == _TIME_SERIES
    return "XYZC" if rank == 4 and step in (0, 1) and not is_timed else "XYZTCUV"[:rank]
