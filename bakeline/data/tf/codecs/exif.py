"""Turns an image upright, as its file's EXIF orientation asks."""

from collections.abc import Callable

import tensorflow as tf

from bakeline.data.codecs import images, pixels, rare_formats
from bakeline.kernels.images.exif import LONG, ORIENTATION_TAG, PREFIX


def upright(image: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """Returns [H, W, channels] as a viewer shows it, for an orientation from 1 to 8."""
    turn = tf.gather(pixels.TURNS, orientation - 1) > 0
    turned = tf.cond(turn[0], lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
    axes = tf.where(turn[1:])[:, 0]
    return tf.cond(tf.size(axes) > 0, lambda: tf.reverse(turned, axes), lambda: turned)


def orientation(encoded: tf.Tensor) -> tf.Tensor:
    """Returns a JPEG, PNG or WebP file's orientation. A missing or damaged tag gives 1."""
    file = _File(encoded)
    finders = {images.JPEG: _jpeg_exif, images.PNG: _png_exif, rare_formats.WEBP: _webp_exif}
    cases = [(file.has(0, magic), lambda f=find: f(file)) for magic, find in finders.items()]
    start = tf.case(cases, default=lambda: file.end)
    start = tf.where(file.has(start, PREFIX), start + len(PREFIX), start)

    little = file.has(start, b"II")
    table = start + file.number(start + 4, 4, little)
    entries = table + 2 + 12 * tf.range(file.number(table, 2, little))
    entries = entries[tf.equal(file.number(entries, 2, little), ORIENTATION_TAG)]
    is_long = tf.equal(file.number(entries + 2, 2, little), LONG)
    values = tf.where(is_long, *(file.number(entries + 8, size, little) for size in (4, 2)))
    is_valid = (values >= 1) & (values <= 8) & (little | file.has(start, b"MM"))
    return tf.concat([values[is_valid], [1]], axis=0)[0]


class _File:
    """Bytes at int64 offsets, which read as 0 beyond the end."""

    def __init__(self, encoded: tf.Tensor) -> None:
        self._text = encoded + b"\0"
        self._data = tf.io.decode_raw(self._text, tf.uint8)
        self.end = tf.size(self._data, tf.int64) - 1

    def _bytes(self, at: tf.Tensor, count: int) -> tf.Tensor:
        places = tf.expand_dims(at, -1) + list(range(count))
        return tf.cast(tf.gather(self._data, tf.minimum(places, self.end)), tf.int64)

    def has(self, at: tf.Tensor | int, text: bytes) -> tf.Tensor:
        return tf.equal(tf.strings.substr(self._text, tf.minimum(self.end, at), len(text)), text)

    def number(self, at: tf.Tensor, size: int, little: tf.Tensor | bool = False) -> tf.Tensor:
        rising = [256**place for place in range(size)]
        weights = tf.constant(rising if little is True else rising[::-1], tf.int64)
        if tf.is_tensor(little):
            weights = tf.where(little, tf.constant(rising, tf.int64), weights)
        return tf.reduce_sum(self._bytes(at, size) * weights, -1)

    def walk(
        self,
        first: int,
        is_wanted: Callable[[tf.Tensor], tf.Tensor],
        following: Callable[[tf.Tensor], tf.Tensor],
    ) -> tf.Tensor:
        """The offset of the first wanted chunk, or one beyond the file."""
        (found,) = tf.while_loop(
            lambda at: (at < self.end) & ~is_wanted(at),
            lambda at: [tf.reshape(following(at), [])],
            [tf.constant(first, tf.int64)],
        )
        return found


def _jpeg_exif(file: _File) -> tf.Tensor:
    def following(at: tf.Tensor) -> tf.Tensor:
        is_metadata = file.has(at, b"\xff") & ~file.has(at, b"\xff\xda")  # pixels start at DA
        is_padding = file.has(at, b"\xff\xff")
        after = tf.where(is_padding, at + 1, at + 2 + file.number(at + 2, 2))
        return tf.where(is_metadata, after, file.end)

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return file.has(at, b"\xff\xe1") & file.has(at + 4, PREFIX)

    return file.walk(2, is_exif, following) + 4


def _png_exif(file: _File) -> tf.Tensor:
    def following(at: tf.Tensor) -> tf.Tensor:
        return tf.where(file.has(at + 4, b"IEND"), file.end, at + 12 + file.number(at, 4))

    return file.walk(8, lambda at: file.has(at + 4, b"eXIf"), following) + 8


def _webp_exif(file: _File) -> tf.Tensor:
    def following(at: tf.Tensor) -> tf.Tensor:
        size = file.number(at + 4, 4, little=True)
        return at + 8 + size + size % 2

    return file.walk(12, lambda at: file.has(at, b"EXIF"), following) + 8
