"""Decodes JPEGs with libjpeg-turbo, to the pixels that TensorFlow gives."""

import contextlib
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import imagecodecs
import numpy as np
import simplejpeg

from bakeline.data.codecs import pixels, refusals
from bakeline.errors import DataError
from bakeline.kernels.runtime import pinned

SIGNATURE = b"\xff\xd8\xff"

_LOSSY_FRAMES, _LOSSLESS_FRAMES = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA), (0xC3, 0xCB, 0xF7)
_END, _SCAN, _ADOBE = 0xD9, 0xDA, 0xEE
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")  # Restart markers belong to their scan.
_FRAME = struct.Struct(">4xBHHB")
_COLOR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}  # by the number of channels
_CORRUPT_HEADER = refusals.corrupt("JPEG header")


class Frame(NamedTuple):
    height: int
    width: int
    components: int
    rare_kind: str  # "lossless" or "12-bit", which cannot be decoded; or ""


def read_frame(file: memoryview) -> Frame | None:
    """The frame header, if there is one before the pixels."""
    for marker, start, stop in _segments(file):
        if marker == _SCAN:
            break
        if marker in _LOSSY_FRAMES + _LOSSLESS_FRAMES and len(file[start:stop]) >= _FRAME.size:
            bits, height, width, components = _FRAME.unpack_from(file, start)
            kind = "lossless" if marker in _LOSSLESS_FRAMES else "12-bit" if bits == 12 else ""
            return Frame(height, width, components, kind)
    return None


def checked_frame(file: memoryview, max_pixels: int, *, checks_header: bool = True) -> Frame:
    """Refuses what the frame header shows to be undecodable or too large.

    checks_header says whether the graph form reads the header in an op of its own. If it does not,
    a bad header gets the message for any bad JPEG.
    """
    frame = read_frame(file)
    if frame and frame.rare_kind:
        raise DataError(refusals.rare_jpeg(frame.rare_kind))
    if not frame or not frame.height * frame.width or frame.components not in _COLOR_SPACES:
        raise DataError(_CORRUPT_HEADER if checks_header else refusals.CORRUPT_JPEG)
    has_too_many_values = frame.height * frame.width * frame.components >= refusals.JPEG_VALUES
    if checks_header or not has_too_many_values:
        refusals.check_size(frame.height, frame.width, max_pixels)
    if has_too_many_values:
        raise DataError(refusals.CORRUPT_JPEG)
    return frame


def picture(
    file: memoryview, channels: int, max_pixels: int, *, fast_dct: bool, checks_header: bool = True
) -> np.ndarray:
    """Returns uint8 [H, W, channels]. See `checked_frame` for checks_header."""
    frame = checked_frame(file, max_pixels, checks_header=checks_header)
    is_cmyk = frame.components == 4 and channels == 3
    image = pinned.host_empty((frame.height, frame.width, 4 if is_cmyk else channels), pixels.UINT8)
    try:
        if frame.components == 4 and not is_cmyk:  # simplejpeg would, by a formula of its own
            raise ValueError("libjpeg does not convert CMYK to gray")
        _decode(file, image, fast_dct)
    except (RuntimeError, ValueError) as error:
        blames_header = checks_header and not _has_readable_header(file)
        raise DataError(_CORRUPT_HEADER if blames_header else refusals.CORRUPT_JPEG) from error
    return _from_cmyk(file, image) if is_cmyk else image


def _segments(file: memoryview) -> Iterator[tuple[int, int, int]]:
    """Each one's marker, start and stop. Like libjpeg, it skips whatever lies between them."""
    stop = 2
    while found := _MARKER.search(file, stop):
        marker, start = file[found.start() + 1], found.start()
        stop = start + 2 + max(int.from_bytes(file[start + 2 : start + 4], "big"), 2)
        yield marker, start, stop
        if marker == _END:
            return


def _without_gaps(file: memoryview) -> bytes:
    """Drops stray bytes from the header, at which simplejpeg stops even if it is not strict."""
    parts = [file[:2]]
    for marker, start, stop in _segments(file):
        parts.append(file[start : None if marker == _SCAN else stop])
        if marker == _SCAN:
            break
    return b"".join(parts)


def _decode(file: memoryview, out: np.ndarray, fast_dct: bool) -> None:
    """imagecodecs reads what simplejpeg refuses: files with a warning or a rare subsampling."""
    space = _COLOR_SPACES[out.shape[2]]
    with contextlib.suppress(ValueError):
        simplejpeg.decode_jpeg(file, space, fastdct=fast_dct, buffer=out)
        return
    if not any(marker == _END for marker, _, _ in _segments(file)):
        raise ValueError("the file is cut off")  # which to libjpeg is only a warning
    decoded = imagecodecs.jpeg8_decode(bytes(file), outcolorspace=space)
    if fast_dct:  # which imagecodecs lacks
        with contextlib.suppress(ValueError):
            decoded = simplejpeg.decode_jpeg(_without_gaps(file), space, fastdct=True, strict=False)
    out[...] = decoded.reshape(out.shape)


def _has_readable_header(file: memoryview) -> bool:
    try:
        simplejpeg.decode_jpeg_header(file, strict=False)
    except (KeyError, ValueError):
        return False
    return any(marker == _SCAN and stop <= len(file) for marker, _, stop in _segments(file))


def _from_cmyk(file: memoryview, image: np.ndarray) -> np.ndarray:
    """Files with Adobe's marker store the light that each ink leaves, and others the ink."""
    is_adobe = any(
        m == _ADOBE and file[at + 4 : at + 9] == b"Adobe" for m, at, _ in _segments(file)
    )
    light = (image if is_adobe else ~image).astype(np.uint16)
    return (light[..., :3] * light[..., 3:] // 255).astype(np.uint8)
