"""Decodes only a window of a JPEG. Other formats are decoded whole, and sliced."""

import functools

import tensorflow as tf

from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.tf.codecs import exif, image_headers, images

_RATIOS = (1, 2, 4, 8)  # by which the codec can scale down
_MARGIN = 8  # colour is interpolated, so the pixels at the edge of what is decoded are off


class PendingImage:
    """An encoded image whose size is known."""

    def __init__(self, encoded: tf.Tensor, options: ImageOptions = DEFAULT_OPTIONS) -> None:
        self._encoded, self._max_pixels = encoded, options.max_pixels
        self._decode = functools.partial(
            tf.io.decode_and_crop_jpeg, channels=3, dct_method=options.dct_method
        )
        # A file that is cut off must fail wherever the window is, so it is decoded whole.
        last = tf.maximum(tf.strings.length(encoded) - 2, 0)
        ends = tf.strings.substr(encoded, last * [0, 1], [2, 2])
        self._is_jpeg = tf.reduce_all(tf.equal(ends, [b"\xff\xd8", b"\xff\xd9"]))
        if options.apply_exif_orientation:  # so is one that has to be turned
            self._is_jpeg &= tf.equal(exif.orientation(encoded), 1)

        def read_header() -> tuple[tf.Tensor, tf.Tensor]:
            return image_headers.jpeg_size(encoded), tf.zeros([0, 0, 3], tf.uint8)

        def decode() -> tuple[tf.Tensor, tf.Tensor]:
            pixels = images.decode_image(encoded, options)
            return tf.shape(pixels)[:2], pixels

        self.size, self._other_pixels = tf.cond(self._is_jpeg, read_header, decode)

    def window(self, corner: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        """Returns the window as uint8 [h, w, 3], with the very pixels of a whole decode."""

        def decode() -> tuple[tf.Tensor, tf.Tensor]:
            start = tf.maximum(corner - _MARGIN, 0)
            stop = tf.minimum(corner + size + _MARGIN, self.size)
            wider = tf.concat([start, stop - start], axis=0)
            encoded = image_headers.limited_jpeg(self._encoded, 3, self._max_pixels, self.size)
            return self._decode(encoded, wider), corner - start

        pixels, inner = tf.cond(self._is_jpeg, decode, lambda: (self._other_pixels, corner))
        return _slice(pixels, inner, size)

    def rough_window(
        self, corner: tf.Tensor, size: tf.Tensor, least: tf.Tensor | None
    ) -> tf.Tensor:
        """Like `window`, but repeats colour, and scales down in the codec, not below size least."""

        def decode(ratio: int) -> tf.Tensor:
            window = tf.concat([corner, size], axis=0) // ratio
            if ratio == 1:
                encoded = image_headers.limited_jpeg(self._encoded, 3, self._max_pixels, self.size)
            else:  # the decoder's own limit is on the scaled size, but its memory may not be
                encoded = image_headers.limited(self._encoded, self.size, self._max_pixels)
            return self._decode(encoded, window, ratio=ratio, fancy_upscaling=False)

        def cut() -> tf.Tensor:
            return _slice(self._other_pixels, corner, size)

        ratios = _RATIOS[:1] if least is None else _RATIOS
        spare = 1 if least is None else tf.reduce_min(size // least)
        halvings = tf.reduce_sum(tf.cast(tf.greater_equal(spare, _RATIOS[1:]), tf.int32))
        branches = [functools.partial(decode, ratio) for ratio in ratios]
        pixels = tf.switch_case(tf.where(self._is_jpeg, halvings, len(ratios)), [*branches, cut])
        return tf.ensure_shape(pixels, [None, None, 3])


def _slice(pixels: tf.Tensor, corner: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    window = tf.slice(pixels, tf.concat([corner, [0]], axis=0), tf.concat([size, [3]], axis=0))
    window.set_shape([None, None, 3])
    return window
