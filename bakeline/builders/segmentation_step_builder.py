"""The segmentation dialect's step messages, and its other ways to ask for a step, to steps."""

import dataclasses
import logging
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bakeline.builders import step_builder
from bakeline.data import keys, losses
from bakeline.data.example import Example, Step
from bakeline.data.layouts import segmentation
from bakeline.data.segmentation import steps
from bakeline.data.steps import colors, flips
from bakeline.errors import ConfigError
from bakeline.protos.segmentation_pipeline_pb2 import EvalInputType
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep

_LOG = logging.getLogger("bakeline")

# Each step takes its message's fields as keyword arguments.
STEPS: dict[str, Callable[..., Step]] = {
    "aspect_ratio_image_resize": steps.AspectRatioImageResize,
    "random_horizontal_flip": flips.RandomHorizontalFlip,
    "random_hue": colors.RandomAdjustHue,
    "random_image_crop": steps.RandomImageCrop,
    "random_image_scale": steps.RandomImageScale,
    "random_sat": steps.RandomSat,
    "salt_and_pepper": steps.SaltAndPepper,
    "set_fixed_image_size": steps.SetFixedImageSize,
}
_PADDING_STEPS = ("aspect_ratio_image_resize", "random_image_scale")

Shape = str | Sequence[int | None]


def build(
    configs: Sequence[PreprocessorStep], ignore_label: int = keys.IGNORE_LABEL
) -> tuple[Step, ...]:
    """The steps of a `preprocessor_step` list. Unless it is empty, the image ends as float32."""
    built = [make(*read(config, ignore_label)) for config in configs]
    crop_size = (0, 0)
    for index, step in reversed(list(enumerate(built))):
        if isinstance(step, steps.RandomImageCrop):
            crop_size = (step.crop_height, step.crop_width)
        elif isinstance(step, steps.RandomImageScale):
            built[index], crop_size = dataclasses.replace(step, min_size=crop_size), (0, 0)
    return (*built, steps.ImageToFloat()) if built else ()


def read(config: PreprocessorStep, ignore_label: int) -> tuple[str, dict[str, Any]]:
    """A step's name and settings."""
    if not isinstance(config, PreprocessorStep):
        raise ConfigError(
            f"Expected a segmentation PreprocessorStep, not a {type(config).__name__}. Pass a "
            "pipeline's train_config.preprocessor_step."
        )
    name = config.WhichOneof("preprocessing_step")
    if name is None:
        raise ConfigError(f"A preprocessor_step is empty. It needs one of: {', '.join(STEPS)}.")
    settings = step_builder.plain_fields(getattr(config, name))
    if settings.pop("int_seed", None) is not None:
        _LOG.warning("int_seed has no effect. The reader's seed replaces it.")
    return name, {**settings, "ignore_label": ignore_label} if name in _PADDING_STEPS else settings


def make(name: str, settings: Mapping[str, Any]) -> Step:
    try:
        return STEPS[name](**settings)
    except ConfigError as error:
        raise ConfigError(f"In step {name}: {error}") from None


def function_of_step(
    config: PreprocessorStep, ignore_label: int
) -> tuple[Callable[..., Example], dict[str, Any]]:
    """(function, kwargs), where function(tensor_dict, **kwargs) applies the step."""
    name, settings = read(config, ignore_label)
    make(name, settings)  # so that wrong settings fail now

    @tf.autograph.experimental.do_not_convert
    def function(tensor_dict: Mapping[str, Any], **kwargs: Any) -> Example:
        return _apply([make(name, kwargs), steps.ImageToFloat()], tensor_dict)

    return function, settings


def function_of_list(
    configs: Sequence[PreprocessorStep], ignore_label: int
) -> Callable[[Mapping[str, Any]], Example]:
    built = build(configs, ignore_label)
    return tf.autograph.experimental.do_not_convert(lambda tensor_dict: _apply(built, tensor_dict))


def _apply(built: Sequence[Step], tensor_dict: Mapping[str, Any]) -> Example:
    """Takes either family's key names, and gives the same back."""
    usual = {other: key for key, other in segmentation.INPUT_IMAGE_NAMES.items()}
    given = {usual.get(name, name): name for name in tensor_dict}
    example = {key: tensor_dict[name] for key, name in given.items()}
    example |= {key: tf.convert_to_tensor(example[key]) for key in keys.of_kind(given, *keys.Kind)}
    for step in built:
        example = step(example, losses.ambient_context())
    return {given.get(key, key): value for key, value in example.items()}


def padding_to(shape: Shape, ignore_label: int) -> Step:
    """From "H,W" or [H, W], where -1 or None leaves a side as it is."""
    try:
        height, width = map(int, shape.split(",")) if isinstance(shape, str) else shape
    except (TypeError, ValueError):
        height = width = 0
    sides = [None if side == -1 else side for side in (height, width)]
    if not all(s is None or (isinstance(s, numbers.Integral) and int(s) > 0) for s in sides):
        raise ConfigError(
            f'pad_to_shape is {shape!r}; give a height and a width, as in "1025,2049". -1 leaves '
            "a side as it is."
        )
    return steps.PadToShape(sides[0] and int(sides[0]), sides[1] and int(sides[1]), ignore_label)


def for_evaluation(config: EvalInputType, ignore_label: int) -> tuple[Step, ...]:
    name = config.WhichOneof("eval_input_type")
    if name is None:
        return ()
    size = getattr(config, name)
    if not (size.height and size.width):
        raise ConfigError(f"{name} needs a height and a width.")
    if name == "padded_eval_input":
        return (steps.PadToShape(size.height, size.width, ignore_label),)
    return (steps.RandomImageCrop(size.height, size.width),)
