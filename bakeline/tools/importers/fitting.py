"""Checks annotations against their images' pixels, and reports whatever does not fit."""

import collections
import dataclasses
import itertools
import math
import operator
import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from PIL import Image

from bakeline.data.codecs import coco_masks
from bakeline.errors import DataError
from bakeline.tools.importers import image_files, image_finder
from bakeline.tools.importers.annotations import (
    MAX_MASK_PIXELS,
    AnnotatedImage,
    Box,
    Instance,
    Problem,
    Problems,
)
from bakeline.tools.importers.image_files import Header

_ROUNDING = 1e-6  # pixels; x + width may pass the edge by this much
_THINNEST = 2**-24  # of the image. Closer edges may be one float32.

_Result = TypeVar("_Result")

_LISTED_TWICE = Problem("repeat(s) of an image file", "List each file once, by one name.", True)
_WRONG_SIZE = Problem(
    "image(s) whose stated size is not that of the pixels",
    "Pass --wrong_size=rescale if they were resized after labelling, or --wrong_size=ignore if "
    "only the stated size is wrong.",
    True,
)
_WRONG_SIZE_ALLOWED = {
    "rescale": Problem("image(s) not of the stated size", "Their annotations were rescaled."),
    "ignore": Problem("image(s) not of the stated size", "The size of the pixels was used."),
}
_AMBIGUOUS_ROTATION = Problem(
    "image(s) with an EXIF rotation that their annotations may or may not follow",
    "Pass --exif=upright if the labelling tool showed them upright, or else --exif=stored.",
    True,
)
_NO_CLASS = Problem("box(es) without a class", "Name one.", True)
_NOT_FINITE = Problem("box(es) with a missing, NaN or infinite number", "Mend them.", True)
_INVERTED = Problem(
    "inverted box(es)", "Check the order of the coordinates: each minimum comes first.", True
)
_OUTSIDE = Problem(
    "box(es) wholly outside their image", "Check the image and the coordinates' order.", True
)
_BAD_KEYPOINTS = Problem(
    "box(es) with bad keypoints", "Give each a finite x and y, and visibility 0, 1 or 2.", True
)
_ZERO_AREA = Problem("box(es) of zero area left out", "Delete them or give them a size.")
_BLANK_MASK = Problem(
    "segmentation(s) that cover no pixel", "Their boxes get blank masks of weight 0."
)
_CLIPPED = Problem("box(es) clipped to their image", "If they reach far out, check the image.")
_STRAY_KEYPOINTS = Problem("box(es) with keypoints outside their image", "They are kept.")


@dataclass(frozen=True)
class Frame:
    """The size of the picture that an annotator saw. The stored one may have been resized."""

    width: float
    height: float

    def fractions(self, points: np.ndarray) -> np.ndarray:
        """Turns [..., 2] x, y pixels of the frame into fractions."""
        return points / (self.width, self.height)

    def mask(self, instance: Instance) -> np.ndarray:
        """The segmentation, as bool [height, width] of the frame."""
        return self._drawn(coco_masks.decode_mask, instance)

    def covers_a_pixel(self, instance: Instance, header: Header) -> bool:
        """Whether anything of the segmentation is left in the stored image."""
        if (self.width, self.height) == (header.width, header.height):
            return self._drawn(coco_masks.covers_a_pixel, instance)
        return bool(self.stored_mask(instance, header).any())

    def _drawn(self, draw: Callable[[Any, int, int], _Result], instance: Instance) -> _Result:
        try:
            if self.width * self.height > MAX_MASK_PIXELS:
                raise DataError(f"A mask may have at most {MAX_MASK_PIXELS:,} pixels.")
            size = round(self.height), round(self.width)
            return draw(instance.segmentation, *size)
        except DataError as error:
            raise DataError(f"{instance.place}: {error} Mend it, or pass --nomasks.") from error

    def stored_mask(self, instance: Instance, header: Header) -> np.ndarray:
        """The segmentation, as bool [height, width] of the stored image."""
        mask = self.mask(instance)
        if mask.shape == (header.height, header.width):
            return mask
        size = header.width, header.height
        resized = Image.fromarray(mask.view(np.uint8)).resize(size, Image.Resampling.NEAREST)
        return np.asarray(resized) > 0


@dataclass(frozen=True)
class FittedImage:
    """An image that can be read, with boxes that lie inside its frame."""

    path: str
    name: str
    source_id: str
    header: Header
    frame: Frame
    instances: list[Instance]
    class_lists: dict[str, list[str]]
    split: str


def fit(
    images: Sequence[AnnotatedImage],
    problems: Problems,
    *,
    exif: str | None = None,
    wrong_size: str | None = None,
    normalized: bool = False,
    masks: bool = False,
    ignore_stated_paths: bool = False,
) -> Iterator[FittedImage]:
    """Yields the usable images. Each box or image that is changed or left out is a problem.

    Args:
        images: what a format's reader found.
        problems: where to count them.
        exif: "upright" or "stored", as images were labelled. None goes by the stated size.
        wrong_size: "rescale" or "ignore" where the stated size is wrong. None is an error.
        normalized: whether boxes, polygons and keypoints are fractions of the image.
        masks: whether segmentations will be written.
        ignore_stated_paths: whether to take an image though its annotation points to another.
    """
    if not normalized:
        _refuse_fractions(images)
    _note_borrowed_folders(images)
    seen: set[str] = set()
    source_ids = _distinct_source_ids(images)
    for image, header in zip(
        images, image_files.inspect_all(each.path for each in images), strict=True
    ):
        if ignore_stated_paths:
            image.notes = tuple(n for n in image.notes if n[0] not in image_finder.STATED_PATHS)
        if problems.add_notes(image) or image.path is None:
            continue
        if os.path.abspath(image.path) in seen:
            problems.add(_LISTED_TWICE, f"{image.place}: {image.name} is {image.path}")
        elif not isinstance(header, Header):
            problems.add(image_files.UNREADABLE, header)
        elif framed := _framed(image, header, problems, exif, wrong_size):
            header, frame = framed
            seen.add(os.path.abspath(image.path))
            for note in header.notes:
                problems.add(*note)
            given = (_in_pixels(each, frame) if normalized else each for each in image.instances)
            fitted = (_fit_box(each, frame, problems) for each in given)
            instances = [each for each in fitted if each]
            for each in instances:
                if masks and each.segmentation and not frame.covers_a_pixel(each, header):
                    problems.add(_BLANK_MASK, each.place)
                    each.covers_no_pixel = True
            source_id = source_ids.get(image.path, image.source_id)
            yield FittedImage(
                image.path,
                image.name,
                source_id,
                header,
                frame,
                instances,
                image.class_lists,
                image.split,
            )


def _note_borrowed_folders(images: Sequence[AnnotatedImage]) -> None:
    """Notes b/1.png if it was found in the folder that other names call a."""
    by_folder = collections.defaultdict(list)
    for image in images:
        if image.path and (named := image_finder.folders_of(image.name)):
            by_folder[os.path.dirname(image.path)].append((image, named))
    for folder, group in by_folder.items():
        parts = image_finder.parts_of(folder)
        fits = {named: image_finder.shared_tail(named, parts) for _, named in group}
        best = max(fits.values())
        for image, named in group:
            if fits[named] < min(best, len(named) - named.count(os.pardir)) and not image.notes:
                found = f"{image.path} was found for {image.name}"
                image.notes = ((image_finder.OTHER_FOLDER, found),)


def _distinct_source_ids(images: Sequence[AnnotatedImage]) -> dict[str, str]:
    """By path, where files of several folders share an id. Evaluators would merge them."""
    paths = collections.defaultdict(set)
    for image in images:
        if image.path:
            paths[image.source_id].add(image.path)
    alike = [path for group in paths.values() if len(group) > 1 for path in group]
    top = os.path.commonpath([os.path.dirname(os.path.abspath(path)) for path in alike] or ["."])
    return {path: os.path.relpath(path, top) for path in alike}


def _refuse_fractions(images: Sequence[AnnotatedImage]) -> None:
    """Taken for pixels, fractions would give valid boxes in each image's first pixel."""
    boxed = [each for image in images for each in image.instances if each.box]
    if all(value < 1.5 for each in boxed for value in each.box or () if not math.isnan(value)):
        for each in boxed:
            if any(0 < value < 1 for value in each.box or ()):
                raise DataError(
                    f"{each.place}: this box and all others seem to be fractions of the image. "
                    "Give pixels, or pass --normalized for a CSV file and --box_mode for COCO."
                )


def _framed(
    image: AnnotatedImage,
    header: Header,
    problems: Problems,
    exif: str | None,
    wrong_size: str | None,
) -> tuple[Header, Frame] | None:
    """The record gets the image as it was labelled."""
    stored, upright, stated = (header.width, header.height), header.upright_size, image.stated_size
    if exif is None and stored != upright and stated in (stored, upright):
        exif = "upright" if stated == upright else "stored"
    if exif is None and header.orientation != 1 and image.instances:
        problems.add(_AMBIGUOUS_ROTATION, f"{image.place}: {image.path}")
        return None
    header = header.as_shown(exif or "upright")
    size = header.width, header.height
    if stated is None or stated in (stored, upright):
        return header, Frame(*size)
    problems.add(
        _WRONG_SIZE_ALLOWED[wrong_size] if wrong_size else _WRONG_SIZE,
        f"{image.place} says {stated[0]:g} x {stated[1]:g}, but {image.path} is "
        f"{size[0]} x {size[1]}",
    )
    if wrong_size is None:
        return None
    return header, Frame(*(stated if wrong_size == "rescale" else size))


def _in_pixels(instance: Instance, frame: Frame) -> Instance:
    def scaled(values: Sequence[float], *more: float) -> array:
        factors = itertools.cycle((frame.width, frame.height, *more))
        return array("d", map(operator.mul, values, factors))

    xmin, ymin, xmax, ymax = scaled(instance.box or ())
    return dataclasses.replace(
        instance,
        box=(xmin, ymin, xmax, ymax),
        segmentation=instance.segmentation and [scaled(each) for each in instance.segmentation],
        keypoints=instance.keypoints and scaled(instance.keypoints, 1),
    )


def _fit_box(instance: Instance, frame: Frame, problems: Problems) -> Instance | None:
    width, height = frame.width, frame.height
    xmin, ymin, xmax, ymax = box = instance.box or _box_around(frame.mask(instance))

    def note(problem: Problem) -> None:
        corners = f"x {xmin:g} to {xmax:g}, y {ymin:g} to {ymax:g}"
        problems.add(problem, f"{instance.place}: {corners}, in {width:g} x {height:g}")

    if problem := _defect(instance, box, frame):
        note(problem)
        return None
    if problems.add_notes(instance) or instance.absent:
        return None
    if max(-xmin, -ymin, xmax - width, ymax - height) > _ROUNDING:
        note(_CLIPPED)
    if any(v and not (0 <= x <= width and 0 <= y <= height) for x, y, v in _points(instance)):
        problems.add(_STRAY_KEYPOINTS, instance.place)
    box = max(xmin, 0), max(ymin, 0), min(xmax, width), min(ymax, height)
    return instance if box == instance.box else dataclasses.replace(instance, box=box)


def _defect(instance: Instance, box: Box, frame: Frame) -> Problem | None:
    xmin, ymin, xmax, ymax = box
    if not instance.name:
        return _NO_CLASS
    if not math.isfinite(sum(box)):
        return _NOT_FINITE
    if xmin > xmax or ymin > ymax:
        return _INVERTED
    if xmin == xmax or ymin == ymax:
        return _ZERO_AREA
    if xmax <= 0 or ymax <= 0 or xmin >= frame.width or ymin >= frame.height:
        return _OUTSIDE
    across, down = min(xmax, frame.width) - max(xmin, 0), min(ymax, frame.height) - max(ymin, 0)
    if min(across / frame.width, down / frame.height) <= _THINNEST:
        return _ZERO_AREA
    if any(v and (v not in (1, 2) or not math.isfinite(x + y)) for x, y, v in _points(instance)):
        return _BAD_KEYPOINTS
    return None


def _points(instance: Instance) -> Iterator[tuple[float, float, float]]:
    values = instance.keypoints
    return zip(values[::3], values[1::3], values[2::3], strict=True)


def _box_around(mask: np.ndarray) -> Box:
    if not mask.any():
        return 0, 0, 0, 0
    x, y = (np.flatnonzero(mask.any(axis)).tolist() for axis in (0, 1))
    return x[0], y[0], x[-1] + 1, y[-1] + 1
