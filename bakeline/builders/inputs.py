"""The Object Detection API's input functions: from a pipeline's configs to (features, labels).

`original_image` is taken after the reader's steps and before the augmentations, and is uint8 and
resized. On GRAPH, the datasets turn tf.data's autotuning off, because it times every op. Set
autotune.enabled in a with_options of your own to tune stages that you add.

Unlike in the Object Detection API, a record without a source id gets a hash of its bytes, and
force_no_resize leaves the caller's config alone. A class id of 0 or above num_classes is an error,
unless 0 is the label map's background. Images of varied sizes are padded within their batch.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from bakeline.builders import decoder_builder
from bakeline.builders.planning import (
    engine_options,
    image_options,
    input_plan,
    reader_plan,
    step_builder,
)
from bakeline.data.core.plan import Engine, Plan
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import padding
from bakeline.data.steps.detection import frames
from bakeline.data.steps.detection.model_inputs import HASH_BINS, HASH_KEY, StaticShapes
from bakeline.data.steps.detection.model_steps import DecodePixels
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.tf import datasets
from bakeline.data.tf.example import Example
from bakeline.data.tf.frame_reduction import ReduceToFrame
from bakeline.data.tf.layouts import records
from bakeline.data.tf.steps import transform as stages
from bakeline.data.tf.steps.model_inputs import with_static_shapes
from bakeline.data.tf.steps.resizers import GraphResizer
from bakeline.errors import ConfigError
from bakeline.protos.eval_pb2 import EvalConfig
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.model_pb2 import DetectionModel
from bakeline.protos.train_pb2 import TrainConfig

__all__ = [
    "HASH_BINS",
    "HASH_KEY",
    "SERVING_FED_EXAMPLE_KEY",
    "augment_input_data",
    "create_eval_input_fn",
    "create_predict_input_fn",
    "create_train_input_fn",
    "eval_input",
    "get_reduce_to_frame_fn",
    "pad_input_data_to_static_shapes",
    "train_input",
    "transform_input_data",
]

SERVING_FED_EXAMPLE_KEY = "serialized_example"

Params = Mapping[str, Any] | None


@tf.autograph.experimental.do_not_convert
def train_input(
    train_config: TrainConfig,
    train_input_config: InputReader,
    model_config: DetectionModel,
    model: Any = None,
    params: Params = None,
    input_context: tf.distribute.InputContext | None = None,
    *,
    start_step: int = 0,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> tf.data.Dataset:
    """Returns batches of (features, labels) for training. docs/input-functions.md lists the keys.

    Args:
        train_config: the batch size, the augmentations and the form of the targets.
        train_input_config: the records.
        model_config: the number of classes, the resizer and the feature extractor's type.
        model: if given, its `preprocess` replaces the resizing and normalising of the config.
        params: its `batch_size`, if any, replaces the config's.
        input_context: each pipeline gets its own part of each epoch.
        start_step: as for `dataset_builder.build`, like state and user_steps.

    Raises:
        TypeError: a config is of the wrong type.
        ValueError: a config is wrong, or a path matches no file.
    """
    _require_type("train_config", train_config, TrainConfig)
    reader = _as_reader("train_input_config", train_input_config)
    _require_type("model_config", model_config, DetectionModel)
    detection = input_plan.for_training(train_config, reader, model_config, model, user_steps or {})
    plan = detection.checked(detection.to_plan(_batch_size(params, train_config), input_context))
    return _run(reader_plan.started_at(plan, start_step), state)


@tf.autograph.experimental.do_not_convert
def eval_input(
    eval_config: EvalConfig,
    eval_input_config: InputReader,
    model_config: DetectionModel,
    model: Any = None,
    params: Params = None,
    input_context: tf.distribute.InputContext | None = None,
    *,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> tf.data.Dataset:
    """Like `train_input`, without augmentation and with every frame of a sequence.

    The reader's `shuffle` and `num_epochs` hold here too: by default, the dataset never ends.
    """
    _require_type("eval_config", eval_config, EvalConfig)
    reader = _as_reader("eval_input_config", eval_input_config)
    _require_type("model_config", model_config, DetectionModel)
    detection = input_plan.for_evaluation(
        eval_config, reader, model_config, model, user_steps or {}
    )
    plan = detection.to_plan(_batch_size(params, eval_config), input_context)
    return _run(detection.checked(plan), state)


def create_train_input_fn(
    train_config: TrainConfig,
    train_input_config: InputReader,
    model_config: DetectionModel,
    *,
    start_step: int = 0,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> Callable[..., tf.data.Dataset]:
    """Returns `train_input` as an Estimator's input_fn."""

    def train_input_fn(
        params: Params = None, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        configs = train_config, train_input_config, model_config
        return train_input(
            *configs,
            None,
            params,
            input_context,
            start_step=start_step,
            state=state,
            user_steps=user_steps,
        )

    return train_input_fn


def create_eval_input_fn(
    eval_config: EvalConfig,
    eval_input_config: InputReader,
    model_config: DetectionModel,
    *,
    state: Any = None,
    user_steps: step_builder.UserSteps = None,
) -> Callable[..., tf.data.Dataset]:
    """Returns `eval_input` as an Estimator's input_fn."""

    def eval_input_fn(
        params: Params = None, input_context: tf.distribute.InputContext | None = None
    ) -> tf.data.Dataset:
        return eval_input(
            eval_config,
            eval_input_config,
            model_config,
            None,
            params,
            input_context,
            state=state,
            user_steps=user_steps,
        )

    return eval_input_fn


def get_reduce_to_frame_fn(input_reader_config: InputReader, is_training: bool) -> ReduceToFrame:
    """Returns a reduce_to_frame_fn for `dataset_builder.build`. Only sequences are changed by it.

    Training takes the frame at the reader's `frame_index`, where -1 draws one. Evaluation takes
    all, in order. Each has its image decoded, its own boxes and a copy of the context.
    """
    reader = reader_plan.as_reader(input_reader_config)
    to_frames = frames.OneFrame(reader.frame_index) if is_training else frames.EveryFrame()
    return ReduceToFrame(to_frames, DecodePixels(image_options.of_reader(reader)))


class ServingInputReceiver(NamedTuple):
    """Stands in for Estimator's class of this name, where TensorFlow no longer has it."""

    features: Example
    receiver_tensors: Example
    receiver_tensors_alternatives: None = None


def create_predict_input_fn(
    model_config: DetectionModel, predict_input_config: InputReader
) -> Callable[..., Any]:
    """Returns a function that makes a ServingInputReceiver, fed with one serialized tf.Example.

    Its features are `image`, float32 [1, H, W, channels], and `true_image_shape`, int32 [1, 3].
    Placeholders need a graph, so in eager mode it makes a new one: see any tensor's `graph`.
    """

    def predict_input_fn(params: Params = None) -> Any:
        _require_type("model_config", model_config, DetectionModel)
        reader = _as_reader("predict_input_config", predict_input_config)
        transform = input_plan.model_transform(model_config)
        decoder = decoder_builder.TfExampleDecoder(
            num_additional_channels=reader.num_additional_channels
        )
        layout = dataclasses.replace(decoder.layout, options=image_options.for_models(reader))
        with tf.Graph().as_default() if tf.executing_eagerly() else contextlib.nullcontext():
            record = tf.compat.v1.placeholder(tf.string, [], name="tf_example")
            example, _ = stages.set_copies_aside(transform, records.decode(layout, record))
            example = stages.resize(transform, example)
            features = {key: example[key][None] for key in (F.image, F.true_image_shape)}
            has_estimator = hasattr(tf, "estimator")
            kind = (
                tf.estimator.export.ServingInputReceiver if has_estimator else ServingInputReceiver
            )
            return kind(features, {SERVING_FED_EXAMPLE_KEY: record})

    return predict_input_fn


def transform_input_data(
    tensor_dict: Mapping[str, Any],
    model_preprocess_fn: Callable[[tf.Tensor], Any],
    image_resizer_fn: Callable[..., Any],
    num_classes: int,
    data_augmentation_fn: Callable[[Example], Example] | None = None,
    merge_multiple_boxes: bool = False,
    retain_original_image: bool = False,
    use_multiclass_scores: bool = False,
    use_bfloat16: bool = False,
    retain_original_image_additional_channels: bool = False,
    keypoint_type_weight: Sequence[float] | None = None,
    image_classes_field_map_empty_to_ones: bool = True,
) -> Example:
    """Turns one decoded example into a model's input and targets, not yet padded.

    Args:
        tensor_dict: a decoded example. It is not changed.
        model_preprocess_fn: maps float32 [1, H, W, channels] to (images, true shapes [1, 3]).
        image_resizer_fn: from `image_resizer_builder.build`; resizes the masks and the copies.
        num_classes: C. Classes become float32 one-hot [N, C], with id 1 in column 0.
        data_augmentation_fn: maps an example to another, before resizing.
        merge_multiple_boxes: joins equal boxes into one with k-hot classes.
        retain_original_image: adds `original_image`: uint8, resized, and otherwise untouched.
        use_multiclass_scores: the record's scores replace the one-hot classes.
        use_bfloat16: casts the image, the masks and the context features.
        retain_original_image_additional_channels: has no effect. They are always kept, resized.
        keypoint_type_weight: one multiplier for each keypoint's weight.
        image_classes_field_map_empty_to_ones: no image-level class stands for all of them.
    """
    transform = Transform(
        model_preprocess_fn,
        image_resizer_fn.settings
        if isinstance(image_resizer_fn, GraphResizer)
        else image_resizer_fn,
        num_classes,
        merge_boxes=merge_multiple_boxes,
        retain_original_image=retain_original_image,
        use_scores=use_multiclass_scores,
        use_bfloat16=use_bfloat16,
        keypoint_type_weights=keypoint_type_weight,
        empty_image_classes_are_all=image_classes_field_map_empty_to_ones,
    )
    return stages.apply(transform, _as_tensors(tensor_dict), data_augmentation_fn or dict)


@tf.autograph.experimental.do_not_convert
def pad_input_data_to_static_shapes(
    tensor_dict: Mapping[str, Any],
    max_num_boxes: int,
    num_classes: int,
    spatial_image_shape: Sequence[int] | None = None,
    max_num_context_features: int | None = None,
    context_feature_length: int | None = None,
    max_dp_points: int = input_plan.MAX_SURFACE_POINTS,
) -> Example:
    """Pads each axis at its end with 0, False or "", or cuts it with a warning.

    A spatial_image_shape of None or [-1, -1] leaves height and width alone. Unknown keys pass.

    Raises:
        ValueError: there are context features, but no max_num_context_features.
    """
    height, width = padding.spatial_sizes(spatial_image_shape)
    sizes = padding.PadToSizes(
        max_num_boxes, num_classes, num_classes, height, width, max_dp_points
    )
    shapes = StaticShapes(sizes, max_num_context_features, context_feature_length)
    return with_static_shapes(shapes, _as_tensors(tensor_dict))


def augment_input_data(
    tensor_dict: Mapping[str, Any],
    data_augmentation_options: Sequence[tuple[Callable[..., Example], Mapping[str, Any]]],
) -> Example:
    """Applies results of `preprocessor_builder.build` in order. The image becomes float32."""
    example = _as_tensors(tensor_dict)
    example[F.image] = tf.cast(example[F.image], tf.float32)
    for function, options in data_augmentation_options:
        example = function(example, **options)
    return example


@tf.autograph.experimental.do_not_convert
def _as_tensors(values: Mapping[str, Any]) -> Example:
    """Converts the standard keys. A key of the caller's own may hold anything."""
    return {
        key: tf.convert_to_tensor(value) if key in vars(F) else value
        for key, value in values.items()
    }


def _run(plan: Plan, state: Any) -> tf.data.Dataset:
    plan = engine_options.with_state(plan, state)
    if plan.engine is Engine.BATCH:
        return datasets.dataset(plan)
    options = tf.data.Options()
    options.autotune.enabled = False  # no stage is tuned, yet it would time every op of each record
    return datasets.dataset(plan).with_options(options)


def _batch_size(params: Params, config: TrainConfig | EvalConfig) -> int:
    size = (params or {}).get("batch_size", config.batch_size)
    if not size:
        raise ConfigError(f"batch_size is {size}; give 1 or more.")
    return size


def _require_type(name: str, config: Any, expected: type) -> None:
    if not isinstance(config, expected):
        raise TypeError(
            f"{name} must be a {expected.__name__} of bakeline.protos, not a {type(config)}. "
            "Load the configs with config_util.get_configs_from_pipeline_file."
        )


def _as_reader(name: str, config: Any) -> InputReader:
    with contextlib.suppress(ConfigError):
        config = reader_plan.as_reader(config)
    _require_type(name, config, InputReader)
    return config
