"""How a detection record stores keypoints and DensePose points: as flat lists."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.specs import STRING, Spec, Specs
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.standard_fields import InputDataFields as F

Y = "image/object/keypoint/y"
X = "image/object/keypoint/x"
VISIBILITY = "image/object/keypoint/visibility"
TEXT = "image/object/keypoint/text"
DEPTHS = {
    F.groundtruth_keypoint_depths: "image/object/keypoint/z",
    F.groundtruth_keypoint_depth_weights: "image/object/keypoint/z/weights",
}
UNEVEN_NAMES = f"{TEXT} needs one name for each point, and each box must store as many points."

POSE_COUNT = "image/object/densepose/num"
POSE_PART = "image/object/densepose/part_index"
POSE_COORDINATES = tuple(f"image/object/densepose/{name}" for name in "yxvu")
DENSE_POSE_LISTS = {
    POSE_COUNT: np.int64,
    POSE_PART: np.int64,
    **dict.fromkeys(POSE_COORDINATES, np.float32),
}


@dataclass(frozen=True)
class Keypoints:
    count: int  # K, for each box
    depths: bool = False
    slots: Vocabulary | None = None  # by the points' names; each slot is below count

    @property
    def lists(self) -> dict[str, Any]:
        """The record keys that are read."""
        lists: dict[str, Any] = {Y: np.float32, X: np.float32, VISIBILITY: np.int64}
        if self.depths:
            lists |= dict.fromkeys(DEPTHS.values(), np.float32)
        if self.slots:
            lists[TEXT] = STRING
        return lists

    def specs(self) -> Specs:
        each = [None, self.count]
        return {
            F.groundtruth_keypoints: Spec([*each, 2]),
            F.groundtruth_keypoint_visibilities: Spec(each, bool),
            **dict.fromkeys(DEPTHS if self.depths else (), Spec(each)),
        }


DENSE_POSE_SPECS = {
    F.groundtruth_dp_num_points: Spec([None], np.int32),
    F.groundtruth_dp_part_ids: Spec([None, None], np.int32),
    F.groundtruth_dp_surface_coords: Spec([None, None, 4]),
}
