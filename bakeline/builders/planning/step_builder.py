"""The step messages of either dialect to steps."""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from google.protobuf.message import Message

from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.keys import IGNORE_LABEL
from bakeline.data.steps.image import (
    boxes,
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
    scales,
    values,
)
from bakeline.data.steps.segmentation import label_maps
from bakeline.data.steps.user_step import TensorStep, UserStep
from bakeline.data.steps.volume import intensity, targets, warps
from bakeline.data.tf.example import FilterStep, Step
from bakeline.errors import ConfigError, did_you_mean
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep

# None stands for a command, which cannot be given any and leaves them out.
UserSteps: TypeAlias = Mapping[str, Callable[..., Any]] | None

# Each step takes its message's fields as keyword arguments.
STEPS: dict[str, Callable[..., Step | FilterStep | KernelStep]] = {
    "adjust_gamma": colors.AdjustGamma,
    "random_adjust_brightness": colors.RandomAdjustBrightness,
    "random_adjust_contrast": colors.RandomAdjustContrast,
    "random_adjust_hue": colors.RandomAdjustHue,
    "random_adjust_saturation": colors.RandomAdjustSaturation,
    "random_distort_color": colors.RandomDistortColor,
    "random_jpeg_quality": colors.RandomJpegQuality,
    "random_rgb_to_gray": colors.RandomRGBtoGray,
    "rgb_to_gray": colors.RGBtoGray,
    "random_crop_image": crops.RandomCropImage,
    "random_crop_to_aspect_ratio": crops.RandomCropToAspectRatio,
    "ssd_random_crop": crops.SSDRandomCrop,
    "ssd_random_crop_fixed_aspect_ratio": crops.SSDRandomCropFixedAspectRatio,
    "random_horizontal_flip": flips.RandomHorizontalFlip,
    "random_rotation90": flips.RandomRotation90,
    "random_vertical_flip": flips.RandomVerticalFlip,
    "convert_class_logits_to_softmax": boxes.ConvertClassLogitsToSoftmax,
    "drop_label_probabilistically": boxes.DropLabelProbabilistically,
    "random_jitter_boxes": boxes.RandomJitterBoxes,
    "remap_labels": boxes.RemapLabels,
    "scale_boxes_to_pixel_coordinates": boxes.ScaleBoxesToPixelCoordinates,
    "random_absolute_pad_image": pads.RandomAbsolutePadImage,
    "random_crop_pad_image": pads.RandomCropPadImage,
    "random_pad_image": pads.RandomPadImage,
    "random_self_concat_image": pads.RandomSelfConcatImage,
    "ssd_random_crop_pad": pads.SSDRandomCropPad,
    "ssd_random_crop_pad_fixed_aspect_ratio": pads.SSDRandomCropPadFixedAspectRatio,
    "random_downscale_to_target_pixels": scales.RandomDownscaleToTargetPixels,
    "random_image_scale": scales.RandomImageScale,
    "random_resize_method": scales.RandomResizeMethod,
    "random_scale_crop_and_pad_to_square": scales.RandomScaleCropAndPadToSquare,
    "random_square_crop_by_scale": scales.RandomSquareCropByScale,
    "resize_image": scales.ResizeImage,
    "letterbox": fitting.Letterbox,
    "resize_shortest_edge": fitting.ResizeShortestEdge,
    "center_crop": fitting.CenterCrop,
    "random_affine": distortions.RandomAffine,
    "random_blur": distortions.RandomBlur,
    "rand_augment": policies.RandAugment,
    "autoaugment_image": policies.AutoAugmentImage,
    "random_mosaic": mixes.RandomMosaic,
    "random_mixup": mixes.RandomMixup,
    "random_copy_paste": mixes.RandomCopyPaste,
    "remap_classes": boxes.RemapClasses,
    "normalize_image": values.NormalizeImage,
    "random_black_patches": values.RandomBlackPatches,
    "random_patch_gaussian": values.RandomPatchGaussian,
    "random_pixel_value_scale": values.RandomPixelValueScale,
    "subtract_channel_mean": values.SubtractChannelMean,
    "random_crop_volume": warps.RandomCropVolume,
    "random_flip_volume": warps.RandomFlipVolume,
    "random_affine_volume": warps.RandomAffineVolume,
    "random_elastic_volume": warps.RandomElasticVolume,
    "random_brightness_volume": intensity.RandomBrightnessVolume,
    "random_contrast_volume": intensity.RandomContrastVolume,
    "random_noise_volume": intensity.RandomNoiseVolume,
    "random_invert_volume": intensity.RandomInvertVolume,
    "normalize_volume": intensity.NormalizeVolume,
    "resample_volume": warps.ResampleVolume,
    "random_quarter_turns_volume": warps.RandomQuarterTurnsVolume,
    "random_rotation_volume": warps.RandomRotationVolume,
    "random_gamma_volume": intensity.RandomGammaVolume,
    "random_blur_volume": intensity.RandomBlurVolume,
    "random_missing_slices_volume": intensity.RandomMissingSlicesVolume,
    "foreground_mask": targets.ForegroundMask,
    "boundary_mask": targets.BoundaryMask,
    "affinities": targets.Affinities,
    "boundary_distance": targets.BoundaryDistance,
    "bake_skeleton": targets.BakeSkeleton,
    "skeleton_to_mask": targets.SkeletonToMask,
    "estimate_foreground": matting.EstimateForeground,
    "composite_background": matting.CompositeBackground,
    "compute_entropy": entropy.ComputeEntropy,
    "filter_by_entropy": entropy.FilterByEntropy,
}
SEGMENTATION_STEPS: dict[str, Callable[..., Step]] = {
    "aspect_ratio_image_resize": label_maps.AspectRatioImageResize,
    "random_horizontal_flip": flips.RandomHorizontalFlip,
    "random_hue": colors.RandomAdjustHue,
    "random_image_crop": label_maps.RandomImageCrop,
    "random_image_scale": label_maps.RandomImageScale,
    "random_sat": label_maps.RandomSat,
    "salt_and_pepper": label_maps.SaltAndPepper,
    "set_fixed_image_size": label_maps.SetFixedImageSize,
}
_PADDING_STEPS = ("aspect_ratio_image_resize", "random_image_scale")


_LOG = logging.getLogger("bakeline")


def build_all(
    configs: Iterable[Any],
    inherited: Mapping[str, Mapping[str, Any]] | None = None,
    user_steps: UserSteps = None,
) -> list[Step | FilterStep | KernelStep]:
    """A reader's steps. A filter by entropy gets the step that computes it, if none came before.

    inherited holds, by step name, the settings that come from the reader's own fields.
    """
    steps: list[Step | FilterStep | KernelStep] = []
    has_entropy = False
    for config in configs:
        if config.HasField("user_step"):
            steps += _user_step(config.user_step.name, user_steps)
            continue
        name, make, settings = read(config)
        step = make(**{**settings, **(inherited or {}).get(name, {})})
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


def _user_step(name: str, user_steps: UserSteps) -> list[UserStep | TensorStep]:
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
    return [function if isinstance(function, UserStep) else TensorStep(name, function)]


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


def build(config: Message, ignore_label: int = IGNORE_LABEL) -> Any:
    _, make, settings = read(config, ignore_label)
    return make(**settings)


def read(
    config: Message, ignore_label: int = IGNORE_LABEL
) -> tuple[str, Callable[..., Any], dict[str, Any]]:
    """A step message's name, the function that makes its step from settings, and its settings."""
    table = SEGMENTATION_STEPS if isinstance(config, PreprocessorStep) else STEPS
    name = config.WhichOneof("preprocessing_step")
    if name is None:
        raise ConfigError(f"A step is empty. It needs one of: {', '.join(sorted(table))}.")
    if name == "user_step":
        raise ConfigError("A user_step is for a reader or an input function, with user_steps=.")
    settings = plain_fields(getattr(config, name))
    if settings.pop("int_seed", None) is not None:
        _LOG.warning("int_seed has no effect. The reader's seed replaces it.")
    if table is SEGMENTATION_STEPS and name in _PADDING_STEPS:
        settings["ignore_label"] = ignore_label

    def make(**settings: Any) -> Any:
        try:
            return table[name](**settings)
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
