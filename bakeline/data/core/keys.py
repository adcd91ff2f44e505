"""The kind of each key of an example, which says how it is selected, moved and padded.

Shapes use N for boxes, K for keypoints, P for DensePose points and C for classes. Keys that are not
listed pass through every step unchanged.

To add a kind that holds pixels, give it a member of Kind and a row in GRIDS. A kind that holds
coordinates goes in COORDINATE_KINDS, and needs a case in ImageBatch.move and, in tf/steps/, in
geometry.move, geometry.clip and labels.scale_coordinates. A kind with a row for each box also goes
in PER_BOX_KINDS, and one that follows a volume's voxels in PER_PIXEL_KINDS. Until `accepts` in
steps/batch_pixels.py lists a new key of pixels or coordinates, its examples take the fallback.
"""

import enum
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.standard_fields import InputDataFields as F

ALPHA, FOREGROUND, BACKGROUND = "alpha", "foreground", "background"  # of matting
MASK = "mask"  # of tensor records
VALID_MASK = "valid_mask"  # of volumes: uint8 [X, Y, Z], 0 on padding and on ignored voxels
INTENSITY_RANGE = "intensity_range"  # of a whole volume: float32 [C, 2], what becomes 0 and 1
LABELS = "labels_class"  # of segmentation
LABEL = "label"  # of classification
# For a reader's output block, from its first step on:
COVERAGE = "bakeline/coverage"  # uint8 [H, W, 1]: 0 on padding
CORNERS = "bakeline/corners"  # the stored image's top left, top right and bottom left
SHARES = "bakeline/shares"  # float32 [C]: each class's share of the image, which becomes LABEL

IGNORE_LABEL = 255  # pads a label map, unless its reader names another; 0 would be a class


class Kind(enum.Enum):
    IMAGE = enum.auto()  # [H, W, channels]; follows every geometric step
    DETACHED_IMAGE = enum.auto()  # [H, W, channels]; a copy that steps leave alone
    LAYER = enum.auto()  # [H, W, channels] or [H, W]; follows the image, and is padded with 0
    CLASS_MASKS = enum.auto()  # [H, W, C] or [H, W]; like a layer, but never interpolated
    LABEL_MAP = enum.auto()  # [H, W, 1] class ids; never interpolated; padded with an ignore label
    BOXES = enum.auto()  # [N, 4]: ymin, xmin, ymax, xmax, as fractions of the image
    MASKS = enum.auto()  # [N, H, W]
    KEYPOINTS = enum.auto()  # [N, K, 2]: y, x, as fractions; NaN where not visible
    LANDMARKS = enum.auto()  # [P, 2]: like keypoints, but of no box, and never hidden
    PER_KEYPOINT = enum.auto()  # [N, K]
    SURFACE_POINTS = enum.auto()  # [N, P, 4]: y, x, v, u
    PER_SURFACE_POINT = enum.auto()  # [N, P]
    BOX_CLASSES = enum.auto()  # [N] ids or scores, or [N, C]
    PER_BOX = enum.auto()  # [N, ...]; length 0 if the record lacks the list
    IMAGE_CLASSES = enum.auto()  # a list of ids, or k-hot [C]


KINDS: dict[str, Kind] = {
    F.image: Kind.IMAGE,
    F.image_additional_channels: Kind.IMAGE,
    F.original_image: Kind.DETACHED_IMAGE,
    ALPHA: Kind.LAYER,
    FOREGROUND: Kind.LAYER,
    BACKGROUND: Kind.LAYER,
    MASK: Kind.CLASS_MASKS,
    VALID_MASK: Kind.CLASS_MASKS,
    COVERAGE: Kind.CLASS_MASKS,
    CORNERS: Kind.LANDMARKS,
    LABELS: Kind.LABEL_MAP,
    F.groundtruth_boxes: Kind.BOXES,
    F.groundtruth_instance_masks: Kind.MASKS,
    F.groundtruth_instance_boundaries: Kind.MASKS,
    F.groundtruth_keypoints: Kind.KEYPOINTS,
    F.groundtruth_keypoint_visibilities: Kind.PER_KEYPOINT,
    F.groundtruth_keypoint_weights: Kind.PER_KEYPOINT,
    F.groundtruth_keypoint_depths: Kind.PER_KEYPOINT,
    F.groundtruth_keypoint_depth_weights: Kind.PER_KEYPOINT,
    F.groundtruth_dp_surface_coords: Kind.SURFACE_POINTS,
    F.groundtruth_dp_part_ids: Kind.PER_SURFACE_POINT,
    F.groundtruth_classes: Kind.BOX_CLASSES,
    F.groundtruth_confidences: Kind.BOX_CLASSES,
    F.multiclass_scores: Kind.PER_BOX,  # flat [N * C] as decoded; [N, C] in the input functions
    F.groundtruth_weights: Kind.PER_BOX,
    F.groundtruth_area: Kind.PER_BOX,
    F.groundtruth_is_crowd: Kind.PER_BOX,
    F.groundtruth_difficult: Kind.PER_BOX,
    F.groundtruth_group_of: Kind.PER_BOX,
    F.groundtruth_label_types: Kind.PER_BOX,
    F.groundtruth_label_weights: Kind.PER_BOX,
    F.groundtruth_label_scores: Kind.PER_BOX,
    F.groundtruth_instance_classes: Kind.PER_BOX,
    F.groundtruth_instance_mask_weights: Kind.PER_BOX,
    F.groundtruth_dp_num_points: Kind.PER_BOX,
    F.groundtruth_track_ids: Kind.PER_BOX,
    F.groundtruth_track_match_flags: Kind.PER_BOX,
    F.groundtruth_temporal_offset: Kind.PER_BOX,
    F.groundtruth_image_classes: Kind.IMAGE_CLASSES,
    F.groundtruth_image_confidences: Kind.IMAGE_CLASSES,
    F.groundtruth_labeled_classes: Kind.IMAGE_CLASSES,
    F.groundtruth_verified_neg_classes: Kind.IMAGE_CLASSES,
    F.groundtruth_not_exhaustive_classes: Kind.IMAGE_CLASSES,
}

# The kinds whose first axis has one row for each box.
PER_BOX_KINDS = (
    Kind.BOXES,
    Kind.MASKS,
    Kind.KEYPOINTS,
    Kind.PER_KEYPOINT,
    Kind.SURFACE_POINTS,
    Kind.PER_SURFACE_POINT,
    Kind.BOX_CLASSES,
    Kind.PER_BOX,
)

COORDINATE_KINDS = (Kind.BOXES, Kind.KEYPOINTS, Kind.SURFACE_POINTS)

# The kinds that have one value for each pixel of the image, or each voxel, on their first axes.
PER_PIXEL_KINDS = (Kind.IMAGE, Kind.LAYER, Kind.CLASS_MASKS, Kind.LABEL_MAP)


def all_valid(shape: Iterable[int]) -> np.ndarray:
    """A valid mask of ones, which takes no memory."""
    return np.broadcast_to(np.uint8(1), tuple(shape))


def of_kind(example: Iterable[str], *kinds: Kind) -> list[str]:
    """The example's keys that are of one of these kinds."""
    return [key for key in example if KINDS.get(key) in kinds]


class Grid(NamedTuple):
    """How a kind stores its pixels, on three axes."""

    axis: int  # of the height; the width follows it
    smooth: bool  # whether values may be interpolated; if so, the layout is [H, W, channels]

    def spread(self, y: Any, x: Any, other: Any) -> list[Any]:
        """One item for each axis."""
        return [other, y, x] if self.axis else [y, x, other]


GRIDS: dict[Kind, Grid] = {
    Kind.IMAGE: Grid(axis=0, smooth=True),
    Kind.LAYER: Grid(axis=0, smooth=True),
    Kind.CLASS_MASKS: Grid(axis=0, smooth=False),
    Kind.LABEL_MAP: Grid(axis=0, smooth=False),
    Kind.MASKS: Grid(axis=1, smooth=False),
}
