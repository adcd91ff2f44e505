"""Image formats, checked against Pillow."""

import io

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal
from PIL import Image

from bakeline.builders import dataset_builder
from bakeline.builders.decoder_builder import TfExampleDecoder
from bakeline.data.tf.codecs import images
from tests.detection_records import detection_record, jpeg, pixels
from tests.support import reader, write_records


@pytest.fixture(scope="module")
def decode():
    """Traced once, as in a pipeline."""
    traced = tf.function(TfExampleDecoder().decode, input_signature=[tf.TensorSpec([], tf.string)])
    return lambda image, **options: traced(detection_record(image, **options))["image"].numpy()


def saved(image, file_format, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


def as_pillow_reads(encoded, mode="RGB"):
    return np.asarray(Image.open(io.BytesIO(encoded)).convert(mode))


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [("PNG", "L"), ("PNG", "LA"), ("PNG", "P"), ("PNG", "RGBA"), ("BMP", "RGB"), ("GIF", "P")],
)
def test_the_bytes_choose_the_codec(decode, file_format, mode):
    encoded = saved(Image.fromarray(pixels()).convert(mode), file_format)
    assert_array_equal(decode(encoded, extra={"image/format": "jpeg"}), as_pillow_reads(encoded))


def test_an_animation_gives_its_first_frame(decode):
    first, second = (Image.fromarray(pixels(seed=seed)) for seed in (1, 2))
    encoded = saved(first, "GIF", save_all=True, append_images=[second])
    assert_array_equal(decode(encoded), as_pillow_reads(encoded))


@pytest.mark.parametrize("channels", [3, 4])
def test_webp_is_read_where_tensorflow_can(decode, channels):
    image = pixels(channels=channels)
    encoded = saved(Image.fromarray(image), "WEBP", lossless=True, exact=True)
    if hasattr(tf.io, "decode_webp"):
        assert_array_equal(decode(encoded), image[..., :3])
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match="WebP needs a newer TensorFlow"):
            decode(encoded)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_raw_pixels_take_the_stored_size(decode, channels):
    image = pixels(channels=channels)
    extra = {"image/format": "RAW", "image/height": 6, "image/width": 8}
    expected = np.broadcast_to(image[..., :3], (6, 8, 3))
    assert_array_equal(decode(image.tobytes(), extra=extra), expected)


@pytest.mark.parametrize("file_format", ["PNG", "BMP", "GIF"])
def test_gray_values_survive_as_one_channel(file_format):
    gray = pixels(channels=1)
    encoded = saved(Image.fromarray(gray[..., 0]).convert("RGB"), file_format)
    assert_array_equal(images.decode_image(tf.constant(encoded), channels=1), gray)


def test_the_accurate_dct_gives_pillows_pixels():
    encoded = jpeg(pixels(16, 16, 1))
    image = TfExampleDecoder(dct_method="INTEGER_ACCURATE").decode(detection_record(encoded))
    assert_array_equal(image["image"], as_pillow_reads(encoded))


@pytest.mark.parametrize(
    ("encoded", "words"), [(b"", "The image is empty"), (b"/9j/4AAQ", "The image is no JPEG")]
)
def test_a_bad_image_names_its_record(tmp_path, encoded, words):
    path = write_records(tmp_path / "data", [detection_record(), detection_record(encoded)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"data, record 1: {words}"):
        list(dataset_builder.build(reader(path, text="num_epochs: 1")))


def test_a_cut_off_jpeg_is_an_error(decode):
    encoded = jpeg(pixels(64, 64))
    with pytest.raises(tf.errors.InvalidArgumentError):
        decode(encoded[: len(encoded) // 2])


def test_an_empty_mask_is_explained():
    with pytest.raises(tf.errors.InvalidArgumentError, match="one PNG for each box"):
        images.decode_masks(tf.constant([b""]), 1, 1)
