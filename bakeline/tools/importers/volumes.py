"""Turns image and label files into the arrays of volume records.

plan() reads headers and refuses what it can before any long work; tiles() then holds one
volume's skeletons and one tile at a time.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from bakeline import kernels
from bakeline.data.volumes import skeletons, volume
from bakeline.data.volumes.voxel_geometry import Geometry
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box
from bakeline.tools.importers import tiling

_MASK_RADII = range(9, 0, -1)
_MOST_MERGED = 0.04  # of the instances
_TRIAL_VOLUMES, _TRIAL_WINDOWS, _TRIAL_REACH = 3, 4, (96, 96, 32)


@dataclass(frozen=True)
class Source:
    """The files of one volume. Without skeleton files, skeletons are computed."""

    image: str
    labels: str
    swc_files: Sequence[Path] | None = None
    mask: str | None = None


@dataclass(frozen=True)
class Options:
    """What the user says about every volume. None leaves it to the files."""

    axes: str | None = None
    label_axes: str | None = None
    voxel_size: Sequence[float] | None = None
    tile_shape: Sequence[int] | None = None
    physical_skeletons: bool = False
    ignore_label: Sequence[int] = ()


@dataclass(frozen=True)
class Volume:
    """One volume, checked and ready to cut."""

    source: Source
    files: volume.Files
    geometry: Geometry
    label_dtype: np.dtype
    boxes: list[Box]
    skeleton_scale: tuple[float, ...]

    @functools.cached_property
    def table(self) -> skeletons.SkeletonTable:
        labels, paths = volume.Volume(self.files).labels, self.source.swc_files
        assert labels
        given = None if paths is None else list(paths)
        arrays = skeletons.table_of(labels, labels.pieces(), given, self.skeleton_scale)
        return skeletons.SkeletonTable(arrays, labels.shape)


@dataclass(frozen=True)
class _Header:
    source: Source
    files: volume.Files
    geometry: Geometry
    image_dtype: np.dtype
    label_dtype: np.dtype


def plan(sources: Sequence[Source], options: Options) -> list[Volume]:
    """Returns volumes whose records will share an image type and a label dtype."""
    headers = [_read_header(source, options) for source in sources]
    volume.require_one_image_type(
        (h.source.image, h.geometry.channels, h.image_dtype) for h in headers
    )
    label_dtype = volume.common_label_dtype([header.label_dtype for header in headers])
    return [_plan_volume(header, label_dtype, options) for header in headers]


def tiles(planned: Volume) -> Iterator[dict[str, Any]]:
    """Yields the arguments of layouts.volume.encode for each of the volume's boxes."""
    opened = volume.Volume(planned.files)
    for box in planned.boxes:
        labels, valid = opened.annotations(box)
        assert labels is not None
        points, ids = planned.table.near(box, tiling.MARGIN)
        inside = (points >= -tiling.MARGIN) & (points < np.add(labels.shape, tiling.MARGIN))
        keep = inside.all(axis=1) | np.isin(ids, instances.ids_in(labels).astype(ids.dtype))
        yield {
            "image": opened.image[box],
            "instance_labels": labels.astype(planned.label_dtype, copy=False),
            "skeleton_points": points[keep],
            "skeleton_ids": ids[keep].astype(planned.label_dtype),
            "voxel_size": planned.geometry.voxel_size,
            "origin": [side.start for side in box],
            "name": planned.source.image,
            "valid_mask": valid,
        }
    vars(planned).pop("table")  # so that only one is held


def mask_radii(planned: Sequence[Volume]) -> tuple[int, int, float]:
    """The widest skeleton mask that keeps nearly all instances apart, in a few trial windows.

    Returns its radius and flank radius, and the share of the instances that it merges.
    """
    windows = []
    for each in planned[:: -(-len(planned) // _TRIAL_VOLUMES)]:
        points, shape = each.table.points, each.geometry.shape
        centres = points[:: -(-len(points) // _TRIAL_WINDOWS) or 1].astype(int).clip(0, shape)
        for centre in centres:
            box, _ = instances.grown(instances.box_of(centre, centre), _TRIAL_REACH, shape)
            windows.append((*each.table.near(box, 0), np.ptp(instances.corners(box), axis=0)))
    for radius in _MASK_RADII:
        lost, count = np.sum([(0, 0), *(_merged(*window, radius) for window in windows)], axis=0)
        if lost <= _MOST_MERGED * count:
            break
    return radius, radius // 3, lost / max(count, 1)


def _merged(points: np.ndarray, ids: np.ndarray, shape: np.ndarray, radius: int) -> tuple[int, int]:
    """How many instances share a piece of the mask with an earlier one, and how many there are."""
    mask = kernels.points_to_mask(
        points, ids, shape.tolist(), radius=radius, flank_radius=radius // 3
    )
    pieces, _ = ndimage.label(mask, np.ones((3, 3, 3)))
    voxels = np.floor(points + 0.5).astype(int)
    inside = ((voxels >= 0) & (voxels < shape)).all(axis=1)
    ids, found = ids[inside], pieces[tuple(voxels[inside].T)]
    _, firsts, places = np.unique(found, return_index=True, return_inverse=True)
    return len(set(ids[ids != ids[firsts][places]])), len(set(ids))


def _read_header(source: Source, options: Options) -> _Header:
    files = volume.Files(
        source.image,
        source.labels,
        source.mask,
        options.axes,
        options.label_axes,
        None if options.voxel_size is None else tuple(options.voxel_size),
        tuple(options.ignore_label),
    )
    opened = volume.Volume(files)
    opened.warn_of_unwritten_parts()
    assert opened.labels
    dtype = opened.labels.dtype
    if not opened.labels.is_stored_as_integers:
        dtype = np.min_scalar_type(instances.pieces_of(opened.labels).ids.max(initial=0))
    return _Header(source, files, opened.geometry, opened.image.dtype, dtype)


def _plan_volume(header: _Header, label_dtype: np.dtype, options: Options) -> Volume:
    found, has_mask = header.geometry, bool(header.files.mask or header.files.ignore_label)
    size = found.channels * header.image_dtype.itemsize + label_dtype.itemsize + has_mask
    scale = found.skeleton_scale(options.physical_skeletons, header.source.image)
    boxes = tiling.tile_boxes(found.shape, bytes_per_voxel=size, tile_shape=options.tile_shape)
    return Volume(header.source, header.files, found, label_dtype, boxes, scale)
