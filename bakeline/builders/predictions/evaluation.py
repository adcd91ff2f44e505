"""Pairs predictions with the records that they are for, and has them scored."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bakeline.builders.planning import output_plan, segmentation_plan, source_labels
from bakeline.builders.predictions import coco_results, scores, truth
from bakeline.builders.predictions.found import Detections, LabelMap
from bakeline.errors import ConfigError, DataError
from bakeline.protos.input_reader_pb2 import InputReader


def evaluate(
    reader: Any,
    found: Iterable[Detections | LabelMap],
    *,
    keypoint_sigmas: Sequence[float] | None = None,
) -> dict[str, float]:
    """Scores predictions against all of the reader's records, also those that have none.

    Detections get pycocotools' figures: "AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10",
    "AR", "ARs", "ARm" and "ARl". If they have masks or keypoints, those get theirs too, after
    "mask_" and "keypoint_". A figure is -1 where the records have no object of its size.

    Label maps get "mIoU", "pixel_accuracy", and "IoU_0" and so on for each class that occurs.
    Pixels whose true label is one of the reader's ignore labels do not count.

    Args:
        reader: the one that gave the batches.
        found: what `to_original` gave, in any order, and at most once for each image.
        keypoint_sigmas: how far off each keypoint may be, as COCO has them for its 17.
    """
    given: list[Any] = list(found)
    if len(kinds := set(map(type, given))) > 1 or not kinds <= {Detections, LabelMap}:
        raise DataError(
            "evaluate takes one flat list of what to_original gives. Collect it with "
            "found += results.to_original(...)."
        )
    if LabelMap in kinds or not isinstance(reader, InputReader):
        return scores.overlaps(_label_pairs(reader, given), segmentation_plan.ignore_labels(reader))
    return _coco_figures(reader, given, keypoint_sigmas)


def _coco_figures(
    reader: InputReader, found: list[Detections], sigmas: Sequence[float] | None
) -> dict[str, float]:
    kinds = {
        (
            each.masks is not None,
            0 if each.keypoints is None else each.keypoints.shape[1],
        ): each.source_id
        for each in [each for each in found if len(each.boxes)] or found[:1]
    }
    coco_results.require_one_kind(kinds)
    has_masks, points = next(iter(kinds), (False, 0))
    scores.require_sigmas(sigmas, points)
    records = list(truth.objects(reader, masks=has_masks, keypoints=points))
    are_text = source_labels.of_reader(reader).image_ids_are_text
    ids = {name: coco_results.id_of_image(name, are_text) for name, _, _ in records}
    _require_once([name for name, _, _ in records], "The records have", "Give each its own.")
    _require_once([each.source_id for each in found], "found has", "Predict for one epoch.")
    sizes = {name: (size["height"], size["width"]) for name, size, _ in records}
    for each in found:
        if each.source_id not in sizes:
            raise _unknown_image(each.source_id)
        if each.masks is not None and len(each.masks):
            _require_size(each.source_id, each.masks.shape[1:], sizes[each.source_id])
    # pycocotools breaks ties between scores by the order of the images' ids.
    order = sorted(ids, key=lambda name: (isinstance(ids[name], str), ids[name]))
    numbers, classes = {name: n for n, name in enumerate(order)}, output_plan.class_ids(reader)
    images = [{"id": numbers[name], **size} for name, size, _ in records]
    stored = [
        row | {"image_id": numbers[name]}
        for name, _, rows in records
        for row in rows
        if classes is None or row["category_id"] in classes
    ]
    result: dict[str, float] = {}
    for kind in ["bbox", *["segm"] * has_masks, *["keypoints"] * bool(points)]:
        rows = [
            row | {"image_id": numbers[each.source_id]}
            for each in found
            for row in coco_results.rows_of(each, 0, masks=kind == "segm")
        ]
        result |= scores.coco(images, stored, rows, kind, sigmas)
    return result


def _require_once(names: list[str], owner: str, cure: str) -> None:
    for name, count in collections.Counter(names).most_common(1):
        if count > 1:
            raise DataError(f"{owner} the source id {name!r} {count} times. {cure}")


def _require_size(name: str, size: tuple[int, ...], stored: tuple[int, ...]) -> None:
    if size != stored:
        raise DataError(
            f"Image {name!r} is {list(stored)} pixels, but its prediction {list(size)}. Take the "
            "predictions from to_original."
        )


def _unknown_image(name: str) -> DataError:
    return DataError(
        f"The reader has no record left for a prediction for the image {name!r}. Pass the reader "
        "that gave the batches, and predict for one epoch."
    )


def _label_pairs(reader: Any, found: list[LabelMap]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Images of one name, as from several folders, are paired in their order."""
    waiting, seen = collections.defaultdict[str, list[np.ndarray]](list), set[str]()
    for each in found[::-1]:
        waiting[each.source_id].append(each.labels)
    for name, true in truth.label_maps(reader):
        if name in seen and reader.shuffle:
            raise ConfigError(
                f"Several records have the name {name!r}, so only their order tells them apart. "
                "Set shuffle: false in the reader."
            )
        seen.add(name)
        labels = (
            waiting[name].pop()
            if waiting[name]
            else 0 * true + segmentation_plan.ignore_labels(reader)[0]
        )
        _require_size(name, labels.shape, true.shape)
        yield true, labels
    for name in (name for name in waiting if waiting[name]):
        raise _unknown_image(name)
