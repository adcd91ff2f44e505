"""Makes objects, with a box and perhaps a segmentation, of the shapes that people draw."""

import math
from array import array
from collections.abc import Iterable, Sequence

import numpy as np
import pycocotools.mask

from bakeline.data.codecs import coco_masks
from bakeline.errors import DataError
from bakeline.tools.importers import attributes
from bakeline.tools.importers.annotations import MAX_MASK_PIXELS, Instance, Problem

Size = tuple[float, float] | None  # an image's stated width and height

_ELLIPSE_CORNERS = 128  # The outline is then within 0.03% of the radius.

NO_AREA = Problem(
    "shape(s) left out that outline no object, such as points, lines and tags",
    "Draw a box or a polygon for each object to keep.",
)
_UNREAD = Problem(
    "shape(s) of a kind that is not read, whose objects would pass for background",
    "Draw a box or a polygon for each.",
    True,
)


def left_out(kind: str) -> Problem:
    """The problem with a shape of a kind that gives no object."""
    is_mark = kind in ("point", "points", "line", "linestrip", "polyline", "tag")
    return NO_AREA if is_mark else _UNREAD


def rectangle(place: str, name: str, points: Sequence[float]) -> Instance:
    """The box around x, y, x, y..."""
    low, high = (f(np.reshape(points, (-1, 2)), axis=0).tolist() for f in (np.min, np.max))
    return Instance(place, name, (low[0], low[1], high[0], high[1]))


def polygon(place: str, name: str, points: Sequence[float]) -> Instance:
    instance = rectangle(place, name, points)
    instance.segmentation = [array("d", points)]
    return instance


def ellipse(
    place: str, name: str, centre: complex, radii: Sequence[float], degrees: float = 0
) -> Instance:
    """centre is x + yj. It is turned clockwise, as the image is seen."""
    (rx, ry), angles = radii, np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    with np.errstate(all="ignore"):  # NaN is reported with the other bad boxes.
        turn = np.exp(1j * math.radians(degrees)).round(12)
        outline = centre + turn * (rx * np.cos(angles) + 1j * ry * np.sin(angles))
        across = math.hypot(rx * turn.real, ry * turn.imag)
        down = math.hypot(rx * turn.imag, ry * turn.real)
    box = centre.real - across, centre.imag - down, centre.real + across, centre.imag + down
    return Instance(place, name, box, segmentation=[array("d", outline.view(float))])


def patch(
    place: str, name: str, pixels: np.ndarray, left: float, top: float, size: Size
) -> Instance:
    """pixels is the bool [height, width] part of a mask whose top left corner is at left, top."""
    if not math.isfinite(left + top) or not pixels.any():
        return Instance(place, name, (left, top, left, top))
    mask, x, y = _blank(place, size), int(left), int(top)
    inside = pixels[max(-y, 0) :, max(-x, 0) :]
    window = mask[max(y, 0) :, max(x, 0) :][: inside.shape[0], : inside.shape[1]]
    window[:] = inside[: window.shape[0], : window.shape[1]]
    columns, rows = (np.flatnonzero(pixels.any(axis)).tolist() for axis in (0, 1))
    box = x + columns[0], y + rows[0], x + columns[-1] + 1, y + rows[-1] + 1
    return Instance(place, name, box, segmentation=pycocotools.mask.encode(mask))


def joined(grouped: Iterable[tuple[str, Instance]], size: Size) -> list[Instance]:
    """Shapes of one class and one group are the parts of one object. The group "" is none."""
    objects: dict[object, list[Instance]] = {}
    for index, (group, each) in enumerate(grouped):
        objects.setdefault((group, each.name) if group and not each.absent else index, []).append(
            each
        )
    return [_union(parts, size) if parts[1:] else parts[0] for parts in objects.values()]


def _union(parts: Sequence[Instance], size: Size) -> Instance:
    place = parts[0].place
    whole = rectangle(place, parts[0].name, [value for each in parts for value in each.box or ()])
    whole.notes = tuple(note for each in parts for note in each.notes)
    for flag in attributes.FLAGS:
        setattr(whole, flag, any(getattr(each, flag) for each in parts))
    drawn = [each.segmentation for each in parts if each.segmentation]
    if all(isinstance(each, list) for each in drawn):
        whole.segmentation = [outline for each in drawn for outline in each]
        return whole
    mask = _blank(place, size)
    for each in drawn:
        try:
            mask |= coco_masks.decode_mask(each, *mask.shape)
        except DataError as error:
            raise DataError(f"{place}, or a shape of its group: {error} Mend it.") from error
    whole.segmentation = pycocotools.mask.encode(mask)
    return whole


def _blank(place: str, size: Size) -> np.ndarray:
    if size is None or size[0] * size[1] > MAX_MASK_PIXELS:
        raise DataError(
            f"{place}: a mask needs its image's width and height, of at most {MAX_MASK_PIXELS:,} "
            "pixels. State them in the file."
        )
    return np.zeros((round(size[1]), round(size[0])), np.uint8, order="F")
