"""Decodes a chunk's image files: plain JPEGs on a GPU if there is one, the rest on all cores."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bakeline.data.codecs import gpu_jpegs, images, png_batches
from bakeline.data.codecs.images import ImageOptions
from bakeline.errors import DataError, DeviceError
from bakeline.kernels.images import nvjpeg
from bakeline.kernels.runtime import packed, pinned, streams
from bakeline.kernels.runtime.devices import OutOfMemoryError
from bakeline.kernels.runtime.packed import Packed

Decoded = Any  # Packed; or a list with an array for each file, or its DataError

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

    def __init__(
        self, on_gpu: nvjpeg.Decoder | None, options: ImageOptions, executor: streams.Executor
    ) -> None:
        self._on_gpu, self.options = on_gpu, options
        self._executor = executor

    def images(self, data: np.ndarray, spans: np.ndarray) -> Decoded:
        """[H, W, 3] for each data[start:stop], on the host or the GPU."""
        is_left, options = np.ones(len(spans), bool), self.options
        parts: list[Any] = [gpu_jpegs.decode(self._on_gpu, data, spans, options)]
        is_left[parts[0][0]] = False
        if is_left.any():
            sizes = png_batches.plain_sizes(data, spans, png_batches.RGB, options)
            if len(chosen := sizes[:, 0].nonzero()[0]) and (
                plain := png_batches.decode(data, spans[chosen], sizes[chosen], png_batches.RGB)
            ):
                parts.append((chosen, plain))
                is_left[chosen] = False
        if len(rest := is_left.nonzero()[0]):
            files = [data[start:stop] for start, stop in spans[rest].tolist()]
            parts.append((rest, self.each(images.decode_image, files)))
        return merged(parts, self._executor)

    def each(
        self, decode: Callable[[Any, ImageOptions], np.ndarray], items: Sequence[Any] | np.ndarray
    ) -> Decoded:
        """On all cores, since a few chunks at most are in work when their images are large."""

        def decoded(item: Any) -> np.ndarray | DataError:
            try:
                return decode(item, self.options)
            except DataError as error:
                return error

        return pinned.map_on_cores(decoded, items)


def merged(parts: Sequence[tuple[np.ndarray, Decoded]], executor: streams.Executor) -> Decoded:
    """Each part has the places of its arrays. They move to the GPU if some are there."""
    places, decoded = zip(*(part for part in parts if len(part[0])), strict=True)
    lists = [each for each in decoded if isinstance(each, list)]
    has_errors = any(isinstance(array, DataError) for each in lists for array in each)
    order = np.concatenate(places).argsort()
    if has_errors:
        arrays = [array for each in decoded for array in each]
        return [arrays[i] for i in order.tolist()]
    if len(decoded) == 1 and not lists:
        return decoded[0]
    is_on_gpu = any(isinstance(each, Packed) and each.gpu is not None for each in decoded)
    return (
        (executor if is_on_gpu else streams.Cpu())
        .run(lambda stream: packed.concatenate(packed.pack(each, stream) for each in decoded))
        .take(order)
    )


def decode_masks(files: Sequence[Any], options: ImageOptions) -> np.ndarray:
    """uint8 [N, H, W], of one example's N files."""
    masks = [images.decode_mask(file, options) for file in files]
    if len(sizes := sorted({mask.shape for mask in masks})) > 1:
        raise DataError(f"Its masks have several sizes, such as {sizes[0]} and {sizes[1]}.")
    return np.stack(masks) if masks else np.zeros((0, 1, 1), np.uint8)
