"""Skeletonises instances by thinning (Lee, Kashyap and Chu, 1994), through scikit-image.

Thinning works on the voxel grid, whatever the voxel size. Small holes are filled first.
"""

import collections
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads each submodule on first use
from tqdm import tqdm

from bakeline import parallel
from bakeline.errors import DataError
from bakeline.kernels import checks
from bakeline.kernels.runtime.arrays import Array, adopt, move
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box, box_of, corners, voxels_in

_LOG = logging.getLogger("bakeline")

_TOUCHING = np.ones((3, 3, 3), bool)
_CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)
_IN_SLICE = _CROSS[..., None] & [False, True, False]
_SMALL_SIDE = 128  # Instances up to this size are read together with their neighbours.
_MOST_VOXELS = 2**26  # in work at once. An instance with a larger box is thinned in parts.
_PART_SIDE, _PART_MARGIN = 320, 40
_SMALL_HOLE = 0.05  # of the piece, or of its part in the slice
_PINHOLE = 4  # voxels

_HOLLOW = "enclose a large cavity, so their skeletons are shells. Fill those that are mistakes"
_SPLIT = (
    "lie in several pieces, each with a skeleton of its own, and will be predicted as several. "
    "Unless the volume's edge cuts them, look for stray voxels and skipped slices"
)
_FILLED = "have small holes, which were filled for thinning. The labels are unchanged"


class _Job(NamedTuple):
    read: Box
    boxes: Mapping[int, Box]  # of the instances to thin, inside read
    keep: Box | None = None  # for a part of one instance


def skeletonize(labels: Array) -> dict[int, np.ndarray]:
    """Returns {id: float32 [N, 3]} for labels [X, Y, Z], as `bake_skeleton` takes it.

    Each instance is thinned by itself, on the CPU, and each of its pieces gets a point. 0 is
    background.
    """
    ids = move(checks.integer_labels(adopt(labels), "labels"), None)
    if ids.ndim != 3:
        raise DataError(f"labels has shape {ids.shape}; it must be [X, Y, Z].")
    return skeletonize_instances(ids)


def skeletonize_instances(
    labels: Any, boxes: Mapping[int, Box] | None = None, *, location: str = "the labels"
) -> dict[int, np.ndarray]:
    """Returns {id: float32 [N, 3]}, voxels of each instance of labels [X, Y, Z].

    Every connected piece of every instance gets at least one point. Instances are thinned one
    by one, since those that touch would otherwise share a skeleton.
    """
    boxes = instances.bounding_boxes(labels) if boxes is None else boxes
    flawed: dict[str, set[int]] = {flaw: set() for flaw in (_HOLLOW, _SPLIT, _FILLED)}
    exits = collections.defaultdict(list)  # where a part's skeleton runs on into another part

    def run(job: _Job) -> dict[int, np.ndarray]:
        values, done = labels[job.read], {}
        for label, box in job.boxes.items():
            own = values[box_of(*(corners(box) - corners(job.read)[0]))]
            points, flaws = _skeleton_of_pieces(own == own.dtype.type(label))
            points = points + corners(box)[0]
            if job.keep:
                low, high = corners(job.keep)
                beyond = np.maximum(low - points, points - high + 1).max(axis=1)
                exits[label].append((tuple(low), points[beyond == 1], points[beyond < 1]))
                points, flaws = points[beyond < 1], set()
            done[label] = points.astype(np.float32)
            for flaw in flaws:
                flawed[flaw].add(label)
        return done

    jobs, parts = list(_jobs(boxes, labels.shape)), collections.defaultdict(list)
    threads = min(parallel.cores(), instances.MOST_THREADS)
    results = parallel.ordered_map(
        run, jobs, threads, weight=lambda job: voxels_in(job.read), ahead=_MOST_VOXELS
    )
    total = sum(len(job.boxes) for job in jobs)
    with tqdm(None, "Skeletonising", total, leave=False, disable=None) as bar:
        for done in results:
            bar.update(len(done))
            for label, points in done.items():
                parts[label].append(points)
    for label, own in exits.items():
        seams = _seams([part[1:] for part in sorted(own, key=lambda part: part[0])])
        is_own = instances.values_at(labels, seams) == labels.dtype.type(label)
        parts[label].append(seams[is_own].astype(np.float32))
    for flaw, ids in flawed.items():
        if ids:
            level = logging.INFO if flaw == _FILLED else logging.WARNING
            _LOG.log(level, f"{len(ids)} instance(s) of {location}, such as {min(ids)}, {flaw}.")
    return {label: np.concatenate(parts[label]) for label in boxes}


def _seams(parts: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Straight lines from where each part's skeleton leaves it to the other parts' skeletons."""
    lines, points = [np.zeros((0, 3), int)], np.concatenate([own for _, own in parts])
    owners = np.repeat(np.arange(len(parts)), [len(own) for _, own in parts])
    for index, (leaving, _) in enumerate(parts):
        if len(leaving):
            low, high = leaving.min(axis=0) - _PART_MARGIN, leaving.max(axis=0) + _PART_MARGIN
            near = points[(owners != index) & ((low <= points) & (points <= high)).all(axis=1)]
            gaps, rows = instances.kd_tree(near).query(leaving, p=np.inf)
            for i in np.flatnonzero(gaps < _PART_MARGIN):
                line = np.linspace(leaving[i], near[rows[i]], int(gaps[i]), endpoint=False)
                lines.append(np.rint(line).astype(int))
    return np.unique(np.concatenate(lines), axis=0)


def _jobs(boxes: Mapping[int, Box], shape: tuple[int, ...]) -> Iterator[_Job]:
    near: dict[tuple[int, ...], dict[int, Box]] = collections.defaultdict(dict)
    for label, box in boxes.items():
        low, high = corners(box)
        if max(high - low) <= _SMALL_SIDE:
            near[tuple(low // _SMALL_SIDE)][label] = box
        elif voxels_in(box) <= _MOST_VOXELS:
            yield _Job(box, {label: box})
        else:
            for part in instances.blocks((high - low).tolist(), (_PART_SIDE,) * 3):
                keep = box_of(*(corners(part) + low))
                read, _ = instances.grown(keep, _PART_MARGIN, shape)
                yield _Job(read, {label: read}, keep)
    for group in near.values():
        ends = np.array(list(map(corners, group.values())))
        yield _Job(box_of(ends[:, 0].min(axis=0), ends[:, 1].max(axis=0)), group)


def _skeleton_of_pieces(mask: np.ndarray) -> tuple[np.ndarray, set[str]]:
    """The points, and the instance's flaws."""
    pieces, count = scipy.ndimage.label(mask, _TOUCHING)
    every, flaws = [np.zeros((0, 3), int)], {_SPLIT} if count > 1 else set()
    for number, box in enumerate(scipy.ndimage.find_objects(pieces), start=1):
        piece = pieces[box] == number
        filled, is_hollow = _without_small_holes(piece)
        points = _skeleton(filled)
        flaws |= {_HOLLOW} if is_hollow else set()
        if not np.array_equal(filled, piece):
            flaws.add(_FILLED)
            points = _moved_onto(piece, points)
        every.append(points + corners(box)[0])
    return np.concatenate(every), flaws


def _without_small_holes(piece: np.ndarray) -> tuple[np.ndarray, bool]:
    """Thinning keeps a shell round each cavity, and a loop round each tunnel.

    Also returns whether a cavity is left.
    """
    gaps, sizes = _gaps(piece, _IN_SLICE)
    areas = np.zeros(len(sizes))
    areas[gaps] = np.count_nonzero(piece, axis=(0, 1))  # of each gap's slice
    piece = piece | (sizes <= np.maximum(_SMALL_HOLE * areas, _PINHOLE))[gaps]
    gaps, sizes = _gaps(piece, None)
    is_small = sizes <= _SMALL_HOLE * np.count_nonzero(piece)
    return piece | is_small[gaps], bool((~is_small & np.isfinite(sizes)).any())


def _gaps(piece: np.ndarray, structure: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Numbers what is not of the piece, and gives each number's size. What is open is infinite."""
    gaps, _ = scipy.ndimage.label(np.pad(~piece, 1, constant_values=True), structure)
    sizes = np.bincount(gaps.ravel()).astype(float)
    sizes[0] = sizes[gaps[0, 0]] = np.inf
    return gaps[1:-1, 1:-1, 1:-1], sizes


def _moved_onto(piece: np.ndarray, points: np.ndarray) -> np.ndarray:
    """A point in a filled hole goes to the nearest voxel of the piece."""
    if piece[tuple(points.T)].all():
        return points
    nearest = scipy.ndimage.distance_transform_edt(
        ~piece, return_distances=False, return_indices=True
    )
    return np.unique(nearest[(slice(None), *points.T)].T, axis=0)


def _skeleton(piece: np.ndarray) -> np.ndarray:
    if piece.size == 1:
        return np.zeros((1, 3), int)
    for method in (_thinned, _thinned_at_odd_width):
        points = method(piece)
        if len(points):
            return points
    depth = scipy.ndimage.distance_transform_edt(np.pad(piece, 1))[1:-1, 1:-1, 1:-1]
    return np.array([np.unravel_index(depth.argmax(), depth.shape)])


def _thinned(piece: np.ndarray) -> np.ndarray:
    # It is slow to import. This form waits for another thread's import, whereas the package's
    # attribute `morphology` can be a half-made module.
    from skimage.morphology import skeletonize as thin

    return np.argwhere(thin(np.ascontiguousarray(piece), method="lee"))


def _thinned_at_odd_width(piece: np.ndarray) -> np.ndarray:
    """Thinning can erase a shape of even width, such as a 4 x 4 bar, for lack of a middle.

    On the grid of voxel centres, faces, edges and corners, a width w becomes 2w + 1.
    """
    fine = np.zeros([2 * size + 1 for size in piece.shape], bool)
    fine[1::2, 1::2, 1::2] = piece
    points = _thinned(scipy.ndimage.maximum_filter(fine, size=3))
    points = np.unique(np.maximum(points - 1, 0) // 2, axis=0)
    return points[piece[tuple(points.T)]]
