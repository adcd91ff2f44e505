"""Turns encoded images and masks into pixels. The bytes choose the codec."""

import tensorflow as tf

from bakeline.data.layouts.parsing import checked

_JPEG = b"\xff\xd8\xff"
_PNG = b"\x89PN"
_WEBP = b"RIF"

_READS_WEBP = hasattr(tf.io, "decode_webp")
_NO_IMAGE = (
    f"The image is no JPEG, PNG, GIF{', WebP' if _READS_WEBP else ''} or BMP file"
    f"{'' if _READS_WEBP else ' (WebP needs a newer TensorFlow)'}. Store the bytes as they "
    "are on disk. Bare uint8 pixels need image/format raw, image/height and image/width."
)
_EMPTY = (
    "The image is empty: image/encoded is missing or has 0 bytes. Write the records again, with "
    "the images included."
)


def decode_image(encoded: tf.Tensor, *, channels: int = 3, dct_method: str = "") -> tf.Tensor:
    """Returns uint8 [H, W, channels] from a scalar string. Animations give their first frame.

    Gray is repeated, alpha is dropped, 16 bits are cut to 8, and EXIF rotation is ignored.

    Args:
        encoded: a JPEG, PNG, GIF, BMP or, if TensorFlow can read it, WebP file.
        channels: 1 or 3.
        dct_method: for JPEGs, "INTEGER_ACCURATE", or "INTEGER_FAST", which is the same as "".
    """
    image = tf.cond(
        _is_jpeg_or_png(encoded),
        lambda: tf.io.decode_jpeg(encoded, channels, dct_method=dct_method),  # it reads PNG too
        lambda: _decode_rare_format(encoded, channels),
    )
    image.set_shape([None, None, channels])
    return image


def decode_masks(encoded: tf.Tensor, height: int | tf.Tensor, width: int | tf.Tensor) -> tf.Tensor:
    """Returns uint8 [N, H, W] from N PNGs of one size: 1 where a pixel is above 0, else 0.

    height and width are used only where N is 0.
    """
    encoded = checked(
        encoded,
        tf.reduce_all(_is_jpeg_or_png(encoded)),
        "A value of image/object/mask is empty or no PNG file. Store one PNG for each box.",
    )
    count = tf.size(encoded)

    def decode_one(index: tf.Tensor, masks: tf.TensorArray) -> tuple[tf.Tensor, tf.TensorArray]:
        mask = tf.squeeze(tf.io.decode_png(encoded[index], channels=1), axis=2)
        return index + 1, masks.write(index, tf.minimum(mask, 1))

    def decode_all() -> tf.Tensor:
        start = (0, tf.TensorArray(tf.uint8, count, element_shape=[None, None]))
        return tf.while_loop(lambda index, _: index < count, decode_one, start)[1].stack()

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
        pixels = tf.reshape(tf.io.decode_raw(encoded, tf.uint8), [height, width, -1])
        return tf.raw_ops.EncodePng(image=pixels, compression=0)  # the wrapper adds 20 ops

    sizes = height * width * tf.constant([1, 2, 3, 4])
    fits = tf.reduce_any(tf.equal(tf.strings.length(encoded), sizes)) & (height * width > 0)
    raw = tf.reduce_any(tf.equal(image_format, ["raw", "RAW"]))
    return tf.cond(raw & fits, as_png, lambda: encoded)


def _signature(encoded: tf.Tensor, length: int = 3) -> tf.Tensor:
    return tf.strings.substr(encoded, 0, length)


def _is_jpeg_or_png(encoded: tf.Tensor) -> tf.Tensor:
    signature = _signature(encoded)
    return tf.equal(signature, _JPEG) | tf.equal(signature, _PNG)


def _decode_rare_format(encoded: tf.Tensor, channels: int) -> tf.Tensor:
    signature = _signature(encoded)
    known = tf.equal(signature, b"GIF") | tf.equal(_signature(encoded, 2), b"BM")
    webp = tf.equal(signature, _WEBP) & _READS_WEBP
    encoded = checked(encoded, known | webp, tf.where(tf.equal(encoded, ""), _EMPTY, _NO_IMAGE))

    def gif_or_bmp() -> tf.Tensor:
        return tf.raw_ops.DecodeImage(contents=encoded, channels=3, expand_animations=False)

    if _READS_WEBP:  # its decoder cannot drop alpha
        image = tf.cond(webp, lambda: tf.io.decode_webp(encoded)[0, :, :, :3], gif_or_bmp)
    else:
        image = gif_or_bmp()
    if channels == 3:
        return image
    gray = tf.reduce_sum(tf.cast(image, tf.float32) * [0.299, 0.587, 0.114], -1, keepdims=True)
    return tf.cast(tf.round(gray), tf.uint8)
