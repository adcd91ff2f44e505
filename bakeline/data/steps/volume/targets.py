"""Kernel steps that turn a volume's labels and skeletons into training targets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bakeline import kernels
from bakeline.data.core.kernel_step import KernelStep, Workspace
from bakeline.data.core.keys import VALID_MASK, all_valid
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.steps import checks
from bakeline.data.steps.volume.volume_pass import (
    WIDE_LABELS,
    anisotropy_of,
    point_spacings,
    shape_of,
)
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.skeletons.instance_mask import instance_mask
from bakeline.kernels.volumes import voxel_targets

_ISOTROPIC = (1.0, 1.0, 1.0)
_MOST_CLASSES = 4096
_KEYS = ("instance_labels", "skeleton_points", "skeleton_ids")


def _per_voxel(specs: Specs, channels: int, channels_first: bool) -> Spec:
    shape = shape_of(specs, "instance_labels", "X, Y, Z")
    return Spec([channels, *shape] if channels_first else [*shape, channels], is_target=True)


def _with_channel(volume: Array, channels_first: bool) -> Array:
    return volume[..., None, :, :, :] if channels_first else volume[..., None]


def _valid(work: Workspace) -> Array | None:
    if VALID_MASK not in work:
        return None
    if (
        work[VALID_MASK].dtype.itemsize > 1
        or work[VALID_MASK].shape != work["instance_labels"].shape
    ):
        raise DataError(f"{VALID_MASK} must be uint8, and have the shape of instance_labels.")
    return work.on_device(VALID_MASK)


def _sides(work: Workspace, given: tuple[float, ...]) -> np.ndarray:
    """[B, 3]: each example's anisotropy. A voxel size of zeros is unknown."""
    if given or "voxel_size" not in work:
        return np.array([given or _ISOTROPIC] * len(work.shapes("instance_labels")))
    sizes = work.stack_on_host("voxel_size")
    return anisotropy_of(np.where(sizes.any(axis=-1, keepdims=True), sizes, 1))


def _check_anisotropy(sides: tuple[float, ...]) -> None:
    if len(sides) not in (0, 3) or not all(0 < size < math.inf for size in sides):
        raise ConfigError(f"anisotropy is {list(sides)}; give three positive numbers, for X, Y, Z.")


class Target(KernelStep):
    deferrable = True
    needs_skeletons: ClassVar[bool] = False
    may_read: ClassVar[tuple[str, ...]] = ()  # keys that it uses where an example has them

    def reads(self, specs: Specs) -> Sequence[str]:
        needed = _KEYS if self.needs_skeletons else _KEYS[:1]
        return (*needed, *(key for key in self.may_read if key in specs))

    @property
    def wants_margin(self) -> bool:
        """Whether its values at a crop's faces depend on the labels just outside."""
        return False

    def specs(self, specs: Specs) -> Specs:
        if self.needs_skeletons and "instance_labels" in specs and "skeleton_points" not in specs:
            raise ConfigError(
                f'Step {self.name} needs the keys "skeleton_points", [P, 3], and "skeleton_ids", '
                "[P]. kernels.skeletonize(labels) finds each id's points."
            )
        result = super().specs(specs)
        for key, axes in zip(self.reads(specs), ("X, Y, Z", "P, 3", "P"), strict=False):
            if key in _KEYS:
                shape_of(specs, key, axes)
            if key in _KEYS[::2] and specs[key].dtype.kind not in "biu":
                raise ConfigError(f'"{key}" must be integers, but it is {specs[key]}.')
        return result

    def same_shape_keys(self, specs: Specs) -> Sequence[str]:
        return ("instance_labels",)


@dataclass(frozen=True)
class BakeSkeleton(Target):
    anisotropy: tuple[float, ...] = ()
    smoothing: str = "INSTANCE"
    channels_first: bool = False
    return_distance: bool = False
    missing_as_background: bool = False
    anisotropy_from_voxel_size: bool = False
    return_offsets: bool = False

    on_graph = needs_skeletons = True
    batch_only_fields = ("anisotropy_from_voxel_size", "return_offsets")
    may_read = ("voxel_size",)

    def __post_init__(self) -> None:
        _check_anisotropy(self.anisotropy)
        if self.anisotropy_from_voxel_size and self.anisotropy:
            raise ConfigError("Give either anisotropy or anisotropy_from_voxel_size.")
        if self.return_offsets and (self.missing_as_background or self.smoothing == "WINDOW"):
            raise ConfigError(
                "return_offsets needs a point of its own instance for each voxel. Leave out "
                "missing_as_background, and use the smoothing INSTANCE or NONE."
            )

    def reads(self, specs: Specs) -> Sequence[str]:
        return (*super().reads(specs), *["voxel_size"] * self.anisotropy_from_voxel_size)

    def same_value_keys(self) -> Sequence[str]:
        return () if self.anisotropy else ("voxel_size",)

    @property
    def wants_margin(self) -> bool:
        return self.smoothing == "INSTANCE"

    def writes(self, specs: Specs) -> Specs:
        written = {"baked_skeleton": _per_voxel(specs, 3, self.channels_first)}
        if self.return_offsets:
            written["skeleton_offsets"] = written["baked_skeleton"]
        if self.return_distance:
            written["skeleton_distance"] = _per_voxel(specs, 1, self.channels_first)
        return written

    def run(self, work: Workspace) -> Mapping[str, Array]:
        is_wide, sides = WIDE_LABELS in work and self.wants_margin, _sides(work, self.anisotropy)[0]
        points = work.on_host("skeleton_points")
        baked, distance = kernels.bake_points(
            work.on_device(WIDE_LABELS if is_wide else "instance_labels"),
            points + 1 if is_wide else points,
            work.on_host("skeleton_ids"),
            anisotropy=sides,
            smoothing=self.smoothing,
            channels_first=self.channels_first,
            with_distance=self.return_distance,
            missing_as_background=self.missing_as_background,
        )
        results = {"baked_skeleton": baked}
        if is_wide or self.return_offsets:
            results["baked_skeleton"], offsets = voxel_targets.finish_bake(
                work.on_device("instance_labels"),
                baked,
                channels_first=self.channels_first,
                with_offsets=self.return_offsets,
            )
            results |= {"skeleton_offsets": offsets} if self.return_offsets else {}
        if distance is not None:
            distance = distance[..., 1:-1, 1:-1, 1:-1].copy() if is_wide else distance
            results["skeleton_distance"] = _with_channel(distance, self.channels_first)
        return results


@dataclass(frozen=True)
class SkeletonToMask(Target):
    radius: int = 2
    flank_radius: int = 1
    channels_first: bool = False
    keep_apart: bool = True

    on_graph = needs_skeletons = True

    @property
    def wants_margin(self) -> bool:
        return self.keep_apart

    def writes(self, specs: Specs) -> Specs:
        return {"skeleton_mask": _per_voxel(specs, 1, self.channels_first)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        points, ids = work.on_host("skeleton_points"), work.on_host("skeleton_ids")
        radii = {"radius": self.radius, "flank_radius": self.flank_radius}
        shapes = work.shapes("instance_labels")
        if self.keep_apart:
            margin = int(WIDE_LABELS in work)
            arrays = work.on_device(WIDE_LABELS if margin else "instance_labels"), points, ids
            labels, points, ids = (array if work.batch_shape else array[None] for array in arrays)
            spacings = point_spacings(work, len(shapes))
            mask = instance_mask(labels, points, ids, spacings, margin=margin, **radii)
            mask = mask if work.batch_shape else mask[0]
        else:
            mask = kernels.points_to_mask(points, ids, shapes[0], device=work.device, **radii)
        return {"skeleton_mask": _with_channel(mask, self.channels_first)}


@dataclass(frozen=True)
class OneHotLabels(Target):
    num_classes: int = 0
    channels_first: bool = False

    may_read = (VALID_MASK,)

    def __post_init__(self) -> None:
        if not 2 <= self.num_classes <= _MOST_CLASSES:
            cure = f"give 2 to {_MOST_CLASSES}, with the background as one of them"
            raise checks.wrong(self, "num_classes", cure)

    def writes(self, specs: Specs) -> Specs:
        return {"one_hot_labels": _per_voxel(specs, self.num_classes, self.channels_first)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        labels, count = work.on_device("instance_labels"), self.num_classes
        return {
            "one_hot_labels": voxel_targets.one_hot(
                labels, _valid(work), count, self.channels_first
            )
        }


@dataclass(frozen=True)
class ForegroundMask(Target):
    channels_first: bool = False

    def writes(self, specs: Specs) -> Specs:
        return {"foreground_mask": _per_voxel(specs, 1, self.channels_first)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        """A voxel's affinity to itself."""
        labels, first = work.on_device("instance_labels"), self.channels_first
        mask, _ = voxel_targets.affinities(labels, None, [(0, 0, 0)], first, with_mask=False)
        return {"foreground_mask": mask}


@dataclass(frozen=True)
class BoundaryMask(Target):
    channels_first: bool = False

    may_read = (VALID_MASK,)

    def writes(self, specs: Specs) -> Specs:
        return {"boundary_mask": _per_voxel(specs, 1, self.channels_first)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        mask = voxel_targets.boundaries(work.on_device("instance_labels"), _valid(work))
        return {"boundary_mask": _with_channel(mask, self.channels_first)}


@dataclass(frozen=True)
class Affinities(Target):
    offsets: tuple[int, ...] = (-1, 0, 0, 0, -1, 0, 0, 0, -1)
    channels_first: bool = False

    may_read = (VALID_MASK,)

    def __post_init__(self) -> None:
        if len(self.offsets) % 3:
            raise checks.wrong(self, "offsets", "give three numbers for each neighbour: X, Y, Z")

    def writes(self, specs: Specs) -> Specs:
        spec = _per_voxel(specs, len(self.offsets) // 3, self.channels_first)
        return {"affinities": spec, "affinity_mask": spec.but(dtype=np.uint8)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        labels, offsets = work.on_device("instance_labels"), np.reshape(self.offsets, (-1, 3))
        both = voxel_targets.affinities(labels, _valid(work), offsets, self.channels_first)
        return dict(zip(("affinities", "affinity_mask"), both, strict=True))


@dataclass(frozen=True)
class BoundaryDistance(Target):
    anisotropy: tuple[float, ...] = ()
    max_distance: float = math.inf
    channels_first: bool = False
    use_valid_mask: bool = True

    may_read = ("voxel_size", VALID_MASK)

    def __post_init__(self) -> None:
        _check_anisotropy(self.anisotropy)
        if not self.max_distance > 0:
            raise checks.wrong(self, "max_distance", "give a number above 0")

    def writes(self, specs: Specs) -> Specs:
        return {"boundary_distance": _per_voxel(specs, 1, self.channels_first)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        labels, sides = work.on_device("instance_labels"), _sides(work, self.anisotropy)
        valid = _valid(work) if self.use_valid_mask else None
        distance = voxel_targets.boundary_distance(labels, sides, self.max_distance, valid)
        return {"boundary_distance": _with_channel(distance, self.channels_first)}


@dataclass(frozen=True)
class MarkValid(KernelStep):
    """Gives a valid mask to records that have none, so that the steps after it mark padding."""

    like: str  # the key of a volume

    deferrable = True

    def reads(self, specs: Specs) -> Sequence[str]:
        return (self.like,)

    def writes(self, specs: Specs) -> Specs:
        return {VALID_MASK: Spec(specs[self.like].shape[:3], np.uint8)}

    def run(self, work: Workspace) -> Mapping[str, Array]:
        return {VALID_MASK: all_valid((*work.batch_shape, *work.shapes(self.like)[0][:3]))}
