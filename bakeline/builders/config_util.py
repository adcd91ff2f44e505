"""Loads config files: a bare InputReader or a whole pipeline, for detection or segmentation.

A config may have 64 MiB, nested 64 deep. Unlike the Object Detection API's, overrides may name a
field that the file has not set, and num_classes changes a CenterNet too.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from bakeline.builders.config import overrides, segmentation_config
from bakeline.builders.config.segmentation_config import read_config as read_config
from bakeline.builders.config.settings import applied
from bakeline.builders.config.text_proto import TextProto
from bakeline.errors import ConfigError
from bakeline.protos import segmentation_reader_pb2
from bakeline.protos.eval_pb2 import EvalConfig
from bakeline.protos.image_resizer_pb2 import ImageResizer
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.model_pb2 import DetectionModel
from bakeline.protos.pipeline_pb2 import GraphRewriter, TrainEvalPipelineConfig
from bakeline.protos.train_pb2 import TrainConfig

check_and_parse_input_config_key = overrides.check_and_parse_input_config_key
merge_external_params_with_configs = overrides.merge_external_params_with_configs
update_input_reader_config = overrides.update_input_reader_config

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


def read_input_reader(path: str | os.PathLike[str], *, settings: Sequence[str] = ()) -> Any:
    """Loads a file that holds one bare InputReader. Its paths are not looked at until `build`.

    The message is segmentation_reader_pb2's if the text has that dialect's fields or several
    blocks, and otherwise input_reader_pb2's. Each of settings is applied as a --set flag.
    """
    text = TextProto.from_file(path)
    if segmentation_config.is_reader(text):
        return applied(text.merge_into(segmentation_reader_pb2.InputReader()), settings)
    return applied(text.merge_into(InputReader()), settings)


def get_configs_from_pipeline_file(
    pipeline_config_path: str | os.PathLike[str],
    config_override: str | None = None,
    *,
    settings: Sequence[str] = (),
) -> dict[str, Any]:
    """Loads a pipeline.config into the dict of `create_configs_from_pipeline_proto`.

    Network, optimizer and metric fields are skipped. Paths are not looked at until `build`. A
    segmentation pipeline has no `model`, but `ood_config` and `ood_{train,eval}_input_config`.

    Args:
        pipeline_config_path: a text TrainEvalPipelineConfig.
        config_override: text that is merged on top. Scalars are replaced, and lists grow. An
            eval_input_reader without files changes the only one, or the one of its name.
        settings: each is then applied as a --set flag.
    """
    pipeline = TrainEvalPipelineConfig()
    text = TextProto.from_file(pipeline_config_path)
    if segmentation_config.is_pipeline(text):
        override = TextProto(config_override or "", "override")
        return segmentation_config.configs_of(text, override, settings=settings)
    if text.fields and all(f.name not in pipeline.DESCRIPTOR.fields_by_name for f in text.fields):
        raise text.error(
            text.fields[0].start,
            "This is no pipeline file: it has no model, train_config, eval_config or reader "
            "block. Load a bare InputReader with config_util.read_input_reader.",
        )
    text.merge_into(pipeline, partial=_PARTLY_DECLARED)
    if config_override:
        _merge_override(TextProto(config_override, "config_override"), pipeline)
    return create_configs_from_pipeline_proto(applied(pipeline, settings))


def _merge_override(text: TextProto, pipeline: TrainEvalPipelineConfig) -> None:
    """Protobuf alone would add each eval_input_reader to the list, even one that has no files."""
    readers, count = pipeline.eval_input_reader, len(pipeline.eval_input_reader)
    text.merge_into(pipeline, partial=_PARTLY_DECLARED)
    additions = [InputReader.FromString(reader.SerializeToString()) for reader in readers[count:]]
    del readers[count:]
    for added in additions:
        meant = [reader for reader in readers[:count] if added.name in ("", reader.name)]
        if added.WhichOneof("input_reader") or not meant:
            readers.append(added)
        elif len(meant) > 1:
            raise ConfigError(
                "config_override has an eval_input_reader without files, and the pipeline has "
                f"{len(meant)} that it could change. Give it and one of them the same name."
            )
        else:
            meant[0].MergeFrom(added)


def get_configs_from_multiple_files(
    model_config_path: str | os.PathLike[str] = "",
    train_config_path: str | os.PathLike[str] = "",
    train_input_config_path: str | os.PathLike[str] = "",
    eval_config_path: str | os.PathLike[str] = "",
    eval_input_config_path: str | os.PathLike[str] = "",
    graph_rewriter_config_path: str | os.PathLike[str] = "",
) -> dict[str, Any]:
    """Like `get_configs_from_pipeline_file`, from a file for each block. "" leaves its key out."""
    parts = {
        "model": (model_config_path, DetectionModel()),
        "train_config": (train_config_path, TrainConfig()),
        "eval_config": (eval_config_path, EvalConfig()),
        "graph_rewriter_config": (graph_rewriter_config_path, GraphRewriter()),
    }
    configs = {key: _read_part(path, part) for key, (path, part) in parts.items() if path}
    if train_input_config_path:
        configs["train_input_config"] = read_input_reader(train_input_config_path)
    if eval_input_config_path:
        configs["eval_input_config"] = read_input_reader(eval_input_config_path)
        configs["eval_input_configs"] = [configs["eval_input_config"]]
    return configs


def _read_part(path: str | os.PathLike[str], part: Any) -> Any:
    text = TextProto.from_file(path)
    for field in text.fields:
        if field.name in TrainEvalPipelineConfig.DESCRIPTOR.fields_by_name:
            raise text.error(
                field.start,
                f'"{field.name}" is a block of a pipeline file, but this file must hold a bare '
                f"{part.DESCRIPTOR.name}. Load pipelines with get_configs_from_pipeline_file.",
            )
    return text.merge_into(part, partial=_PARTLY_DECLARED)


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


def get_max_num_context_features(model_config: DetectionModel) -> int | None:
    """The rows that context features are padded to. None, unless the model is a Faster R-CNN."""
    context = model_config.faster_rcnn.context_config
    return context.max_num_context_features if model_config.HasField("faster_rcnn") else None


def get_context_feature_length(model_config: DetectionModel) -> int | None:
    """The length of each context feature. None, unless the model is a Faster R-CNN."""
    context = model_config.faster_rcnn.context_config
    return context.context_feature_length if model_config.HasField("faster_rcnn") else None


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
