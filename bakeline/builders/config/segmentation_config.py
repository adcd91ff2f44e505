"""Tells the segmentation dialect's config files from the main one's, and loads its pipelines."""

import os
from collections.abc import Sequence
from typing import Any

from bakeline.builders.config.text_proto import Field, TextProto
from bakeline.protos import input_reader_pb2, segmentation_reader_pb2
from bakeline.protos.segmentation_pipeline_pb2 import PipelineConfig

# Real files give these many fields that have no bearing on the input.
_PARTLY_DECLARED = ("PipelineConfig", "TrainConfig", "EvalConfig", "OodConfig")

BATCH_ONLY = ("kernel_device", "kernel_gpu_index", "index_dir")  # in this dialect

_BLOCK = "tf_record_input_reader"
_READERS = ("input_reader", "train_input_reader", "eval_input_reader")
_OOD_READERS = ("ood_train_input_reader", "ood_eval_input_reader")

_MAIN_FIELDS = set(input_reader_pb2.InputReader.DESCRIPTOR.fields_by_name)
_OWN_FIELDS = set(segmentation_reader_pb2.InputReader.DESCRIPTOR.fields_by_name)


def is_reader(fields: Sequence[Field]) -> bool:
    """Whether a reader's text is in this dialect. Merging would fuse its blocks in the other."""
    blocks = _blocks(fields, _BLOCK)
    names = {field.name for block in (fields, *blocks) for field in block}
    if names & ({"repetitions", *_OWN_FIELDS} - _MAIN_FIELDS):
        return True
    # Detection configs do repeat the block, to list more files.
    return len(blocks) > 1 and not names & (_MAIN_FIELDS - _OWN_FIELDS | {"output", *BATCH_ONLY})


def is_pipeline(fields: Sequence[Field]) -> bool:
    names = {field.name for block in (fields, *_blocks(fields, "train_config")) for field in block}
    if names & {"preprocessor_step", "ood_config", *_OOD_READERS}:
        return True
    return any(is_reader(block) for name in _READERS for block in _blocks(fields, name))


def _blocks(fields: Sequence[Field], name: str) -> list[list[Field]]:
    return [block for field in fields if field.name == name for block in field.blocks]


def read_config(
    model_file: str | os.PathLike[str], data_file: str | os.PathLike[str] | None = None
) -> PipelineConfig:
    """Loads a segmentation pipeline. Network, optimizer and loss fields are skipped.

    Args:
        model_file: a text PipelineConfig, with or without readers.
        data_file: a bare reader, which becomes the pipeline's `input_reader`.
    """
    pipeline = PipelineConfig()
    text = TextProto.from_file(model_file)
    if misplaced := [field for field in text.fields if field.name == _BLOCK]:
        raise text.error(
            misplaced[0].start,
            "This is a bare reader, not a pipeline file. Give it as data_file, or load it with "
            "config_util.read_input_reader.",
        )
    text.merge_into(pipeline, partial=_PARTLY_DECLARED)
    if data_file is not None:
        reader = TextProto.from_file(data_file).merge_into(segmentation_reader_pb2.InputReader())
        pipeline.input_reader.CopyFrom(reader)
    return _with_shared_ignore_labels(pipeline)


def configs_of(*texts: TextProto) -> dict[str, Any]:
    """Merges the texts, and names the parts as `get_configs_from_pipeline_file` does."""
    pipeline = PipelineConfig()
    for text in texts:
        text.merge_into(pipeline, partial=_PARTLY_DECLARED)
    _with_shared_ignore_labels(pipeline)
    parts = {name: getattr(pipeline, name) for name in pipeline.DESCRIPTOR.fields_by_name}
    configs = {name.replace("_reader", "_config"): part for name, part in parts.items()}
    evaluates = pipeline.HasField("eval_input_reader")
    return {**configs, "eval_input_configs": [pipeline.eval_input_reader] if evaluates else []}


def _with_shared_ignore_labels(pipeline: PipelineConfig) -> PipelineConfig:
    """Older files state the label beside the readers, which need it for padding."""
    stated = pipeline.eval_config.HasField("ignore_label")
    usual = [pipeline.eval_config.ignore_label] if stated else []
    for name in (*_READERS, *_OOD_READERS):
        reader = getattr(pipeline, name)
        if pipeline.HasField(name) and not reader.ignore_label:
            ood = pipeline.ood_config.ignore_label if name in _OOD_READERS else []
            reader.ignore_label.extend(ood or usual)
    return pipeline
