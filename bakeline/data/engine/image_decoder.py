"""Decodes a chunk's files, each with the quickest decoder that gives what the graph form gives.

Plain JPEGs go to nvJPEG, other sound ones to libjpeg-turbo, and all else to TensorFlow's codecs.
"""

import contextlib
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import simplejpeg
import tensorflow as tf

from bakeline.data.codecs import refusals
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.tf.codecs import images
from bakeline.data.tf.fallback import GraphFunction
from bakeline.errors import DataError, DeviceError
from bakeline.kernels.images import jpeg_headers, nvjpeg
from bakeline.kernels.runtime import pinned, streams, threads
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.devices import OutOfMemoryError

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
    """A file that fails gives None. Threads may share it."""

    def __init__(self, on_gpu: nvjpeg.Decoder | None, decoding: images.Decoding) -> None:
        self._on_gpu, self._decoding = on_gpu, decoding
        self._most_pixels = min(decoding.max_pixels, (refusals.JPEG_VALUES - 1) // 3)

    def images(self, data: np.ndarray, spans: np.ndarray) -> list[Array | None]:
        """uint8 [H, W, 3] for each data[start:stop], on the host or the GPU."""
        found = jpeg_headers.describe(data, spans)
        sizes = found[:, 1:3]
        sorts = np.where(sizes.prod(axis=1) > self._most_pixels, jpeg_headers.UNUSUAL, found[:, 0])
        sorts[(found[:, 3] > 1) & self._decoding.apply_exif_orientation] = jpeg_headers.UNUSUAL
        decoded: list[Array | None] = [None] * len(spans)
        if self._on_gpu and len(plain := (sorts == jpeg_headers.HARDWARE_OK).nonzero()[0]):
            arrays = self._on_gpu.decode(data, spans[plain], sizes[plain])
            for i, array in zip(plain.tolist(), arrays, strict=True):
                decoded[i] = array

        def decode(i: int) -> np.ndarray:
            file = data[slice(*spans[i])]
            if sorts[i] != jpeg_headers.UNUSUAL:
                with contextlib.suppress(ValueError):  # Even a warning is left to TensorFlow.
                    return self._jpeg(file, sizes[i].tolist())
            return self._image(file.tobytes())

        rest = [i for i, array in enumerate(decoded) if array is None]
        for i, array in zip(rest, _each(decode, rest), strict=True):
            decoded[i] = array
        return decoded

    def masks(self, files: Sequence[np.ndarray]) -> list[np.ndarray | None]:
        """uint8 [N, H, W] for each array of N strings."""
        return _each(self._masks, files)

    def labels(self, files: Sequence[np.ndarray]) -> list[np.ndarray | None]:
        """uint8 [H, W, 1] for each array of one string."""
        return _each(self._labels, files)

    def _jpeg(self, file: np.ndarray, size: list[int]) -> np.ndarray:
        buffer = pinned.host_empty((*size, 3), np.dtype(np.uint8))
        is_fast = self._decoding.dct_method == "INTEGER_FAST"
        simplejpeg.decode_jpeg(file, fastdct=is_fast, buffer=buffer)
        return buffer

    @functools.cached_property
    def _image(self) -> Callable[[Any], np.ndarray]:
        return _traced(lambda f: images.decode_image(f, self._decoding), [])

    @functools.cached_property
    def _masks(self) -> Callable[[Any], np.ndarray]:
        return _traced(lambda files: images.decode_masks(files, 0, 0, self._decoding), [None])

    @functools.cached_property
    def _labels(self) -> Callable[[Any], np.ndarray]:
        return _traced(lambda files: images.decode_labels(files[0], self._decoding), [None])


def _traced(decode: Callable[[tf.Tensor], tf.Tensor], shape: list) -> Callable[[Any], np.ndarray]:
    spec = {"": tf.TensorSpec(shape, tf.string)}
    function = GraphFunction(lambda v, _: {"": decode(v[""])}, spec, WarningLog(), has_origin=False)
    return lambda files: function({"": files})[0][""]


def _each(decode: Callable[[Any], np.ndarray], items: Sequence[Any]) -> list[np.ndarray | None]:
    """On all cores, since a few chunks at most are in work when their images are large."""
    results: list[np.ndarray | None] = [None] * len(items)
    pool = pinned.host_pool.get()

    def work(start: int, stop: int) -> None:
        pinned.host_pool.set(pool)
        for i in range(start, stop):
            with contextlib.suppress(DataError):
                results[i] = decode(items[i])

    threads.split(work, len(items), elements=1 << 62)
    return results
