"""Detection records made of scikit-image's photographs."""

from pathlib import Path

import numpy as np
import skimage
from PIL import Image

from bakeline import parallel
from bakeline.data import writing
from benchmarks.records import encoded, example

CLASSES = 90
_PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "hubble_deep_field.jpg",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)
_COUNT, _FILES = 320, 8


def write_records(folder, *, mixed=False, masks=False, like_coco=False):
    """320 images in 8 files, with about 7 boxes each, and if asked an elliptical mask in each.

    They are JPEGs of 640x480, or of COCO's sizes. Mixed, their sides run from 200 to 4,000 pixels,
    evenly in the logarithm, and one in twenty is progressive and one a PNG.
    """
    photos = [Image.open(Path(skimage.data_dir) / name).convert("RGB") for name in _PHOTOS]

    def make(number):
        return _record(photos[number % len(photos)], number, mixed, masks, like_coco)

    records = parallel.ordered_map(make, range(_COUNT), parallel.cores())
    paths = [Path(folder) / f"train-{index}.tfrecord" for index in range(_FILES)]
    writing.write_records(records, paths, count=_COUNT)
    return list(map(str, paths))


def _record(photo, number, mixed, masks, like_coco):
    rng, size = np.random.default_rng(number), (640, 480)
    options = {"quality": 95, "subsampling": "4:2:0", "progressive": mixed and number % 20 == 7}
    if like_coco:
        size = (int(rng.choice([500, 640])), int(rng.integers(330, 500)))[:: rng.choice([1, 1, -1])]
    if mixed:
        long = int(267 * (4000 / 267) ** rng.random())
        size = (long, long * 3 // 4)[:: rng.choice([1, -1])]
        options = {"kind": "PNG", "compress_level": 1} if number % 20 == 17 else options
    extent = np.array(photo.size) * rng.uniform(0.7, 1)
    corner = rng.uniform(0, photo.size - extent)
    image = photo.resize(size, Image.BILINEAR, (*corner, *(corner + extent)))
    radii = rng.uniform(0.03, 0.3, (rng.integers(1, 14), 2))
    centres = rng.uniform(radii, 1 - radii)
    labels = rng.integers(1, CLASSES + 1, len(radii))
    features = {
        "image/encoded": [encoded(image, **options)],
        "image/source_id": [b"%d" % number],
        "image/height": [image.height],
        "image/width": [image.width],
        "image/object/class/label": labels.tolist(),
    }
    boxes = np.hstack([centres - radii, centres + radii])
    for name, column in zip(("ymin", "xmin", "ymax", "xmax"), boxes.T, strict=True):
        features[f"image/object/bbox/{name}"] = column.tolist()
    if masks:
        y, x = np.ogrid[0 : 1 : image.height * 1j, 0 : 1 : image.width * 1j]
        ellipses = (
            np.uint8(((y - cy) / ry) ** 2 + ((x - cx) / rx) ** 2 <= 1)
            for (cy, cx), (ry, rx) in zip(centres, radii, strict=True)
        )
        features["image/object/mask"] = [encoded(Image.fromarray(e), "PNG") for e in ellipses]
    return example(features)
