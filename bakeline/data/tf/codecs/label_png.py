"""Decodes a PNG of class ids, or of a mask, by the numbers that it stores.

TensorFlow's decoder is made for pictures. It turns palette indices into shades of gray, stretches
small bit depths, cuts 16 bits to 8 and averages colours, each of which changes a class in silence.
"""

import tensorflow as tf

from bakeline.data.codecs import png, refusals
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import image_headers


def decode(encoded: tf.Tensor, max_pixels: int = refusals.MAX_PIXELS) -> tf.Tensor:
    """Returns uint8 [H, W, 1]. Colours, and ids above 255, are errors."""
    encoded = checked(
        encoded,
        _is_png(encoded) & (tf.strings.length(encoded) > png.HEADER_BYTES),
        refusals.NO_LABELS,
    )
    encoded = image_headers.limited(encoded, image_headers.png_size(encoded), max_pixels)
    header = _header(encoded)
    depth, color_type = header[png.DEPTH], header[png.COLOR_TYPE]
    is_indexed = tf.equal(color_type, png.PALETTE)
    gray = tf.cond(is_indexed, lambda: _without_palette(encoded, header), lambda: encoded)
    labels = tf.cond(
        tf.equal(depth, 8) & (is_indexed | tf.equal(color_type, png.GRAY)),
        lambda: tf.io.decode_png(gray, channels=1),
        lambda: _decode_rare_kind(gray, depth),
    )
    labels.set_shape([None, None, 1])
    return labels


def has_palette(encoded: tf.Tensor) -> tf.Tensor:
    """Whether a file of any format is a PNG with a palette."""
    return _is_png(encoded) & tf.equal(_header(encoded)[png.COLOR_TYPE], png.PALETTE)


def is_shallow_gray(files: tf.Tensor) -> tf.Tensor:
    """Bool [N]: the gray PNGs of up to 8 bits, whose zeros TensorFlow's decoder keeps apart."""
    # Every record with masks comes here, and these few string ops cost less than `_header`.
    depth_and_type = tf.strings.substr(tf.strings.substr(files, 0, png.COLOR_TYPE + 1), -2, 2)
    return _is_png(files) & tf.strings.regex_full_match(depth_and_type, r"[\x01-\x08]\x00")


def above_zero(encoded: tf.Tensor) -> tf.Tensor:
    """Returns uint8 [H, W] from any PNG: 1 where the index, the gray or any colour is above 0."""
    header = _header(encoded)
    is_indexed = tf.equal(header[png.COLOR_TYPE], png.PALETTE)
    plain = tf.cond(is_indexed, lambda: _without_palette(encoded, header), lambda: encoded)
    red, green, blue = tf.unstack(tf.io.decode_png(plain, channels=3, dtype=tf.uint16), 3, axis=2)
    return tf.cast(tf.cast(tf.maximum(tf.maximum(red, green), blue), tf.bool), tf.uint8)


def _is_png(files: tf.Tensor) -> tf.Tensor:
    return tf.equal(tf.strings.substr(files, 0, len(png.SIGNATURE)), png.SIGNATURE)


def _header(files: tf.Tensor) -> tf.Tensor:
    """Int32 [..., 33], for any number of files. Bytes beyond a file's end count as 0."""
    return tf.cast(tf.io.decode_raw(files, tf.uint8, fixed_length=png.HEADER_BYTES), tf.int32)


def _bytes_at(encoded: tf.Tensor, offset: tf.Tensor | int, count: int) -> tf.Tensor:
    return tf.cast(tf.io.decode_raw(tf.strings.substr(encoded, offset, count), tf.uint8), tf.int32)


def _without_palette(encoded: tf.Tensor, header: tf.Tensor) -> tf.Tensor:
    """Indices are stored exactly as gray levels are, so only the header has to change."""
    length = tf.strings.length(encoded)

    def precedes_pixels(offset: tf.Tensor) -> tf.Tensor:
        name = tf.strings.substr(encoded, tf.minimum(offset + 4, length), 4)
        return (offset + 12 <= length) & tf.not_equal(name, b"IDAT")

    def next_chunk(offset: tf.Tensor) -> list[tf.Tensor]:
        size = tf.cast(_bytes_at(encoded, offset, 4), tf.int64) * [1 << 24, 1 << 16, 1 << 8, 1]
        end = tf.cast(offset, tf.int64) + 12 + tf.reduce_sum(size)
        return [tf.cast(tf.minimum(end, tf.cast(length, tf.int64)), tf.int32)]

    (start,) = tf.while_loop(precedes_pixels, next_chunk, [tf.minimum(png.HEADER_BYTES, length)])
    header = tf.bitwise.bitwise_xor(header, list(png.PALETTE_TO_GRAY))
    characters = tf.gather([bytes([value]) for value in range(256)], header)
    return tf.strings.reduce_join(characters) + tf.strings.substr(encoded, start, length)


def _decode_rare_kind(encoded: tf.Tensor, depth: tf.Tensor) -> tf.Tensor:
    """Gray of 1, 2, 4 or 16 bits, gray with alpha, and gray that was saved as RGB."""

    def shallow() -> tf.Tensor:
        stretch = 255 // (tf.bitwise.left_shift(1, depth) - 1)
        return tf.cast(tf.io.decode_png(encoded, channels=3), tf.int32) // stretch

    def deep() -> tf.Tensor:
        return tf.cast(tf.io.decode_png(encoded, channels=3, dtype=tf.uint16), tf.int32)

    rgb = tf.cond(tf.equal(depth, 16), deep, shallow)
    labels = checked(
        rgb[:, :, :1],
        tf.reduce_all(tf.equal(rgb, rgb[:, :, :1])),
        refusals.COLORED_LABELS,
    )
    most = tf.reduce_max(labels)
    labels = checked(labels, most <= 255, *refusals.large_labels(most))
    return tf.cast(labels, tf.uint8)
