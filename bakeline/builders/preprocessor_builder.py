"""PreprocessingStep messages to the (function, kwargs) pairs of the Object Detection API."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from google.protobuf.message import Message

from bakeline.builders import segmentation_step_builder, step_builder
from bakeline.data import keys, losses
from bakeline.data.bridge import KernelStep
from bakeline.data.example import Example, FilterStep, Step
from bakeline.errors import ConfigError
from bakeline.protos.segmentation_steps_pb2 import PreprocessorStep


def build(preprocessor_step_config: Any, *, ignore_label: int = keys.IGNORE_LABEL) -> Any:
    """Returns (function, kwargs), where function(tensor_dict, **kwargs) applies the step.

    kwargs holds the message's fields as plain values. In a reader's transform the draws follow the
    reader's seed; elsewhere they follow tf.random.set_seed.

    A segmentation pipeline's whole `preprocessor_step` list gives one function, and no kwargs.
    That dialect's steps pad labels with ignore_label.
    """
    if isinstance(preprocessor_step_config, PreprocessorStep):
        return segmentation_step_builder.function_of_step(preprocessor_step_config, ignore_label)
    if not isinstance(preprocessor_step_config, Message):
        return segmentation_step_builder.function_of_list(preprocessor_step_config, ignore_label)
    if ignore_label != keys.IGNORE_LABEL:
        raise ConfigError("ignore_label applies only to the steps of segmentation pipelines.")
    name, settings = step_builder.read(preprocessor_step_config)
    _graph_step(name, settings)  # so that wrong settings fail now

    @tf.autograph.experimental.do_not_convert
    def function(tensor_dict: Mapping[str, Any], **kwargs: Any) -> Example:
        example = {
            key: tf.convert_to_tensor(value) if key in keys.KINDS else value
            for key, value in tensor_dict.items()
        }
        return _graph_step(name, kwargs)(example, losses.ambient_context())

    function.__name__ = function.__qualname__ = name
    return function, settings


def _graph_step(name: str, settings: Mapping[str, Any]) -> Step:
    step = step_builder.make(name, settings)
    if isinstance(step, KernelStep | FilterStep):
        raise ConfigError(
            f"{name} is a kernel step, not an augmentation. Write it in the reader, as "
            f"step {{ {name} {{ ... }} }}."
        )
    return step
