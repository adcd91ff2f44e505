"""Compares a config with its records, to find the fields and steps that could never act on them."""

from collections.abc import Iterator, Sequence
from typing import Any

from bakeline.builders.planning import output_plan
from bakeline.data.core.choice import Choice, leaves
from bakeline.data.core.plan import Layout, Plan, RecordSource, Source
from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import Finding, OnBadAnnotation
from bakeline.data.layouts import detection, imagenet, keypoints
from bakeline.data.layouts.detection import DetectionLayout
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import padding
from bakeline.data.steps.image import crops
from bakeline.data.storage import sampling
from bakeline.errors import ConfigError, DataError
from bakeline.protos.input_reader_pb2 import InputReader

_BOXES, _TEXT = detection.BOX_CORNERS[0], "image/object/class/text"
_FOR_DETECTION = {
    *(name for name in InputReader.DESCRIPTOR.fields_by_name if name.startswith("load_")),
    *("label_map_path", "expand_labels_hierarchy", "num_additional_channels"),
    *("num_keypoints", "use_keypoint_label_map"),
}


def require_use(reader: InputReader, layout: Layout) -> None:
    """Refuses the fields that say what to load, if this layout would leave them unread."""
    unread, cure = _FOR_DETECTION, "Remove it or, for detection records, set layout: DETECTION."
    if isinstance(layout, SequenceLayout):
        unread = unread - {"label_map_path", "load_context_features", "load_context_image_ids"}
    elif isinstance(layout, DetectionLayout):
        unread, cure = {"load_context_image_ids"}, "It is for sequences."
        if not (reader.num_keypoints or reader.load_context_image_ids):
            unread = {"load_keypoint_depth_features", "use_keypoint_label_map"}
            cure = "Set num_keypoints."
    elif {F.groundtruth_classes, "label"} & set(layout.own_shapes):
        unread = unread - {"label_map_path"}  # which names their classes
    for field, value in reader.ListFields():
        if value and field.name in unread:
            raise ConfigError(f"{field.name} would have no effect on these records. {cure}")


def are_for_a_classifier(reader: InputReader, files: Sequence[RecordFile]) -> bool:
    """Whether they are like ImageNet's, and the output block can use only their labels."""
    if not reader.HasField("output"):
        return False
    found = {key for _, features in sampling.head(files) for key in features}
    would_lack_classes = _BOXES in found and output_plan.changes_examples(reader)
    return imagenet.recognizes(found) and (output_plan.asks_for_label(reader) or would_lack_classes)


def has_key(files: Sequence[RecordFile], key: str) -> bool:
    return sampling.any_record(files, lambda features: key in features, f'"{key}"')


def with_crops_that_act(steps: tuple[Any, ...], source: Source) -> tuple[Any, ...]:
    """Without boxes the image is the object, and by default a crop would have to hold all of it."""

    def needs_all(step: Any) -> bool:
        return isinstance(step, crops.CropRule) and step.min_object_covered == 1

    def acting(step: Any) -> Any:
        if isinstance(step, Choice):
            return step.but(step=tuple(map(acting, step.step)))
        return step.but(min_object_covered=0) if needs_all(step) else step

    if not any(map(needs_all, leaves(steps))) or _has_boxes(source):
        return steps
    return tuple(map(acting, steps))


def problems(plan: Plan) -> Iterator[str]:
    for step in leaves(plan.steps):
        is_stuck = isinstance(step, crops.CropRule) and step.min_object_covered > step.max_area
        if (is_stuck or step.needs_boxes) and not _has_boxes(plan.source):
            cure = "Set min_object_covered: 0." if is_stuck else "Remove it."
            yield f"{step.name} would never act, since the records have no boxes. {cure}"
    layout = plan.source.layout if isinstance(plan.source, RecordSource) else None
    if not isinstance(layout, DetectionLayout):
        return
    lists = {
        "load_instance_masks": layout.masks and detection.MASK,
        "num_keypoints": layout.keypoints and keypoints.X,
        "load_dense_pose": layout.dense_pose and keypoints.POSE_COUNT,
        "load_track_id": layout.track_ids and detection.TRACK,
    }
    for field, key in lists.items():
        if key and _is_absent(plan.records.files, key):
            yield f"{field} is set, but no record has {key}. Write them with it, or unset {field}."
    if layout.classes and plan.on_bad_annotation is not OnBadAnnotation.DROP:
        yield from _unmatched(plan.records.files, layout.classes)


def require_room(plan: Plan, limit: int) -> None:
    """Raises if a sample of the records has more boxes than a limit that the user did not set."""
    layout = plan.records.layout
    if any(step.drops_boxes for step in plan.steps) or not isinstance(layout, DetectionLayout):
        return
    for name, features in sampling.head(plan.records.files):
        count, texts = len(_values(features, _BOXES)), _values(features, _TEXT)
        if layout.classes and texts:
            count = sum(text in layout.classes.by_bytes for text in texts)
        if count > limit:
            finding = Finding(padding.boxes_cut(limit, is_default=True), count - limit)
            raise DataError(f"{name}: {finding}")


def _has_boxes(source: Source) -> bool:
    """An image without objects has empty lists, so a sample is enough to tell."""
    if isinstance(source, RecordSource) and isinstance(source.layout, DetectionLayout):
        return any(_BOXES in features for _, features in sampling.head(source.files))
    return F.groundtruth_boxes in source.specs()


def _is_absent(files: Sequence[RecordFile], key: str) -> bool:
    """Whether there are boxes, but no record has values of this key."""
    return any(_values(features, _BOXES) for _, features in sampling.head(files)) and not (
        sampling.any_record(files, lambda features: bool(_values(features, key)), key)
    )


def _unmatched(files: Sequence[RecordFile], names: Vocabulary) -> Iterator[str]:
    def matches(features: Any) -> bool:
        return any(text in names.by_bytes for text in _values(features, _TEXT))

    texts = (text for _, features in sampling.head(files) for text in _values(features, _TEXT))
    text = next(texts, None)
    if text is not None and not sampling.any_record(files, matches, "a class of the label map"):
        shown = text.decode(errors="replace")[:200]
        yield (
            f'No class text of the records, such as "{shown}", is in the label map.'
            f"{names.hint(text)} Correct label_map_path "
            "or, if all objects are to be dropped, set on_bad_annotation: DROP."
        )


def _values(features: Any, key: str) -> Sequence[Any]:
    kind = features[key].WhichOneof("kind") if key in features else None
    return getattr(features[key], kind).value if kind else ()
