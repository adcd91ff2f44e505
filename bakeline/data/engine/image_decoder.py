"""Decodes a chunk's image files: plain JPEGs on a GPU if there is one, the rest on all cores."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.data.codecs import images, refusals
from bakeline.data.codecs.images import ImageOptions
from bakeline.errors import DataError, DeviceError
from bakeline.kernels.images import jpeg_headers, nvjpeg
from bakeline.kernels.runtime import pinned, streams, threads
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.devices import OutOfMemoryError

Decoded = list[Any]  # an array for each file, or its DataError

_LOG = logging.getLogger("bakeline")


@functools.cache  # so that AUTO warns once
def gpu_decoder(executor: streams.Executor, choice: str) -> nvjpeg.Decoder | None:
    """choice is the reader's jpeg_decoder."""
    if choice == "LIBJPEG" or (choice == "FASTEST" and isinstance(executor, streams.Cpu)):
        return None
    if isinstance(executor, streams.Cpu):
        raise DeviceError(f"jpeg_decoder is {choice}, but kernel steps run on the CPU. Remove it.")
    if choice != "FASTEST":
        return nvjpeg.decoder(executor, in_hardware=choice == "NVJPEG_HARDWARE")
    for in_hardware in (True, False):
        try:
            return nvjpeg.decoder(executor, in_hardware=in_hardware)
        except OutOfMemoryError:
            raise
        except DeviceError as error:
            reason = error
    _LOG.warning("JPEGs are decoded on the CPU. %s", reason)
    return None


class ImageDecoder:
    """Threads may share it."""

    def __init__(self, on_gpu: nvjpeg.Decoder | None, options: ImageOptions) -> None:
        self._on_gpu, self.options = None if options.keep_16_bits else on_gpu, options

    def images(self, data: np.ndarray, spans: np.ndarray) -> Decoded:
        """[H, W, 3] for each data[start:stop], on the host or the GPU."""
        decoded: list[Array | None] = [None] * len(spans)
        if self._on_gpu:
            found, options = jpeg_headers.describe(data, spans), self.options
            suits = found[:, 0] == jpeg_headers.HARDWARE_OK
            suits &= found[:, 1:3].prod(axis=1) <= min(
                options.max_pixels, (refusals.JPEG_VALUES - 1) // 3
            )
            suits &= (found[:, 3] == 1) | (not options.apply_exif_orientation)
            if len(chosen := suits.nonzero()[0]):
                arrays = self._on_gpu.decode(data, spans[chosen], found[chosen, 1:3])
                for i, array in zip(chosen.tolist(), arrays, strict=True):
                    decoded[i] = array
        rest = [i for i, array in enumerate(decoded) if array is None]
        files = [data[start:stop] for start, stop in spans[rest].tolist()]
        for i, array in zip(rest, self.each(images.decode_image, files), strict=True):
            decoded[i] = array
        return decoded

    def each(
        self, decode: Callable[[Any, ImageOptions], np.ndarray], items: Sequence[Any] | np.ndarray
    ) -> Decoded:
        """On all cores, since a few chunks at most are in work when their images are large."""
        results: Decoded = [None] * len(items)
        pool, options = pinned.host_pool.get(), self.options

        def work(start: int, stop: int) -> None:
            pinned.host_pool.set(pool)
            for i in range(start, stop):
                try:
                    results[i] = decode(items[i], options)
                except DataError as error:
                    results[i] = error

        threads.split(work, len(items), elements=1 << 62)
        return results


def decode_masks(files: Sequence[Any], options: ImageOptions) -> np.ndarray:
    """uint8 [N, H, W], of one example's N files."""
    masks = [images.decode_mask(file, options) for file in files]
    if len(sizes := sorted({mask.shape for mask in masks})) > 1:
        raise DataError(f"Its masks have several sizes, such as {sizes[0]} and {sizes[1]}.")
    return np.stack(masks) if masks else np.zeros((0, 1, 1), np.uint8)
