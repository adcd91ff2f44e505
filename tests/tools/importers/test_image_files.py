"""What convert accepts, the reader decodes, and to the same pixels."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import ExifTags, Image

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.tf.codecs import images
from bakeline.errors import DataError
from bakeline.tools.importers import image_files, label_images, label_pairs

RGB = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)
PICTURE = Image.fromarray(RGB)


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def tiff(pixels, **options):
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def rgb_bmp():
    """32 bits a pixel, with masks that put red first."""
    header = struct.pack("<IiiHHI20x4I", 56, 9, -6, 1, 32, 3, 0xFF, 0xFF00, 0xFF0000, 0xFF000000)
    pixels = PICTURE.convert("RGBA").tobytes()
    return struct.pack("<2sI4xI", b"BM", 70 + len(pixels), 70) + header + pixels


@pytest.fixture
def put(tmp_path):
    def write(data, name="a.tif"):
        (tmp_path / name).write_bytes(data)
        return str(tmp_path / name)

    return write


def read_back(path, **decoding):
    header = image_files.inspect(path)
    encoded = tf.constant(image_files.encoded(path, header))
    pixels = images.decode_image(encoded, ImageOptions(**decoding)).numpy()
    assert pixels.shape[:2] == (header.height, header.width)
    return pixels


@pytest.mark.parametrize(
    "data",
    [
        *(saved(PICTURE.convert(mode), "TIFF") for mode in ("1", "L", "P", "RGB", "RGBA", "CMYK")),
        saved(PICTURE, "TIFF", compression="tiff_lzw"),
        saved(PICTURE, "PPM"),
        saved(PICTURE, "WEBP", lossless=True),
        saved(PICTURE.convert("1"), "BMP"),
        saved(PICTURE, "BMP") + bytes(100),
        rgb_bmp(),
        saved(PICTURE, "JPEG2000"),
    ],
    ids=range(13),
)
def test_the_reader_gets_the_files_pixels(put, data):
    np.testing.assert_array_equal(read_back(put(data)), Image.open(io.BytesIO(data)).convert("RGB"))


def test_16_bit_tiffs_keep_their_bits(put):
    deep = RGB * np.uint16(200)
    planes = tiff(deep.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    for data in (tiff(deep), planes):
        np.testing.assert_array_equal(read_back(put(data), keep_16_bits=True), deep)
    gray = read_back(put(tiff(deep[..., 0], byteorder=">")), keep_16_bits=True)
    np.testing.assert_array_equal(gray[..., 1], deep[..., 0])


@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_tiff_is_stored_unturned_like_any_other_image(put, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = put(saved(Image.fromarray(RGB[..., 0]), "TIFF", exif=exif))
    assert image_files.inspect(path).orientation == orientation
    np.testing.assert_array_equal(read_back(path)[..., 0], RGB[..., 0])


def test_further_pages_and_bands_are_reported(put):
    for data, words in [
        (tiff(np.zeros((5, 6, 9), np.uint8)), "4 more page"),
        (tiff(np.zeros((6, 9, 4), np.uint8), photometric="rgb", extrasamples=[0]), "1 more band"),
        (saved(PICTURE, "TIFF", save_all=True, append_images=[PICTURE.resize((8, 2))]), "1 more"),
    ]:
        assert words in image_files.inspect(put(data)).notes[0][1]
    preview = saved(PICTURE, "TIFF", save_all=True, append_images=[PICTURE.resize((3, 2))])
    assert not image_files.inspect(put(preview)).notes


PNG = saved(PICTURE, "PNG")


@pytest.mark.parametrize(
    "data",
    [
        PNG[:-12],
        PNG[:-13] + bytes([PNG[-13] ^ 1]) + PNG[-12:],
        saved(PICTURE, "JPEG")[:-2],
        saved(PICTURE, "BMP")[:-20],
        tiff(RGB)[:-20],
        tiff(np.float32(RGB[..., 0])),
    ],
    ids=range(6),
)
def test_what_the_reader_would_fail_on_is_refused(put, data):
    path = put(data)
    with pytest.raises(DataError, match=r"a\.tif"):
        image_files.inspect(path)
    with pytest.raises(DataError, match=r"a\.tif"):
        label_images.read(label_pairs.Pair("a", path, None))


def test_the_limits_are_the_readers_and_not_pillows(put, monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    monkeypatch.setattr(image_files, "JPEG_VALUES", RGB.size)
    assert read_back(put(tiff(RGB))).shape == RGB.shape
    assert image_files.inspect(put(saved(PICTURE, "JPEG"))).format == "png"
    assert Image.MAX_IMAGE_PIXELS == 10
    with pytest.raises(DataError, match="16385 x 16384 pixels, over the limit of 268,435,456"):
        image_files.inspect(put(b"P5 16385 16384 255\n"))


@pytest.mark.parametrize(
    "data",
    [
        tiff(np.uint8([[0, 1, 2, 3]]), bitspersample=4),
        b"P5 4 1 3\n" + bytes([0, 1, 2, 3]),
        b"P2 4 1 1000\n0 1 2 3\n",
    ],
    ids=range(3),
)
def test_class_ids_are_not_stretched(put, data):
    pair = label_pairs.Pair("a", put(saved(PICTURE.resize((4, 1)), "PNG"), "i.png"), put(data))
    labels = Image.open(io.BytesIO(label_images.read(pair)["labels"]))
    assert np.asarray(labels).tolist() == [[0, 1, 2, 3]]
