"""Checks that a volume's skeletons belong to its labels."""

from collections.abc import Iterator, Mapping

import numpy as np

from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.kernels.volumes.instances import bounding_boxes
from bakeline.tools.checking.findings import Advice

_NO_SKELETON = "label(s) without a skeleton"
_GIVE_POINTS = "Were the labels renumbered? Give each a point, or make it background."
_UNITS = "Store points as x, y, z in voxels. `bakeline convert` takes --skeleton_units=physical."
_PHYSICAL = WarningKind("volume(s) with skeletons in physical units", _UNITS)
_FAR_FROM_OBJECT = WarningKind(
    "skeleton(s) far from their object, perhaps in physical units", _UNITS
)
_ALL_OUTSIDE = Advice(
    "volume(s) with every skeleton point outside, perhaps in physical units",
    f"That is right only for a tile that holds just the edges of objects. {_UNITS}",
)

_SLACK = 2  # voxels by which a traced skeleton may miss its object's box


def inspect(volume: Mapping[str, np.ndarray], *, required: bool) -> tuple[int, list[Finding]]:
    """Returns the number of instances, and findings. required: whether a step needs skeletons."""
    labels, ids = volume["instance_labels"], volume["skeleton_ids"]
    boxes = bounding_boxes(labels)
    traced = set(ids.tolist())
    missing = [label for label in boxes if label not in traced]
    kind = (WarningKind if required else Advice)(_NO_SKELETON, _GIVE_POINTS)
    findings = [Finding(kind, len(missing), missing)]

    present = np.isin(ids, np.array(list(boxes), ids.dtype))
    if present.any():
        findings += _misplaced(volume, volume["skeleton_points"][present], ids[present], boxes)
    return len(boxes), findings


def _misplaced(
    volume: Mapping[str, np.ndarray],
    points: np.ndarray,
    ids: np.ndarray,
    boxes: Mapping[int, tuple[slice, ...]],
) -> Iterator[Finding]:
    """A tile keeps the whole skeleton of an object that it cuts, so points may lie outside."""
    labels, origin, voxel_size = volume["instance_labels"], volume["origin"], volume["voxel_size"]
    inside, hits = _count_hits(labels, points, ids)
    with np.errstate(all="ignore"):
        _, scaled_hits = _count_hits(labels, (points + origin) / voxel_size - origin, ids)
    if scaled_hits > 2 * hits and 2 * scaled_hits > len(ids):
        yield Finding(_PHYSICAL, 1, [f"voxel size {voxel_size.astype(float).round(6).tolist()}"])
    elif labels_missed := list(_far_from_object(labels.shape, points, ids, boxes)):
        yield Finding(
            _FAR_FROM_OBJECT, len(labels_missed), [f"label {label}" for label in labels_missed]
        )
    elif not inside and not origin.any():
        yield Finding(_ALL_OUTSIDE, 1)


def _count_hits(labels: np.ndarray, points: np.ndarray, ids: np.ndarray) -> tuple[int, int]:
    """How many points lie in the volume, and how many on their own label."""
    voxels = np.round(points)
    inside = ((voxels >= 0) & (voxels < labels.shape)).all(axis=1)
    found = labels[tuple(voxels[inside].astype(np.int64).T)]
    return int(inside.sum()), int((found == ids[inside]).sum())


def _far_from_object(
    shape: tuple[int, ...],
    points: np.ndarray,
    ids: np.ndarray,
    boxes: Mapping[int, tuple[slice, ...]],
) -> Iterator[int]:
    """The labels that no face of the volume cuts, and that have no point within their box."""
    order = np.argsort(ids, kind="stable")
    distinct, starts = np.unique(ids[order], return_index=True)
    for label, own in zip(distinct.tolist(), np.split(points[order], starts[1:]), strict=True):
        low, high = np.array([(side.start, side.stop) for side in boxes[label]]).T
        is_whole = (((low > 0) & (high < shape)) | np.equal(shape, 1)).all()
        if is_whole and not ((own >= low - _SLACK) & (own < high + _SLACK)).all(axis=1).any():
            yield label
