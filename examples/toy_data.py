"""Records for the examples: one red, green or blue rectangle in each image."""

from pathlib import Path

import numpy as np
import tensorflow as tf

from bakeline.builders import config_util
from bakeline.data import dataset_util


def make_configs(folder):
    """Writes records into folder, and returns the configs of a pipeline that reads them."""
    configs = config_util.get_configs_from_pipeline_file(Path(__file__).with_name("boxes.config"))
    rng = np.random.default_rng(0)
    for split, count in (("train", 256), ("eval", 64)):
        path = str(Path(folder) / f"{split}.tfrecord")
        with tf.io.TFRecordWriter(path) as writer:
            for _ in range(count):
                writer.write(_record(rng))
        configs[f"{split}_input_config"].tf_record_input_reader.input_path.append(path)
    return configs


def _record(rng):
    size = np.array([48, 64])
    low = rng.integers(0, size // 2)
    high = low + rng.integers(size // 4, size // 2)
    colour = rng.integers(3)
    image = rng.integers(0, 64, (*size, 3), np.uint8)
    image[low[0] : high[0], low[1] : high[1], colour] = 255
    features = {
        "image/encoded": dataset_util.bytes_feature(tf.io.encode_jpeg(image).numpy()),
        "image/object/class/label": dataset_util.int64_list_feature([colour + 1]),
    }
    corners = zip(("ymin", "xmin", "ymax", "xmax"), [*low / size, *high / size], strict=True)
    for name, value in corners:
        features[f"image/object/bbox/{name}"] = dataset_util.float_list_feature([value])
    return tf.train.Example(features={"feature": features}).SerializeToString()
