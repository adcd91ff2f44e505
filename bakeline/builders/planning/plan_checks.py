"""Finds the plans that would run, but ruin pixels, leave annotations behind or lose a step."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bakeline.builders import plan_steps, units
from bakeline.builders.planning import record_checks
from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Plan
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import true_shape
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.steps.image import boxes, entropy, matting
from bakeline.data.steps.output import Output
from bakeline.data.steps.user_step import TensorStep, UserStep
from bakeline.data.steps.volume import volume_pass
from bakeline.errors import ConfigError

_LOG = logging.getLogger("bakeline")

_RENAME = (
    f"Name it {keys.MASK}, {keys.LABELS}, {keys.ALPHA} or {F.image_additional_channels}, which "
    f"follow; or {F.original_image}, if it is meant to stay."
)


def checked(plan: Plan) -> Plan:
    """Returns the plan, or raises ConfigError. A reader that keeps bad annotations only warns."""
    found = problems(plan)
    if found and (plan.strict or plan.on_bad_annotation is not OnBadAnnotation.KEEP):
        raise ConfigError("\n".join(found))
    for problem in found:
        _LOG.warning("%s", problem)
    return plan


def problems(plan: Plan) -> list[str]:
    layout, steps = plan_steps.innermost(plan.layout), list(plan_steps.unfused(plan.steps))
    shapes = getattr(layout, "shapes", {})
    found = [
        *units.problems(layout, steps),
        *_unmoved_keys(shapes, steps),
        *_lost_effects(keys.FOREGROUND in shapes, steps),
        *record_checks.problems(plan),
    ]
    return list(dict.fromkeys(found))


class LostSize:
    """Warns, once, if padding leaves nothing that says what the coordinates are fractions of."""

    def __init__(self, plan: Plan) -> None:
        steps = list(plan_steps.unfused(plan.steps))
        self._may_warn = not plan_steps.gives_pixels(steps)
        self._resized = any(map(plan_steps.changes_size, steps))

    def check(self, element: Any, *, batched: bool = False) -> None:
        """element holds the tensors or the specs of an example or a batch that gets padded."""
        if not (self._may_warn and isinstance(element, Mapping)):
            return
        has_size = F.original_image_spatial_shape in element and not self._resized
        if not has_size and true_shape.is_needed(element, batched=batched):
            self._may_warn = False
            _LOG.warning(
                "Images are padded in their batches, but boxes and keypoints stay fractions of the "
                "unpadded size, which no key gives. Set include_true_image_shape: true in the "
                "reader, or end its steps with resize_image."
            )


def _lost_effects(has_foreground: bool, steps: Sequence[Any]) -> Iterator[str]:
    """Finds the steps whose work a later one throws away."""
    pending: dict[str, Any] = {}  # a step whose result has not been used, by what it wrote
    for step in steps:
        name, lost = plan_steps.name_of(step), list[Any]()
        if has_foreground and isinstance(step, plan_steps.RECOLORS):
            pending["colors"] = step
        elif isinstance(step, entropy.ComputeEntropy):
            pending["entropy"] = step
        elif isinstance(step, boxes.ConvertClassLogitsToSoftmax):
            pending["scores"] = step
        elif isinstance(step, boxes.RemapLabels):
            pending["ids"] = step
        elif isinstance(step, entropy.FilterByEntropy):
            pending.pop("entropy", None)
        elif isinstance(step, boxes.DropLabelProbabilistically):
            pending.pop("ids", None)
        elif isinstance(step, UserStep | TensorStep):  # which may use anything
            pending.clear()
        elif isinstance(step, matting.EstimateForeground):
            has_foreground = True
            pending.pop("colors", None)
        elif isinstance(step, matting.CompositeBackground):
            has_foreground = True
            if colors := pending.pop("colors", None):
                yield (
                    f"{plan_steps.name_of(colors)} would have no effect, since {name} builds the "
                    "image anew from the foreground. Put it before estimate_foreground, or after "
                    f"{name}."
                )
        elif isinstance(step, Transform):
            uses_scores = step.use_scores and not step.merge_boxes
            name, lost = "the input function", ["entropy", "ids" if uses_scores else "scores"]
        elif isinstance(step, Output) and step.form != "DICT":
            name, lost = f"form: {step.form}", ["entropy"]
        for key in pending.keys() & lost:
            yield (
                f"{plan_steps.name_of(pending[key])} would have no effect, since {name} does not "
                f"give the {key} that it makes. Remove it."
            )


def _unmoved_keys(shapes: Mapping[str, tuple[int, ...]], steps: Sequence[Any]) -> Iterator[str]:
    """Of records whose keys are the user's own. In their shapes, -1 is a size that varies."""
    movers = (*plan_steps.MOVES, volume_pass.GeometricStep)
    step = next((step for step in steps if isinstance(step, movers)), None)
    is_volume = isinstance(step, volume_pass.GeometricStep)
    size = shapes.get(F.image, ())[:-1]
    if step is None or len(size) != (3 if is_volume else 2):  # the step refuses such an image
        return
    for key, shape in shapes.items():
        kind, cure = keys.KINDS.get(key), ""
        if key in volume_pass.MOVED_KEYS:
            if key != F.image and not is_volume:
                cure = "Store the image as [X, Y, Z, C], and use the volume steps."
        elif kind is None:
            is_picture = shape[:2] == (-1, -1)  # only a declared IMAGE has two sizes that vary
            if is_picture or size in (shape[: len(size)], shape[-len(size) :]):
                cure = _RENAME
        elif is_volume and kind in (*keys.COORDINATE_KINDS, Kind.MASKS):
            cure = "Store objects in instance_labels, and points in skeleton_points."
        elif is_volume and kind in keys.PER_PIXEL_KINDS:
            follows = volume_pass.follows(key, len(shape))
            cure = "" if follows else "Store it as [X, Y, Z] or [X, Y, Z, C]."
        if cure:
            yield f'{plan_steps.name_of(step)} moves the image, but not "{key}". {cure}'
