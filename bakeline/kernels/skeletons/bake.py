"""Baking: each voxel of an instance gets the coordinates of its skeleton's nearest point.

It packs the skeletons into trees (tree.py), searches those (search.py), and turns point indices
into coordinates (fill.py). Both devices do the same float32 operations in the same order, without
fused multiply-adds, so their results are equal.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import checks
from bakeline.kernels.runtime.arrays import Array, adopt, give_back, gpu_of, module_of, move
from bakeline.kernels.runtime.devices import choose_gpu, use_gpu
from bakeline.kernels.runtime.driver import Flag
from bakeline.kernels.skeletons import tree
from bakeline.kernels.skeletons.fill import fill, parse_smoothing
from bakeline.kernels.skeletons.packing import PackedSkeletons, Skeletons, pack
from bakeline.kernels.skeletons.search import BatchShape, find_nearest

_ISOTROPIC = (1, 1, 1)


class Baked(NamedTuple):
    """The result of bake_points. A batch has a leading axis on both arrays."""

    baked: Array  # float32 [X, Y, Z, 3] or [3, X, Y, Z]
    distance: Array | None  # float32 [X, Y, Z]: to the nearest point, before any smoothing


def bake_skeleton(
    masks: Array,
    skeletons: Skeletons | Sequence[Skeletons] | PackedSkeletons,
    anisotropy: Sequence[float] = _ISOTROPIC,
    average: bool = True,
    device: object = None,
    return_distance: bool = False,
    *,
    smoothing: str | None = None,
) -> Array | tuple[Array, Array]:
    """Gives each voxel the nearest point of its own instance's skeleton. Background gets 0.

    The search is exact, and the first of tied points wins. Points may lie outside the volume.

    Points in physical units cannot be told from points outside a crop, so divide them by the voxel
    size first. Points may lie within 1e9, and an axis may have 2^24 voxels. The search needs 4
    bytes of scratch memory for each voxel.

    Distances weigh squared offsets by the squared anisotropy, as SKOOTS does on the CPU. On the
    GPU, SKOOTS does not square the anisotropy, and mixes the axes of tied points.

    Args:
        masks: Labels [X, Y, Z] or [1, X, Y, Z], or [B, X, Y, Z] for a batch. 0 is background.
        skeletons: {label: points [N, 3]} in voxel units, a list of B of them, or the result of
            pack_skeletons. A dict with the key -1 has no skeletons, and gives zeros.
        anisotropy: The voxel's size along X, Y and Z. Packed skeletons bring their own.
        average: Whether to smooth as SKOOTS does, which is "WINDOW".
        device: Where to work: "cpu", "cuda" or "cuda:N". By default, where masks is.
        return_distance: Whether to return each voxel's distance from its point too.
        smoothing: "NONE", "WINDOW" or "INSTANCE". Overrides average.

    Returns:
        float32 [3, X, Y, Z], or that and the distance [1, X, Y, Z], with a leading B for a
        batch. They are arrays of the same library, on the same device, as masks.

    Raises:
        DataError: If a label has no skeleton, or an array has a wrong shape or value.
    """
    if smoothing is None:
        smoothing = "WINDOW" if average else "NONE"
    mode = parse_smoothing(smoothing)
    labels = adopt(masks)
    gpu = choose_gpu(device, gpu_of(labels))
    if not isinstance(skeletons, PackedSkeletons):
        skeletons = pack(skeletons, checks.check_spacing(anisotropy), gpu)
    elif anisotropy is not _ISOTROPIC and checks.check_spacing(anisotropy) != skeletons.anisotropy:
        raise ConfigError(
            f"anisotropy is {anisotropy!r}, but the skeletons were packed for "
            f"{skeletons.anisotropy}. Leave it out, or pack them again."
        )

    with use_gpu(gpu):
        blank, batched = skeletons.blank, skeletons.batched
        labels, shape = _checked(move(labels, gpu), len(blank), batched, "masks")
        trees = move(skeletons.trees, gpu)
        unmatched = None if all(blank) else Flag(gpu)
        nearest, distance = find_nearest(
            labels, shape, trees, unmatched, with_distance=return_distance
        )
        baked = give_back(fill(nearest, trees, mode, channels_first=True, batched=batched), masks)
        if unmatched and unmatched.take():
            _require_skeletons(labels, nearest, blank)

    if distance is None:
        return baked
    return baked, give_back(distance[:, None] if batched else distance, masks)


def bake_points(
    labels: Array,
    points: np.ndarray,
    ids: np.ndarray,
    *,
    anisotropy: Sequence[float] = _ISOTROPIC,
    smoothing: str = "INSTANCE",
    channels_first: bool = False,
    with_distance: bool = False,
    missing_as_background: bool = False,
) -> Baked:
    """Bakes skeletons that come as a table of points, as they do in a pipeline's examples.

    Args:
        labels: [X, Y, Z] or [B, X, Y, Z]. NumPy runs on the CPU; CuPy on the current stream.
        points: NumPy [P, 3] or [B, P, 3], in voxel units.
        ids: NumPy [P] or [B, P]: each point's label, in any order. 0 is padding.
        anisotropy: The voxel's size along X, Y and Z.
        smoothing: "NONE", "WINDOW" or "INSTANCE".
        channels_first: Whether to write [3, X, Y, Z] in place of [X, Y, Z, 3].
        with_distance: Whether to compute Baked.distance.
        missing_as_background: Whether a label without points gets zeros in place of a DataError.
            The call then does not wait for the GPU.
    """
    mode = parse_smoothing(smoothing)
    spacing = checks.check_spacing(anisotropy)
    points, ids = checks.check_point_table(points, ids)
    batched = ids.ndim == 2
    batch = len(ids) if batched else 1
    labels = adopt(labels)
    gpu = gpu_of(labels)

    with use_gpu(gpu):
        labels, shape = _checked(move(labels, gpu), batch, batched, "labels")
        trees = tree.pack(points.reshape(-1, 3), tree.runs_of(ids, batch), spacing, gpu)
        if trees is None:
            raise checks.bad_point_error(points, ids)
        unmatched = None if missing_as_background else Flag(gpu)
        nearest, distance = find_nearest(
            labels, shape, trees, unmatched, with_distance=with_distance
        )
        baked = fill(nearest, trees, mode, channels_first=channels_first, batched=batched)
        if unmatched and unmatched.take():
            _require_skeletons(labels, nearest, blank=(False,) * batch)

    return Baked(baked, distance if batched or distance is None else distance[0])


def _checked(labels: Array, batch: int, batched: bool, name: str) -> tuple[Array, BatchShape]:
    """Returns labels as integers, and their shape as a batch."""
    shape = labels.shape
    if len(shape) == 3 and not batched:
        shape = (1, *shape)
    if len(shape) != 4 or shape[0] != batch:
        wanted = f"[{batch}, X, Y, Z]" if batched else "[X, Y, Z] or [1, X, Y, Z]"
        raise DataError(
            f"{name} has shape {labels.shape}, but skeletons for {batch} volume(s) need {wanted}. "
            "A 2D image is [X, Y, 1], and a batch has one set of skeletons for each volume."
        )
    if max(shape) > checks.MAX_AXIS:
        checks.check_shape(shape[1:])
    return checks.integer_labels(labels, name), shape


def _require_skeletons(labels: Array, nearest: Array, blank: Sequence[bool]) -> None:
    """Raises if a label has no skeleton, except in the samples that are marked as blank."""
    labels = labels.reshape(nearest.shape)
    for sample in (sample for sample, is_blank in enumerate(blank) if not is_blank):
        lost = labels[sample][(nearest[sample] == tree.NOTHING) & (labels[sample] != 0)]
        if lost.size:
            first, *others = module_of(lost).unique(lost).tolist()
            where = f" in volume {sample} of the batch" if len(labels) > 1 else ""
            more = f" ({len(others)} more have none, starting with {others[:5]})" if others else ""
            raise DataError(
                f"There is no skeleton for label {first}{where}{more}. The labels were probably "
                "edited or renumbered after skeletonising, or the skeletoniser dropped small "
                "objects. Give every label at least one point, or make it background."
            )
