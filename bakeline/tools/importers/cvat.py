"""Reads the XML of a "CVAT for images" export."""

import os
from collections.abc import Iterator, Sequence

import numpy as np

from bakeline.data.storage import text_files
from bakeline.errors import DataError
from bakeline.tools.importers import (
    annotations,
    attributes,
    file_formats,
    image_finder,
    shapes,
    splits,
    xml_files,
)
from bakeline.tools.importers.annotations import (
    MAX_MASK_PIXELS,
    AnnotatedImage,
    Annotations,
    Instance,
    Problems,
)
from bakeline.tools.importers.xml_files import Element

MAX_BYTES = 1 << 30

_GEOMETRY = {
    "box": ("xtl", "ytl", "xbr", "ybr", "rotation"),
    "ellipse": ("cx", "cy", "rx", "ry", "rotation"),
    "mask": ("left", "top", "width", "height"),
    "polygon": (),
}
_READ = ("label", "group_id", "points", "rle", "source", "z_order")


def read(
    locations: Sequence[str],
    image_folders: Sequence[str],
    problems: Problems,
    *,
    encoding: str | None = None,
) -> Annotations:
    """Classes are numbered from 1 in the order of the task's labels."""
    images, names, unread = [], list[str](), set[str]()
    listings: image_finder.Listings = {}
    for path in file_formats.files_of("cvat", locations, ".xml"):
        root, folder = _load(path, encoding), os.path.dirname(path)
        usual = [os.path.join(folder, "images"), folder]
        finder = image_finder.Finder(folder, image_folders, usual, listings)
        names += _labels(root)
        images += [_image(each, path, finder, problems, unread) for each in root.all("image")]
    names += sorted({each.name for image in images for each in image.instances})
    ids = {name: number for number, name in enumerate(dict.fromkeys(filter(None, names)), start=1)}
    annotations.report_alike(ids, locations[0], problems)
    return Annotations(images, ids, unread=unread)


def _load(path: str, encoding: str | None) -> Element:
    with file_formats.expecting("cvat", path):
        root = xml_files.parse(path, text_files.read(path, max_bytes=MAX_BYTES, encoding=encoding))
        if tracks := root.all("track"):
            raise DataError(
                f'{path}, line {tracks[0].line}: <track> belongs to "CVAT for video", which is not '
                'read. Export the task as "CVAT for images", with its images.'
            )
        if root.tag != "annotations" or not root.all("image"):
            raise DataError(f'{path} lists no <image>. Give the XML of a "CVAT for images" export.')
    return root


def _labels(root: Element) -> Iterator[str]:
    """Those of the task, job or project. One with a parent is a point of a skeleton."""
    for owner in (child for meta in root.all("meta") for child in meta.children):
        for label in (child for labels in owner.all("labels") for child in labels.children):
            if not label.text("parent"):
                yield label.text("name")


def _image(
    element: Element, path: str, finder: image_finder.Finder, problems: Problems, unread: set[str]
) -> AnnotatedImage:
    place = f"{path}, line {element.line}"
    name, subset = (element.attributes.get(key, "").strip() for key in ("name", "subset"))
    if not name:
        raise DataError(f"{place}: this <image> has no name. Give it that of its file.")
    size = annotations.stated_size(*_numbers(element, ("width", "height"), place))
    grouped = []
    for shape in element.children:
        where, said = f"{path}, line {shape.line}", shape.attributes
        if shape.tag not in _GEOMETRY:
            problems.add(
                shapes.left_out(shape.tag), f"{where}: <{shape.tag}> {said.get('label', '')}"
            )
            continue
        instance = _instance(shape, where, size)
        others = [item for item in said.items() if item[0] not in (*_READ, *_GEOMETRY[shape.tag])]
        others += [(each.attributes.get("name", each.tag), each.text()) for each in shape.children]
        unread |= attributes.apply(instance, others)
        grouped.append((said.get("group_id", "").strip().lstrip("0"), instance))  # 0 is no group.
    found, notes = finder.find(name, subset)
    if not found and name.endswith(".jpg"):  # The first releases gave every image that ending.
        by_stem = finder.find(name.removesuffix(".jpg"), subset)
        found, notes = by_stem if by_stem.path else (found, notes)
    instances, split = shapes.joined(grouped, size), splits.name_of(subset)
    return AnnotatedImage(place, name, found, name, size, instances, notes, split=split)


def _instance(shape: Element, place: str, size: shapes.Size) -> Instance:
    name = shape.attributes.get("label", "").strip()
    if shape.tag == "polygon":
        text = shape.attributes.get("points", "")
        pairs = [pair.split(",") for pair in text.split(";") if pair.strip()]
        if {len(pair) for pair in pairs} != {2}:
            raise DataError(f"{place}: points is {text[:40]!r}. Write x,y;x,y;x,y.")
        points = [annotations.number(value, place, "a point") for pair in pairs for value in pair]
        return shapes.polygon(place, name, points)
    numbers = _numbers(shape, _GEOMETRY[shape.tag], place)
    if shape.tag == "mask":
        left, top, width, height = numbers
        return shapes.patch(place, name, _pixels(shape, place, width, height), left, top, size)
    degrees = numbers[4] if shape.attributes.get("rotation") else 0
    if shape.tag == "ellipse":
        return shapes.ellipse(place, name, complex(*numbers[:2]), numbers[2:4], degrees)
    xmin, ymin, xmax, ymax, _ = numbers
    instance = Instance(place, name, (xmin, ymin, xmax, ymax))
    attributes.turn(instance, degrees)
    return instance


def _pixels(shape: Element, place: str, width: float, height: float) -> np.ndarray:
    """The runs go along the rows of the mask's own box, and start with background."""
    texts = shape.attributes.get("rle", "").replace(",", " ").split()
    runs = [annotations.number(text, place, "a run of rle") for text in texts]
    if sum(runs) == (width + 1) * (height + 1):  # The first releases with masks stated one less.
        width, height = width + 1, height + 1
    if not (min(width, height) >= 1 and width * height <= MAX_MASK_PIXELS):
        raise DataError(f"{place}: give the mask a size of 1 to {MAX_MASK_PIXELS:,} pixels.")
    is_whole = all(value >= 0 and value.is_integer() for value in (*runs, width, height))
    if not is_whole or sum(runs) != width * height:
        raise DataError(
            f"{place}: rle must be whole numbers that add up to the mask's {width:g} x {height:g} "
            "pixels. Export the task again."
        )
    return np.repeat(np.arange(len(runs)) % 2 == 1, np.array(runs, int)).reshape(int(height), -1)


def _numbers(element: Element, keys: Sequence[str], place: str) -> list[float]:
    return [xml_files.number(element.attributes.get(key, ""), place, key) for key in keys]
