"""Decodes only a window of a JPEG, and no finer than it is needed.

The pixels differ a little from those of a whole decode: colour is upsampled by repeating it, and a
large window is scaled down inside the codec. Other formats are decoded whole, and sliced.
"""

import functools

import tensorflow as tf

from bakeline.data.layouts import images

_RATIOS = (1, 2, 4, 8)  # by which the codec can scale down


class PendingImage:
    """An encoded image whose size is known."""

    def __init__(self, encoded: tf.Tensor) -> None:
        self._encoded = encoded
        self._is_jpeg = tf.equal(tf.strings.substr(encoded, 0, 3), b"\xff\xd8\xff")

        def read_header() -> tuple[tf.Tensor, tf.Tensor]:
            return tf.io.extract_jpeg_shape(encoded)[:2], tf.zeros([0, 0, 3], tf.uint8)

        def decode() -> tuple[tf.Tensor, tf.Tensor]:
            pixels = images.decode_image(encoded)
            return tf.shape(pixels)[:2], pixels

        self.size, self._other_pixels = tf.cond(self._is_jpeg, read_header, decode)

    def window(self, corner: tf.Tensor, size: tf.Tensor, least: tf.Tensor | None) -> tf.Tensor:
        """Returns the window as uint8 [h, w, 3], perhaps scaled down, but not below size least."""

        def decode(ratio: int) -> tf.Tensor:
            window = tf.concat([corner, size], axis=0) // ratio
            return tf.io.decode_and_crop_jpeg(
                self._encoded, window, channels=3, ratio=ratio, fancy_upscaling=False
            )

        def cut() -> tf.Tensor:
            return tf.slice(self._other_pixels, [corner[0], corner[1], 0], [size[0], size[1], 3])

        ratios = _RATIOS[:1] if least is None else _RATIOS
        spare = 1 if least is None else tf.reduce_min(size // least)
        halvings = tf.reduce_sum(tf.cast(tf.greater_equal(spare, _RATIOS[1:]), tf.int32))
        branches = [functools.partial(decode, ratio) for ratio in ratios]
        pixels = tf.switch_case(tf.where(self._is_jpeg, halvings, len(ratios)), [*branches, cut])
        return tf.ensure_shape(pixels, [None, None, 3])
