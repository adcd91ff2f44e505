"""Classification records with the keys of ImageNet's usual TFRecords."""

from collections.abc import Collection

from bakeline.data.core import keys
from bakeline.data.layouts.declared import Feature
from bakeline.data.standard_fields import InputDataFields as F

LABEL_KEY = "image/class/label"
FEATURES = (Feature("image/encoded", "IMAGE", F.image), Feature(LABEL_KEY, "INT64", keys.LABEL))

_OF_OTHER_TASKS = ("image/object/class/", "image/segmentation/")


def recognizes(record_keys: Collection[str]) -> bool:
    """Some of ImageNet's images have boxes too, but without the classes that a detector needs."""
    has_features = all(feature.key in record_keys for feature in FEATURES)
    return has_features and not any(key.startswith(_OF_OTHER_TASKS) for key in record_keys)
