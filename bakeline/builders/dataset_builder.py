"""From a config to a tf.data.Dataset."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bakeline.builders import plan_steps
from bakeline.builders.file_dataset import read_dataset, shard_function_for_context
from bakeline.builders.frame_reduction import ReduceToFrame
from bakeline.builders.people import people_builder
from bakeline.builders.planning import (
    engine_options,
    plan_checks,
    reader_plan,
    segmentation_plan,
    step_builder,
)
from bakeline.data.core.plan import Plan
from bakeline.data.dataset_util import make_initializable_iterator
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.steps.padding import PadToSizes, spatial_sizes
from bakeline.data.steps.true_shape import AddTrueImageShape
from bakeline.data.steps.user_step import UserStep
from bakeline.data.tf import datasets
from bakeline.data.tf.example import Example
from bakeline.errors import ConfigError
from bakeline.protos import segmentation_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

__all__ = [
    "build",
    "build_on_device",
    "make_initializable_iterator",
    "read_dataset",
    "shard_function_for_context",
]

Transform = Callable[[Example], Any]

_ORDER_OF_2018 = (
    "transform_input_data_fn",
    "batch_size",
    "max_num_boxes",
    "num_classes",
    "spatial_image_shape",
    "num_additional_channels",
)


def build(input_reader_config: Any, *arguments: Any, **options: Any) -> tf.data.Dataset:
    """Builds the dataset that a config describes.

    A dict, or a list of them, gives a person dataset, which is indexed like a list.

    Both of the Object Detection API's argument orders work:

        build(reader, batch_size, transform_input_data_fn, input_context, reduce_to_frame_fn)
        build(reader, transform_input_data_fn, batch_size, max_num_boxes, num_classes,
              spatial_image_shape, num_additional_channels)

    A segmentation reader takes the arguments of `segmentation_plan.to_plan`:

        build(reader, num_epoch, *, batch_size, steps, eval_input_type, pad_to_shape,
              input_context, start_step, state)

    Args:
        input_reader_config: an InputReader.
        batch_size: None gives single examples. With input_context, the size over all replicas.
        transform_input_data_fn: maps an example's dict to any structure, after the reader's steps.
        input_context: a tf.distribute.InputContext. Each pipeline gets its own part of each epoch.
        reduce_to_frame_fn: (dataset, map_fn, batch_size, reader) -> dataset, before the transform.
        max_num_boxes: in a batch, per-box keys are padded to this length, or cut with a warning.
        num_classes: likewise, the columns of one-hot classes.
        spatial_image_shape: likewise, the [height, width] of images and masks.
        num_additional_channels: overrides the reader's field.
        start_step: starts at this element (a batch, if batched), in constant time. It needs a seed
            and engine BATCH or shuffle_mode GLOBAL. On BATCH, filters and skipped records are
            allowed, but what comes before the start is then read again.
        state: on BATCH, continues from a `state_dict()`, or from a list with every worker's.
        user_steps: the function of each `user_step` in the config, by name.

    Raises:
        ValueError: the config is wrong, or a path matches no file.
    """
    if people_builder.is_config(input_reader_config):
        if arguments or options:
            raise TypeError("build() takes only a dict config. dataloader_builder makes batches.")
        return people_builder.build(input_reader_config)
    if isinstance(input_reader_config, segmentation_reader_pb2.InputReader):
        return datasets.dataset(
            segmentation_plan.to_plan(input_reader_config, *arguments, **options)
        )
    reader = reader_plan.as_reader(input_reader_config)
    if "num_epoch" in options:
        raise TypeError(
            "num_epoch is for a segmentation reader, and this is a main InputReader. Set its "
            "num_epochs, or add a segmentation field such as num_examples to the config."
        )
    if _is_order_of_2018(arguments):
        if len(arguments) > len(_ORDER_OF_2018):
            raise TypeError(f"build() takes at most {len(_ORDER_OF_2018) + 1} positional arguments")
        named = dict(zip(_ORDER_OF_2018, arguments, strict=False))
        return _run(*_plan(reader, **named, **options))
    return _run(*_plan(reader, *arguments, **options))


def build_on_device(
    input_reader_config: InputReader,
    batch_size: int,
    kernel_step: UserStep | None = None,
    input_context: tf.distribute.InputContext | None = None,
    *,
    framework: str = "tensorflow",
    start_step: int = 0,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> Iterable[dict[str, Any]]:
    """Like `build`, but the batches stay on the GPU that ran the reader's last steps.

    Returns a Python iterable of dicts, for an eager training loop. Where the kernel steps run on
    the CPU, the batches are there too. Batches that pad an image with boxes or keypoints always
    have `true_image_shape`. On the batch engine, its iterators have a `state_dict()`.

    Args:
        input_reader_config: an InputReader.
        batch_size: with input_context, the size over all replicas.
        kernel_step: a `bakeline.kernel_step` that runs after the reader's steps.
        input_context: as for `build`.
        framework: whose tensors to give, through DLPack: "tensorflow", "torch" or "jax". "array"
            gives CuPy arrays, or NumPy arrays on the CPU.
        start_step: as for `build`.
        state: as for `build`.
        user_steps: as for `build`.
    """
    reader = reader_plan.as_reader(input_reader_config)
    options = {"start_step": start_step, "state": state, "user_steps": user_steps}
    plan, _ = _plan(reader, batch_size, kernel_step, input_context, **options)
    if plan.transform:
        raise ConfigError(
            "build_on_device can add only a bakeline.kernel_step that names no device of its own. "
            "Apply other functions to its batches."
        )
    if not reader.include_true_image_shape:
        plan = dataclasses.replace(plan, steps=(*plan.steps, AddTrueImageShape(always=False)))
    return datasets.on_device(plan, framework)


def _run(plan: Plan, lost_size: plan_checks.LostSize) -> tf.data.Dataset:
    if plan.unstack:
        raise ConfigError("form: TORCHVISION gives lists, so it needs build_on_device.")
    dataset = datasets.dataset(plan)
    if plan.batching and plan.batching.size > 1:
        lost_size.check(dataset.element_spec, batched=True)
    return dataset


def _is_order_of_2018(arguments: Sequence[Any]) -> bool:
    first, second, third = [*arguments, None, None, None][:3]
    later_is_a_size = any(isinstance(value, int) for value in (second, third))
    return callable(first) or (first is None and (later_is_a_size or len(arguments) > 4))


def _plan(
    reader: InputReader,
    batch_size: int | None = None,
    transform_input_data_fn: Transform | None = None,
    input_context: tf.distribute.InputContext | None = None,
    reduce_to_frame_fn: Callable[..., tf.data.Dataset] | None = None,
    *,
    max_num_boxes: int | None = None,
    num_classes: int | None = None,
    spatial_image_shape: Sequence[int] | None = None,
    num_additional_channels: int = 0,
    start_step: int = 0,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> tuple[Plan, plan_checks.LostSize]:
    if num_additional_channels:
        reader = InputReader.FromString(reader.SerializeToString())
        reader.num_additional_channels = num_additional_channels
    plan = reader_plan.to_plan(
        reader, batch_size=batch_size, input_context=input_context, user_steps=user_steps or {}
    )

    plan, transform = plan_checks.checked(plan), transform_input_data_fn
    if isinstance(reduce_to_frame_fn, ReduceToFrame):
        if isinstance(plan_steps.innermost(plan.layout), SequenceLayout):
            plan = _with_steps(
                plan, reader, reduce_to_frame_fn.to_frames, reduce_to_frame_fn.decode
            )
        reduce_to_frame_fn = None
    if isinstance(transform, UserStep) and transform.device is None and not reduce_to_frame_fn:
        plan, transform = _with_steps(plan, reader, transform), None
    if reduce_to_frame_fn:
        size = plan.batching and plan.batching.size
        plan = dataclasses.replace(
            plan, regroup=lambda dataset: reduce_to_frame_fn(dataset, _map_fn, size, reader)
        )
    height, width = spatial_sizes(spatial_image_shape)
    padding = PadToSizes(boxes=max_num_boxes, classes=num_classes, height=height, width=width)
    if reader.HasField("output") and padding != PadToSizes():
        raise ConfigError(
            "With an output block, set its max_number_of_boxes and add a letterbox step, in place "
            "of max_num_boxes, num_classes and spatial_image_shape."
        )
    if transform and plan.batch_fn:
        raise ConfigError(
            "transform_input_data_fn needs the output's form: DICT. Or use a user_step."
        )
    lost_size = plan_checks.LostSize(plan)
    if plan.batching and padding != PadToSizes():
        transform = _then_pad(transform, padding, lost_size)
    plan = reader_plan.started_at(dataclasses.replace(plan, transform=transform), start_step)
    return engine_options.with_state(plan, state), lost_size


def _with_steps(plan: Plan, reader: InputReader, *steps: Any) -> Plan:
    is_shape_last = reader.include_true_image_shape and not reader.HasField("output")
    end = len(plan.steps) - is_shape_last
    return dataclasses.replace(plan, steps=(*plan.steps[:end], *steps, *plan.steps[end:]))


def _map_fn(dataset: tf.data.Dataset, function: Callable[..., Any], *_: Any, **__: Any) -> Any:
    """The helper that a reduce_to_frame_fn is given: (dataset, function, batch_size, reader)."""
    return dataset.map(function, num_parallel_calls=tf.data.AUTOTUNE)


def _then_pad(
    transform: Transform | None, padding: PadToSizes, lost_size: plan_checks.LostSize
) -> Transform:
    @tf.autograph.experimental.do_not_convert
    def pad(element: Any) -> Any:
        if isinstance(element, Mapping):
            if padding.height or padding.width:
                lost_size.check(element)
            return padding(dict(element))
        return tuple(map(pad, element)) if type(element) is tuple else element

    def transform_and_pad(example: Example) -> Any:
        return pad(transform(example) if transform else example)

    return transform_and_pad
