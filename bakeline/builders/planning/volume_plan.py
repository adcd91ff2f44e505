"""The parts of a plan that concern volumes: a volume_input_reader's, and the valid mask."""

import dataclasses
import itertools
import logging
import math
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeline.data.core.keys import VALID_MASK
from bakeline.data.core.plan import RecordSource
from bakeline.data.core.specs import Specs
from bakeline.data.layouts.volume import VolumeLayout
from bakeline.data.steps.volume.intensity import AsFloat, NormalizeVolume
from bakeline.data.steps.volume.targets import MarkValid, SkeletonToMask, Target
from bakeline.data.steps.volume.volume_pass import GeometricStep, VolumeStep
from bakeline.data.steps.volume.warps import LeastValid, RandomCropVolume
from bakeline.data.volumes import cohorts
from bakeline.data.volumes.regions import Entry, Needs, Regions, Settings
from bakeline.data.volumes.source import Grid, VolumeSource
from bakeline.data.volumes.volume import Files
from bakeline.errors import ConfigError, NoFilesError, did_you_mean
from bakeline.kernels.checks import MAX_AXIS
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.volume_reader_pb2 import Volume, VolumeInputReader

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
    if config.HasField("unpack_gib") and not 0 < config.unpack_gib < math.inf:
        raise ConfigError(f"unpack_gib is {config.unpack_gib:g}; give a number above 0.")
    entries, grid = _entries(config), None
    if config.HasField("grid"):
        grid, is_weighted = _grid(config.grid, steps), entries[0].weight is not None
        if config.crops_per_epoch or is_weighted:
            _LOG.info("With a grid, crops_per_epoch and weight play no part.")
        entries = [dataclasses.replace(entry, weight=None) for entry in entries]
        steps = _for_a_grid(steps)
    if not entries[0].files.labels:
        for step in steps:
            if isinstance(step, Target) and not grid:
                raise ConfigError(
                    f"{step.name} needs volumes with labels. Give those, or remove the "
                    "step. To predict with the same steps, give the reader a grid."
                )
        steps = _without(steps, lambda step: isinstance(step, Target), "no labels")
        steps = tuple(map(_uncentred, steps))
        if config.load_skeletons:
            raise ConfigError("load_skeletons needs volumes with labels.")
    settings = Settings(
        reader.index_dir or None,
        math.ceil(config.unpack_gib * 2**30) or None,
        reader.strict,
        reader.HasField("on_bad_annotation") and reader.on_bad_annotation == InputReader.KEEP,
    )
    regions = Regions(entries, _needs(steps, config.load_skeletons), settings)
    source = VolumeSource(regions, 0 if grid else config.crops_per_epoch, grid)
    steps, drawn = with_scaled_windows(steps, source.specs()), len(_leading(steps))
    return source, (*steps[:drawn], *_with_filters(steps[drawn:]))


def of_records(
    reader: InputReader, source: RecordSource, steps: Steps, *, on_batch: bool
) -> tuple[RecordSource, Steps]:
    filtered, specs = without_a_volume_reader(steps), source.specs()
    is_asked = reader.include_valid_mask or filtered != steps
    marks = is_asked or (on_batch and not reader.HasField("include_valid_mask"))
    steps = with_scaled_windows(filtered, specs)
    if isinstance(source.layout, VolumeLayout):
        layout = dataclasses.replace(source.layout, has_valid_mask=True) if marks else source.layout
        return dataclasses.replace(source, layout=layout), steps
    like = next((key for key in ("instance_labels", "image") if key in specs), None)
    if like and (specs[like].rank or 0) >= 3 and any(isinstance(s, GeometricStep) for s in steps):
        adds = [MarkValid(like)] * (marks and VALID_MASK not in specs)
        return source, (*adds, *steps)
    if is_asked:
        raise ConfigError("include_valid_mask and min_valid_fraction need volume records.")
    return source, steps


def with_scaled_windows(steps: Steps, specs: Specs) -> Steps:
    """A window is in stored values, but steps divide an integer image when they make floats."""
    if "image" not in specs or not any(map(_is_window, steps)):
        return steps
    result, white = [], 1
    for step in steps:
        dtype = specs["image"].dtype
        white = np.iinfo(dtype).max if dtype.kind in "iu" else white
        specs = step.specs(specs)
        if _is_window(step):
            step = step.but(window=tuple(end / white for end in step.window))
        elif not isinstance(step, VolumeStep) and specs["image"].dtype != dtype:
            white = 1
        result.append(step)
    return tuple(result)


def _is_window(step: Any) -> bool:
    return isinstance(step, NormalizeVolume) and bool(step.window)


def _leading(steps: Steps) -> Steps:
    """Those that a reader draws before it reads."""
    return tuple(itertools.takewhile(lambda step: isinstance(step, GeometricStep), steps))


def _for_a_grid(steps: Steps) -> Steps:
    """Without the random steps, but with the values that the model was trained on."""
    first_crop = next((i for i, s in enumerate(steps) if isinstance(s, RandomCropVolume)), 0)
    steps = tuple(
        step.but(whole_volume=True)
        if i < first_crop and isinstance(step, NormalizeVolume) and step.mixes_voxels
        else step
        for i, step in enumerate(steps)
    )
    kept = _without(steps, lambda step: step.is_random, "a grid")
    inexact = [i for i, s in enumerate(steps) if isinstance(s, VolumeStep) and not s.exact]
    if not (inexact and steps[inexact[0]].is_random):
        return kept
    place = max(sum(not step.is_random for step in steps[: inexact[0]]), len(_leading(kept)))
    is_done = any(isinstance(s, VolumeStep) and not s.exact for s in kept[: place + 1])
    return kept if is_done else (*kept[:place], AsFloat(), *kept[place:])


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


def _entries(config: VolumeInputReader) -> list[Entry]:
    volumes = config.volume
    if not volumes or not all(bool(v.image) != bool(v.channel) and all(v.channel) for v in volumes):
        raise ConfigError(
            "Each volume of a volume_input_reader needs either an image or channels, as in "
            'volume { image: "a.zarr" labels: "a.h5:label" }.'
        )
    for name in ("labels", "weight"):
        if len({volume.HasField(name) for volume in volumes}) > 1:
            lacking = next(_paths(volume)[0] for volume in volumes if not volume.HasField(name))
            raise ConfigError(f"{lacking} has no {name}. Give all volumes that field, or none.")
    weights = [volume.weight for volume in volumes if volume.HasField("weight")]
    if weights and not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
        raise ConfigError(f"The volumes' weights are {weights}. Give none below 0, and not all 0.")
    entries = [
        _entry(v, case, config.as_float) for v in volumes for case in _cases(v, config.cases)
    ]
    found = {entry.case for entry in entries} - {""}
    if (config.cases or config.HasField("fold")) and not any(map(_patterns, volumes)):
        raise ConfigError("cases and fold need a volume with {case} in its paths.")
    for case in sorted(set(config.cases) - found):
        every = [case for volume in volumes for case in cohorts.names_in(_patterns(volume))]
        raise NoFilesError(f'cases lists "{case}", which has no files.{did_you_mean(case, every)}')
    if config.HasField("fold"):
        fold = cohorts.Fold(config.fold.count, config.fold.index, config.fold.held_out)
        if not any(map(fold.keeps, found)):
            raise ConfigError(
                f"The fold leaves none of the {len(found)} cases. Lower its count, or list `cases`."
            )
        if "" in (entry.case for entry in entries):
            raise ConfigError("With a fold, every volume needs {case} in its paths.")
        entries = [entry for entry in entries if fold.keeps(entry.case)]
    return entries


def _paths(volume: Volume) -> list[str]:
    """The images, then the labels, the mask and the skeletons, which may be empty."""
    paths = (*(volume.channel or [volume.image]), volume.labels, volume.mask, volume.skeletons)
    return list(map(os.path.expanduser, paths))


def _patterns(volume: Volume) -> list[str]:
    return [path for path in _paths(volume) if cohorts.CASE in path]


def _cases(volume: Volume, wanted: Sequence[str]) -> list[str]:
    return cohorts.cases_of(patterns, wanted) if (patterns := _patterns(volume)) else [""]


def _entry(volume: Volume, case: str, as_float: bool) -> Entry:
    image, *more, labels, mask, skeletons = (p.replace(cohorts.CASE, case) for p in _paths(volume))
    if skeletons and not labels:
        raise ConfigError(f"{image} has skeletons, but no labels.")
    if volume.HasField("skeleton_units") and not skeletons:
        raise ConfigError(f"{image} has skeleton_units, but no skeletons.")
    if not math.isfinite(volume.replace_nan):
        raise ConfigError(f"replace_nan is {volume.replace_nan}; give a finite number.")
    files = Files(
        image,
        labels or None,
        mask or None,
        volume.axes.upper() or None,
        volume.label_axes.upper() or None,
        tuple(volume.voxel_size) or None,
        tuple(volume.ignore_label),
        tuple(more),
        volume.as_stored,
        as_float,
        volume.replace_nan if volume.HasField("replace_nan") else None,
    )
    weight = volume.weight if volume.HasField("weight") else None
    are_physical = volume.skeleton_units == Volume.PHYSICAL
    return Entry(
        files, skeletons, are_physical, tuple(volume.begin), tuple(volume.end), weight, case
    )


def _grid(config: Any, steps: Steps) -> Grid:
    crops = [step for step in steps if isinstance(step, RandomCropVolume)]
    shape = tuple(config.shape) or (crops[-1].shape if crops else ())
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
    padding = next((crop for crop in crops[::-1] if crop.fill_value or crop.reflect), None)
    if padding and padding.fill_value and padding not in _leading(steps):
        raise ConfigError("With a grid, a crop with a fill_value must come before intensity steps.")
    return Grid(shape, overlap, *((padding.fill_value, padding.reflect) if padding else ()))


def _without(steps: Steps, unwanted: Any, reason: str) -> Steps:
    if names := [step.name for step in steps if unwanted(step)]:
        _LOG.info("With %s, these steps are left out: %s.", reason, ", ".join(names))
    return tuple(step for step in steps if not unwanted(step))


def _uncentred(step: Any) -> Any:
    is_crop = isinstance(step, RandomCropVolume)
    return step.but(instance_probability=0, class_probability=0) if is_crop else step


def _needs(steps: Steps, load_skeletons: bool) -> Needs:
    ranges = {s.percentiles for s in steps if isinstance(s, NormalizeVolume) and s.whole_volume}
    if len(ranges) > 1:
        raise ConfigError("Two normalize_volume steps have whole_volume. Keep one.")
    centres = any(isinstance(s, RandomCropVolume) and s.instance_probability for s in steps)
    bakes = any(isinstance(step, Target) and step.needs_skeletons for step in steps)
    kinds = {s.centres for s in _leading(steps) if isinstance(s, RandomCropVolume)} - {""}
    are_apart = any(isinstance(step, SkeletonToMask) and step.keep_apart for step in steps)
    skeletons = load_skeletons or centres or bakes
    return Needs(skeletons, next(iter(ranges), None), frozenset(kinds), are_apart)
