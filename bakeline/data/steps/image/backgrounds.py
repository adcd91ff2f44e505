"""Random background images, each read from a second set of records when it is drawn."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.data.codecs import gpu_jpegs, images
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core.kernel_step import Workspace
from bakeline.data.core.random_source import Random
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.layouts import tensor, volume
from bakeline.data.storage import framing, record_files, tensors, wire
from bakeline.data.storage.random_access import IndexedFiles
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.images import nvjpeg
from bakeline.kernels.images.cover import cover
from bakeline.kernels.runtime import pinned
from bakeline.kernels.runtime.arrays import Array
from bakeline.protos import record_pb2

_KEYS = wire.Keys(["image/encoded", "image", volume.VERSION_KEY])
_GRAY_OF_16_BITS = b"\x10\x00"  # a PNG header's depth and colour type


class Backgrounds:
    """Holds the records' offsets, 8 bytes each, and no pixels. Threads may share it."""

    def __init__(
        self,
        patterns: Sequence[str],
        index_dir: str | None = None,
        max_record_bytes: int = framing.MAX_RECORD_BYTES,
        options: ImageOptions = images.DEFAULT_OPTIONS,
    ) -> None:
        self._files = record_files.find_record_files(
            patterns, max_record_bytes, index_dir=index_dir
        )
        self._options = options
        if compressed := [file for file in self._files if file.compression]:
            raise ConfigError(
                f"{compressed[0].path} is compressed, so its records cannot be drawn at random. "
                "Write the backgrounds without compression."
            )
        self._records = IndexedFiles(self._files, index_dir, WarningLog(), skips=False)
        first = np.zeros(1, np.int64)  # so that records without images fail now
        self._decoded(first, Random(np.random.default_rng(0)), None)

    def draw(self, work: Workspace, height: int, width: int) -> list[tuple[np.ndarray, Array]]:
        """One [height, width, 3] on the device for each example: uint8, uint16 or float32.

        Returns a stack for each dtype, after its places among the examples.
        """
        random = work.draws()
        positions = random.integers(self._records.starts[-1:])[:, 0]
        groups, places = self._decoded(positions, random, work.jpeg_decoder), random.random()
        return [
            (chosen, cover(images, height, width, places[chosen], work.stream))
            for chosen, images in groups
        ]

    def _decoded(
        self, positions: np.ndarray, random: Random, on_gpu: nvjpeg.Decoder | None
    ) -> list[tuple[np.ndarray, Sequence[Array]]]:
        """Groups of one dtype and device, each after its places."""
        starts, options = self._records.starts, self._options
        files = starts.searchsorted(positions, "right") - 1
        data, spans, damage = self._records.read(files, records := positions - starts[files])
        if damage:
            raise DataError(f"Background {damage[min(damage)]}")

        def decode(i: int) -> np.ndarray:
            def choose(count: int) -> int:
                return int(random.only(np.arange(len(spans)) == i).integers([count])[i, 0])

            try:
                return _as_rgb(_pixels(data[slice(*spans[i])].tobytes(), choose, options))
            except (DecodeError, IndexError, ValueError) as cause:
                path = self._files[files[i]].path
                raise DataError(
                    f"{path}, record {records[i]} cannot be a background: {cause}"
                ) from None

        groups: list[Any] = [gpu_jpegs.decode(on_gpu, data, _files(data, spans), options)]
        rest = np.delete(np.arange(len(spans)), groups[0][0])
        decoded = pinned.map_on_cores(decode, rest)
        for dtype in {image.dtype for image in decoded}:
            own = [i for i, image in enumerate(decoded) if image.dtype == dtype]
            groups.append((rest[own], [decoded[i] for i in own]))
        return [group for group in groups if len(group[0])]


def _files(data: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Where each record's image file is. That is empty if it may have its image in another form."""
    parsed, lists, numbers = _KEYS.find(data, spans)
    is_plain = parsed & (lists[:, 1:, 0] == wire.ABSENT).all(axis=1)
    return wire.string_spans(numbers, lists[:, 0] * is_plain[:, None], 1)[:, 0]


def _pixels(payload: bytes, choose: Callable[[int], int], options: ImageOptions) -> np.ndarray:
    """A record's image; of a sequence a random frame, and of a volume a random slice."""
    record = record_pb2.SequenceExample.FromString(payload)
    features = record.context.feature  # an Example's features have the same field number
    stored_keys = sorted(features)
    if volume.VERSION_KEY in features:
        dtype = volume.VolumeLayout.from_samples([record.context]).image_dtype
        voxels = np.frombuffer(features["image/data"].bytes_list.value[0], dtype)
        voxels = voxels.reshape(features["volume/shape"].int64_list.value)
        return voxels[:, :, choose(voxels.shape[2])].swapaxes(0, 1)
    if tensor.stored_tensor(features["image"]):
        tensor.check_version(max(features[tensor.VERSION_KEY].int64_list.value, default=0))
        return tensors.parse(features["image"].bytes_list.value[0])
    frames = record.feature_lists.feature_list["image/encoded"].feature
    stored = frames[choose(len(frames))] if frames else features["image/encoded"]
    if not any(stored.bytes_list.value):
        raise DataError(
            f'it has no "image/encoded" and no tensor "image". Its keys: {stored_keys}.'
        )
    encoded = stored.bytes_list.value[0]
    if b"".join(features["image/format"].bytes_list.value).lower() == b"raw":
        size = [features[f"image/{side}"].int64_list.value[0] for side in ("height", "width")]
        return np.frombuffer(encoded, np.uint8).reshape(*size, -1)
    if encoded.startswith(b"\x89PNG") and encoded[24:26] == _GRAY_OF_16_BITS:
        options = dataclasses.replace(options, keep_16_bits=True)
    return images.decode_image(encoded, dataclasses.replace(options, dct_method="INTEGER_ACCURATE"))


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Repeats grey, and drops alpha."""
    shaped = pixels.ndim in (2, 3) and pixels.size and np.atleast_3d(pixels).shape[2] <= 4
    if not shaped or pixels.dtype.kind not in "uif":
        raise DataError(f"its image is {pixels.dtype} {list(pixels.shape)}, not grey or colour.")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise DataError("its image has NaN or infinite values.")
    is_kept = pixels.dtype in (np.uint8, np.uint16)
    pixels = np.atleast_3d(pixels if is_kept else pixels.astype(np.float32))
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
