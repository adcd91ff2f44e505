"""Loads config files: a bare InputReader or a whole pipeline, for detection or segmentation."""

import os
from collections.abc import Mapping
from typing import Any

from bakeline.builders import segmentation_config
from bakeline.builders.segmentation_config import read_config as read_config
from bakeline.builders.text_proto import TextProto
from bakeline.errors import ConfigError
from bakeline.protos import segmentation_reader_pb2
from bakeline.protos.image_resizer_pb2 import ImageResizer
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.model_pb2 import DetectionModel
from bakeline.protos.pipeline_pb2 import TrainEvalPipelineConfig

# Real files give these many fields that have no bearing on the input. Readers, steps and resizers
# are declared in full, so an unknown field there is a typo.
_PARTLY_DECLARED = (
    "TrainEvalPipelineConfig",
    "TrainConfig",
    "EvalConfig",
    "GraphRewriter",
    "DetectionModel",
    "ExperimentalModel",
    "Ssd",
    "SsdFeatureExtractor",
    "FasterRcnn",
    "FasterRcnnFeatureExtractor",
    "Context",
    "CenterNet",
    "CenterNetFeatureExtractor",
)


def read_input_reader(path: str | os.PathLike[str]) -> Any:
    """Loads a file that holds one bare InputReader. Its paths are not looked at until `build`.

    The message is segmentation_reader_pb2's if the text has that dialect's fields or several
    blocks, and otherwise input_reader_pb2's.
    """
    text = TextProto.from_file(path)
    if segmentation_config.is_reader(text.fields):
        return text.merge_into(segmentation_reader_pb2.InputReader())
    return text.merge_into(InputReader())


def get_configs_from_pipeline_file(
    pipeline_config_path: str | os.PathLike[str], config_override: str | None = None
) -> dict[str, Any]:
    """Loads a pipeline.config into the dict of `create_configs_from_pipeline_proto`.

    Network, optimizer and metric fields are skipped. Paths are not looked at until `build`. A
    segmentation pipeline has no `model`, but `ood_config` and `ood_{train,eval}_input_config`.

    Args:
        pipeline_config_path: a text TrainEvalPipelineConfig.
        config_override: text that is merged on top. Scalars are replaced, and lists grow.
    """
    pipeline = TrainEvalPipelineConfig()
    text = TextProto.from_file(pipeline_config_path)
    if segmentation_config.is_pipeline(text.fields):
        return segmentation_config.configs_of(text, TextProto(config_override or "", "override"))
    text.merge_into(pipeline, partial=_PARTLY_DECLARED)
    if text.fields and not pipeline.ListFields():
        raise text.error(
            text.fields[0].start,
            "This is no pipeline file: it has no model, train_config, eval_config or reader "
            "block. Load a bare InputReader with config_util.read_input_reader.",
        )
    if config_override:
        TextProto(config_override, "config_override").merge_into(pipeline, partial=_PARTLY_DECLARED)
    return create_configs_from_pipeline_proto(pipeline)


def create_configs_from_pipeline_proto(pipeline_config: TrainEvalPipelineConfig) -> dict[str, Any]:
    """Names the parts of a pipeline. They are not copies: editing one edits the pipeline.

    The keys are `model`, `train_config`, `train_input_config`, `eval_config`, `eval_input_configs`
    and, where the pipeline has them, `eval_input_config` (the first) and `graph_rewriter_config`.
    """
    configs: dict[str, Any] = {
        "model": pipeline_config.model,
        "train_config": pipeline_config.train_config,
        "train_input_config": pipeline_config.train_input_reader,
        "eval_config": pipeline_config.eval_config,
        "eval_input_configs": pipeline_config.eval_input_reader,
    }
    if pipeline_config.eval_input_reader:
        configs["eval_input_config"] = pipeline_config.eval_input_reader[0]
    if pipeline_config.HasField("graph_rewriter"):
        configs["graph_rewriter_config"] = pipeline_config.graph_rewriter
    return configs


def create_pipeline_proto_from_configs(configs: Mapping[str, Any]) -> TrainEvalPipelineConfig:
    """The inverse of `create_configs_from_pipeline_proto`, as a copy.

    It lacks the fields that loading skipped, so do not save it over the file that it came from.
    """
    return TrainEvalPipelineConfig(
        model=configs["model"],
        train_config=configs["train_config"],
        train_input_reader=configs["train_input_config"],
        eval_config=configs["eval_config"],
        eval_input_reader=configs["eval_input_configs"],
        graph_rewriter=configs.get("graph_rewriter_config"),
    )


def get_number_of_classes(model_config: DetectionModel) -> int:
    """The model's classes, without the background."""
    return _chosen_model(model_config).num_classes


def get_image_resizer_config(model_config: DetectionModel) -> ImageResizer:
    return _chosen_model(model_config).image_resizer


def get_spatial_image_size(image_resizer_config: ImageResizer) -> list[int]:
    """The [height, width] that a resizer gives, or [-1, -1] if that depends on the image."""
    variant = image_resizer_config.WhichOneof("image_resizer_oneof")
    if variant is None:
        raise ConfigError(
            "The image_resizer is empty. Choose one, as in "
            "image_resizer { fixed_shape_resizer { height: 320 width: 320 } }."
        )
    resizer = getattr(image_resizer_config, variant)
    if variant == "fixed_shape_resizer":
        return [resizer.height, resizer.width]
    if variant == "keep_aspect_ratio_resizer" and resizer.pad_to_max_dimension:
        return [resizer.max_dimension, resizer.max_dimension]
    return [-1, -1]


def _chosen_model(model_config: DetectionModel) -> Any:
    name = model_config.WhichOneof("model")
    if name is None or name == "experimental_model":
        raise ConfigError(
            f"The model block holds {name or 'no model'}. It needs ssd, faster_rcnn or center_net, "
            "which state the classes and the resizer."
        )
    return getattr(model_config, name)
