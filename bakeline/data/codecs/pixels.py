"""Brings a decoder's [H, W, channels] to the depth, channels and orientation asked for."""

import numpy as np

from bakeline.kernels.runtime import pinned

UINT8, UINT16 = np.dtype(np.uint8), np.dtype(np.uint16)
LUMA = (0.299, 0.587, 0.114)  # of red, green and blue, by ITU-R BT.601
TO_16_BITS = 257  # takes 255 to 65535

# For EXIF orientations 1 to 8: whether to transpose, and then to reverse the rows and the columns.
TURNS = ((0, 0, 0), (0, 0, 1), (0, 1, 1), (0, 1, 0), (1, 0, 0), (1, 0, 1), (1, 1, 1), (1, 1, 0))


def upright(image: np.ndarray, orientation: int) -> np.ndarray:
    """Returns a view of the image as a viewer shows it."""
    transposes, reverses_rows, reverses_columns = TURNS[orientation - 1]
    turned = image.swapaxes(0, 1) if transposes else image
    return turned[:: -1 if reverses_rows else 1, :: -1 if reverses_columns else 1]


def without_alpha(image: np.ndarray) -> np.ndarray:
    """Returns a view of the gray of 1 or 2 channels, or of the colours of 3 or 4."""
    return image[..., : 1 if image.shape[2] < 3 else 3]


def packed(image: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    """Returns the image if it is contiguous and has these channels and dtype, or else a `copy`."""
    if image.shape[2] == channels and image.dtype == dtype and image.flags.c_contiguous:
        return image
    return copy(image, channels, dtype)


def copy(image: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    """Gray is repeated, 8 bits are stretched to 16, and 16 are cut to their upper 8."""
    if image.dtype != dtype:
        image = image.astype(UINT16) * TO_16_BITS if dtype == UINT16 else image >> 8
    result = pinned.host_empty((*image.shape[:2], channels), dtype)
    if image.shape[2] == channels and image.flags.c_contiguous:
        result[...] = image
        return result
    for channel in range(channels):  # NumPy is several times slower with an inner loop of three.
        result[..., channel] = image[..., channel % image.shape[2]]
    return result
