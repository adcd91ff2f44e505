"""Finds the plans that would run, but ruin pixels, leave annotations behind or lose a step."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bakeline.builders.planning import record_checks
from bakeline.data.core import keys
from bakeline.data.core.choice import leaves
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Plan
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Step
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import true_shape
from bakeline.data.steps.image.mixes import RandomCutmix
from bakeline.data.steps.keras_inputs import KerasInputs
from bakeline.data.steps.output import OutputBlock
from bakeline.data.steps.volume import volume_pass
from bakeline.errors import ConfigError

_LOG = logging.getLogger("bakeline")

_RENAME = (
    f"Name it {keys.MASK}, {keys.LABELS}, {keys.ALPHA} or {F.image_additional_channels}, which "
    f"follow; or {F.original_image}, if it is meant to stay."
)


def checked(plan: Plan, more: Iterable[str] = ()) -> Plan:
    """Returns the plan, or raises ConfigError. A reader that keeps bad annotations only warns."""
    found = [*problems(plan), *more]
    if found and (plan.strict or plan.on_bad_annotation is not OnBadAnnotation.KEEP):
        raise ConfigError("\n".join(found))
    for problem in found:
        _LOG.warning("%s", problem)
    return plan


def problems(plan: Plan) -> list[str]:
    """Raises ConfigError for a step that cannot run at all."""
    specs, found = plan.source.specs(), list[str]()
    for step in plan.steps:
        before, specs = specs, step.specs(specs)
        found += step.problems(before)
    found += _unmoved_keys(plan.source.own_shapes, plan.steps)
    if not specs.keys() & {keys.LABELS, keys.MASK}:
        found += _changed_shares(plan.steps)
    if isinstance(plan.form, KerasInputs):
        plan.form.arrange(specs)
        found += _unlocated(plan, plan.form, specs)
    return list(dict.fromkeys([*found, *record_checks.problems(plan)]))


def _changed_shares(steps: Sequence[Step]) -> Iterator[str]:
    """A label can match the two images' shares only while all of their pixels stay."""
    places = (i for i, s in enumerate(steps) if RandomCutmix in map(type, leaves([s])))
    for step in leaves(steps[next(places, len(steps)) + 1 :]):
        if step.covers_pixels or (step.moves_pixels and not step.keeps_boxes):
            yield (
                f"{step.name} would change the images' shares, by which random_cutmix has weighed "
                "their labels. Put it before random_cutmix, and keep only one of those."
            )


def _unlocated(plan: Plan, form: KerasInputs, specs: Specs) -> Iterator[str]:
    in_pixels = any(isinstance(step, OutputBlock) and step.pixel_boxes for step in plan.steps)
    named = {key: specs[key] for key in form.keys}
    if plan.batching and not in_pixels and true_shape.is_needed(named):
        yield (
            "output names fractions of images whose sizes vary, so padding would misplace "
            "them. Resize the images, or set pixel_boxes."
        )


def _unmoved_keys(shapes: Mapping[str, tuple[int, ...]], steps: Sequence[Any]) -> Iterator[str]:
    """Of records whose keys are the user's own. In their shapes, -1 is a size that varies."""
    step = next((step for step in steps if step.moves_pixels), None)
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
            yield f'{step.name} moves the image, but not "{key}". {cure}'
