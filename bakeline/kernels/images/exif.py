"""Reads the EXIF orientation of a JPEG, PNG or WebP file, which may be damaged in any way."""

import numpy as np

from bakeline.kernels.runtime.threads import cpu_quick

PREFIX = b"Exif\0\0"
ORIENTATION_TAG = 0x0112
LONG = 4  # TIFF's 4-byte type, which some programs write in place of the 2-byte one


def _code(text: bytes) -> int:
    return int.from_bytes(text, "big")


_JPEG, _PNG, _WEBP = map(_code, (b"\xff\xd8\xff", b"\x89PN", b"RIF"))
_PREFIX, _LITTLE_ENDIAN, _BIG_ENDIAN = map(_code, (PREFIX, b"II", b"MM"))
_PNG_EXIF, _PNG_END, _WEBP_EXIF = map(_code, (b"eXIf", b"IEND", b"EXIF"))
_JPEG_EXIF, _JPEG_SCAN, _JPEG_PADDING = 0xFFE1, 0xFFDA, 0xFFFF


@cpu_quick
def orientation(file: np.ndarray) -> int:
    """Returns 1 to 8 for a file's uint8 bytes. A missing or damaged tag gives 1."""
    start = _find_block(file)
    if _number(file, start, 6, False) == _PREFIX:
        start += 6
    order = _number(file, start, 2, False)
    if order != _LITTLE_ENDIAN and order != _BIG_ENDIAN:
        return 1
    little = order == _LITTLE_ENDIAN
    table = start + _number(file, start + 4, 4, little)
    for entry in range(table + 2, table + 2 + 12 * _number(file, table, 2, little), 12):
        if _number(file, entry, 2, little) == ORIENTATION_TAG:
            is_long = _number(file, entry + 2, 2, little) == LONG
            value = _number(file, entry + 8, 4 if is_long else 2, little)
            if 1 <= value <= 8:
                return value
    return 1


@cpu_quick
def _number(file: np.ndarray, at: int, size: int, little: bool) -> int:
    """Bytes beyond the file's end count as 0."""
    value = 0
    for i in range(min(size, len(file) - at)):
        value |= int(file[at + i]) << 8 * (i if little else size - 1 - i)
    return value


@cpu_quick
def _find_block(file: np.ndarray) -> int:
    """The offset of the EXIF data, or the file's length."""
    signature = _number(file, 0, 3, False)
    if signature == _JPEG:
        at = 2
        while at < len(file) and file[at] == 0xFF:
            marker = _number(file, at, 2, False)
            if marker == _JPEG_EXIF and _number(file, at + 4, 6, False) == _PREFIX:
                return at + 4
            if marker == _JPEG_SCAN:
                break
            at += 1 if marker == _JPEG_PADDING else 2 + _number(file, at + 2, 2, False)
    elif signature == _PNG:
        at = 8
        while at < len(file) and _number(file, at + 4, 4, False) != _PNG_END:
            if _number(file, at + 4, 4, False) == _PNG_EXIF:
                return at + 8
            at += 12 + _number(file, at, 4, False)
    elif signature == _WEBP:
        at = 12
        while at < len(file):
            if _number(file, at, 4, False) == _WEBP_EXIF:
                return at + 8
            size = _number(file, at + 4, 4, True)
            at += 8 + size + size % 2
    return len(file)
