"""Images and their masks as tensor records, with osc's functions (docs/records.md)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core.specs import Spec
from bakeline.data.layouts import tensor
from bakeline.data.tf.layouts import records
from bakeline.errors import ConfigError, DataError


def serialize_image(image: Any) -> bytes:
    """Returns a record of a uint8 [H, W, 3] array or eager tensor."""
    return tensor.encode({"image": _checked_image(image)})


def serialize_image_and_mask(image: Any, mask: Any) -> bytes:
    """Returns a record of a uint8 [H, W, 3] image and its bool or uint8 [H, W, classes] mask."""
    image, mask = _checked_image(image), np.asarray(mask)
    if mask.dtype not in (bool, np.uint8) or mask.shape[:-1] != image.shape[:2]:
        raise DataError(
            f"The mask must be bool or uint8 [{image.shape[0]}, {image.shape[1]}, classes], but "
            f"it is {mask.dtype} {list(mask.shape)}."
        )
    return tensor.encode({"image": image, "mask": mask.astype(np.uint8)})  # osc reads no bools


def deserialize_image(record: Any, *, img_size: Sequence[int | None]) -> tf.Tensor:
    """Returns uint8 [H, W, 3] from a scalar string. A record of another img_size, (H, W), fails."""
    return _decode(record, img_size, image=3)["image"]


def deserialize_image_and_mask(
    record: Any, *, img_size: Sequence[int | None], num_classes: int | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns uint8 [H, W, 3] and uint8 [H, W, num_classes], also if the mask is stored as bool."""
    example = _decode(record, img_size, image=3, mask=num_classes)
    return example["image"], example["mask"]


def _checked_image(image: Any) -> np.ndarray:
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise DataError(
            f"The image must be uint8 [H, W, 3], but it is {image.dtype} {list(image.shape)}. "
            "bakeline.data.layouts.tensor.encode writes any other tensor."
        )
    return image


def _decode(
    record: Any, img_size: Sequence[int | None], **channels: int | None
) -> dict[str, tf.Tensor]:
    if np.shape(np.array(img_size, object)) != (2,):
        raise ConfigError(f"img_size is {img_size!r}; give (height, width).")
    specs = {key: Spec([*img_size, count], np.uint8) for key, count in channels.items()}
    return records.decode(tensor.TensorLayout(tuple(specs.items())), record)
