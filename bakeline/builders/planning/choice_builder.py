"""Chooses the form of a `one_of`, by the kind of its steps."""

from typing import Any

import numpy as np

from bakeline.data.core.choice import Choice, leaves
from bakeline.data.steps.image.boxes import AnnotationStep
from bakeline.data.steps.image.choices import OneOf, OneOfMixes
from bakeline.data.steps.image_step import ImageStep, MixingStep
from bakeline.data.steps.volume.choices import OneOfIntensities, OneOfWarps
from bakeline.data.steps.volume.volume_pass import (
    GeometricStep,
    IntensityStep,
    VolumeStep,
)
from bakeline.data.steps.volume.warps import RandomCropVolume
from bakeline.errors import ConfigError

# Each form, and what all of its steps must be.
_FORMS: dict[type[Choice], type] = {
    OneOf: ImageStep,
    OneOfWarps: GeometricStep,
    OneOfIntensities: IntensityStep,
}


def build(**settings: Any) -> Choice:
    """Takes the message's fields, with its steps built."""
    given = _flat(Choice(**settings))
    for step in (step for step in given.step if not _can_be_optional(step)):
        raise ConfigError(
            f"{step.name} must act on every example or on none. Put it outside of the one_of."
        )
    fitting = (f for f, kind in _FORMS.items() if all(isinstance(s, kind) for s in given.step))
    if (form := next(fitting, None)) is None:
        raise ConfigError(
            f"{', '.join(step.name for step in given.step)} are of several kinds. Give the image "
            "steps, the steps that move voxels and those that change intensities a one_of each."
        )
    if any(isinstance(step, MixingStep) for step in given.step):
        form = OneOfMixes
    return form(given.step, given.weights, given.probability)


def _can_be_optional(step: Any) -> bool:
    """The others give what later steps, or the way back, count on."""
    if isinstance(step, AnnotationStep | VolumeStep):
        return step.is_random and not isinstance(step, RandomCropVolume)
    return isinstance(step, ImageStep)


def _flat(choice: Choice) -> Choice:
    """With the steps of each inner one_of in its place. Those are flat already."""
    if not any(isinstance(step, Choice) for step in choice.step):
        return choice
    weights, missing = list[float](), 1 - choice.probability
    for step, share in zip(choice.step, np.diff(choice.ends, prepend=0), strict=True):
        inner = step if isinstance(step, Choice) else Choice((step,))
        weights += (share * np.diff(inner.ends, prepend=0)).tolist()
        missing += share * (1 - inner.probability)
    steps = tuple(leaves(choice.step))
    return (
        Choice(steps, tuple(weights), max(1 - float(missing), 0))
        if any(weights)
        else Choice(steps, (), 0)
    )
