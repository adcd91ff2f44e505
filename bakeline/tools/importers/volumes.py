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

from bakeline.data.volumes import skeletons, volume
from bakeline.data.volumes.voxel_geometry import Geometry
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box
from bakeline.tools.importers import tiling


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
    as_stored: bool = False
    keep_apart: bool = True  # computed skeletons


@dataclass(frozen=True)
class Volume:
    """One volume, checked and ready to cut."""

    source: Source
    files: volume.Files
    geometry: Geometry
    label_dtype: np.dtype
    boxes: list[Box]
    skeleton_scale: tuple[float, ...]
    keep_apart: bool

    @functools.cached_property
    def table(self) -> skeletons.SkeletonTable:
        labels, paths = volume.Volume(self.files).labels, self.source.swc_files
        assert labels
        given = None if paths is None else list(paths)
        place = self.skeleton_scale, self.geometry.orientation
        arrays = skeletons.table_of(labels, labels.pieces(), given, *place)
        if given is None and self.keep_apart:
            arrays = skeletons.separated(labels, arrays)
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


def _read_header(source: Source, options: Options) -> _Header:
    files = volume.Files(
        source.image,
        source.labels,
        source.mask,
        options.axes,
        options.label_axes,
        None if options.voxel_size is None else tuple(options.voxel_size),
        tuple(options.ignore_label),
        as_stored=options.as_stored,
    )
    opened = volume.Volume(files)
    opened.check_unwritten_parts()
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
    return Volume(header.source, header.files, found, label_dtype, boxes, scale, options.keep_apart)
