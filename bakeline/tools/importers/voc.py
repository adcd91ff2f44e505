"""Reads Pascal VOC's XML files, one for each image."""

import functools
import math
import os
from collections.abc import Sequence
from pathlib import Path

from bakeline.data.storage import text_files
from bakeline.errors import DataError, NoFilesError
from bakeline.tools.importers import (
    annotations,
    attributes,
    file_formats,
    image_finder,
    splits,
    xml_files,
)
from bakeline.tools.importers.annotations import (
    AnnotatedImage,
    Annotations,
    Instance,
    Problem,
    Problems,
)
from bakeline.tools.importers.xml_files import Element

MAX_BYTES = 64 << 20
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_READ = ("name", "pose", "type", "bndbox", "robndbox", "attributes", "object")

_NO_XML = Problem("name(s) of the image set without an XML file", "Check --annotations.", True)
_NESTED = Problem(
    "<object>(s) nested in another element", "Move them directly under <annotation>.", True
)


def read(
    locations: Sequence[str],
    image_folders: Sequence[str],
    problems: Problems,
    *,
    image_set: str | None = None,
    encoding: str | None = None,
) -> Annotations:
    """Reads XML files and folders of them, or those of them that the image_set file lists."""
    paths = [path for location in locations for path in _xml_files(location)]
    if image_set:
        paths = _listed(paths, image_set, problems, encoding)
    listings: image_finder.Listings = {}
    finders = {
        folder: image_finder.Finder(folder, image_folders, [folder], listings)
        for folder in set(map(os.path.dirname, paths))
    }
    unread: set[str] = set()
    images = [
        _image(path, finders[os.path.dirname(path)], problems, encoding, unread) for path in paths
    ]
    if not image_set:
        image_finder.report_unlabelled(images, locations, problems)
        sets = splits.of_files(paths, locations)
        for image in images:
            image.split = sets[image.place]
    return Annotations(images, unread=unread)


def _xml_files(location: str) -> list[str]:
    if not os.path.isdir(location):
        return [location]
    inner = Path(location, "Annotations")
    found = (inner if inner.is_dir() else Path(location)).rglob("*.[xX][mM][lL]")
    if paths := sorted(str(path) for path in found if not path.name.startswith(".")):
        return paths
    file_formats.refuse_other("voc", location)
    raise NoFilesError(f"--annotations: {location} holds no .xml files.")


def _listed(
    paths: list[str], image_set: str, problems: Problems, encoding: str | None
) -> list[str]:
    """In a class's own image set, each name has 1, 0 or -1 after it. All of them are taken."""
    by_name: dict[str, list[str]] = {}
    for path in paths:
        by_name.setdefault(Path(path).stem, []).append(path)
    text = text_files.read(image_set, max_bytes=MAX_BYTES, encoding=encoding)
    folders = {path: image_finder.folders_of(path) for path in map(os.path.abspath, paths)}
    distinct = set(folders.values())

    @functools.cache
    def best_fit(named: image_finder.Parts) -> int:
        return max(image_finder.shared_tail(named, folder) for folder in distinct)

    def matching(spelling: str) -> list[str]:
        """If the folder in a name is that of any XML file, those of other folders are not meant."""
        named, base = image_finder.folders_of(spelling), spelling.replace("\\", "/").split("/")[-1]
        return [
            path
            for path in by_name.get(base) or by_name.get(Path(base).stem, [])
            if image_finder.shared_tail(named, folders[os.path.abspath(path)]) == best_fit(named)
        ]

    listed = []
    for number, line in enumerate(text.splitlines(), start=1):
        if line := line.strip():
            if found := matching(line) or matching(line.rsplit(maxsplit=1)[0]):
                listed += found
            else:
                problems.add(_NO_XML, f"{image_set}, line {number}: {line[:200]}")
    return listed


def _image(
    path: str,
    finder: image_finder.Finder,
    problems: Problems,
    encoding: str | None,
    unread: set[str],
) -> AnnotatedImage:
    with file_formats.expecting("voc", path):
        root = xml_files.parse(path, text_files.read(path, max_bytes=MAX_BYTES, encoding=encoding))
        if root.tag != "annotation":
            raise DataError(f"{path} holds <{root.tag}>, where Pascal VOC has <annotation>.")
    name, (found, notes) = _find(path, root, finder)
    sides = ("width", "height")
    size = (xml_files.number(root.text("size", side), path, f"<{side}>") for side in sides)
    image = AnnotatedImage(path, name, found, name, annotations.stated_size(*size), notes=notes)
    for child in root.children:
        if child.tag == "object":
            image.instances.append(instance := _instance(child, f"{path}, line {child.line}"))
            unread |= _apply_attributes(instance, child)
        for nested in child.all("object"):
            problems.add(_NESTED, f"{path}, line {nested.line}")
    if root.text("source", "annotation").upper().startswith("PASCAL VOC"):
        _count_from_0(image.instances)
    return image


def _count_from_0(instances: Sequence[Instance]) -> None:
    """The challenge's own files give the first and the last pixel of a box, counting from 1."""
    boxed = [(each, each.box) for each in instances if each.box]
    if all(min(box[:2]) >= 1 for _, box in boxed):  # Other tools copy its <source>.
        for each, (xmin, ymin, xmax, ymax) in boxed:
            each.box = xmin - 1, ymin - 1, xmax, ymax


def _find(path: str, root: Element, finder: image_finder.Finder) -> tuple[str, image_finder.Found]:
    """The image that the XML file is named after, or else that of its <filename>."""
    name, stem = root.text("filename"), Path(path).stem
    hint = root.text("folder")
    if (old := image_finder.folders_of(root.text("path"))) and hint in ("", old[-1]):
        hint = "/".join(old)
    named = finder.find(name or stem, hint)
    if name and named.path and Path(named.path).stem == stem:
        return name, named
    by_stem = finder.find("/".join([*image_finder.folders_of(name), stem]), hint)
    # Without an ending, it could be the XML file itself.
    if by_stem.path and by_stem.path.lower().endswith(image_finder.SUFFIXES):
        return os.path.basename(by_stem.path), image_finder.rather(by_stem, named)
    return name or stem, named


def _instance(element: Element, place: str) -> Instance:
    if len(element.all("bndbox") or element.all("robndbox")) > 1:
        raise DataError(f"{place}: this <object> has several boxes. Give each its own <object>.")

    def numbers(box: str, *tags: str) -> list[float]:
        return [xml_files.number(element.text(box, tag), place, f"<{tag}>") for tag in tags]

    instance = Instance(place, element.text("name"), None, view=element.text("pose"))
    if element.all("robndbox") and not element.all("bndbox"):  # roLabelImg's, in radians
        x, y, width, height, angle = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        instance.box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        attributes.turn(instance, round(math.degrees(angle), 3))
    else:
        xmin, ymin, xmax, ymax = numbers("bndbox", *_CORNERS)
        instance.box = xmin, ymin, xmax, ymax
    return instance


def _apply_attributes(instance: Instance, element: Element) -> set[str]:
    """Returns the elements that were not read."""
    own = [child for child in element.children if child.tag not in _READ]
    own += [child for box in element.all("bndbox") for child in box.children]
    said = [(child.tag, child.text()) for child in own if child.tag not in _CORNERS]
    unread = attributes.apply(instance, said, checked=("difficult", "truncated"))
    for entry in (child for group in element.all("attributes") for child in group.children):
        name, value = (entry.text("name"), entry.text("value"))  # as CVAT writes them
        if name == "rotation":
            attributes.turn(instance, value.replace(",", "."))
        else:
            unread |= attributes.apply(instance, [(name or entry.tag, value or entry.text())])
    return unread
