"""Reads images that are sorted into one folder for each class, and encodes them."""

import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from bakeline.data.storage import text_files
from bakeline.errors import DataError, did_you_mean
from bakeline.tools.importers import file_formats, image_files, image_finder, input_files, splits
from bakeline.tools.importers.annotations import Problem, Problems, report_alike
from bakeline.tools.importers.detection_records import integers, serialized, strings

MAX_LIST_BYTES = 64 << 20

_NOTES = (".txt", ".md", ".json", ".xml", ".csv", ".yaml", ".yml", ".xmp", ".html", ".db", ".ini")
_PLAIN_FOLDERS = {"images", "imgs", "img", "photos"}  # Within a class, these say nothing.

_NO_CLASS = Problem("image(s) outside the class folders", "Move each into one.", True)
_UNLISTED = Problem("class folder(s) that --classes lacks", "Add or rename them.", True)
_NO_IMAGE = Problem("file(s) that are not named like images", "Rename or convert them.", True)
_UNTRAINED = Problem(
    "class folder(s) that the training set lacks",
    "Rename them as there. If they are meant, list all the classes in a file for --classes.",
    True,
)
_EMPTY = Problem("class folder(s) without images", "They keep their labels. Delete any stray one.")


class ClassImage(NamedTuple):
    path: str
    name: str  # the path from the dataset's folder
    label: int
    split: str


def read(
    root: str, problems: Problems, *, class_list: str | None = None, encoding: str | None = None
) -> tuple[list[ClassImage], list[str]]:
    """Returns the images, and the class names by label: sorted, or as class_list has them."""
    listed = _listed(class_list, encoding) if class_list else []
    with file_formats.expecting("folders", root):
        folders = _class_folders(root, problems, listed) if os.path.isdir(root) else {}
    found = sorted({name for name, _ in folders.values()})
    if len(found) < 2 or {"images", "jpegimages"} & {name.lower() for name in found}:
        file_formats.refuse_other("folders", root)
    if not found:
        raise DataError(
            f"{root} holds no class folders. Give the folder above them, as for cat/1.jpg."
        )
    report_alike(found, root, problems)
    names = (
        listed or sorted({name for name, split in folders.values() if split == "train"}) or found
    )
    labels = {name: label for label, name in enumerate(names)}
    images: list[ClassImage] = []
    for folder, (name, split) in folders.items():
        if name not in labels:
            problems.add(
                _UNLISTED if listed else _UNTRAINED, f"{folder}.{did_you_mean(name, names)}"
            )
            continue
        count = len(images)
        for path in input_files.under(folder):
            if image_finder.is_image(path) or image_files.is_picture(path):
                images.append(ClassImage(path, os.path.relpath(path, root), labels[name], split))
            elif not path.lower().endswith(_NOTES):
                problems.add(_NO_IMAGE, path)
        if len(images) == count:
            problems.add(_EMPTY, folder)
    return images, names


def _class_folders(
    root: str, problems: Problems, listed: Collection[str]
) -> dict[str, tuple[str, str]]:
    """The class and the set of each folder of images. listed settles which level is the classes."""
    tops = _subfolders(root, problems)
    inner = {top: _inner_folders(top) for top in tops}
    if len(tops) == 1 and inner[tops[0]] and _class_name(tops[0]) not in listed:
        return _class_folders(tops[0], problems, listed)  # as unpacking an archive leaves it
    nested = [top for top in tops if inner[top] and _holds_only_folders(top)]
    sets = {top: _set_name(top) for top in tops}
    others = [top for top in tops if splits.name_of(os.path.basename(top)) not in splits.NAMES]
    is_listed = any(_class_name(top) in listed for top in others)
    if not is_listed and (not others or (nested == tops and (listed or all(sets.values())))):
        found: dict[str, tuple[str, str]] = {}
        for top in tops:
            folders = _subfolders(_undoubled(top), problems)
            _refuse_nested_classes(folders, listed)
            split = sets[top] or splits.name_of(os.path.basename(top))
            found |= {each: (_class_name(each), split) for each in folders}
        return found
    if nested == tops and all(_set_name(each) for top in tops for each in inner[top]):
        return {each: (_class_name(top), _set_name(each)) for top in tops for each in inner[top]}
    if not is_listed and "train" in (sets[top] for top in nested):
        other = next(top for top in tops if not sets[top] or top not in nested)
        raise DataError(
            f"{root} holds a training set of class folders, and also {other}. Move that away, or "
            "convert each set by itself, with the same --classes."
        )
    _refuse_nested_classes(tops, listed)
    return {top: (_class_name(top), "") for top in tops}


def _refuse_nested_classes(folders: Sequence[str], listed: Collection[str]) -> None:
    """Raises if these folders, which are taken for classes, seem to hold classes themselves."""
    if listed:
        return
    names = _names(folders)
    inner = {folder: _names(_inner_folders(folder)) - _PLAIN_FOLDERS for folder in folders}
    counts = Counter(name for each in inner.values() for name in each)
    for folder, own in inner.items():
        if again := own & names - _names([folder]):
            raise DataError(
                f"{folder} holds a folder {min(again)}, as its parent does, so it seems to be a "
                "second copy of the dataset. Move it away. If it is a class, list all the classes "
                "in a file for --classes."
            )
    for folder, own in inner.items():
        if shared := [name for name in sorted(own) if counts[name] > 1]:
            raise DataError(
                f"{folder} and a folder beside it both hold a folder {shared[0]}, so either level "
                "may be the classes. List the classes in a file for --classes. If the upper "
                "folders are sets, naming them train, val and test does too."
            )


def encode(image: ClassImage, header: image_files.Header, class_name: str) -> bytes:
    features = {
        "image": strings([image_files.encoded(image.path, header)]),
        "label": integers([image.label]),
        "class_name": strings([class_name.encode()]),
        "file_name": strings([os.fsencode(image.name)]),
    }
    return serialized(features)


def _subfolders(folder: str, problems: Problems) -> list[str]:
    children = input_files.children(folder)
    for path in filter(os.path.isfile, filter(image_finder.is_image, children)):
        problems.add(_NO_CLASS, path)
    return list(filter(os.path.isdir, children))


def _inner_folders(folder: str) -> list[str]:
    return list(filter(os.path.isdir, input_files.children(folder)))


def _names(folders: Iterable[str]) -> set[str]:
    return {_plain(os.path.basename(folder)).lower() for folder in folders}


def _set_name(folder: str) -> str:
    return splits.named_in(os.path.basename(folder))


def _undoubled(folder: str) -> str:
    """train/train for train, if that is all that it holds."""
    inner = _inner_folders(folder)
    is_doubled = len(inner) == 1 and _names(inner) == _names([folder]) and _inner_folders(inner[0])
    return inner[0] if is_doubled and _holds_only_folders(folder) else folder


def _holds_only_folders(folder: str) -> bool:
    """A class may be called train too, but then it holds images."""
    return not any(map(image_finder.is_image, input_files.children(folder)))


def _class_name(folder: str) -> str:
    name = _plain(os.path.basename(folder))
    if len(name.splitlines()) != 1 or name.encode(errors="replace").decode() != name:
        raise DataError(f"{folder!r} cannot name a class. Rename it to one line of text.")
    return name


def _listed(path: str, encoding: str | None) -> list[str]:
    text = text_files.read(path, max_bytes=MAX_LIST_BYTES, encoding=encoding)
    names = [_plain(line) for line in text.rstrip().splitlines()]
    seen = {""}
    for number, name in enumerate(names, start=1):
        if name in seen:
            raise DataError(
                f"{path}, line {number} is blank or a repeat. Lines give the labels, so put one "
                "class on each."
            )
        seen.add(name)
    return names


def _plain(name: str) -> str:
    """macOS stores the accents of file names apart from their letters."""
    return unicodedata.normalize("NFC", name).strip()
