"""Neighbouring volume augmentations as one kernel step, which samples the voxels once.

The steps touch no voxels. A geometric one extends a Warp, an intensity one draws a Tone, and the
pass hands both to a kernel.
"""

import abc
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.kernel_step import KernelStep, Random, Workspace
from bakeline.data.core.specs import STRING, Spec, Specs, StaticShape
from bakeline.data.core.step import Numbered, Step
from bakeline.data.core.value_ranges import Range
from bakeline.data.core.warning_log import Finding
from bakeline.data.steps.image_step import changed
from bakeline.errors import ConfigError, DataError
from bakeline.kernels import Tone, Warp
from bakeline.kernels.runtime.arrays import Array, module_of
from bakeline.kernels.volumes import affine, resample, tones, volume_filters
from bakeline.kernels.volumes.warp import move_all_points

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
    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        """Returns warp, followed by this step. values are those of also_reads, before warp."""

    def static_shape(self, shape: StaticShape) -> StaticShape:
        return shape

    @property
    def new_voxel_size(self) -> tuple[float, ...]:
        return ()

    def findings(self, warp: Warp, *values: np.ndarray) -> Iterable[Finding]:
        """What a user should know of extending this warp."""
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
        """Returns the change to make, if any."""


class ImageFilter(IntensityStep):
    @abc.abstractmethod
    def filter(
        self, images: Array, randoms: Sequence[Random], *values: Sequence[np.ndarray]
    ) -> Array:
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

    def extend(self, warp: Warp, random: Random, *values: np.ndarray) -> Warp:
        return values[0].item()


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
        warps, stacks = self._warps(work, shapes), {}
        if _POINTS in work:
            stacks[_POINTS] = _moved_points(work, warps)
        if _POINTS in work and self.geometry:
            stacks[POINT_SPACING] = _moved_spacings(work, warps)
        if self._voxel_size:
            stacks["voxel_size"] = np.array([self._voxel_size] * len(warps), np.float32)
        if self._with_margin and labels:
            regions, wide = zip(*map(Warp.narrow, map(widened, warps), shapes), strict=True)
            parts = work.parts_on_device(labels, regions)
            stacks[WIDE_LABELS] = resample.resample_nearest_batch(parts, wide)

        regions, warps = zip(*map(Warp.narrow, warps, shapes), strict=True)
        if "image" in volumes and not self._exact:
            paired = labels if labels in _leaders(work) else None
            images = work.parts_on_device("image", regions)
            ids = _parts(work, paired, regions) if paired else None
            stacks["image"], moved = self._with_intensities(work, images, ids, warps)
            stacks |= {paired: moved} if paired else {}
        for key in (key for key in volumes if key not in stacks):
            stacks[key] = _nearest(key, _parts(work, key, regions), warps)
        return stacks if work.batch_shape else {key: stack[0] for key, stack in stacks.items()}

    def _warps(self, work: Workspace, shapes: Shapes) -> Sequence[Warp]:
        warps, changed = list(map(Warp.identity, shapes)), dict[str, Any]()
        for member, step in enumerate(self.geometry):
            values = [changed.get(key) or work.rows_on_host(key) for key in step.also_reads]
            for i, findings in enumerate(map(step.findings, warps, *values)):
                for finding in findings:
                    work.warn(i, finding)
            warps = list(map(step.extend, warps, work.draws(member), *values))
            if step.new_voxel_size:
                changed["voxel_size"] = [np.array(step.new_voxel_size, np.float32)] * len(warps)
        return warps

    def _with_intensities(
        self,
        work: Workspace,
        images: Sequence[Array],
        ids: Sequence[Array] | None,
        warps: Sequence[Warp],
    ) -> list[Array]:
        """The tones before the first filter are applied as the voxels are sampled."""
        runs: list[list[Sequence[Tone | None]]] = [[]]
        filters = []
        if (dtype := work["image"].dtype).kind in "iu":
            runs[0].append([Tone(gain=1 / np.iinfo(dtype).max)] * len(warps))
        for member, change in enumerate(self.intensity, len(self.geometry)):
            values = list(map(work.rows_on_host, change.also_reads))
            if "voxel_size" in change.also_reads and self._voxel_size:
                values = [[np.array(self._voxel_size)] * len(warps)]
            if isinstance(change, ImageFilter):
                filters.append((change, work.draws(member), values))
                runs.append([])
            elif isinstance(change, ToneStep):
                place = list(map(change.draw, work.draws(member), *values))
                runs[-1] += [place] * any(place)
        first, *later = ([[p[i] for p in run] for i in range(len(warps))] for run in runs)
        image, labels = resample.resample_batch(images, ids, warps, first)
        for (change, randoms, values), chains in zip(filters, later, strict=True):
            image = change.filter(image, randoms, *values)
            tones.change(image, chains)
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


def anisotropy_of(voxel_size: np.ndarray) -> list[float]:
    """The voxel's sides, in units of its shortest."""
    sides = voxel_size.tolist()
    if len(sides) != 3 or not all(0 < side < np.inf for side in sides):
        raise DataError(f"voxel_size is {sides}; this needs three positive sizes.")
    return [side / min(sides) for side in sides]


def widened(warp: Warp, margin: int = 1) -> Warp:
    return warp.crop([-margin] * 3, [size + 2 * margin for size in warp.shape])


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


def _moved_points(work: Workspace, warps: Sequence[Warp]) -> np.ndarray:
    shapes = work.shapes("skeleton_points")
    if wrong := [shape for shape in shapes if shape[1:] != (3,)]:
        raise DataError(f"skeleton_points has shape {wrong[0]}; it must be [P, 3].")
    points = np.asarray(work.on_host("skeleton_points"), np.float32, order="C")
    stack = points if work.batch_shape else points[None]
    return move_all_points(warps, stack, [shape[0] for shape in shapes])


def point_spacings(work: Workspace, count: int) -> np.ndarray:
    """[count, 3]. The points of a stored skeleton lie at most one voxel apart along any axis."""
    return (
        np.array(work.rows_on_host(POINT_SPACING)) if POINT_SPACING in work else np.ones((count, 3))
    )


def _moved_spacings(work: Workspace, warps: Sequence[Warp]) -> np.ndarray:
    forward = abs(np.array([affine.invert(warp.matrix) for warp in warps])[..., :3])
    stretches = [[_ELASTIC_STRETCH if warp.fields else 1] for warp in warps]
    spacings = point_spacings(work, len(warps)) * stretches
    return (forward @ spacings[..., None])[..., 0].astype(np.float32)


def _parts(work: Workspace, key: str, regions: Sequence[tuple[slice, ...]]) -> list[Array]:
    """A mask from `keys.all_valid` travels as one row."""
    if key == keys.VALID_MASK and work.batch_shape and all(map(_is_all_valid, work[key].rows)):
        shapes = [tuple(side.stop - side.start for side in box) for box in regions]
        row = work.upload(np.ones(1 + max(shape[2] for shape in shapes), np.uint8))
        return [module_of(row).broadcast_to(row[: shape[2]], shape) for shape in shapes]
    return work.parts_on_device(key, regions)


def _is_all_valid(mask: Array) -> bool:
    is_constant = isinstance(mask, np.ndarray) and mask.ndim == 3 and not any(mask.strides)
    return is_constant and mask.dtype == np.uint8 and mask[:1, :1, :1].tobytes() == b"\1"


def _nearest(key: str, volumes: Sequence[Array], warps: Sequence[Warp]) -> Array:
    """Outside the record it is 0, in a label map the ignore label, and in the image its padding."""
    if key == "image":
        return resample.resample_nearest_batch(volumes, warps, warps[0].sampling)
    dtype = volumes[0].dtype
    if keys.KINDS.get(key) is not keys.Kind.LABEL_MAP or dtype.kind == "b":
        return resample.resample_nearest_batch(volumes, warps)
    ignored = np.uint8(keys.IGNORE_LABEL).astype(dtype)
    shifted = [volume - ignored for volume in volumes]  # integers wrap both ways
    return resample.resample_nearest_batch(shifted, warps) + ignored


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
