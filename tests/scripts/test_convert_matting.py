"""`convert --format=matting`, on the ways that people store mattes."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tifffile
from PIL import Image

from bakeline.builders import config_util, dataset_builder
from bakeline.errors import DataError
from bakeline.scripts.main import main
from bakeline.tools.importers import mattes

IMAGE = np.arange(0, 180, 10, dtype=np.uint8).reshape(2, 3, 3)
ALPHA = np.uint8([[0, 51, 102], [153, 204, 255]])

pytestmark = pytest.mark.usefixtures("in_a_folder")


def save(name, pixels):
    if name.endswith(".npy"):
        np.save(name, pixels)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, pixels, photometric="rgb" if pixels.ndim == 3 else None)
    else:
        Path(name).write_bytes(tf.io.encode_png(np.atleast_3d(pixels)).numpy())
    return name


def converted(*flags):
    assert main(["convert", "--format=matting", "--output=a.tfrecord", *flags]) == 0
    reader = config_util.read_input_reader("a.config")
    return list(dataset_builder.build(reader).as_numpy_iterator())


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("grey.png", ALPHA),
        ("rgb.png", np.dstack([ALPHA] * 3)),
        ("opaque.png", np.dstack([ALPHA] * 3 + [ALPHA | 255])),
        ("cutout.png", np.dstack([IMAGE, ALPHA])),
        ("deep.png", ALPHA * np.uint16(257)),
        ("deep.tif", np.dstack([ALPHA * np.uint16(257)] * 3)),
        ("floats.tif", np.float32(ALPHA / 255)),
        ("fractions.npy", ALPHA / 255),
        ("levels.npy", ALPHA * 1.0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_every_way_to_store_alpha_reads_alike(name, stored):
    image, alpha = mattes.read(save("image.png", IMAGE), save(name, stored), as_float=False)
    np.testing.assert_array_equal(image, IMAGE)
    np.testing.assert_allclose(alpha[..., 0], ALPHA / 255, atol=1e-7)


def test_a_mask_of_zeros_and_ones_is_opaque_where_it_is_one(caplog):
    _, alpha = mattes.read(save("i.png", IMAGE), save("a.png", ALPHA % 2), as_float=False)
    np.testing.assert_array_equal(alpha[..., 0], ALPHA % 2)
    assert "read as a mask" in caplog.text


def test_the_starter_config_runs_on_pairs_of_any_size():
    sizes = [(1, 1), (1, 3), (2, 3)]
    for number, (height, width) in enumerate(sizes):
        Image.fromarray(IMAGE[:height, :width]).save(f"photo{number}.bmp")
        save(f"matte_0{number}.png", ALPHA[:height, :width])
    examples = converted("--images=photo*", "--alphas=matte*")
    assert [example["alpha"].shape[:2] for example in examples] == sizes
    assert examples[2]["name"] == b"photo2.bmp"
    np.testing.assert_array_equal(examples[2]["image"][0, 0], [0, 177, 64])
    np.testing.assert_allclose(examples[2]["image"][1, 2], examples[2]["foreground"][1, 2])


def test_rgba_files_keep_all_16_bits():
    deep = np.uint16([[[1, 300, 65535, 12345]]])
    image, alpha = mattes.read(save("b.png", deep), None, as_float=True)
    np.testing.assert_allclose(np.dstack([image * 257, alpha * 65535]), deep, rtol=1e-6)
    save("a.png", np.dstack([IMAGE, ALPHA]))
    assert len(converted("--images=?.png")) == 2


def test_a_photo_is_turned_to_fit_its_matte():
    exif = Image.Exif()
    exif[0x0112] = 6  # a quarter turn clockwise
    Image.fromarray(IMAGE).save("i.png", exif=exif)
    image, _ = mattes.read("i.png", save("a.png", np.rot90(ALPHA, -1)), as_float=False)
    np.testing.assert_array_equal(image, np.rot90(IMAGE, -1))
    image, _ = mattes.read("i.png", save("a.png", ALPHA), as_float=False)
    np.testing.assert_array_equal(image, IMAGE)


def test_unusable_files_are_named():
    image = save("image.png", IMAGE)
    Path("cut.png").write_bytes(Path(image).read_bytes()[:50])
    for alpha, error in [
        (None, "image.png has no alpha channel"),
        (image, "image.png is in colour"),
        (save("turned.png", ALPHA.T), "is 3x2 pixels, but turned.png is 2x3. Resize"),
        (save("nan.npy", ALPHA * np.nan), "nan.npy holds float64 values from nan"),
        ("cut.png", "cut.png cannot be read"),
    ]:
        with pytest.raises(DataError, match=error):
            mattes.read(image, alpha, as_float=False)


@pytest.mark.parametrize("top", [1, 255])
def test_a_mask_in_a_16_bit_file_is_opaque_too(caplog, top):
    path = save("a.png", np.uint16(ALPHA % 2) * top)
    _, alpha = mattes.read(save("i.png", IMAGE), path, as_float=False)
    np.testing.assert_array_equal(alpha[..., 0], ALPHA % 2)
    assert "read as a mask" in caplog.text


def test_a_blank_matte_is_reported(capsys):
    paths = [f"--images={save('i.png', IMAGE)}", f"--alphas={save('a.png', 0 * ALPHA)}"]
    assert main(["convert", "--format=matting", "--output=a.tfrecord", *paths]) == 0
    assert "1 matte(s) that cover no pixel" in capsys.readouterr().err
