"""Makes the Plan of an input function."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.builders import config_util, image_resizer_builder
from bakeline.builders.planning import (
    draw_ids,
    image_options,
    model_normalization,
    plan_checks,
    reader_plan,
    record_checks,
    step_builder,
)
from bakeline.data.core.kernel_step import KernelStep
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Plan
from bakeline.data.core.specs import BFLOAT16
from bakeline.data.core.step import FilterStep, Step
from bakeline.data.layouts.detection import DetectionLayout
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.steps.detection import frames, model_inputs, resizers
from bakeline.data.steps.detection.model_steps import DecodePixels, MakeTargets, PrepareLabels
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.steps.image.boxes import ScaleBoxesToPixelCoordinates
from bakeline.data.steps.padding import PadToSizes
from bakeline.errors import ConfigError
from bakeline.protos.eval_pb2 import EvalConfig
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.model_pb2 import DetectionModel
from bakeline.protos.train_pb2 import TrainConfig

MAX_SURFACE_POINTS = 336


@dataclass(frozen=True)
class DetectionOptions:
    """What an input function adds to its reader's own plan."""

    reader: InputReader
    to_frames: Step  # used if the records are sequences
    transform: Transform
    shapes: model_inputs.StaticShapes
    augmentations: tuple[Step, ...] = ()
    messages: Sequence[Any] = ()  # of the augmentations
    user_steps: step_builder.UserSteps = None

    def to_plan(self, batch_size: int, input_context: tf.distribute.InputContext | None) -> Plan:
        reader, options = self.reader, image_options.for_models(self.reader)
        step_builder.require_places(self.user_steps, [*reader.step, *self.messages])
        plan = reader_plan.to_plan(
            reader,
            batch_size=batch_size,
            input_context=input_context,
            for_model=True,
            user_steps=self.user_steps,
            later_steps=self.augmentations,
        )
        if not isinstance(layout := plan.records.layout, DetectionLayout | SequenceLayout):
            raise ConfigError(
                "The input functions need detection records. For others, use dataset_builder."
            )
        mask_dtype = BFLOAT16 if self.transform.use_bfloat16 else np.dtype(np.float32)
        form = model_inputs.ModelInputs(
            self.shapes,
            reader.include_source_id,
            None if reader.compact_masks else mask_dtype,
            self._batch_frame(plan),
        )
        has_background = layout.classes is not None and 0 in layout.classes.ids
        transform = dataclasses.replace(self.transform, least_class=0 if has_background else 1)
        steps = (
            *([self.to_frames] if isinstance(layout, SequenceLayout) else []),
            DecodePixels(options),
            *plan.steps,
            PrepareLabels(transform),
            *self.augmentations,
            MakeTargets(transform, form),
        )
        source = dataclasses.replace(
            plan.records, layout=dataclasses.replace(layout, for_model=True)
        )
        return draw_ids.with_steps(dataclasses.replace(plan, source=source, form=form), steps)

    def checked(self, plan: Plan) -> Plan:
        sizes = self.shapes.sizes
        if sizes.boxes and "boxes" in sizes.defaults:
            record_checks.require_room(plan, sizes.boxes)
        return plan_checks.checked(plan)

    def _batch_frame(self, plan: Plan) -> model_inputs.BatchFrame | None:
        resizer = self.transform.resizer
        assert isinstance(resizer, resizers.Resizer)
        if not plan.batching or plan.batching.size == 1 or None not in resizer.static_size:
            return None
        if any(
            isinstance(s, ScaleBoxesToPixelCoordinates) for s in (*plan.steps, *self.augmentations)
        ):
            # Padding moves no pixel.
            return model_inputs.BatchFrame(resizer, (Kind.SURFACE_POINTS,))
        return model_inputs.BatchFrame(resizer)


def for_training(
    config: TrainConfig,
    reader: InputReader,
    model_config: DetectionModel,
    model: Any,
    user_steps: step_builder.UserSteps = None,
) -> DetectionOptions:
    transform = dataclasses.replace(
        model_transform(model_config, model),
        merge_boxes=config.merge_multiple_label_boxes,
        retain_original_image=config.retain_original_images,
        use_scores=config.use_multiclass_scores,
        use_bfloat16=config.use_bfloat16,
        keypoint_type_weights=tuple(reader.keypoint_type_weight),
    )
    limit_from = reader if reader.HasField("max_number_of_boxes") else config
    settings = image_options.step_settings(reader)
    return DetectionOptions(
        reader,
        frames.OneFrame(reader.frame_index),
        transform,
        _static_shapes(model_config, transform, limit_from),
        tuple(
            step
            for m in config.data_augmentation_options
            for step in _augmentation(m, settings, user_steps)
        ),
        config.data_augmentation_options,
        user_steps,
    )


def for_evaluation(
    config: EvalConfig,
    reader: InputReader,
    model_config: DetectionModel,
    model: Any,
    user_steps: step_builder.UserSteps = None,
) -> DetectionOptions:
    transform = dataclasses.replace(
        model_transform(model_config, model, resize=not config.force_no_resize),
        retain_original_image=config.retain_original_images,
        keypoint_type_weights=tuple(reader.keypoint_type_weight),
        empty_image_classes_are_all=config.image_classes_field_map_empty_to_ones,
    )
    shapes = _static_shapes(model_config, transform, reader)
    return DetectionOptions(reader, frames.EveryFrame(), transform, shapes, user_steps=user_steps)


def model_transform(
    model_config: DetectionModel, model: Any = None, *, resize: bool = True
) -> Transform:
    """The transform that the model's config alone asks for."""
    resizer = resizers.Resizer()
    if resize:
        resizer = image_resizer_builder.build(
            config_util.get_image_resizer_config(model_config)
        ).settings
    num_classes = config_util.get_number_of_classes(model_config)
    if num_classes < 1:
        raise ConfigError(f"The model's num_classes is {num_classes}; give 1 or more.")
    if model is None:
        return Transform(model_normalization.build(model_config, resizer), resizer, num_classes)
    # Our own stages are traced without AutoGraph, on which a model's code may rely.
    return Transform(tf.function(lambda images: model.preprocess(images)), resizer, num_classes)


def _static_shapes(
    model_config: DetectionModel, transform: Transform, limit_from: InputReader | TrainConfig
) -> model_inputs.StaticShapes:
    if (max_boxes := limit_from.max_number_of_boxes) < 1:
        raise ConfigError(f"max_number_of_boxes is {max_boxes}; give 1 or more.")
    assert isinstance(transform.resizer, resizers.Resizer)
    classes, (height, width) = transform.num_classes, transform.resizer.static_size
    context = model_config.faster_rcnn.context_config
    is_set = {
        "boxes": limit_from.HasField("max_number_of_boxes"),
        "surface_points": False,
        **{name: context.HasField(name) for name in context.DESCRIPTOR.fields_by_name},
    }
    defaults = tuple(name for name in is_set if not is_set[name])
    sizes = PadToSizes(max_boxes, classes, classes, height, width, MAX_SURFACE_POINTS, defaults)
    if not model_config.faster_rcnn.HasField("context_config"):
        return model_inputs.StaticShapes(sizes)
    return model_inputs.StaticShapes(
        sizes, context.max_num_context_features, context.context_feature_length
    )


def _augmentation(message: Any, settings: Any, user_steps: step_builder.UserSteps) -> list[Any]:
    steps = step_builder.build_all([message], settings, user_steps)
    if any(isinstance(step, KernelStep | FilterStep) for step in steps):
        name = message.WhichOneof("preprocessing_step")
        raise ConfigError(f"{name} is a kernel step, not an augmentation. Make it a reader's step.")
    return steps
