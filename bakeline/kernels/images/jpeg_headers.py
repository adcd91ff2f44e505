"""Sorts JPEG files by their markers, without decoding them."""

import numpy as np

from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel

UNUSUAL, SOUND, PLAIN = range(3)
"""SOUND is 8-bit gray or YCbCr, and ends where it should. PLAIN also suits the decoder chips."""

_BASELINE, _PROGRESSIVE, _HUFFMAN_TABLES, _SCAN, _QUANTIZATION = 0xC0, 0xC2, 0xC4, 0xDA, 0xDB
_FIRST_RESTART, _START, _END, _EXIF, _ADOBE = 0xD0, 0xD8, 0xD9, 0xE1, 0xEE
_LEAST_SIDE, _MOST_SIDE = 48, 16384  # for the chips; a smaller image does not repay the trip


@cpu_kernel
def describe(data: np.ndarray, spans: np.ndarray, exif_matters: bool) -> np.ndarray:
    """Returns int64 [files, 3]: the sort, height and width of each data[start:stop]."""
    found = np.zeros((len(spans), 3), np.int64)
    for i in range(len(spans)):
        found[i, 0] = _sort(data[spans[i, 0] : spans[i, 1]], exif_matters, found[i, 1:])
    return found


@cpu_inline
def _number(file: np.ndarray, at: int) -> int:
    return np.int64(file[at]) << 8 | file[at + 1]


@cpu_kernel
def _sort(file: np.ndarray, exif_matters: bool, size: np.ndarray) -> int:
    if len(file) < 4 or _number(file, 0) != 0xFF00 | _START:
        return UNUSUAL
    if _number(file, len(file) - 2) != 0xFF00 | _END:
        return UNUSUAL
    at, channels, has_tables, is_plain = 2, 0, False, True
    while at + 4 <= len(file) and file[at] == 0xFF:
        marker, end = file[at + 1], at + 2 + _number(file, at + 2)
        if not at + 4 <= end <= len(file) or marker in (0xFF, 0, 1, _START, _END):
            break
        body = file[at + 4 : end]
        if marker == _SCAN and channels and len(body):
            is_plain &= has_tables and body[0] == channels and _count_markers(file[end:]) == 1
            fits = size.min() >= _LEAST_SIDE and size.max() <= _MOST_SIDE
            return PLAIN if is_plain and fits else SOUND
        if marker == _HUFFMAN_TABLES:
            has_tables = True
        elif marker == _QUANTIZATION:
            is_plain &= len(body) % 65 == 0  # 8-bit tables
        elif _BASELINE <= marker < _FIRST_RESTART:
            if channels or marker > _PROGRESSIVE or len(body) not in (9, 15) or body[0] != 8:
                break
            size[0], size[1], channels = _number(body, 1), _number(body, 3), len(body) // 3 - 2
            if not size.min() or body[5] != channels or body[6] == ord("R"):
                break
            is_plain &= marker == _BASELINE and _is_sampled_plainly(body)
        elif marker == _ADOBE:
            is_plain &= len(body) >= 12 and body[11] == 1  # any other transform is not YCbCr
        elif marker == _EXIF and exif_matters:
            break
        at = end
    return UNUSUAL


@cpu_inline
def _is_sampled_plainly(frame: np.ndarray) -> bool:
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
