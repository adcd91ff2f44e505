"""apply_exif_orientation, keep_16_bits and max_image_pixels, on each way to read an image."""

import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from bakeline.builders import dataset_builder, inputs
from bakeline.builders.decoder_builder import TfExampleDecoder
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.tf.codecs import exif, images, label_png
from bakeline.data.tf.codecs.jpeg import PendingImage
from bakeline.errors import ConfigError, DataError
from tests import detection_records
from tests.data.codecs import pictures
from tests.data.codecs.pictures import as_shown, as_stored, claiming, tagged
from tests.support import numbered_record, reader, write_records

FORMATS = ["JPEG", "PNG", *(["WEBP"] if hasattr(tf.io, "decode_webp") else [])]
GRAY_RAMP = np.arange(0, 240, 5, dtype=np.uint8).reshape(6, 8)  # JPEG codecs nearly agree on it
DEEP = np.random.default_rng(0).integers(0, 65536, (6, 8, 3), np.uint16)


def traced(function):
    return tf.function(function, input_signature=[tf.TensorSpec([], tf.string)], autograph=False)


upright = traced(lambda f: images.decode_image(f, ImageOptions(apply_exif_orientation=True)))
plain = traced(lambda file: images.decode_image(file))
up_to_48 = traced(lambda file: images.decode_image(file, ImageOptions(max_pixels=48)))
orientation = traced(exif.orientation)


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("file_format", FORMATS)
def test_each_orientation_gives_what_pillow_shows(file_format, endian):
    for tag in range(10):
        encoded = tagged(file_format, tag, GRAY_RAMP, endian)
        assert_allclose(np.int32(upright(encoded)), as_shown(encoded), atol=2)
        assert_allclose(np.int32(plain(encoded)), as_stored(encoded), atol=2)


@settings(max_examples=100)
@given(st.sampled_from(FORMATS), st.integers(3, 120), st.binary(max_size=6), st.booleans())
def test_any_bytes_give_an_orientation(file_format, start, noise, cut):
    whole = tagged(file_format, 6)
    damaged = whole[:start] + noise + (b"" if cut else whole[start + 4 :])
    assert 1 <= int(orientation(damaged)) <= 8


@pytest.mark.parametrize("read", pictures.ROUTES)
def test_every_route_turns_the_image_and_has_the_limit(tmp_path, read):
    files = [tagged("JPEG", 6, GRAY_RAMP), tagged("JPEG", 1, detection_records.pixels(7, 7))]
    results = read(tmp_path, files, "apply_exif_orientation: true max_image_pixels: 48")
    assert_allclose(np.float32(next(results)), as_shown(files[0]), atol=2)
    words = r"(data, record 1|backgrounds, record 0).*7 7.*limit of 48 .*max_image_pixels"
    with pytest.raises((tf.errors.InvalidArgumentError, DataError), match=words):
        next(results)


def test_a_pipeline_names_the_record_whose_image_is_too_large(tmp_path):
    path = write_records(
        tmp_path / "data", [detection_records.detection_record(claiming("PNG", 60_000))]
    )
    config = reader(path, text='feature { key: "image/encoded" type: IMAGE }')
    words = r"data, record 0: .*60000 60000.*268,435,456.*max_image_pixels"
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        next(iter(dataset_builder.build(config)))


def test_serving_turns_the_image_as_training_does(tmp_path):
    record = detection_records.detection_record(tagged("PNG", 6))
    config = pictures.pipeline_config(tmp_path, [record], "apply_exif_orientation: true")
    config.model.ssd.feature_extractor.type = "ssd_mobilenet_v2"
    receiver = inputs.create_predict_input_fn(config.model, config.train_input_reader)()
    image, (fed,) = receiver.features["image"], receiver.receiver_tensors.values()
    with tf.compat.v1.Session(graph=image.graph) as session:
        assert session.run(image, {fed: record}).shape == (1, 8, 6, 3)


def test_by_default_the_pixels_decide_the_size_and_16_bits_are_cut(tmp_path):
    extra = {"image/height": 80, "image/width": 60}
    record = detection_records.detection_record(tf.io.encode_png(DEEP).numpy(), extra=extra)
    example = TfExampleDecoder().decode(record)
    assert_array_equal(example["original_image_spatial_shape"], [6, 8])
    assert_array_equal(example["image"], DEEP >> 8)


def test_cmyk_is_converted():
    file = io.BytesIO()
    Image.new("RGB", (8, 8), (200, 100, 30)).convert("CMYK").save(file, "JPEG", quality=100)
    assert_allclose(np.int32(plain(file.getvalue())), np.tile([200, 100, 30], (8, 8, 1)), atol=3)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA"])
def test_a_bmp_has_its_colors(mode):
    file, image = io.BytesIO(), Image.fromarray(detection_records.pixels(5, 7))
    (image.quantize(7) if mode == "P" else image.convert(mode)).save(file, "BMP")
    assert_array_equal(plain(file.getvalue()), as_stored(file.getvalue()))


def test_a_bmp_that_tensorflow_cannot_decode_is_explained():
    file, run_length = io.BytesIO(), bytearray(tagged("BMP", 1, GRAY_RAMP))
    Image.new("1", (8, 8)).save(file, "BMP")
    run_length[30] = 1
    for encoded in (file.getvalue(), bytes(run_length)):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Save it as PNG"):
            plain(encoded)


@pytest.mark.parametrize("read", pictures.LAYOUTS)
def test_every_layout_keeps_16_bits(tmp_path, read):
    (image,) = read(tmp_path, [tf.io.encode_png(DEEP).numpy()], "keep_16_bits: true")
    assert_array_equal(image, DEEP)


def test_8_bits_are_stretched_to_16():
    for file_format in [*FORMATS, "BMP", "GIF"]:
        encoded = tagged(file_format, 1)
        deep = images.decode_image(tf.constant(encoded), ImageOptions(keep_16_bits=True))
        assert_array_equal(deep, plain(encoded).numpy().astype(np.uint16) * 257)


def test_16_bits_are_refused_where_255_is_white(tmp_path):
    encoded, brighter = detection_records.png(GRAY_RAMP), " step { random_adjust_brightness {} }"
    with pytest.raises(ConfigError, match="keep_16_bits does not apply to the input functions"):
        pictures.training(tmp_path, [encoded], "keep_16_bits: true")
    with pytest.raises(ConfigError, match=r"random_adjust_brightness clips at 255.*normalize_im"):
        pictures.detection(tmp_path, [encoded], "keep_16_bits: true" + brighter)


@pytest.mark.parametrize(
    "option", ["apply_exif_orientation: true", "keep_16_bits: true", "max_image_pixels: 9"]
)
def test_an_option_without_an_image_to_decode_is_refused_by_name(tmp_path, option):
    label_map = detection_records.write_label_map(tmp_path / "labels", "cat")
    for record, text in [
        (numbered_record(0), ""),
        (detection_records.detection_record(), 'feature { key: "image/height" type: INT64 }'),
        (
            detection_records.sequence_record([detection_records.pixels()], [[]], [[]]),
            f'label_map_path: "{label_map}"',
        ),
    ]:
        config = reader(write_records(tmp_path / "data", [record]), text=f"{option} {text}")
        with pytest.raises(ConfigError, match=f"{option.split(':')[0]} does not apply"):
            dataset_builder.build(config)


@pytest.mark.parametrize("file_format", [*FORMATS, "BMP", "GIF"])
def test_the_limit_is_exact_in_each_format(file_format):
    assert up_to_48(tagged(file_format, 1)).shape == (6, 8, 3)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\[7 8\]"):
        up_to_48(tagged(file_format, 1, detection_records.pixels(7, 8)))


@pytest.mark.parametrize("file_format", ["PNG", "BMP", "GIF"])
def test_a_header_that_claims_gigabytes_is_refused(file_format):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"60000 60000.*268,435,456"):
        plain(claiming(file_format, 60_000))


def test_so_is_a_jpeg_even_if_it_would_be_scaled_down(tmp_path):
    huge = claiming("JPEG", 60_000)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"record 0: .* 178,956,970 pixels"):
        next(pictures.detection(tmp_path, [huge], ""))
    corner, size, least = tf.constant([[0, 0], [64, 64], [8, 8]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_image_pixels"):
        PendingImage(tf.constant(huge)).rough_window(corner, size, least)


def test_so_are_masks_and_label_maps():
    huge = claiming("PNG", 20_000)
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_image_pixels"):
        images.decode_masks(tf.constant([detection_records.png(GRAY_RAMP), huge]), 6, 8)
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_image_pixels"):
        label_png.decode(tf.constant(huge))
