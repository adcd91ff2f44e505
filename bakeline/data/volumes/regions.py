"""The volumes of a volume_input_reader, with all that is known of them before a crop is read."""

import contextlib
import glob
import itertools
import logging
import os
import re
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bakeline.data.core.keys import VALID_MASK
from bakeline.data.storage import cache_files
from bakeline.data.volumes import cache, class_samples, skeletons, statistics, stored, swc
from bakeline.data.volumes.open_volumes import OpenVolumes
from bakeline.data.volumes.orientation import AS_STORED, Orientation
from bakeline.data.volumes.source_grid import SourceGrid
from bakeline.data.volumes.volume import Files, Volume, common_label_dtype, require_one_image_type
from bakeline.errors import BakelineError, ConfigError, DataError, NoFilesError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box

Arrays = dict[str, np.ndarray]

INSTANCES, CLASSES = "instances", "classes"  # what a crop may be centred on

_LOG = logging.getLogger("bakeline")
_SAMPLED_REACH = (64, 64, 16)
_WATCHED_AT_ONCE = 256
_MOST_SUMMED, _MOST_SUMMED_BYTES = 4096, 64 << 20  # of annotation files, for a digest
_FLAG = re.compile(
    r"--(axes|label_axes|voxel_size|ignore_label|skeletons|skeleton_units|as_stored)(=?)"
)


@dataclass(frozen=True)
class Entry:
    """One `volume` of a config, or one case of it."""

    files: Files
    skeletons: str = ""
    are_physical: bool = False
    begin: tuple[int, ...] = ()
    end: tuple[int, ...] = ()
    weight: float | None = None
    case: str = ""


@dataclass(frozen=True)
class Needs:
    """What the steps want to know of whole volumes."""

    skeletons: bool = False
    percentiles: tuple[float, ...] | None = None  # () asks for the mean and the deviation
    centres: frozenset[str] = frozenset()
    separate_skeletons: bool = False


@dataclass(frozen=True)
class Settings:
    cache_folder: str | None = None
    unpacked_bytes: int | None = None
    strict: bool = False
    keeps_misplaced: bool = False  # skeletons


class Points:
    """Those of a volume's instances or classes, as a region sees them."""

    def __init__(self, table: skeletons.SkeletonTable, region: "Region") -> None:
        self.table, self._begin = table, region.begin
        voxels = np.floor(table.points + 0.5) - region.begin
        self.inside = np.unique(table.owners[((voxels >= 0) & (voxels < region.shape)).all(1)])

    def of_one(self, fraction: float) -> tuple[np.ndarray, np.ndarray]:
        """The points and ids of the one that lies so far through those in the region, if any."""
        if not len(self.inside):
            return np.zeros((0, 3), np.float32), np.zeros(0, np.uint64)
        row = self.inside[int(fraction * len(self.inside))]
        points = self.table.points[self.table.starts[row] : self.table.starts[row + 1]]
        return points - self._begin.astype(np.float32), self.table.ids[row].repeat(len(points))

    def near(self, box: Box, origin: Box) -> tuple[np.ndarray, np.ndarray]:
        """The points and ids of those in box, counted from where origin starts."""
        in_volume = instances.box_of(*(instances.corners(box) + self._begin))
        return self.table.near(in_volume, 0, instances.corners(origin)[0] + self._begin)


class Region:
    """The part of a volume that crops come from. Its boxes count from its own first voxel."""

    def __init__(self, entry: Entry, volume: Volume) -> None:
        geometry = volume.geometry
        self.entry, self.volume, self.geometry = entry, volume, geometry
        self.name = entry.files.image
        begin, end = entry.begin or (0, 0, 0), entry.end or geometry.shape
        sides = list(zip(begin, end, geometry.shape, strict=False))
        if not (len(begin) == len(end) == 3 and all(0 <= a < b <= n for a, b, n in sides)):
            raise ConfigError(
                f"begin is {list(begin)} and end is {list(end)}, but {self.name} has "
                f"{list(geometry.shape)} voxels along X, Y and Z. Give a region within that."
            )
        self.begin, self.shape = np.array(begin), tuple(b - a for a, b, _ in sides)
        self.whole = instances.box_of((0, 0, 0), self.shape)
        self.voxel_size = np.array(geometry.voxel_size, np.float32)
        # Regions.measured sets these:
        self.lock, self.is_measured = threading.Lock(), False
        self.skeletons: Points | None = None
        self.centres: dict[str, Points] = {}
        self.intensity_range: np.ndarray | None = None

    def in_volume(self, box: Box) -> Box:
        return instances.box_of(*(instances.corners(box) + self.begin))

    def source_grid(self, crops: int) -> SourceGrid:
        turn, space = self.geometry.orientation, self.volume.stored[0].space
        if space and set(axes := (self.geometry.image_axes + "Z")[:3]) == set("XYZ"):
            turn = Orientation(turn.ours(list(map(axes.index, "XYZ"))), turn.flips)
        place = self.geometry.shape, self.begin.tolist(), self.shape, self.voxel_size.tolist()
        return SourceGrid(*place, turn, space and space.fields, crops)


class Regions:
    """Threads may share it.

    Of a cohort's cases, only the headers are read at first. Each is measured when it is drawn.
    """

    def __init__(self, entries: Sequence[Entry], needs: Needs, settings: Settings) -> None:
        self.needs, self._settings = needs, settings
        self.is_cohort = any(entry.case for entry in entries)
        self._open, self._shared = OpenVolumes(settings.unpacked_bytes), dict[Any, Any]()
        self.release = self._open.release
        with _in_config_words():
            volumes = {each: Volume(each) for each in dict.fromkeys(e.files for e in entries)}
            for volume in volumes.values():
                volume.check_unwritten_parts(strict=settings.strict)
                self._open.add(volume)
            self.regions = [Region(entry, volumes[entry.files]) for entry in entries]
            types = [(r.name, r.geometry.channels, r.volume.image.dtype) for r in self.regions]
            require_one_image_type(iter(types))
        _, self.channels, self.image_dtype = types[0]
        label_dtypes = [volume.labels.dtype for volume in volumes.values() if volume.labels]
        self.label_dtype = common_label_dtype(label_dtypes) if label_dtypes else None
        self._states = [pair for volume in volumes.values() for pair in volume.states.items()]
        self._watched = itertools.cycle(self._states)
        first = self.regions[: 1 if self.is_cohort else None]
        try:
            for region in first:
                _LOG.info("%s: %s.", region.name, _as_fields(str(region.geometry)))
                self.measured(region)
            self.image_range = self._sampled_range()
        finally:
            self.release()

    def measured(self, region: Region) -> Region:
        """The region, with all that the steps need to know of it."""
        if not region.is_measured:
            with region.lock, _in_config_words():
                if not region.is_measured:
                    self._measure(region)
                    region.is_measured = True
        return region

    def _measure(self, region: Region) -> None:
        needs, entry = self.needs, region.entry

        def table(make: Callable[..., Arrays], *options: Any) -> Points:
            """Regions of one volume share it."""
            key = make.__name__, entry.files, entry.skeletons, entry.are_physical, options
            if key not in self._shared:
                self._shared[key] = skeletons.SkeletonTable(
                    make(region, *options), region.geometry.shape
                )
            return Points(self._shared[key], region)

        if needs.skeletons:
            region.skeletons = table(
                self._skeletons, needs.separate_skeletons and not entry.skeletons
            )
        if INSTANCES in needs.centres:
            region.centres[INSTANCES] = table(self._skeletons, False)
        if CLASSES in needs.centres:
            region.centres[CLASSES] = table(self._classes, entry.begin, entry.end)
        if needs.percentiles is not None:
            region.intensity_range = self._intensity_range(region, needs.percentiles)

    def _cached(
        self, region: Region, of_labels: bool, settings: list[Any], compute: Callable[[Any], Arrays]
    ) -> Arrays:
        """compute takes the labels, or the image."""
        volume = region.volume

        def checked() -> Arrays:
            opened = self._open.get(volume)
            arrays = compute(opened.labels if of_labels else opened.image)
            stored.require_unchanged(volume.states.items())
            return arrays

        parts = [volume.labels.voxels] if of_labels and volume.labels else volume.image.parts
        if of_labels and region.geometry.orientation != AS_STORED:
            settings = [*settings, region.geometry.orientation]
        sources, folder = [part.stored for part in parts], self._settings.cache_folder
        arrays = cache.cached([s.location for s in sources], settings, folder, checked, sources)
        stored.require_unchanged(volume.states.items())
        return arrays

    def _skeletons(self, region: Region, are_separate: bool) -> Arrays:
        entry, geometry = region.entry, region.geometry
        given = _skeleton_files(entry.skeletons) if entry.skeletons else None
        scale = geometry.skeleton_scale(entry.are_physical, region.name)
        sources = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in given or ()]
        keeps = bool(given) and self._settings.keeps_misplaced
        settings = ["skeletons", geometry.label_axes, entry.files.ignore_label, scale, sources]

        def compute(labels: Any) -> Arrays:
            if are_separate:
                return skeletons.separated(labels, self._skeletons(region, False))
            place = given, scale, geometry.orientation
            return skeletons.table_of(labels, labels.pieces(), *place, keeps_misplaced=keeps)

        settings += ["separate"] * are_separate + ["unchecked"] * keeps
        return self._cached(region, True, settings, compute)

    def _classes(self, region: Region, *ends: tuple[int, ...]) -> Arrays:
        def compute(labels: Any) -> Arrays:
            return skeletons.arrays_of(class_samples.sample(labels, region.in_volume(region.whole)))

        settings = ["classes", region.geometry.label_axes, region.entry.files.ignore_label, ends]
        return self._cached(region, True, settings, compute)

    def _intensity_range(self, region: Region, percentiles: tuple[float, ...]) -> np.ndarray:
        """On the scale that the steps give an integer image."""

        def ends_at(wanted: tuple[float, ...]) -> np.ndarray:
            settings: list[Any] = ["intensities", region.geometry.image_axes, wanted]
            settings += [] if (nan := region.entry.files.replace_nan) is None else [nan]
            compute = lambda image: {"ends": statistics.intensity_range(image, wanted)}  # noqa: E731
            return self._cached(region, False, settings, compute)["ends"]

        ends = ends_at(percentiles)
        dtype: Any = self.image_dtype
        if percentiles and (is_sparse := ends[:, 0] == ends[:, 1]).any():
            ends[:, 1] += np.ptp(ends_at((0, 100)), axis=1) * is_sparse  # as a Tone does
        return ends / np.float32(np.iinfo(dtype).max if dtype.kind in "iu" else 1)

    def _sampled_range(self) -> tuple[float, float] | None:
        region = self.regions[0]
        middle = np.array(region.shape) // 2
        box, _ = instances.grown(instances.box_of(middle, middle), _SAMPLED_REACH, region.shape)
        with contextlib.suppress(DataError):  # which the crops that meet it report
            image = self._open.get(region.volume).image
            return statistics.usual_range([image[region.in_volume(box)]])
        return None

    def read(self, region: Region, box: Box) -> Arrays:
        """The image and any labels and valid mask, each in the memory order of its file."""
        with _in_config_words():
            volume, box = self._open.get(region.volume), region.in_volume(box)
            arrays, (labels, valid) = {"image": volume.image[box]}, volume.annotations(box)
        if labels is not None:
            arrays["instance_labels"] = labels.astype(self.label_dtype, copy=False)
        return arrays if valid is None else arrays | {VALID_MASK: valid}

    def read_valid(self, region: Region, box: Box) -> np.ndarray:
        if not region.volume.is_sparse:
            return np.ones(np.ptp(instances.corners(box), axis=0), np.uint8)
        with _in_config_words():
            valid = self._open.get(region.volume).annotations(region.in_volume(box))[1]
        assert valid is not None
        return valid

    def bytes_of(self, voxels: int) -> int:
        labels = 0 if self.label_dtype is None else self.label_dtype.itemsize
        return voxels * (self.channels * self.image_dtype.itemsize + labels + 1)

    def fingerprint(self) -> str:
        """Covers what decides where the crops lie, but no name or time."""
        return cache_files.digest(
            [(r.geometry.shape, r.entry.begin, r.shape, r.entry.weight) for r in self.regions]
        )

    def names(self) -> list[list[str]]:
        """Each region's files, from the folder that holds them all."""
        every = [list(map(os.path.abspath, r.entry.files.locations)) for r in self.regions]
        top = os.path.commonpath([os.path.dirname(path) for own in every for path in own])
        return [[os.path.relpath(path, top) for path in own] for own in every]

    def centres_digest(self) -> str:
        """Changes with the points that crops may be centred on."""
        if self.is_cohort:
            return self.annotations_digest()
        tables = (r.centres[kind].table for r in self.regions for kind in sorted(r.centres))
        arrays = (array for table in tables for array in (table.ids, table.starts, table.points))
        return cache_files.digest([zlib.crc32(array.tobytes()) for array in arrays])

    def annotations_digest(self) -> str:
        """Of the ends of the files of labels and masks. Small files count whole."""
        arrays = (a for r in self.regions for a in r.volume.stored[len(r.volume.image.parts) :])
        paths = [path for array in arrays for path in sorted(set(cache.files_of(array)))]
        paths, sums = paths[:: len(paths) // _MOST_SUMMED + 1], []
        for path in paths:  # A gzip file starts with a time, and ends with a checksum.
            count = 8 if path.lower().endswith(".gz") else _MOST_SUMMED_BYTES // len(paths)
            with open(path, "rb") as file:
                file.seek(max(os.path.getsize(path) - count, 0))
                sums.append(zlib.crc32(file.read()))
        return cache_files.digest([sums, [r.entry.files.ignore_label for r in self.regions]])

    def check_unchanged(self) -> None:
        """Many files take turns. Those that are read in parts are also checked by each read."""
        count = min(len(self._states), _WATCHED_AT_ONCE)
        stored.require_unchanged(itertools.islice(self._watched, count))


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
