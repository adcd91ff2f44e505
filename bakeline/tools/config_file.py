"""Loads a config file of any proto dialect as a list of plans, for the commands."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bakeline.builders import config_flags
from bakeline.builders.planning import (
    build_plan,
    input_plan,
    plan_checks,
    segmentation_plan,
)
from bakeline.data.core.plan import Plan
from bakeline.errors import ConfigError, did_you_mean
from bakeline.protos import input_reader_pb2


@dataclass(frozen=True)
class Input:
    """One reader of a config file, with whatever the rest of the file adds to it."""

    name: str  # "reader" for a bare one; else "train", "eval", "eval_1", "ood_eval"...
    reader: Any  # an InputReader of either dialect. It may be edited before `plan` is called.
    unchecked_plan: Callable[[int | None], Plan]  # from a batch size
    batch_size: int | None = None  # the file's own
    detection: input_plan.DetectionOptions | None = None  # for a detection pipeline
    augmentations: Sequence[Any] = ()  # the step messages of its train_config

    @property
    def user_steps(self) -> list[str]:
        """The names of those that its plan leaves out."""
        steps = (*getattr(self.reader, "step", ()), *self.augmentations)
        return [step.user_step.name for step in steps if step.HasField("user_step")]

    def plan(self, batch_size: int | None) -> Plan:
        """Raises where a builder would."""
        check = self.detection.checked if self.detection else plan_checks.checked
        return check(self.unchecked_plan(batch_size))

    @property
    def ignore_label(self) -> int:
        """What label maps are padded with. Only the segmentation dialect can choose it."""
        return segmentation_plan.padding_label(getattr(self.reader, "ignore_label", ()))


def load(path: str | os.PathLike[str], settings: Sequence[str] = ()) -> list[Input]:
    """The file's readers, training first. Their paths are not looked at until `plan` is called."""
    if not isinstance(configs := config_flags.load(path, settings), dict):
        return [bare(configs)]
    inputs = _detection(configs) if "model" in configs else _segmentation(configs)
    if not inputs:
        raise ConfigError(
            f"{path} has no reader. Add a train_input_reader or an eval_input_reader."
        )
    return inputs


def load_one(
    path: str | os.PathLike[str], name: str | None = None, settings: Sequence[str] = ()
) -> Input:
    """The reader of that name, or else the first."""
    inputs = {item.name: item for item in load(path, settings)}
    if name and name not in inputs:
        raise ConfigError(
            f'{path} has no reader "{name}", only {list(inputs)}.{did_you_mean(name, inputs)}'
        )
    return inputs[name or next(iter(inputs))]


def bare(reader: Any) -> Input:
    is_main = isinstance(reader, input_reader_pb2.InputReader)
    to_plan: Any = build_plan.to_plan if is_main else segmentation_plan.to_plan
    return Input("reader", reader, lambda size: to_plan(reader, batch_size=size))


def _detection(configs: dict[str, Any]) -> list[Input]:
    def of(name: str, make_options: Any, config: Any, reader: Any) -> Input:
        detection = make_options(config, reader, configs["model"], None)
        return Input(
            name,
            reader,
            lambda size: detection.to_plan(size, None),
            config.batch_size,
            detection,
            getattr(config, "data_augmentation_options", ()),
        )

    inputs = []
    if (train := configs["train_input_config"]).ListFields():
        inputs.append(of("train", input_plan.for_training, configs["train_config"], train))
    for index, reader in enumerate(configs["eval_input_configs"]):
        name = f"eval_{index}" if index else "eval"
        inputs.append(of(name, input_plan.for_evaluation, configs["eval_config"], reader))
    return inputs


def _segmentation(configs: dict[str, Any]) -> list[Input]:
    train = configs["train_config"]
    training = {"steps": train.preprocessor_step}

    def evaluation(config: Any) -> dict[str, Any]:
        return (
            {"eval_input_type": config.eval_input_type}
            if config.HasField("eval_input_type")
            else {}
        )

    parts = {
        "train": ("train_input_config", training),
        "reader": ("input_config", training),
        "eval": ("eval_input_config", evaluation(configs["eval_config"])),
        "ood_train": ("ood_train_input_config", training),
        "ood_eval": ("ood_eval_input_config", evaluation(configs["ood_config"])),
    }

    def plan(reader: Any, options: dict[str, Any], size: int | None) -> Plan:
        return segmentation_plan.to_plan(reader, batch_size=size, **options)

    return [
        Input(
            name,
            configs[key],
            functools.partial(plan, configs[key], options),
            train.batch_size if options is training else 1,
        )
        for name, (key, options) in parts.items()
        if configs[key].ListFields()
    ]
