"""Looks at one decoded record of each layout, for statistics and for what no decoder reports."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.plan import Layout, Plan
from bakeline.data.core.warning_log import Finding
from bakeline.data.layouts.declared import DeclaredLayout
from bakeline.data.layouts.detection import DetectionLayout
from bakeline.data.layouts.segmentation import SegmentationLayout
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.layouts.tensor import TensorLayout
from bakeline.data.layouts.volume import VolumeLayout
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import padding
from bakeline.data.storage import framing
from bakeline.data.tf.example import Example
from bakeline.data.tf.steps import labels
from bakeline.protos import record_pb2
from bakeline.tools.checking import pictures, skeleton_checks
from bakeline.tools.checking.dry_run import FRAME_SIZES, options_of
from bakeline.tools.checking.findings import Advice
from bakeline.tools.checking.statistics import RecordFacts

_OTHER_ID = Advice(
    "box(es) whose stored id disagrees with their text",
    "The text wins. Is this the label map that the records were written with?",
)
_UNNAMED = Advice("box(es) with an id that the label map lacks", "Add these ids to the label map.")
_NO_CLASS = Advice(
    "box(es) without a class",
    "Store image/object/class/label; or image/object/class/text, and set label_map_path. To "
    "classify whole images, declare image/class/label as a feature.",
)
_NOT_FINITE = Advice("tensor(s) with NaN or infinite values", "They can make a loss NaN.")

_HEADER_BYTES = 1 << 18


@dataclass(frozen=True)
class Expectations:
    """What the config says of the records, beyond the plan."""

    class_names: Mapping[int, str] = field(default_factory=dict)  # the label map
    num_classes: int | None = None  # if the stored ids must lie within it
    max_boxes: int | None = None
    max_boxes_is_default: bool = False
    is_lone_reader: bool = False  # which may never meet an input function
    needs_skeletons: bool = False


class Inspector(NamedTuple):
    layout_name: str
    inspect: Callable[[Any, Expectations, record_pb2.Features, Example], RecordFacts]
    class_unit: str = ""  # what the statistics count for each class
    object_unit: str = ""


def inspect(plan: Plan, expected: Expectations, record: bytes, example: Example) -> RecordFacts:
    layout, options = plan.records.layout, options_of(plan)
    facts = INSPECTORS[type(layout)].inspect(layout, expected, framing.features_of(record), example)
    facts.findings = [each for each in facts.findings if not pictures.is_handled(each, options)]
    return facts


def _detection(
    layout: DetectionLayout, expected: Expectations, stored: record_pb2.Features, example: Example
) -> RecordFacts:
    size, count = tuple(example[F.image].shape[:2]), len(example[F.groundtruth_boxes])
    ids = example[F.groundtruth_classes].numpy()
    findings = [
        *_image_findings(stored, "image/encoded"),
        *pictures.size_findings(stored, size),
        *_box_findings(expected, ids, [count]),
        *_id_findings(layout, stored),
    ]
    if not ids.size:
        findings.append(Finding(_NO_CLASS, count))
    return RecordFacts([size], [count], Counter(ids[ids >= 0].tolist()), findings)


def _sequence(
    layout: SequenceLayout, expected: Expectations, stored: record_pb2.Features, example: Example
) -> RecordFacts:
    sizes = list(map(tuple, example[FRAME_SIZES].numpy().tolist()))
    counts, ids = example[F.num_groundtruth_boxes].numpy().tolist(), example[F.groundtruth_classes]
    ids = ids.numpy()[ids.numpy() >= 0]
    findings = list(_box_findings(expected, ids, counts))
    for encoded, size in zip(example[F.image].numpy(), sizes, strict=True):
        findings += [*pictures.header_findings(encoded), *pictures.size_findings(stored, size)]
    return RecordFacts(sizes, counts, Counter(ids.tolist()), findings)


def _segmentation(
    layout: SegmentationLayout,
    expected: Expectations,
    stored: record_pb2.Features,
    example: Example,
) -> RecordFacts:
    size = tuple(example[F.image].shape[:2])
    pixels = np.bincount(example[keys.LABELS].numpy().ravel()).tolist()
    findings = [*_image_findings(stored, "image/encoded"), *pictures.size_findings(stored, size)]
    path = example["image_name"].numpy()
    if not any(_bytes(stored, "image/encoded")) and tf.io.gfile.exists(path):
        with tf.io.gfile.GFile(path, "rb") as file:
            findings += pictures.header_findings(file.read(_HEADER_BYTES))
    return RecordFacts([size], [], {label: n for label, n in enumerate(pixels) if n}, findings)


def _volume(
    layout: VolumeLayout, expected: Expectations, stored: record_pb2.Features, example: Example
) -> RecordFacts:
    arrays = {key: value.numpy() for key, value in example.items() if key != F.image}
    count, findings = skeleton_checks.inspect(arrays, required=expected.needs_skeletons)
    findings.append(_not_finite(example))
    return RecordFacts([arrays["instance_labels"].shape], [count], {}, findings)


def _tensors(
    layout: Layout, expected: Expectations, stored: record_pb2.Features, example: Example
) -> RecordFacts:
    """Looks for the customary names: `image`, and a `label` that is one whole number."""
    facts = RecordFacts(findings=[_not_finite(example)])
    if F.image in example and example[F.image].shape.rank in (2, 3):
        facts.sizes = [tuple(example[F.image].shape[:2])]
    for key, value in example.items():
        if key.split("/")[-1] == "label" and value.dtype.is_integer and not value.shape.rank:
            facts.classes = {int(value): 1}
    for feature in layout.features if isinstance(layout, DeclaredLayout) else ():
        if feature.type == "IMAGE":
            facts.findings += _image_findings(stored, feature.key)
    return facts


INSPECTORS: dict[type, Inspector] = {
    DetectionLayout: Inspector("detection", _detection, "boxes", "boxes per image"),
    SequenceLayout: Inspector("sequence", _sequence, "boxes", "boxes per image"),
    SegmentationLayout: Inspector("segmentation", _segmentation, "pixels"),
    VolumeLayout: Inspector("volume", _volume, "", "instances per volume"),
    TensorLayout: Inspector("tensor", _tensors, "records"),
    DeclaredLayout: Inspector("declared", _tensors, "records"),
}


def _bytes(stored: record_pb2.Features, key: str) -> list[bytes]:
    return list(stored.feature[key].bytes_list.value) if key in stored.feature else []


def _image_findings(stored: record_pb2.Features, key: str) -> list[Finding]:
    return [f for encoded in _bytes(stored, key) for f in pictures.header_findings(encoded)]


def _box_findings(expected: Expectations, ids: np.ndarray, counts: list[int]) -> Iterator[Finding]:
    """Counts the stored boxes. Training counts only those that remain after a random crop."""
    ids = ids[ids >= 0]  # the decoder reports the others
    if expected.num_classes:
        stray = (ids < 1) | (ids > expected.num_classes)
        yield Finding(labels.strays(expected.num_classes), int(stray.sum()), ids[stray].tolist())
        ids = ids[~stray]
    if expected.class_names:
        unnamed = [number for number in ids.tolist() if number not in expected.class_names]
        yield Finding(_UNNAMED, len(unnamed), unnamed)
    if limit := expected.max_boxes:
        kind = padding.boxes_cut(limit, is_default=expected.max_boxes_is_default)
        if expected.max_boxes_is_default and expected.is_lone_reader:
            kind = Advice(f"box(es) past the input functions' default limit of {limit}", kind.cure)
        yield Finding(kind, sum(max(count - limit, 0) for count in counts))


def _id_findings(layout: DetectionLayout, stored: record_pb2.Features) -> Iterator[Finding]:
    if layout.classes and "image/object/class/label" in stored.feature:
        numbers = stored.feature["image/object/class/label"].int64_list.value
        texts = (t.decode(errors="replace") for t in _bytes(stored, "image/object/class/text"))
        ids = layout.classes.by_name
        others = [
            f'"{text}" is {ids[text]} but stored as {number}'
            for text, number in zip(texts, numbers, strict=False)
            if ids.get(text, number) != number
        ]
        yield Finding(_OTHER_ID, len(others), others)


def _not_finite(example: Example) -> Finding:
    floats = {key: value for key, value in example.items() if value.dtype.is_floating}
    names = [key for key, value in floats.items() if not np.isfinite(value.numpy()).all()]
    return Finding(_NOT_FINITE, len(names), names)
