"""The settings that turn a decoded example into a model's input, and what both engines report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bakeline.data.core.warning_log import BAD_OBJECT, WarningKind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.normalizing import Preprocess
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.errors import ConfigError

INVERTED_BOXES = "A box's maximum is below its minimum. As ymin, xmin, ymax, xmax, they are"


@dataclass(frozen=True)
class Transform:
    preprocess: Preprocess | Callable[[Any], Any]  # a model's takes float32 [1, H, W, c]
    resizer: Resizer | Callable[..., Any]  # (image, masks) -> [image, masks if given, true shape]
    num_classes: int
    merge_boxes: bool = False
    retain_original_image: bool = False
    use_scores: bool = False
    use_bfloat16: bool = False
    keypoint_type_weights: Sequence[float] | None = None
    empty_image_classes_are_all: bool = True
    least_class: int = 1  # 0 where the label map has a background class, whose rows are all 0


def image_class_keys(empty_is_all: bool) -> dict[str, bool]:
    """For each, whether an empty list stands for all classes."""
    return {
        F.groundtruth_image_classes: empty_is_all,
        F.groundtruth_labeled_classes: True,
        F.groundtruth_verified_neg_classes: False,
        F.groundtruth_not_exhaustive_classes: False,
    }


def strays(num_classes: int) -> WarningKind:
    return WarningKind(
        f"box(es) with a class id outside 1 to {num_classes}",
        "Check num_classes, and number the classes from 1.",
        refused_by=BAD_OBJECT,
        outcome="dropped",
    )


def stray_image_classes(key: str, num_classes: int) -> str:
    """The ids follow."""
    return f"{key} has an id outside 1 to num_classes ({num_classes}):"


def check_keypoint_weights(weights: Sequence[float] | None, keypoints: int | None) -> None:
    if weights is not None and len(weights) and keypoints not in (len(weights), None):
        raise ConfigError(
            f"keypoint_type_weight has {len(weights)} values for {keypoints} keypoints. Give one "
            "for each."
        )
