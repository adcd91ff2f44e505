"""PreprocessingStep messages to steps."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from google.protobuf.message import Message

from bakeline.data.bridge import KernelStep
from bakeline.data.example import FilterStep, Step
from bakeline.data.steps import (
    colors,
    crops,
    entropy,
    flips,
    labels,
    matting,
    pads,
    scales,
    skeleton,
    values,
    volume_geometry,
    volume_intensity,
)
from bakeline.errors import ConfigError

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
    "convert_class_logits_to_softmax": labels.ConvertClassLogitsToSoftmax,
    "drop_label_probabilistically": labels.DropLabelProbabilistically,
    "random_jitter_boxes": labels.RandomJitterBoxes,
    "remap_labels": labels.RemapLabels,
    "scale_boxes_to_pixel_coordinates": labels.ScaleBoxesToPixelCoordinates,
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
    "normalize_image": values.NormalizeImage,
    "random_black_patches": values.RandomBlackPatches,
    "random_patch_gaussian": values.RandomPatchGaussian,
    "random_pixel_value_scale": values.RandomPixelValueScale,
    "subtract_channel_mean": values.SubtractChannelMean,
    "random_crop_volume": volume_geometry.RandomCropVolume,
    "random_flip_volume": volume_geometry.RandomFlipVolume,
    "random_affine_volume": volume_geometry.RandomAffineVolume,
    "random_elastic_volume": volume_geometry.RandomElasticVolume,
    "random_brightness_volume": volume_intensity.RandomBrightnessVolume,
    "random_contrast_volume": volume_intensity.RandomContrastVolume,
    "random_noise_volume": volume_intensity.RandomNoiseVolume,
    "random_invert_volume": volume_intensity.RandomInvertVolume,
    "normalize_volume": volume_intensity.NormalizeVolume,
    "bake_skeleton": skeleton.BakeSkeleton,
    "skeleton_to_mask": skeleton.SkeletonToMask,
    "estimate_foreground": matting.EstimateForeground,
    "composite_background": matting.CompositeBackground,
    "compute_entropy": entropy.ComputeEntropy,
    "filter_by_entropy": entropy.FilterByEntropy,
}


def build_all(
    configs: Iterable[Message], inherited: Mapping[str, Mapping[str, Any]] | None = None
) -> list[Step | FilterStep | KernelStep]:
    """A reader's steps. A filter by entropy gets the step that computes it, if none came before.

    inherited holds, by step name, the settings that come from the reader's own fields.
    """
    steps: list[Step | FilterStep | KernelStep] = []
    has_entropy = False
    for name, settings in map(read, configs):
        step = make(name, {**settings, **(inherited or {}).get(name, {})})
        has_entropy |= isinstance(step, entropy.ComputeEntropy)
        if isinstance(step, entropy.FilterByEntropy) and not has_entropy:
            steps.append(entropy.ComputeEntropy())
        steps.append(step)
    return steps


def build(config: Message) -> Step | FilterStep | KernelStep:
    return make(*read(config))


def read(config: Message) -> tuple[str, dict[str, Any]]:
    """A PreprocessingStep's name and settings."""
    name = config.WhichOneof("preprocessing_step")
    if name is None:
        raise ConfigError(f"A step is empty. It needs one of: {', '.join(sorted(STEPS))}.")
    return name, plain_fields(getattr(config, name))


def make(name: str, settings: Mapping[str, Any]) -> Step | FilterStep | KernelStep:
    if name not in STEPS:
        raise ConfigError(
            f"Step {name} is not supported. Remove it, or list the colour, crop and flip steps "
            "that you want in its place."
        )
    try:
        return STEPS[name](**settings)
    except ConfigError as error:
        raise ConfigError(f"In step {name}: {error}") from None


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
