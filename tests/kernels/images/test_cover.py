"""Backgrounds against Pillow, which rounds 8 bits after each axis too, but in either order."""

import numpy as np
import pytest
from PIL import Image

from bakeline.kernels.images.cover import cover
from bakeline.kernels.runtime import streams


def covered(device, images, height, width, places):
    executor, places = streams.Cpu() if device == "cpu" else streams.gpu(0), np.array(places)
    return executor.run(lambda s: s.download([cover(images, height, width, places, s)])[0].copy())


def by_pillow(image, height, width, place):
    whole = np.array(image.shape[1::-1])
    size = np.minimum(min(whole / [width, height]) * np.array([width, height]), whole)
    box = *(corner := (whole - size) * place), *np.minimum(corner + size, whole)
    planes = np.moveaxis(image.astype(np.uint8 if image.itemsize == 1 else np.float32), 2, 0)
    return np.dstack(
        [Image.fromarray(p).resize((width, height), Image.BILINEAR, box) for p in planes]
    )


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("dtype", "tolerance"), [("u1", 1), ("u2", 0.5001), ("f4", 1e-4)])
def test_it_equals_pillow(device, dtype, tolerance):
    rng = np.random.default_rng(0)
    for size, *shapes in rng.integers(1, 90, (30, 4, 2)).tolist():
        images = [rng.choice([0, 77, 255], (*shape, 3)).astype(dtype) for shape in shapes]
        stack = covered(device, images, *size, places := rng.random(3))
        np.testing.assert_array_equal(stack, covered("cpu", images, *size, places))
        assert stack.dtype == dtype
        for got, image, place in zip(stack, images, places, strict=True):
            assert abs(got.astype(float) - by_pillow(image, *size, place)).max() <= tolerance


def test_a_background_is_cropped_and_never_squeezed():
    wide = np.arange(2 * 6 * 3, dtype=np.uint8).reshape(2, 6, 3)
    stack = covered("cpu", [wide] * 3, 2, 2, [0, 0.5, 1])
    np.testing.assert_array_equal(np.hstack(stack), wide)
