"""Backgrounds against Pillow, which rounds 8 bits after each axis too, but in either order."""

import numpy as np
import pytest
from PIL import Image

from bakeline.kernels.images.cover import cover


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.uint8, 1), (np.float32, 1e-4)])
def test_it_equals_pillow(dtype, tolerance):
    rng = np.random.default_rng(0)
    for rows, columns, height, width in rng.integers(1, 90, (200, 4)).tolist():
        image, place = rng.choice([0, 77, 255], (rows, columns, 3)).astype(dtype), rng.random()
        size = np.minimum(
            min(rows / height, columns / width) * np.array([width, height]), [columns, rows]
        )
        corner = ([columns, rows] - size) * place
        box = *corner, *np.minimum(corner + size, [columns, rows])
        planes = (Image.fromarray(image[..., channel]) for channel in range(3))
        wanted = np.dstack([p.resize((width, height), Image.BILINEAR, box) for p in planes])
        got = cover(image, height, width, place=place)
        assert got.dtype == dtype and abs(got.astype(float) - wanted).max() <= tolerance
