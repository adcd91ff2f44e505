"""The stages that turn an example's annotations into training targets.

Class ids start at 1, and id 1 is column 0 of every one-hot, k-hot and score matrix. A stage does
nothing to an example that lacks its keys.
"""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.warning_log import Finding, OnBadAnnotation, WarningKind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.transform import (
    INVERTED_BOXES,
    check_keypoint_weights,
    image_class_keys,
    stray_image_classes,
    strays,
)
from bakeline.data.tf import data_warnings, rows
from bakeline.data.tf.example import Example
from bakeline.errors import ConfigError

_NO_CLASS = WarningKind(
    "box(es) removed for a class below 0", "Give each box a class that the label map has."
)
_MERGE_BINS = 9999
_MERGE_MARGIN = 0.1  # how far outside the image a box still counts as normalised


def encode_image_classes(example: Example, num_classes: int, *, empty_is_all: bool) -> Example:
    """Turns the lists of image-level class ids into float32 k-hot [C]."""
    if F.groundtruth_image_classes in example and F.groundtruth_labeled_classes in example:
        raise KeyError(
            f"The example has both {F.groundtruth_image_classes} and "
            f"{F.groundtruth_labeled_classes}. Remove one."
        )
    encoded = {
        key: _k_hot(key, example[key], num_classes, empty_is_all=fill)
        for key, fill in image_class_keys(empty_is_all).items()
        if key in example
    }
    return {**example, **encoded}


def _k_hot(key: str, ids: tf.Tensor, num_classes: int, *, empty_is_all: bool) -> tf.Tensor:
    ids = tf.cast(ids, tf.int32)
    hits = tf.reduce_sum(tf.one_hot(ids - 1, num_classes), axis=0)
    known = tf.reduce_sum(tf.cast(tf.not_equal(ids, -1), tf.float32))
    k_hot = tf.minimum(hits, 1.0)
    if empty_is_all:
        k_hot = tf.maximum(k_hot, 1.0 - known)
    problem = stray_image_classes(key, num_classes)
    return _require(tf.equal(tf.reduce_sum(hits), known), [problem, ids], k_hot)


def shape_scores(example: Example, num_classes: int) -> Example:
    """Makes the flat multiclass scores [N, C]. A record without any scores its own classes 1."""
    if F.multiclass_scores not in example:
        return example
    flat = tf.reshape(example[F.multiclass_scores], [-1])
    size, boxes = tf.size(flat), tf.shape(example[F.groundtruth_boxes])[0]
    flat = _require(
        tf.equal(size, 0) | tf.equal(size, boxes * num_classes),
        [f"Each box needs {num_classes} multiclass scores, but there are", size, "for", boxes],
        flat,
    )
    own = tf.one_hot(example[F.groundtruth_classes] - 1, num_classes)
    scores = tf.cond(size > 0, lambda: tf.reshape(flat, [-1, num_classes]), lambda: own)
    return {**example, F.multiclass_scores: scores}


def drop_unusable_boxes(example: Example) -> Example:
    """Removes the boxes that have a NaN or a class below 0. The decoders report both."""
    if F.groundtruth_boxes not in example:
        return example
    boxes = example[F.groundtruth_boxes]
    count = rows.length(boxes)
    for key in (F.groundtruth_classes, F.groundtruth_instance_masks):
        if key in example:
            length = rows.length(example[key])
            problem = [f"Each box needs a row of {key}, but there are", length, "for", count]
            count = _require(length >= count, problem, count)
    usable = ~tf.reduce_any(tf.math.is_nan(boxes), axis=1)
    if F.groundtruth_classes in example:
        known = example[F.groundtruth_classes][:count] >= 0
        if (
            data_warnings.current_origin() is None
        ):  # no record of a reader's, so perhaps not yet reported
            known = data_warnings.report(_NO_CLASS, tf.math.count_nonzero(~known), known)
        usable &= known
    with tf.control_dependencies([count]):
        usable = tf.identity(usable)
    return rows.keep(example, usable)


def move_to_padded_frame(example: Example) -> Example:
    """Makes coordinates fractions of the padded image, where they were of its true part."""
    true_size = tf.cast(example[F.true_image_shape][:2], tf.float32)
    factors = 1 / (tf.cast(tf.shape(example[F.image])[:2], tf.float32) / true_size)
    if F.groundtruth_boxes in example:
        boxes = example[F.groundtruth_boxes]
        boxes = _require(
            tf.reduce_all(boxes[:, :2] <= boxes[:, 2:]),
            [INVERTED_BOXES, boxes],
            boxes,
        )
        example = {**example, F.groundtruth_boxes: boxes}
    return scale_coordinates(example, factors)


def scale_coordinates(
    example: Example, factors: tf.Tensor, kinds: Sequence[Kind] = keys.COORDINATE_KINDS
) -> Example:
    """Multiplies each y and x by float32 factors: [2] for an example, or [B, 2] for a batch."""
    scaled = {}
    for key in keys.of_kind(example, *kinds):
        kind, by = keys.KINDS[key], factors
        if kind is not Kind.KEYPOINTS:
            by = tf.concat([by, by if kind is Kind.BOXES else tf.ones_like(by)], axis=-1)
        if factors.shape.rank == 2:
            by = by[:, None] if kind is Kind.BOXES else by[:, None, None]
        scaled[key] = example[key] * by
    return {**example, **scaled}


def weigh_keypoints(example: Example, type_weights: Sequence[float] | None) -> Example:
    """Adds float32 [N, K] weights: each type's weight where the keypoint is visible, else 0."""
    if F.groundtruth_keypoints not in example:
        return example
    visible = example.get(F.groundtruth_keypoint_visibilities)
    if visible is None:
        visible = ~tf.reduce_any(tf.math.is_nan(example[F.groundtruth_keypoints]), axis=2)
    weights = tf.cast(visible, tf.float32)
    if type_weights is not None and len(type_weights):
        check_keypoint_weights(type_weights, weights.shape[1])
        weights *= tf.constant(list(type_weights), tf.float32)
    return {
        **example,
        F.groundtruth_keypoint_visibilities: visible,
        F.groundtruth_keypoint_weights: weights,
    }


def encode_classes(example: Example, num_classes: int, *, use_scores: bool) -> Example:
    """Turns class ids into float32 [N, C], and confidences into the same, scaled by row."""
    encoded = {key: value for key, value in example.items() if key != F.multiclass_scores}
    if F.groundtruth_classes not in example:
        return encoded
    if not use_scores:
        classes = tf.one_hot(example[F.groundtruth_classes] - 1, num_classes)
    elif F.multiclass_scores in example:
        classes = example[F.multiclass_scores]
    else:
        raise ConfigError("use_multiclass_scores needs load_multiclass_scores: true in the reader.")
    encoded[F.groundtruth_classes] = encoded[F.groundtruth_confidences] = classes
    if F.groundtruth_confidences in example:
        confidences = tf.cast(example[F.groundtruth_confidences], tf.float32)
        encoded[F.groundtruth_confidences] = tf.reshape(confidences, [-1, 1]) * classes
    return encoded


def drop_strays(example: Example, least: int, num_classes: int) -> Example:
    """Reports the boxes whose id has no column. A reader that keeps them gets rows of 0."""
    ids = example[F.groundtruth_classes]
    stray = (ids < least) | (ids > num_classes)

    def find(ids: np.ndarray, stray: np.ndarray) -> list[Finding]:
        return [Finding(strays(num_classes), int(stray.sum()), ids[stray].tolist())]

    ids = data_warnings.diagnose_if(tf.reduce_any(stray), find, [ids, stray], ids)
    example = {**example, F.groundtruth_classes: ids}
    if data_warnings.current_log().on_bad_annotation is not OnBadAnnotation.DROP:
        return example
    return rows.keep(example, ~stray)


def merge_equal_boxes(example: Example) -> Example:
    """Joins equal boxes into the first of them, which takes all their classes and confidences."""
    boxes = example[F.groundtruth_boxes]
    boxes = _require(
        tf.reduce_all(tf.abs(boxes - 0.5) <= 0.5 + _MERGE_MARGIN),
        ["Only boxes that are fractions of the image can be merged, but they are", boxes],
        boxes,
    )
    distinct, group = tf.raw_ops.UniqueV2(x=tf.cast(boxes * _MERGE_BINS, tf.int32), axis=[0])
    count = tf.shape(distinct)[0]
    merged = rows.take(
        example, tf.math.unsorted_segment_min(tf.range(tf.size(group)), group, count)
    )
    for key in (F.groundtruth_classes, F.groundtruth_confidences):
        merged[key] = tf.math.unsorted_segment_max(example[key], group, count)
    return merged


def count_boxes(example: Example) -> Example:
    if F.groundtruth_boxes not in example:
        return example
    return {**example, F.num_groundtruth_boxes: tf.shape(example[F.groundtruth_boxes])[0]}


def _require(condition: tf.Tensor, message: list[str | tf.Tensor], value: tf.Tensor) -> tf.Tensor:
    """Returns value, or raises InvalidArgumentError when run."""
    # tf.debugging.Assert would wrap the op in a cond, which is slower to trace and to run.
    check = tf.raw_ops.Assert(condition=condition, data=message, summarize=16)
    with tf.control_dependencies([check]):
        return tf.identity(value)
