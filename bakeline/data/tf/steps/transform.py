"""The stages between a decoded example and a model's input, in their order.

AutoGraph is kept out of every stage but those that call a user's functions.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.normalizing import Preprocess
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.tf.example import Example
from bakeline.data.tf.steps import labels, normalizing
from bakeline.data.tf.steps.resizers import GraphResizer

_BFLOAT16_KEYS = (F.image, F.groundtruth_instance_masks, F.context_features)


def apply(transform: Transform, example: Example, augment: Callable[[Example], Example]) -> Example:
    example = prepare_labels(transform, example)
    example, copies = set_copies_aside(transform, example)
    example = augment(example)
    example = resize(transform, drop_strays(transform, example))
    return make_targets(transform, {**example, **copies})


@tf.autograph.experimental.do_not_convert
def prepare_labels(transform: Transform, example: Example) -> Example:
    """Touches no pixels, so images and masks may still be encoded."""
    example = labels.encode_image_classes(
        example, transform.num_classes, empty_is_all=transform.empty_image_classes_are_all
    )
    example = labels.shape_scores(example, transform.num_classes)
    return labels.drop_unusable_boxes(example)


@tf.autograph.experimental.do_not_convert
def set_copies_aside(transform: Transform, example: Example) -> tuple[Example, Example]:
    """Returns the example with all channels in its image, and the copies that stay unaugmented.

    The copies are resized uint8 images: the additional channels, and the original if retained.
    """
    example, copies = dict(example), {}
    image = example[F.image]
    if transform.retain_original_image:
        copies[F.original_image] = tf.cast(_resizer(transform.resizer)(image, None)[0], tf.uint8)
    if (channels := example.pop(F.image_additional_channels, None)) is not None:
        resizer = transform.resizer
        resizer = resizer.for_any_channels() if isinstance(resizer, Resizer) else resizer
        copies[F.image_additional_channels] = tf.cast(
            _resizer(resizer)(channels, None)[0], tf.uint8
        )
        example[F.image] = tf.concat([image, tf.cast(channels, image.dtype)], axis=2)
    return example, copies


@tf.autograph.experimental.do_not_convert
def drop_strays(transform: Transform, example: Example) -> Example:
    """Follows the augmentations, which may change the ids."""
    if F.groundtruth_classes not in example or (transform.use_scores and not transform.merge_boxes):
        return example
    return labels.drop_strays(example, transform.least_class, transform.num_classes)


def resize(transform: Transform, example: Example, size: tf.Tensor | None = None) -> Example:
    """Resizes and normalises the image, and resizes the masks.

    size is the image's height and width, if it has been scaled down already.
    """
    image, masks = example[F.image], example.get(F.groundtruth_instance_masks)
    size = tf.shape(image)[:2] if size is None else size
    if isinstance(transform.preprocess, Preprocess):
        pixels, true_shape = normalizing.preprocess(transform.preprocess, image, size)
    else:
        batched = transform.preprocess(tf.expand_dims(tf.cast(image, tf.float32), 0))
        pixels, true_shape = (tf.squeeze(part, 0) for part in batched)
    resized = {F.image: pixels, F.true_image_shape: true_shape}
    if masks is not None and isinstance(transform.resizer, Resizer):
        resized[F.groundtruth_instance_masks] = GraphResizer(transform.resizer).resize_masks(
            masks, size
        )
    elif masks is not None and callable(transform.resizer):
        resized[F.groundtruth_instance_masks] = transform.resizer(image, masks)[1]
    return {**example, **resized}


@tf.autograph.experimental.do_not_convert
def make_targets(transform: Transform, example: Example) -> Example:
    """Makes the targets of an example that has been resized."""
    example = labels.move_to_padded_frame(example)
    example = labels.weigh_keypoints(example, transform.keypoint_type_weights)
    if transform.use_bfloat16:
        example = _to_bfloat16(example)
    # Merged boxes are k-hot in their ids, whatever their scores.
    use_scores = transform.use_scores and not transform.merge_boxes
    example = labels.encode_classes(example, transform.num_classes, use_scores=use_scores)
    if transform.merge_boxes and F.groundtruth_boxes in example:
        example = labels.merge_equal_boxes(example)
    return labels.count_boxes(example)


def _to_bfloat16(example: Example) -> Example:
    """Casts the large tensors. Masks that are still uint8 are smaller as they are."""
    large = [key for key in _BFLOAT16_KEYS if key in example and example[key].dtype.is_floating]
    return {**example, **{key: tf.cast(example[key], tf.bfloat16) for key in large}}


def _resizer(given: Resizer | Callable[..., Any]) -> Callable[..., Any]:
    return GraphResizer(given) if isinstance(given, Resizer) else given
