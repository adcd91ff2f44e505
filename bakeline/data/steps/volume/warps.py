"""Steps that move a volume's voxels, labels and skeleton points together."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.kernel_step import Random
from bakeline.data.core.keys import VALID_MASK
from bakeline.data.core.specs import Specs, StaticShape
from bakeline.data.core.step import FilterStep
from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.data.steps import checks
from bakeline.data.steps.volume.volume_pass import GeometricStep, anisotropy_of
from bakeline.data.volumes import class_samples, skeletons
from bakeline.data.volumes.regions import CLASSES, INSTANCES
from bakeline.errors import DataError
from bakeline.kernels import Warp
from bakeline.kernels.checks import MAX_AXIS
from bakeline.kernels.runtime.arrays import Array, read_only
from bakeline.kernels.runtime.threads import cpu_quick
from bakeline.kernels.volumes import affine, instances
from bakeline.kernels.volumes.tones import split_mix
from bakeline.kernels.volumes.warp import MAX_STRAIN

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

    def padded(self, warp: Warp) -> Warp:
        is_plain = not (self.fill_value or self.reflect)
        return warp if is_plain else warp.sampled(fill=self.fill_value, mirrors=self.reflect)

    @property
    def also_reads(self) -> tuple[str, ...]:
        """In place of the labels, a reader gives points of a class, and their ids."""
        if self.class_probability:
            return ("instance_labels",)
        return ("skeleton_points", "skeleton_ids") if self.instance_probability else ()

    def is_centred(self, random: Random) -> bool:
        """The step's first draw."""
        return random.random() < self.instance_probability + self.class_probability

    def findings(self, warp: Warp, *values: np.ndarray) -> Iterable[Finding]:
        if any(old < new for old, new in zip(warp.shape, self.shape, strict=True)):
            share = math.prod(map(min, warp.shape, self.shape)) / math.prod(self.shape)
            hint = f" {list(warp.shape)} fills {share:.0%} of {list(self.shape)}."
            yield Finding(_PADDED, 1, hint=hint)
        if self.class_probability:
            yield from [] if values[-1].any() else [Finding(_NO_CLASS, 1)]
        elif values and not _has_point(*_checked(*values), None if warp.moves else warp.shape):
            yield Finding(_NO_INSTANCE, 1)

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return self.shape

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        room = [max(old - new, 0) for old, new in zip(warp.shape, self.shape, strict=True)]
        if self.is_centred(random) and (centre := _random_point(warp, random, *values)):
            corner = [
                min(max(math.floor(middle + 0.5) - size // 2, 0), most)
                for middle, size, most in zip(centre, self.shape, room, strict=True)
            ]
        else:
            corner = [int(random.integers(most + 1)) for most in room]
        return self.padded(warp.crop(corner, self.shape))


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


def _checked(points: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if points.shape != (ids.size, 3):
        raise DataError(f"skeleton_points is {list(points.shape)}, but there are {ids.size} ids.")
    return read_only(points), read_only(ids)


@cpu_quick
def _has_point(points: Array, ids: Array, shape: tuple[int, int, int] | None) -> bool:
    for row in range(len(ids)):
        inside = ids[row] != 0
        if shape is not None:
            for axis in range(3):
                inside &= -0.5 <= points[row, axis] < shape[axis] - 0.5
        if inside:
            return True
    return False


def _random_point(warp: Warp, random: Random, *values: np.ndarray) -> list[float] | None:
    """Takes points and their ids, or labels. All ids in the frame are equally likely."""
    if len(values) == 1:
        whole = instances.box_of((0, 0, 0), values[0].shape)
        table = skeletons.arrays_of(class_samples.sample(values[0], whole))
        values = table["points"], table["ids"].repeat(table["counts"])
    points, ids = values
    if warp.moves:
        points = warp.move_points(points)
    seed = np.uint64(random.integers(2**63))
    row = _choose_row(*_checked(points, ids), warp.shape, seed)
    return None if row < 0 else points[row].tolist()


@cpu_quick
def _choose_row(points: Array, ids: Array, shape: tuple[int, int, int], seed: np.uint64) -> int:
    """Of the instance in the frame whose hash is least, the point whose hash is least; or -1."""
    chosen, least = -1, (np.uint64(0), np.uint64(0))
    of_instance = np.uint64(0)
    for row in range(len(ids)):
        if row == 0 or ids[row] != ids[row - 1]:
            of_instance = split_mix(seed, ids[row])
        if ids[row] == 0 or (chosen >= 0 and of_instance > least[0]):
            continue
        inside = True
        for axis in range(3):
            inside &= -0.5 <= points[row, axis] < shape[axis] - 0.5
        if inside:
            hashes = (of_instance, split_mix(of_instance, row))
            if chosen < 0 or hashes < least:
                chosen, least = row, hashes
    return chosen


@dataclass(frozen=True)
class RandomFlipVolume(GeometricStep):
    axes: tuple[str, ...] = ("X", "Y", "Z")
    probability: float = 0.5

    exact = True
    on_graph = is_random = True

    def __post_init__(self) -> None:
        _check_axes(self)
        checks.fraction(self, "probability")

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        return warp.flip([a in self.axes and random.random() < self.probability for a in "XYZ"])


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

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        width, height, _ = voxel_size = values[0].tolist()
        if not (0 < width < math.inf and 0 < height < math.inf):
            raise DataError(f"voxel_size is {voxel_size}; a rotation needs positive X and Y sizes.")
        if random.random() >= self.probability:
            return warp
        angle = math.radians(random.uniform(-self.max_rotation, self.max_rotation))
        scale = random.uniform(self.min_scale, self.max_scale)
        shear = math.tan(math.radians(random.uniform(-self.max_shear, self.max_shear)))
        cos, sin, aspect = scale * math.cos(angle), scale * math.sin(angle), height / width
        # Rotation times shear times scale, taken from physical lengths to voxels.
        new_x = (cos, (cos * shear - sin) * aspect, 0.0)
        new_y = (sin / aspect, sin * shear + cos, 0.0)
        return warp.transform([new_x, new_y, (0.0, 0.0, 1.0)])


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

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        if random.random() >= self.probability:
            return warp
        sides = zip(warp.shape, self.spacing, strict=True)
        counts = [math.ceil(max(size - 1, 0) / step) + 1 for size, step in sides]
        nodes = random.uniform(-1, 1, (*counts, 3)) * self.max_displacement
        return warp.displace(nodes, self.spacing)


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

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        """The volumes' first corners coincide, and every new voxel's centre lies in the old one."""
        anisotropy_of(values[0])
        steps = (np.array(self.voxel_size, np.float32) / values[0].astype(float)).tolist()
        growth = 1 / math.prod(steps)
        is_near = all(1 / _MOST_RESAMPLING <= step <= _MOST_RESAMPLING for step in steps)
        if growth > _MOST_GROWTH or not is_near:
            old, new = (" x ".join(map("{:g}".format, s)) for s in (values[0], self.voxel_size))
            raise DataError(
                f"resample_volume would take voxels of {old} to {new}, which makes {growth:.3g} "
                "times as many. Give both in one unit. Metadata is read as microns, so a "
                "millimetre (1 mm) is 1000."
            )
        if self.antialias and max(steps) > 1:  # as skimage.transform.resize does
            warp = warp.blurred([max(step - 1, 0) / 2 for step in steps])
        shape = [max(math.ceil(n / s - 0.501), 1) for n, s in zip(warp.shape, steps, strict=True)]
        return warp.remap(affine.scaling(steps, [(step - 1) / 2 for step in steps]), shape)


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

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        sides = anisotropy_of(values[0])
        for a, b in self._planes():
            if not math.isclose(sides[a], sides[b], rel_tol=0.01):
                raise DataError(
                    f"voxel_size is {values[0].tolist()}, so swapping {'XYZ'[a]} and {'XYZ'[b]} "
                    "would distort it. Put resample_volume first, or use random_rotation_volume."
                )
            for _ in range(int(random.integers(4))):
                back: Any = [list(row) for row in affine.shift((0, 0, 0))]
                back[a], back[b], shape = back[b], back[a], list(warp.shape)
                shape[a], shape[b] = shape[b], shape[a]
                warp = warp.remap(back, shape).flip([axis == a for axis in range(3)])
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

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        sides = np.array(anisotropy_of(values[0]))
        if random.random() >= self.probability:
            return warp
        angle = math.radians(random.uniform(-self.max_rotation, self.max_rotation))
        height, turn = random.uniform(-1, 1), random.uniform(0, 2 * math.pi)  # even over a sphere
        radius = math.sqrt(1 - height**2)
        axis = self.axis or (radius * math.cos(turn), radius * math.sin(turn), height)
        from scipy.spatial.transform import Rotation  # which is slow to import

        rotation = Rotation.from_rotvec(np.multiply(axis, angle / math.hypot(*axis))).as_matrix()
        scale = random.uniform(self.min_scale, self.max_scale)
        return warp.transform(scale * rotation * sides / sides[:, None])


def _check_axes(step: Any) -> None:
    if len(set(step.axes) & set("XYZ")) != len(step.axes):
        raise checks.wrong(step, "axes", "name each of X, Y and Z at most once")
