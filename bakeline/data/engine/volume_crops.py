"""The first stage of a volume_input_reader: draws where each crop lies, and reads that part.

The pass that follows samples the part.
"""

import itertools
import json
import logging
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core.keys import INTENSITY_RANGE, VALID_MASK, all_valid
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
from bakeline.data.storage import cache_files
from bakeline.data.volumes import source_grid
from bakeline.data.volumes.regions import INSTANCES, Region
from bakeline.data.volumes.source import VolumeSource
from bakeline.errors import ConfigError, DataError
from bakeline.kernels import Warp, resample_nearest
from bakeline.kernels.runtime import streams
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import instances, reorder

_LOG = logging.getLogger("bakeline")
_MOST_BYTES, _WORTH_A_WARNING = 2 << 30, 64 << 20  # of the part that one example needs
_MOST_TRIES = 1000
_READERS_DRAW_ID = -1  # of its choice of a volume and an instance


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
        order_details: all else that decides which crop comes when, beyond `fingerprint`.
    """

    is_mixed = False

    def __init__(self, source: VolumeSource, resources: Resources) -> None:
        steps: Sequence[Any] = resources.plan.steps
        self._volumes, self._grid, self._resources = source.volumes, source.grid, resources
        self._regions = source.volumes.regions
        self._filling = [threading.Lock() for _ in self._regions]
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
        wide = [_wants_margin(step) for step in later]
        with_margin = exact and any(wide) and not any(wide[len(list(unmoved)) :])
        shape = (
            self._grid.shape if self._grid else volume_pass.static_shape(self.geometry, (None,) * 3)
        )
        title = " + ".join(step.name for step in self.geometry) or "volume_input_reader"
        self.drawn = Drawn(shape, title, exact, with_margin)

        self._frames = [self._frame(region) for region in self._regions]
        weights: Any = [region.entry.weight for region in self._regions]
        self._weights = None if None in weights else np.cumsum(weights)
        self._voxels = np.cumsum([math.prod(frame.shape) for frame in self._frames])
        self._instances = None
        if self._crops and self._crops[0][1].centres == INSTANCES and not source.volumes.is_cohort:
            self._instances = np.cumsum([len(r.centres[INSTANCES].inside) for r in self._regions])
        self._draws_volumes = bool(self._crops or source.crops_per_epoch or any(weights))
        self._tiles = [self._tiles_of(frame) for frame in self._frames]
        counts = [math.prod(map(len, sides)) for sides in self._tiles]
        self._names = list(map(self._names_of, self._regions, counts))
        if self._draws_volumes:
            fitting = (
                -(-self._voxels[-1] // math.prod(self._crops[-1][1].shape)) if self._crops else 0
            )
            counts = [source.crops_per_epoch or int(fitting) or len(counts), *[0] * len(counts[1:])]
        self.starts, order = np.cumsum([0, *counts]), resources.plan.order
        self.order_settings = sources.common_settings(order)
        self.order_details = self._details(steps, source.crops_per_epoch)
        self.positions: sources.Positions = stream.Mixture(
            (sum(counts),), (1,), order.epochs, order.shuffle, order.keep_one_in
        )
        if not (self._crops or self._grid):
            self._check_whole(any(isinstance(step, RandomCropVolume) for step in later))

    def _names_of(self, region: Region, crops: int) -> dict[str, np.ndarray]:
        texts = {"name": region.name} | (
            {"case": region.entry.case} if self._volumes.is_cohort else {}
        )
        encoded = {key: text.encode(errors="surrogateescape") for key, text in texts.items()}
        if self._grid:
            encoded[source_grid.KEY] = region.source_grid(crops).encoded()
        return {key: np.array(text, object) for key, text in encoded.items()}

    def _details(self, steps: Sequence[Any], crops_per_epoch: int) -> dict[str, Any]:
        """Steps after the last crop only turn it, unless they decide whether it is valid enough."""
        volumes, crops = self._volumes, [s for s in steps if isinstance(s, RandomCropVolume)]
        checks_valid = any(crop.min_valid_fraction for crop in crops)
        last = max((i for i, step in enumerate(steps) if step in crops), default=-1)
        placing = [
            [i, step.name, {k: v for k, v in vars(step).items() if k not in step.value_fields}]
            for i, step in enumerate(steps)
            if isinstance(step, GeometricStep)
            and (i <= last or checks_valid or step.new_voxel_size)
        ]
        grids = [(r.voxel_size.tolist(), r.geometry.orientation) for r in self._regions]
        details = {
            "set of volumes": cache_files.digest(volumes.names()),
            "voxel sizes and orientations": cache_files.digest(grids),
            "crops_per_epoch": crops_per_epoch,
            "grid": self._grid and {"shape": self._grid.shape, "overlap": self._grid.overlap},
            "steps that place crops": placing,
        }
        if volumes.needs.centres:
            details["labels that crops are centred on"] = volumes.centres_digest()
        if checks_valid or any(crop.centres for crop in crops[len(self._crops) :]):
            details["labels and masks"] = volumes.annotations_digest()
        return json.loads(json.dumps(details))

    def _frame(self, region: Region) -> Warp:
        """The whole region, in the voxels of its examples."""
        warp, size = Warp.identity(region.shape), region.voxel_size
        for step in self.geometry:
            if step.new_voxel_size:
                try:
                    warp, size = step.extend(warp, None, size), np.array(step.new_voxel_size, "f4")
                except DataError as error:
                    raise DataError(f"{region.name}: {error}") from None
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

    def release(self) -> None:
        self._volumes.release()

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
        example.setdefault(VALID_MASK, all_valid(example["image"].shape[:3]))
        if region.skeletons:
            around, _ = volume_pass.widened(warp, self._reach).narrow(region.shape, tightly=True)
            example["skeleton_points"], ids = region.skeletons.near(around, box)
            example["skeleton_ids"] = ids.astype(self._volumes.label_dtype)
        if region.intensity_range is not None:
            example[INTENSITY_RANGE] = region.intensity_range
        first = np.rint(region.begin * (region.voxel_size / crop.voxel_size.astype(float)))
        return (
            example
            | self._names[crop.volume]
            | {
                "crop_begin": (first + crop.begin).astype(np.int64),
                "origin": first.astype(np.int64),
                "volume_shape": np.array(self._frames[crop.volume].shape, np.int64),
                "voxel_size": crop.voxel_size,
                volume_pass.WARP: np.array(warp.onto(box), object),
            }
        )

    def _kept(self, volume: int, cache: Cache) -> dict[str, Array] | None:
        region = self._regions[volume]
        size = self._volumes.bytes_of(math.prod(region.shape))
        if cache.get(volume) is None and cache.has_room(size):
            with self._filling[volume]:
                if cache.get(volume) is None and cache.has_room(size):
                    cache.offer(volume, _contiguous(self._volumes.read(region, region.whole)))
        return cache.get(volume)

    def _valid_crop(self, origin: np.ndarray) -> Crop:
        """Each try draws as if it were in a file of its own. A volume with a weight stays."""
        volume = None if self._draws_volumes else int(origin[2])
        for attempt in range(_MOST_TRIES):
            tried = origin.copy()
            tried[2] = attempt + _MOST_TRIES * (volume or 0) * (not self._draws_volumes)
            (random,) = draws.for_step(tried[None], _READERS_DRAW_ID)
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
        if self._instances is not None and self._instances[-1]:
            index, crop = self._crops[0]
            if crop.is_centred(draws.for_step(origin[None], index)[0]):
                return self._instances
        return self._voxels

    def _crop(self, volume: int, origin: np.ndarray, instance: float) -> Crop:
        region, findings = self._volumes.measured(self._regions[volume]), list[Finding]()
        warp, size, placed = Warp.identity(region.shape), region.voxel_size, None
        for index, step in enumerate(self.geometry):
            values: Sequence[np.ndarray] = [size] * len(step.also_reads)
            if isinstance(step, RandomCropVolume) and step.also_reads and placed is None:
                values = region.centres[step.centres].of_one(instance)
            elif isinstance(step, RandomCropVolume) and step.also_reads:
                box, _ = warp.narrow(region.shape)
                values = region.centres[step.centres].near(box, region.whole)
            findings += step.findings(warp, *values)
            warp = step.extend(warp, draws.for_step(origin[None], index)[0], *values)
            placed = warp if isinstance(step, RandomCropVolume) else placed
            size = np.array(step.new_voxel_size, np.float32) if step.new_voxel_size else size
        if self._grid:
            sides = self._tiles[volume]
            places = np.unravel_index(origin[3], list(map(len, sides)), order="F")
            corner = [side[place] for side, place in zip(sides, places, strict=True)]
            placed = warp = warp.crop(corner, self._grid.shape)
            if self._grid.fill_value or self._grid.reflect:
                warp = warp.sampled(fill=self._grid.fill_value, mirrors=self._grid.reflect)
        begin = np.zeros(3)
        if placed:
            matrix, ends = np.array(placed.matrix), np.subtract(placed.shape, 1)
            low = matrix[:, 3] + np.minimum(matrix[:, :3] * ends, 0).sum(axis=1)
            begin = np.rint((low + 0.5) * region.voxel_size / size - 0.5)
        return Crop(volume, warp, size, begin, findings)


def _wants_margin(step: Any) -> bool:
    return isinstance(step, targets.Target) and step.wants_margin


def _contiguous(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: reorder.contiguous(array) for key, array in arrays.items()}
