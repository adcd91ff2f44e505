"""Turns encoded images and masks into pixels. The bytes choose the codec.

data/codecs/images.py does the same without TensorFlow.
"""

from collections.abc import Callable

import tensorflow as tf

from bakeline.data.codecs import pixels, rare_formats, refusals
from bakeline.data.codecs.images import DEFAULT_OPTIONS, JPEG, PNG, RAW_CHANNELS, ImageOptions
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import exif, image_headers, label_png

_READS_WEBP = hasattr(tf.io, "decode_webp")
NO_IMAGE = refusals.no_image(reads_webp=_READS_WEBP)


def decode_image(
    encoded: tf.Tensor, options: ImageOptions = DEFAULT_OPTIONS, *, channels: int = 3
) -> tf.Tensor:
    """Returns [H, W, channels] from a scalar string. Animations give their first frame.

    Gray is repeated and alpha is dropped. By default the result is uint8, and EXIF is ignored.

    Args:
        encoded: a JPEG, PNG, GIF, BMP or, if TensorFlow can read it, WebP file.
        options: the size limit and the options.
        channels: 1 or 3.
    """
    signature, limit, dtype = _signature(encoded), options.max_pixels, tf.as_dtype(options.dtype)

    def jpeg() -> tf.Tensor:
        fitting = image_headers.limited_jpeg(encoded, channels, limit)
        return _widened(tf.io.decode_jpeg(fitting, channels, dct_method=options.dct_method), dtype)

    def png() -> tf.Tensor:
        fitting = image_headers.limited(encoded, image_headers.png_size(encoded), limit)
        return tf.io.decode_png(fitting, channels, dtype)

    def rare() -> tf.Tensor:
        return _widened(_decode_rare_format(encoded, channels, limit), dtype)

    image = tf.cond(
        tf.equal(signature, JPEG), jpeg, lambda: tf.cond(tf.equal(signature, PNG), png, rare)
    )
    if options.apply_exif_orientation:
        image = exif.upright(image, exif.orientation(encoded))
    image.set_shape([None, None, channels])
    return image


def decode_labels(encoded: tf.Tensor, options: ImageOptions) -> tf.Tensor:
    """Returns uint8 [H, W, 1], the ids in a PNG. It is turned by its own EXIF tag."""
    labels = label_png.decode(encoded, options.max_pixels)
    if options.apply_exif_orientation:
        labels = tf.ensure_shape(exif.upright(labels, exif.orientation(encoded)), [None, None, 1])
    return labels


def decode_masks(
    encoded: tf.Tensor,
    height: int | tf.Tensor,
    width: int | tf.Tensor,
    options: ImageOptions = DEFAULT_OPTIONS,
) -> tf.Tensor:
    """Returns uint8 [N, H, W] from N PNGs of one size: 1 where the stored value is above 0.

    That value is a palette's index, or the greatest of a pixel's colours. Alpha is ignored.
    height and width are used only where N is 0, and of the options only the limit.
    """
    encoded = checked(
        encoded,
        tf.reduce_all(_is_jpeg_or_png(encoded)),
        refusals.NO_MASK,
    )
    count, limit = tf.size(encoded), options.max_pixels

    def usual() -> tf.Tensor:
        largest = tf.reduce_max(image_headers.png_size(encoded), axis=0)
        return _stacked(_gray_mask, image_headers.limited(encoded, largest, limit), count)

    def rare() -> tf.Tensor:
        return _stacked(lambda file: _any_mask(file, limit), encoded, count)

    def decode_all() -> tf.Tensor:
        return tf.cond(tf.reduce_all(label_png.is_shallow_gray(encoded)), usual, rare)

    no_masks = [0, tf.cast(height, tf.int32), tf.cast(width, tf.int32)]
    masks = tf.cond(count > 0, decode_all, lambda: tf.zeros(no_masks, tf.uint8))
    masks.set_shape([None, None, None])
    return masks


def wrap_raw_pixels(
    encoded: tf.Tensor, image_format: tf.Tensor, height: tf.Tensor, width: tf.Tensor
) -> tf.Tensor:
    """Returns encoded; or, if it holds bare uint8 [height, width, 1 to 4] pixels, a PNG of them.

    Bare pixels cannot be decoded without the record's other keys, and a PNG can. It is not
    compressed, so it costs little.
    """

    def as_png() -> tf.Tensor:
        image = tf.reshape(tf.io.decode_raw(encoded, tf.uint8), [height, width, -1])
        return tf.raw_ops.EncodePng(image=image, compression=0)  # the wrapper adds 20 ops

    sizes = height * width * tf.constant(RAW_CHANNELS)
    fits = tf.reduce_any(tf.equal(tf.strings.length(encoded), sizes)) & (height * width > 0)
    raw = tf.reduce_any(tf.equal(image_format, ["raw", "RAW"]))
    return tf.cond(raw & fits, as_png, lambda: encoded)


def _signature(encoded: tf.Tensor, length: int = 3) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, length)


def _is_jpeg_or_png(encoded: tf.Tensor) -> tf.Tensor:
    signature = _signature(encoded)
    return tf.equal(signature, JPEG) | tf.equal(signature, PNG)


def _stacked(
    decode: Callable[[tf.Tensor], tf.Tensor], files: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    def add(index: tf.Tensor, masks: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        return index + 1, masks.write(index, decode(files[index]))

    start = (0, tf.TensorArray(tf.uint8, count, element_shape=[None, None]))
    return tf.while_loop(lambda index, _: index < count, add, start)[1].stack()


def _gray_mask(file: tf.Tensor) -> tf.Tensor:
    """For JPEGs, which the op reads too, and for gray PNGs of up to 8 bits."""
    return tf.minimum(tf.squeeze(tf.io.decode_png(file, channels=1), axis=2), 1)


def _any_mask(file: tf.Tensor, max_pixels: int) -> tf.Tensor:
    def fitting(size: tf.Tensor) -> tf.Tensor:
        return image_headers.limited(file, size, max_pixels)

    return tf.cond(
        tf.equal(_signature(file), PNG),
        lambda: label_png.above_zero(fitting(image_headers.png_size(file))),
        lambda: _gray_mask(fitting(image_headers.jpeg_size(file))),
    )


def _widened(image: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return (
        image if dtype == tf.uint8 else tf.cast(tf.cast(image, tf.int32) * pixels.TO_16_BITS, dtype)
    )


def _decode_rare_format(encoded: tf.Tensor, channels: int, max_pixels: int) -> tf.Tensor:
    signature = _signature(encoded)
    gif = tf.equal(signature, rare_formats.GIF)
    known = gif | tf.equal(_signature(encoded, 2), rare_formats.BMP)
    webp = tf.equal(signature, rare_formats.WEBP) & _READS_WEBP
    refusal = tf.where(tf.equal(encoded, ""), refusals.EMPTY, NO_IMAGE)
    encoded = checked(encoded, known | webp, refusal)
    size = tf.where(gif, image_headers.gif_size(encoded), image_headers.bmp_size(encoded))
    size = tf.where(webp, image_headers.webp_size(encoded), size)
    encoded = image_headers.limited(encoded, size, max_pixels)

    def gif_or_bmp() -> tf.Tensor:
        return tf.cond(gif, lambda: _first_frame(encoded), lambda: _decode_bmp(encoded))

    if _READS_WEBP:  # its decoder cannot drop alpha
        image = tf.cond(webp, lambda: tf.io.decode_webp(encoded)[0, :, :, :3], gif_or_bmp)
    else:
        image = gif_or_bmp()
    if channels == 3:
        return image
    gray = tf.reduce_sum(tf.cast(image, tf.float32) * pixels.LUMA, -1, keepdims=True)
    return tf.cast(tf.round(gray), tf.uint8)


def _first_frame(encoded: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.DecodeImage(contents=encoded, channels=3, expand_animations=False)


def _decode_bmp(encoded: tf.Tensor) -> tf.Tensor:
    """TensorFlow ignores a BMP's palette, and gives the indices as gray."""
    header_bytes, bits, compression = image_headers.bmp_format(encoded)
    uncompressed = tf.reduce_any(tf.equal(compression, rare_formats.BMP_UNCOMPRESSED))
    known = uncompressed & tf.reduce_any(tf.equal(bits, rare_formats.BMP_BITS))
    image = _first_frame(checked(encoded, known, refusals.RARE_BMP))

    def colored() -> tf.Tensor:
        start = tf.minimum(14 + header_bytes, tf.strings.length(encoded))
        stored = tf.strings.substr(encoded, start, 1024)
        bgrx = tf.reshape(tf.io.decode_raw(stored, tf.uint8, fixed_length=1024), [256, 4])
        return tf.gather(tf.gather(bgrx, [2, 1, 0], axis=1), tf.cast(image[:, :, 0], tf.int32))

    return tf.cond(tf.equal(bits, 8), colored, lambda: image)
