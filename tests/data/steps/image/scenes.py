"""A painted example whose annotations can be checked against its pixels, and ways to run steps."""

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from bakeline.builders.planning import step_builder
from bakeline.data.tf.example import Context
from bakeline.protos import preprocessor_pb2

HEIGHT, WIDTH = 48, 64
# Top, left, bottom and right in pixels. Object i is painted 255 in channel i, and has class i + 1.
OBJECTS = np.array([[4, 6, 22, 26], [26, 10, 44, 34], [10, 40, 38, 60]])

BOXES = "groundtruth_boxes"
CLASSES = "groundtruth_classes"
MASKS = "groundtruth_instance_masks"
KEYPOINTS = "groundtruth_keypoints"
VISIBLE = "groundtruth_keypoint_visibilities"


def scene(dtype=np.uint8):
    masks = np.zeros([3, HEIGHT, WIDTH], dtype)
    for mask, (top, left, bottom, right) in zip(masks, OBJECTS, strict=True):
        mask[top:bottom, left:right] = 1
    boxes = (OBJECTS / [HEIGHT, WIDTH, HEIGHT, WIDTH]).astype(np.float32)
    centres = OBJECTS.reshape(3, 2, 2) + np.array([[5.5], [-5.5]])  # of pixels near two corners
    ids = np.arange(1, 4)
    image = masks.transpose(1, 2, 0) * 255
    return {
        "image": image,
        "image_additional_channels": image[..., :1].astype(np.uint8),
        BOXES: boxes,
        CLASSES: ids,
        MASKS: masks,
        KEYPOINTS: np.float32(centres / [HEIGHT, WIDTH]),
        VISIBLE: np.ones([3, 2], bool),
        "groundtruth_keypoint_weights": np.ones([3, 2], np.float32),
        "groundtruth_keypoint_depths": np.float32(ids[:, None] * 10 + [0, 1]),
        "groundtruth_area": np.float32(ids),
        "groundtruth_track_ids": np.int32(ids),
        "groundtruth_is_crowd": np.zeros([0], bool),  # a list that the record lacks
        "multiclass_scores": np.float32(ids.repeat(2)),
        "num_groundtruth_boxes": np.int32(3),
        "unknown": np.int32([7, 8, 9]),
    }


def only(example, *names):
    return {name: example[name] for name in names}


def message(text):
    return text_format.Parse(text, preprocessor_pb2.PreprocessingStep())


def step(text):
    return step_builder.build(message(text))


def context(record=0):
    return Context(tf.stack([5, 0, 0, tf.cast(record, tf.int64)]), 0)


def once(text, example, record=0):
    """Runs a step eagerly."""
    tensors = {key: tf.constant(value) for key, value in example.items()}
    return {key: value.numpy() for key, value in step(text)(tensors, context(record)).items()}


def dataset(function, example, count):
    """Runs a step, or its text, in a graph that knows only the shapes that a decoder would."""
    function = step(function) if isinstance(function, str) else function

    @tf.autograph.experimental.do_not_convert
    def apply(record):
        tensors = {}
        for key, value in example.items():
            shape = list(np.shape(value))
            unknown = min(len(shape), 3 if key == MASKS else 2 if key.startswith("image") else 1)
            shape[:unknown] = [None] * unknown
            tensors[key] = tf.compat.v1.placeholder_with_default(value, shape)
        return function(tensors, context(record))

    return tf.data.Dataset.range(count).map(apply)


def draws(function, example, count):
    return list(dataset(function, example, count).as_numpy_iterator())
