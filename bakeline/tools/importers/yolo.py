"""Reads a YOLO dataset: finds the images of each set that data.yaml names, and their labels."""

import collections
import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from bakeline.data.storage import text_files
from bakeline.errors import DataError
from bakeline.tools.importers import (
    annotations,
    attributes,
    image_finder,
    input_files,
    splits,
    yolo_config,
    yolo_labels,
)
from bakeline.tools.importers.annotations import AnnotatedImage, Annotations, Problem, Problems
from bakeline.tools.importers.yolo_config import Config

_LOG = logging.getLogger("bakeline")

_NOT_FOUND = Problem(
    "folder(s) or list(s) not found, or without images",
    "Mend data.yaml, or give the dataset's folder with --images.",
    True,
)
_NO_TEST_SET = Problem(
    "test set(s) that the dataset does not have", "Roboflow names one in every data.yaml."
)
_UNLABELLED = Problem(
    "image folder(s) or set(s) without labels",
    "Put the labels there. If the images are background, give one an empty label file.",
    True,
)
_NO_IMAGE = Problem("label file(s) without an image", "Name each exactly as its image.", True)


def read(
    location: str,
    roots: Sequence[str],
    problems: Problems,
    *,
    encoding: str | None = None,
    extra_columns: int | None = None,
) -> Annotations:
    """Coordinates are fractions, and ids are one above YOLO's. roots may replace its `path`."""
    config = yolo_config.read(location, encoding)
    root = roots[0] if roots else _root(config)
    images = [
        image
        for split, entries in config.sets.items()
        for entry in entries
        for image in _images(entry, split, root, config, problems, encoding)
    ]
    places = [(image.path or image.place, image.split) for image in images]
    kept = splits.kept_once(places, [os.path.realpath(path) for path, _ in places], problems)
    labelled = _with_labels(list(itertools.compress(images, kept)), config, problems)
    rows = [list(yolo_labels.rows(path, encoding)) if path else [] for _, path in labelled]
    is_in_doubt = extra_columns is None and not config.keypoint_shape
    tracked = is_in_doubt and yolo_labels.are_tracked([row for each in rows for row in each])
    images = [image for image, _ in labelled]
    for image, own in zip(images, rows, strict=True):
        image.instances += yolo_labels.instances(
            own,
            config.names,
            config.keypoint_shape,
            problems,
            extra_columns=extra_columns,
            tracked=tracked,
        )
    instances = [each for image in images for each in image.instances]
    if all(each.segmentation and len(each.segmentation[0]) == 8 for each in instances):
        for each in instances:  # Nothing else tells oriented boxes from polygons.
            each.notes += ((attributes.ENCLOSED, "its mask has the four corners"),)
    numbers: dict[str, int | str] = {name: number for number, name in config.names.items()}
    ids = {name: number + 1 for number, name in sorted(config.names.items())}
    annotations.report_alike(ids, config.path, problems)
    return Annotations(images, ids, config.keypoint_names, config.unread, source_ids=numbers)


def _with_labels(
    images: Sequence[AnnotatedImage], config: Config, problems: Problems
) -> list[tuple[AnnotatedImage, str | None]]:
    """Each image with its label file, less those whose set or label folder has gone missing."""
    found = [(each, next(filter(os.path.isfile, _label_files(each.path)), None)) for each in images]
    if (paths := [each.path for each in images if each.path]) and not any(p for _, p in found):
        raise DataError(
            f"{config.path}: no image has a label file. That of {paths[0]} would be "
            f"{next(_label_files(paths[0]))}. Put the labels there."
        )
    labelled_sets = {image.split for image, labels in found if labels}
    folders = collections.defaultdict(list)
    for image, labels in found:
        if image.path:
            folders[image.split, os.path.dirname(image.path)].append(labels)
    lacking = set()
    for (split, folder), files in folders.items():
        *apart, own = _label_folders(folder)
        if split not in labelled_sets or not (any(files) or any(map(os.path.isdir, apart))):
            lacking.add((split, folder))
            problems.add(_UNLABELLED, f"{folder}, of {split}: nothing in {(*apart, own)[0]}")
    return [
        (image, labels)
        for image, labels in found
        if not image.path or (image.split, os.path.dirname(image.path)) not in lacking
    ]


def _root(config: Config) -> str:
    """`path` is often another computer's, or starts from a folder in YOLO's own settings."""
    own = os.path.dirname(config.path) or os.curdir
    for root in (os.path.join(own, config.root), config.root):
        if os.path.isdir(root):
            return root
    _LOG.info(f"{config.path}: there is no folder {config.root}, so the sets are sought beside it.")
    return own


def _located(entry: str, root: str) -> list[str]:
    """The paths that entry may mean.

    Roboflow writes ../train/images or, for a download, Pets-1/train/images for train/images. Of
    another computer's absolute path, an end may fit.
    """
    parts = entry.strip("/").split("/")
    candidates = [entry, re.sub(r"^(\.\./)+", "", entry)]
    if re.match(r"/|\w:/", entry) and not os.path.exists(entry):
        ends = ("/".join(parts[start:]) for start in range(len(parts)))
        candidates = [end for end in ends if end.lower() not in ("", "images")]
    elif not os.path.exists(os.path.join(root, entry.lstrip("./").split("/")[0])):
        candidates += ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]
    paths = (os.path.normpath(os.path.join(root, each)) for each in candidates)
    return list({os.path.realpath(path): path for path in paths if os.path.exists(path)}.values())


def _images(
    entry: str, split: str, root: str, config: Config, problems: Problems, encoding: str | None
) -> list[AnnotatedImage]:
    path, *others = _located(entry, root) or [""]
    if others:
        raise DataError(
            f"{config.path}: {split} is {entry}, which may be {path} or {others[0]}. Write the "
            "whole path there."
        )
    if os.path.isfile(path) and not image_finder.is_image(path):
        images = list(_listed(path, root, encoding))
        for folder in sorted({os.path.dirname(each.path) for each in images if each.path}):
            _report_lone_labels(folder, input_files.children, problems)
    else:
        files = filter(image_finder.is_image, input_files.under(path) if path else ())
        images = [_image(file, file, image_finder.Found(file)) for file in files]
        if os.path.isdir(path):
            _report_lone_labels(path, input_files.under, problems)
    if not images:
        is_optional = split == "test" and not _has_test_images(root)
        place = f"{config.path}: {split} is {entry}, from {root}"
        problems.add(_NO_TEST_SET if is_optional else _NOT_FOUND, place)
    for image in images:
        image.split = split
    return images


def _has_test_images(root: str) -> bool:
    tops = (top for top in (root, os.path.join(root, "images")) if os.path.isdir(top))
    return any(
        splits.named_in(os.path.basename(folder)) == "test"
        and any(map(image_finder.is_image, input_files.under(folder)))
        for top in tops
        for folder in input_files.children(top)
    )


def _listed(path: str, root: str, encoding: str | None) -> Iterator[AnnotatedImage]:
    folder = os.path.dirname(path)
    finder = image_finder.Finder(folder, [], [folder, root])
    text = text_files.read(path, max_bytes=yolo_labels.MAX_BYTES, encoding=encoding)
    for number, line in enumerate(text.splitlines(), start=1):
        if (name := line.strip().strip('"')) and not name.startswith("#"):
            yield _image(f"{path}, line {number}", name, finder.find(name))


def _image(place: str, name: str, found: image_finder.Found) -> AnnotatedImage:
    name = os.path.basename(found.path or name)
    return AnnotatedImage(place, name, found.path, name, None, notes=found.notes)


def _label_folders(folder: str) -> Iterator[str]:
    """The path with labels in place of its last images; then the folder itself."""
    parts = image_finder.parts_of(folder)
    depths = [n for n, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    for name in ("labels", "Labels") if depths else ():
        yield os.path.join(*parts[: depths[-1]], name, *parts[depths[-1] + 1 :])
    yield os.path.abspath(folder)


def _label_files(image: str | None) -> Iterator[str]:
    if image:
        for folder in _label_folders(os.path.dirname(image)):
            yield from (os.path.join(folder, Path(image).stem + end) for end in (".txt", ".TXT"))


def _report_lone_labels(
    folder: str, files_in: Callable[[str], Iterable[str]], problems: Problems
) -> None:
    images = filter(image_finder.is_image, files_in(folder or os.curdir))
    wanted = {path for image in images for path in _label_files(image)}
    for labels in filter(os.path.isdir, _label_folders(folder)):
        for path in files_in(labels):
            if path.lower().endswith(".txt") and path not in wanted and _holds_labels(path):
                problems.add(_NO_IMAGE, path)


def _holds_labels(path: str) -> bool:
    """Lists of classes and of images are text files too."""
    with open(path, "rb") as file:
        return bool(
            re.match(rb"\W*(\Z|[\d.]+[\s,;]+-?\d?[.,]\d)", file.read(100).replace(b"\0", b""))
        )
