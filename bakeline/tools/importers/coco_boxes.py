"""Reads the bbox of a COCO annotation, in COCO's own mode or in one of Detectron2's."""

import math
from collections.abc import Sequence

from bakeline.errors import DataError
from bakeline.tools.importers import attributes
from bakeline.tools.importers.annotations import Box, Instance
from bakeline.tools.importers.json_files import Entry

# The first five are in the order of Detectron2's BoxMode, which files give by number.
MODES = ("xyxy", "xywh", "xyxy_rel", "xywh_rel", "xywha", "cxcywh", "cxcywh_rel")

_ALIASES = {"coco": "xywh", "pascal_voc": "xyxy", "yolo": "cxcywh_rel"}
_ALIASES |= {str(number): mode for number, mode in enumerate(MODES[:5])}
_ENOUGH_BOXES = 5  # Fewer may all read as corners by chance.

Size = tuple[float, float]


def is_mode(key: str) -> bool:
    return attributes.normalized(key) in attributes.BOX_MODES


def stated_mode(entry: Entry, place: str) -> str | None:
    """The one of MODES that an annotation, or a whole file, states."""
    for key, value in entry.items():
        if is_mode(key) and value not in (None, ""):
            text = str(value).strip().lower().removeprefix("boxmode.").removesuffix("_abs")
            if (mode := _ALIASES.get(text.removesuffix(".0"), text)) not in MODES:
                raise DataError(f"{place}: {key} is {text[:40]!r}. Give one of {', '.join(MODES)}.")
            return mode
    return None


def place_box(instance: Instance, values: Sequence[float], mode: str, size: Size | None) -> None:
    """Sets the instance's box. Without values, it is that of the segmentation."""
    if not values:
        instance.box = None if instance.segmentation else (math.nan,) * 4
        return
    if len(values) != (5 if mode == "xywha" else 4):
        raise DataError(
            f"{instance.place}: bbox has {len(values)} values, which does not fit {mode}. Give "
            "[x, y, width, height]. For a centre, a size and degrees, pass --box_mode=xywha."
        )
    if mode.endswith("_rel"):
        if size is None:
            raise DataError(
                f"{instance.place} is in fractions. State its image's width and height."
            )
        values = [value * side for value, side in zip(values, size * 2, strict=True)]
    x, y, width, height, *degrees = values
    if mode.startswith("xyxy"):
        instance.box = x, y, width, height
    elif mode.startswith("cxcywh") or degrees:
        instance.box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    else:
        instance.box = x, y, x + width, y + height
    if degrees:
        outline, instance.segmentation = instance.segmentation, None  # This angle is in no doubt.
        attributes.turn(instance, *degrees)
        instance.segmentation = outline


def refuse_corners(boxes: Sequence[tuple[Box, float | None, Size]], path: str) -> None:
    """Raises if boxes that were read as xywh seem to be xyxy. Each has its area and image size."""
    overhangs = areas_of_corners = 0
    for (x, y, right, bottom), area, (image_width, image_height) in boxes:
        width, height = right - x, bottom - y
        if not (x <= width <= image_width + 1 and y <= height <= image_height + 1):
            return
        overhangs += right > image_width + 2 or bottom > image_height + 2
        of_corners = (width - x) * (height - y)
        areas_of_corners += math.isclose(area or -1, of_corners) and of_corners < width * height
    is_overhanging = len(boxes) >= _ENOUGH_BOXES and 4 * overhangs >= len(boxes)
    if is_overhanging or areas_of_corners == len(boxes) > 0:
        raise DataError(
            f"{path}: each bbox seems to be two corners, where COCO has [x, y, width, height]. "
            "Pass --box_mode=xyxy if so, and else --box_mode=xywh."
        )
