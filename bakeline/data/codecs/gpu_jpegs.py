"""Gives nvJPEG those of some files that it decodes as the other decoders would."""

import numpy as np

from bakeline.data.codecs import refusals
from bakeline.data.codecs.images import ImageOptions
from bakeline.kernels.images import jpeg_headers, nvjpeg
from bakeline.kernels.runtime import packed
from bakeline.kernels.runtime.packed import Packed

_MOST_PIXELS = (refusals.JPEG_VALUES - 1) // 3


def decode(
    decoder: nvjpeg.Decoder | None, data: np.ndarray, spans: np.ndarray, options: ImageOptions
) -> tuple[np.ndarray, Packed]:
    """Returns the places among spans of the files that it has decoded, and their pixels."""
    if decoder and not options.keep_16_bits:
        found = jpeg_headers.describe(data, spans)
        suits = found[:, 0] == jpeg_headers.HARDWARE_OK
        suits &= found[:, 1] * found[:, 2] <= min(options.max_pixels, _MOST_PIXELS)
        suits &= (found[:, 3] == 1) | (not options.apply_exif_orientation)
        if len(chosen := suits.nonzero()[0]):
            decoded = decoder.decode(data, spans[chosen], found[chosen, 1:3])
            return chosen[worked := decoded.addresses > 0], decoded.take(worked)
    return np.zeros(0, np.int64), packed.nones(0)
