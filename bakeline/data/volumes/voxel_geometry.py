"""Works out the axis order and voxel size of an image and its labels.

The sources, in order of priority: a flag, the file's metadata, the other file's, and a default.
Records are always [X, Y, Z, C], so everything here ends in that order.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bakeline.data.volumes.stored import StoredArray
from bakeline.errors import ConfigError, DataError

_ASSUMED_SIZE = "assumed; see --voxel_size"


@dataclass(frozen=True)
class Geometry:
    image_axes: str
    label_axes: str
    shape: tuple[int, ...]  # X, Y, Z
    channels: int
    voxel_size: tuple[float, ...]  # X, Y, Z
    axes_source: str
    voxel_size_source: str

    @property
    def anisotropy(self) -> tuple[float, ...]:
        """The voxel size in units of its shortest side."""
        return tuple(size / min(self.voxel_size) for size in self.voxel_size)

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
        return self.voxel_size if are_physical else (1, 1, 1)

    def __str__(self) -> str:
        sizes = " x ".join(f"{size:.6g}" for size in self.voxel_size)
        return (
            f"axes {self.image_axes} ({self.axes_source}), "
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
    if image.orientation and labels.orientation not in ("", image.orientation):
        raise DataError(
            f"{image.location} is stored in the orientation {image.orientation}, and "
            f"{labels.location} in {labels.orientation}. Reorient one to match the other."
        )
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
                f"volume for each, or, if they are slices, call that axis Z in {flag}."
            )
    return [sizes.get(axis, 1) for axis in "XYZC"]


def _voxel_size(
    given: Sequence[float] | None, arrays: Sequence[tuple[StoredArray, str]]
) -> tuple[tuple[float, ...], str]:
    if given is not None:
        if len(given) != 3 or not all(0 < size < math.inf for size in given):
            raise ConfigError(f"The voxel size {list(given)} is not three positive numbers.")
        return tuple(given), "as given"
    stated = [_stated_voxel_size(array, axes) for array, axes in arrays if array.spacing]
    if not stated:
        return (1.0, 1.0, 1.0), _ASSUMED_SIZE
    # Many programs write 1 x 1 x 1 when they do not know.
    stated = [entry for entry in stated if entry[0] != (1, 1, 1)] or stated
    if not np.allclose(stated[0][0], stated[-1][0], rtol=1e-2, atol=0):
        return stated[0][0], f"from the image, though the labels say {stated[-1][0]}"
    return stated[0]


def _stated_voxel_size(array: StoredArray, axes: str) -> tuple[tuple[float, ...], str]:
    if not all(0 < size < math.inf for size in array.spacing):
        raise DataError(
            f"{array.location} gives its voxel size as {array.spacing}, which cannot be. "
            "Pass --voxel_size=X,Y,Z."
        )
    spatial = [axis for axis in axes if axis in "XYZ"]
    sizes = dict(zip(reversed(spatial), reversed(array.spacing), strict=False))
    unknown = "".join(axis for axis in spatial if axis not in sizes)
    source = f"{unknown} {_ASSUMED_SIZE}" if unknown else f"from metadata{array.spacing_caveat}"
    return tuple(sizes.get(axis, min(sizes.values())) for axis in "XYZ"), source
