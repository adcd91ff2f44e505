"""PreprocessingStep messages to the (function, kwargs) pairs of the Object Detection API."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf
from google.protobuf.message import Message

from bakeline.builders.planning import step_builder
from bakeline.data.core import keys
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.step import FilterStep, Step
from bakeline.data.layouts.segmentation import INPUT_IMAGE_NAMES
from bakeline.data.steps.image_step import MixingStep
from bakeline.data.steps.segmentation.label_maps import ImageToFloat
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Example
from bakeline.data.tf.steps import forms
from bakeline.errors import ConfigError
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep

_USUAL_NAMES = {other: key for key, other in INPUT_IMAGE_NAMES.items()}


def build(preprocessor_step_config: Any, *, ignore_label: int = keys.IGNORE_LABEL) -> Any:
    """Returns (function, kwargs), where function(tensor_dict, **kwargs) applies the step.

    kwargs holds the message's fields as plain values. In a reader's transform the draws follow the
    reader's seed; elsewhere they follow tf.random.set_seed.

    A segmentation pipeline's whole `preprocessor_step` list gives one function, and no kwargs.
    That dialect's steps pad labels with ignore_label.
    """
    config = preprocessor_step_config
    if not isinstance(config, Message):
        steps = step_builder.build_for_segmentation(config, ignore_label)
        return tf.autograph.experimental.do_not_convert(
            lambda tensor_dict: _apply(steps, tensor_dict, _USUAL_NAMES)
        )
    is_segmentation = isinstance(config, PreprocessorStep)
    if ignore_label != keys.IGNORE_LABEL and not is_segmentation:
        raise ConfigError("ignore_label applies only to the steps of segmentation pipelines.")
    name, make, settings = step_builder.read(config, ignore_label)
    if isinstance(step := make(**settings), KernelStep | FilterStep | MixingStep):
        what = (
            "needs other examples"
            if isinstance(step, MixingStep)
            else "is a kernel step, not an augmentation"
        )
        cure = "" if isinstance(step, MixingStep) else ", or use bakeline.transform"
        raise ConfigError(
            f"{name} {what}. Write it in the reader, as step {{ {name} {{ ... }} }}{cure}."
        )

    @tf.autograph.experimental.do_not_convert
    def function(tensor_dict: Mapping[str, Any], **kwargs: Any) -> Example:
        if is_segmentation:
            return _apply([make(**kwargs), ImageToFloat()], tensor_dict, _USUAL_NAMES)
        return _apply([make(**kwargs)], tensor_dict, {})

    function.__name__ = function.__qualname__ = name
    return function, settings


def _apply(steps: Sequence[Step], tensors: Mapping[str, Any], usual: Mapping[str, str]) -> Example:
    """usual gives the steps' own name for a key. The result has the caller's names."""
    given = {usual.get(name, name): name for name in tensors}
    example = {key: tensors[name] for key, name in given.items()}
    example |= {key: tf.convert_to_tensor(example[key]) for key in given if key in keys.KINDS}
    for step in steps:
        context = data_warnings.ambient_context(draws=step.is_random)
        example = forms.check_and_apply(step, example, context)
    return {given.get(key, key): value for key, value in example.items()}
