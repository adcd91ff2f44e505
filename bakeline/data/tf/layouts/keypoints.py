"""Shapes a detection record's flat lists of keypoints and DensePose points."""

import math

import tensorflow as tf

from bakeline.data.layouts.annotation_checks import KEYPOINT_NAMES, UNEVEN_KEYPOINT_LIST
from bakeline.data.layouts.keypoints import (
    DEPTHS,
    POSE_COORDINATES,
    POSE_COUNT,
    POSE_PART,
    TEXT,
    UNEVEN_NAMES,
    VISIBILITY,
    Keypoints,
    X,
    Y,
)
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import annotation_checks
from bakeline.data.tf.layouts.parsing import either, rows_of, stack_columns
from bakeline.data.tf.layouts.vocabulary import lookup


def decode(form: Keypoints, stored: Example, boxes: tf.Tensor) -> Example:
    """Gives [N, K, 2] points, NaN where not visible, and their [N, K] keys. boxes is N."""
    points = stack_columns([stored[Y], stored[X]], "image/object/keypoint/y and x")
    x, code = stored[X], stored[VISIBILITY]

    def if_complete(values: tf.Tensor, otherwise: tf.Tensor) -> tf.Tensor:
        return either(tf.equal(tf.size(values), tf.size(x)), values, otherwise)

    visible = if_complete(tf.equal(code, 1) | tf.equal(code, 2), ~tf.math.is_nan(x))
    flat = {F.groundtruth_keypoints: points, F.groundtruth_keypoint_visibilities: visible}
    if form.depths:
        flat |= {key: if_complete(stored[z], tf.zeros_like(x)) for key, z in DEPTHS.items()}

    sources = _sources(form, stored, boxes)
    example = {key: tf.gather(_with_blank_row(value), sources) for key, value in flat.items()}
    shown = example[F.groundtruth_keypoint_visibilities][..., None]
    points = tf.where(shown, example[F.groundtruth_keypoints], math.nan)
    return {**example, F.groundtruth_keypoints: points}


def checks(form: Keypoints, stored: Example) -> list[annotation_checks.Check]:
    """Notices what `decode` leaves out."""
    lengths = {key: tf.size(stored[key]) for key in form.lists}
    checks = [annotation_checks.list_lengths(UNEVEN_KEYPOINT_LIST, lengths, lengths[X])]
    if form.slots:
        text, kind = stored[TEXT], KEYPOINT_NAMES
        checks.append(
            annotation_checks.known_names(kind, form.slots, text, lookup(form.slots, text))
        )
    return checks


def _sources(form: Keypoints, stored: Example, boxes: tf.Tensor) -> tf.Tensor:
    """int32 [N, K]: the stored point that each slot takes, counted from 1; or 0 for none."""
    total = tf.size(stored[X])
    numbers = tf.range(1, total + 1)
    if form.slots:
        named = tf.size(stored[TEXT]) > 0
        by_name = _by_name(lookup(form.slots, stored[TEXT]), total, boxes, form.count)
        numbers = either(named, by_name, numbers)
    return rows_of(numbers, form.count, X, "num_keypoints")


def _by_name(slots: tf.Tensor, total: tf.Tensor, boxes: tf.Tensor, count: int) -> tf.Tensor:
    """Flat [boxes * count] sources, from the slot of each named point. Slot -1 is dropped."""
    names = tf.size(slots)
    per_box = names // tf.maximum(boxes, 1)
    slots = checked(
        tf.cast(slots, tf.int32),
        tf.equal(names, 0) | (tf.equal(names, total) & tf.equal(per_box * boxes, names)),
        UNEVEN_NAMES,
    )
    index = tf.range(names)
    targets = tf.where(slots >= 0, index // tf.maximum(per_box, 1) * count + slots, -1)
    return tf.maximum(tf.math.unsorted_segment_max(index + 1, targets, boxes * count), 0)


def _with_blank_row(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([tf.zeros([1, *values.shape[1:]], values.dtype), values], axis=0)


def decode_dense_pose(stored: Example) -> Example:
    """Splits the flat lists by each box's count, and pads with 0 to the largest count."""
    counts = tf.cast(stored[POSE_COUNT], tf.int32)
    parts = tf.cast(stored[POSE_PART], tf.int32)
    points = stack_columns(
        [stored[key] for key in POSE_COORDINATES], "image/object/densepose/y, x, v and u"
    )
    lengths = tf.stack([tf.size(parts), tf.shape(points)[0]])
    counts = checked(
        counts,
        tf.reduce_all(counts >= 0) & tf.reduce_all(tf.equal(lengths, tf.reduce_sum(counts))),
        f"{POSE_COUNT} must add up to the length of each of the other DensePose lists.",
    )
    place = tf.range(tf.maximum(tf.reduce_max(counts), 0))
    starts = tf.cumsum(counts, exclusive=True)
    sources = tf.where(place < counts[:, None], starts[:, None] + place + 1, 0)
    return {
        F.groundtruth_dp_num_points: counts,
        F.groundtruth_dp_part_ids: tf.gather(_with_blank_row(parts), sources),
        F.groundtruth_dp_surface_coords: tf.gather(_with_blank_row(points), sources),
    }
