"""The size limits on images, and the words with which the native and graph decoders refuse one."""

from typing import Any

from bakeline.errors import DataError

MAX_PIXELS = 2**28  # 16,384 x 16,384
JPEG_VALUES = 2**29  # TensorFlow's decoder refuses this many values or more, before it allocates

EMPTY = (
    "The image is empty: image/encoded is missing or has 0 bytes. Write the records again, with "
    "the images included."
)
CORRUPT_JPEG = (
    f"The JPEG is corrupt or cut off, or claims more than the {JPEG_VALUES // 3:,} pixels that "
    "can be decoded. Write the record again, with a whole or smaller image"
)
RARE_BMP = "The BMP is compressed, or has neither 8, 24 nor 32 bits a pixel. Save it as PNG."
NO_MASK = "A value of image/object/mask is empty or no PNG file. Store one PNG for each box."
NO_LABELS = "The labels are no PNG file. Store class ids in a gray or palette PNG."
COLORED_LABELS = "The labels are colours, not class ids. Store the ids in a gray or palette PNG."


def no_image(*, reads_webp: bool = True) -> str:
    return (
        f"The image is no JPEG, PNG, GIF{', WebP' if reads_webp else ''} or BMP file"
        f"{'' if reads_webp else ' (WebP needs a newer TensorFlow)'}. Store the bytes as they "
        "are on disk. Bare uint8 pixels need image/format raw, image/height and image/width."
    )


def corrupt(what: str) -> str:
    return f"The {what} is corrupt or cut off. Write the record again"


def rare_jpeg(kind: str) -> str:
    return f"The JPEG is {kind}, which cannot be decoded here. Save it as PNG, or as 8-bit JPEG."


def large_labels(most: Any) -> tuple[Any, ...]:
    """The message in parts, since most may be a tensor."""
    return "The labels reach", most, "but must be below 256."


def too_large(size: Any, max_pixels: int) -> tuple[Any, ...]:
    """The message in parts, since size may be a tensor."""
    return (
        "An image or mask claims a height and width of",
        size,
        f"pixels, above the limit of {max_pixels:,} in all. If that size is right, raise "
        "max_image_pixels in the reader.",
    )


def check_size(height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise DataError(" ".join(too_large(f"{height} {width}", max_pixels)))


def limits_jpegs(max_pixels: int, channels: int) -> bool:
    """Whether max_pixels is stricter than JPEG_VALUES."""
    return max_pixels * channels < JPEG_VALUES
