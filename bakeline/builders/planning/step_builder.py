"""The step messages of either dialect to steps."""

import dataclasses
import inspect
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from google.protobuf.message import Message

from bakeline.builders.planning import choice_builder
from bakeline.data.core.keys import IGNORE_LABEL
from bakeline.data.core.step import Step
from bakeline.data.steps.image import (
    boxes,
    choices,
    colors,
    crops,
    distortions,
    entropy,
    fitting,
    flips,
    matting,
    mixes,
    pads,
    policies,
    rectangles,
    scales,
    values,
)
from bakeline.data.steps.segmentation import label_maps
from bakeline.data.steps.user_step import UserStep
from bakeline.data.steps.volume import intensity, targets, warps
from bakeline.errors import ConfigError, did_you_mean
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep

# None stands for a command, which cannot be given any and leaves them out.
UserSteps: TypeAlias = Mapping[str, Callable[..., Any]] | None
Inherited: TypeAlias = Mapping[str, Mapping[str, Any]] | None

# Each step takes its message's fields as keyword arguments.
_CLASSES: tuple[type[Step], ...] = (
    boxes.ConvertClassLogitsToSoftmax,
    boxes.DropLabelProbabilistically,
    boxes.RandomJitterBoxes,
    boxes.RemapClasses,
    boxes.RemapLabels,
    boxes.ScaleBoxesToPixelCoordinates,
    choices.OneOf,
    colors.AdjustGamma,
    colors.RandomAdjustBrightness,
    colors.RandomAdjustContrast,
    colors.RandomAdjustHue,
    colors.RandomAdjustSaturation,
    colors.RandomDistortColor,
    colors.RandomJpegQuality,
    colors.RandomRgbToGray,
    colors.RgbToGray,
    crops.RandomCropImage,
    crops.RandomCropToAspectRatio,
    crops.SSDRandomCrop,
    crops.SSDRandomCropFixedAspectRatio,
    distortions.RandomAffine,
    distortions.RandomBlur,
    entropy.ComputeEntropy,
    entropy.FilterByEntropy,
    fitting.CenterCrop,
    fitting.Letterbox,
    fitting.ResizeShortestEdge,
    flips.RandomHorizontalFlip,
    flips.RandomRotation90,
    flips.RandomVerticalFlip,
    intensity.NormalizeVolume,
    intensity.RandomBlurVolume,
    intensity.RandomBrightnessVolume,
    intensity.RandomContrastVolume,
    intensity.RandomGammaVolume,
    intensity.RandomInvertVolume,
    intensity.RandomMissingSlicesVolume,
    intensity.RandomNoiseVolume,
    matting.CompositeBackground,
    matting.EstimateForeground,
    mixes.RandomCopyPaste,
    mixes.RandomCutmix,
    mixes.RandomMixup,
    mixes.RandomMosaic,
    pads.RandomAbsolutePadImage,
    pads.RandomCropPadImage,
    pads.RandomPadImage,
    pads.RandomSelfConcatImage,
    pads.SSDRandomCropPad,
    pads.SSDRandomCropPadFixedAspectRatio,
    policies.AutoAugmentImage,
    policies.RandAugment,
    rectangles.RandomErasing,
    rectangles.RandomResizedCrop,
    scales.RandomDownscaleToTargetPixels,
    scales.RandomImageScale,
    scales.RandomResizeMethod,
    scales.RandomScaleCropAndPadToSquare,
    scales.RandomSquareCropByScale,
    scales.ResizeImage,
    targets.Affinities,
    targets.BakeSkeleton,
    targets.BoundaryDistance,
    targets.BoundaryMask,
    targets.ForegroundMask,
    targets.OneHotLabels,
    targets.SkeletonToMask,
    values.NormalizeImage,
    values.RandomBlackPatches,
    values.RandomPatchGaussian,
    values.RandomPixelValueScale,
    values.SubtractChannelMean,
    warps.RandomAffineVolume,
    warps.RandomCropVolume,
    warps.RandomElasticVolume,
    warps.RandomFlipVolume,
    warps.RandomQuarterTurnsVolume,
    warps.RandomRotationVolume,
    warps.ResampleVolume,
)
STEPS = {step.config_name(): step for step in _CLASSES}
SEGMENTATION_STEPS: dict[str, type[Step]] = {
    "aspect_ratio_image_resize": label_maps.AspectRatioImageResize,
    "random_horizontal_flip": flips.RandomHorizontalFlip,
    "random_hue": colors.RandomAdjustHue,
    "random_image_crop": label_maps.RandomImageCrop,
    "random_image_scale": label_maps.RandomImageScale,
    "random_sat": label_maps.RandomSat,
    "salt_and_pepper": label_maps.SaltAndPepper,
    "set_fixed_image_size": label_maps.SetFixedImageSize,
}


_LOG = logging.getLogger("bakeline")


def build_all(
    configs: Iterable[Any],
    inherited: Inherited = None,
    user_steps: UserSteps = None,
) -> list[Step]:
    """A reader's steps. A filter by entropy gets the step that computes it, if none came before.

    inherited holds, by step name, the settings that come from the reader's own fields.
    """
    steps: list[Step] = []
    has_entropy = False
    for config in configs:
        if config.HasField("user_step"):
            steps += _user_step(config.user_step.name, user_steps)
            continue
        step = build(config, inherited=inherited)
        has_entropy |= isinstance(step, entropy.ComputeEntropy)
        if isinstance(step, entropy.FilterByEntropy) and not has_entropy:
            steps.append(entropy.ComputeEntropy())
        steps.append(step)
    return steps


def require_places(user_steps: UserSteps, steps: Iterable[Any]) -> None:
    """Raises unless the step messages name each of the user's steps."""
    named = {step.user_step.name for step in steps if step.HasField("user_step")}
    for name in set(user_steps or ()) - named:
        raise ConfigError(
            f'user_steps has "{name}", but the config has no step {{ user_step {{ name: "{name}" '
            f"}} }}.{did_you_mean(name, named)}"
        )


def _user_step(name: str, user_steps: UserSteps) -> list[Step]:
    if user_steps is None:
        _LOG.warning('The user_step "%s" is left out, since only a program can give it.', name)
        return []
    if not callable(function := user_steps.get(name)):
        raise ConfigError(
            f'The config has the user_step "{name}". Pass its function, as in '
            f'user_steps={{"{name}": function}}.{did_you_mean(name, user_steps)}'
        )
    if isinstance(function, UserStep) and function.device:
        raise ConfigError(
            f'The user_step "{name}" names a device, but must follow the reader\'s kernel_device.'
        )
    if isinstance(function, UserStep):
        return [function]
    from bakeline.data.tf.steps.user_step import TensorStep

    return [TensorStep(name, function)]


def build_for_segmentation(configs: Iterable[Message], ignore_label: int) -> tuple[Step, ...]:
    """The steps of a `preprocessor_step` list. Unless it is empty, the image ends as float32."""
    built = []
    for config in configs:
        if not isinstance(config, PreprocessorStep):
            raise ConfigError(
                f"Expected a segmentation PreprocessorStep, not a {type(config).__name__}. Pass a "
                "pipeline's train_config.preprocessor_step."
            )
        built.append(build(config, ignore_label))
    crop_size = (0, 0)
    for index, step in reversed(list(enumerate(built))):
        if isinstance(step, label_maps.RandomImageCrop):
            crop_size = (step.crop_height, step.crop_width)
        elif isinstance(step, label_maps.RandomImageScale):
            built[index], crop_size = dataclasses.replace(step, min_size=crop_size), (0, 0)
    return (*built, label_maps.ImageToFloat()) if built else ()


def build(config: Message, ignore_label: int = IGNORE_LABEL, inherited: Inherited = None) -> Any:
    _, make, settings = read(config, ignore_label, inherited)
    return make(**settings)


def read(
    config: Any, ignore_label: int = IGNORE_LABEL, inherited: Inherited = None
) -> tuple[str, Callable[..., Any], dict[str, Any]]:
    """A step message's name, the function that makes its step from settings, and its settings."""
    table = SEGMENTATION_STEPS if isinstance(config, PreprocessorStep) else STEPS
    name = config.WhichOneof("preprocessing_step")
    if name is None:
        raise ConfigError(f"A step is empty. It needs one of: {', '.join(sorted(table))}.")
    if name == "user_step":
        raise ConfigError(
            "A user_step is for a reader or an input function, with user_steps=, and cannot be in "
            "a one_of. To make it optional, let its function draw from its seed."
        )
    settings = {**plain_fields(getattr(config, name)), **(inherited or {}).get(name, {})}
    kind: Callable[..., Any] = table[name]
    if kind is choices.OneOf:
        kind = choice_builder.build
        settings["step"] = tuple(build(each, inherited=inherited) for each in config.one_of.step)
    if settings.pop("int_seed", None) is not None:
        _LOG.warning("int_seed has no effect. The reader's seed replaces it.")
    if "ignore_label" in inspect.signature(table[name]).parameters:
        settings["ignore_label"] = ignore_label

    def make(**settings: Any) -> Any:
        try:
            return kind(**settings)
        except ConfigError as error:
            raise ConfigError(f"In step {name}: {error}") from None

    return name, make, settings


def plain_fields(message: Message) -> dict[str, Any]:
    """A message's fields as plain values: enums by name, lists as tuples, messages as dicts.

    Empty lists are left out, and so are unset fields for which the schema states no default.
    """

    def plain(field: Any, value: Any) -> Any:
        if field.enum_type:
            return field.enum_type.values_by_number[value].name
        return plain_fields(value) if field.message_type else value

    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if not field.has_presence:
            if value:
                fields[field.name] = tuple(plain(field, item) for item in value)
        elif field.has_default_value or message.HasField(field.name):
            fields[field.name] = plain(field, value)
    return fields
