"""Sorts JPEG files by their markers, without decoding them."""

import numpy as np

from bakeline.kernels.images import exif
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel

UNUSUAL, CPU_OK, HARDWARE_OK = range(3)
"""CPU_OK is 8-bit gray or YCbCr, and ends where it should. HARDWARE_OK also suits nvJPEG."""

_BASELINE, _PROGRESSIVE, _HUFFMAN_TABLES, _SCAN, _QUANTIZATION = 0xC0, 0xC2, 0xC4, 0xDA, 0xDB
_FIRST_RESTART, _START, _END, _ADOBE = 0xD0, 0xD8, 0xD9, 0xEE
_LEAST_SIDE, _MOST_SIDE = 48, 16384  # for the hardware decoder; a smaller image is quicker on a CPU


@cpu_kernel
def describe(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Returns int64 [files, 4]: the sort, height, width and EXIF orientation of data[start:stop].

    The size is as stored, and means nothing for an UNUSUAL file. The orientation is 1 to 8, for
    PNG and WebP files too.
    """
    found = np.zeros((len(spans), 4), np.int64)
    for i in range(len(spans)):
        file = data[spans[i, 0] : spans[i, 1]]
        found[i, 0], found[i, 3] = _sort(file, found[i, 1:3]), exif.orientation(file)
    return found


@cpu_inline
def _number(file: np.ndarray, at: int) -> int:
    return np.int64(file[at]) << 8 | file[at + 1]


@cpu_kernel
def _sort(file: np.ndarray, size: np.ndarray) -> int:
    if len(file) < 4 or _number(file, 0) != 0xFF00 | _START:
        return UNUSUAL
    if _number(file, len(file) - 2) != 0xFF00 | _END:
        return UNUSUAL
    at, channels, has_tables, suits_hardware = 2, 0, False, True
    while at + 4 <= len(file) and file[at] == 0xFF:
        marker, end = file[at + 1], at + 2 + _number(file, at + 2)
        if not at + 4 <= end <= len(file) or marker in (0xFF, 0, 1, _START, _END):
            break
        body = file[at + 4 : end]
        if marker == _SCAN and channels and len(body):
            suits_hardware &= has_tables and body[0] == channels and _count_markers(file[end:]) == 1
            fits = size.min() >= _LEAST_SIDE and size.max() <= _MOST_SIDE
            return HARDWARE_OK if suits_hardware and fits else CPU_OK
        if marker == _HUFFMAN_TABLES:
            has_tables = True
        elif marker == _QUANTIZATION:
            suits_hardware &= len(body) % 65 == 0  # 8-bit tables
        elif _BASELINE <= marker < _FIRST_RESTART:
            if channels or marker > _PROGRESSIVE or len(body) not in (9, 15) or body[0] != 8:
                break
            size[0], size[1], channels = _number(body, 1), _number(body, 3), len(body) // 3 - 2
            if not size.min() or body[5] != channels or body[6] == ord("R"):
                break
            suits_hardware &= marker == _BASELINE and _has_usual_sampling(body)
        elif marker == _ADOBE:
            suits_hardware &= len(body) >= 12 and body[11] == 1  # any other transform is not YCbCr
        at = end
    return UNUSUAL


@cpu_inline
def _has_usual_sampling(frame: np.ndarray) -> bool:
    """Gray, 4:4:4, 4:2:2 or 4:2:0."""
    if len(frame) == 9:
        return frame[7] == 0x11
    return frame[7] in (0x11, 0x21, 0x22) and frame[10] == frame[13] == 0x11


@cpu_kernel
def _count_markers(scan: np.ndarray) -> int:
    """Restarts aside. A second one means a further scan, or damage."""
    count, after = np.int32(0), scan[1:]
    for i in range(len(after)):
        is_marker = (scan[i] == 0xFF) & (after[i] != 0) & (after[i] & 0xF8 != _FIRST_RESTART)
        count = np.int32(count + is_marker)
    return count  # type: ignore[return-value]
