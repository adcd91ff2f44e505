"""Skeletons as callers hold them, {label: points [N, 3]}, and their packed form."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels.checks import Spacing, bad_point_error, check_spacing
from bakeline.kernels.runtime.arrays import Array, adopt, gpu_of, module_of, move
from bakeline.kernels.runtime.devices import Gpu, choose_gpu, import_cupy, use_gpu
from bakeline.kernels.skeletons import tree

Skeletons = Mapping[int, Array]

NO_SKELETONS = -1
"""The key with which SKOOTS marks a volume that has no skeletons."""


@dataclass(frozen=True, eq=False)
class PackedSkeletons:
    """Skeletons that are ready to search; pack_skeletons makes them. Threads may share them."""

    anisotropy: Spacing
    batched: bool  # Whether they came as a list of dicts.
    blank: tuple[bool, ...]  # For each sample, whether it has the key NO_SKELETONS.
    point_count: int
    trees: Array = field(repr=False)  # From tree.pack, on the device that they were packed for.


class Gathered(NamedTuple):
    """The skeletons of one dict, end to end."""

    points: Array  # float32 [P, 3]
    labels: list[int]
    counts: list[int]

    def label_array(self) -> np.ndarray:
        """Returns int64, or uint64 if a label needs it."""
        try:
            return np.array(self.labels, np.int64)
        except OverflowError:
            return np.array([label % 2**64 for label in self.labels], np.uint64)

    def bad_point_error(self) -> DataError:
        return bad_point_error(move(self.points, None), self.label_array().repeat(self.counts))


def pack_skeletons(
    skeletons: Skeletons | Sequence[Skeletons], anisotropy: Sequence[float], device: object = None
) -> PackedSkeletons:
    """Builds the search trees once, for skeletons that are baked or drawn many times.

    Args:
        skeletons: {label: points [N, 3]} in voxel units, or a list of them for a batch.
        anisotropy: The voxel's size along X, Y and Z.
        device: Where to keep the result: "cpu", "cuda" or "cuda:N". By default, with the points.
    """
    gpu = choose_gpu(device, gpu_of(adopt(first_points(skeletons))))
    packed = pack(skeletons, check_spacing(anisotropy), gpu)
    if gpu is not None:
        with use_gpu(gpu):  # Other streams may read the upload next.
            import_cupy().cuda.get_current_stream().synchronize()
    return packed


def pack(skeletons: Skeletons | Sequence[Skeletons], spacing: Spacing, gpu: Gpu) -> PackedSkeletons:
    """Packs on the host, and uploads on the current stream without waiting."""
    samples = _samples(skeletons)
    gathered = [gather(sample, None) for sample in samples]
    whole = gathered[0] if len(gathered) == 1 else _joined(gathered)
    runs = np.empty((len(whole.labels), 3), np.int64)
    runs[:, 0], runs[:, 2] = whole.label_array().view(np.int64), whole.counts
    runs[:, 1] = np.arange(len(gathered)).repeat([len(one.labels) for one in gathered])
    if (trees := tree.pack(whole.points, runs, spacing, gpu)) is None:
        raise whole.bad_point_error()
    return PackedSkeletons(
        anisotropy=spacing,
        batched=not isinstance(skeletons, Mapping),
        blank=tuple(NO_SKELETONS in sample for sample in samples),
        point_count=len(whole.points),
        trees=trees,
    )


def _joined(gathered: Sequence[Gathered]) -> Gathered:
    return Gathered(
        np.concatenate([np.empty((0, 3), np.float32), *(one.points for one in gathered)]),
        [label for one in gathered for label in one.labels],
        [count for one in gathered for count in one.counts],
    )


def gather(skeletons: Skeletons, gpu: Gpu) -> Gathered:
    """Joins a dict's points on gpu, with one copy between devices. Label 0 is left out."""
    if NO_SKELETONS in skeletons:
        skeletons = {}
    elif 0 in skeletons:
        skeletons = {label: points for label, points in skeletons.items() if label != 0}
    labels = _labels(skeletons)
    arrays = list(map(adopt, skeletons.values()))
    if not arrays:
        return Gathered(move(np.empty((0, 3), np.float32), gpu), [], [])

    # A dict may hold thousands of skeletons, so each is looked at only if joining them fails.
    try:
        with use_gpu(gpu_of(arrays[0])):
            points = module_of(arrays[0]).concatenate(arrays).astype(np.float32, copy=False)
    except (TypeError, ValueError):
        points = None
    if points is None or points.shape[1:] != (3,):
        arrays = [_host_points(label, one) for label, one in zip(labels, arrays, strict=True)]
        points = np.concatenate(arrays)
    return Gathered(move(points, gpu), labels, list(map(len, arrays)))


def first_points(skeletons: Skeletons | Sequence[Skeletons]) -> Any:
    """Returns the first skeleton, which decides the kind and the device of them all."""
    every = (points for sample in _samples(skeletons) for points in sample.values())
    return next(every, np.empty((0, 3), np.float32))


def _samples(skeletons: Any) -> Sequence[Skeletons]:
    if isinstance(skeletons, Mapping):
        return [skeletons]
    if isinstance(skeletons, list | tuple) and all(isinstance(s, Mapping) for s in skeletons):
        return skeletons
    raise DataError(
        f"skeletons is a {type(skeletons).__name__}; give a dict from each label to its points "
        "[N, 3], or a list of such dicts for a batch."
    )


def _labels(skeletons: Skeletons) -> list[int]:
    try:
        labels = list(map(operator.index, skeletons))
    except TypeError:
        labels = [_whole_label(key) for key in skeletons]
    for label in (min(labels, default=0), max(labels, default=0)):
        if not -(2**63) <= label < 2**64:
            raise DataError(f"skeletons has the key {label}, but a label must fit in 64 bits.")
    return labels


def _whole_label(key: Any) -> int:
    try:
        if key == int(key):
            return int(key)
    except (TypeError, ValueError, OverflowError):
        pass
    raise DataError(
        f"skeletons has the key {key!r}, but keys must be whole numbers. Keys read from JSON are "
        "strings; convert them with int()."
    )


def _host_points(label: int, points: Array) -> np.ndarray:
    if points.size == 0:
        return np.empty((0, 3), np.float32)
    if points.shape[1:] != (3,) or points.dtype.kind not in "iuf":
        raise DataError(
            f"The skeleton of label {label} is {points.dtype} of shape {points.shape}; it must be "
            "numbers of shape [N, 3]. Transpose [3, N], and give 2D points a Z of 0."
        )
    return move(points, None).astype(np.float32)
