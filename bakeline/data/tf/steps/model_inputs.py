"""Gives a transformed example its static shapes, and a batch its features and labels."""

import tensorflow as tf

from bakeline.data.core.warning_log import BAD_EXAMPLE, WarningKind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.model_inputs import (
    HASH_BINS,
    HASH_KEY,
    KEPT_KEYS,
    BatchFrame,
    ModelInputs,
    StaticShapes,
)
from bakeline.data.steps.image_batch import MASKS
from bakeline.data.steps.padding import Side, cut
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Example
from bakeline.data.tf.steps import padding
from bakeline.data.tf.steps.labels import scale_coordinates
from bakeline.data.tf.steps.resizers import GraphResizer
from bakeline.errors import ConfigError

_SMALLER = WarningKind(
    "image(s) smaller than the image_resizer's size, so that padding would misplace their boxes",
    "Make the model's preprocess give that size, or give the config the model's resizer.",
    refused_by=BAD_EXAMPLE,
)


@tf.autograph.experimental.do_not_convert
def with_static_shapes(shapes: StaticShapes, example: Example) -> Example:
    padded = padding.pad(shapes.sizes, example)
    if F.context_features in example:
        padded |= _context(shapes, example[F.context_features])
    if (ids := example.get(F.context_features_image_id_list)) is not None:
        padded[F.context_features_image_id_list] = padding.fit(ids, [shapes.context_features])
    return padded


def _context(shapes: StaticShapes, features: tf.Tensor) -> Example:
    if shapes.context_features is None:
        raise ConfigError(
            "The example has context features, but max_num_context_features is not given. "
            "In a pipeline config, it is in the model's faster_rcnn.context_config."
        )
    shape = tf.shape(features)
    valid = shape[0]
    limits = (
        (shapes.context_features, "context feature(s)", "max_num_context_features"),
        (shapes.context_feature_length, "context feature column(s)", "context_feature_length"),
    )
    for axis, (limit, items, setting) in enumerate(limits):
        if limit is not None:
            kind = cut(limit, items, setting, is_default=setting in shapes.sizes.defaults)
            valid = data_warnings.report(kind, shape[axis] - limit, valid)
    fitted = padding.fit(features, [shapes.context_features, shapes.context_feature_length])
    return {F.context_features: fitted, F.valid_context_size: valid}


def _before_batching(frame: BatchFrame, example: Example) -> Example:
    """Changes nothing, unless a model's preprocess pads otherwise than the resizer."""
    image = example[F.image]
    if image.shape[:2].is_fully_defined():
        return example
    size = tf.cast(tf.shape(image)[:2], tf.float32)
    return scale_coordinates(example, size / _own_size(frame, example), frame.kinds)


def _after_batching(frame: BatchFrame, batch: Example) -> Example:
    images = batch[F.image]
    if images.shape[1:3].is_fully_defined():
        return batch
    size = tf.cast(tf.shape(images)[1:3], tf.float32)
    return scale_coordinates(batch, _own_size(frame, batch) / size, frame.kinds)


def _own_size(frame: BatchFrame, example: Example) -> tf.Tensor:
    size = example[F.true_image_shape][..., :2]
    padded = GraphResizer(frame.resizer).padded_size(size)
    return tf.cast(size if padded is None else padded, tf.float32)


def pad(inputs: ModelInputs, example: Example) -> Example:
    """Keeps the keys for `finish`, and fixes each size but the number of masks."""
    example, sizes = _report_smaller_image(inputs, example), inputs.shapes.sizes
    example = dict(_before_batching(inputs.frame, example) if inputs.frame else example)
    masks = example.pop(MASKS, None)
    example = with_static_shapes(inputs.shapes, example)
    if masks is not None:
        example[MASKS] = padding.fit(masks[: sizes.boxes], [None, sizes.height, sizes.width])
    return {key: example[key] for key in KEPT_KEYS if key in example}


def _report_smaller_image(inputs: ModelInputs, example: Example) -> Example:
    """Only a model's own preprocess can give one. The Object Detection API pads it too."""
    image, size = example[F.image], [inputs.shapes.sizes.height, inputs.shapes.sizes.width]
    if None in size or image.shape[:2] == size:
        return example
    smaller = tf.cast(tf.reduce_any(tf.shape(image)[:2] < size), tf.int32)
    boxes = data_warnings.report(_SMALLER, smaller, example[F.groundtruth_boxes])
    return {**example, F.groundtruth_boxes: boxes}


@tf.autograph.experimental.do_not_convert
def finish(inputs: ModelInputs, batch: Example) -> tuple[Example, Example]:
    """Returns the batch's features and labels."""
    batch = dict(_after_batching(inputs.frame, batch) if inputs.frame else batch)
    batch[HASH_KEY] = tf.cast(
        tf.strings.to_hash_bucket_fast(batch[F.source_id], HASH_BINS), tf.int32
    )
    if F.groundtruth_difficult in batch:
        batch[F.groundtruth_difficult] = tf.cast(batch[F.groundtruth_difficult], tf.int32)
    if MASKS in batch and inputs.mask_dtype is not None:
        dtype = tf.as_dtype(inputs.mask_dtype)
        batch[MASKS] = _fill_masks(batch[MASKS], inputs.shapes.sizes.boxes, dtype)
    return inputs.arrange(batch)


def _fill_masks(masks: tf.Tensor, count: Side, dtype: tf.DType) -> tf.Tensor:
    """Turns a batch's compact masks [B, n, H, W] into [B, count, H, W] of dtype.

    That can be gigabytes, nearly all zeros. Made after batching, it is written only once.
    """
    shape = tf.shape(masks)
    places = tf.stack(tf.meshgrid(tf.range(shape[0]), tf.range(shape[1]), indexing="ij"), axis=-1)
    filled = tf.scatter_nd(places, tf.cast(masks, dtype), [shape[0], count, shape[2], shape[3]])
    return tf.ensure_shape(filled, [masks.shape[0], count, *masks.shape[2:]])
