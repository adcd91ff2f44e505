import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from bakeline.data.tf.codecs.jpeg import PendingImage


@tf.function(
    input_signature=[tf.TensorSpec([], tf.string), *[tf.TensorSpec([2], tf.int32)] * 2],
    autograph=False,
)
def window(encoded, corner, size):
    return PendingImage(encoded).window(corner, size)


def noise(height, width, mode="RGB", **options):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, **{"format": "JPEG", **options})
    return file.getvalue()


@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (17, 33), (96, 128), (131, 77)])
@pytest.mark.parametrize(
    "options",
    [
        {"subsampling": "4:4:4"},
        {"subsampling": "4:2:2"},
        {"subsampling": "4:2:0"},
        {"progressive": True},
        {"restart_marker_blocks": 3},
        {"mode": "L"},
        {"mode": "CMYK"},
        {"format": "PNG"},
    ],
    ids=str,
)
def test_a_window_has_the_pixels_of_a_whole_decode(shape, options):
    encoded = noise(*shape, **options)
    whole = tf.io.decode_jpeg(encoded, 3, dct_method="INTEGER_ACCURATE").numpy()
    rng = np.random.default_rng(1)
    for _ in range(60):
        start = rng.integers(shape, dtype=np.int32)
        stop = rng.integers(start, shape, dtype=np.int32) + 1
        wanted = whole[start[0] : stop[0], start[1] : stop[1]]
        np.testing.assert_array_equal(window(encoded, start, stop - start), wanted)


@pytest.mark.parametrize("length", [0, 1, 2, -2000])
def test_a_file_that_is_cut_off_below_the_window_fails(length):
    with pytest.raises(tf.errors.InvalidArgumentError):
        window(noise(256, 64)[:length], [0, 0], [8, 8])
