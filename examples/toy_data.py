"""Records for the examples: images of one coloured rectangle, and volumes of bright rods."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data import dataset_util
from bakeline.data.layouts import volume


def fill_in(configs: dict[str, Any], folder: str) -> dict[str, Any]:
    """Gives each reader of a pipeline that names no files some records, written into folder."""
    for split, count in (("train", 256), ("eval", 64)):
        paths = configs[f"{split}_input_config"].tf_record_input_reader.input_path
        if not paths:
            paths.append(write_boxes(folder, count))
    return configs


def write_boxes(folder: str, count: int = 256) -> str:
    """Writes detection records of three classes into folder, and returns their file's path."""
    path, rng = str(Path(folder) / f"boxes-{count}.tfrecord"), np.random.default_rng(count)
    with tf.io.TFRecordWriter(path) as writer:
        for _ in range(count):
            writer.write(_box_record(rng))
    return path


def write_volumes(folder: str) -> str:
    """Writes eight volume records into folder, and returns their file's path."""
    path = str(Path(folder) / "volumes.tfrecord")
    rng = np.random.default_rng(0)
    with tf.io.TFRecordWriter(path) as writer:
        for _ in range(8):
            writer.write(_volume_record(rng))
    return path


def _box_record(rng: np.random.Generator) -> bytes:
    size = np.array([48, 64])
    low = rng.integers(0, size // 2)
    high = low + rng.integers(size // 4, size // 2)
    color = rng.integers(3)
    image = rng.integers(0, 64, (*size, 3), np.uint8)
    image[low[0] : high[0], low[1] : high[1], color] = 255
    features = {
        "image/encoded": dataset_util.bytes_feature(tf.io.encode_jpeg(image).numpy()),
        "image/object/class/label": dataset_util.int64_list_feature([color + 1]),
    }
    corners = zip(("ymin", "xmin", "ymax", "xmax"), [*low / size, *high / size], strict=True)
    for name, value in corners:
        features[f"image/object/bbox/{name}"] = dataset_util.float_list_feature([value])
    return tf.train.Example(features={"feature": features}).SerializeToString()


def _volume_record(rng: np.random.Generator) -> bytes:
    shape = (40, 32, 12)
    voxels = np.moveaxis(np.indices(shape), 0, -1)
    labels = np.zeros(shape, np.uint16)
    skeletons = [np.linspace(*rng.uniform(0, shape, (2, 3)), 24) for _ in range(3)]
    for label, points in enumerate(skeletons, 1):
        distance = np.linalg.norm(voxels[..., None, :] - points, axis=-1).min(axis=-1)
        labels[distance < 3.5] = label
    image = rng.integers(0, 64, shape) + 160 * (labels > 0)
    return volume.encode(
        image=image.astype(np.uint8)[..., None],
        instance_labels=labels,
        skeleton_points=np.concatenate(skeletons),
        skeleton_ids=np.repeat([1, 2, 3], 24),
    )
