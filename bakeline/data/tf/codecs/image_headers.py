"""Reads the size that an image file claims, so that a huge one is refused before it is decoded."""

import tensorflow as tf

from bakeline.data.codecs import refusals
from bakeline.data.tf.assertions import checked


def limited(encoded: tf.Tensor, size: tf.Tensor, max_pixels: int) -> tf.Tensor:
    """Returns encoded, which fails if int32 [2] size, a height and a width, is too large."""
    fits = tf.reduce_prod(tf.cast(size, tf.int64)) <= max_pixels
    return checked(encoded, fits, *refusals.too_large(size, max_pixels))


def limited_jpeg(
    encoded: tf.Tensor, channels: int, max_pixels: int, size: tf.Tensor | None = None
) -> tf.Tensor:
    """Like `limited`, for a decode at full scale. It adds no op where the decoder is stricter."""
    if not refusals.limits_jpegs(max_pixels, channels):
        return encoded
    return limited(encoded, jpeg_size(encoded) if size is None else size, max_pixels)


def jpeg_size(encoded: tf.Tensor) -> tf.Tensor:
    return tf.io.extract_jpeg_shape(encoded)[:2]


def png_size(encoded: tf.Tensor) -> tf.Tensor:
    """Returns int32 [..., 2] for any number of files."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=24), tf.int32)
    digits = tf.gather(head, [[23, 22, 21, 20], [19, 18, 17, 16]], axis=-1)
    return tf.reduce_sum(digits * [1, 1 << 8, 1 << 16, 1 << 24], axis=-1)


def gif_size(encoded: tf.Tensor) -> tf.Tensor:
    return _little_endian(encoded, [8, 6], 2)


def bmp_size(encoded: tf.Tensor) -> tf.Tensor:
    return tf.abs(_little_endian(encoded, [22, 18], 4))  # negative where the top row comes first


def bmp_format(encoded: tf.Tensor) -> list[tf.Tensor]:
    """The length of the second header, the bits of a pixel, and the kind of compression."""
    return list(tf.unstack(_little_endian(encoded, [14, 28, 30], 2)))


def webp_size(encoded: tf.Tensor) -> tf.Tensor:
    """The first chunk's name tells the three kinds apart, and each stores its size differently."""
    kind = _little_endian(encoded, [15], 1)
    extended = _little_endian(encoded, [27, 24], 3) + 1
    packed = _little_endian(encoded, [21], 4)
    lossless = tf.bitwise.right_shift(packed, [14, 0]) % 2**14 + 1
    lossy = _little_endian(encoded, [28, 26], 2) % 2**14
    simple = tf.where(tf.equal(kind, ord("L")), lossless, lossy)
    return tf.where(tf.equal(kind, ord("X")), extended, simple)


def _little_endian(encoded: tf.Tensor, offsets: list[int], length: int) -> tf.Tensor:
    """The int32 of length bytes at each offset. Bytes beyond the file's end count as 0."""
    head = tf.cast(tf.io.decode_raw(encoded, tf.uint8, fixed_length=32), tf.int32)
    digits = tf.gather(head, [list(range(offset, offset + length)) for offset in offsets])
    return tf.reduce_sum(digits * [256**place for place in range(length)], axis=1)
