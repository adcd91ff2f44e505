"""Random background images, each read from a second set of records when it is drawn."""

import bisect
import contextlib
import io
from collections.abc import Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from PIL import Image, ImageOps

from bakeline.data import files, framing, index
from bakeline.data.layouts import image_headers, images, tensor, volume
from bakeline.errors import ConfigError, DataError


class Backgrounds:
    """Holds the records' offsets, 8 bytes each, and no pixels. Threads may share it."""

    def __init__(
        self,
        patterns: Sequence[str],
        index_dir: str | None = None,
        max_record_bytes: int = framing.MAX_RECORD_BYTES,
        decoding: images.Decoding = images.PLAIN,
    ) -> None:
        self._files = files.find_record_files(patterns, max_record_bytes)
        self._decoding = decoding
        if compressed := [file for file in self._files if file.compression]:
            raise ConfigError(
                f"{compressed[0].path} is compressed, so its records cannot be drawn at random. "
                "Write the backgrounds without compression."
            )
        found = index.open_index(self._files, index_dir)
        found.require_intact()
        self._starts = found.starts
        with tf.io.gfile.GFile(found.path, "rb") as file:
            self._offsets = np.frombuffer(file.read(), "<i8")[found.header_words :]
        self._image(0, np.random.default_rng(0))  # so that records without images fail now

    def draw(self, random: np.random.Generator, height: int, width: int) -> np.ndarray:
        """Returns [height, width, 3]: uint8 or uint16 as stored, and otherwise float32."""
        image = self._image(int(random.integers(len(self._offsets))), random)
        return cover(image, height, width, place=random.random())

    def _image(self, position: int, random: np.random.Generator) -> np.ndarray:
        # The one reader that both seeks and checks the checksum, without starting a dataset.
        from tensorflow.python.lib.io.tf_record import tf_record_random_reader

        number = bisect.bisect_right(self._starts, position) - 1
        file, record = self._files[number], position - self._starts[number]
        offset = int(self._offsets[position])
        try:
            with contextlib.closing(tf_record_random_reader(file.path)) as reader:
                payload, _ = reader.read(offset)
        except (tf.errors.OpError, IndexError) as error:
            raise DataError(f"Background {framing.explain_damage(file, record, offset)}") from error
        if len(payload) > file.max_record_bytes:
            raise DataError(f"Background {framing.explain_damage(file, record, offset)}")
        try:
            stored = tf.train.SequenceExample.FromString(payload)
            return _as_rgb(_pixels(stored, random, self._decoding))
        except _DECODING_ERRORS as error:
            raise DataError(
                f"{file.path}, record {record} cannot be a background: {error}"
            ) from error


_DECODING_ERRORS = (
    DecodeError,
    Image.DecompressionBombError,
    IndexError,
    OSError,
    SyntaxError,  # Pillow's, for a broken PNG
    TypeError,
    ValueError,
    tf.errors.OpError,
)


def cover(image: np.ndarray, height: int, width: int, *, place: float) -> np.ndarray:
    """Scales [H, W, 3] evenly until it just covers the size, and crops what is left over.

    place, from 0 to 1, slides the crop from the top or left to the bottom or right.
    """
    rows, columns = image.shape[:2]
    scale = min(rows / height, columns / width)
    tall, wide = min(height * scale, rows), min(width * scale, columns)
    top, left = (rows - tall) * place, (columns - wide) * place
    box = (left, top, min(left + wide, columns), min(top + tall, rows))

    def resized(pixels: np.ndarray) -> np.ndarray:
        picture = Image.fromarray(pixels)
        return np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR, box))

    if image.dtype == np.uint8:
        return resized(image)
    planes = np.stack([resized(image[..., c].astype(np.float32)) for c in range(3)], axis=-1)
    return np.rint(planes).astype(np.uint16) if image.dtype == np.uint16 else planes


def _pixels(
    record: tf.train.SequenceExample, random: np.random.Generator, decoding: images.Decoding
) -> np.ndarray:
    """A record's image; of a sequence a random frame, and of a volume a random slice."""
    features = record.context.feature  # an Example's features have the same field number
    stored_keys = sorted(features)

    def text(key: str) -> bytes:
        return next(iter(features[key].bytes_list.value), b"")

    if frames := record.feature_lists.feature_list["image/encoded"].feature:
        return _decoded(frames[int(random.integers(len(frames)))].bytes_list.value[0], decoding)
    if volume.VERSION_KEY in features:
        layout = volume.VolumeLayout.from_samples([record.context])
        dtype = np.dtype(layout.image_dtype.as_numpy_dtype).newbyteorder("<")
        shape = features["volume/shape"].int64_list.value
        voxels = np.frombuffer(text("image/data"), dtype).reshape(shape)
        return voxels[:, :, random.integers(shape[2])].swapaxes(0, 1)
    if stored := tensor.stored_tensor(features["image"]):
        tensor.check_version(max(features[tensor.VERSION_KEY].int64_list.value, default=0))
        if not stored.tensor_content:
            raise DataError("its tensor is empty, or was not written by tf.io.serialize_tensor.")
        return tf.make_ndarray(stored)
    if text("image/format").lower() == b"raw":
        size = [features[f"image/{side}"].int64_list.value[0] for side in ("height", "width")]
        return np.frombuffer(text("image/encoded"), np.uint8).reshape(*size, -1)
    if encoded := text("image/encoded"):
        return _decoded(encoded, decoding)
    raise DataError(f'it has no "image/encoded" and no tensor "image". Its keys: {stored_keys}.')


def _decoded(encoded: bytes, decoding: images.Decoding) -> np.ndarray:
    with Image.open(io.BytesIO(encoded), formats=["JPEG", "PNG", "GIF", "BMP", "WEBP"]) as image:
        if image.height * image.width > decoding.max_pixels:
            size = f"[{image.height} {image.width}]"
            raise DataError(" ".join(image_headers.refusal(size, decoding.max_pixels)))
        if decoding.keep_16_bits and image.format == "PNG":  # Pillow cuts colour to 8 bits
            with tf.device("CPU"):
                return np.asarray(images.decode_image(tf.constant(encoded), decoding))
        if decoding.apply_exif_orientation:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16-bit grey, which convert would clip
            return np.asarray(image).astype(np.uint16)
        return np.asarray(image.convert("RGB"))


def _as_rgb(pixels: np.ndarray) -> np.ndarray:
    """Repeats grey, and drops alpha."""
    shaped = pixels.ndim in (2, 3) and pixels.size and np.atleast_3d(pixels).shape[2] <= 4
    if not shaped or pixels.dtype.kind not in "uif":
        raise DataError(f"its image is {pixels.dtype} {list(pixels.shape)}, not grey or colour.")
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise DataError("its image has NaN or infinite values.")
    pixels = np.atleast_3d(pixels)
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
