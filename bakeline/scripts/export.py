"""Writes a config's batches to one HDF5 or .npz file, in order.

  bakeline export a.config --output=a.h5

The config is a reader, a pipeline file, or a person dataset or loader in JSON. An endless reader is
read for one epoch, unless --num_batches is given. The last short batch is kept.

Each key becomes one array. Text is stored as bytes, and bfloat16 as float32. Shapes that vary are
padded at the end, with the ignore label, the padding class or zeros, and KEY.shape has each row's
sizes. Bytes that may end in a zero byte become uint8, with KEY.length. A key that would act as a
path is percent-encoded. A loader that mixes datasets adds the key "dataset". The disk must hold the
result twice while it is written.
"""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from absl import flags

from bakeline.errors import ConfigError
from bakeline.scripts import console
from bakeline.tools import quiet_tensorflow

if TYPE_CHECKING:
    from bakeline.data.core.plan import Plan
    from bakeline.tools.config_file import Input


def main(argv: Sequence[str]) -> None:
    values = console.parse_command(_flags(), argv, about=__doc__)
    console.require(values, "config", "output")
    quiet_tensorflow.start()
    from bakeline.data.storage import exporting
    from bakeline.tools import config_file

    batches: Iterable[Mapping[str, Any]]
    fills: dict[str, Any]
    if values.config.lower().endswith(".json"):
        if values.set:
            raise console.UsageError("--set changes a text config. Edit the JSON file.")
        batches, fills = itertools.islice(_people_batches(values), values.num_batches), {}
    else:
        chosen = config_file.load_one(values.config, values.reader, values.set or ())
        _refuse_user_steps(chosen)
        plan = chosen.plan(values.batch_size or chosen.batch_size)
        _spare_the_input(plan, values.output)
        batches = _record_batches(plan, values.num_batches)
        fills = {"ignore_label": chosen.ignore_label, "padding_class": _padding_class(plan)}
    selected = (_selected(batch, values["keys"].value) for batch in batches)
    count = exporting.write_batches(selected, values.output, overwrite=values.overwrite, **fills)
    print(f"Wrote {count:,} example{'s' * (count != 1)} to {values.output}.")


def _flags() -> flags.FlagValues:
    values = console.config_flags("By default the config's, or 1.")
    flags.DEFINE_string(
        "output", None, "Required. A file ending in .h5, .hdf5 or .npz.", flag_values=values
    )
    flags.DEFINE_integer("num_batches", None, "Stop after this many.", 1, flag_values=values)
    flags.DEFINE_list("keys", None, "The keys to write. By default all.", flag_values=values)
    flags.DEFINE_bool("overwrite", False, "Replace an existing file.", flag_values=values)
    return values


def _refuse_user_steps(chosen: "Input") -> None:
    for name in chosen.user_steps:
        raise ConfigError(
            f'The config has the user_step "{name}", which only a program can give. Build the '
            "dataset with user_steps= and write it with bakeline.data.hdf5.write_to_h5, or remove "
            "the step."
        )


def _spare_the_input(plan: "Plan", output: str) -> None:
    from bakeline.data.volumes import array_files
    from bakeline.data.volumes.source import VolumeSource

    paths = [] if isinstance(plan.source, VolumeSource) else [f.path for f in plan.records.files]
    for region in plan.source.volumes.regions if isinstance(plan.source, VolumeSource) else ():
        locations = filter(None, (*region.entry.files.locations, region.entry.skeletons))
        paths += [array_files.split_dataset(location)[0] for location in locations]
    if os.path.realpath(os.path.expanduser(output)) in map(os.path.realpath, paths):
        raise ConfigError(
            f"The config reads {output}, which would be replaced. Choose another name."
        )


def _padding_class(plan: "Plan") -> int:
    from bakeline.data.steps.output import OutputBlock

    return next((step.padding_class for step in plan.steps if isinstance(step, OutputBlock)), 0)


def _record_batches(plan: "Plan", count: int | None) -> Iterable[Mapping[str, Any]]:
    import tensorflow as tf

    from bakeline.data.core.plan import Batching
    from bakeline.data.steps.keras_inputs import KerasInputs
    from bakeline.data.steps.output import ImagesAndTargets
    from bakeline.data.tf import datasets

    batching = dataclasses.replace(plan.batching or Batching(1), drop_remainder=False)
    order = dataclasses.replace(plan.order, epochs=plan.order.epochs or (None if count else 1))
    plan = dataclasses.replace(plan, order=order, batching=batching, output_on_gpu=False)
    if isinstance(plan.form, ImagesAndTargets | KerasInputs):  # which only leave keys out
        plan = dataclasses.replace(plan, form=None)
    dataset = datasets.dataset(plan)
    shapes = [spec.shape[1:] for spec in tf.nest.flatten(dataset.element_spec)]
    if batching.size > 1 and not all(shape.is_fully_defined() for shape in shapes):
        # A batch's padding would hide each example's own shape.
        single = dataclasses.replace(batching, size=1)
        dataset = datasets.dataset(dataclasses.replace(plan, batching=single))
        count = count and count * batching.size
    for batch in itertools.islice(dataset, count):
        yield batch if isinstance(batch, Mapping) else {**batch[0], **batch[1]}  # features, labels


def _people_batches(values: flags.FlagValues) -> Iterable[Mapping[str, Any]]:
    from bakeline.builders import dataloader_builder
    from bakeline.builders.config import text_proto

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        names = [name for name, _ in pairs]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ConfigError(f'{values.config} has "{twice[0]}" twice in one object. Keep one.')
        return dict(pairs)

    try:
        config = json.loads(text_proto.read_text(values.config), object_pairs_hook=unique)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ConfigError(f"{values.config} is not valid JSON: {error}.") from None
    if isinstance(config, list) and any(map(_is_loader, config)):
        config = _chosen_loader(config, values)
    if not _is_loader(config):
        config = {"dataset": config}
    if values.batch_size:
        config["batch_size"] = values.batch_size
    (loader,) = dataloader_builder.build(config)
    for batch in loader:
        if split_info := batch.pop("split_info", None):  # It has row numbers within one batch.
            names = {row: name for name, rows in split_info.items() for row in rows}
            batch["dataset"] = [names[row] for row in sorted(names)]
        yield batch


def _is_loader(config: Any) -> bool:
    return isinstance(config, dict) and ("sampler" in config or "dataset" in config)


def _chosen_loader(configs: Sequence[Any], values: flags.FlagValues) -> Any:
    loaders = {str(number): config for number, config in enumerate(configs)}
    name = values.reader or ("0" if len(loaders) == 1 else None)
    if name not in loaders:
        raise ConfigError(
            f"{values.config} lists {len(loaders)} loader(s). Choose one with --reader=N, from 0."
        )
    return loaders[name]


def _selected(batch: Mapping[str, Any], keys: Sequence[str] | None) -> Mapping[str, Any]:
    if missing := [key for key in keys or () if key not in batch]:
        raise ConfigError(f"--keys names {missing}, but the batches have only {sorted(batch)}.")
    return {key: batch[key] for key in keys or batch}
