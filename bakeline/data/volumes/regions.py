"""The volumes of a volume_input_reader, with all that is known of them before a crop is read."""

import contextlib
import dataclasses
import functools
import glob
import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bakeline.data.core.keys import VALID_MASK
from bakeline.data.storage import cache_files
from bakeline.data.volumes import array_files, cache, skeletons, statistics, swc
from bakeline.data.volumes.volume import Files, Volume, common_label_dtype, require_one_image_type
from bakeline.data.volumes.voxel_geometry import Geometry
from bakeline.errors import BakelineError, ConfigError, DataError, NoFilesError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box

Arrays = dict[str, np.ndarray]

_LOG = logging.getLogger("bakeline")
_MOST_OPEN = 64
_SAMPLED_REACH = (64, 64, 16)
_FLAG = re.compile(r"--(axes|label_axes|voxel_size|ignore_label|skeletons|skeleton_units)(=?)")


@dataclass(frozen=True)
class Entry:
    """One `volume` of a config."""

    files: Files
    skeletons: str = ""
    are_physical: bool = False
    begin: tuple[int, ...] = ()
    end: tuple[int, ...] = ()
    weight: float | None = None


@dataclass(frozen=True)
class Needs:
    """What the steps want to know of whole volumes."""

    skeletons: bool = False
    percentiles: tuple[float, ...] | None = None  # () asks for the mean and the deviation


class Region:
    """The part of a volume that crops come from. Its boxes count from its own first voxel."""

    def __init__(self, entry: Entry, geometry: Geometry) -> None:
        self.entry, self.geometry, self.name = entry, geometry, entry.files.image
        begin, end = entry.begin or (0, 0, 0), entry.end or geometry.shape
        sides = list(zip(begin, end, geometry.shape, strict=False))
        if not (len(begin) == len(end) == 3 and all(0 <= a < b <= n for a, b, n in sides)):
            raise ConfigError(
                f"begin is {list(begin)} and end is {list(end)}, but {self.name} has "
                f"{list(geometry.shape)} voxels along X, Y and Z. Give a region within that."
            )
        self.begin, self.shape = np.array(begin), tuple(b - a for a, b, _ in sides)
        self.voxel_size = np.array(geometry.voxel_size, np.float32)
        self.table: skeletons.SkeletonTable | None = None
        self.instances = np.zeros(0, int)  # the table's skeletons that have a point in here
        self.intensity_range: np.ndarray | None = None

    def in_volume(self, box: Box) -> Box:
        return instances.box_of(*(instances.corners(box) + self.begin))

    def use_skeletons(self, table: skeletons.SkeletonTable) -> None:
        voxels = np.floor(table.points + 0.5) - self.begin
        self.instances = np.unique(table.owners[((voxels >= 0) & (voxels < self.shape)).all(1)])
        self.table = table

    def one_skeleton(self, fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """The points and ids of the instance that lies so far through the region's, if any."""
        if not (self.table and len(self.instances)):
            return np.zeros((0, 3), np.float32), np.zeros(0, np.uint64)
        row = self.instances[int(fraction * len(self.instances))]
        points = self.table.points[self.table.starts[row] : self.table.starts[row + 1]]
        return points - self.begin.astype(np.float32), self.table.ids[row].repeat(len(points))

    def skeletons_near(self, box: Box, origin: Box) -> tuple[np.ndarray, np.ndarray]:
        """The points and ids of the instances in box, counted from where origin starts."""
        assert self.table
        return self.table.near(self.in_volume(box), 0, instances.corners(origin)[0] + self.begin)


class Regions:
    """Threads may share it. It stands where a plan has the layout of its records."""

    def __init__(self, entries: Sequence[Entry], needs: Needs, cache_folder: str | None) -> None:
        self._open = functools.lru_cache(_MOST_OPEN)(Volume)
        self._folder, self.regions, types, label_dtypes = cache_folder, list[Region](), [], []
        with _in_config_words():
            for entry in entries:
                volume = self._open(entry.files)
                volume.warn_of_unwritten_parts()
                _LOG.info("%s: %s.", entry.files.image, _as_fields(str(volume.geometry)))
                self.regions.append(Region(entry, volume.geometry))
                types.append((entry.files.image, volume.geometry.channels, volume.image.dtype))
                label_dtypes += [volume.labels.dtype] if volume.labels else []
            require_one_image_type(iter(types))
            _, self.channels, self.image_dtype = types[0]
            self.label_dtype = common_label_dtype(label_dtypes) if label_dtypes else None
            self._states = list(self._file_states())
            self.image_range = self._sampled_range()
            self._measure(needs)

    def _measure(self, needs: Needs) -> None:
        """Regions of one volume share the results."""
        table, ends = functools.cache(self._table), functools.cache(self._intensity_range)
        for region in self.regions:
            entry = dataclasses.replace(region.entry, begin=(), end=(), weight=None)
            if needs.skeletons:
                region.use_skeletons(table(entry))
            if needs.percentiles is not None:
                region.intensity_range = ends(entry.files, needs.percentiles)

    def _table(self, entry: Entry) -> skeletons.SkeletonTable:
        volume, files = self._open(entry.files), entry.files
        labels, geometry = volume.labels, volume.geometry
        assert labels
        given = _skeleton_files(entry.skeletons) if entry.skeletons else None
        scale = geometry.skeleton_scale(entry.are_physical, files.image)
        sources = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in given or ()]
        settings = ["skeletons", geometry.label_axes, files.ignore_label, scale, sources]
        arrays = cache.cached(
            [labels.location],
            settings,
            self._folder,
            lambda: skeletons.table_of(labels, labels.pieces(), given, scale),
        )
        return skeletons.SkeletonTable(arrays, labels.shape)

    def _intensity_range(self, files: Files, percentiles: tuple[float, ...]) -> np.ndarray:
        """On the scale that the steps give an integer image."""
        image = self._open(files).image
        ends = cache.cached(
            [files.image],
            ["intensities", image.axes, percentiles],
            self._folder,
            lambda: {"ends": statistics.intensity_range(image, percentiles)},
        )["ends"]
        return ends / np.float32(np.iinfo(image.dtype).max if image.dtype.kind in "iu" else 1)

    def _sampled_range(self) -> tuple[float, float] | None:
        region = self.regions[0]
        middle = np.array(region.shape) // 2
        box, _ = instances.grown(instances.box_of(middle, middle), _SAMPLED_REACH, region.shape)
        with contextlib.suppress(DataError):  # which the crops that meet it report
            image = self._open(region.entry.files).image
            return statistics.usual_range([image[region.in_volume(box)]])
        return None

    def read(self, region: Region, box: Box) -> Arrays:
        """The image, the valid mask and any labels, each in the memory order of its file."""
        with _in_config_words():
            volume, box = self._open(region.entry.files), region.in_volume(box)
            image, (labels, valid) = volume.image[box], volume.annotations(box)
        valid = np.broadcast_to(np.uint8(1), image.shape[:3]) if valid is None else valid
        if labels is None:
            return {"image": image, VALID_MASK: valid}
        labels = labels.astype(self.label_dtype, copy=False)
        return {"image": image, "instance_labels": labels, VALID_MASK: valid}

    def read_valid(self, region: Region, box: Box) -> np.ndarray:
        with _in_config_words():
            volume = self._open(region.entry.files)
            valid = volume.annotations(region.in_volume(box))[1] if volume.is_sparse else None
        return np.ones(np.ptp(instances.corners(box), axis=0), np.uint8) if valid is None else valid

    def bytes_of(self, voxels: int) -> int:
        labels = 0 if self.label_dtype is None else self.label_dtype.itemsize
        return voxels * (self.channels * self.image_dtype.itemsize + labels + 1)

    def fingerprint(self) -> str:
        """Covers what decides where the crops lie, but no name or time."""
        return cache_files.digest(
            [(r.geometry.shape, r.entry.begin, r.shape, r.entry.weight) for r in self.regions]
        )

    def check_unchanged(self) -> None:
        """A store of chunks is too many files to watch."""
        for before, now in zip(self._states, self._file_states(), strict=True):
            if before != now:
                raise DataError(f"{now[0]} changed after the dataset was built. Build it again.")

    @functools.cached_property
    def _watched(self) -> list[str]:
        every = [region.entry.files for region in self.regions]
        locations = {each for f in every for each in (f.image, f.labels, f.mask) if each}
        return list(filter(os.path.isfile, (array_files.paths_of(each)[0] for each in locations)))

    def _file_states(self) -> Iterator[tuple[str, int, int]]:
        for path in self._watched:
            status = os.stat(path) if os.path.exists(path) else None
            yield (path, status.st_size, status.st_mtime_ns) if status else (path, -1, 0)


def _skeleton_files(location: str) -> list[Path]:
    if os.path.isdir(location):
        return swc.files_in(Path(location))
    if found := [location] if os.path.isfile(location) else sorted(glob.glob(location)):
        return list(map(Path, found))
    raise NoFilesError(f"skeletons: nothing matches {location}.")


def _as_fields(text: str) -> str:
    return _FLAG.sub(lambda flag: flag[1] + ": " * len(flag[2]), text)


@contextlib.contextmanager
def _in_config_words() -> Iterator[None]:
    """Messages name the flags of `convert`, and a config has fields of the same names."""
    try:
        yield
    except BakelineError as error:
        error.args = (_as_fields(str(error)),)
        raise
