"""Reads images that are sorted into one folder for each class, and encodes them."""

import os
import unicodedata
from typing import NamedTuple

import tensorflow as tf

from bakeline.data.dataset_util import bytes_list_feature, int64_list_feature
from bakeline.data.storage import text_files
from bakeline.errors import DataError, did_you_mean
from bakeline.tools.importers import file_formats, image_files, image_finder, input_files, splits
from bakeline.tools.importers.annotations import Problem, Problems, report_alike

MAX_LIST_BYTES = 64 << 20

_NO_CLASS = Problem("image(s) outside the class folders", "Move each into one.", True)
_UNLISTED = Problem("class folder(s) that --classes lacks", "Add or rename them.", True)
_NO_IMAGE = Problem("file(s) left out, as they are not named like images", "Check their endings.")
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
    tops = _subfolders(root, problems) if os.path.isdir(root) else []
    sets = {top: splits.name_of(os.path.basename(top)) for top in tops}
    if set(sets.values()) <= set(splits.NAMES):
        folders = {each: sets[top] for top in tops for each in _subfolders(top, problems)}
    elif any(sets[top] == "train" and _holds_only_folders(top) for top in tops):
        other = next(top for top in tops if sets[top] not in splits.NAMES)
        raise DataError(
            f"{root} holds a training set of class folders, and also {other}. Move that away, or "
            "convert each set by itself, with the same --classes."
        )
    else:
        folders = dict.fromkeys(tops, "")
    found = sorted({_class_name(folder) for folder in folders})
    if len(found) < 2 or {"images", "jpegimages"} & {name.lower() for name in found}:
        file_formats.refuse_other("folders", root)
    if not found:
        raise DataError(
            f"{root} holds no class folders. Give the folder above them, as for cat/1.jpg."
        )
    report_alike(dict.fromkeys(found, root), problems)
    names = _listed(class_list, encoding) if class_list else found
    labels = {name: label for label, name in enumerate(names)}
    images: list[ClassImage] = []
    for folder, split in folders.items():
        if (name := _class_name(folder)) not in labels:
            problems.add(_UNLISTED, f"{folder}.{did_you_mean(name, names)}")
            continue
        count = len(images)
        for path in input_files.under(folder):
            if image_finder.is_image(path):
                images.append(ClassImage(path, os.path.relpath(path, root), labels[name], split))
            else:
                problems.add(_NO_IMAGE, path)
        if len(images) == count:
            problems.add(_EMPTY, folder)
    return images, names


def encode(image: ClassImage, header: image_files.Header, class_name: str) -> bytes:
    features = {
        "image": bytes_list_feature([image_files.encoded(image.path, header)]),
        "label": int64_list_feature([image.label]),
        "class_name": bytes_list_feature([class_name.encode()]),
        "file_name": bytes_list_feature([os.fsencode(image.name)]),
    }
    example = tf.train.Example(features=tf.train.Features(feature=features))
    return example.SerializeToString(deterministic=True)


def _subfolders(folder: str, problems: Problems) -> list[str]:
    children = input_files.children(folder)
    for path in filter(os.path.isfile, filter(image_finder.is_image, children)):
        problems.add(_NO_CLASS, path)
    return list(filter(os.path.isdir, children))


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
