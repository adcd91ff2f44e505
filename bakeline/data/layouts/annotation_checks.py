"""Diagnoses annotations that decode, but are not what their writer meant."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core.warning_log import BAD_EXAMPLE, BAD_OBJECT, Finding, WarningKind
from bakeline.data.layouts.vocabulary import UNKNOWN, Vocabulary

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
SIDEWAYS = WarningKind(
    "mask(s) with their image's height and width swapped",
    "An EXIF tag turns one but not the other. Set apply_exif_orientation if the masks describe the "
    "upright image, and unset it if they describe the stored one.",
    refused_by=BAD_EXAMPLE,
)
HARMLESS = (_OUTSIDE, _FLAT, BOX_NAMES.unlisted, IMAGE_NAMES.unlisted, KEYPOINT_NAMES.unlisted)

_ROUNDING = 1e-5  # what float32 sums such as x + width overshoot by
_FARTHEST = 1.5  # from the image's centre, for a coordinate that is a fraction


def are_pixels(coordinates: Any) -> Any:
    """For each value of a tensor or an array: whether it is too far out to be a fraction."""
    return abs(coordinates - 0.5) > _FARTHEST


def are_usable(low: Any, high: Any) -> Any:
    """Like `are_sound`, but true too where clipping will make a box so."""
    return (low < high) & (low < 1) & (high > 0) & ~are_pixels(low) & ~are_pixels(high)


def are_sound(low: Any, high: Any) -> Any:
    """For each coordinate of boxes' corners, which are tensors or arrays."""
    return (low >= -_ROUNDING) & (low < high) & (high <= 1 + _ROUNDING)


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


def diagnose_classes(ids: np.ndarray) -> Iterator[Finding]:
    negative = ids[ids < 0].tolist()
    yield Finding(_NEGATIVE_CLASS, len(negative), negative)


def diagnose_lengths(
    kind: WarningKind, names: Sequence[str], lengths: Iterable[int], wanted: int
) -> Iterator[Finding]:
    """Each list's length should be 0 or wanted."""
    pairs = zip(names, lengths, strict=True)
    uneven = [f"{name}: {n} for {wanted}" for name, n in pairs if n not in (0, wanted)]
    yield Finding(kind, len(uneven), uneven)
