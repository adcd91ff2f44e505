"""Finds annotations that decode, but are not what their writer meant, and mends what it can.

Each check has a cheap test in the graph, and a diagnosis in NumPy that runs only if a test fails.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.warning_log import BAD_EXAMPLE, BAD_OBJECT, Finding, WarningKind
from bakeline.data.layouts.vocabulary import UNKNOWN, Vocabulary
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings, rows
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example

_bad_object = functools.partial(WarningKind, refused_by=BAD_OBJECT, outcome="dropped")


class NameKinds(NamedTuple):
    """For text that a vocabulary lacks."""

    unlisted: WarningKind
    misspelt: WarningKind

    @classmethod
    def of(cls, items: str, cure: str) -> "NameKinds":
        return cls(
            WarningKind(f"{items} with text that the label map lacks", cure, outcome="dropped"),
            _bad_object(
                f"{items} with text that nearly matches a name in the label map",
                "Mend the label map or the records.",
            ),
        )


_ADD = "Add these classes to the label map, unless it is meant to be a subset."
BOX_NAMES, IMAGE_NAMES = NameKinds.of("box(es)", _ADD), NameKinds.of("image label(s)", _ADD)
KEYPOINT_NAMES = NameKinds.of(
    "keypoint(s)", "Give each name a keypoints entry, with an id below num_keypoints."
)
_NEGATIVE_CLASS = _bad_object("box(es) with a class below 0", "Number the classes from 1.")
_IN_FULL = "Write each list in full, or leave it out."
UNEVEN_BOX_LIST = WarningKind(
    "list(s) without one entry for each box",
    f"Entries may belong to the wrong box. {_IN_FULL}",
    refused_by=BAD_EXAMPLE,
)
UNEVEN_KEYPOINT_LIST = WarningKind(
    "list(s) without one entry for each keypoint", _IN_FULL, refused_by=BAD_EXAMPLE
)
_NOT_FINITE = _bad_object(
    "box(es) with a NaN or infinite coordinate", "Was it divided by an image size of 0?"
)
_DIVIDE = "Divide y by the image's height, and x by its width."
_IN_PIXELS = _bad_object("box(es) that seem to be in pixels", _DIVIDE)
_POINTS_IN_PIXELS = _bad_object("object(s) whose keypoints seem to be in pixels", _DIVIDE)
_INVERTED = _bad_object(
    "box(es) with a maximum below the minimum", "Store corners, not sizes, with the smaller as min."
)
_OUTSIDE = WarningKind(
    "box(es) that reach beyond [0, 1]",
    "Check that height and width are not swapped.",
    outcome="clipped",
)
_FLAT = WarningKind(
    "box(es) of zero area in the image", "They can make a loss NaN.", outcome="dropped"
)
_SIDEWAYS = WarningKind(
    "mask(s) with their image's height and width swapped",
    "An EXIF tag turns one but not the other. Set apply_exif_orientation if the masks describe the "
    "upright image, and unset it if they describe the stored one.",
    refused_by=BAD_EXAMPLE,
)
HARMLESS = (_OUTSIDE, _FLAT, BOX_NAMES.unlisted, IMAGE_NAMES.unlisted, KEYPOINT_NAMES.unlisted)

_ROUNDING = 1e-5  # what float32 sums such as x + width overshoot by
_FARTHEST = 1.5  # from the image's centre, for a coordinate that is a fraction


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
    return checked(masks, data_warnings.report(_SIDEWAYS, count, True), "")


def are_pixels(coordinates: Any) -> Any:
    """For each value of a tensor or an array: whether it is too far out to be a fraction."""
    return abs(coordinates - 0.5) > _FARTHEST


def are_usable(low: Any, high: Any) -> Any:
    """Like `are_sound`, but true too where clipping will make a box so."""
    return (low < high) & (low < 1) & (high > 0) & ~are_pixels(low) & ~are_pixels(high)


def are_sound(low: Any, high: Any) -> Any:
    """For each coordinate of boxes' corners, which are tensors or arrays."""
    return (low >= -_ROUNDING) & (low < high) & (high <= 1 + _ROUNDING)


def box_geometry(boxes: tf.Tensor) -> Check:
    """Each of [N, 4] boxes should have an area, and lie in the image."""
    return Check(tf.reduce_all(are_sound(*tf.split(boxes, 2, axis=1))), [boxes], diagnose_boxes)


def diagnose_boxes(boxes: np.ndarray) -> Iterator[Finding]:
    """Puts each box under the first fault that it has."""
    low, high = boxes[:, :2], boxes[:, 2:]
    faults = {
        _NOT_FINITE: ~np.isfinite(boxes),
        _IN_PIXELS: are_pixels(boxes),
        _INVERTED: high < low,
        _FLAT: ~are_usable(low, high),
        _OUTSIDE: ~are_sound(low, high),
    }
    unexplained = np.ones(len(boxes), bool)
    for kind, fault in faults.items():
        faulty = unexplained & fault.any(axis=1)
        unexplained &= ~faulty
        yield Finding(kind, int(faulty.sum()), boxes[faulty][:4].astype(float).round(4).tolist())


def diagnose_points(points: np.ndarray) -> Iterator[Finding]:
    far = are_pixels(points).any(axis=2)
    yield Finding(_POINTS_IN_PIXELS, int(far.any(axis=1).sum()), points[far][:4].tolist())


def known_names(kinds: NameKinds, vocabulary: Vocabulary, text: tf.Tensor, ids: tf.Tensor) -> Check:
    """The vocabulary should have found an id for each text."""
    diagnose = functools.partial(diagnose_names, kinds, vocabulary)
    return Check(tf.reduce_all(tf.not_equal(ids, UNKNOWN)), [text, ids], diagnose)


def diagnose_names(
    kinds: NameKinds, vocabulary: Vocabulary, text: np.ndarray, ids: np.ndarray
) -> Iterator[Finding]:
    unknown = text[ids == UNKNOWN].tolist()
    if misspelt := list(filter(vocabulary.meant_by, unknown)):
        hint = f' Did you mean "{vocabulary.meant_by(misspelt[0])}"?'
        yield Finding(kinds.misspelt, len(misspelt), misspelt, hint)
    if unlisted := [name for name in unknown if name not in misspelt]:
        hint_for_first = functools.partial(vocabulary.hint, unlisted[0])
        yield Finding(kinds.unlisted, len(unlisted), unlisted, costly_hint=hint_for_first)


def stored_classes(ids: tf.Tensor) -> Check:
    """No class that a record gives as a number should be below 0."""
    return Check(tf.reduce_all(ids >= 0), [ids], diagnose_classes)


def diagnose_classes(ids: np.ndarray) -> Iterator[Finding]:
    negative = ids[ids < 0].tolist()
    yield Finding(_NEGATIVE_CLASS, len(negative), negative)


def list_lengths(kind: WarningKind, lengths: Mapping[str, tf.Tensor], wanted: tf.Tensor) -> Check:
    """Each named int32 length should be 0 or wanted."""
    names = list(lengths)

    def diagnose(found: np.ndarray, wanted: int) -> Iterator[Finding]:
        pairs = zip(names, found, strict=True)
        uneven = [f"{name}: {n} for {wanted}" for name, n in pairs if n not in (0, wanted)]
        yield Finding(kind, len(uneven), uneven)

    found = tf.stack(list(lengths.values()))
    healthy = tf.reduce_all(tf.equal(found, 0) | tf.equal(found, wanted))
    return Check(healthy, [found, wanted], diagnose)
