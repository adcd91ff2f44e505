"""Decodes GIF, BMP and WebP files, to the pixels that TensorFlow gives."""

import contextlib
import io
import struct
from collections.abc import Iterator

import numpy as np
from PIL import GifImagePlugin, Image, WebPImagePlugin

from bakeline.data.codecs import pixels, refusals
from bakeline.errors import DataError

GIF, BMP, WEBP = b"GIF", b"BM", b"RIF"  # how the files start
BMP_BITS = (8, 24, 32)
BMP_UNCOMPRESSED = (0, 3)  # 3 only states the channels

_HEADER_BYTES = 32
_PALETTE_BYTES = 1024


def size(file: memoryview) -> tuple[int, int] | None:
    """The height and width that the header claims, or None for a file of another format."""
    head = _head(file)
    if head.startswith(GIF):
        width, height = struct.unpack_from("<HH", head, 6)
    elif head.startswith(BMP):
        width, height = map(abs, struct.unpack_from("<ii", head, 18))
    elif not head.startswith(WEBP):
        return None
    elif head[15:16] == b"X":  # extended
        width, height = (int.from_bytes(head[at : at + 3], "little") + 1 for at in (24, 27))
    elif head[15:16] == b"L":  # lossless
        height, width = (
            n % 2**14 + 1 for n in divmod(struct.unpack_from("<I", head, 21)[0], 2**14)
        )
    else:
        width, height = (n % 2**14 for n in struct.unpack_from("<HH", head, 26))
    return height, width


def picture(file: memoryview, channels: int, max_pixels: int) -> np.ndarray:
    """Returns uint8 [H, W, channels], which may be a view. An animation gives its first frame."""
    if (claimed := size(file)) is None:
        raise DataError(refusals.no_image() if len(file) else refusals.EMPTY)
    refusals.check_size(*claimed, max_pixels)
    if file[:2] == BMP:
        image = _bmp(file)
    elif file[:4] == b"GIF8":
        image = _gif(file, max_pixels)
    elif file[:4] == b"RIFF" and file[8:12] == b"WEBP" and len(file) > 12:
        with _as_data_error("WebP"):
            image = np.array(WebPImagePlugin.WebPImageFile(io.BytesIO(file)).convert("RGB"))
    else:
        raise DataError(refusals.no_image())
    if channels == 3:
        return image
    gray = (image * np.array(pixels.LUMA, np.float32)).sum(axis=2, keepdims=True)
    return np.rint(gray).astype(np.uint8)


def _head(file: memoryview) -> bytes:
    return bytes(file[:_HEADER_BYTES]).ljust(_HEADER_BYTES, b"\0")


@contextlib.contextmanager
def _as_data_error(file_format: str) -> Iterator[None]:
    """For Pillow's plugins, which are called directly to keep its own size limit out."""
    try:
        yield
    except (
        *(OSError, SyntaxError, ValueError, EOFError, IndexError),
        *(struct.error, Image.DecompressionBombError),
    ) as error:
        raise DataError(refusals.corrupt(file_format)) from error


def _gif(file: memoryview, max_pixels: int) -> np.ndarray:
    """It has the size of the largest frames, and is black where the first is clear or absent."""
    if not (frames := list(_gif_frames(file))):
        raise DataError(refusals.corrupt("GIF"))
    left, top, first_width, first_height = frames[0]
    width, height = (max(frame[side] for frame in frames) for side in (2, 3))
    refusals.check_size(height, width, max_pixels)  # A frame may exceed the header's size.
    refusals.check_size(top + first_height, left + first_width, max_pixels)
    with _as_data_error("GIF"):
        rgba = np.asarray(GifImagePlugin.GifImageFile(io.BytesIO(file)).convert("RGBA"))
    shown = np.s_[top : min(top + first_height, height), left : min(left + first_width, width)]
    image = np.zeros((height, width, 3), np.uint8)
    image[shown] = rgba[shown][..., :3] * (rgba[shown][..., 3:] > 0)
    return image


def _gif_frames(file: memoryview) -> Iterator[tuple[int, ...]]:
    """The left, top, width and height of each frame that is not cut off."""

    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    with contextlib.suppress(IndexError, struct.error):
        at = 13 + palette_bytes(file[10])
        while file[at] in b"!,":  # an extension, or a frame
            frame = struct.unpack_from("<4H", file, at + 1) if file[at] == ord(",") else None
            at += 11 + palette_bytes(file[at + 9]) if frame else 2
            while file[at]:  # Its data comes in blocks, each after its length.
                at += 1 + file[at]
            at += 1
            if frame:
                yield frame


def _bmp(file: memoryview) -> np.ndarray:
    """The rows are stored as they are: blue first, padded to 4 bytes, and mostly bottom up."""
    start, header_bytes, width, height, bits, compression = struct.unpack_from(
        "<10xiH2xii2xHH", _head(file)
    )
    if compression not in BMP_UNCOMPRESSED or bits not in BMP_BITS:
        raise DataError(refusals.RARE_BMP)
    row_bytes = width * bits // 8
    pitch = -(-row_bytes // 4) * 4
    if width <= 0 or not height or start < 0 or len(file) != start + pitch * abs(height):
        raise DataError(refusals.corrupt("BMP"))
    rows = np.frombuffer(file, np.uint8, offset=start).reshape(-1, pitch)[:, :row_bytes]
    image = rows.reshape(len(rows), width, -1)[:: -1 if height > 0 else 1]
    if bits == 8:
        palette = bytes(file[14 + header_bytes :][:_PALETTE_BYTES]).ljust(_PALETTE_BYTES, b"\0")
        image = np.frombuffer(palette, np.uint8).reshape(-1, 4)[image[..., 0]]
    return image[..., 2::-1]
