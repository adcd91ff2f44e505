"""The Object Detection API's tf.SequenceExample: T frames, each with up to B boxes.

Frames stay encoded. Boxes are [T, B, 4], padded with 0, and classes [T, B], padded with -1. The
context may hold image/context_features, image/context_feature_length and
image/context_features_image_id_list.
"""

from dataclasses import dataclass

import numpy as np

from bakeline.data.core.plan import Layout
from bakeline.data.core.specs import STRING, Spec, Specs
from bakeline.data.layouts.detection import CONTEXT_SPECS
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.standard_fields import InputDataFields as F


@dataclass(frozen=True)
class SequenceLayout(Layout):
    classes: Vocabulary
    context_features: bool = False
    context_image_ids: bool = False
    fully_annotated: bool = False  # if so, region/is_annotated is not read
    for_model: bool = False  # fills in source ids

    def specs(self) -> Specs:
        """The frames stay encoded."""
        image_ids = {F.context_features_image_id_list: Spec([None], STRING)}
        return {
            **dict.fromkeys((F.image, F.source_id), Spec([None], STRING)),
            F.is_annotated: Spec([None], bool),
            F.original_image_spatial_shape: Spec([2], np.int32),
            F.groundtruth_boxes: Spec([None, None, 4]),
            F.groundtruth_classes: Spec([None, None], np.int32),
            F.groundtruth_weights: Spec([None, None]),
            F.num_groundtruth_boxes: Spec([None], np.int32),
            **(CONTEXT_SPECS if self.context_features else {}),
            **(image_ids if self.context_image_ids else {}),
        }
