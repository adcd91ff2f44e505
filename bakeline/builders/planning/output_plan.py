"""A reader's output block to the steps and the batch form that it adds to a plan."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from bakeline.builders import label_map_util
from bakeline.builders.planning import draw_ids, source_labels, step_builder
from bakeline.data.core import keys
from bakeline.data.core.plan import Plan
from bakeline.data.core.specs import Specs
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.class_label import ClassLabel
from bakeline.data.steps.image_step import MixingStep
from bakeline.data.steps.keras_inputs import KerasInputs
from bakeline.data.steps.output import ImagesAndTargets, MarkOriginal, OutputBlock
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader

_BOTH = {"pixel_boxes": True, "drop_crowd": True}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "DICT": {},
    "KERAS": {**_BOTH, "dense_classes": True},
    "TORCHVISION": {**_BOTH, "box_format": "XYXY", "channels_first": True, "min_box_size": 1},
}
_NAMES = ("x", "y", "sample_weight")
_OF_THE_LABEL = ("label_offset", "one_hot_classes", "label_smoothing")


def build(reader: Any, ignore_label: int = keys.IGNORE_LABEL) -> OutputBlock:
    """Of either dialect."""
    fields = step_builder.plain_fields(reader.output)
    given = {name: fields[name] for name in _settings_of(reader) if name not in _OF_THE_LABEL}
    settings = _DEFAULTS[fields["form"]] | given
    if fields["form"] == "TORCHVISION" and "mean" not in given and fields["image_dtype"] != "UINT8":
        settings.setdefault("stddev", (255.0,))
    if settings.get("dense_classes"):
        settings = {"padding_class": -1, "class_ids": class_ids(reader), **settings}
    if settings.get("pixel_mask"):
        settings.setdefault("mask_step_padding", settings.get("box_format") != "CXCYWH")
    return _made(OutputBlock, **settings, ignore_label=ignore_label)


def _made(kind: Any, **settings: Any) -> Any:
    try:
        return kind(**settings)
    except ConfigError as error:
        raise ConfigError(f"In output: {error}") from None


def _label_steps(reader: Any, output: OutputBlock, specs: Specs) -> list[ClassLabel]:
    """One, if the block changes a classifier's label. specs are the source's."""
    given = {n: getattr(reader.output, n) for n in _settings_of(reader) if n in _OF_THE_LABEL}
    if output.class_ids and keys.LABEL in specs and F.groundtruth_boxes not in specs:
        is_asked = reader.output.dense_classes  # and not just the form's default
        if is_asked and "label_offset" in given:
            raise ConfigError(
                "In output: dense_classes and label_offset both renumber the label. Keep one."
            )
        if is_asked or ("label_offset" not in given and specs[keys.LABEL].dtype.kind in "iu"):
            given["class_ids"] = output.class_ids
    step = _made(ClassLabel, **given)
    return [step] * (step != ClassLabel())


def asks_for_label(reader: InputReader) -> bool:
    """Whether the output block would give a classifier's label, if there were no boxes."""
    output = reader.output
    has_settings = output.dense_classes or any(map(output.HasField, _OF_THE_LABEL))
    return has_settings or output.form != output.DICT or keys.LABEL in output.y


def class_ids(reader: Any) -> tuple[int, ...] | None:
    """The ids that can reach the output, if the config tells."""
    if not isinstance(reader, InputReader):
        return None
    ids: Iterable[int] | None = None
    if reader.label_map_path:
        ids = {
            item.id for item in label_map_util.load_labelmap(reader.label_map_path).item if item.id
        }
    for step in source_labels.remaps_of(reader):
        if ids is None and getattr(step, "drop_others", False):
            ids = [old for rule in step.rule for old in rule["original_labels"]]
        if ids is not None:
            ids = set(map(step.new_id, ids)) - {None}
    return None if ids is None else tuple(sorted(ids))


def _settings_of(reader: Any) -> list[str]:
    return [field.name for field, _ in reader.output.ListFields() if field.name not in _NAMES]


def keras_inputs(reader: Any) -> KerasInputs | None:
    """Of either dialect."""
    named = {name: tuple(keys) for name in _NAMES if (keys := getattr(reader.output, name))}
    return KerasInputs(**named) if named else None


def changes_examples(reader: Any) -> bool:
    """Whether there is a block that does more than name keys."""
    settings = _settings_of(reader)
    if not isinstance(reader, InputReader) and reader.output.form == reader.output.KERAS:
        settings.remove("form")  # whose defaults are all for boxes
    return reader.HasField("output") and bool(settings or not keras_inputs(reader))


def only_names(reader: Any, where: str) -> KerasInputs | None:
    for name in _settings_of(reader):
        if (name, reader.output.form) != ("form", reader.output.KERAS):
            raise ConfigError(f"In {where}, output takes only x, y and sample_weight, not {name}.")
    if reader.HasField("output") and not keras_inputs(reader):
        raise ConfigError(f"In {where}, output needs an x or a y.")
    return keras_inputs(reader)


def added_to(plan: Plan, reader: Any, ignore_label: int = keys.IGNORE_LABEL) -> Plan:
    """Takes a reader of either dialect."""
    specs, named = plan.source.specs(), keras_inputs(reader)
    if named and reader.output.form == reader.output.TORCHVISION:
        raise ConfigError("In output: x, y and sample_weight do not suit form: TORCHVISION.")
    if (named and not changes_examples(reader)) or (F.image in specs and specs[F.image].rank == 4):
        return dataclasses.replace(plan, form=only_names(reader, "a reader of volumes"))
    output = build(reader, ignore_label)
    batching = plan.batching and dataclasses.replace(
        plan.batching, padding_class=output.padding_class
    )
    form = None if output.form == "DICT" else ImagesAndTargets(output.form, output.channels_first)
    plan = dataclasses.replace(plan, batching=batching, form=named or form)
    steps = [MarkOriginal(output.mask_step_padding), *plan.steps, output]
    place = next(i for i, step in enumerate(steps) if isinstance(step, MixingStep | OutputBlock))
    steps[place:place] = _label_steps(reader, output, specs)
    return draw_ids.with_steps(plan, steps)
