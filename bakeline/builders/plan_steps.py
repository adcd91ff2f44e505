"""A plan's steps as its config lists them, and the groups of steps that checks ask about."""

from collections.abc import Iterable, Iterator
from typing import Any

from bakeline.builders.planning import step_builder
from bakeline.data.core.plan import Layout
from bakeline.data.steps.image import (
    boxes,
    colors,
    distortions,
    fitting,
    flips,
    mixes,
    pads,
    policies,
    scales,
    values,
)
from bakeline.data.steps.output import Output
from bakeline.data.steps.volume.volume_pass import VolumePass
from bakeline.data.tf.steps import view
from bakeline.data.tf.steps.fast_path import FastTransform

PADS_WITH_COLOR = (
    pads.RandomPadImage,
    pads.RandomAbsolutePadImage,
    pads.RandomCropPadImage,
    fitting.Letterbox,
    distortions.RandomAffine,
    mixes.RandomMosaic,
)
POLICIES = (policies.AutoAugmentImage, policies.RandAugment)
CLIP_AT_255 = (
    colors.AdjustGamma,
    colors.RandomAdjustBrightness,
    colors.RandomAdjustContrast,
    colors.RandomAdjustHue,
    colors.RandomAdjustSaturation,
    colors.RandomDistortColor,
    colors.RandomJpegQuality,
    values.RandomPatchGaussian,
    values.RandomPixelValueScale,
    *POLICIES,
)
RECOLORS = (*CLIP_AT_255, colors.RandomRGBtoGray, distortions.RandomBlur, values.RandomBlackPatches)

# After these, what was at some fraction of the image is at another.
MOVES = (
    view.WindowStep,
    flips.RandomRotation90,
    *PADS_WITH_COLOR,
    pads.RandomSelfConcatImage,
    pads.SSDRandomCropPad,
    pads.SSDRandomCropPadFixedAspectRatio,
    scales.RandomScaleCropAndPadToSquare,
    scales.RandomSquareCropByScale,
    fitting.CenterCrop,
    mixes.RandomCopyPaste,
    mixes.RandomMixup,
    *POLICIES,
)
RESIZES = (
    fitting.ResizeShortestEdge,
    scales.RandomDownscaleToTargetPixels,
    scales.RandomImageScale,
    scales.RandomResizeMethod,
    scales.ResizeImage,
)

_NAMES = {make: name for name, make in step_builder.STEPS.items()} | {Output: "output"}


def unfused(steps: Iterable[Any]) -> Iterator[Any]:
    """In running order. A FastTransform gives itself, its augmentations and then its Transform."""
    for step in steps:
        if isinstance(step, view.Folded):
            yield from step.steps
        elif isinstance(step, VolumePass):
            yield from (*step.geometry, *step.intensity)
        elif isinstance(step, FastTransform):
            yield from (step, *step.augmentations, step.transform)
        else:
            yield step


def innermost(layout: Any) -> Layout:
    """The layout itself, without those that wrap it."""
    return innermost(layout.layout) if hasattr(layout, "layout") else layout


def name_of(step: Any) -> str:
    return _NAMES.get(type(step), type(step).__name__)


def gives_pixels(steps: Iterable[Any]) -> bool:
    """Whether boxes and keypoints end in pixels, not as fractions."""
    return any(isinstance(step, boxes.ScaleBoxesToPixelCoordinates) for step in steps)


def changes_size(step: Any) -> bool:
    is_flip = isinstance(step, flips.RandomHorizontalFlip | flips.RandomVerticalFlip)
    return isinstance(step, MOVES + RESIZES) and not is_flip


def is_random(step: Any) -> bool:
    return (
        name_of(step)
        .lower()
        .startswith(("rand", "ssd_random", "autoaugment", "composite", "drop_", "salt"))
    )
