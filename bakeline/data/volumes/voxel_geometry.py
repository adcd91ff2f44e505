"""Works out the axis order and voxel size of an image and its labels.

The sources, in order of priority: a flag, the file's metadata, the other file's, and a default.
Records are always [X, Y, Z, C], so everything here ends in that order.

These metadata are read:

- ImageJ TIFF: the hyperstack's axes, and the resolution, spacing and unit.
- OME-TIFF: the dimension order, and PhysicalSizeX, Y and Z.
- HDF5: the attributes axes, axis_order or axistags, or dimension labels; and element_size_um.
- Zarr and N5: axes or dimension names; and the level's scale, COSEM's transform, or resolution or
  pixelResolution times any downsamplingFactors.
- NIfTI and MRC: the header. NIfTI's affine wins over pixdim, and its default unit is the
  millimetre.

Other unknown units are taken for microns. An axis without a size gets the smallest that is given.
Many programs write 1, 1, 1 when they do not know the size, so the other file's metadata wins over
that. A record does not say whether its voxel size was read or assumed.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bakeline.data.volumes.orientation import AS_STORED, Orientation
from bakeline.data.volumes.stored import StoredArray
from bakeline.data.volumes.tiff_files import NO_SLICE_SPACING
from bakeline.errors import ConfigError, DataError

_ASSUMED_SIZE, _GIVEN = "assumed; see --voxel_size", "as given"
_SHIFT, _TILT, _STRETCH = 0.05, 1e-3, 1e-2  # by which partners may differ: voxels, and fractions


@dataclass(frozen=True)
class Geometry:
    image_axes: str
    label_axes: str
    shape: tuple[int, ...]  # X, Y, Z
    channels: int
    voxel_size: tuple[float, ...]  # X, Y, Z
    axes_source: str
    voxel_size_source: str
    orientation: Orientation = AS_STORED  # shape and voxel_size are those after it

    def oriented(self, image: StoredArray) -> "Geometry":
        """With the axes nearest to RAS, if the image says where they point and none is renamed."""
        if not (image.space and self.image_axes.startswith("XYZ"[: len(image.data.shape)])):
            return self
        turn = image.space.orientation()
        if self.shape[2] == 1 and turn.order[2] != 2:  # A picture stays in X and Y.
            return self
        sizes = self.voxel_size if self.voxel_size_source == _GIVEN else turn.ours(self.voxel_size)
        return replace(self, shape=turn.ours(self.shape), voxel_size=sizes, orientation=turn)

    @property
    def voxel_size_is_assumed(self) -> bool:
        return self.voxel_size_source.endswith(_ASSUMED_SIZE)

    def skeleton_scale(self, are_physical: bool, location: str) -> tuple[float, ...]:
        """What the coordinates of given skeletons are divided by."""
        if are_physical and self.voxel_size_is_assumed:
            raise ConfigError(
                f"Skeletons in physical units need the voxel size, which {location} does not give "
                "in full. Pass --voxel_size=X,Y,Z in the skeletons' unit."
            )
        return self.orientation.stored(self.voxel_size) if are_physical else (1, 1, 1)

    def __str__(self) -> str:
        sizes = " x ".join(f"{size:.6g}" for size in self.voxel_size)
        return (
            f"axes {self.image_axes} ({self.axes_source}), "
            f"{'turned to RAS, ' * (self.orientation != AS_STORED)}"
            f"voxel size {sizes} along X, Y, Z ({self.voxel_size_source})"
        )


def resolve(
    image: StoredArray,
    labels: StoredArray | None,
    *,
    axes: str | None = None,
    label_axes: str | None = None,
    voxel_size: Sequence[float] | None = None,
) -> Geometry:
    """Returns the geometry that image and labels share. The options are the user's flags."""
    if labels is None:
        return _of_image(image, axes, voxel_size)
    if axes or label_axes:
        axes_source = "as given"
    else:
        axes_source = "from metadata" if image.axes or labels.axes else "assumed; see --axes"
    label_axes = (
        label_axes
        or _from_image_axes(axes, labels)
        or labels.axes
        or _from_image_axes(image.axes, labels)
        or _assumed(labels)
    )
    *label_shape, label_channels = xyzc_shape(labels, label_axes, "--label_axes")
    if label_channels > 1:
        raise DataError(
            f"{labels.location} has {label_channels} channels (axes {label_axes}), but labels "
            "hold one id for each voxel. If those are slices, pass --axes=ZYX."
        )
    axes = axes or image.axes or _inferred(image, labels, label_axes)
    *shape, channels = xyzc_shape(image, axes, "--axes")
    if shape != label_shape:
        raise _mismatch(image, labels, f", read as {axes} and {label_axes}")
    sizes, source = _voxel_size(voxel_size, [(image, axes), (labels, label_axes)])
    return Geometry(axes, label_axes, tuple(shape), channels, sizes, axes_source, source)


def _of_image(image: StoredArray, axes: str | None, given: Sequence[float] | None) -> Geometry:
    source = "as given" if axes else "from metadata" if image.axes else "assumed; see --axes"
    axes = axes or image.axes or "ZYX"[-len(image.data.shape) :]
    *shape, channels = xyzc_shape(image, axes, "--axes")
    sizes, size_source = _voxel_size(given, [(image, axes)])
    return Geometry(axes, "", tuple(shape), channels, sizes, source, size_source)


def _from_image_axes(image_axes: str | None, labels: StoredArray) -> str | None:
    options = (image_axes, image_axes.replace("C", "")) if image_axes else ()
    return next((axes for axes in options if len(axes) == len(labels.data.shape)), None)


def _assumed(labels: StoredArray) -> str:
    shape = labels.data.shape
    if len(shape) in (2, 3):
        return "ZYX"[-len(shape) :]
    if len(shape) == 4 and 1 in (shape[0], shape[-1]):
        return "CZYX" if shape[0] == 1 else "ZYXC"
    raise DataError(
        f"{labels.location} has shape {shape}, but labels are 2D or 3D. "
        "If the other dimensions have length 1, name them all, as in --label_axes=TCZYX."
    )


def _inferred(image: StoredArray, labels: StoredArray, label_axes: str) -> str:
    """The labels' axes, with a channel axis wherever the image has a dimension more."""
    shape = tuple(image.data.shape)
    sizes = dict(zip(label_axes, labels.data.shape, strict=True))
    spatial = "".join(axis for axis in label_axes if axis in "XYZ")
    spatial_shape = tuple(sizes[axis] for axis in spatial)
    if shape == spatial_shape:
        return spatial
    options = [
        f"{spatial[:i]}C{spatial[i:]}"
        for i in range(len(shape))
        if shape[:i] + shape[i + 1 :] == spatial_shape
    ]
    if not options:
        raise _mismatch(image, labels)
    if len(options) > 1 and math.prod(shape) > math.prod(spatial_shape):
        raise ConfigError(
            f"{image.location} has shape {shape}, which could be {' or '.join(options)}. "
            "Say which with --axes."
        )
    return options[0]


def _mismatch(image: StoredArray, labels: StoredArray, reading: str = "") -> DataError:
    return DataError(
        f"{image.location} has shape {image.data.shape} and {labels.location} has shape "
        f"{labels.data.shape}{reading}, so they do not cover the same voxels. Check that they "
        "belong together, or give each one's order with --axes and --label_axes."
    )


def xyzc_shape(array: StoredArray, axes: str, flag: str) -> list[int]:
    shape = array.data.shape
    if not len(shape) == len(axes) == len(set(axes)) or not {"X", "Y"} <= set(axes):
        raise ConfigError(
            f"The axes {axes} do not fit {array.location}, which has shape {shape}. "
            f"Give {flag} one letter for each dimension, from X, Y, Z and C, with X and Y."
        )
    sizes = dict(zip(axes, shape, strict=True))
    for axis, size in sizes.items():
        if axis not in "XYZC" and size > 1:
            raise DataError(
                f"{array.location} has axes {axes}, with {size} entries along {axis}. Save one "
                f"volume for each. Or, if they are slices or channels, call that axis Z or C in "
                f"{flag}, as in {flag}={axes.replace(axis, 'C' if 'Z' in axes else 'Z')}."
            )
    return [sizes.get(axis, 1) for axis in "XYZC"]


def _voxel_size(
    given: Sequence[float] | None, arrays: Sequence[tuple[StoredArray, str]]
) -> tuple[tuple[float, ...], str]:
    if given is not None:
        if len(given) != 3 or not all(0 < size < math.inf for size in given):
            raise ConfigError(f"The voxel size {list(given)} is not three positive numbers.")
        return tuple(given), _GIVEN
    stated = [(array, axes) for array, axes in arrays if array.spacing]
    if not stated:
        return (1.0, 1.0, 1.0), _ASSUMED_SIZE
    return _stated_voxel_size(*min(stated, key=lambda pair: _doubt(pair[0])))


def _doubt(array: StoredArray) -> tuple[bool, bool]:
    """Many programs write 1 x 1 x 1 when they do not know, and NIfTI's often drop the unit."""
    has_no_unit = bool(array.space and not array.space.unit)
    return set(array.spacing) == {1000 if has_no_unit else 1}, has_no_unit


def require_one_grid(
    image: StoredArray, axes: str, other: StoredArray, other_axes: str, *, has_size: bool
) -> None:
    """Raises if what both state of their place disagrees. has_size: the user gave the spacing."""
    cure = (
        "Resample one onto the other's grid. Or, if their voxels do match and a header is wrong, "
        "set --as_stored."
    )
    if (
        image.space
        and other.space
        and not (image.space.affine is None or other.space.affine is None)
    ):
        if not _are_one_space(image.space, other.space, has_size):
            raise DataError(
                f"{image.location} and {other.location} lie on different grids, in origin, "
                f"direction or spacing: the first has {image.space}, and the second "
                f"{other.space}. {cure}"
            )
        return
    sizes = [_stated_sides(image, axes), _stated_sides(other, other_axes)]
    if image.space and other.space and not (image.space.unit and other.space.unit):
        for array, own in zip((image, other), sizes, strict=True):  # as if they had one unit
            own.update(
                {axis: size * 1000 / (array.space.unit or 1000) for axis, size in own.items()}
            )
    shared = sorted(sizes[0].keys() & sizes[1].keys())
    ours, theirs = ([own[axis] for axis in shared] for own in sizes)
    if not (has_size or np.allclose(ours, theirs, _STRETCH, 0)):
        raise DataError(
            f"{image.location} has the voxel size {ours} along {', '.join(shared)}, but "
            f"{other.location} has {theirs}. If their voxels do match, give the true spacing as "
            "--voxel_size=X,Y,Z."
        )
    if other.origin and image.origin is not None:
        first, second = _by_axis(image.origin, axes), _by_axis(other.origin, other_axes)
        for axis, size in sizes[0].items():
            if axis in second and abs(first.get(axis, 0) - second[axis]) > _SHIFT * size:
                raise DataError(
                    f"{image.location} has its origin at {first.get(axis, 0):g} along {axis}, but "
                    f"{other.location} at {second[axis]:g}. {cure}"
                )


def _are_one_space(first: Any, second: Any, has_size: bool) -> bool:
    ours = first.affine[:3]
    theirs = second.affine[:3] * (second.unit / first.unit if first.unit and second.unit else 1)
    sides, other_sides = (np.linalg.norm(each[:, :3], axis=0) for each in (ours, theirs))
    tilt = abs(ours[:, :3] - theirs[:, :3] * (sides / other_sides if has_size else 1)) / sides
    shift = np.linalg.solve(ours[:, :3], theirs[:, 3] - ours[:, 3])
    return bool(tilt.max() <= _TILT and abs(shift).max() <= _SHIFT)


def _stated_sides(array: StoredArray, axes: str) -> dict[str, float]:
    sides = {} if _doubt(array)[0] else _by_axis(array.spacing, axes)
    is_implied = array.spacing_caveat == NO_SLICE_SPACING
    return {axis: size for axis, size in sides.items() if not (axis == "Z" and is_implied)}


def _by_axis(values: Sequence[float], axes: str) -> dict[str, float]:
    """Takes those of the last spatial dimensions."""
    spatial = [axis for axis in axes if axis in "XYZ"]
    return dict(zip(reversed(spatial), reversed(values), strict=False))


def _stated_voxel_size(array: StoredArray, axes: str) -> tuple[tuple[float, ...], str]:
    if not all(0 < size < math.inf for size in array.spacing):
        raise DataError(
            f"{array.location} gives its voxel size as {array.spacing}, which cannot be. "
            "Pass --voxel_size=X,Y,Z."
        )
    sizes = _by_axis(array.spacing, axes)
    unknown = "".join(axis for axis in axes if axis in "XYZ" and axis not in sizes)
    source = f"{unknown} {_ASSUMED_SIZE}" if unknown else f"from metadata{array.spacing_caveat}"
    return tuple(sizes.get(axis, min(sizes.values())) for axis in "XYZ"), source
