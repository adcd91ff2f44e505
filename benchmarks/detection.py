"""Times the detection input functions against plain tf.data:  python -m benchmarks.detection"""

import statistics
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import skimage
import tensorflow as tf
from absl import app, flags
from google.protobuf import text_format

from bakeline.builders import inputs
from bakeline.data import dataset_util
from bakeline.protos import pipeline_pb2
from benchmarks import plain_detection

_WORKLOADS = flags.DEFINE_list("workloads", ["ssd", "mask_rcnn"], "Which workloads to time.")
_SECONDS = flags.DEFINE_float("seconds", 3, "The least length of one timed window.")
_ROUNDS = flags.DEFINE_integer("rounds", 3, "Timed windows for each pipeline, taken in turns.")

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
_HEIGHT, _WIDTH = 480, 640
_MASKS = "groundtruth_instance_masks"


@dataclass(frozen=True)
class Workload:
    model: str
    extractor: str
    size: int
    batch_size: int
    masks: bool
    crop: bool
    option: str  # the reader's field that trades sameness for speed


WORKLOADS = {
    "ssd": Workload("ssd", "ssd_mobilenet_v2_keras", 320, 32, False, True, "approximate_pixels"),
    "mask_rcnn": Workload(
        "faster_rcnn",
        "faster_rcnn_inception_resnet_v2_keras",
        1024,
        1,
        True,
        False,
        "compact_masks",
    ),
}


def write_records(folder):
    """256 JPEGs of 640x480 in 8 files, with about 7 boxes each and an elliptical mask in each."""
    rng = np.random.default_rng(0)
    photos = [skimage.io.imread(Path(skimage.data_dir) / name)[..., :3] for name in _PHOTOS]
    paths = [str(Path(folder) / f"train-{index}.tfrecord") for index in range(8)]
    for index, path in enumerate(paths):
        with tf.io.TFRecordWriter(path) as writer:
            for number in range(32):
                writer.write(_record(photos[number % 8], f"{index}-{number}", rng))
    return paths


def _record(photo, name, rng):
    height, width = (np.array(photo.shape[:2]) * rng.uniform(0.7, 1)).astype(int)
    top, left = rng.integers(0, np.array(photo.shape[:2]) - (height, width) + 1)
    image = tf.image.resize(photo[top : top + height, left : left + width], [_HEIGHT, _WIDTH])
    radii = rng.uniform(0.03, 0.3, (rng.integers(1, 14), 2))
    centres = rng.uniform(radii, 1 - radii)
    boxes = np.hstack([centres - radii, centres + radii])
    y, x = np.ogrid[0 : 1 : _HEIGHT * 1j, 0 : 1 : _WIDTH * 1j]
    masks = [
        np.uint8(((y - cy) / ry) ** 2 + ((x - cx) / rx) ** 2 <= 1)[..., None]
        for (cy, cx), (ry, rx) in zip(centres, radii, strict=True)
    ]
    jpeg = tf.io.encode_jpeg(tf.cast(image, tf.uint8), quality=95).numpy()
    labels = rng.integers(1, plain_detection.CLASSES + 1, len(boxes))
    features = {
        "image/encoded": dataset_util.bytes_feature(jpeg),
        "image/source_id": dataset_util.bytes_feature(name.encode()),
        "image/height": dataset_util.int64_feature(_HEIGHT),
        "image/width": dataset_util.int64_feature(_WIDTH),
        "image/object/class/label": dataset_util.int64_list_feature(labels),
        "image/object/mask": dataset_util.bytes_list_feature(
            [tf.io.encode_png(mask).numpy() for mask in masks]
        ),
    }
    for corner, column in zip(("ymin", "xmin", "ymax", "xmax"), boxes.T, strict=True):
        features[f"image/object/bbox/{corner}"] = dataset_util.float_list_feature(column)
    return tf.train.Example(features={"feature": features}).SerializeToString()


def ours(work, paths, *, option=False, random=True):
    config = text_format.Parse(
        f"""
        model {{ {work.model} {{
          num_classes: {plain_detection.CLASSES}
          image_resizer {{ fixed_shape_resizer {{ height: {work.size} width: {work.size} }} }}
          feature_extractor {{ type: "{work.extractor}" }}
        }} }}
        train_config {{
          batch_size: {work.batch_size}
          data_augmentation_options {{
            random_horizontal_flip {{ probability: {0.5 if random else 1} }}
          }}
          {"data_augmentation_options { ssd_random_crop {} }" if work.crop and random else ""}
        }}
        train_input_reader {{
          tf_record_input_reader {{ input_path: {paths} }}
          shuffle: {random} shuffle_buffer_size: 256
          load_instance_masks: {work.masks} mask_type: PNG_MASKS
          {work.option}: {option}
        }}""",
        pipeline_pb2.TrainEvalPipelineConfig(),
    )
    return inputs.train_input(config.train_config, config.train_input_reader, config.model)


def plain(work, paths, *, random=True):
    return plain_detection.dataset(
        paths,
        size=work.size,
        batch_size=work.batch_size,
        masks=work.masks,
        crop=work.crop and random,
        flip_probability=0.5 if random else 1,
        shuffle=random,
    )


def check(work, paths):
    """Compares first batches with the draws fixed. Returns the option's mean change in 0-255."""
    wanted = _first_batch(plain(work, paths, random=False))
    for option in (False, True):
        got = _first_batch(ours(work, paths, option=option, random=False))
        for key, value in wanted.items():
            if option and key == _MASKS:
                value = value[:, : wanted["num_groundtruth_boxes"].max()]
            if key == _MASKS:
                assert np.array_equal(got[key], value), key
            elif not (option and key == "image" and work.option == "approximate_pixels"):
                np.testing.assert_allclose(got[key], value, rtol=0, atol=1e-5, err_msg=key)
    change = 127.5 * np.abs(got["image"] - wanted["image"]).mean()
    assert change < 2, f"{work.option} changes pixels by {change} on average"
    return change


def _first_batch(dataset):
    features, labels = next(dataset.take(1).as_numpy_iterator())
    return features | labels


def time_window(build, batch_size):
    """Returns seconds to the first batch, then CPU ms and wall ms for each example."""
    start = time.perf_counter()
    batches = iter(build())
    next(batches)
    first = time.perf_counter() - start
    while time.perf_counter() < start + first + _SECONDS.value / 3:  # drains what was read ahead
        next(batches)
    count, cpu, wall = 0, time.process_time(), time.perf_counter()
    while count < 8 * batch_size or time.perf_counter() < wall + _SECONDS.value:
        next(batches)
        count += batch_size
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    return first, 1e3 * cpu / count, 1e3 * wall / count


def report(name, paths):
    work = WORKLOADS[name]
    builds = {
        "plain tf.data": lambda: plain(work, paths),
        "bakeline": lambda: ours(work, paths),
        work.option: lambda: ours(work, paths, option=True),
    }
    rounds = [
        [time_window(build, work.batch_size) for build in builds.values()]
        for _ in range(_ROUNDS.value)
    ]
    print(f"\n{name}: outputs match; {work.option} moves pixels by {check(work, paths):.2f} of 255")
    print(f"{'':20}{'first batch':>12}{'CPU ms':>9}{'ratio':>7}{'examples/s':>12}{'ratio':>7}")
    base = None
    for label, windows in zip(builds, zip(*rounds, strict=True), strict=True):
        firsts, cpus, walls = zip(*windows, strict=True)
        cpu, rate = statistics.median(cpus), 1e3 / statistics.median(walls)
        base = base or (cpu, rate)
        print(
            f"{label:20}{max(firsts):10.1f} s{cpu:9.2f}{base[0] / cpu:7.2f}"
            f"{rate:12.1f}{rate / base[1]:7.2f}"
        )


def main(_):
    with tempfile.TemporaryDirectory() as folder:
        paths = write_records(folder)
        for name in _WORKLOADS.value:
            report(name, paths)


if __name__ == "__main__":
    app.run(main)
