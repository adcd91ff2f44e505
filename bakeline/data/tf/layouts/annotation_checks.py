"""The checks of annotations as cheap tests in a graph. Only a failed one is diagnosed."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.data.layouts.annotation_checks import (
    SIDEWAYS,
    UNEVEN_BOX_LIST,
    NameKinds,
    are_pixels,
    are_sound,
    are_usable,
    diagnose_boxes,
    diagnose_classes,
    diagnose_lengths,
    diagnose_names,
    diagnose_points,
)
from bakeline.data.layouts.vocabulary import UNKNOWN, Vocabulary
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings, rows
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example


class Check(NamedTuple):
    healthy: tf.Tensor  # a bool scalar
    evidence: Sequence[tf.Tensor]
    diagnose: Callable[..., Iterable[Finding]]  # of the evidence


def report(checks: Sequence[Check], through: tf.Tensor) -> tf.Tensor:
    """Runs the checks behind one cond. Use the result in place of through."""
    diagnoses = [(check.diagnose, len(check.evidence)) for check in checks]

    def find(*values: np.ndarray) -> Iterator[Finding]:
        for diagnose, count in diagnoses:
            yield from diagnose(*values[:count])
            values = values[count:]

    suspect = ~tf.reduce_all([check.healthy for check in checks])
    evidence = [tensor for check in checks for tensor in check.evidence]
    return data_warnings.diagnose_if(suspect, find, evidence, through)


def reviewed(example: Example, checks: Sequence[Check] = ()) -> Example:
    """Reports these checks and those of the boxes. Mends the boxes, unless they are kept."""
    boxes, even = example[F.groundtruth_boxes], _one_row_for_each_box(example)
    checks = [*checks, box_geometry(boxes), even]
    if (points := example.get(F.groundtruth_keypoints)) is not None:
        checks.append(Check(~tf.reduce_any(are_pixels(points)), [points], diagnose_points))
    if not data_warnings.current_log().mends:
        return {**example, F.groundtruth_boxes: report(checks, boxes)}
    is_flawed = ~tf.reduce_all([check.healthy for check in checks]) & even.healthy
    return rows.change_if(report(checks, is_flawed), _mended, example)


def _mended(example: Example) -> Example:
    boxes = example[F.groundtruth_boxes]
    unusable = [~tf.reduce_all(are_usable(*tf.split(boxes, 2, axis=1)), axis=1)]
    if (classes := example.get(F.groundtruth_classes)) is not None and classes.shape.rank == 1:
        unusable.append(tf.cast(classes, tf.float32) < 0)
    if F.groundtruth_keypoints in example:
        unusable.append(tf.reduce_any(are_pixels(example[F.groundtruth_keypoints]), axis=[1, 2]))
    # A list that the record lacks is empty.
    flags = [tf.pad(each, [[0, rows.length(boxes) - tf.size(each)]]) for each in unusable]
    clipped = {**example, F.groundtruth_boxes: tf.clip_by_value(boxes, 0.0, 1.0)}
    return rows.keep(clipped, ~tf.reduce_any(flags, axis=0))


def _one_row_for_each_box(example: Example) -> Check:
    boxes, names = rows.count(example), keys.of_kind(example, *keys.PER_BOX_KINDS)
    lengths = {name: rows.length(example[name]) for name in names}
    if F.multiclass_scores in lengths:  # flat, so any whole number for each box will do
        scores = lengths[F.multiclass_scores]
        whole = tf.equal(scores // tf.maximum(boxes, 1) * boxes, scores)
        lengths[F.multiclass_scores] = tf.where(whole, boxes, scores)
    return list_lengths(UNEVEN_BOX_LIST, lengths, boxes)


def upright(masks: tf.Tensor, axis: int, image_size: tf.Tensor) -> tf.Tensor:
    """Returns masks, whose height is on this axis, if they are not on their side."""
    size = tf.shape(masks)[axis : axis + 2]
    is_swapped = tf.equal(size, image_size[::-1]) & tf.not_equal(size, image_size)
    count = tf.cast(tf.reduce_all(is_swapped), tf.int32) * (tf.shape(masks)[0] if axis else 1)
    return checked(masks, data_warnings.report(SIDEWAYS, count, True), "")


def box_geometry(boxes: tf.Tensor) -> Check:
    """Each of [N, 4] boxes should have an area, and lie in the image."""
    return Check(tf.reduce_all(are_sound(*tf.split(boxes, 2, axis=1))), [boxes], diagnose_boxes)


def known_names(kinds: NameKinds, vocabulary: Vocabulary, text: tf.Tensor, ids: tf.Tensor) -> Check:
    """The vocabulary should have found an id for each text."""
    diagnose = functools.partial(diagnose_names, kinds, vocabulary)
    return Check(tf.reduce_all(tf.not_equal(ids, UNKNOWN)), [text, ids], diagnose)


def stored_classes(ids: tf.Tensor) -> Check:
    """No class that a record gives as a number should be below 0."""
    return Check(tf.reduce_all(ids >= 0), [ids], diagnose_classes)


def list_lengths(kind: WarningKind, lengths: Mapping[str, tf.Tensor], wanted: tf.Tensor) -> Check:
    """Each named int32 length should be 0 or wanted."""
    diagnose = functools.partial(diagnose_lengths, kind, list(lengths))
    found = tf.stack(list(lengths.values()))
    healthy = tf.reduce_all(tf.equal(found, 0) | tf.equal(found, wanted))
    return Check(healthy, [found, wanted], diagnose)
