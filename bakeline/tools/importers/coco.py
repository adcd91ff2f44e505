"""Reads COCO's JSON files of instances and keypoints."""

import contextlib
import math
import os
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bakeline.data.storage import text_files
from bakeline.errors import DataError
from bakeline.tools.importers import (
    annotations,
    attributes,
    coco_boxes,
    file_formats,
    image_finder,
    json_files,
)
from bakeline.tools.importers.annotations import (
    AnnotatedImage,
    Annotations,
    Instance,
    Problem,
    Problems,
)
from bakeline.tools.importers.json_files import Entry

MAX_BYTES = 4 << 30
MAX_KEYPOINTS = 10_000

_MAX_ID = 2**31 - 2  # Label maps hold int32, and ids may be raised by one.

_NO_IMAGE = Problem("annotation(s) of an image that is not listed", "Add it to images.", True)
_NO_CATEGORY = Problem("annotation(s) of an unlisted category", "Add it to categories.", True)
_NO_ANNOTATIONS = Problem('file(s) without "annotations"', "The images are written without boxes.")
_RENUMBERED = Problem(
    "category list(s) renumbered, as class ids are whole numbers from 1",
    "The label map has the new ids, and results.write_coco gives the old ones back.",
)

_READ = ("id", "image_id", "category_id", "bbox", "area", "segmentation", "keypoints")
_NESTED = ("attributes", "extra", "metadata")  # of CVAT, CrowdHuman and COCO Annotator
_CLASS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")  # of LVIS


def read(
    path: str,
    image_folders: Sequence[str],
    problems: Problems,
    *,
    encoding: str | None = None,
    keep_ids: bool = False,
    box_mode: str | None = None,
) -> Annotations:
    """Without image_folders, images are looked for where COCO and its exporters put them.

    keep_ids drops an unused category 0, so that the other ids need not be raised. box_mode is
    one of `coco_boxes.MODES`, for the boxes whose mode the file does not state.
    """
    document = _load(path, encoding)
    names, keypoint_names, own_ids = _categories(document, path)
    finder = image_finder.Finder(os.path.dirname(path), image_folders, _usual_folders(path))
    images = _images(document, path, finder, names)
    unread: set[str] = set()
    is_listed = bool(names)
    zero_used_at = None
    mode = coco_boxes.stated_mode(document, path) or box_mode
    unstated = []
    if document.get("annotations") is None:
        _refuse_misnamed_annotations(document, path)
        problems.add(_NO_ANNOTATIONS, f"{path}, which has {', '.join(document)[:200]}")
    for place, entry in json_files.entries(document, "annotations", path):
        image, category = (
            json_files.text(entry, key, place) for key in ("image_id", "category_id")
        )
        if image not in images:
            problems.add(_NO_IMAGE, f"{place}: image_id {image}")
        elif is_listed and category not in names:
            problems.add(_NO_CATEGORY, f"{place}: category_id {category}")
        else:
            name = names.setdefault(category, category)
            own_ids.setdefault(category, _own_id(entry["category_id"]))
            if category == "0":
                zero_used_at = zero_used_at or place
            images[image].instances.append(instance := _instance(entry, name, place))
            size, own_mode = images[image].stated_size, coco_boxes.stated_mode(entry, place) or mode
            coco_boxes.place_box(instance, _numbers(entry, "bbox", place), own_mode or "xywh", size)
            if not own_mode and size and instance.box:
                unstated.append((instance.box, instance.area, size))
            unread |= _apply_attributes(instance, entry)
    coco_boxes.refuse_corners(unstated, path)
    if keep_ids:
        if zero_used_at:
            raise DataError(
                f'{zero_used_at} is of category 0, "{names["0"]}", and class ids start at 1. '
                "Leave --keep_ids out, or choose the ids with --label_map."
            )
        names.pop("0", None)
    class_ids = _class_ids(names, path, problems, is_zero_used=bool(zero_used_at))
    return Annotations(
        list(images.values()),
        class_ids,
        keypoint_names,
        unread,
        source_ids={name: own_ids[key] for key, name in names.items()},
        has_text_image_ids=all(isinstance(each["id"], str) for each in document["images"]),
    )


def _own_id(value: Any) -> int | str:
    """Evaluators tell 1 from "1"."""
    return value if isinstance(value, str) else int(value)


def _refuse_misnamed_annotations(document: Entry, path: str) -> None:
    lists = [*document.items(), *document["images"][0].items()]
    for key, value in lists:
        first = value[0] if value and isinstance(value, list) else None
        if isinstance(first, dict) and {"bbox", "segmentation", "category_id"} & set(first):
            raise DataError(
                f'{path} has its objects under "{key}". Put them in one list "annotations", beside '
                '"images", each with its image_id.'
            )


def _load(path: str, encoding: str | None) -> Entry:
    with file_formats.expecting("coco", path):
        if os.path.isdir(path):
            raise DataError(
                f"{path} is a folder. Give one JSON file, such as "
                f"{file_formats.files_of('coco', [path], '.json')[0]}, and convert each of the "
                "others with its --label_map."
            )
        text = text_files.read(path, max_bytes=MAX_BYTES, encoding=encoding)
        document = json_files.parse(path, text, object_hook=_packed)
        if not isinstance(document, dict) or not document.get("images"):
            raise DataError(
                f'{path} lists no "images". Give a COCO file such as instances_val.json.'
            )
    return document


def _packed(entry: Entry) -> Entry:
    """Packs polygons while parsing. They are most of a file, and four times as large as lists."""
    polygons = entry.get("segmentation")
    if polygons and isinstance(polygons, list):
        nested = polygons if isinstance(polygons[0], list) else [polygons]
        with contextlib.suppress(TypeError, ValueError, OverflowError):  # reported when drawn
            entry["segmentation"] = [array("d", map(float, each)) for each in nested if each]
    return entry


def _usual_folders(path: str) -> list[str]:
    """For annotations/instances_val.json: images/val, val, images and the file's own folder."""
    folder, split = os.path.dirname(path), Path(path).stem.rpartition("_")[2]
    nearby = [f"images/{split}", split, "images", "data", ""]
    is_apart = Path(path).absolute().parent.name.lower() == "annotations"
    roots = [os.path.join(folder, os.pardir), folder] if is_apart else [folder]
    return [os.path.join(root, name) for root in roots for name in nearby]


def _images(
    document: Entry, path: str, finder: image_finder.Finder, classes: dict[str, str]
) -> dict[str, AnnotatedImage]:
    images: dict[str, AnnotatedImage] = {}
    for place, entry in json_files.entries(document, "images", path):
        if "file_name" not in entry and "coco_url" in entry:  # as in LVIS
            name = json_files.text(entry, "coco_url", place).rpartition("/")[2]
        else:
            name = json_files.text(entry, "file_name", place)
        if (key := json_files.text(entry, "id", place)) in images:
            raise DataError(f"{place} has the id of {images[key].name}. Give each image its own.")
        size = (annotations.number(entry.get(side), place, side) for side in ("width", "height"))
        stated = annotations.stated_size(*size)
        folders = image_finder.folders_of(str(entry.get("path") or entry.get("coco_url")))
        found, notes = finder.find(name, "/".join(folders) or str(entry.get("folder") or ""))
        images[key] = AnnotatedImage(place, name, found, key, stated, notes=notes)
        for kind in _CLASS_LISTS:
            if isinstance(entry.get(kind), list):
                ids = [json_files.text({kind: each}, kind, place) for each in entry[kind]]
                images[key].class_lists[kind] = [classes[each] for each in ids if each in classes]
    return images


def _categories(
    document: Entry, path: str
) -> tuple[dict[str, str], dict[str, list[str]], dict[str, int | str]]:
    """Names by id, keypoint names by name, and each id as the file has it."""
    names: dict[str, str] = {}
    points, own_ids = {}, {}
    for place, entry in json_files.entries(document, "categories", path):
        key = json_files.text(entry, "id", place)
        name = json_files.text(entry, "name", place) if entry.get("name") not in (None, "") else key
        if names.setdefault(key, name) != name:
            raise DataError(f'{place} has the id of "{names[key]}". Give each category its own.')
        own_ids[key] = _own_id(entry["id"])
        if isinstance(listed := entry.get("keypoints"), list):
            points[key] = [json_files.text({"keypoints": p}, "keypoints", place) for p in listed]
    names = annotations.distinct_names(names)
    return names, {names[key]: each for key, each in points.items()}, own_ids


def _class_ids(
    names: dict[str, str], path: str, problems: Problems, *, is_zero_used: bool
) -> dict[str, int]:
    """The file's own ids, where a label map can hold them."""
    are_numbers = all(key.isdecimal() and len(key) <= 10 and int(key) <= _MAX_ID for key in names)
    if not are_numbers or len(set(map(int, names))) < len(names):  # "1" and "01" are two ids.
        numbers = list(range(1, len(names) + 1))
        problems.add(_RENUMBERED, f"{path}: now numbered in the order listed")
    elif 0 in (numbers := [int(key) for key in names]):
        numbers = [number + 1 for number in numbers]
        offer = "" if is_zero_used else ". Category 0 is unused: --keep_ids drops it instead"
        problems.add(_RENUMBERED, f"{path}: each id is now one higher{offer}")
    return {name: number for number, name in sorted(zip(numbers, names.values(), strict=True))}


def _instance(entry: Entry, name: str, place: str) -> Instance:
    keypoints = _numbers(entry, "keypoints", place)
    if len(keypoints) % 3 or len(keypoints) > 3 * MAX_KEYPOINTS:
        raise DataError(
            f"{place} has {len(keypoints)} keypoint values. Give x, y and visibility for each of "
            f"at most {MAX_KEYPOINTS:,} points."
        )
    area = annotations.number(entry.get("area"), place, "area")
    return Instance(
        place,
        name,
        None,
        area=area if 0 < area < math.inf else None,
        segmentation=entry.get("segmentation"),
        keypoints=array("d", keypoints) if keypoints else (),
    )


def _apply_attributes(instance: Instance, entry: Entry) -> set[str]:
    """Returns the keys that were not read."""
    said: list[tuple[str, Any]] = []
    for key, value in entry.items():
        if key in _NESTED and isinstance(value, dict):
            inner = dict(value)
            if key == "attributes":
                attributes.turn(instance, inner.pop("rotation", 0))
            said += inner.items()
        elif key not in _READ and not coco_boxes.is_mode(key):
            said.append((key, value))
    return attributes.apply(instance, said, checked=("is_crowd",))


def _numbers(entry: Entry, key: str, place: str) -> list[float]:
    values = entry.get(key) or []
    if not isinstance(values, list):
        raise DataError(f"{place}: {key} must be a list of numbers.")
    return [annotations.number(value, place, f"a value of {key}") for value in values]
