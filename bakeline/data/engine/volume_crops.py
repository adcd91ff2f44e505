"""The first stage of a volume_input_reader: draws where each crop lies, and reads that part.

The pass that follows samples the part.
"""

import itertools
import logging
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core.keys import INTENSITY_RANGE
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import STRING, Spec
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import Finding
from bakeline.data.engine import sources
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.stage import Resources, Stage
from bakeline.data.order import draws, stream
from bakeline.data.steps.volume import targets, volume_pass
from bakeline.data.steps.volume.volume_pass import Drawn, GeometricStep, IntensityStep
from bakeline.data.steps.volume.warps import RandomCropVolume
from bakeline.data.volumes.regions import Region
from bakeline.data.volumes.source import VolumeSource
from bakeline.errors import ConfigError, DataError
from bakeline.kernels import Warp, resample_nearest
from bakeline.kernels.runtime import streams
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import instances, reorder

_LOG = logging.getLogger("bakeline")
_MOST_BYTES, _WORTH_A_WARNING = 2 << 30, 64 << 20  # of the part that one example needs
_MOST_TRIES = 1000
_READERS_INDEX = -1  # which its own draws go by


class Crop(NamedTuple):
    volume: int
    warp: Warp  # from the example to the region
    voxel_size: np.ndarray
    begin: np.ndarray  # in the region, in voxels of that size
    findings: list[Finding]


class VolumeCrops:
    """Threads may share it.

    Attributes:
        geometry: the plan's leading steps, which it draws.
        drawn: the step that takes their place.
        starts: the number of crops before each volume, and then of all. Crops whose volume is drawn
            count for the first.
    """

    is_mixed = False
    order_details: dict[str, Any] = {}  # noqa: RUF012

    def release(self) -> None:
        pass

    def __init__(self, source: VolumeSource, resources: Resources) -> None:
        steps: Sequence[Any] = resources.plan.steps
        self._volumes, self._grid, self._resources = source.volumes, source.grid, resources
        self._regions, self._filling = source.volumes.regions, threading.Lock()
        self.geometry = list(itertools.takewhile(lambda s: isinstance(s, GeometricStep), steps))
        later = steps[len(self.geometry) :]
        self._crops = [
            (i, s) for i, s in enumerate(self.geometry) if isinstance(s, RandomCropVolume)
        ]
        self._least_valid = max((crop.min_valid_fraction for _, crop in self._crops), default=0)
        masks = [step for step in later if isinstance(step, targets.SkeletonToMask)]
        self._reach = 2 + max((max(step.radius, step.flank_radius) for step in masks), default=0)

        exact = all(step.exact for step in self.geometry)
        unmoved = itertools.takewhile(
            lambda s: isinstance(s, IntensityStep | targets.Target), later
        )
        bakes = [step for step in unmoved if isinstance(step, targets.BakeSkeleton)]
        shape = (
            self._grid.shape if self._grid else volume_pass.static_shape(self.geometry, (None,) * 3)
        )
        title = " + ".join(step.name for step in self.geometry) or "volume_input_reader"
        is_smoothed = any(bake.smoothing == "INSTANCE" for bake in bakes)
        self.drawn = Drawn(shape, title, exact, with_margin=exact and is_smoothed)

        self._frames = [self._frame(region) for region in self._regions]
        weights: Any = [region.entry.weight for region in self._regions]
        self._weights = None if None in weights else np.cumsum(weights)
        self._voxels = np.cumsum([math.prod(frame.shape) for frame in self._frames])
        self._instances = np.cumsum([len(region.instances) for region in self._regions])
        self._draws_volumes = bool(self._crops or source.crops_per_epoch or any(weights))
        self._tiles = [self._tiles_of(frame) for frame in self._frames]
        counts = [math.prod(map(len, sides)) for sides in self._tiles]
        if self._draws_volumes:
            fitting = (
                -(-self._voxels[-1] // math.prod(self._crops[-1][1].shape)) if self._crops else 0
            )
            counts = [source.crops_per_epoch or int(fitting) or len(counts), *[0] * len(counts[1:])]
        self.starts, order = np.cumsum([0, *counts]), resources.plan.order
        self.order_settings = sources.common_settings(order)
        self.positions: sources.Positions = stream.Mixture(
            (sum(counts),), (1,), order.epochs, order.shuffle, order.keep_one_in
        )
        if not (self._crops or self._grid):
            self._check_whole(any(isinstance(step, RandomCropVolume) for step in later))

    def _frame(self, region: Region) -> Warp:
        """The whole region, in the voxels of its examples."""
        warp, size = Warp.identity(region.shape), region.voxel_size
        for step in self.geometry:
            if step.new_voxel_size:
                warp, size = step.extend(warp, None, size), np.array(step.new_voxel_size, "f4")
        return warp

    def _tiles_of(self, frame: Warp) -> list[list[int]]:
        return list(map(self._grid.starts, range(3), frame.shape)) if self._grid else [[0]] * 3

    def _check_whole(self, crops_later: bool) -> None:
        region = max(self._regions, key=lambda region: math.prod(region.shape))
        size = self._volumes.bytes_of(math.prod(region.shape))
        cure = "Put random_crop_volume before all other kinds of step, or give the reader a grid."
        problem = f"Each example would read all {size:,} bytes of {region.name}. {cure}"
        if size > _MOST_BYTES:
            raise ConfigError(problem)
        if crops_later and size > _WORTH_A_WARNING:
            _LOG.warning("%s", problem)

    def first_stage(self, steps: Sequence[Numbered]) -> tuple[Stage, Sequence[Numbered]]:
        resources, count = self._resources, len(self.geometry)
        for_gpu, cache = isinstance(resources.use_device(), streams.Gpu), resources.cache()

        def work(chunk: Chunk) -> Chunk:
            each = lambda i: [self.example(chunk.origins[i], cache, for_gpu)]  # noqa: E731
            return resources.bad.for_each(chunk, each, may_skip=True)

        specs = {**resources.plan.source.specs(), volume_pass.WARP: Spec([], STRING)}
        return Stage(["read"], work, specs), [Numbered(count - 1, self.drawn), *steps[count:]]

    def fingerprint(self) -> str:
        return self._volumes.fingerprint()

    def check_unchanged(self) -> None:
        self._volumes.check_unchanged()

    def sizes(self, files: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        return np.zeros_like(files)  # The engine goes by the chunks that it has seen.

    def example(self, origin: np.ndarray, cache: Cache | None, for_gpu: bool) -> dict[str, Array]:
        """Writes the crop's volume into its origin."""
        crop = self._valid_crop(origin)
        region, warp = self._regions[crop.volume], crop.warp
        for finding in crop.findings:
            self._resources.log.add(finding, Origin(*origin.tolist()))
        needed = volume_pass.widened(warp) if self.drawn.with_margin else warp
        box, _ = needed.narrow(region.shape, tightly=True)
        if (size := self._volumes.bytes_of(instances.voxels_in(box))) > _MOST_BYTES:
            raise DataError(f"One crop needs {size:,} bytes of the volume. Make it smaller.")
        kept = cache and self._kept(crop.volume, cache)
        example = {k: a[box] for k, a in kept.items()} if kept else self._volumes.read(region, box)
        if for_gpu and not kept:  # The CPU's kernels reorder as they copy.
            example = _contiguous(example)
        if region.table:
            around, _ = volume_pass.widened(warp, self._reach).narrow(region.shape, tightly=True)
            example["skeleton_points"], ids = region.skeletons_near(around, box)
            example["skeleton_ids"] = ids.astype(self._volumes.label_dtype)
        if region.intensity_range is not None:
            example[INTENSITY_RANGE] = region.intensity_range
        first = np.rint(region.begin * (region.voxel_size / crop.voxel_size.astype(float)))
        return example | {
            "crop_begin": (first + crop.begin).astype(np.int64),
            "origin": first.astype(np.int64),
            "volume_shape": np.array(self._frames[crop.volume].shape, np.int64),
            "voxel_size": crop.voxel_size,
            "name": np.array(region.name.encode(errors="surrogateescape"), object),
            volume_pass.WARP: np.array(warp.onto(box), object),
        }

    def _kept(self, volume: int, cache: Cache) -> dict[str, Array] | None:
        region = self._regions[volume]
        size = self._volumes.bytes_of(math.prod(region.shape))
        if cache.get(volume) is None and cache.has_room(size):
            with self._filling:
                if cache.get(volume) is None and cache.has_room(size):
                    whole = instances.box_of((0, 0, 0), region.shape)
                    cache.offer(volume, _contiguous(self._volumes.read(region, whole)))
        return cache.get(volume)

    def _valid_crop(self, origin: np.ndarray) -> Crop:
        """Each try draws as if it were in a file of its own. A volume with a weight stays."""
        volume = None if self._draws_volumes else int(origin[2])
        for attempt in range(_MOST_TRIES):
            tried = origin.copy()
            tried[2] = attempt + _MOST_TRIES * (volume or 0) * (not self._draws_volumes)
            (random,) = draws.for_step(tried[None], _READERS_INDEX)
            share, instance = random.random(), random.random()
            if volume is None or (self._draws_volumes and self._weights is None):
                totals = self._totals(tried)
                volume = int(totals.searchsorted(share * totals[-1], "right"))
            origin[2] = volume
            crop = self._crop(volume, tried, instance)
            if not self._least_valid:
                return crop
            box, warp = crop.warp.narrow(self._regions[volume].shape, tightly=True)
            valid = resample_nearest(self._volumes.read_valid(self._regions[volume], box), warp)
            if np.count_nonzero(valid) >= self._least_valid * valid.size:
                return crop
        raise DataError(
            f"None of {_MOST_TRIES} crops has min_valid_fraction: {self._least_valid:g}. Lower it, "
            "make the crop smaller, or set begin and end around the labelled part."
        )

    def _totals(self, origin: np.ndarray) -> np.ndarray:
        """The running sum of the volumes' chances."""
        if self._weights is not None:
            return self._weights
        if self._crops and self._instances[-1]:
            index, crop = self._crops[0]
            if crop.is_centred(draws.for_step(origin[None], index)[0]):
                return self._instances
        return self._voxels

    def _crop(self, volume: int, origin: np.ndarray, instance: float) -> Crop:
        region, findings = self._regions[volume], list[Finding]()
        warp, size, placed = Warp.identity(region.shape), region.voxel_size, None
        for index, step in enumerate(self.geometry):
            values: Sequence[np.ndarray] = [size] * len(step.also_reads)
            if isinstance(step, RandomCropVolume) and step.also_reads and placed is None:
                values = region.one_skeleton(instance)
            elif isinstance(step, RandomCropVolume) and step.also_reads:
                whole = instances.box_of((0, 0, 0), region.shape)
                values = region.skeletons_near(warp.narrow(region.shape)[0], whole)
            findings += step.findings(warp, *values)
            warp = step.extend(warp, draws.for_step(origin[None], index)[0], *values)
            placed = warp if isinstance(step, RandomCropVolume) else placed
            size = np.array(step.new_voxel_size, np.float32) if step.new_voxel_size else size
        if self._grid:
            sides = self._tiles[volume]
            places = np.unravel_index(origin[3], list(map(len, sides)), order="F")
            corner = [side[place] for side, place in zip(sides, places, strict=True)]
            placed = warp = warp.crop(corner, self._grid.shape)
        begin = np.zeros(3)
        if placed:
            matrix, ends = np.array(placed.matrix), np.subtract(placed.shape, 1)
            low = matrix[:, 3] + np.minimum(matrix[:, :3] * ends, 0).sum(axis=1)
            begin = np.rint((low + 0.5) * region.voxel_size / size - 0.5)
        return Crop(volume, warp, size, begin, findings)


def _contiguous(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: reorder.contiguous(array) for key, array in arrays.items()}
