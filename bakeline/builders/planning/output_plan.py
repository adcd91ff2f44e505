"""A reader's output block to the steps and the batch form that it adds to a plan."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from bakeline.builders import label_map_util
from bakeline.builders.planning import draw_ids, source_labels, step_builder
from bakeline.data.core.plan import Plan
from bakeline.data.standard_fields import InputDataFields as F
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


def build(reader: InputReader) -> OutputBlock:
    fields = step_builder.plain_fields(reader.output)
    given = {name: fields[name] for name in _settings_of(reader)}
    settings = _DEFAULTS[fields["form"]] | given
    if fields["form"] == "TORCHVISION" and "mean" not in given and fields["image_dtype"] != "UINT8":
        settings.setdefault("stddev", (255.0,))
    if settings.get("dense_classes"):
        settings = {"padding_class": -1, "class_ids": _class_ids(reader), **settings}
    try:
        return OutputBlock(**settings)
    except ConfigError as error:
        raise ConfigError(f"In output: {error}") from None


def _class_ids(reader: InputReader) -> tuple[int, ...] | None:
    """The ids that can reach the output, if the config tells."""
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
    return reader.HasField("output") and bool(_settings_of(reader) or not keras_inputs(reader))


def only_names(reader: Any, where: str) -> KerasInputs | None:
    for name in _settings_of(reader):
        if (name, reader.output.form) != ("form", reader.output.KERAS):
            raise ConfigError(f"In {where}, output takes only x, y and sample_weight, not {name}.")
    if reader.HasField("output") and not keras_inputs(reader):
        raise ConfigError(f"In {where}, output needs an x or a y.")
    return keras_inputs(reader)


def added_to(plan: Plan, reader: InputReader) -> Plan:
    specs, named = plan.source.specs(), keras_inputs(reader)
    if named and reader.output.form == reader.output.TORCHVISION:
        raise ConfigError("In output: x, y and sample_weight do not suit form: TORCHVISION.")
    if named and (not changes_examples(reader) or (F.image in specs and specs[F.image].rank == 4)):
        return dataclasses.replace(plan, form=only_names(reader, "a reader of volumes"))
    output = build(reader)
    batching = plan.batching and dataclasses.replace(
        plan.batching, padding_class=output.padding_class
    )
    form = None if output.form == "DICT" else ImagesAndTargets(output.form, output.channels_first)
    plan = dataclasses.replace(plan, batching=batching, form=named or form)
    return draw_ids.with_steps(plan, (MarkOriginal(output.pixel_mask), *plan.steps, output))
