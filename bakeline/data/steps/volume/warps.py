"""Steps that move a volume's voxels, labels and skeleton points together."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads each submodule on first use

from bakeline.data.core.keys import VALID_MASK
from bakeline.data.core.random_source import Random
from bakeline.data.core.specs import Specs, StaticShape
from bakeline.data.core.step import FilterStep
from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.data.steps import checks
from bakeline.data.steps.volume.volume_pass import GeometricStep, anisotropy_of
from bakeline.data.volumes import class_samples, skeletons
from bakeline.data.volumes.regions import CLASSES, INSTANCES
from bakeline.errors import DataError
from bakeline.kernels.checks import MAX_AXIS
from bakeline.kernels.runtime.arrays import Array, read_only
from bakeline.kernels.runtime.threads import cpu_inline, cpu_kernel, cpu_quick
from bakeline.kernels.volumes import affine, instances
from bakeline.kernels.volumes.tones import split_mix
from bakeline.kernels.volumes.warp import MAX_STRAIN
from bakeline.kernels.volumes.warps import Warps

_IDENTITY = np.eye(3)
_MOST_VOXELS = 2**31
_MOST_RESAMPLING, _MOST_GROWTH = 100, 512  # along one axis, and of the number of voxels
_WHOLE = "a volume_input_reader crops from whole volumes, and needs no tiles"
_PADDED = WarningKind(
    "crop(s) larger than their volume, and padded",
    f"Make the crop smaller, or mask the loss with valid_mask. If `convert` cut tiles, {_WHOLE}.",
    intended=True,
)
_NO_INSTANCE = WarningKind(
    "crop(s) from a volume with no instance for instance_probability to find",
    f"If `convert` cut tiles, {_WHOLE}.",
    intended=True,
)
_NO_CLASS = WarningKind(
    "crop(s) from a volume with only background, which class_probability cannot centre",
    "They lie anywhere in it.",
    intended=True,
)


@dataclass(frozen=True)
class RandomCropVolume(GeometricStep):
    shape: tuple[int, ...] = ()
    instance_probability: float = 0.0
    min_valid_fraction: float = 0.0
    class_probability: float = 0.0
    fill_value: float = 0.0
    reflect: bool = False

    exact = True
    on_graph = is_random = True
    batch_only_fields = ("min_valid_fraction", "class_probability", "fill_value", "reflect")
    value_fields = ("fill_value", "reflect")

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or not all(0 < size <= MAX_AXIS for size in self.shape):
            raise checks.wrong(self, "shape", f"give three sizes from 1 to {MAX_AXIS}, for X, Y, Z")
        if math.prod(self.shape) > _MOST_VOXELS:
            raise checks.wrong(self, "shape", f"give at most {_MOST_VOXELS:,} voxels in all")
        checks.fraction(self, "instance_probability", "class_probability", "min_valid_fraction")
        if self.class_probability and self.instance_probability:
            raise checks.wrong(self, "class_probability", "leave out instance_probability, or this")
        if not math.isfinite(self.fill_value) or (self.fill_value and self.reflect):
            raise checks.wrong(self, "fill_value", "give a finite number, and none with reflect")

    def specs(self, specs: Specs) -> Specs:
        dtype = specs["image"].dtype if "image" in specs else np.dtype(np.float32)
        if dtype.kind in "biu" and np.array(self.fill_value).astype(dtype) != self.fill_value:
            cure = f"the image is {dtype}, so give {self.name} one of its stored values"
            raise checks.wrong(self, "fill_value", cure)
        return super().specs(specs)

    @property
    def centres(self) -> str:
        """What it may be centred on, if anything."""
        return CLASSES if self.class_probability else INSTANCES * bool(self.instance_probability)

    def padded(self, warp: Warps) -> Warps:
        return (
            warp.padded(self.fill_value, self.reflect) if self.fill_value or self.reflect else warp
        )

    @property
    def also_reads(self) -> tuple[str, ...]:
        """In place of the labels, a reader gives points of a class, and their ids."""
        if self.class_probability:
            return ("instance_labels",)
        return ("skeleton_points", "skeleton_ids") if self.instance_probability else ()

    def is_centred(self, random: Random) -> np.ndarray:
        """The step's first draw."""
        return random.random() < self.instance_probability + self.class_probability

    def findings(self, warp: Warps, *values: Any) -> Iterable[tuple[int, Finding]]:
        for i in np.flatnonzero((warp.shapes < self.shape).any(axis=1)).tolist():
            shape = warp.shapes[i].tolist()
            share = math.prod(map(min, shape, self.shape)) / math.prod(self.shape)
            yield i, Finding(_PADDED, 1, hint=f" {shape} fills {share:.0%} of {list(self.shape)}.")
        if self.class_probability:
            yield from ((i, Finding(_NO_CLASS, 1)) for i, a in enumerate(values[-1]) if not a.any())
        elif values:
            found = _have_points(*map(read_only, values), warp.shapes, warp.moves)
            yield from ((i, Finding(_NO_INSTANCE, 1)) for i in (~found).nonzero()[0].tolist())

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return self.shape

    def extend(self, warp: Warps, random: Random, *values: Any) -> Warps:
        room, centred = (
            np.maximum(warp.shapes - self.shape, 0),
            random.only(self.is_centred(random)),
        )
        centres = _random_points(warp, centred, *values)
        anywhere = random.only(np.isnan(centres[:, 0]))
        around = np.minimum(
            np.maximum(np.floor(centres + 0.5) - np.array(self.shape) // 2, 0), room
        )
        corners = np.where(anywhere.active[:, None], anywhere.integers(room + 1), around)
        return self.padded(warp.crop(corners, self.shape))


@dataclass(frozen=True)
class LeastValid(FilterStep):
    """What a crop's min_valid_fraction means where it cannot be drawn again."""

    crop: RandomCropVolume

    reads = (VALID_MASK,)

    def keeps(self, example: Any) -> Any:
        counts = np.count_nonzero(example[VALID_MASK], axis=(-3, -2, -1))
        return counts >= self.crop.min_valid_fraction * math.prod(self.crop.shape)

    def __str__(self) -> str:
        return f"min_valid_fraction: {self.crop.min_valid_fraction:g}"


@cpu_inline
def _is_inside(points: Array, n: int, row: int, shapes: Array) -> bool:
    inside = True
    for axis in range(3):
        inside &= -0.5 <= points[n, row, axis] < shapes[n, axis] - 0.5
    return inside


@cpu_quick
def _have_points(points: Array, ids: Array, shapes: Array, anywhere: Array) -> Array:
    found = np.zeros(len(ids), np.bool_)
    for n in range(len(ids)):
        for row in range(ids.shape[1]):
            if ids[n, row] != 0 and (anywhere[n] or _is_inside(points, n, row, shapes)):
                found[n] = True
                break
    return found


def _random_points(warp: Warps, random: Random, *values: Any) -> np.ndarray:
    """[B, 3], or NaN. Takes points and ids, or labels. All ids in a frame are equally likely."""
    centres = np.zeros((len(warp), 3)) + math.nan
    if True not in random.active:
        return centres
    if len(values) == 1:
        wanted = zip(values[0], random.active, strict=True)
        values = stacked_points([_class_points(labels) if own else None for labels, own in wanted])
    points, ids = values
    if True in warp.moves:
        points = np.asarray(points, np.float32, order="C")
        points = warp.move_points(points, [ids.shape[1]] * len(warp))
    tables = read_only(points), read_only(ids), warp.shapes, random.active
    _choose_points(*tables, random.seeds().view(np.uint64), centres)
    return centres


def _class_points(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    table = skeletons.arrays_of(
        class_samples.sample(labels, instances.box_of((0, 0, 0), labels.shape))
    )
    return table["points"], table["ids"].repeat(table["counts"])


def stacked_points(tables: Sequence[tuple[np.ndarray, np.ndarray] | None]) -> tuple[Array, Array]:
    """Each example's points and ids, or None, as the two stacks that a crop reads."""
    width = max(len(table[1]) for table in tables if table)
    points, ids = np.zeros((len(tables), width, 3), "f4"), np.zeros((len(tables), width), np.uint64)
    for n, table in enumerate(tables):
        if table:
            points[n, : len(table[1])], ids[n, : len(table[1])] = table
    return points, ids


@cpu_kernel
def _choose_points(
    points: Array, ids: Array, shapes: Array, wanted: Array, seeds: Array, centres: Array
) -> None:
    """Of the instance in the frame whose hash is least, the point whose hash is least."""
    for n in range(len(ids)):
        chosen, least, of_instance = -1, (np.uint64(0), np.uint64(0)), np.uint64(0)
        for row in range(ids.shape[1] * wanted[n]):
            if row == 0 or ids[n, row] != ids[n, row - 1]:
                of_instance = split_mix(seeds[n], ids[n, row])
            if ids[n, row] == 0 or (chosen >= 0 and of_instance > least[0]):
                continue
            if _is_inside(points, n, row, shapes):
                hashes = (of_instance, split_mix(of_instance, row))
                if chosen < 0 or hashes < least:
                    chosen, least = row, hashes
        for axis in range(3 * (chosen >= 0)):
            centres[n, axis] = points[n, chosen, axis]


@dataclass(frozen=True)
class RandomFlipVolume(GeometricStep):
    axes: tuple[str, ...] = ("X", "Y", "Z")
    probability: float = 0.5

    exact = True
    on_graph = is_random = True

    def __post_init__(self) -> None:
        _check_axes(self)
        checks.fraction(self, "probability")

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        flips = np.zeros((len(warp), 3), bool)
        flips[:, [a in self.axes for a in "XYZ"]] = (
            random.fractions(len(self.axes)) < self.probability
        )
        return warp.flip(flips)


@dataclass(frozen=True)
class RandomAffineVolume(GeometricStep):
    max_rotation: float = 180.0
    min_scale: float = 0.85
    max_scale: float = 1.1
    max_shear: float = 7.0
    probability: float = 1.0

    also_reads = ("voxel_size",)
    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.within(self, 0, 180, "max_rotation")
        checks.positive_range(self, "min_scale", "max_scale")
        checks.within(self, 0, 80, "max_shear")
        checks.fraction(self, "probability")

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        sides = values[0][:, :2].astype(np.float64)
        if not (usable := ((sides > 0) & (sides < math.inf)).all(axis=1)).all():
            voxel_size = values[0][usable.argmin()].tolist()
            raise DataError(f"voxel_size is {voxel_size}; a rotation needs positive X and Y sizes.")
        random = random.chance(self.probability)
        angle = np.radians(random.uniform(-self.max_rotation, self.max_rotation))
        scale = random.uniform(self.min_scale, self.max_scale)
        shear = np.tan(np.radians(random.uniform(-self.max_shear, self.max_shear)))
        cos, sin, aspect = scale * np.cos(angle), scale * np.sin(angle), sides[:, 1] / sides[:, 0]
        # Rotation times shear times scale, taken from physical lengths to voxels.
        linear = affine.of(len(warp))[..., :3]
        linear[:, 0, 0], linear[:, 0, 1] = cos, (cos * shear - sin) * aspect
        linear[:, 1, 0], linear[:, 1, 1] = sin / aspect, sin * shear + cos
        return _transformed(warp, linear, random)


@dataclass(frozen=True)
class RandomElasticVolume(GeometricStep):
    spacing: tuple[float, ...] = (64.0, 64.0, 16.0)
    max_displacement: tuple[float, ...] = (8.0, 8.0, 0.0)
    probability: float = 1.0

    on_graph = is_random = True

    def __post_init__(self) -> None:
        if len(self.spacing) != 3 or not all(1 <= step <= MAX_AXIS for step in self.spacing):
            raise checks.wrong(self, "spacing", f"give three from 1 to {MAX_AXIS}, for X, Y, Z")
        reaches = self.max_displacement
        if len(reaches) != 3 or not all(reach >= 0 for reach in reaches):
            raise checks.wrong(self, "max_displacement", "give three of 0 or more, for X, Y, Z")
        strain = sum(reach / step for reach, step in zip(reaches, self.spacing, strict=True))
        if strain >= MAX_STRAIN:
            raise checks.wrong(
                self,
                "max_displacement",
                f"divided by spacing these add up to {strain:g}, so the volume could fold over "
                f"itself. Lower them or widen spacing, until the sum is below {MAX_STRAIN}",
            )
        checks.fraction(self, "probability")

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        if True not in (random := random.chance(self.probability)).active:
            return warp
        sizes = np.ceil(np.maximum(warp.shapes - 1, 0) / self.spacing).astype(np.int64) + 1
        sizes *= random.active[:, None]
        fractions = random.fractions(3 * sizes.prod(axis=1).max()).reshape(len(warp), -1, 3)
        return warp.displace((2 * fractions - 1) * self.max_displacement, sizes, self.spacing)


@dataclass(frozen=True)
class ResampleVolume(GeometricStep):
    voxel_size: tuple[float, ...] = ()
    antialias: bool = True

    also_reads = ("voxel_size",)
    value_fields = ("antialias",)
    changes_shape = True

    def __post_init__(self) -> None:
        if len(self.voxel_size) != 3 or not all(0 < side < math.inf for side in self.voxel_size):
            raise checks.wrong(self, "voxel_size", "give three positive numbers, for X, Y, Z")

    @property
    def new_voxel_size(self) -> tuple[float, ...]:
        return self.voxel_size

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return (None,) * 3

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        """The volumes' first corners coincide, and every new voxel's centre lies in the old one."""
        anisotropy_of(values[0])
        steps = np.array(self.voxel_size, np.float32) / values[0].astype(float)
        growths = 1 / steps.prod(axis=1)
        is_far = ((steps < 1 / _MOST_RESAMPLING) | (steps > _MOST_RESAMPLING)).any(axis=1)
        if True in (wrong := is_far | (growths > _MOST_GROWTH)):
            growth, sizes = growths[wrong.argmax()], (values[0][wrong.argmax()], self.voxel_size)
            old, new = (" x ".join(map("{:g}".format, size)) for size in sizes)
            raise DataError(
                f"resample_volume would take voxels of {old} to {new}, which makes {growth:.3g} "
                "times as many. Give both in one unit. Metadata is read as microns, so a "
                "millimetre (1 mm) is 1000."
            )
        if self.antialias:  # as skimage.transform.resize does
            warp = warp.blurred(np.maximum(steps - 1, 0) / 2)
        shapes = np.maximum(np.ceil(warp.shapes / steps - 0.501), 1).astype(np.int64)
        return warp.remap(affine.scaling(len(warp), steps, (steps - 1) / 2), shapes)


@dataclass(frozen=True)
class RandomQuarterTurnsVolume(GeometricStep):
    axes: tuple[str, ...] = ("Z",)

    exact = changes_shape = True
    also_reads = ("voxel_size",)
    is_random = True

    def __post_init__(self) -> None:
        _check_axes(self)

    def _planes(self) -> list[tuple[int, int]]:
        return [((axis + 1) % 3, (axis + 2) % 3) for axis in map("XYZ".index, self.axes)]

    def static_shape(self, shape: StaticShape) -> StaticShape:
        sizes = list(shape)
        for a, b in self._planes():
            sizes[a] = sizes[b] = sizes[a] if sizes[a] == sizes[b] else None
        return tuple(sizes)

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        sides = anisotropy_of(values[0])
        for a, b in self._planes():
            differ = abs(sides[:, a] - sides[:, b]) > 0.01 * sides[:, [a, b]].max(axis=1)
            if True in (differ := differ & random.active):
                raise DataError(
                    f"voxel_size is {values[0][differ.argmax()].tolist()}, so swapping {'XYZ'[a]} "
                    f"and {'XYZ'[b]} would distort it. Put resample_volume first, or use "
                    "random_rotation_volume."
                )
            swapped, turns = np.arange(3), random.integers([4])
            swapped[[a, b]] = b, a
            for done in range(turns.max()):
                axes = np.where(turns > done, swapped, np.arange(3))
                shapes = np.take_along_axis(warp.shapes, axes, 1)
                warp = warp.remap(affine.of(len(warp), _IDENTITY[axes]), shapes)
                warp = warp.flip((turns > done) & (np.arange(3) == a))
        return warp


@dataclass(frozen=True)
class RandomRotationVolume(GeometricStep):
    axis: tuple[float, ...] = ()
    max_rotation: float = 180.0
    probability: float = 1.0
    min_scale: float = 1.0
    max_scale: float = 1.0

    also_reads = ("voxel_size",)
    is_random = True

    def __post_init__(self) -> None:
        if self.axis and not (len(self.axis) == 3 and 0 < math.hypot(*self.axis) < math.inf):
            raise checks.wrong(self, "axis", "give a direction along X, Y, Z, such as [1, 0, 0]")
        checks.scale_range(self, "min_scale", "max_scale")
        checks.within(self, 0, 180, "max_rotation")
        checks.fraction(self, "probability")

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        sides, random = anisotropy_of(values[0]), random.chance(self.probability)
        angle = np.radians(random.uniform(-self.max_rotation, self.max_rotation))
        height, turn = random.uniform(-1, 1), random.uniform(0, 2 * math.pi)  # even over a sphere
        radius = np.sqrt(1 - height**2)
        axes = (
            np.array([self.axis])
            if self.axis
            else np.c_[radius * np.cos(turn), radius * np.sin(turn), height]
        )
        vectors = axes * (angle / np.sqrt((axes**2).sum(axis=1)))[:, None]
        scale = random.uniform(self.min_scale, self.max_scale)[:, None, None]
        linear = scale * scipy.spatial.transform.Rotation.from_rotvec(vectors).as_matrix()
        return _transformed(warp, linear * sides[:, None] / sides[..., None], random)


def _transformed(warp: Warps, linear: np.ndarray, random: Random) -> Warps:
    return warp.transform(np.where(random.active[:, None, None], linear, _IDENTITY))


def _check_axes(step: Any) -> None:
    if len(set(step.axes) & set("XYZ")) != len(step.axes):
        raise checks.wrong(step, "axes", "name each of X, Y and Z at most once")
