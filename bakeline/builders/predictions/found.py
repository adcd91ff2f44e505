"""What a model has found in one stored image."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Detections:
    """The objects of one stored image, in its pixels."""

    source_id: str
    boxes: np.ndarray  # float [N, 4]: left, top, right, bottom
    classes: np.ndarray  # int [N]: the label map's ids
    scores: np.ndarray  # float [N]
    masks: np.ndarray | None = None  # bool [N, height, width]
    keypoints: np.ndarray | None = None  # float [N, K, 2]: x and y, or NaN
    # The annotations' own id of each class, if known. None for one that joins several of theirs.
    category_ids: Mapping[int, int | str | None] = field(default_factory=dict, repr=False)
    id_is_text: bool = False  # whether the annotations have source_id as text, even if it is digits


@dataclass(frozen=True)
class LabelMap:
    """The class of each pixel of one stored image."""

    source_id: str  # its image_name
    labels: np.ndarray  # uint8 [height, width]; the ignore label where a crop hid it from the model
