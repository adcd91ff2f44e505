"""Tells the segmentation dialect's config files from the main one's, and loads its pipelines."""

import os
from collections.abc import Sequence
from typing import Any

from bakeline.builders.config.settings import applied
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
_ONLY_OWN = {"repetitions", *_OWN_FIELDS} - _MAIN_FIELDS
_ONLY_MAIN = _MAIN_FIELDS - _OWN_FIELDS
_OF_OWN_PIPELINES = {"preprocessor_step", "ood_config", *_OOD_READERS}
_OF_MAIN_PIPELINES = {"ssd", "faster_rcnn", "center_net", "data_augmentation_options"}


def is_reader(text: TextProto) -> bool:
    """Whether a reader's text is in this dialect. Merging would fuse its blocks in the other."""
    return _has_own_fields(text, _within(text.fields, _BLOCK)) or _has_own_blocks(text.fields)


def is_pipeline(text: TextProto) -> bool:
    readers = [block for name in _READERS for block in _blocks(text.fields, name)]
    fields = [field for reader in readers for field in _within(reader, _BLOCK)]
    others = _within(text.fields, "model", "train_config")
    if any(field.name in _OF_OWN_PIPELINES for field in others):
        return True
    main = [field for field in others if field.name in _OF_MAIN_PIPELINES]
    return _has_own_fields(text, fields + main) or (not main and any(map(_has_own_blocks, readers)))


def _has_own_fields(text: TextProto, fields: Sequence[Field]) -> bool:
    """Raises if the main dialect's are there too, at the first of those that are fewer."""
    own = [field for field in fields if field.name in _ONLY_OWN]
    main = [field for field in fields if field.name in _ONLY_MAIN | _OF_MAIN_PIPELINES]
    if own and main:
        stray = min(own, main, key=len)[0]
        raise text.error(
            stray.start,
            f'"{own[0].name}" is a field of segmentation readers, and "{main[0].name}" of the main '
            f'dialect, but a config is in only one. Remove "{stray.name}".',
        )
    return bool(own)


def _has_own_blocks(reader: Sequence[Field]) -> bool:
    """Detection configs do repeat the block, to list more files."""
    names = {field.name for field in _within(reader, _BLOCK)}
    return len(_blocks(reader, _BLOCK)) > 1 and not names & {*_ONLY_MAIN, "output", *BATCH_ONLY}


def _within(fields: Sequence[Field], *names: str) -> list[Field]:
    """With those of the blocks of these names."""
    return [*fields, *(f for name in names for block in _blocks(fields, name) for f in block)]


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


def configs_of(*texts: TextProto, settings: Sequence[str]) -> dict[str, Any]:
    """Merges the texts, and names the parts as `get_configs_from_pipeline_file` does."""
    pipeline = PipelineConfig()
    for text in texts:
        text.merge_into(pipeline, partial=_PARTLY_DECLARED)
    _with_shared_ignore_labels(applied(pipeline, settings))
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
