"""The absl flags that name a config and change it, for users' scripts and our own commands."""

import os
import sys
from collections.abc import Sequence
from typing import Any

from absl import flags

from bakeline.builders import config_util
from bakeline.builders.config.text_proto import TextProto
from bakeline.errors import ConfigError

_PIPELINE_FIELDS = ("model", "train_config", "eval_config", "ood_config", "input_reader")


def define_flags(
    flag_values: flags.FlagValues = flags.FLAGS,
    *,
    config: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
) -> None:
    """Defines --config, --set and --batch_size. config and batch_size are their defaults."""
    # As the main module's, so that its --help lists them.
    where: dict[str, Any] = {"flag_values": flag_values, "module_name": sys.argv[0]}
    flags.DEFINE_string(
        "config", os.fspath(config) if config else None, "A reader or a pipeline file.", **where
    )
    flags.DEFINE_multi_string(
        "set", None, "Changes a field of the config, as in --set=num_epochs=1.", **where
    )
    flags.DEFINE_integer(
        "batch_size", batch_size, "By default a pipeline file's own.", lower_bound=1, **where
    )


def config_from_flags(flag_values: flags.FlagValues = flags.FLAGS) -> Any:
    """Loads --config, and applies each --set in turn.

    Returns:
        A bare reader's message, of either dialect. For a pipeline file, the dict of
        `config_util.get_configs_from_pipeline_file`, with --batch_size in its `train_config`.

    Raises:
        ConfigError: --config is not given, or the file or a setting is wrong.
    """
    if "set" not in flag_values:
        raise ConfigError("Call bakeline.define_flags() before the flags are parsed.")
    if not flag_values.config:
        raise ConfigError("--config must be given.")
    config = load(flag_values.config, flag_values.set or ())
    if isinstance(config, dict) and flag_values.batch_size:
        config["train_config"].batch_size = flag_values.batch_size
    return config


def load(path: str | os.PathLike[str], settings: Sequence[str] = ()) -> Any:
    """A bare reader's message, or a pipeline file's dict."""
    names = [field.name for field in TextProto.from_file(path).fields]
    if not (names or settings):
        raise ConfigError(f"{path} is empty, or holds only comments. Was it saved?")
    if any(
        name in _PIPELINE_FIELDS or name.endswith(("train_input_reader", "eval_input_reader"))
        for name in names
    ):
        return config_util.get_configs_from_pipeline_file(path, settings=settings)
    return config_util.read_input_reader(path, settings=settings)
