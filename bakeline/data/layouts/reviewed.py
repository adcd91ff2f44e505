"""Boxes under a user's own keys are checked and mended as those of detection records are."""

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.specs import Specs
from bakeline.data.standard_fields import InputDataFields as F


def has_boxes(specs: Specs) -> bool:
    """Of a usable form. The steps refuse any other."""
    boxes = specs.get(F.groundtruth_boxes)
    return boxes is not None and boxes.dtype == np.float32 and boxes.fits([None, 4])


def with_reviewed_boxes(specs: Specs) -> Specs:
    """Some may be dropped."""
    listed = keys.of_kind(specs, *keys.PER_BOX_KINDS) if has_boxes(specs) else []
    return {**specs, **{k: specs[k].but(shape=[None, *specs[k].shape[1:]]) for k in listed}}
