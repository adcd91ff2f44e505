"""Reads labelme's JSON files, one for each image."""

import base64
import io
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bakeline.data.storage import text_files
from bakeline.errors import DataError
from bakeline.tools.importers import (
    annotations,
    attributes,
    file_formats,
    image_finder,
    json_files,
    shapes,
    splits,
)
from bakeline.tools.importers.annotations import (
    AnnotatedImage,
    Annotations,
    Instance,
    Problem,
    Problems,
)
from bakeline.tools.importers.json_files import Entry

MAX_BYTES = 1 << 30

_TURNED = ("oriented_rectangle", "rotation")  # The second is X-AnyLabeling's.
_POINTS = {"rectangle": (2, 4), "circle": (2,), "mask": (2,), **dict.fromkeys(_TURNED, (4,))}
_NO_CLASSES = ("__ignore__", "_background_")
_READ = ("label", "points", "shape_type", "group_id", "mask")

_NO_OBJECT = Problem(
    "shape(s) left out, as labelme's __ignore__ and _background_ are no classes",
    "Rename those that are objects.",
)
_UNFINISHED = Problem("shape(s) left out that have too few points", "Delete or finish them.")
_BAD_POINTS = Problem(
    "shape(s) whose points do not fit their shape_type",
    "Give [x, y] pairs: 2 for a rectangle, a circle or a mask, and 3 or more for a polygon.",
    True,
)
_NUMBERED = re.compile(r"(.+)-\d+")


def read(
    locations: Sequence[str],
    image_folders: Sequence[str],
    problems: Problems,
    scratch: str,
    *,
    encoding: str | None = None,
    numbered_labels: str | None = None,
) -> Annotations:
    """Embedded images are unpacked into the folder scratch. Files in image_folders come first.

    numbered_labels says whether labels such as person-1 name "objects" or "classes".
    """
    found = Annotations([])
    paths = file_formats.files_of("labelme", locations, ".json")
    folders = {os.path.dirname(path) for path in paths}
    listings: image_finder.Listings = {}
    finders = {each: image_finder.Finder(each, image_folders, [each], listings) for each in folders}
    top = os.path.commonpath([os.path.abspath(folder) for folder in folders])
    sets = splits.of_files(paths, locations)
    for path in paths:
        document, folder = _load(path, encoding), os.path.dirname(path)
        name, (file, notes) = _find(path, document, finders[folder])
        if document.get("imageData") and not (image_folders and file):
            file, notes = os.path.join(scratch, f"{os.path.relpath(path, top)}.imageData"), ()
            os.makedirs(os.path.dirname(file), exist_ok=True)
            Path(file).write_bytes(_decoded(document["imageData"], path, "imageData"))
            own_stem = Path(name).stem == Path(path).stem
            name = name if own_stem else Path(path).stem + Path(name).suffix
        sides = ("imageWidth", "imageHeight")
        size = annotations.stated_size(
            *(annotations.number(document.get(key), path, key) for key in sides)
        )
        source_id = os.path.relpath(os.path.join(folder, name), top)
        if numbered_labels is None and "lineColor" in document:
            _refuse_numbered_labels(document, path)
        are_objects = numbered_labels == "objects"
        instances = _instances(document, path, size, problems, found.unread, are_objects)
        found.images.append(
            AnnotatedImage(path, name, file, source_id, size, instances, notes, split=sets[path])
        )
        if document.get("flags"):
            found.unread.add("the images' flags")
    image_finder.report_unlabelled(found.images, locations, problems)
    return found


def _load(path: str, encoding: str | None) -> Entry:
    with file_formats.expecting("labelme", path):
        text = text_files.read(path, max_bytes=MAX_BYTES, encoding=encoding)
        document = json_files.parse(path, text)
        if not isinstance(document, dict) or "shapes" not in document:
            raise DataError(f'{path} has no "shapes". Give only files that labelme saved.')
    return document


def _find(
    path: str, document: Entry, finder: image_finder.Finder
) -> tuple[str, image_finder.Found]:
    stem = Path(path).stem
    stated = json_files.text(document, "imagePath", path) if document.get("imagePath") else stem
    name, named = stated.replace("\\", "/").rpartition("/")[2], finder.find(stated)
    own = named if Path(name).stem == stem else finder.find(stem)
    if own.path and own.path != named.path and image_finder.is_image(own.path):
        return os.path.basename(own.path), image_finder.rather(own, named)
    return name, named


def _refuse_numbered_labels(document: Entry, path: str) -> None:
    """Before labelme had group_id, person-1 and person-2 were two objects of the class person."""
    firsts: dict[str, str] = {}
    for _, shape in json_files.entries(document, "shapes", path):
        match = _NUMBERED.fullmatch(label := str(shape.get("label")))
        if match and (other := firsts.setdefault(match[1], label)) != label:
            raise DataError(
                f'{path}: "{other}" and "{label}" may be two objects of the class "{match[1]}", as '
                "older versions of labelme meant them. Pass --numbered_labels=objects if so, and "
                "else --numbered_labels=classes."
            )


def _problem_with_points(shape: Entry, kind: str) -> Problem | None:
    pairs = shape.get("points") or []
    if not isinstance(pairs, list) or any(not isinstance(p, list) or len(p) != 2 for p in pairs):
        return _BAD_POINTS
    if len(pairs) < 2 or (len(pairs) == 2 and shape.get("shape_type") == "polygon"):
        return _UNFINISHED
    return (
        None
        if (len(pairs) in _POINTS[kind] if kind in _POINTS else len(pairs) > 2)
        else _BAD_POINTS
    )


def _instances(
    document: Entry,
    path: str,
    size: shapes.Size,
    problems: Problems,
    unread: set[str],
    labels_name_objects: bool,
) -> list[Instance]:
    grouped = []
    for place, shape in json_files.entries(document, "shapes", path):
        label = "" if shape.get("label") is None else json_files.text(shape, "label", place)
        numbered = _NUMBERED.fullmatch(label) if labels_name_objects else None
        name = numbered[1] if numbered else label
        kind = str(shape.get("shape_type") or "polygon").strip().lower()  # Old files have none.
        if kind != "polygon" and kind not in _POINTS:
            problems.add(shapes.left_out(kind), f"{place}: {kind[:40]} {name}")
        elif name in _NO_CLASSES:
            problems.add(_NO_OBJECT, place)
        elif problem := _problem_with_points(shape, kind):
            problems.add(problem, f"{place}: {kind} {name}")
        else:
            instance = _instance(shape, place, name, kind, size)
            said: list[tuple[str, Any]] = []
            for key, value in shape.items():
                if key not in _READ and value not in (None, "", []):
                    said += value.items() if isinstance(value, dict) else [(key, value)]
            unread |= attributes.apply(instance, said)
            has_group = shape.get("group_id") not in (None, "")
            group = json_files.text(shape, "group_id", place) if has_group else ""
            grouped.append((label if numbered else group, instance))
    return shapes.joined(grouped, size)


def _instance(shape: Entry, place: str, name: str, kind: str, size: shapes.Size) -> Instance:
    points = [
        annotations.number(value, place, "a point") for pair in shape["points"] for value in pair
    ]
    if kind == "rectangle":
        return shapes.rectangle(place, name, points)
    if kind == "circle":  # its centre, and a point of its rim
        radius = math.dist(points[:2], points[2:])
        return shapes.ellipse(place, name, complex(*points[:2]), (radius, radius))
    if kind == "mask":
        left, top = min(points[::2]), min(points[1::2])
        return shapes.patch(place, name, _mask_pixels(shape, place), left, top, size)
    instance = shapes.polygon(place, name, points)
    if kind in _TURNED:
        instance.notes = ((attributes.ENCLOSED, "given by four corners"),)
    return instance


def _mask_pixels(shape: Entry, place: str) -> np.ndarray:
    data = io.BytesIO(_decoded(shape.get("mask"), place, "mask"))
    try:
        with Image.open(data, formats=["PNG"]) as image:
            return np.asarray(image.convert("L")) > 0
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f'{place}: "mask" is no PNG that can be read. Draw it again.') from error


def _decoded(text: Any, place: str, key: str) -> bytes:
    try:
        return base64.b64decode(text.rpartition("base64,")[2])  # Web tools write a data URL.
    except (AttributeError, ValueError):
        raise DataError(f'{place}: "{key}" is not whole base64 text. Save the file anew.') from None
