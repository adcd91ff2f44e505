"""Neighbouring volume augmentations as one kernel step, which samples the voxels once.

The steps touch no voxels. A geometric one extends the Warps, an intensity one draws a Tone, and the
pass hands both to a kernel.
"""

import abc
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.kernel_step import KernelStep, Workspace
from bakeline.data.core.random_source import Random
from bakeline.data.core.specs import STRING, Spec, Specs, StaticShape
from bakeline.data.core.step import Numbered, Step
from bakeline.data.core.value_ranges import Range
from bakeline.data.core.warning_log import Finding
from bakeline.data.steps.image_step import changed
from bakeline.errors import ConfigError, DataError
from bakeline.kernels import Tone
from bakeline.kernels.runtime.arrays import Array, module_of
from bakeline.kernels.volumes import affine, resample, tones, volume_filters
from bakeline.kernels.volumes.warps import Warps

Shapes = Sequence[tuple[int, ...]]

MOVED_KEYS = ("image", "instance_labels", "skeleton_points")

# Users see none of these. The second lets a crop's edge get the whole volume's targets. The third
# is float32 [3]: how far apart the warps may have put neighbouring skeleton points, by axis.
HIDDEN_KEYS = WARP, WIDE_LABELS, POINT_SPACING = tuple(
    f"bakeline/{name}" for name in ("warp", "wide_labels", "point_spacing")
)

_POINTS = "skeleton_points"
_ELASTIC_STRETCH = 1.5  # which a displacement field seldom exceeds
_FOLLOWERS = [key for key in keys.of_kind(keys.KINDS, *keys.PER_PIXEL_KINDS) if key != "image"]


def follows(key: str, rank: int | None) -> bool:
    """Whether a key, such as `mask`, takes the nearest voxel's value as the labels do."""
    return key in _FOLLOWERS and rank in (3, 4)


def visible(specs: Specs) -> Specs:
    return {key: spec for key, spec in specs.items() if key not in HIDDEN_KEYS}


class VolumeStep(KernelStep):
    """A step that can share a pass. Alone, it is a pass of its own."""

    exact = False  # whether it only copies voxels
    deferrable = True

    @property
    def also_reads(self) -> tuple[str, ...]:
        return ()

    def reads(self, specs: Specs) -> Sequence[str]:
        return VolumePass.of(self).reads(specs)

    def writes(self, specs: Specs) -> Specs:
        return VolumePass.of(self).writes(specs)

    def specs(self, specs: Specs) -> Specs:
        if "image" not in (result := visible(super().specs(specs))):
            return result
        values, sampled = self.ranges_after(specs["image"])
        by = self.name if isinstance(self, IntensityStep) else specs["image"].changed_by
        return changed(result, "image", range=values, sampled=sampled, changed_by=by)

    def ranges_after(self, image: Spec) -> tuple[Range | None, Range | None]:
        """The result's `range` and `sampled`."""
        return image.range if self.exact else scaled_range(image), image.sampled

    def same_shape_keys(self, specs: Specs) -> Sequence[str]:
        return VolumePass.of(self).same_shape_keys(specs)

    def run(self, work: Workspace) -> Mapping[str, Array]:
        return VolumePass.of(self).run(work)


class GeometricStep(VolumeStep):
    changes_shape: ClassVar[bool] = False  # whether volumes of one shape may get several
    value_fields: ClassVar[tuple[str, ...]] = ()  # the settings that move no voxel
    moves_pixels = True

    @abc.abstractmethod
    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        """Returns the batch's warp, followed by this step where random is active.

        values are the stacks of also_reads, before warp. Labels come as a list.
        """

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return shape

    @property
    def new_voxel_size(self) -> tuple[float, ...]:
        return ()

    def findings(self, warp: Warps, *values: np.ndarray) -> Iterable[tuple[int, Finding]]:
        """What a user should know of extending this warp, each after its example's index."""
        return ()


class IntensityStep(VolumeStep):
    @property
    def mixes_voxels(self) -> bool:
        """Whether one voxel's value changes others, so that a NaN would spread."""
        return isinstance(self, ImageFilter)

    def check_channels(self, channels: int) -> None:
        """Raises ConfigError if the settings do not suit such an image."""


class ToneStep(IntensityStep):
    @abc.abstractmethod
    def draw(self, random: Random, *values: np.ndarray) -> Tone | None:
        """Returns the change to make to the batch, if any."""


class ImageFilter(IntensityStep):
    @abc.abstractmethod
    def filter(self, images: Array, random: Random, *values: np.ndarray) -> Array:
        """Takes float32 [B, X, Y, Z, C], which it may change."""


@dataclass(frozen=True)
class Drawn(GeometricStep):
    """Stands for the geometric steps that a reader drew before it read their voxels."""

    shape: StaticShape
    title: str
    exact: bool = True
    with_margin: bool = False  # whether the pass also writes WIDE_LABELS

    also_reads = (WARP,)
    changes_shape = True

    @property
    def name(self) -> str:
        return self.title

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return self.shape

    def extend(self, warp: Warps, random: Random, *values: np.ndarray) -> Warps:
        return Warps.joined(values[0].tolist())


@dataclass(frozen=True)
class VolumePass(KernelStep):
    """Geometric steps, and then intensity steps."""

    geometry: tuple[GeometricStep, ...]
    intensity: tuple[IntensityStep, ...]

    deferrable = True

    @classmethod
    def of(cls, *steps: VolumeStep) -> "VolumePass":
        return cls(
            tuple(step for step in steps if isinstance(step, GeometricStep)),
            tuple(step for step in steps if isinstance(step, IntensityStep)),
        )

    @property
    def name(self) -> str:
        return " + ".join(step.name for step in (*self.geometry, *self.intensity))

    @property
    def _exact(self) -> bool:
        return not self.intensity and all(step.exact for step in self.geometry)

    @functools.cached_property
    def _mixes_voxels(self) -> bool:
        interpolates = not all(step.exact for step in self.geometry)
        return interpolates or any(step.mixes_voxels for step in self.intensity)

    @property
    def _crops(self) -> bool:
        return None not in static_shape(self.geometry, (None,) * 3)

    @property
    def _voxel_size(self) -> tuple[float, ...]:
        return next(
            (step.new_voxel_size for step in self.geometry[::-1] if step.new_voxel_size), ()
        )

    @property
    def _with_margin(self) -> bool:
        return any(isinstance(step, Drawn) and step.with_margin for step in self.geometry)

    @functools.cached_property
    def takes_batches(self) -> bool:
        return self._crops or not any(step.changes_shape for step in self.geometry)

    def reads(self, specs: Specs) -> Sequence[str]:
        more = [key for step in (*self.geometry, *self.intensity) for key in step.also_reads]
        volumes = self._volumes(specs)
        needed = ["image"] * bool(self.intensity or not volumes)
        return [*needed, *volumes, *[_POINTS] * (_POINTS in specs), *more]

    def same_shape_keys(self, specs: Specs) -> Sequence[str]:
        """A crop brings volumes of any sizes to one, but not their channels."""
        crops = self._crops
        return [k for k in self._volumes(specs) if not (crops and None not in specs[k].shape[3:])]

    def _volumes(self, specs: Specs) -> list[str]:
        followers = [key for key in specs if self.geometry and follows(key, specs[key].rank)]
        return list(dict.fromkeys([*_leaders(specs), *followers]))

    def _moved_spec(self, key: str, spec: Spec) -> Spec:
        """A size that varied is not declared static: batches might lose their padding stage."""
        shape = static_shape(self.geometry, old := spec.shape[:3])
        if key != keys.VALID_MASK:
            shape = tuple(was and size for was, size in zip(old, shape, strict=True))
        return Spec([*shape, *spec.shape[3:]], spec.dtype)

    def writes(self, specs: Specs) -> Specs:
        if self.geometry and (stale := [key for key in specs if specs[key].is_target]):
            raise ConfigError(
                f'Step {self.geometry[0].name} would move the voxels away from "{stale[0]}". '
                "Put it before bake_skeleton and the other steps that make targets."
            )
        written = {key: self._moved_spec(key, specs[key]) for key in self._volumes(specs)}
        leaders = _leaders(specs)
        axes = {key: "X, Y, Z, C" if key == "image" else "X, Y, Z" for key in leaders}
        shapes = [shape_of(specs, key, axes[key]) for key in leaders] or [(None,) * 3]
        for key, own in zip(leaders, shapes, strict=False):
            shape = *static_shape(self.geometry, shapes[0][:3]), *own[3:]
            is_kept = self._exact or key != "image"
            written[key] = Spec(shape, specs[key].dtype if is_kept else np.float32)
        for change in self.intensity if shapes[0][3:] != (None,) else ():
            change.check_channels(shapes[0][3] or 0)
        if _POINTS in specs:
            shape_of(specs, _POINTS, "P, 3")
            written[_POINTS] = Spec(specs[_POINTS].shape, np.float32)
        if _POINTS in specs and self.geometry:
            written[POINT_SPACING] = Spec([3], np.float32)
        if self._voxel_size:
            written["voxel_size"] = Spec([3], np.float32)
        if self._with_margin:
            written[WIDE_LABELS] = Spec([None] * 3, specs[leaders[-1]].dtype)
        return written

    def run(self, work: Workspace) -> Mapping[str, Array]:
        present = [key for key in _FOLLOWERS if self.geometry and key in work]
        followers = [key for key in present if follows(key, len(work.shapes(key)[0]))]
        volumes = list(dict.fromkeys([*_leaders(work), *followers]))
        labels = next((key for key in volumes if len(work.shapes(key)[0]) == 3), None)
        shapes = [shape[:3] for shape in work.shapes(labels or volumes[0])]
        for key in volumes:
            _require_voxels(key, work, shapes, labels or volumes[0])
        warp, stacks = self._warp(work, sizes := np.array(shapes)), {}
        if _POINTS in work:
            stacks[_POINTS] = _moved_points(work, warp)
        if _POINTS in work and self.geometry:
            stacks[POINT_SPACING] = _moved_spacings(work, warp)
        if self._voxel_size:
            stacks["voxel_size"] = np.array([self._voxel_size] * len(warp), np.float32)
        if self._with_margin and labels:
            regions, wide = widened(warp).narrowed(sizes)
            parts = work.parts_on_device(labels, regions)
            stacks[WIDE_LABELS] = resample.resample_nearest_batch(parts, wide)

        regions, warp = warp.narrowed(sizes)
        if "image" in volumes and not self._exact:
            paired = labels if labels in _leaders(work) else None
            images = work.parts_on_device("image", regions)
            ids = _parts(work, paired, regions) if paired else None
            stacks["image"], moved = self._with_intensities(work, images, ids, warp)
            stacks |= {paired: moved} if paired else {}
        for key in (key for key in volumes if key not in stacks):
            stacks[key] = _nearest(key, _parts(work, key, regions), warp)
        return stacks if work.batch_shape else {key: stack[0] for key, stack in stacks.items()}

    def _warp(self, work: Workspace, shapes: np.ndarray) -> Warps:
        warp, voxel_size = Warps.identity(shapes), tuple[float, ...]()
        for member, step in enumerate(self.geometry):
            values = [_values(work, key, voxel_size, np.float32) for key in step.also_reads]
            for example, finding in step.findings(warp, *values):
                work.warn(example, finding)
            warp = step.extend(warp, work.draws(member), *values)
            voxel_size = step.new_voxel_size or voxel_size
        return warp

    def _with_intensities(
        self, work: Workspace, images: Sequence[Array], ids: Sequence[Array] | None, warp: Warps
    ) -> list[Array]:
        """The tones before the first filter are applied as the voxels are sampled."""
        dtype, filters = work["image"].dtype, []
        runs = [[Tone(gain=1 / np.iinfo(dtype).max)] if dtype.kind in "iu" else []]
        for member, change in enumerate(self.intensity, len(self.geometry)):
            values = [_values(work, key, self._voxel_size, np.float64) for key in change.also_reads]
            if isinstance(change, ImageFilter):
                filters.append((change, work.draws(member), values))
                runs.append([])
            elif isinstance(change, ToneStep) and (
                tone := change.draw(work.draws(member), *values)
            ):
                runs[-1].append(tone)
        image, labels = resample.resample_batch(images, ids, warp, runs[0])
        for (change, random, values), later in zip(filters, runs[1:], strict=True):
            image = change.filter(image, random, *values)
            tones.change(image, later)
        if dtype.kind == "f" and self._mixes_voxels and not volume_filters.are_finite(image):
            raise DataError(
                "The image has NaN or infinite values, which would spread. Replace them, as a "
                "volume's replace_nan does."
            )
        return [image, labels]


def shape_of(specs: Specs, key: str, axes: str) -> StaticShape:
    """Raises ConfigError, unless the key has these axes."""
    unknown = (None,) * len(axes.split(","))
    wanted = [int(axis) if axis.isdigit() else None for axis in axes.split(", ")]
    if not specs[key].fits(wanted) or specs[key].dtype == STRING:
        raise ConfigError(f'"{key}" must be numbers of the shape [{axes}], but it is {specs[key]}.')
    return specs[key].shape or unknown


def scaled_range(image: Spec) -> Range | None:
    """That of the image as a step sees it, which has brought integers to 0-1."""
    if image.dtype.kind not in "iu":
        return image.range
    return Range(0, 1, "the scaling of integer volumes", loose=image.dtype != np.uint8)


def static_shape(steps: Iterable[GeometricStep], shape: StaticShape) -> StaticShape:
    for step in steps:
        shape = step.static_shape(shape)
    return shape


def anisotropy_of(voxel_sizes: np.ndarray) -> np.ndarray:
    """[B, 3]: each voxel's sides, in units of its shortest."""
    sides = voxel_sizes.astype(np.float64)
    usable = ((sides > 0) & (sides < np.inf)).reshape(len(sides), -1).all(axis=1)
    if sides.shape[1:] != (3,) or not usable.all():
        wrong = sides[usable.argmin()].tolist()
        raise DataError(f"voxel_size is {wrong}; this needs three positive sizes.")
    return sides / sides.min(axis=1, keepdims=True)


def widened(warp: Warps, margin: int = 1) -> Warps:
    return warp.crop(-margin, warp.shapes + 2 * margin)


def _values(work: Workspace, key: str, new_voxel_size: tuple[float, ...], dtype: Any) -> Any:
    """What a step gets for one of its also_reads."""
    if key == "voxel_size" and new_voxel_size:
        return np.array([new_voxel_size] * math.prod(work.batch_shape), dtype)
    if key == "skeleton_ids":
        for points, ids in zip(work.shapes(_POINTS), work.shapes(key), strict=True):
            if points != (*ids, 3):
                raise DataError(f"{_POINTS} is {list(points)}, but there are {math.prod(ids)} ids.")
    return work.rows_on_host(key) if key == "instance_labels" else work.stack_on_host(key)


def _leaders(example: Any) -> list[str]:
    """The image and the labels, which one kernel samples. The valid mask may stand for labels."""
    labels = "instance_labels" if "instance_labels" in example else keys.VALID_MASK
    return [key for key in ("image", labels) if key in example]


def _require_voxels(key: str, work: Workspace, shapes: Shapes, like: str) -> None:
    dtype = work[key].dtype
    for own, shape in zip(work.shapes(key), shapes, strict=True):
        if own[:3] != shape or 0 in own[3:] or dtype.kind not in "biuf":
            raise DataError(
                f'"{key}" is {dtype} {list(own)}, but {like} is {list(shape)}. '
                "To move together, both need real numbers for the same voxels."
            )


def _moved_points(work: Workspace, warp: Warps) -> np.ndarray:
    shapes = work.shapes("skeleton_points")
    if wrong := [shape for shape in shapes if shape[1:] != (3,)]:
        raise DataError(f"skeleton_points has shape {wrong[0]}; it must be [P, 3].")
    points = np.asarray(work.stack_on_host(_POINTS), np.float32, order="C")
    return warp.move_points(points, [shape[0] for shape in shapes])


def point_spacings(work: Workspace, count: int) -> np.ndarray:
    """[count, 3]. The points of a stored skeleton lie at most one voxel apart along any axis."""
    return work.stack_on_host(POINT_SPACING) if POINT_SPACING in work else np.ones((count, 3))


def _moved_spacings(work: Workspace, warp: Warps) -> np.ndarray:
    forward = abs(affine.invert(warp.matrices)[..., :3])
    spacings = point_spacings(work, len(warp)) * np.where(warp.ends, _ELASTIC_STRETCH, 1)[:, None]
    return (forward @ spacings[..., None])[..., 0].astype(np.float32)


def _parts(work: Workspace, key: str, regions: Sequence[tuple[slice, ...]]) -> list[Array]:
    """A mask from `keys.all_valid` travels as one row."""
    if key == keys.VALID_MASK and work.batch_shape and all(map(_is_all_valid, work[key].rows)):
        shapes = [(x.stop - x.start, y.stop - y.start, z.stop - z.start) for x, y, z in regions]
        largest = tuple(map(max, zip(*shapes, strict=True)))
        row = work.upload(np.ones(1 + largest[2], np.uint8))
        ones = module_of(row).broadcast_to(row[:-1], largest)
        return [ones[:x, :y, :z] for x, y, z in shapes]
    return work.parts_on_device(key, regions)


def _is_all_valid(mask: Array) -> bool:
    is_constant = isinstance(mask, np.ndarray) and mask.ndim == 3 and not any(mask.strides)
    return is_constant and mask.dtype == np.uint8 and mask[:1, :1, :1].tobytes() == b"\1"


def _nearest(key: str, volumes: Sequence[Array], warp: Warps) -> Array:
    """Outside the record it is 0, in a label map the ignore label, and in the image its padding."""
    if key == "image":
        return resample.resample_nearest_batch(volumes, warp, warp.padding)
    dtype = volumes[0].dtype
    if keys.KINDS.get(key) is not keys.Kind.LABEL_MAP or dtype.kind == "b":
        return resample.resample_nearest_batch(volumes, warp)
    ignored = np.uint8(keys.IGNORE_LABEL).astype(dtype)
    shifted = [volume - ignored for volume in volumes]  # integers wrap both ways
    return resample.resample_nearest_batch(shifted, warp) + ignored


def share_a_pass(first: Step, second: Step) -> bool:
    """Of neighbours.

    A geometric step after an intensity step starts a new pass. Moving it ahead would change which
    voxels a mean is taken over, and whether padding is brightened and noise is blurred.
    """
    are_out_of_order = isinstance(first, IntensityStep) and isinstance(second, GeometricStep)
    return isinstance(first, VolumeStep) and isinstance(second, VolumeStep) and not are_out_of_order


def fold(steps: Iterable[Numbered]) -> list[Numbered]:
    """Joins neighbouring volume steps into passes, each with the draw id of its first."""
    runs: list[list[Any]] = []
    for each in steps:
        if runs and share_a_pass(runs[-1][-1].step, each.step):
            runs[-1].append(each)
        else:
            runs.append([each])
    return [
        Numbered(run[0].draw_id, VolumePass.of(*(step for _, step in run)))
        if isinstance(run[0].step, VolumeStep)
        else run[0]
        for run in runs
    ]
