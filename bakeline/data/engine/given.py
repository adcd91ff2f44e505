"""Runs a plan's steps on examples that a caller gives, in place of a source's."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.choice import leaves
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import KernelDevice, KernelStep
from bakeline.data.core.plan import Form, Plan, Source
from bakeline.data.core.record_issues import RecordIssues
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.core.step import FilterStep, Numbered
from bakeline.data.engine.chunk import of_origins
from bakeline.data.engine.delivery import StaysOnDevice
from bakeline.data.engine.program import Program
from bakeline.data.engine.stage import Resources, Stage
from bakeline.data.layouts import annotation_checks
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.batch_pixels import MAPS
from bakeline.data.steps.image_batch import BOXES, is_inside
from bakeline.data.steps.image_step import ColorStep, ImageStep
from bakeline.errors import DataError
from bakeline.kernels.runtime import pinned
from bakeline.kernels.runtime.arrays import Array, gpu_of, module_of, move
from bakeline.kernels.runtime.devices import use_gpu

Arrays = dict[str, Array]

_VOXEL_SIZE, _COUNT = "voxel_size", F.num_groundtruth_boxes
_MOST_EXACT = 2**24  # in a float32


@dataclass(frozen=True)
class GivenSource(Source):
    """given are the specs of one example, which may be padded."""

    given: Specs
    for_images: bool  # whether an image step will move all that it knows

    def specs(self) -> Specs:
        specs = dict(self.given)
        if not self.for_images:
            return {_VOXEL_SIZE: Spec([3]), **specs}
        for key in self.odd_maps:
            specs[key] = Spec([*specs[key].shape[:2], 1])
        for key in keys.of_kind(specs, *keys.GRIDS) if F.true_image_shape in specs else ():
            shape, axis = list(specs[key].shape), keys.GRIDS[keys.KINDS[key]].axis
            shape[axis : axis + 2] = None, None
            specs[key] = specs[key].but(shape=shape)
        return specs

    @functools.cached_property
    def odd_maps(self) -> list[str]:
        """The label maps that go through image steps as float32 [H, W, 1]."""
        maps = {key: self.given[key] for key in MAPS if self.for_images and key in self.given}
        return [
            key
            for key, spec in maps.items()
            if spec.dtype.kind in "biuf"
            and (spec.rank == 2 or (spec.shape[2:] == (1,) and spec.dtype != np.uint8))
        ]

    @property
    def own_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return {key: tuple(n or -1 for n in spec.shape) for key, spec in self.given.items()}

    def name_of(self, origin: Origin) -> str:
        return f"example {origin.record}"


@dataclass(frozen=True)
class _Only(Form):
    keys: tuple[str, ...]

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        return {key: batch[key] for key in self.keys}


class _NoReading:
    starts = np.zeros(1, np.int64)

    def __init__(self, specs: Specs) -> None:
        self._specs = specs

    def first_stage(self, steps: Sequence[Numbered]) -> tuple[Stage, Sequence[Numbered]]:
        return Stage([], lambda chunk: chunk, self._specs), steps


class Runner:
    """Threads may share it.

    Attributes:
        reads: the keys that the steps need.
        writes: the specs of the keys that they change or add, for one example.
    """

    def __init__(self, plan: Plan, fallback: Callable[[], Any], *, is_batch: bool) -> None:
        source = plan.source
        assert isinstance(source, GivenSource) and plan.batching
        self._source, self._fallback, self._log = source, fallback, plan.new_log()
        self._padding_class, self._specs = plan.batching.padding_class, source.specs()
        reads, writes, specs = dict[str, None](), dict[str, None](), self._specs
        self._doubts_range = False  # until an image has shown that its values go beyond 1
        for step in plan.steps:
            before, specs = specs, step.specs(specs)
            if any(isinstance(each, ColorStep) and each.clips for each in leaves([step])):
                self._doubts_range |= before[F.image].range is None
            used, made = _keys_of(step, before, specs)
            reads |= dict.fromkeys(key for key in used if key not in writes)
            writes |= dict.fromkeys(made)
        self._specs = {key: self._specs[key] for key in reads}
        self.reads = [key for key in reads if key in source.given]
        self.writes = {key: specs[key] for key in writes if key in specs}
        self.drops = [key for key in self.reads if key not in specs]
        self._plan = replace(plan, form=_Only(tuple(self.writes)))

        for key in source.odd_maps:
            like = source.given[key]
            self.writes[key] = Spec(self.writes[key].shape[: like.rank], like.dtype)
        # Lists of objects keep their length, unless an example can show a change by its shape.
        self._lists = keys.of_kind(self.writes.keys() & self.reads, *keys.PER_BOX_KINDS)
        if not is_batch and any(step.may_drop_boxes for step in plan.steps):
            self._lists = []
        for key in () if any(step.adds_boxes for step in plan.steps) else self._lists:
            shape = source.given[key].shape[0], *self.writes[key].shape[1:]
            self.writes[key] = self.writes[key].but(shape=shape)
        self._pool = plan.kernel_device.executor().host_pool()
        self._programs: dict[tuple[int | None, StaysOnDevice], Program] = {}

    def __call__(
        self, stacks: Arrays, origins: np.ndarray, stays: StaysOnDevice
    ) -> tuple[list[int], Arrays]:
        """Returns the indices of the examples that no filter has dropped, and their stacks.

        If any of the stacks is on a GPU, the steps run there, and the results that `stays` wants.
        """
        gpu = next((gpu for gpu in map(gpu_of, stacks.values()) if gpu is not None), None)
        program, outer = self._program(gpu, stays), pinned.host_pool.set(self._pool)
        try:
            with use_gpu(gpu):
                chunk = of_origins(origins)
                chunk.columns = self._columns(stacks, origins)
                chunk = program.prepare(chunk)
                if chunk.error:
                    raise chunk.error
                if not len(chunk):
                    return [], {}
                results = self._as_given(
                    program.deliver(chunk, len(chunk)).batches[0].arrays, stacks
                )
                return chunk.progress[:, 0].tolist(), results
        finally:
            pinned.host_pool.reset(outer)

    def _program(self, gpu: int | None, stays: StaysOnDevice) -> Program:
        if (gpu, stays) not in self._programs:
            plan = self._plan
            if gpu is not None:
                plan = replace(plan, kernel_device=KernelDevice("GPU", gpu))
            resources = Resources(plan, self._fallback, self._log)
            resources.use_device()
            self._programs[gpu, stays] = Program(
                _NoReading(self._specs), resources, None if gpu is None else stays
            )
        return self._programs[gpu, stays]

    def _columns(self, stacks: Arrays, origins: np.ndarray) -> dict[str, Column]:
        stacks = dict(stacks)
        if self._doubts_range:
            self._check_range(stacks[F.image])
        if _VOXEL_SIZE in self._specs:
            stacks.setdefault(_VOXEL_SIZE, np.ones((len(origins), 3), np.float32))
        for key in self._source.odd_maps:
            if (labels := stacks[key]).dtype.kind in "iu" and abs(labels).max() > _MOST_EXACT:
                raise DataError(f'"{key}" has ids above {_MOST_EXACT:,}. Number them from 0.')
            stacks[key] = labels.astype(np.float32).reshape(*labels.shape[:3], 1)
        if not self._source.for_images:
            return {key: Column(None, stack) for key, stack in stacks.items()}
        shapes = {key: np.tile(s.shape[1:], (len(origins), 1)) for key, s in stacks.items()}
        if BOXES in stacks:
            counts = self._box_counts(stacks, origins)
            for key in keys.of_kind(stacks, *keys.PER_BOX_KINDS):
                if stacks[key].shape[1] == stacks[BOXES].shape[1]:
                    shapes[key][:, 0] = counts
        if F.true_image_shape in stacks:
            sizes = move(stacks[F.true_image_shape], None)[:, :2]
            for key in keys.of_kind(stacks, *keys.GRIDS):
                axis = keys.GRIDS[keys.KINDS[key]].axis
                shapes[key][:, axis : axis + 2].clip(0, sizes, shapes[key][:, axis : axis + 2])
        return {
            key: Column(None, stack, list(map(tuple, shapes[key].tolist())))
            for key, stack in stacks.items()
        }

    def _check_range(self, images: Array) -> None:
        highest = float(images.max()) if images.size else 0
        if highest > 1 or images.dtype.kind != "f":
            self._doubts_range = False
        elif highest > 0:
            raise DataError(
                "The image has no value above 1, but colour steps take values from 0 to 255. Scale "
                "it after the transform, or begin with step { normalize_image { original_maxval: 1 "
                "target_maxval: 255 } }."
            )

    def _box_counts(self, stacks: Arrays, origins: np.ndarray) -> np.ndarray:
        """Without a count, the last boxes are padding if all four of their values are equal."""
        boxes, issues = move(stacks[BOXES], None), RecordIssues()
        places = np.arange(1, boxes.shape[1] + 1)
        counts = (places * (boxes != boxes[..., :1]).any(axis=2)).max(axis=1, initial=0)
        if _COUNT in stacks:
            counts = move(stacks[_COUNT], None).clip(0, boxes.shape[1])
        is_box = is_inside(counts, boxes.shape[1])
        sound = annotation_checks.are_sound(boxes[..., :2], boxes[..., 2:]).all(axis=2)
        issues.diagnose(
            (is_box & ~sound).any(axis=1),
            lambda i: annotation_checks.diagnose_boxes(boxes[i, : counts[i]]),
        )
        for i, finding in issues.findings:
            if self._log.refuses(finding.kind):
                raise DataError(self._log.describe(finding, Origin(*origins[i].tolist())))
        classes = stacks.get(F.groundtruth_classes)
        if classes is not None and classes.shape == is_box.shape:
            for other in set(move(classes, None)[~is_box].tolist()) - {self._padding_class}:
                raise DataError(f"Padded boxes have the class {other}. Pass padding_class={other}.")
        return counts

    def _as_given(self, results: Arrays, stacks: Arrays) -> Arrays:
        for key in self._source.odd_maps:
            shape = results[key].shape[: stacks[key].ndim]
            results[key] = results[key].astype(stacks[key].dtype).reshape(shape)
        for key in self._lists:
            if (missing := stacks[key].shape[1] - results[key].shape[1]) > 0:
                widths = [(0, missing * (axis == 1)) for axis in range(results[key].ndim)]
                fill = self._padding_class * (key == F.groundtruth_classes)
                results[key] = module_of(results[key]).pad(
                    results[key], widths, constant_values=fill
                )
        return results


def _keys_of(step: Any, before: Specs, after: Specs) -> tuple[Sequence[str], Sequence[str]]:
    """What a step reads, and what it writes."""
    if isinstance(step, KernelStep):
        return step.reads(before), list(step.writes(before))
    if isinstance(step, FilterStep):
        return step.reads, ()
    if not isinstance(step, ImageStep):
        return list(before), list(after)
    known = {*keys.KINDS, _COUNT, F.true_image_shape} - {F.original_image}
    return [k for k in before if k in known], [k for k in after if k in known or k not in before]
