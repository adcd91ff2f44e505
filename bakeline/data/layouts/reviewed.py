"""Checks the boxes of records whose keys are the user's own, as those of detection records are."""

from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.core.plan import Layout
from bakeline.data.layouts import annotation_checks
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.example import Example


@dataclass(frozen=True)
class WithReviewedBoxes:
    layout: Layout

    def decode(self, record: tf.Tensor) -> Example:
        example = self.layout.decode(record)
        boxes = example[F.groundtruth_boxes]
        if boxes.dtype != tf.float32 or not boxes.shape.is_compatible_with([None, 4]):
            return example  # which the steps refuse
        return annotation_checks.reviewed(example)
