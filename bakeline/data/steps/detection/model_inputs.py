"""The static shapes of an input function's examples, and their split into features and labels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Form
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.padding import PadToSizes, Side

HASH_KEY = "hash"
HASH_BINS = 2**31


_MASKS = F.groundtruth_instance_masks
_FEATURES = (
    F.image,
    F.true_image_shape,
    F.original_image_spatial_shape,
    F.original_image,
    F.image_additional_channels,
    F.context_features,
    F.valid_context_size,
    F.context_features_image_id_list,
)
_LABELS = (
    F.num_groundtruth_boxes,
    F.groundtruth_boxes,
    F.groundtruth_classes,
    F.groundtruth_weights,
    F.groundtruth_confidences,
    F.groundtruth_area,
    F.groundtruth_is_crowd,
    F.groundtruth_group_of,
    F.groundtruth_difficult,
    F.groundtruth_image_classes,
    F.groundtruth_labeled_classes,
    F.groundtruth_verified_neg_classes,
    F.groundtruth_not_exhaustive_classes,
    F.groundtruth_instance_masks,
    F.groundtruth_instance_mask_weights,
    F.groundtruth_keypoints,
    F.groundtruth_keypoint_visibilities,
    F.groundtruth_keypoint_weights,
    F.groundtruth_keypoint_depths,
    F.groundtruth_keypoint_depth_weights,
    F.groundtruth_dp_num_points,
    F.groundtruth_dp_part_ids,
    F.groundtruth_dp_surface_coords,
    F.groundtruth_track_ids,
)
KEPT_KEYS = (*_FEATURES, *_LABELS, F.source_id)


@dataclass(frozen=True)
class StaticShapes:
    """Cuts or pads every known key, context features included, and reports the cuts."""

    sizes: PadToSizes
    context_features: Side = None
    context_feature_length: Side = None


@dataclass(frozen=True)
class BatchFrame:
    """Makes coordinates fractions of a batch's padded images, where the images' sizes vary.

    Batching forgets each image's own size. So until then, coordinates are fractions of a size that
    follows from true_image_shape: the one that the resizer would pad it to.
    """

    resizer: Resizer
    kinds: tuple[Kind, ...] = keys.COORDINATE_KINDS  # those that are fractions


@dataclass(frozen=True)
class ModelInputs(Form):
    """The (features, labels) of an input function."""

    shapes: StaticShapes
    include_source_id: bool = False
    mask_dtype: np.dtype | None = None  # None leaves the masks uint8, and their number free
    frame: BatchFrame | None = None  # None if a batch cannot pad its images

    def arrange(self, batch: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        names = (*_FEATURES, HASH_KEY, *[F.source_id] * self.include_source_id)
        features = {key: batch[key] for key in names if key in batch}
        return features, {key: batch[key] for key in _LABELS if key in batch}

    def finished(self, specs: Specs) -> Specs:
        """Of each example in a batch, once it has what is only added after batching."""
        result = {**specs, HASH_KEY: Spec([], np.int32)}
        if F.groundtruth_difficult in specs:
            result[F.groundtruth_difficult] = specs[F.groundtruth_difficult].but(dtype=np.int32)
        if _MASKS in specs and self.mask_dtype is not None:
            shape = [self.shapes.sizes.boxes, *specs[_MASKS].shape[1:]]
            result[_MASKS] = Spec(shape, self.mask_dtype)
        return result
