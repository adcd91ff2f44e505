"""Joins the neighbours that share a draw id, so that pixels and voxels are touched once."""

import itertools
from collections.abc import Sequence

from bakeline.data.codecs.images import DEFAULT_OPTIONS
from bakeline.data.core.plan import Plan
from bakeline.data.core.step import Numbered, Step
from bakeline.data.steps.class_label import ClassLabel
from bakeline.data.steps.detection.model_steps import DecodePixels, MakeTargets, PrepareLabels
from bakeline.data.steps.volume import volume_pass
from bakeline.data.tf.steps import view
from bakeline.data.tf.steps.fast_path import FastTransform


def fused(plan: Plan) -> list[Numbered]:
    groups = itertools.groupby(
        volume_pass.fold(plan.numbered),
        lambda each: (each.draw_id, isinstance(each.step, ClassLabel)),  # which only borrows its id
    )
    return [Numbered(key[0], _as_one([s for _, s in group], plan)) for key, group in groups]


def _as_one(steps: Sequence[Step], plan: Plan) -> Step:
    options = DEFAULT_OPTIONS  # unused where the pixels are decoded already
    if isinstance(steps[0], DecodePixels) and len(steps) > 1:
        options, steps = steps[0].options, steps[1:]
    if not isinstance(steps[0], PrepareLabels):
        (step,) = view.fold(steps)
        return step
    targets = steps[-1] if isinstance(steps[-1], MakeTargets) else None
    augmentations = tuple(steps[1 : -1 if targets else None])
    return FastTransform(
        steps[0].transform, augmentations, targets, options, plan.approximate_pixels
    )
