"""Reads YOLO's label files: on each row, a class number and fractions of the image.

A row does not say what its numbers are. Predictions end with a confidence, a track id or both, and
a box with two more numbers is as long as a triangle. So all rows are read before any is judged.
"""

import re
from array import array
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bakeline.data.storage import text_files
from bakeline.errors import DataError
from bakeline.tools.importers import annotations, shapes
from bakeline.tools.importers.annotations import Instance, Problem, Problems

MAX_BYTES = 64 << 20

_ROUNDING = 1e-5  # Labels have six decimals, so a box at the edge may pass it by a little.
_FAR_OUT = 2  # images; no fraction is this large
_ENOUGH_ROWS = 10  # So many polygons do not all look like something else by chance.

_NO_NAME = Problem("row(s) of a class number without a name", "Add it to names.", True)
_PIXELS = Problem(
    "row(s) that seem to be in pixels", "Divide them by the image's width and height.", True
)
_EXTRA = Problem(
    "row(s) with a confidence or a track id, which records have no key for",
    "They are stored as ordinary objects. Delete those that should not be trained on.",
)
_SAY_EXTRA = "If the rows end with a confidence, a track id or both, pass --extra_columns=1 or 2."
_SAY_NONE = "If they are plain polygons, pass --extra_columns=0."


class Row(NamedTuple):
    place: str
    label: float
    values: array
    ends_with_id: bool  # a whole number from 1, written as one


def rows(path: str, encoding: str | None = None) -> Iterator[Row]:
    text = text_files.read(path, max_bytes=MAX_BYTES, encoding=encoding)
    for line_number, line in enumerate(text.splitlines(), start=1):
        if cells := _cells(line.partition("#")[0]):
            place = f"{path}, line {line_number}"
            label = annotations.number(cells[0], place, "the class")
            values = array("d", (annotations.number(c, place, "a coordinate") for c in cells[1:]))
            last = values[-1] if values else 0.0
            is_id = last.is_integer() and (last > 1 or cells[-1] == "1")
            yield Row(place, label, values, is_id)


def are_tracked(found: Sequence[Row]) -> bool:
    """Whether the rows that are as long as polygons end with a confidence and a track id.

    Raises:
        DataError: they hold keypoints, or only the user can tell.
    """
    long = [row for row in found if _fits_polygon(row.values) and max(row.values[:4]) <= _FAR_OUT]
    if not long:
        return False
    if _hold_keypoints(long):
        raise DataError(
            f"{long[0].place}: this row and the others seem to be a box and its keypoints. Add "
            f"kpt_shape to data.yaml, as in kpt_shape: [17, 3]. {_SAY_NONE}"
        )
    certain = [row for row in long if row.ends_with_id and row.values[-1] > 1]
    if all(row.ends_with_id for row in long):
        if certain or all(len(row.values) == 6 and _is_box(row.values) for row in long):
            return True
        if len(long) >= _ENOUGH_ROWS:
            raise DataError(
                f"{long[0].place}: this row and the others end with 1, which may be a track id. "
                f"{_SAY_EXTRA} {_SAY_NONE}"
            )
    elif certain:
        plain = next(row for row in long if not row.ends_with_id)
        raise DataError(
            f"{certain[0].place} ends with a confidence and a track id, but {plain.place} is a "
            "plain polygon. Delete the last two numbers of the tracked rows."
        )
    return False


def instances(
    found: Sequence[Row],
    names: Mapping[int, str],
    keypoint_shape: Sequence[int],
    problems: Problems,
    *,
    extra_columns: int | None = None,
    tracked: bool = False,
) -> Iterator[Instance]:
    """The rows' objects.

    Args:
        found: the rows.
        names: by class number.
        keypoint_shape: empty, or the number of points and that of the values of each.
        problems: where to count what is wrong.
        extra_columns: how many numbers to drop from the end of each row. None goes by its length.
        tracked: what `are_tracked` said.
    """
    for row in found:
        extra = _extra(row, keypoint_shape, tracked) if extra_columns is None else extra_columns
        values = row.values[: max(len(row.values) - extra, 0)]
        name = names.get(int(row.label), "") if row.label.is_integer() else ""
        instance = _instance(row.place, name, values, keypoint_shape)
        points = instance.keypoints
        coordinates = [*values[:4], *points[::3], *points[1::3]] if points else values
        if not name:
            problems.add(_NO_NAME, f"{row.place}: {row.label:g}")
        elif max(coordinates) > _FAR_OUT:
            problems.add(_PIXELS, row.place)
        else:
            if extra and extra_columns is None:
                problems.add(_EXTRA, row.place)
            yield instance


def _extra(row: Row, shape: Sequence[int], tracked: bool) -> int:
    if not shape and _fits_polygon(row.values):
        return 2 * tracked
    more = len(row.values) - 4 - (shape[0] * shape[1] if shape else 0)
    if shape and shape[1] == 2 and more == shape[0] and _has_visibilities(row.values):
        return 0  # kpt_shape is wrong, which is reported.
    return more if more == 1 or (more == 2 and row.ends_with_id) else 0


def _fits_polygon(values: Sequence[float]) -> bool:
    return len(values) >= 6 and len(values) % 2 == 0


def _is_box(values: Sequence[float]) -> bool:
    """Whether the first four are the centre and size of a box within the image."""
    x, y, width, height = values[:4]
    return min(width, height) > 0 and max(abs(2 * x - 1) + width, abs(2 * y - 1) + height) < 1.01


def _has_visibilities(values: Sequence[float]) -> bool:
    return len(values) > 4 and len(values) % 3 == 1 and set(values[6::3]) <= {0, 1, 2}


def _hold_keypoints(long: Sequence[Row]) -> bool:
    if len({len(row.values) for row in long}) > 1 or not all(_is_box(r.values) for r in long):
        return False
    if all(_has_visibilities(row.values) for row in long):
        return True
    points = np.array([row.values for row in long]).reshape(len(long), -1, 2)
    centres, sizes, rest = points[:, :1], points[:, 1:2], points[:, 2:]
    fits = (abs(rest - centres) <= 0.6 * sizes).all(axis=2) | (rest <= 0).all(axis=2)
    if fits.mean() < 0.95:  # A few keypoints may lie outside their box.
        return False
    # A polygon's second corner is near the others. A box's size is a point far from them.
    spread = np.ptp(np.delete(points, 1, axis=1), axis=1).max(axis=1)
    is_far = np.linalg.norm(sizes - centres, axis=2)[:, 0] > 1.5 * spread
    return len(long) >= _ENOUGH_ROWS or bool(is_far.all()) or any(map(_crosses_itself, points))


def _crosses_itself(corners: np.ndarray) -> bool:
    """Whether two edges of the polygon [N, 2] cross, or all lie on one line."""
    starts = corners @ (1, 1j)
    edges = np.roll(starts, -1) - starts
    # [i, j] is the side of edge i that corner j lies on.
    sides = np.sign(((starts - starts[:, None]) * edges.conj()[:, None]).imag.round(12))
    straddles = sides * np.roll(sides, -1, axis=1) < 0
    return bool((straddles & straddles.T).any() or not sides.any())


def _cells(line: str) -> list[str]:
    """A comma is a decimal mark where something else separates the numbers."""
    cells = [cell for cell in re.split(r",?[\s;]+", f"{line} ") if cell]
    return [cell.replace(",", ".") for cell in cells] if len(cells) != 1 else cells[0].split(",")


def _instance(place: str, name: str, values: Sequence[float], shape: Sequence[int]) -> Instance:
    if not shape and _fits_polygon(values):
        return shapes.polygon(place, name, values)
    length = 4 + (shape[0] * shape[1] if shape else 0)
    if len(values) not in (4, length):
        more = (
            f"and {length - 4} for kpt_shape"
            if shape
            else "or a polygon's x y pairs. Keypoints need kpt_shape in data.yaml"
        )
        raise DataError(
            f"{place} has {len(values)} number(s) after the class. Give 4 for the box's centre "
            f"and size, {more}. {_SAY_EXTRA}"
        )
    x, y, width, height = values[:4]
    edges = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    xmin, ymin, xmax, ymax = map(_snapped, edges)
    instance = Instance(place, name, (xmin, ymin, xmax, ymax))
    if shape:
        instance.keypoints = _keypoints(values[4:] or [0] * (length - 4), shape[1])
    return instance


def _snapped(edge: float) -> float:
    return min(max(edge, 0), 1) if -_ROUNDING < edge < 1 + _ROUNDING else edge


def _keypoints(values: Sequence[float], each: int) -> array:
    """A point without a visibility is not labelled if it is negative or at 0, 0.

    A prediction has a confidence in place of the visibility, and counts from 0.5.
    """
    points = array("d")
    for x, y, *rest in (values[start : start + each] for start in range(0, len(values), each)):
        visibility = rest[0] if rest else 0 if min(x, y) < 0 or x == y == 0 else 2
        points.extend((x, y, 2 * (visibility >= 0.5) if 0 < visibility < 1 else visibility))
    return points
