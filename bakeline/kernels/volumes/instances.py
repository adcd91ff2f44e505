"""Label volumes: their ids as exact integers, and where each instance lies.

Labels are arrays [X, Y, Z], or anything that is sliced like one. Scans hold one block at a time.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy  # which loads each submodule on first use
from tqdm import tqdm

from bakeline import parallel
from bakeline.errors import DataError

Box = tuple[slice, ...]  # Along X, Y and Z.

Result = TypeVar("Result")

_log = logging.getLogger(__name__)

CELL = 64  # voxels on a side
BLOCK = (256, 256, 64)  # whole cells, which a scan reads at once
MOST_THREADS = 8


class Pieces(NamedTuple):
    """The part of each instance in each cell."""

    ids: np.ndarray  # uint64 [N]
    boxes: np.ndarray  # int32 [N, 2, 3]: the first voxel, and one past the last

    def merged(self) -> dict[int, Box]:
        """Each instance's box, by rising id."""
        order = self.ids.argsort()
        ids, starts = np.unique(self.ids[order], return_index=True)
        lows = np.minimum.reduceat(self.boxes[order, 0], starts).tolist()
        highs = np.maximum.reduceat(self.boxes[order, 1], starts).tolist()
        return dict(zip(ids.tolist(), map(box_of, lows, highs), strict=True))


def box_of(low: Any, high: Any) -> Box:
    return tuple(slice(int(start), int(stop)) for start, stop in zip(low, high, strict=True))


def corners(box: Box) -> np.ndarray:
    return np.array([[side.start for side in box], [side.stop for side in box]])


def blocks(shape: Sequence[int], size: Sequence[int] = BLOCK) -> list[Box]:
    """Boxes that cover shape once. Those at the far edges may be smaller."""
    sides = [
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, size, strict=False)
    ]
    return list(itertools.product(*sides))


def grown(box: Box, margin: Any, shape: Sequence[int]) -> tuple[Box, Box]:
    """The box with a margin, as far as shape reaches, and where the box lies in that."""
    own = corners(box)
    low, high = np.maximum(own[0] - margin, 0), np.minimum(own[1] + margin, shape[:3])
    return box_of(low, high), box_of(*(own - low))


def scan(look: Callable[[Box], Result], shape: Sequence[int], title: str) -> Iterator[Result]:
    """Looks at each block, on several threads."""
    every = blocks(shape, BLOCK)
    done = parallel.ordered_map(look, every, min(parallel.cores(), MOST_THREADS, len(every)))
    return iter(tqdm(done, title, len(every), leave=False, disable=None, delay=1))


def ids_in(labels: np.ndarray) -> np.ndarray:
    """Returns the distinct values of labels, sorted, background included."""
    flat = labels.ravel(order="K")
    # Labels come in long runs, so keeping one value from each leaves little to sort.
    return np.unique(np.append(flat[:1], flat[1:][flat[1:] != flat[:-1]]))


def require_ids(labels: np.ndarray, location: str) -> None:
    """Raises unless all values are whole numbers from 0 to 2**64 - 1."""
    if labels.dtype.kind in "bu" or not labels.size:
        return
    if labels.dtype.kind == "f":
        ids = ids_in(labels)
        if (bad := ids[~np.isfinite(ids) | (ids != np.floor(ids))]).size:
            raise DataError(
                f"{location} has the label {bad[0]!s}, which is not a whole number. It may be an "
                "image or a probability map, or have been resized with interpolation: resize "
                "labels by nearest neighbour."
            )
        if int(ids[-1]) >= 2**64:
            raise DataError(f"{location} has the label {ids[-1]!s}, which exceeds 64 bits.")
    if (least := int(labels.min())) < 0:
        raise DataError(
            f"{location} has the negative label {least}. If it marks voxels to ignore, give it as "
            "--ignore_label. If ids overflowed, save them in an unsigned dtype."
        )


def warn_of_odd_ids(ids: np.ndarray, stored: np.dtype, location: str) -> None:
    """Takes the sorted ids of a volume's instances."""
    largest = int(ids[-1]) if len(ids) else 0
    if stored.kind == "f" and largest > 2 ** (np.finfo(stored).nmant + 1):
        _log.warning(
            f"{location} has ids up to {largest}, where {stored} skips some whole numbers. They "
            "are kept as stored, but instances may have merged when saved."
        )
    if largest in (2**16 - 1, 2**32 - 1) and len(ids) > 1 and ids[-2] < largest // 2:
        _log.warning(
            f"{location} has the label {largest}, far above its others. It is taken for an "
            "instance. If it marks voxels to ignore, give it as ignore_label."
        )


def pieces_of(labels: Any) -> Pieces:
    def look(block: Box) -> Pieces:
        values, ids, boxes = labels[block], [], []
        for cell in blocks(values.shape, (CELL,) * 3):
            present = ids_in(values[cell])
            if present.any():
                found = scipy.ndimage.find_objects(np.searchsorted(present, values[cell].T).T + 1)
                start = corners(block)[0] + corners(cell)[0]
                ids += [label for label in present.tolist() if label]
                boxes += [corners(box) + start for box in itertools.compress(found, present)]
        return Pieces(np.array(ids, np.uint64), np.array(boxes, np.int32).reshape(-1, 2, 3))

    return Pieces(*map(np.concatenate, zip(*scan(look, labels.shape, "Finding"), strict=True)))


def bounding_boxes(labels: Any) -> dict[int, Box]:
    """Returns the box of each instance, by rising id, however sparse."""
    return pieces_of(labels).merged()


def voxels_in(box: Box) -> int:
    return math.prod(side.stop - side.start for side in box)


def groups(table: np.ndarray) -> list[np.ndarray]:
    """The rising indices of each set of equal rows."""
    order = np.lexsort(table.T)
    changes = np.flatnonzero(np.diff(table[order], axis=0).any(axis=1)) + 1
    return np.split(order, changes) if len(order) else []


def kd_tree(voxels: np.ndarray) -> Any:
    """TensorFlow's threads, and those that they start, flush subnormal floats to zero.

    SciPy's balanced tree then splits a median of 0 for ever, which ends the process.
    """
    return scipy.spatial.KDTree(voxels, balanced_tree=False)


def values_at(labels: Any, voxels: np.ndarray) -> np.ndarray:
    """The labels of int voxels [N, 3], which lie inside."""
    values = np.zeros(len(voxels), labels.dtype)
    for rows in groups(voxels // CELL):
        low, high = voxels[rows].min(axis=0), voxels[rows].max(axis=0) + 1
        values[rows] = labels[box_of(low, high)][tuple((voxels[rows] - low).T)]
    return values
