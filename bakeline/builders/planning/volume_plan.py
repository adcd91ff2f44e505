"""The parts of a plan that concern volumes: a volume_input_reader's, and the valid mask."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

from bakeline.data.core.keys import VALID_MASK
from bakeline.data.core.plan import RecordSource
from bakeline.data.layouts.volume import VolumeLayout
from bakeline.data.steps.volume.intensity import NormalizeVolume
from bakeline.data.steps.volume.targets import Target
from bakeline.data.steps.volume.volume_pass import GeometricStep, VolumeStep
from bakeline.data.steps.volume.warps import LeastValid, RandomCropVolume
from bakeline.data.volumes.regions import Entry, Needs, Regions
from bakeline.data.volumes.source import Grid, VolumeSource
from bakeline.data.volumes.volume import Files
from bakeline.errors import ConfigError
from bakeline.kernels.checks import MAX_AXIS
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.volume_reader_pb2 import Volume

Steps = tuple[Any, ...]

_LOG = logging.getLogger("bakeline")
_FOR_RECORDS = (
    *("load_", "label_map", "use_", "expand_", "mask_type", "num_keypoints", "num_additional"),
    *("sample_from", "identity_", "feature", "layout", "input_type", "max_", "apply_", "keep_"),
    *("keypoint_", "include_source", "include_true", "frame_", "approximate", "compact", "jpeg_"),
    "group_by_",
)
_MOST_CROPS = 2**40


def with_defaults(reader: InputReader) -> InputReader:
    merged, output = InputReader(), reader.output
    if reader.volume_input_reader.HasField("grid"):
        merged = InputReader(shuffle=False, num_epochs=1)
    if VALID_MASK in (*output.x, *output.y, *output.sample_weight):
        merged.include_valid_mask = True
    merged.MergeFrom(reader)
    return merged


def of_reader(reader: InputReader, steps: Steps) -> tuple[VolumeSource, Steps]:
    """Opens the volumes, and computes what is not cached. Returns the steps that apply, too."""
    config = reader.volume_input_reader
    for field, value in reader.ListFields():
        if value and field.name.startswith(_FOR_RECORDS):
            raise ConfigError(f"{field.name} is for records, not for a volume_input_reader.")
    if config.crops_per_epoch > _MOST_CROPS or (
        config.HasField("crops_per_epoch") and not config.crops_per_epoch
    ):
        raise ConfigError(f"crops_per_epoch is {config.crops_per_epoch}; give 1 to 2^40.")
    entries, grid = _entries(config.volume), None
    if config.HasField("grid"):
        grid, is_weighted = _grid(config.grid, steps), entries[0].weight is not None
        if config.crops_per_epoch or is_weighted:
            _LOG.info("With a grid, crops_per_epoch and weight play no part.")
        entries = [dataclasses.replace(entry, weight=None) for entry in entries]
        steps = _without(steps, lambda step: step.is_random, "a grid")
    if not entries[0].files.labels:
        for step in (step for step in steps if isinstance(step, Target) and not grid):
            raise ConfigError(
                f"{step.name} needs volumes with labels. Give those, or remove the "
                "step. To predict with the same steps, give the reader a grid."
            )
        steps = _without(steps, lambda step: isinstance(step, Target), "no labels")
        steps = tuple(map(_uncentred, steps))
        if config.load_skeletons:
            raise ConfigError("load_skeletons needs volumes with labels.")
    regions = Regions(entries, _needs(steps, config.load_skeletons), reader.index_dir or None)
    drawn = next((i for i, s in enumerate(steps) if not isinstance(s, GeometricStep)), len(steps))
    source = VolumeSource(regions, 0 if grid else config.crops_per_epoch, grid)
    return source, (*steps[:drawn], *_with_filters(steps[drawn:]))


def of_records(
    reader: InputReader, source: RecordSource, steps: Steps
) -> tuple[RecordSource, Steps]:
    filtered = without_a_volume_reader(steps)
    if isinstance(source.layout, VolumeLayout) and (reader.include_valid_mask or filtered != steps):
        layout = dataclasses.replace(source.layout, has_valid_mask=True)
        return dataclasses.replace(source, layout=layout), filtered
    if reader.include_valid_mask or filtered != steps:
        raise ConfigError("include_valid_mask and min_valid_fraction need volume records.")
    return source, steps


def without_a_volume_reader(steps: Steps) -> Steps:
    if any(isinstance(step, NormalizeVolume) and step.whole_volume for step in steps):
        raise ConfigError(
            "whole_volume needs a volume_input_reader. To normalise a whole record, put "
            "normalize_volume before the crop."
        )
    return _with_filters(steps)


def _with_filters(steps: Steps) -> Steps:
    """A crop with a min_valid_fraction gets a filter after its neighbouring volume steps."""
    result, waiting = list[Any](), list[LeastValid]()
    for step in steps:
        if not isinstance(step, VolumeStep):
            result, waiting = [*result, *waiting], []
        result.append(step)
        if isinstance(step, RandomCropVolume) and step.min_valid_fraction:
            waiting.append(LeastValid(step))
    return (*result, *waiting)


def _entries(volumes: Sequence[Volume]) -> list[Entry]:
    if not volumes or not all(volume.image for volume in volumes):
        raise ConfigError(
            'Each volume_input_reader needs images, as in volume { image: "a.zarr" labels: '
            '"a.h5:label" }.'
        )
    for name in ("labels", "weight"):
        if len({volume.HasField(name) for volume in volumes}) > 1:
            lacking = next(volume.image for volume in volumes if not volume.HasField(name))
            raise ConfigError(f"{lacking} has no {name}. Give all volumes that field, or none.")
    weights = [volume.weight for volume in volumes if volume.HasField("weight")]
    if weights and not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
        raise ConfigError(f"The volumes' weights are {weights}. Give none below 0, and not all 0.")
    return list(map(_entry, volumes))


def _entry(volume: Volume) -> Entry:
    if volume.skeletons and not volume.labels:
        raise ConfigError(f"{volume.image} has skeletons, but no labels.")
    if volume.HasField("skeleton_units") and not volume.skeletons:
        raise ConfigError(f"{volume.image} has skeleton_units, but no skeletons.")
    files = Files(
        volume.image,
        volume.labels or None,
        volume.mask or None,
        volume.axes.upper() or None,
        volume.label_axes.upper() or None,
        tuple(volume.voxel_size) or None,
        tuple(volume.ignore_label),
    )
    weight = volume.weight if volume.HasField("weight") else None
    are_physical = volume.skeleton_units == Volume.PHYSICAL
    return Entry(
        files, volume.skeletons, are_physical, tuple(volume.begin), tuple(volume.end), weight
    )


def _grid(config: Any, steps: Steps) -> Grid:
    crops = [step.shape for step in steps if isinstance(step, RandomCropVolume)]
    shape = tuple(config.shape) or (crops[-1] if crops else ())
    if len(shape) != 3 or not all(0 < size <= MAX_AXIS for size in shape):
        raise ConfigError(f"The grid's shape is {list(shape)}; give three sizes, for X, Y, Z.")
    overlap = tuple(config.overlap) or tuple(size // 4 for size in shape)
    if len(overlap) != 3 or not all(0 <= o < n for o, n in zip(overlap, shape, strict=True)):
        raise ConfigError(
            f"The grid's overlap is {list(overlap)}; give three numbers from 0 up, each below its "
            f"side of {list(shape)}."
        )
    kept = [step for step in steps if not step.is_random]
    if any(
        isinstance(b, GeometricStep) and not isinstance(a, GeometricStep)
        for a, b in itertools.pairwise(kept)
    ):
        raise ConfigError("With a grid, resample_volume must come before all other kinds of step.")
    return Grid(shape, overlap)


def _without(steps: Steps, unwanted: Any, reason: str) -> Steps:
    if names := [step.name for step in steps if unwanted(step)]:
        _LOG.info("With %s, these steps are left out: %s.", reason, ", ".join(names))
    return tuple(step for step in steps if not unwanted(step))


def _uncentred(step: Any) -> Any:
    is_crop = isinstance(step, RandomCropVolume)
    return dataclasses.replace(step, instance_probability=0) if is_crop else step


def _needs(steps: Steps, load_skeletons: bool) -> Needs:
    ranges = {s.percentiles for s in steps if isinstance(s, NormalizeVolume) and s.whole_volume}
    if len(ranges) > 1:
        raise ConfigError("Two normalize_volume steps have whole_volume. Keep one.")
    centres = any(isinstance(s, RandomCropVolume) and s.instance_probability for s in steps)
    bakes = any(isinstance(step, Target) and step.needs_skeletons for step in steps)
    return Needs(load_skeletons or centres or bakes, next(iter(ranges), None))
