"""Finds the images that annotations name, allowing for annotations made on another computer.

Trees may be mirrored, as Annotations/cam2/1.xml and JPEGImages/cam2/1.jpg are. Among files of one
name, the folders in the name decide first, then the annotation file's own, and then the path that
the annotation states. A name that still fits two different files is an error.
"""

import filecmp
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bakeline.tools.importers import input_files
from bakeline.tools.importers.annotations import AnnotatedImage, Note, Problem, Problems

# Some of these cannot be read. They count, so that such a file is refused and not passed over.
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".dib", ".gif", ".webp", ".tif"),
    *(".tiff", ".avif", ".heic", ".heif", ".jp2", ".jxl", ".dng", ".tga"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".pfm"),
)

_IMAGE_FOLDERS = ("JPEGImages", "images")
_LABEL_FOLDERS = ("annotations", "labels", "masks")  # Pictures in these are no photos.

_MISSING = Problem("image(s) not found", "Give their folder with --images.", True)
AMBIGUOUS = Problem(
    "name(s) that fit several files",
    "Give the right folder with --images, or put the folder and the ending in the name.",
    True,
)
OTHER_FOLDER = Problem(
    "image(s) that may come from the wrong folder",
    "Give theirs with --images. If the annotations' folders are out of date, pass "
    "--ignore_stated_paths.",
    True,
)
TWO_IMAGES = Problem(
    "annotation file(s) named after one image, that state the name of another",
    "Mend the stated names. If the files were renamed after labelling, pass --ignore_stated_paths.",
    True,
)
STATED_PATHS = (OTHER_FOLDER, TWO_IMAGES)
_UNLABELLED = Problem(
    "image(s) without an annotation file",
    "Label them, or save them without shapes to keep them as background.",
    True,
)

Parts = tuple[str, ...]
Listings = dict[str, dict[str, list[str]]]


class Found(NamedTuple):
    path: str | None
    notes: tuple[Note, ...] = ()


class _Folder(NamedTuple):
    path: str
    named: int  # how many of the folders in the image's name it ends with
    nearness: tuple[int, int]  # the same for the annotation file's folders, and for the hint's


def folders_of(name: str) -> Parts:
    """The folders in a file's name, as any operating system writes it."""
    return tuple(part for part in name.replace("\\", "/").split("/")[:-1] if part not in ("", "."))


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def rather(own: Found, stated: Found) -> Found:
    """The image that an annotation file is named after, with a note if it states another."""
    if own.path and stated.path and not _is_copy(own.path, stated.path):
        return own._replace(notes=(*own.notes, (TWO_IMAGES, f"{own.path} and {stated.path}")))
    return own


def report_unlabelled(
    images: Sequence[AnnotatedImage], locations: Sequence[str], problems: Problems
) -> None:
    """For formats with a file for each image: the others that lie among those in given folders."""
    paths = [os.path.abspath(path) for each in images for path in (each.path, each.place) if path]
    folders = set(map(os.path.dirname, paths))
    stems = {Path(name).stem for name in (*paths, *(each.name for each in images))}
    for file in (each for location in locations for each in input_files.under(location)):
        is_among = os.path.dirname(os.path.abspath(file)) in folders
        if is_among and is_image(file) and Path(file).stem not in stems:
            problems.add(_UNLABELLED, file)


def shared_tail(first: Parts, second: Parts) -> int:
    """How many folders two paths end with alike."""
    pairs = list(zip(reversed(first), reversed(second), strict=False))
    return next((n for n, (a, b) in enumerate(pairs) if _folded(a) != _folded(b)), len(pairs))


def parts_of(folder: str) -> Parts:
    return Path(os.path.abspath(folder)).parts


class Finder:
    """Looks up the names in the annotation files of one folder.

    The folders in a name decide between files of that name. After them come the annotation
    file's own folders, and then a hint such as Pascal VOC's <folder>, which is often out of date.
    """

    def __init__(
        self,
        own_folder: str,
        given: Sequence[str],
        usual: Sequence[str],
        listings: Listings | None = None,
    ) -> None:
        """given is --images. Without it, usual is tried in order, and then mirrored trees.

        Finders that share listings list each folder only once.
        """
        self._own, self._is_given = parts_of(own_folder), bool(given)
        if given:
            tails = [] if self._own[-1].lower() in _LABEL_FOLDERS else _tails(self._own[1:])
            roots = [os.path.join(root, *tail) for root in given for tail in tails or [()]]
        else:
            roots = [*usual, *self._mirrors(own_folder)]
        self._roots = _existing(roots)
        self._candidates: dict[tuple[str, Parts], list[_Folder]] = {}
        self._listings = {} if listings is None else listings

    def find(self, name: str, hint: str = "") -> Found:
        """The file of that name; else the only one that matches but for folder, case or ending."""
        folder, base = os.path.split(name.replace("\\", "/"))
        hinted = folders_of(f"{hint}/")
        if (folder, hinted) not in self._candidates:
            self._candidates[folder, hinted] = self._ranked(folder, hinted)
        folders = self._candidates[folder, hinted]
        hits = [(each, os.path.join(each.path, base)) for each in folders]
        hits = [(each, path) for each, path in hits if os.path.isfile(path)] or [
            (each, path) for each in folders for path in self._alike(each.path, base)
        ]
        if not hits:
            looked_in = ", ".join(each.path for each in folders[:3])
            return Found(None, ((_MISSING, f"{name} is not in {looked_in}"),))
        best, path = hits[0][0], os.path.normpath(hits[0][1])
        for each, other in hits[1:]:
            if each.nearness == best.nearness and not _is_copy(path, other):
                return Found(None, ((AMBIGUOUS, f"{name} may be {path} or {other}"),))
        nearer = (each.path for each in folders if each.nearness > best.nearness)
        rival = next(filter(self._listing, nearer), None)
        if rival := rival or self._unsearched(path, folders_of(name), hinted):
            return Found(path, ((OTHER_FOLDER, f"found {path}, but {rival} may be meant"),))
        return Found(path)

    def _mirrors(self, own_folder: str) -> Iterable[str]:
        """For labels/a/b: labels/a/images, labels/images/b, images/a/b and so on."""
        for depth in range(1, len(self._own)):
            below = self._own[len(self._own) - depth + 1 :]
            for name in _IMAGE_FOLDERS:
                yield os.path.join(own_folder, *[os.pardir] * depth, name, *below)

    def _ranked(self, folder: str, hinted: Parts) -> list[_Folder]:
        """Where to look, best first. Images in a folder that the name gives rule out the rest."""
        named = folders_of(f"{folder}/")
        depths: dict[str, int] = {}
        for root in self._roots:
            depths.setdefault(os.path.join(root, folder), len(named))  # It may be absolute.
            for tail in _tails(named):
                depths.setdefault(os.path.join(root, *tail), len(tail))
            for tail in _tails(hinted):
                depths.setdefault(os.path.join(root, *tail), 0)
        found = []
        for path in _existing(depths):
            parts = parts_of(path)
            own = len(set(parts) & set(self._own)) if self._is_given else 0
            depth = max(depths[path], shared_tail(parts, named))
            found.append(_Folder(os.path.normpath(path), depth, (own, shared_tail(parts, hinted))))
        most = max((each.named for each in found if self._listing(each.path)), default=0)
        found = [each for each in found if each.named >= most]
        return sorted(found, key=lambda each: each.nearness, reverse=True)

    def _unsearched(self, path: str, named: Parts, hinted: Parts) -> str | None:
        """A folder beside that of path, to which the annotation points instead."""
        used, base = parts_of(os.path.dirname(path)), os.path.basename(path)
        weak = () if used == self._own else (hinted, self._own)
        for stated in (named,) if named else weak:
            depth = shared_tail(used, stated) + 1
            if depth > min(len(stated), len(used) - 1) or stated[-depth] == os.pardir:
                continue
            beside = os.path.join(*used[:-depth], *stated[-depth:])
            for folder in (beside, os.path.join(*self._own, *named)) if named else (beside,):
                if os.path.isfile(other := os.path.join(folder, base)):
                    if stated[-1].lower() not in _LABEL_FOLDERS and not _is_copy(path, other):
                        return folder
                elif named and os.path.isdir(folder):
                    return folder
        return None

    def _alike(self, folder: str, base: str) -> list[str]:
        return self._listing(folder).get(_folded(base), [])

    def _listing(self, folder: str) -> dict[str, list[str]]:
        """A folder's images, under their names with and without the ending."""
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK) else ():
                if is_image(name):
                    for key in (name, os.path.splitext(name)[0]):
                        listing.setdefault(_folded(key), []).append(os.path.join(folder, name))
        return self._listings[folder]


def _tails(parts: Parts) -> list[Parts]:
    return [parts[start:] for start in range(len(parts) + 1)]


def _existing(folders: Iterable[str]) -> list[str]:
    """Each folder once, by its first spelling."""
    found: dict[str, str] = {}
    for folder in folders:
        if os.path.isdir(folder or "."):
            found.setdefault(os.path.abspath(folder), folder)
    return list(found.values())


def _is_copy(first: str, second: str) -> bool:
    return os.path.samefile(first, second) or filecmp.cmp(first, second, shallow=False)


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
