"""Makes the Plan of `dataset_builder.build`'s arguments, for a reader of the main dialect."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from bakeline.builders.planning import (
    draw_ids,
    engine_options,
    output_plan,
    reader_plan,
    step_builder,
)
from bakeline.data.core import keys
from bakeline.data.core.plan import Engine, Plan, RecordSource
from bakeline.data.core.step import specs_after
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.steps import true_shape
from bakeline.data.steps.padding import PadToSizes, spatial_sizes
from bakeline.data.steps.user_step import UserStep
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader


def to_plan(
    reader: InputReader,
    batch_size: int | None = None,
    transform_input_data_fn: Any = None,
    input_context: Any = None,
    reduce_to_frame_fn: Callable[..., Any] | None = None,
    *,
    max_num_boxes: int | None = None,
    num_classes: int | None = None,
    spatial_image_shape: Sequence[int] | None = None,
    num_additional_channels: int = 0,
    start_step: int = 0,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
    prefers_batch_engine: bool = False,
) -> Plan:
    """The reader's plan, with what the arguments add. The caller checks it."""
    if num_additional_channels:
        reader = InputReader.FromString(reader.SerializeToString())
        reader.num_additional_channels = num_additional_channels
    step_builder.require_places(user_steps, reader.step)
    plan = reader_plan.to_plan(
        reader,
        batch_size=batch_size,
        input_context=input_context,
        user_steps=user_steps,
        prefers_batch_engine=prefers_batch_engine,
    )
    if reduce_to_frame_fn:
        plan = _with_frames(plan, reader, reduce_to_frame_fn)
    transform = transform_input_data_fn
    if isinstance(transform, UserStep) and transform.device is None and not plan.regroup:
        plan, transform = draw_ids.with_steps(plan, (*plan.steps, transform)), None
    height, width = spatial_sizes(spatial_image_shape)
    padding = PadToSizes(boxes=max_num_boxes, classes=num_classes, height=height, width=width)
    if output_plan.changes_examples(reader) and padding != PadToSizes():
        raise ConfigError(
            "With an output block, set its max_number_of_boxes and add a letterbox step, in place "
            "of max_num_boxes, num_classes and spatial_image_shape."
        )
    if transform and plan.form:
        raise ConfigError(
            "transform_input_data_fn needs the output's form: DICT. Or use a user_step."
        )
    plan = _padded(dataclasses.replace(plan, transform=transform), reader, padding)
    return engine_options.with_state(reader_plan.started_at(plan, start_step), state)


def _with_frames(plan: Plan, reader: InputReader, reduce: Callable[..., Any]) -> Plan:
    from bakeline.data.tf import frame_reduction

    if isinstance(reduce, frame_reduction.ReduceToFrame):
        if isinstance(plan.source, RecordSource) and isinstance(plan.source.layout, SequenceLayout):
            return draw_ids.with_steps(plan, (*plan.steps, reduce.to_frames, reduce.decode))
        return plan
    if plan.engine is Engine.BATCH:
        raise ConfigError(
            "A reduce_to_frame_fn of your own maps a whole tf.data.Dataset, which the batch engine "
            "does not have. Use inputs.get_reduce_to_frame_fn, or set engine: GRAPH."
        )
    size = plan.batching and plan.batching.size
    return dataclasses.replace(
        plan, regroup=lambda dataset: reduce(dataset, frame_reduction.map_fn, size, reader)
    )


def _padded(plan: Plan, reader: InputReader, padding: PadToSizes) -> Plan:
    """Adds the padding to fixed sizes, and the true shape where any padding would hide it."""
    if output_plan.changes_examples(reader):  # which pads, and locates its own boxes
        return plan
    adds = checks_later = False
    if reader.HasField("include_true_image_shape"):
        adds = reader.include_true_image_shape
    elif plan.batching:
        specs = specs_after(plan.steps, plan.source.specs())
        if plan.regroup or not isinstance(plan.transform, UserStep | None):
            # Only tracing tells the sizes that a user's function gives.
            checks_later = bool(keys.of_kind(specs, *keys.COORDINATE_KINDS))
        else:
            adds = true_shape.is_needed(specs, (padding.height, padding.width))
    if adds:
        plan = draw_ids.with_steps(plan, (*plan.steps, true_shape.AddTrueImageShape()))
    if not (checks_later or (plan.batching and padding != PadToSizes())):
        return plan
    from bakeline.data.tf.steps.padding import after_transform

    transform = after_transform(plan.transform, padding, adds_true_shape=checks_later)
    return dataclasses.replace(plan, transform=transform)
