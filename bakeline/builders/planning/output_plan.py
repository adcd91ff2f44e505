"""A reader's output block to the steps and the batch form that it adds to a plan."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from bakeline.builders import label_map_util
from bakeline.builders.planning import draw_ids, source_labels, step_builder
from bakeline.data.core.plan import Plan
from bakeline.data.steps.output import ImagesAndTargets, MarkOriginal, OutputBlock
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader

_BOTH = {"pixel_boxes": True, "drop_crowd": True}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "DICT": {},
    "KERAS": {**_BOTH, "dense_classes": True},
    "TORCHVISION": {**_BOTH, "box_format": "XYXY", "channels_first": True, "min_box_size": 1},
}


def build(reader: InputReader) -> OutputBlock:
    fields = step_builder.plain_fields(reader.output)
    given = {field.name: fields[field.name] for field, _ in reader.output.ListFields()}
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


def added_to(plan: Plan, reader: InputReader) -> Plan:
    output = build(reader)
    batching = plan.batching and dataclasses.replace(
        plan.batching, padding_class=output.padding_class
    )
    form = None if output.form == "DICT" else ImagesAndTargets(output.form, output.channels_first)
    plan = dataclasses.replace(plan, batching=batching, form=form)
    return draw_ids.with_steps(plan, (MarkOriginal(output.pixel_mask), *plan.steps, output))
