"""The Object Detection API's tf.Example: one image with its boxes.

docs/records.md lists the keys. A list that a record lacks has length 0.
"""

import enum
from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.layouts import annotation_checks
from bakeline.data.layouts.hierarchy import Hierarchy
from bakeline.data.layouts.keypoints import DENSE_POSE_LISTS, Keypoints, decode_dense_pose
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import parsing
from bakeline.data.tf.layouts.parsing import either

MASK = "image/object/mask"
MASK_WEIGHT = "image/object/mask/weight"
WEIGHT, TRACK = "image/object/weight", "image/object/track/label"
_CHANNELS = "image/additional_channels/encoded"
BOX_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in parsing.CORNERS)

STRINGS = {
    F.image: "image/encoded",
    F.source_id: "image/source_id",
    F.key: "image/key/sha256",
    F.filename: "image/filename",
}

# Lists that need only a cast: their record key and their dtype. Records hold float32 or int64.
_PLAIN_LISTS = {
    F.groundtruth_area: ("image/object/area", tf.float32),
    F.groundtruth_is_crowd: ("image/object/is_crowd", tf.bool),
    F.groundtruth_group_of: ("image/object/group_of", tf.bool),
    F.groundtruth_difficult: ("image/object/difficult", tf.int64),
    F.groundtruth_image_confidences: ("image/class/confidence", tf.float32),
    F.groundtruth_verified_neg_classes: ("image/neg_category_ids", tf.int64),
    F.groundtruth_not_exhaustive_classes: ("image/not_exhaustive_category_ids", tf.int64),
}

# The record's folder of `text` and `label`, and what unknown text is reported as.
CLASS_LISTS = {
    F.groundtruth_classes: ("image/object/class", annotation_checks.BOX_NAMES),
    F.groundtruth_image_classes: ("image/class", annotation_checks.IMAGE_NAMES),
}


class Masks(enum.Enum):
    NUMERICAL = enum.auto()  # one flat list of floats
    PNG = enum.auto()  # one file for each box


@dataclass(frozen=True)
class DetectionLayout:
    """Which of a record's keys are read, and how."""

    classes: Vocabulary | None = None  # without one, class text is ignored
    hierarchy: Hierarchy | None = None
    masks: Masks | None = None
    keypoints: Keypoints | None = None
    additional_channels: int = 0
    multiclass_scores: bool = False
    context_features: bool = False
    dense_pose: bool = False
    track_ids: bool = False
    decoding: images.Decoding = images.PLAIN

    @tf.autograph.experimental.do_not_convert
    def decode(self, record: tf.Tensor) -> Example:
        """Turns one serialized record into an example, with an integer image and float32 masks."""
        stored = self._read(record)
        example = self._interpret(stored)
        image = images.decode_image(example[F.image], self.decoding)
        example |= {F.image: image, F.original_image_spatial_shape: tf.shape(image)[:2]}
        if self.masks:
            masks = example[F.groundtruth_instance_masks]
            if self.masks is Masks.PNG:
                masks = images.decode_masks(masks, *_stored_size(stored), self.decoding)
            masks = annotation_checks.upright(masks, 1, tf.shape(image)[:2])
            example[F.groundtruth_instance_masks] = tf.cast(masks, tf.float32)
        return example

    @tf.autograph.experimental.do_not_convert
    def parse(self, record: tf.Tensor) -> Example:
        """Like `decode`, but leaves the costly pixels to the functions of `images`.

        `image` is an encoded scalar string (raw pixels become a PNG), and there is no
        `original_image_spatial_shape`. PNG masks are [N] strings, numerical ones uint8 [N, H, W].
        """
        return self._interpret(self._read(record))

    def plain_lists(self) -> dict[str, tuple[str, tf.DType]]:
        lists = dict(_PLAIN_LISTS)
        if self.multiclass_scores:
            lists[F.multiclass_scores] = ("image/object/class/multiclass_scores", tf.float32)
        if self.track_ids:
            lists[F.groundtruth_track_ids] = (TRACK, tf.int32)
        return lists

    def lists(self) -> dict[str, tf.DType]:
        """The record keys that are read as lists. One that no option asks for may hold anything."""
        lists = dict.fromkeys((*BOX_CORNERS, WEIGHT), tf.float32)
        for key, dtype in self.plain_lists().values():
            lists[key] = tf.float32 if dtype.is_floating else tf.int64
        for folder, _ in CLASS_LISTS.values():
            lists[f"{folder}/label"] = tf.int64
            if self.classes:
                lists[f"{folder}/text"] = tf.string
        if self.masks:
            lists[MASK] = tf.string if self.masks is Masks.PNG else tf.float32
            lists[MASK_WEIGHT] = tf.float32
        if self.keypoints:
            lists |= self.keypoints.lists
        if self.dense_pose:
            lists |= DENSE_POSE_LISTS
        if self.additional_channels:
            lists[_CHANNELS] = tf.string
        if self.context_features:
            lists[parsing.CONTEXT_FEATURES] = tf.float32
        return lists

    def _read(self, record: tf.Tensor) -> Example:
        """The values by record key."""
        features = {
            key: tf.io.FixedLenFeature([], tf.string, "")
            for key in (*STRINGS.values(), "image/format")
        }
        features["image/height"] = features["image/width"] = tf.io.FixedLenFeature([], tf.int64, 1)
        if self.context_features:
            features[parsing.CONTEXT_FEATURE_LENGTH] = tf.io.FixedLenFeature([], tf.int64)
        features |= {key: parsing.list_of(dtype) for key, dtype in self.lists().items()}
        return tf.io.parse_single_example(tf.reshape(record, []), features)

    def _interpret(self, stored: Example) -> Example:
        corners = [stored[key] for key in BOX_CORNERS]
        boxes = parsing.stack_columns(corners, "image/object/bbox/ymin, xmin, ymax and xmax")
        count = tf.shape(boxes)[0]
        classes, checks = self._classes(stored)
        example = {
            **{name: stored[key] for name, key in STRINGS.items()},
            **{name: tf.cast(stored[k], dtype) for name, (k, dtype) in self.plain_lists().items()},
            **classes,
            **self._optional_keys(stored, count),
            F.groundtruth_weights: _or_ones(stored[WEIGHT], count),
            F.num_groundtruth_boxes: count,
            F.groundtruth_boxes: boxes,
        }
        example[F.image] = images.wrap_raw_pixels(
            example[F.image], stored["image/format"], *_stored_size(stored)
        )
        if self.keypoints:
            checks += self.keypoints.checks(stored)
        example = annotation_checks.reviewed(example, checks)
        return self.hierarchy.expand(example) if self.hierarchy else example

    def _classes(self, stored: Example) -> tuple[Example, list[annotation_checks.Check]]:
        """With a label map, a list's ids come from its text if it has any."""
        classes, checks = {}, []
        labels = stored["image/object/class/label"]
        if self.classes:
            labels = either(tf.size(stored["image/object/class/text"]) > 0, labels[:0], labels)
        checks.append(annotation_checks.stored_classes(labels))
        for name, (folder, kind) in CLASS_LISTS.items():
            classes[name] = stored[f"{folder}/label"]
            if self.classes:
                text = stored[f"{folder}/text"]
                ids = self.classes.lookup(text)
                classes[name] = either(tf.size(text) > 0, ids, classes[name])
                checks.append(annotation_checks.known_names(kind, self.classes, text, ids))
        return classes, checks

    def _optional_keys(self, stored: Example, boxes: tf.Tensor) -> Example:
        example = {}
        if self.masks:
            masks = stored[MASK] if self.masks is Masks.PNG else _numerical_masks(stored)
            weights = _or_ones(stored[MASK_WEIGHT], tf.shape(masks)[0])
            example[F.groundtruth_instance_masks] = masks
            example[F.groundtruth_instance_mask_weights] = weights
        if self.keypoints:
            example |= self.keypoints.decode(stored, boxes)
        if self.dense_pose:
            example |= decode_dense_pose(stored)
        if self.additional_channels:
            example[F.image_additional_channels] = self._additional_channels(stored)
        if self.context_features:
            example |= parsing.context_features(stored)
        return example

    def _additional_channels(self, stored: Example) -> tf.Tensor:
        found, wanted = tf.size(stored[_CHANNELS]), self.additional_channels
        cure = f"image(s), but num_additional_channels is {wanted}. Make them agree."
        encoded = checked(
            stored[_CHANNELS], tf.equal(found, wanted), f"{_CHANNELS} has", found, cure
        )
        channels = [
            images.decode_image(one, self.decoding, channels=1)
            for one in tf.unstack(encoded, wanted)
        ]
        return tf.concat(channels, axis=2)


def _stored_size(stored: Example) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(stored["image/height"], tf.int32), tf.cast(stored["image/width"], tf.int32)


def _or_ones(weights: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    missing = tf.cast(tf.equal(tf.size(weights), 0), tf.int32)
    return tf.concat([weights, tf.ones([missing * count])], axis=0)


def _numerical_masks(stored: Example) -> tf.Tensor:
    height, width = _stored_size(stored)
    flat = tf.cast(stored[MASK] > 0, tf.uint8)
    masks = parsing.rows_of(flat, height * width, MASK, "image/height times image/width")
    return tf.reshape(masks, [tf.shape(masks)[0], height, width])
