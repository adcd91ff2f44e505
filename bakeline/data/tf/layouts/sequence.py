"""Decodes the Object Detection API's tf.SequenceExample."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from bakeline.data.core.warning_log import Finding
from bakeline.data.layouts.annotation_checks import BOX_NAMES, UNEVEN_BOX_LIST, are_usable
from bakeline.data.layouts.detection import CONTEXT_FEATURE_LENGTH, CONTEXT_FEATURES, CORNERS
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.layouts.vocabulary import UNKNOWN
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import annotation_checks, parsing
from bakeline.data.tf.layouts.vocabulary import lookup

_SIZE = ("image/height", "image/width")
_IMAGE_IDS = "image/context_features_image_id_list"
_IMAGE = "image/encoded"
_SOURCE_ID = "image/source_id"
_ANNOTATED = "region/is_annotated"
_TEXT = "region/label/string"
_CONFIDENCE = "region/label/confidence"
_CORNERS = tuple(f"region/bbox/{corner}" for corner in CORNERS)


def decode(layout: SequenceLayout, record: tf.Tensor) -> Example:
    """Turns one serialized record into an example. The [T] images stay encoded."""
    context, lists = _read(layout, record)
    frames = tf.size(lists[_IMAGE])
    frames = checked(
        frames,
        frames > 0,
        f"The record has no frames: its feature list {_IMAGE} is missing or empty. If it is a "
        "plain tf.Example, leave input_type unset.",
    )
    if layout.fully_annotated:
        annotated = tf.ones([frames], tf.bool)
    else:
        annotated = tf.cast(_one_for_each_frame(lists, _ANNOTATED, frames), tf.bool)
    example = {
        F.image: lists[_IMAGE],
        F.source_id: _one_for_each_frame(lists, _SOURCE_ID, frames),
        F.is_annotated: annotated,
        F.original_image_spatial_shape: tf.cast([context[key] for key in _SIZE], tf.int32),
        **_regions(layout, lists, frames),
    }
    if layout.context_features:
        example |= parsing.context_features(context)
    if layout.context_image_ids:
        example[F.context_features_image_id_list] = context[_IMAGE_IDS]
    return example


def _read(layout: SequenceLayout, record: tf.Tensor) -> tuple[Example, Example]:
    """The context and the feature lists, by record key. Lists of regions are sparse."""
    context = dict.fromkeys(_SIZE, tf.io.FixedLenFeature([], tf.int64))
    if layout.context_features:
        context[CONTEXT_FEATURES] = tf.io.VarLenFeature(tf.float32)
        context[CONTEXT_FEATURE_LENGTH] = tf.io.FixedLenFeature([], tf.int64)
    if layout.context_image_ids:
        context[_IMAGE_IDS] = tf.io.VarLenFeature(tf.string)
    lists = {
        **dict.fromkeys((_IMAGE, _SOURCE_ID), parsing.list_of(tf.string)),
        **dict.fromkeys((*_CORNERS, _CONFIDENCE), tf.io.VarLenFeature(tf.float32)),
        _TEXT: tf.io.VarLenFeature(tf.string),
    }
    if not layout.fully_annotated:
        lists[_ANNOTATED] = parsing.list_of(tf.int64)
    context, lists = tf.io.parse_single_sequence_example(tf.reshape(record, []), context, lists)
    dense = {k: v.values if isinstance(v, tf.SparseTensor) else v for k, v in context.items()}
    return dense, lists


def _regions(layout: SequenceLayout, lists: Example, frames: tf.Tensor) -> Example:
    """The keys of shape [T, B, ...], and each frame's count."""
    counts = {key: _counts(lists, key, frames) for key in (*_CORNERS, _TEXT, _CONFIDENCE)}
    count = counts[_CORNERS[0]]
    count = checked(
        count,
        tf.reduce_all(tf.equal([counts[key] for key in _CORNERS], count)),
        "The lists region/bbox/ymin, xmin, ymax and xmax have unequal lengths in some frame. "
        "Write each list in full.",
    )
    with tf.control_dependencies([count]):
        boxes = tf.stack([lists[key].values for key in _CORNERS], axis=1)
    text, confidence, places = lists[_TEXT], lists[_CONFIDENCE], lists[_CORNERS[0]].indices
    ids = lookup(layout.classes, text.values)
    checks = [
        annotation_checks.known_names(BOX_NAMES, layout.classes, text.values, ids),
        annotation_checks.box_geometry(boxes),
        *(_one_for_each_box(key, counts[key], count) for key in (_TEXT, _CONFIDENCE)),
    ]
    boxes = annotation_checks.report(checks, boxes)
    if data_warnings.current_log().mends:  # A row of no class is dropped with the padding.
        usable = tf.reduce_all(are_usable(*tf.split(boxes, 2, 1)), axis=1)
        usable = parsing.either(
            tf.equal(tf.size(usable), tf.size(ids)), usable, tf.ones_like(ids, tf.bool)
        )
        ids, boxes = tf.where(usable, ids, UNKNOWN), tf.clip_by_value(boxes, 0.0, 1.0)

    most = tf.reduce_max(count)
    widest = tf.reduce_max(list(counts.values()))  # a list may be longer than the boxes

    def padded(indices: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
        shape = [frames, widest, *values.shape[1:]]
        return tf.scatter_nd(tf.cast(indices, tf.int32), values, shape)[:, :most]

    weights = tf.where(
        tf.size(confidence.values) > 0,
        padded(confidence.indices, confidence.values),
        tf.sequence_mask(count, most, tf.float32),
    )
    return {
        F.groundtruth_boxes: padded(places, boxes),
        F.groundtruth_classes: padded(text.indices, tf.cast(ids, tf.int32) - UNKNOWN) + UNKNOWN,
        F.groundtruth_weights: weights,
        F.num_groundtruth_boxes: count,
    }


def _one_for_each_frame(lists: Example, key: str, frames: tf.Tensor) -> tf.Tensor:
    found = tf.size(lists[key])
    words = (f"{key} has", found, "values for", frames, "frames. Store one for each frame.")
    return checked(lists[key], tf.equal(found, frames), *words)


def _counts(lists: Example, key: str, frames: tf.Tensor) -> tf.Tensor:
    """int32 [T]: how many values the sparse list has in each frame."""
    frame = tf.cast(lists[key].indices[:, 0], tf.int32)
    frame = checked(
        frame, tf.reduce_all(frame < frames), f"{key} has values for more frames than {_IMAGE}."
    )
    return tf.math.unsorted_segment_sum(tf.ones_like(frame), frame, frames)


def _one_for_each_box(key: str, found: tf.Tensor, wanted: tf.Tensor) -> annotation_checks.Check:
    """A list should be empty, or have as many values in each frame as there are boxes."""

    def diagnose(found: np.ndarray, wanted: np.ndarray) -> Iterator[Finding]:
        frames = np.flatnonzero((found != wanted) & found.any())
        uneven = [f"{key}: {found[t]} for {wanted[t]} in frame {t}" for t in frames]
        yield Finding(UNEVEN_BOX_LIST, len(uneven), uneven)

    healthy = tf.reduce_all(tf.equal(found, 0)) | tf.reduce_all(tf.equal(found, wanted))
    return annotation_checks.Check(healthy, [found, wanted], diagnose)
