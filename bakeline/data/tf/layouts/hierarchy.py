"""Expands labels along a class hierarchy, as Open Images' evaluation expects."""

import numpy as np
import tensorflow as tf

from bakeline.data.layouts.hierarchy import Hierarchy, Relatives
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import rows
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts.parsing import either


def expand(hierarchy: Hierarchy, example: Example) -> Example:
    return _expand_image_labels(hierarchy, _expand_boxes(hierarchy, example))


def _expand_boxes(hierarchy: Hierarchy, example: Example) -> Example:
    """Repeats each box, with all its keys, for its class and each ancestor."""
    classes = example[F.groundtruth_classes]
    classes = checked(
        classes,
        tf.equal(tf.size(classes), example[F.num_groundtruth_boxes]),
        "expand_labels_hierarchy needs one class for each box. Write image/object/class/text "
        "or image/object/class/label in full.",
    )
    classes, sources = _families(hierarchy.ancestors, classes)
    return {**rows.take(example, sources), F.groundtruth_classes: classes}


def _expand_image_labels(hierarchy: Hierarchy, example: Example) -> Example:
    """A class that is present implies its ancestors; one that is absent, its descendants."""
    stored = example[F.groundtruth_image_classes]
    confidences = example[F.groundtruth_image_confidences]
    rated = tf.size(confidences) > 0
    classes = checked(
        stored[: tf.size(confidences)],
        ~rated | tf.equal(tf.size(stored), tf.size(confidences)),
        "expand_labels_hierarchy needs one image/class/confidence for each image-level "
        "class, or none at all.",
    )
    present, absent = tf.equal(confidences, 1), tf.equal(confidences, 0)
    unsure = tf.where(~(present | absent))[:, 0]
    positives = _ascending_set(_families(hierarchy.ancestors, classes[present])[0])
    negatives = _ascending_set(_families(hierarchy.descendants, classes[absent])[0])
    expanded = tf.concat([tf.gather(classes, unsure), positives, negatives], axis=0)
    ratings = [
        tf.gather(confidences, unsure),
        tf.ones_like(positives, tf.float32),
        tf.zeros_like(negatives, tf.float32),
    ]
    return {
        **example,
        F.groundtruth_image_classes: either(rated, expanded, stored),
        F.groundtruth_image_confidences: tf.concat(ratings, axis=0),
    }


def _families(relatives: Relatives, classes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins the families of int64 [N] classes. A class that is not listed is its own family.

    Returns the members, and for each the int32 index in classes that it came from.
    """
    classes = checked(
        classes,
        tf.reduce_all(classes >= 0),
        "A class is not in the label map, so expand_labels_hierarchy cannot find its "
        "relatives. Read without that option to see its name, and add it to the label map.",
    )
    members = np.array([member for family in relatives.families for member in family], np.int64)
    bounds = np.cumsum([0, *map(len, relatives.families), 0], dtype=np.int32)
    ids = np.array([*relatives.ids, np.iinfo(np.int64).max], np.int64)

    found = tf.searchsorted(ids, classes)
    listed = tf.equal(tf.gather(ids, found), classes)
    itself = members.size + tf.range(tf.size(classes))
    starts = tf.where(listed, tf.gather(bounds, found), itself)
    ends = tf.where(listed, tf.gather(bounds, found + 1), itself + 1)
    splits, places = tf.raw_ops.RaggedRange(starts=starts, limits=ends, deltas=1, Tsplits=tf.int32)
    sources = tf.searchsorted(splits, tf.range(tf.size(places)), side="right") - 1
    return tf.gather(tf.concat([members, classes], axis=0), places), sources


def _ascending_set(ids: tf.Tensor) -> tf.Tensor:
    distinct = tf.unique(ids).y
    return tf.reverse(tf.math.top_k(distinct, tf.size(distinct)).values, [0])
