"""The first stage of a volume_input_reader: draws where each crop lies, and reads that part.

The pass that follows samples the part.
"""

import dataclasses
import itertools
import json
import logging
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core.keys import INTENSITY_RANGE, VALID_MASK, all_valid
from bakeline.data.core.specs import STRING, Spec
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import Finding
from bakeline.data.engine import sources
from bakeline.data.engine.cache import Cache
from bakeline.data.engine.chunk import Chunk
from bakeline.data.engine.stage import Resources, Stage
from bakeline.data.order import draws, stream
from bakeline.data.steps.volume import targets, volume_pass
from bakeline.data.steps.volume.volume_pass import Drawn, GeometricStep, IntensityStep, widened
from bakeline.data.steps.volume.warps import RandomCropVolume, stacked_points
from bakeline.data.storage import cache_files
from bakeline.data.volumes import source_grid
from bakeline.data.volumes.regions import INSTANCES, Points, Region
from bakeline.data.volumes.source import VolumeSource
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import streams
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.volumes import instances, reorder, resample
from bakeline.kernels.volumes.instances import Box
from bakeline.kernels.volumes.warps import Warps, boxes_of

_LOG = logging.getLogger("bakeline")
_MOST_BYTES, _WORTH_A_WARNING = 2 << 30, 64 << 20  # of the part that one example needs
_MOST_TRIES = 1000
_READERS_DRAW_ID = -1  # of its choice of a volume and an instance


class Crop(NamedTuple):
    volume: int
    box: Box  # the part of the region that it needs
    around: Box  # where the skeletons that it needs may lie
    warp: Warps  # from the example to box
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
            [i, *_placement(step)]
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
        return json.loads(json.dumps(details, default=_placement))

    def _frame(self, region: Region) -> Warps:
        """The whole region, in the voxels of its examples."""
        warp, size = Warps.identity(region.shape), region.voxel_size
        for step in self.geometry:
            if step.new_voxel_size:
                try:
                    warp = step.extend(warp, None, size[None])
                    size = np.array(step.new_voxel_size, np.float32)
                except DataError as error:
                    raise DataError(f"{region.name}: {error}") from None
        return warp

    def _tiles_of(self, frame: Warps) -> list[list[int]]:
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
            try:
                crops = self._valid_crops(chunk.origins)
            except DataError:  # Drawn alone, the crop that is to blame fails again.
                crops = []

            def each(i: int) -> list[dict[str, Array]]:
                crop = crops[i] if crops else self._valid_crops(chunk.origins[i : i + 1])[0]
                for finding in crop.findings:
                    resources.log.add(finding, chunk.origin(i))
                return [self._example(crop, cache, for_gpu)]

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

    def _example(self, crop: Crop, cache: Cache | None, for_gpu: bool) -> dict[str, Array]:
        region, box = self._regions[crop.volume], crop.box
        if (size := self._volumes.bytes_of(instances.voxels_in(box))) > _MOST_BYTES:
            raise DataError(f"One crop needs {size:,} bytes of the volume. Make it smaller.")
        kept = cache and self._kept(crop.volume, cache)
        example = {k: a[box] for k, a in kept.items()} if kept else self._volumes.read(region, box)
        if for_gpu and not kept:  # The CPU's kernels reorder as they copy.
            example = _contiguous(example)
        example.setdefault(VALID_MASK, all_valid(example["image"].shape[:3]))
        if region.skeletons:
            example["skeleton_points"], ids = region.skeletons.near(crop.around, box)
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
                volume_pass.WARP: np.array(crop.warp, object),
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

    def _valid_crops(self, origins: np.ndarray) -> list[Crop]:
        """Writes each crop's volume into its origin.

        Each try draws as if it were in a file of its own. A volume with a weight stays.
        """
        crops, wanted = dict[int, Crop](), list(range(len(origins)))
        for attempt in range(_MOST_TRIES):
            tried = origins[wanted]
            tried[:, 2] = attempt + _MOST_TRIES * tried[:, 2] * (not self._draws_volumes)
            shares, instances = draws.Draws(tried, _READERS_DRAW_ID).fractions(2).T
            if self._draws_volumes and (not attempt or self._weights is None):
                origins[wanted, 2] = self._drawn_volumes(tried, shares)
            found = self._crops_of(origins[wanted, 2].tolist(), tried, instances)
            crops |= {i: crop for i, crop in zip(wanted, found, strict=True) if crop}
            if not (wanted := [i for i in wanted if i not in crops]):
                return [crops[i] for i in range(len(origins))]
        raise DataError(
            f"None of {_MOST_TRIES} crops has min_valid_fraction: {self._least_valid:g}. Lower it, "
            "make the crop smaller, or set begin and end around the labelled part."
        )

    def _drawn_volumes(self, origins: np.ndarray, shares: np.ndarray) -> np.ndarray:
        def among(totals: np.ndarray) -> np.ndarray:
            return totals.searchsorted(shares * totals[-1], "right")

        if self._weights is not None:
            return among(self._weights)
        if self._instances is None or not self._instances[-1]:
            return among(self._voxels)
        index, crop = self._crops[0]
        is_centred = crop.is_centred(draws.Draws(origins, index))
        return np.where(is_centred, among(self._instances), among(self._voxels))

    def _crops_of(
        self, volumes: list[int], origins: np.ndarray, instances: np.ndarray
    ) -> list[Crop | None]:
        """None for one that is not valid enough."""
        regions = [self._volumes.measured(self._regions[volume]) for volume in volumes]
        shapes, stored = (
            np.array([getattr(r, k) for r in regions]) for k in ("shape", "voxel_size")
        )
        warp, sizes, placed = Warps.identity(shapes), stored, None
        findings: list[list[Finding]] = [[] for _ in regions]
        for index, step in enumerate(self.geometry):
            values: Sequence[np.ndarray] = [sizes] * len(step.also_reads)
            if isinstance(step, RandomCropVolume) and step.also_reads:
                centres = [region.centres[step.centres] for region in regions]
                if placed is None:
                    values = stacked_points(list(map(Points.of_one, centres, instances)))
                else:
                    boxes, wholes = boxes_of(warp.regions(shapes)), [r.whole for r in regions]
                    values = stacked_points(list(map(Points.near, centres, boxes, wholes)))
            for i, finding in step.findings(warp, *values):
                findings[i].append(finding)
            warp = step.extend(warp, draws.Draws(origins, index), *values)
            placed = warp if isinstance(step, RandomCropVolume) else placed
            if step.new_voxel_size:
                sizes = np.array([step.new_voxel_size] * len(warp), np.float32)
        if self._grid:
            placed = warp.crop(list(map(self._corner, volumes, origins[:, 3])), self._grid.shape)
            warp = placed.padded(self._grid.fill_value, self._grid.reflect)
        begins = np.zeros((len(warp), 3))
        if placed:
            spans = placed.matrices[..., :3] * (placed.shapes[:, None] - 1)
            lows = placed.matrices[..., 3] + np.minimum(spans, 0).sum(axis=2)
            begins = np.rint((lows + 0.5) * stored / sizes - 0.5)
        parts = widened(warp, self.drawn.with_margin).regions(shapes, tightly=True)
        around = widened(warp, self._reach).regions(shapes, tightly=True)
        onto = map(warp.onto(parts).at, range(len(warp)))
        crops = map(Crop, volumes, boxes_of(parts), boxes_of(around), onto, sizes, begins, findings)
        are_valid = self._are_valid(regions, warp, shapes)
        return [crop if is_valid else None for crop, is_valid in zip(crops, are_valid, strict=True)]

    def _corner(self, volume: int, tile: int) -> list[int]:
        sides = self._tiles[volume]
        places = np.unravel_index(tile, list(map(len, sides)), order="F")
        return [side[place] for side, place in zip(sides, places, strict=True)]

    def _are_valid(self, regions: Sequence[Region], warp: Warps, shapes: np.ndarray) -> list[bool]:
        if not self._least_valid:
            return [True] * len(warp)
        boxes, warp = warp.narrowed(shapes, tightly=True)
        sources = ([mask] for mask in map(self._volumes.read_valid, regions, boxes))
        masks = map(resample.resample_nearest_batch, sources, map(warp.at, range(len(warp))))
        return [np.count_nonzero(valid) >= self._least_valid * valid.size for valid in masks]


def _placement(step: Any) -> list[Any]:
    names = (field.name for field in dataclasses.fields(step))
    return [step.name, {k: getattr(step, k) for k in names if k not in step.value_fields}]


def _wants_margin(step: Any) -> bool:
    return isinstance(step, targets.Target) and step.wants_margin


def _contiguous(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key: reorder.contiguous(array) for key, array in arrays.items()}
