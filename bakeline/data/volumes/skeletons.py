"""All skeletons of a volume, and which of them a box needs."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bakeline.data.volumes import swc
from bakeline.data.volumes.orientation import AS_STORED, Orientation
from bakeline.data.volumes.stored import as_data_error
from bakeline.data.volumes.volume import Labels
from bakeline.errors import DataError
from bakeline.kernels.skeletons import separating, thinning
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import CELL, Box, Pieces

Arrays = dict[str, np.ndarray]

_COLUMNS = 1 << 20  # more than there are cells along Y


class SkeletonTable:
    """Attributes:
    ids: uint64 [N], rising.
    points: float32 [P, 3]. Those of instance i run from starts[i] to starts[i + 1].
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], shape: tuple[int, ...]) -> None:
        """Takes the result of `table_of`."""
        self.ids, self.points = arrays["ids"], arrays["points"]
        self.starts = np.concatenate([[0], arrays["counts"].cumsum()])
        self.owners = np.repeat(np.arange(len(self.ids), dtype=np.int32), arrays["counts"])
        # Points count as pieces too, since their masks may reach where the instance does not.
        voxels = np.clip(np.floor(self.points), 0, np.subtract(shape, 1)).astype(np.int32)
        cells = np.column_stack([self.owners, voxels // CELL])
        runs = np.flatnonzero(np.diff(cells, axis=0, prepend=-1).any(axis=1))
        ends = np.minimum.reduceat(voxels, runs), np.maximum.reduceat(voxels, runs) + 1
        boxes = np.concatenate([arrays["piece_boxes"], np.stack(ends, axis=1)])
        owners = np.concatenate([self.ids.searchsorted(arrays["piece_ids"]), self.owners[runs]])
        columns = (boxes[:, 0, :2] // CELL) @ np.array([_COLUMNS, 1])
        order = columns.argsort()
        self._columns, self._boxes, self._pieces = columns[order], boxes[order], owners[order]

    def near(
        self, box: Box, margin: int, origin: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Points [P, 3] and their ids, of all instances within the margin of the box.

        Points count from origin, or else from the box's first voxel.

        Each brings its whole skeleton, in order. Which point is nearest depends on the anisotropy
        and on later warps, so no smaller set is safe.
        """
        start, stop = instances.corners(box)
        low, high = np.maximum(start - margin, 0), stop + margin
        along_x = np.arange(low[0] // CELL, high[0] // CELL + 1) * _COLUMNS
        firsts = self._columns.searchsorted(along_x + low[1] // CELL)
        rows = _ranges(firsts, self._columns.searchsorted(along_x + high[1] // CELL, "right"))
        boxes = self._boxes[rows]
        touches = ((boxes[:, 0] < high) & (boxes[:, 1] > low)).all(axis=1)
        found = np.unique(self._pieces[rows[touches]])
        rows = _ranges(self.starts[found], self.starts[found + 1])
        start = start if origin is None else origin
        return self.points[rows] - start.astype(np.float32), self.ids[self.owners[rows]]


def _ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    counts = stops - starts
    return np.repeat(stops - counts.cumsum(), counts) + np.arange(counts.sum())


def table_of(
    labels: Labels,
    pieces: Pieces,
    given: list[Path] | None = None,
    scale: tuple[float, ...] = (1, 1, 1),
    orientation: Orientation = AS_STORED,
    *,
    keeps_misplaced: bool = False,
) -> Arrays:
    """given is SWC files or one .npz file. None thins.

    Given points are divided by scale, and then turned as the labels were.
    """
    boxes, place = pieces.merged(), functools.partial(orientation.place, shape=labels.shape)
    if given is None:
        skeletons = thinning.skeletonize_instances(labels, boxes, location=labels.location)
    elif [path.suffix.lower() for path in given] == [".npz"]:
        skeletons = _of_npz(given[0], labels, boxes, lambda points: place(points / scale))
    else:
        options: Any = {"location": labels.location, "scale": scale, "place": place}
        skeletons = swc.read_skeletons(given, labels, boxes, **options)
    if given is not None:
        swc.check_owners(skeletons, labels, labels.location, keeps_misplaced=keeps_misplaced)
    return arrays_of(skeletons) | {"piece_ids": pieces.ids, "piece_boxes": pieces.boxes}


def arrays_of(points: Mapping[int, np.ndarray]) -> Arrays:
    """A table of each rising id's points, without the instances' own boxes."""
    return {
        "ids": np.array(list(points), np.uint64),
        "counts": np.array(list(map(len, points.values())), np.int64),
        "points": np.concatenate([np.zeros((0, 3), np.float32), *points.values()], dtype="f4"),
        "piece_ids": np.zeros(0, np.uint64),
        "piece_boxes": np.zeros((0, 2, 3), np.int32),
    }


def separated(labels: Labels, table: Arrays) -> Arrays:
    """Of a table that was thinned."""
    points, ids = separating.separated(labels, table["points"])
    return table | {"points": points, "counts": np.unique(ids, return_counts=True)[1]}


def _of_npz(
    path: Path, labels: Labels, boxes: Mapping[int, Box], place: Callable[[np.ndarray], np.ndarray]
) -> dict[int, np.ndarray]:
    with as_data_error(str(path)), np.load(path) as file:
        points, ids = (file.get(key, np.zeros(())) for key in ("points", "ids"))
    if ids.ndim != 1 or points.shape != (len(ids), 3) or ids.dtype.kind not in "iu":
        raise DataError(f'{path} needs the arrays "points" [P, 3] and "ids", integers [P].')
    if (bad := ids[~np.isfinite(points).all(axis=1)]).size:
        raise DataError(f"{path}: the skeleton of label {bad[0]} has a NaN or infinite point.")
    order = ids.argsort(kind="stable")
    distinct, starts = np.unique(ids[order], return_index=True)
    parts = np.split(place(points[order]).astype(np.float32), starts[1:])
    every = dict(zip(distinct.tolist(), parts, strict=False))
    if missing := [label for label in boxes if label not in every]:
        raise DataError(
            f"Label {missing[0]} of {labels.location} has no skeleton in {path} ({len(missing)} of "
            f"{len(boxes)} labels have none). Were the labels renumbered?"
        )
    skeletons = {label: every[label] for label in boxes}
    for label, box in boxes.items():
        swc.check_placement(skeletons[label], box, labels.shape, f"{path} (label {label})")
    return skeletons
