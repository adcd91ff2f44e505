"""Turns encoded images, labels and masks into pixels, without TensorFlow.

The bytes choose the codec. Pixels and refusals are those of the graph forms in data/tf/codecs.
Every failure is a DataError, and an image above the size limit is refused before it is allocated.

Gray is repeated, alpha is dropped, palettes and CMYK are converted, and an animation gives its
first frame. Lossless and 12-bit JPEGs are refused.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.codecs import jpeg, pixels, png, rare_formats, refusals
from bakeline.errors import DataError
from bakeline.kernels.images import exif
from bakeline.kernels.runtime import pinned

File = bytes | np.ndarray  # An array is contiguous uint8 [bytes].

JPEG, PNG = jpeg.SIGNATURE, png.SIGNATURE[:3]  # the first three bytes, which choose the codec
RAW_CHANNELS = (1, 2, 3, 4)


@dataclass(frozen=True)
class ImageOptions:
    """A reader's choices for all of its images."""

    max_pixels: int = refusals.MAX_PIXELS
    apply_exif_orientation: bool = False
    keep_16_bits: bool = False  # gives uint16; 8-bit files are stretched to its range
    dct_method: str = "INTEGER_ACCURATE"  # or "INTEGER_FAST", for JPEGs

    @property
    def dtype(self) -> np.dtype:
        return pixels.UINT16 if self.keep_16_bits else pixels.UINT8


DEFAULT_OPTIONS = ImageOptions()


def decode_image(file: File, options: ImageOptions, channels: int = 3) -> np.ndarray:
    """Returns contiguous [H, W, channels] of options.dtype. Animations give their first frame.

    Gray is repeated and alpha is dropped.

    Args:
        file: a JPEG, PNG, GIF, BMP or WebP file.
        options: the size limit and the options.
        channels: 1 or 3.
    """
    data, limit = _view(file), options.max_pixels
    signature = data[:3]
    if signature == PNG:
        image = png.picture(data, channels, limit)
    elif signature == JPEG:
        fast_dct = options.dct_method == "INTEGER_FAST"
        checks = refusals.limits_jpegs(limit, channels)
        image = jpeg.picture(data, channels, limit, fast_dct=fast_dct, checks_header=checks)
    else:
        image = rare_formats.picture(data, channels, limit)
    if options.apply_exif_orientation:
        image = pixels.upright(image, _orientation(data))
    return pixels.packed(image, channels, options.dtype)


def decode_labels(file: File, options: ImageOptions) -> np.ndarray:
    """Returns uint8 [H, W, 1], the ids in a PNG. It is turned by its own EXIF tag.

    Colours, and ids above 255, are errors.
    """
    data = _view(file)
    if data[: len(png.SIGNATURE)] != png.SIGNATURE or len(data) <= png.HEADER_BYTES:
        raise DataError(refusals.NO_LABELS)
    values = png.stored_values(data, options.max_pixels)
    if any((values[..., c] != values[..., 0]).any() for c in range(1, values.shape[2])):
        raise DataError(refusals.COLORED_LABELS)
    labels = values[..., :1]
    if labels.dtype != pixels.UINT8:
        if (most := labels.max()) > 255:
            raise DataError(" ".join(refusals.large_labels(str(most))))
        labels = labels.astype(np.uint8)
    if options.apply_exif_orientation:
        labels = pixels.upright(labels, _orientation(data))
    return pixels.packed(labels, 1, pixels.UINT8)


def decode_mask(file: File, options: ImageOptions) -> np.ndarray:
    """Returns uint8 [H, W] from a PNG or a JPEG: 1 where the stored value is above 0.

    That value is a palette's index, or the greatest of a pixel's colours. Alpha is ignored, and so
    are all options but the limit.
    """
    data = _view(file)
    if _is_png_mask(data):
        values = png.stored_values(data, options.max_pixels)
    else:  # The graph form reads it with the PNG op, which takes the fast DCT.
        values = jpeg.picture(data, 1, options.max_pixels, fast_dct=True)
    merged = values[..., 0]
    if values.shape[2] == 3:
        merged = merged | values[..., 1] | values[..., 2]
    mask = pinned.host_empty(merged.shape, pixels.UINT8)
    np.not_equal(merged, 0, out=mask.view(bool))
    return mask


def has_palette(file: File) -> bool:
    """Whether a file of any format is a PNG with a palette."""
    return png.has_palette(_view(file))


def raw_pixels(file: File, height: int, width: int, options: ImageOptions) -> np.ndarray | None:
    """Like decode_image, for bare uint8 [height, width, 1 to 4]. Another length gives None."""
    height, width = int(height), int(width)  # NumPy's integers could overflow.
    if min(height, width) <= 0 or len(file) not in (height * width * n for n in RAW_CHANNELS):
        return None
    refusals.check_size(height, width, options.max_pixels)
    image = np.frombuffer(file, np.uint8).reshape(height, width, -1)
    return pixels.copy(pixels.without_alpha(image), 3, options.dtype)


def header(file: File) -> tuple[tuple[int, int], int] | None:
    """Returns the stored height and width and the EXIF orientation, or None for no readable size.

    The orientation is 1 to 8. A missing or damaged tag gives 1.
    """
    data = _view(file)
    if data[:3] == JPEG:
        size = frame[:2] if (frame := jpeg.read_frame(data)) else None
    else:
        size = png.size(data) or rare_formats.size(data)
    return (size, _orientation(data)) if size and min(size) > 0 else None


def _view(file: Any) -> memoryview:
    """NumPy's stubs call an array a buffer only from Python 3.12 on."""
    return memoryview(file)


def _orientation(data: memoryview) -> int:
    return exif.orientation(np.frombuffer(data.toreadonly(), np.uint8))  # compiled once, not twice


def _is_png_mask(data: memoryview) -> bool:
    """Raises unless it is a PNG or a JPEG."""
    if data[:3] not in (PNG, JPEG):
        raise DataError(refusals.NO_MASK)
    return data[:3] == PNG
