"""Detection records made of scikit-image's photographs."""

import functools
from pathlib import Path

import numpy as np
import skimage
import tensorflow as tf
from PIL import Image

from bakeline import parallel
from bakeline.data import dataset_util
from benchmarks import plain_detection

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

    records = list(parallel.ordered_map(make, range(_COUNT), parallel.cores()))
    paths = [str(Path(folder) / f"train-{index}.tfrecord") for index in range(_FILES)]
    for path, numbers in zip(paths, np.split(np.arange(_COUNT), _FILES), strict=True):
        with tf.io.TFRecordWriter(path) as writer:
            for number in numbers:
                writer.write(records[number])
    return paths


def _record(photo, number, mixed, masks, like_coco):
    rng, size = np.random.default_rng(number), (640, 480)
    encode = functools.partial(tf.io.encode_jpeg, progressive=mixed and number % 20 == 7)
    if like_coco:
        size = (int(rng.choice([500, 640])), int(rng.integers(330, 500)))[:: rng.choice([1, 1, -1])]
    if mixed:
        long = int(267 * (4000 / 267) ** rng.random())
        size = (long, long * 3 // 4)[:: rng.choice([1, -1])]
        encode = functools.partial(tf.io.encode_png, compression=1) if number % 20 == 17 else encode
    extent = np.array(photo.size) * rng.uniform(0.7, 1)
    corner = rng.uniform(0, photo.size - extent)
    image = photo.resize(size, Image.BILINEAR, (*corner, *(corner + extent)))
    radii = rng.uniform(0.03, 0.3, (rng.integers(1, 14), 2))
    centres = rng.uniform(radii, 1 - radii)
    labels = rng.integers(1, plain_detection.CLASSES + 1, len(radii))
    features = {
        "image/encoded": dataset_util.bytes_feature(encode(np.asarray(image)).numpy()),
        "image/source_id": dataset_util.bytes_feature(b"%d" % number),
        "image/height": dataset_util.int64_feature(image.height),
        "image/width": dataset_util.int64_feature(image.width),
        "image/object/class/label": dataset_util.int64_list_feature(labels),
    }
    boxes = np.hstack([centres - radii, centres + radii])
    for name, column in zip(("ymin", "xmin", "ymax", "xmax"), boxes.T, strict=True):
        features[f"image/object/bbox/{name}"] = dataset_util.float_list_feature(column)
    if masks:
        y, x = np.ogrid[0 : 1 : image.height * 1j, 0 : 1 : image.width * 1j]
        ellipses = (
            np.uint8(((y - cy) / ry) ** 2 + ((x - cx) / rx) ** 2 <= 1)
            for (cy, cx), (ry, rx) in zip(centres, radii, strict=True)
        )
        files = [tf.io.encode_png(ellipse[..., None]).numpy() for ellipse in ellipses]
        features["image/object/mask"] = dataset_util.bytes_list_feature(files)
    return tf.train.Example(features={"feature": features}).SerializeToString()
