"""Finds images and their label files, and pairs them by name."""

import collections
import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bakeline.errors import ConfigError, NoFilesError
from bakeline.tools.importers import input_files
from bakeline.tools.importers.image_finder import Parts, is_image

_LOG = logging.getLogger("bakeline")

_CITYSCAPES_IMAGES, _CITYSCAPES_LABELS = "leftImg8bit", "gtFine"
_CITYSCAPES_SUFFIX = re.compile(r"_(?:leftImg8bit|gt(?:Fine|Coarse)_(?P<content>[A-Za-z]+))$")


class Pair(NamedTuple):
    name: str  # the image's file name, without its ending
    image: str
    labels: str | None
    split: str = ""  # the dataset's own set, as `splits` asks; folders of pairs have none

    @property
    def path(self) -> str:
        return self.image

    @property
    def has_label_ids(self) -> bool:
        """Whether the labels are Cityscapes' raw ids, and not yet train ids."""
        return self.labels is not None and _content(self.labels) == "labelIds"


def find(
    images: Sequence[str],
    labels: Sequence[str],
    *,
    split: str | None = None,
    skip_unpaired: bool = False,
) -> list[Pair]:
    """Takes the values of the flags of these names. Without labels, no pair has any."""
    root = Path(images[0]).expanduser()
    if len(images) == 1 and (root / _CITYSCAPES_IMAGES).is_dir():
        split = _cityscapes_split(root, split)
        images = [str(root / _CITYSCAPES_IMAGES / split)]
        labels = labels or [str(root / _CITYSCAPES_LABELS / split)]
    elif split:
        raise ConfigError(
            f"--split={split} names a set of a Cityscapes folder, but {root} holds no "
            f"{_CITYSCAPES_IMAGES}. Give --images that set's own folder, or draw sets with "
            "--split=0.2."
        )

    image_files = _pictures(images, "--images")
    if not labels:
        return [Pair(Path(path).stem, path, None) for path in image_files]
    label_files = _one_kind_of_labels(_pictures(labels, "--labels"))
    partners = _by_name(image_files, label_files, skip_unpaired)
    if partners is None:  # no name is shared, as with img_1.jpg and mask_1.png
        listed = input_files.is_listed([*images, *labels]) and not any(
            map(os.path.isdir, input_files.find([*images, *labels], flag="--images"))
        )
        paired = input_files.pair(
            image_files, label_files, listed=listed, flags=("--images", "--labels")
        )
        partners = dict(zip(image_files, paired, strict=True))
    else:
        input_files.refuse_other_folders(list(partners), list(partners.values()))
    return [Pair(Path(image).stem, image, label) for image, label in partners.items()]


def _cityscapes_split(root: Path, split: str | None) -> str:
    splits = sorted(path.name for path in (root / _CITYSCAPES_IMAGES).iterdir() if path.is_dir())
    if split is None and len(splits) == 1:
        return splits[0]
    if split is None or split not in splits:
        raise ConfigError(f"{root} is a Cityscapes folder. Give --split, of: {', '.join(splits)}.")
    return split


def _pictures(values: Sequence[str], flag: str) -> list[str]:
    """A folder stands for the pictures at any depth in it, less the hidden ones."""
    found = []
    for location in input_files.find(values, flag=flag):
        found += [
            path for path in input_files.under(location) if path == location or is_image(path)
        ]
    if not found:
        raise NoFilesError(f"{flag}: there is no image file in {', '.join(values)}.")
    return found


def _content(path: str) -> str | None:
    """What a Cityscapes annotation holds, such as "labelIds" or "color"."""
    match = _CITYSCAPES_SUFFIX.search(Path(path).stem)
    return match["content"] if match else None


def _one_kind_of_labels(paths: list[str]) -> list[str]:
    """Cityscapes keeps several annotations of each frame side by side."""
    for wanted in ("labelIds", "labelTrainIds"):
        if chosen := [path for path in paths if _content(path) == wanted]:
            return chosen
    return paths


def _by_name(images: list[str], labels: list[str], skip_unpaired: bool) -> dict[str, str] | None:
    """Each image's label file, or None if no two are named alike."""
    if not set(map(_stem, images)) & set(map(_stem, labels)):
        return None
    image_of, label_of = _named(images, labels)
    paired = {name for name in image_of if name in label_of}
    alone = [
        path
        for named in (image_of, label_of)
        for name, paths in named.items()
        for path in paths
        if name not in paired
    ]
    for alike in (named[name] for name in paired for named in (image_of, label_of)):
        if len(alike) > 1:
            raise ConfigError(f"{alike[0]} and {alike[1]} have one name. Narrow the flag's glob.")
    partners = {paths[0]: label_of[name][0] for name, paths in image_of.items() if name in paired}
    problem = (
        f"{len(alone)} file(s) have no partner of their name and folder: {', '.join(alone[:3])}"
    )
    if alone and not (skip_unpaired and partners):
        raise ConfigError(f"{problem}. Add the partners, or pass --skip_unpaired.")
    if alone:
        _LOG.warning("%s. They are left out.", problem)
    return partners


def _stem(path: str) -> str:
    return _CITYSCAPES_SUFFIX.sub("", Path(path).stem)


def _named(*sides: list[str]) -> list[dict[tuple[str, ...], list[str]]]:
    """The images and the labels, each by their folders and stem.

    A folder counts if both sides have one of its name, as cam1 in images/cam1 and cam1/masks.
    Where names repeat, as in clip1/0.png and clip2/0.png, and both sides have several folders,
    all count that tell a side's files apart.
    """
    folders = [{path: Path(os.path.abspath(path)).parent.parts for path in side} for side in sides]
    top = _shared_start([parts for side in folders for parts in side.values()])
    varying = [_varying(set(side.values()), top) for side in folders]
    names = [{name for parts in side.values() for name in parts} for side in varying]
    repeats = any(len(set(map(_stem, side))) < len(side) for side in sides)
    repeats = repeats and all(len(side) > 1 for side in varying)
    counted = set.union(*names) if repeats else set.intersection(*names)
    found = []
    for side, shortened in zip(folders, varying, strict=True):
        named = collections.defaultdict(list)
        for path, parts in side.items():
            named[(*(name for name in shortened[parts] if name in counted), _stem(path))].append(
                path
            )
        found.append(dict(named))
    return found


def _shared_start(folders: Sequence[Parts]) -> int:
    columns = zip(*folders, strict=False)
    return len(list(itertools.takewhile(lambda names: len(set(names)) == 1, columns)))


def _varying(folders: set[Parts], top: int) -> dict[Parts, Parts]:
    """Each folder less what all start and end with. A lone one loses only its first top parts."""
    if len(folders) == 1:
        return {parts: parts[top:] for parts in folders}
    start = _shared_start(list(folders))
    end = _shared_start([parts[start:][::-1] for parts in folders])
    return {parts: parts[start : len(parts) - end] for parts in folders}
