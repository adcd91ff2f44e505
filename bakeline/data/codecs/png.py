"""Decodes PNGs with libpng, to the pixels that TensorFlow gives.

imagecodecs stops reading after the last row, and applies palettes and transparency. So the chunks
are checked here, and it is given only those that the result needs.
"""

import logging
import struct
import types
import zlib
from typing import Any

import imagecodecs
import numpy as np

from bakeline.data.codecs import pixels, refusals
from bakeline.errors import DataError
from bakeline.kernels.runtime import pinned

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER_BYTES = 33  # the signature, and the IHDR chunk with its checksum
DEPTH, COLOR_TYPE = 24, 25  # offsets
GRAY, PALETTE = 0, 3  # colour types

_CHANNELS = {GRAY: 1, 2: 3, PALETTE: 3, 4: 2, 6: 4}  # that libpng gives, by colour type
_START = SIGNATURE + b"\0\0\0\x0dIHDR"
_END = b"\0\0\0\0IEND\xaeB`\x82"
_HEADER, _CHUNK = struct.Struct(">16siiBB"), struct.Struct(">I4s")
_CORRUPT = refusals.corrupt("PNG")

_GRAY_WEIGHTS = (9797, 19234, 3737)  # libpng's form of pixels.LUMA, in 32768ths
_SRGB_GAMMA = 0.45455
_SRGB_PROFILE_BYTES = (3024, 3048, 3052, 3144, 60960, 60988)  # of those that libpng knows
_FEW_PIXELS = 64 * 64  # up to which a call costs less if imagecodecs allocates the result

# libpng warns of harmless things, such as every interlaced file. Other callers keep their warnings.
logging.getLogger("imagecodecs").addFilter(lambda record: record.pathname != __file__)


def _palette_to_gray() -> bytes:
    change = bytes(COLOR_TYPE) + bytes([PALETTE ^ GRAY]) + bytes(3)
    summed = change[12:]  # the chunk's type and data
    return change + (zlib.crc32(summed) ^ zlib.crc32(bytes(len(summed)))).to_bytes(4, "big")


PALETTE_TO_GRAY = _palette_to_gray()
"""XORed onto a header, it changes the colour type and mends the checksum, which is linear."""


def size(file: memoryview) -> tuple[int, int] | None:
    """The height and width that the header claims, or None if there is no PNG header."""
    start, width, height, _, _ = _header(file)
    return (height, width) if start == _START else None


def checked_header(file: memoryview, max_pixels: int) -> tuple[int, int, int, int]:
    """Returns the height, width, depth and colour type, unless they are invalid or too large."""
    start, width, height, depth, color_type = _header(file)
    refusals.check_size(height, width, max_pixels)
    if start != _START or height <= 0 or width <= 0 or color_type not in _CHANNELS:
        raise DataError(_CORRUPT if start.startswith(SIGNATURE) else refusals.no_image())
    return height, width, depth, color_type


def has_palette(file: memoryview) -> bool:
    start, _, _, _, color_type = _header(file)
    return color_type == PALETTE and start.startswith(SIGNATURE)


def samples(file: memoryview, max_pixels: int) -> np.ndarray:
    """Returns uint8 or uint16 [H, W, 1 to 4], with any alpha channel. A palette gives colours."""
    height, width, depth, color_type = checked_header(file, max_pixels)
    shape = (height, width, _CHANNELS[color_type])
    return _decode(file if _is_bare(file) else _essentials(file), shape, depth)


def picture(file: memoryview, channels: int, max_pixels: int) -> np.ndarray:
    """Returns uint8 or uint16 [H, W, 1 or 3], with at most so many channels, and without alpha."""
    image = samples(file, max_pixels)
    if (stored := image.shape[2]) % 2 == 0:
        image = pixels.without_alpha(image)
    return _gray(image, _gamma(file)) if channels == 1 and stored > 2 else image


def stored_values(file: memoryview, max_pixels: int) -> np.ndarray:
    """Like `picture`, but a palette gives its indices, and 1, 2 or 4 bits are not stretched."""
    if has_palette(file):
        file = _without_palette(file)
    values = picture(file, 3, max_pixels)
    if file[DEPTH] < 8:
        values //= 255 // ((1 << file[DEPTH]) - 1)
    return values


def _header(file: memoryview) -> tuple[bytes, int, int, int, int]:
    """The first 16 bytes, the width, height, depth and colour type. Missing bytes count as 0."""
    return _HEADER.unpack_from(file if len(file) >= _HEADER.size else bytes(file).ljust(32, b"\0"))


def _chunks(file: memoryview) -> list[tuple[bytes, int, int]]:
    """The name, start and stop of each after the header, up to IEND or one that is cut off."""
    chunks, start, name, last = [], HEADER_BYTES, b"", len(file) - 12
    while start <= last and name != b"IEND":
        length, name = _CHUNK.unpack_from(file, start)
        if start + length <= last:
            chunks.append((name, start, start + length + 12))
        start += length + 12
    return chunks


def _is_intact(chunk: memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:], "big")


def _is_bare(file: memoryview) -> bool:
    """Whether one IDAT and the end are all that follows the header, as in most small files."""
    length = len(file) - HEADER_BYTES - 24
    return (
        length > 0
        and _CHUNK.unpack_from(file, HEADER_BYTES) == (length, b"IDAT")
        and file[-12:] == _END
    )


def _essentials(file: memoryview) -> memoryview | bytes:
    """The file without its ancillary chunks, if it is whole. libpng checks what is left."""
    chunks = _chunks(file)
    if not chunks or chunks[-1][0] != b"IEND":
        raise DataError(_CORRUPT)
    if (end := file[chunks[-1][1] : chunks[-1][2]]) != _END and not _is_intact(end):
        raise DataError(_CORRUPT)
    kept, pixels_stop = [], 0
    for name, start, stop in chunks[:-1]:
        if name == b"IDAT":
            if pixels_stop in (0, start):  # Only the first run of them counts.
                kept.append((start, stop))
                pixels_stop = stop
        elif name == b"PLTE":
            kept.append((start, stop))
        elif not (name.isalpha() and name[:1].islower()):  # A capital marks a critical chunk.
            raise DataError(_CORRUPT)
    if len(kept) == len(chunks) - 1:
        return file
    return b"".join([file[:HEADER_BYTES], *(file[start:stop] for start, stop in kept), _END])


def _decode(file: Any, shape: tuple[int, int, int], depth: int) -> np.ndarray:
    try:
        if shape[0] * shape[1] <= _FEW_PIXELS:
            image = imagecodecs.png_decode(file)
            return image if shape[2] > 1 else image[..., None]
        image = pinned.host_empty(shape, pixels.UINT16 if depth == 16 else pixels.UINT8)
        # After an error, imagecodecs 2026.3 never lets go of its result. This one owns no memory.
        out = np.asarray(types.SimpleNamespace(__array_interface__=image.__array_interface__))
        imagecodecs.png_decode(file, out=out if shape[2] > 1 else out[..., 0])
    except (RuntimeError, ValueError) as error:
        raise DataError(_CORRUPT) from error
    return image


def _without_palette(file: memoryview) -> memoryview:
    """Indices are stored exactly as gray levels are, so only the header has to change."""
    start = next((start for name, start, _ in _chunks(file) if name == b"IDAT"), len(file))
    header = bytes(a ^ b for a, b in zip(file, PALETTE_TO_GRAY, strict=False))
    return memoryview(header + file[start:])


def _gamma(file: memoryview) -> float:
    """The exponent with which the file says that its values were encoded, or 1."""
    gamma = 1.0
    for name, start, stop in _chunks(file):
        if name in (b"PLTE", b"IDAT"):
            break
        if not _is_intact(file[start:stop]):
            continue
        data = bytes(file[start + 8 : stop - 4])
        if name == b"sRGB" or (name == b"iCCP" and _profile_bytes(data) in _SRGB_PROFILE_BYTES):
            return _SRGB_GAMMA
        if name == b"gAMA":
            gamma = int.from_bytes(data[:4], "big") / 100_000
    return gamma or 1.0


def _profile_bytes(data: bytes) -> int:
    """The length of the profile in an iCCP chunk's data, or 0. It follows a name and a method."""
    try:
        return int.from_bytes(
            zlib.decompressobj().decompress(data.partition(b"\0")[2][1:], 4), "big"
        )
    except zlib.error:
        return 0


def _gray(image: np.ndarray, gamma: float) -> np.ndarray:
    """Mixes [H, W, 3] as libpng does: in linear light, if the gamma is not near 1."""
    red, green, blue = colors = np.moveaxis(image, 2, 0)
    most, is_linear = np.iinfo(image.dtype).max, 0.95 <= gamma <= 1.05

    def powers(exponent: float) -> np.ndarray:
        return (most * (np.arange(most + 1) / most) ** exponent + 0.5).astype(image.dtype)

    linear = colors if is_linear else powers(1 / gamma)[colors]
    total = sum(c.astype(np.uint32) * w for c, w in zip(linear, _GRAY_WEIGHTS, strict=True))
    rounding = 0 if is_linear and most == 255 else 1 << 14
    gray = np.right_shift(total + rounding, 15).astype(image.dtype)
    if not is_linear:
        gray = np.where((red == green) & (red == blue), red, powers(gamma)[gray])
    return gray[..., None]
