"""Decodes many plain PNGs in compiled calls, with libdeflate. png.py has the rest, and all errors.

Plain means 8 bits, not interlaced, not turned by a tag, and whole.
"""

import contextlib
import ctypes
import functools
import importlib

import numba
import numpy as np

from bakeline.data.codecs import images, png
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core.record_issues import RecordIssues
from bakeline.errors import DataError
from bakeline.kernels.runtime import packed, pinned, threads
from bakeline.kernels.runtime.commands import call_c, memmove
from bakeline.kernels.runtime.packed import Packed, pointer
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel

RGB, VALUES, MASK = range(3)  # what to make: colours; the stored byte; whether that is above 0

_START = np.frombuffer(png.SIGNATURE + b"\0\0\0\x0dIHDR", np.uint8)
_DATA, _END, _PALETTE, _EXIF = (
    int.from_bytes(n, "big") for n in (b"IDAT", b"IEND", b"PLTE", b"eXIf")
)
_SAMPLES = np.array([1, 0, 3, 1, 2, 0, 4])  # by colour type
_HEADER_BYTES, _GRAY, _INDEXED = png.HEADER_BYTES, png.GRAY, png.PALETTE
_WORK_FOR_A_FILE = 1 << 12  # as much as so many pixels
_UINT8 = np.dtype(np.uint8)


@functools.cache
def _functions() -> np.ndarray | None:
    """Of the libdeflate that imagecodecs links. None where a system does not show them."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        library = ctypes.CDLL(importlib.import_module("imagecodecs._deflate").__file__)
        names = ("alloc_decompressor", "free_decompressor", "zlib_decompress", "crc32")
        found = [getattr(library, f"libdeflate_{name}") for name in names]
        return np.array([ctypes.cast(f, ctypes.c_void_p).value for f in found], np.int64)
    return None


def plain_sizes(
    data: np.ndarray, spans: np.ndarray, kind: int, options: ImageOptions
) -> np.ndarray:
    """int64 [files, 2]: each one's height and width, or zeros if it is not plain."""
    has_pngs = len(spans) and (data.take(spans[:, 0], mode="clip") == _START[0]).any()
    if not has_pngs or _functions() is None or (options.keep_16_bits and kind == RGB):
        return np.zeros((len(spans), 2), np.int64)
    return _plain_sizes(data, spans, kind, options.max_pixels)


def decode(data: np.ndarray, spans: np.ndarray, sizes: np.ndarray, kind: int) -> Packed | None:
    """uint8 [H, W, channels] of plain files, in one buffer. None if one proves to be damaged."""
    result = _empty(np.insert(sizes, 2, 3 if kind == RGB else 1, axis=1))
    return result if _decode_into(data, spans, result, kind).all() else None


class LazyMasks(Packed):
    """uint8 [N, H, W] for each example, of which only the planes that are asked for are decoded."""

    __slots__ = ("_data", "_firsts", "_is_decoded", "_options", "_planes", "_spans")
    _data: np.ndarray
    _spans: np.ndarray  # of each file
    _planes: Packed  # of each file
    _is_decoded: np.ndarray
    _firsts: np.ndarray  # each example's first file
    _options: ImageOptions

    @classmethod
    def of(
        cls, data: np.ndarray, spans: np.ndarray, shapes: np.ndarray, options: ImageOptions
    ) -> "LazyMasks | None":
        """spans has all files in turn, and shapes their number and the size that none would have.

        None unless all are plain, and those of one example have one size.
        """
        sizes, counts = plain_sizes(data, spans, MASK, options), shapes[:, 0]
        firsts = counts.cumsum() - counts
        shapes[counts > 0, 1:] = sizes[firsts[counts > 0]]
        if not (len(spans) and sizes.all() and (sizes == shapes[:, 1:].repeat(counts, 0)).all()):
            return None
        planes = _empty(sizes)
        addresses = planes.addresses.take(firsts, mode="clip")
        masks = cls(addresses, shapes, _UINT8, None, planes.owners)
        masks._data, masks._spans, masks._options = data, spans, options
        masks._planes, masks._firsts, masks._is_decoded = planes, firsts, np.zeros(len(spans), bool)
        return masks

    def decode(self, numbers: np.ndarray, counts: np.ndarray, issues: RecordIssues) -> None:
        """The first so many of each example's row of numbers."""
        owners, places = np.nonzero(np.arange(numbers.shape[1]) < counts[:, None])
        files = self._firsts[owners] + numbers[owners, places]
        is_new = ~self._is_decoded[files]
        owners, files = owners[is_new], files[is_new]
        self._is_decoded[files] = True
        worked = _decode_into(self._data, self._spans[files], self._planes.take(files), MASK)
        for owner, file in zip(owners[~worked].tolist(), files[~worked].tolist(), strict=True):
            try:
                stored = self._data[slice(*self._spans[file])]
                self._planes[file][...] = images.decode_mask(stored, self._options)
            except DataError as error:
                issues.errors.setdefault(owner, str(error))

    def decode_all(self, issues: RecordIssues) -> None:
        counts = self.shapes[:, 0]
        self.decode(np.tile(np.arange(counts.max()), (len(counts), 1)), counts, issues)


def _empty(shapes: np.ndarray) -> Packed:
    ends = (sizes := shapes.prod(axis=1)).cumsum()
    return packed.of_buffer(
        pinned.host_empty((int(ends[-1]),), _UINT8), ends - sizes, shapes, _UINT8
    )


def _decode_into(data: np.ndarray, spans: np.ndarray, targets: Packed, kind: int) -> np.ndarray:
    """Returns whether each has worked."""
    worked, work = (
        np.zeros(len(spans), bool),
        int(targets.sizes.sum()) + _WORK_FOR_A_FILE * len(spans),
    )
    tables = np.ascontiguousarray(spans), np.ascontiguousarray(targets.addresses)
    threads.split(_decode, len(spans), data, *tables, kind, _functions(), worked, elements=work)
    return worked


@cpu_inline
def _number(file: np.ndarray, at: int) -> int:
    high = np.int64(file[at]) << 24 | np.int64(file[at + 1]) << 16
    return high | np.int64(file[at + 2]) << 8 | file[at + 3]


@cpu_kernel
def _plain_sizes(data: np.ndarray, spans: np.ndarray, kind: int, most_pixels: int) -> np.ndarray:
    sizes = np.zeros((len(spans), 2), np.int64)
    for i in range(len(spans)):
        file = data[spans[i, 0] : spans[i, 1]]
        if _is_plain(file, kind):
            height, width = _number(file, 20), _number(file, 16)
            if max(height, width) < 1 << 19 and 0 < height * width <= most_pixels:
                sizes[i, 0], sizes[i, 1] = height, width
    return sizes


@cpu_kernel
def _is_plain(file: np.ndarray, kind: int) -> bool:
    if len(file) < _HEADER_BYTES:
        return False
    for at in range(len(_START)):
        if file[at] != _START[at]:
            return False
    color = file[25]
    is_wanted = color != _INDEXED if kind == RGB else color in (_GRAY, _INDEXED)
    if not (is_wanted and color <= 6 and _SAMPLES[color] and file[24] == 8):
        return False
    at, runs, last = _HEADER_BYTES, 0, 0
    while at + 12 <= len(file) and last != _END:
        name = _number(file, at + 4)
        is_known = name in (_DATA, _END) or (name == _PALETTE and color == _INDEXED)
        if name == _EXIF or not (is_known or _is_ancillary(file[at + 4 : at + 8])):
            return False
        runs += name == _DATA and last != _DATA
        at, last = at + 12 + _number(file, at), name
    return last == _END and runs == 1 and at <= len(file) and not file[26] | file[27] | file[28]


@cpu_inline
def _is_ancillary(name: np.ndarray) -> bool:
    letters = 0
    for letter in name:
        letters += 97 <= letter | 32 <= 122
    return letters == 4 and name[0] >= 97


@cpu_kernel
def _decode(
    start: int,
    stop: int,
    data: np.ndarray,
    spans: np.ndarray,
    targets: np.ndarray,
    kind: int,
    functions: np.ndarray,
    worked: np.ndarray,
) -> None:
    inflater = call_c(functions[0], (0,))
    for i in range(start, stop if inflater else start):
        file = data[spans[i, 0] : spans[i, 1]]
        height, width, samples = _number(file, 20), _number(file, 16), _SAMPLES[file[25]]
        stream, rows = (
            np.empty(len(file), np.uint8),
            np.empty((height, 1 + width * samples), np.uint8),
        )
        length = _gather(file, stream, functions[3])
        if length > 0 and _inflate(stream[:length], rows, functions[2], inflater):
            channels = 3 if kind == RGB else 1
            target = numba.carray(pointer(targets[i]), (height, width * channels), np.uint8)
            worked[i] = _unfilter(rows, samples, target, kind)
    call_c(functions[1], (inflater,))


@cpu_kernel
def _gather(file: np.ndarray, stream: np.ndarray, crc: int) -> int:
    """Joins the chunks of pixels. Returns their length, or 0 if a checksum is wrong."""
    at, length, name, address = 8, 0, 0, np.int64(file.ctypes.data)
    while name != _END:
        size, name = _number(file, at), _number(file, at + 4)
        if np.uint32(call_c(crc, (0, address + at + 4, size + 4))) != _number(file, at + 8 + size):
            return 0
        if name == _DATA:
            memmove(np.int64(stream.ctypes.data) + length, address + at + 8, size)
            length += size
        at += 12 + size
    return length


@cpu_kernel
def _inflate(stream: np.ndarray, rows: np.ndarray, decompress: int, inflater: int) -> bool:
    """Returns whether it has filled rows."""
    places = np.int64(stream.ctypes.data), len(stream), np.int64(rows.ctypes.data), rows.size
    return not np.int32(call_c(decompress, (inflater, *places, 0)))


@cpu_kernel
def _unfilter(rows: np.ndarray, step: int, target: np.ndarray, kind: int) -> bool:
    """Undoes the filters of the PNG specification's section 9 in place, and writes the pixels."""
    above = np.zeros(rows.shape[1] - 1, np.uint8)
    for y in range(len(rows)):
        method, row, out = rows[y, 0], rows[y, 1:], target[y]
        if method > 4:
            return False
        if method == 2:
            for x in range(len(row)):
                row[x] += above[x]
        elif method and step == 3:
            _predict_rgb(row, above, method)
        elif method:
            for first in range(step):
                left = corner = np.int32(0)
                for x in range(np.uint64(first), np.uint64(len(row)), np.uint64(step)):
                    left, corner = _predicted(row, above, x, method, left, corner)
        if kind == MASK:
            for x in range(len(row)):
                out[x] = row[x] > 0
        elif len(out) == len(row):
            memmove(np.int64(out.ctypes.data), np.int64(row.ctypes.data), len(row))
        else:
            for x in range(len(out) // 3):
                for channel in range(3):
                    out[3 * x + channel] = row[step * x + channel * (step > 2)]
        above = row
    return True


@cpu_kernel
def _predict_rgb(row: np.ndarray, above: np.ndarray, method: int) -> None:
    """Each value waits for its left neighbour, so the three channels share a loop."""
    r = g = b = r0 = g0 = b0 = np.int32(0)
    for x in range(np.uint64(0), np.uint64(len(row)), np.uint64(3)):
        r, r0 = _predicted(row, above, x, method, r, r0)
        g, g0 = _predicted(row, above, x + np.uint64(1), method, g, g0)
        b, b0 = _predicted(row, above, x + np.uint64(2), method, b, b0)


@cpu_inline
def _predicted(
    row: np.ndarray, above: np.ndarray, x: np.uint64, method: int, left: np.int32, corner: np.int32
) -> tuple[np.int32, np.int32]:
    """Restores row[x]. Returns it and the value above it."""
    up, guess = np.int32(above[x]), left
    if method == 3:
        guess = np.int32((left + up) >> 1)
    elif method == 4:  # Paeth's choice, in a form without branches
        low, high, threshold = min(left, up), max(left, up), 3 * corner - (left + up)
        guess = high if threshold <= low else low if high <= threshold else corner
    row[x] = value = np.int32((row[x] + guess) & 255)
    return value, up
