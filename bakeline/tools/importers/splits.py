"""Divides images into sets for training, validation and testing.

A draw depends on the seed and the images, and not on their order. It pools a dataset's own sets,
but leaves its test set. An image that is in two given sets stays in validation, else in test,
unless training would have no image left.
"""

import hashlib
import itertools
import logging
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from bakeline import parallel
from bakeline.errors import DataError
from bakeline.tools.importers.annotations import Problem, Problems

_LOG = logging.getLogger("bakeline")

NAMES = ("train", "val", "test")

_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_WORDS = {"dev": "val", "eval": "val", "evaluation": "val", "holdout": "test", **_SPELLINGS}
_AT_ONCE = 256  # files queued for hashing

_COPIED = Problem(
    "image(s) left out, as another set has them too",
    "Scores would be too good. To draw new sets, pass --split.",
)


class _Image(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def name(self) -> str: ...

    @property
    def split(self) -> str: ...


Image = TypeVar("Image", bound=_Image)


def name_of(spelling: str) -> str:
    """One of NAMES if that is what it means, and in any case fit for a file's name."""
    name = re.sub(r"[^\w-]+", "_", spelling.strip().lower())[:100]
    return _SPELLINGS.get(name, name)


def named_in(folder: str) -> str:
    """The one of NAMES that a folder such as training_set, seg_test or Val2017 holds, or ""."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", folder).lower())
    words = [re.sub("(set|data)$", "", word) for word in words]
    found = {_WORDS.get(word, word) for word in words} & set(NAMES)
    return found.pop() if len(found) == 1 else ""


def of_files(paths: Sequence[str], locations: Sequence[str]) -> dict[str, str]:
    """Each file's set, if one folder was given, and all lie in its folders of sets."""
    tops = {path: Path(os.path.relpath(path, locations[0])).parts[:-1] for path in paths}
    sets = {path: named_in(parts[0]) if parts else "" for path, parts in tops.items()}
    return sets if len(locations) == 1 and all(sets.values()) else dict.fromkeys(paths, "")


def kept_once(
    places: Sequence[tuple[str, str]], keys: Sequence[Hashable], problems: Problems
) -> list[bool]:
    """Whether each image stays in its set. places are paths and sets, and copies share a key.

    Training gives way, so that scores stay comparable, unless it would have no image left.
    """
    sets_of: dict[Hashable, dict[str, str]] = {}
    for (path, split), key in zip(places, keys, strict=True):
        sets_of.setdefault(key, {}).setdefault(split, path)
    has_own = any(set(sets) == {"train"} for sets in sets_of.values())
    ranks = {"val": 1, "test": 2, "train": 4 if has_own else 0}
    kept = []
    for (path, split), key in zip(places, keys, strict=True):
        keeper = min(sets_of[key], key=lambda name: ranks.get(name, 3))
        kept.append(split == keeper)
        if split != keeper:
            problems.add(_COPIED, f"{path} of {split} is {sets_of[key][keeper]} of {keeper}")
    return kept


def as_given(
    images: Sequence[Image], problems: Problems, *, keys: Sequence[Hashable] = ()
) -> dict[str, list[Image]]:
    """The dataset's own sets, with the training set first. Each of keys stays in one set."""
    places = [(image.path, image.split or "default") for image in images]
    kept = kept_once(places, keys or range(len(images)), problems)
    sets: dict[str, list[Image]] = {name: [] for name in NAMES}
    for image, (_, split) in itertools.compress(zip(images, places, strict=True), kept):
        sets.setdefault(split, []).append(image)
    return {name: members for name, members in sets.items() if members}


def draw(
    images: Sequence[Image],
    shares: Mapping[str, float],
    seed: int,
    *,
    classes: Sequence[str] = (),
    photos: Sequence[Hashable] = (),
) -> dict[str, list[Image]]:
    """Sets of about those shares, in which the images keep their order.

    The draw depends on the seed and the files' bytes, so copies stay together, and names and order
    make no difference. Given each image's class, each class is divided alike, and is trained on.
    The dataset's own test set stays, unless shares has one. Images with one value in photos stay
    together too.
    """
    chosen = {i: "test" for i, each in enumerate(images) if each.split == "test"}
    if "test" in shares or len(chosen) == len(images):
        chosen = {}
    pool = [index for index in range(len(images)) if index not in chosen]
    if len(given := sorted({images[index].split for index in pool})) > 1:
        _LOG.warning(f"--split pools the dataset's own {' and '.join(given)} sets, and draws anew.")
    draws = [hashlib.sha256(b"%d %b" % (seed, digest)).digest() for digest in _digests(images)]
    copies: dict[Hashable, list[int]] = {}
    for index in sorted(range(len(images)), key=draws.__getitem__):
        copies.setdefault((photos or draws)[index], []).append(index)
    by_class: dict[str, list[list[int]]] = {}
    for group in copies.values():
        if any(index in chosen for index in group):
            chosen |= dict.fromkeys(group, "test")
        else:
            by_class.setdefault(classes[group[0]] if classes else "", []).append(group)
    sizes, total = dict.fromkeys(shares, 0), 0
    for _, groups in sorted(by_class.items()):
        total += (count := sum(map(len, groups)))
        wanted = {name: max(round(shares[name] * total), 1) for name in shares if name != "train"}
        groups.sort(key=lambda group: 2 * len(group) > count)  # A majority is trained on.
        for group in groups:
            short = (name for name in wanted if sizes[name] < wanted[name])
            name = "train" if group is groups[-1] else next(short, "train")
            sizes[name] += len(group)
            chosen |= dict.fromkeys(group, name)
    if empty := [name for name, size in sizes.items() if not size]:
        raise DataError(
            f"--split leaves the {empty[0]} set empty: of {len(images):,} image(s), "
            f"{len(copies):,} differ. Copies and variants of a photo stay together, and each "
            "class keeps an image for training. Add images, or leave --split out. If they only "
            "look alike, pass --novariants."
        )
    sets = {name: [each for i, each in enumerate(images) if chosen[i] == name] for name in NAMES}
    return {name: members for name, members in sets.items() if members}


def _digests(images: Sequence[_Image]) -> Iterator[bytes]:
    def digest(image: _Image) -> bytes:
        return hashlib.sha256(Path(image.path).read_bytes()).digest()

    return parallel.ordered_map(digest, images, parallel.cores(), ahead=_AT_ONCE)
