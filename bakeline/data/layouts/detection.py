"""The Object Detection API's tf.Example: one image with its boxes.

docs/records.md lists the keys. A list that a record lacks has length 0. If image/format is "raw",
the bytes are bare uint8 pixels of image/height by image/width, with 1 to 4 channels.
"""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.core.plan import Layout
from bakeline.data.core.specs import (
    STRING,
    Spec,
    Specs,
    stored_image,
)
from bakeline.data.layouts import annotation_checks
from bakeline.data.layouts.hierarchy import Hierarchy
from bakeline.data.layouts.keypoints import DENSE_POSE_LISTS, DENSE_POSE_SPECS, Keypoints
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.standard_fields import InputDataFields as F

CORNERS = ("ymin", "xmin", "ymax", "xmax")
CONTEXT_FEATURES = "image/context_features"
CONTEXT_FEATURE_LENGTH = "image/context_feature_length"
CONTEXT_SPECS = {
    F.context_features: Spec([None, None]),
    F.context_feature_length: Spec([], np.int64),
}
MASK = "image/object/mask"
MASK_WEIGHT = "image/object/mask/weight"
WEIGHT, TRACK = "image/object/weight", "image/object/track/label"
CHANNELS = "image/additional_channels/encoded"
BOX_CORNERS = tuple(f"image/object/bbox/{corner}" for corner in CORNERS)
BOX_LISTS = "image/object/bbox/ymin, xmin, ymax and xmax"
ID_BUCKETS = 2**62  # a missing source id becomes the hash of its record, among so many

STRINGS = {
    F.image: "image/encoded",
    F.source_id: "image/source_id",
    F.key: "image/key/sha256",
    F.filename: "image/filename",
}

# Lists that need only a cast: their record key and their dtype. Records hold float32 or int64.
_PLAIN_LISTS: dict[str, tuple[str, Any]] = {
    F.groundtruth_area: ("image/object/area", np.float32),
    F.groundtruth_is_crowd: ("image/object/is_crowd", bool),
    F.groundtruth_group_of: ("image/object/group_of", bool),
    F.groundtruth_difficult: ("image/object/difficult", np.int64),
    F.groundtruth_image_confidences: ("image/class/confidence", np.float32),
    F.groundtruth_verified_neg_classes: ("image/neg_category_ids", np.int64),
    F.groundtruth_not_exhaustive_classes: ("image/not_exhaustive_category_ids", np.int64),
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
class DetectionLayout(Layout):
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
    options: ImageOptions = DEFAULT_OPTIONS
    for_model: bool = False  # leaves pixels to the DecodePixels step, and fills in source ids

    def specs(self) -> Specs:
        specs = {
            **dict.fromkeys(STRINGS, Spec([], STRING)),
            **{name: Spec([None], dtype) for name, (_, dtype) in self.plain_lists().items()},
            **dict.fromkeys(CLASS_LISTS, Spec([None], np.int64)),
            F.groundtruth_weights: Spec([None]),
            F.num_groundtruth_boxes: Spec([], np.int32),
            F.groundtruth_boxes: Spec([None, 4]),
            **(self.keypoints.specs() if self.keypoints else {}),
            **(DENSE_POSE_SPECS if self.dense_pose else {}),
            **(CONTEXT_SPECS if self.context_features else {}),
        }
        if not self.for_model:
            specs |= decoded_specs(self.options)
        if self.masks:
            masks = Spec([None] * 3, np.uint8 if self.for_model else np.float32)
            is_encoded = self.for_model and self.masks is Masks.PNG
            specs[F.groundtruth_instance_masks] = Spec([None], STRING) if is_encoded else masks
            specs[F.groundtruth_instance_mask_weights] = Spec([None])
        if count := self.additional_channels:
            specs[F.image_additional_channels] = Spec([None, None, count], self.options.dtype)
        return specs

    def plain_lists(self) -> dict[str, tuple[str, Any]]:
        lists = dict(_PLAIN_LISTS)
        if self.multiclass_scores:
            lists[F.multiclass_scores] = ("image/object/class/multiclass_scores", np.float32)
        if self.track_ids:
            lists[F.groundtruth_track_ids] = (TRACK, np.int32)
        return lists

    def lists(self) -> dict[str, Any]:
        """The record keys that are read as lists. One that no option asks for may hold anything."""
        lists: dict[str, Any] = dict.fromkeys((*BOX_CORNERS, WEIGHT), np.float32)
        for key, dtype in self.plain_lists().values():
            lists[key] = np.float32 if dtype is np.float32 else np.int64
        for folder, _ in CLASS_LISTS.values():
            lists[f"{folder}/label"] = np.int64
            if self.classes:
                lists[f"{folder}/text"] = STRING
        if self.masks:
            lists[MASK] = STRING if self.masks is Masks.PNG else np.float32
            lists[MASK_WEIGHT] = np.float32
        if self.keypoints:
            lists |= self.keypoints.lists
        if self.dense_pose:
            lists |= DENSE_POSE_LISTS
        if self.additional_channels:
            lists[CHANNELS] = STRING
        if self.context_features:
            lists[CONTEXT_FEATURES] = np.float32
        return lists


def decoded_specs(options: ImageOptions) -> Specs:
    """What an encoded image turns into."""
    return {
        F.image: stored_image([None, None, 3], options.dtype, is_decoded=True),
        F.original_image_spatial_shape: Spec([2], np.int32),
    }
