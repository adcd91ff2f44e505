"""Changes loaded configs by the keys that Object Detection API programs use."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from google.protobuf.message import Message

from bakeline.errors import ConfigError, did_you_mean
from bakeline.protos.input_reader_pb2 import InputReader

Configs: TypeAlias = Mapping[str, Any]

_LOG = logging.getLogger("bakeline")

_TRAIN, _EVAL = "train_input_config", "eval_input_configs"
_READER_FIELDS = ("input_path", *InputReader.DESCRIPTOR.fields_by_name)
_WEIGHTS = "sample_from_datasets_weights"
_ONLY_INPUT = "Only the fields that concern input are kept, not a model's or an optimizer's."

_ONE_READER = {
    "train_shuffle": (_TRAIN, "shuffle"),
    "eval_shuffle": (_EVAL, "shuffle"),
    "train_input_path": (_TRAIN, "input_path"),
    "eval_input_path": (_EVAL, "input_path"),
    "append_train_input_path": (_TRAIN, "input_path"),
    "append_eval_input_path": (_EVAL, "input_path"),
}
_EVERY_READER = {
    "label_map_path": ((_TRAIN, _EVAL), "label_map_path"),
    "mask_type": ((_TRAIN, _EVAL), "mask_type"),
    "eval_num_epochs": ((_EVAL,), "num_epochs"),
    "sample_1_of_n_eval_examples": ((_EVAL,), "sample_1_of_n_examples"),
}
_DOTTED = {
    "batch_size": "train_config.batch_size",
    "train_steps": "train_config.num_steps",
    "use_bfloat16": "train_config.use_bfloat16",
    "eval_steps": "eval_config.num_examples",
    "retain_original_images_in_eval": "eval_config.retain_original_images",
    "retain_original_image_additional_channels_in_eval": (
        "eval_config.retain_original_image_additional_channels"
    ),
    _WEIGHTS: f"{_TRAIN}.{_WEIGHTS}",
}


def merge_external_params_with_configs(
    configs: dict[str, Any],
    hparams: Any = None,
    kwargs_dict: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> dict[str, Any]:
    """Edits configs in place, and returns it.

    These are the keys:

    - batch_size, train_steps, use_bfloat16: in train_config.
    - eval_steps, retain_original_images_in_eval, retain_original_image_additional_channels_in_eval:
      in eval_config.
    - num_classes: the model's.
    - train_input_path, append_train_input_path, train_shuffle, sample_from_datasets_weights: the
      training reader's.
    - eval_input_path, append_eval_input_path, eval_shuffle: the only evaluation reader's.
    - eval_num_epochs, sample_1_of_n_eval_examples: every evaluation reader's.
    - label_map_path, mask_type: every reader's.
    - eval_input_configs:NAME:FIELD, train_input_config:NAME:FIELD: a field of a named reader.
    - A dotted path to any field, such as model.ssd.num_classes. A list is replaced.

    If a key is refused, those before it have been applied.

    Args:
        configs: from `get_configs_from_pipeline_file` or `get_configs_from_multiple_files`.
        hparams: a dict, or an object whose `values()` gives one. It wins a repeated key.
        kwargs_dict: values by key. None and "" leave a field as it is.
        **kwargs: more of them, as programs of 2018 give them.

    Raises:
        ValueError: a key is unknown, is a model's or an optimizer's, or fits no single reader.
        TypeError: a value is of the wrong type for its field.
    """
    values = {**kwargs, **(kwargs_dict or {})}
    if hparams:
        values |= hparams if isinstance(hparams, Mapping) else hparams.values()
    for key in sorted(values, key=lambda key: key == _WEIGHTS):  # the weights follow the paths
        value = values[key]
        if value is None or (isinstance(value, str) and not value):
            continue
        try:
            _override(configs, key, value)
        except (TypeError, ValueError, OverflowError) as error:
            kind = TypeError if isinstance(error, TypeError) else ConfigError
            raise kind(f'"{key}" cannot be set to {value!r}: {error}') from None
    return configs


def check_and_parse_input_config_key(
    configs: Configs, key: str
) -> tuple[bool, str | None, str | None, str]:
    """Returns (whether key is for one reader, its key in configs, its name, the field).

    A key such as "eval_shuffle" gives no name, and one for anything else (False, None, None, key).

    Raises:
        ValueError: key has a colon, but is no CONFIG:NAME:FIELD of a reader in configs.
    """
    if key in _ONE_READER:
        key_name, field_name = _ONE_READER[key]
        return True, key_name, None, field_name
    if ":" not in key:
        return False, None, None, key
    if key.count(":") != 2:
        raise ConfigError(f'"{key}" needs three parts, as in "{_EVAL}:NAME:shuffle".')
    key_name, input_name, field_name = key.split(":")
    _one_reader(configs, key_name, input_name)
    if field_name not in _READER_FIELDS:
        hint = did_you_mean(field_name, _READER_FIELDS)
        raise ConfigError(f'InputReader has no field "{field_name}".{hint}')
    return True, key_name, input_name, field_name


def _replace_paths(input_config: InputReader, input_path: Any) -> None:
    if not isinstance(input_config, InputReader):
        raise TypeError("A segmentation reader has blocks of paths. Edit the one that you mean.")
    if (kind := input_config.WhichOneof("input_reader")) not in (None, "tf_record_input_reader"):
        raise TypeError(f"The reader has {kind}, but input_path needs tf_record_input_reader.")
    _set(input_config.tf_record_input_reader, "input_path", input_path)


def _append_paths(input_config: InputReader, input_path: Any) -> None:
    earlier = InputReader.FromString(input_config.SerializeToString())
    _replace_paths(input_config, input_path)
    input_config.tf_record_input_reader.input_path[:0] = earlier.tf_record_input_reader.input_path


def update_input_reader_config(
    configs: Configs,
    key_name: str | None = None,
    input_name: str | None = None,
    field_name: str | None = None,
    value: Any = None,
    path_updater: Callable[..., None] = _replace_paths,
) -> None:
    """Sets one field of one reader.

    Args:
        configs: as for `merge_external_params_with_configs`.
        key_name: "train_input_config" or "eval_input_configs".
        input_name: the reader's `name`. None suits a lone reader.
        field_name: a field of InputReader, or "input_path".
        value: the new value. For "input_path", one path or a list.
        path_updater: called as (input_config=reader, input_path=value) to set "input_path".

    Raises:
        ValueError: there is no such field, or not exactly one such reader.
    """
    reader = _one_reader(configs, key_name, input_name)
    if field_name is None or value is None:
        raise ConfigError("update_input_reader_config needs both a field_name and a value.")
    if field_name == "input_path":
        path_updater(input_config=reader, input_path=value)
    else:
        _set(reader, field_name, value)


def _override(configs: Configs, key: str, value: Any) -> None:
    is_for_reader, key_name, input_name, field = check_and_parse_input_config_key(configs, key)
    if is_for_reader:
        updater = _append_paths if key.startswith("append_") else _replace_paths
        update_input_reader_config(configs, key_name, input_name, field, value, updater)
    elif key in _EVERY_READER:
        key_names, field = _EVERY_READER[key]
        readers = [reader for name in key_names for reader in _readers(configs, name)]
        if not readers:
            raise ConfigError(f"The configs have no reader in {' or '.join(key_names)}.")
        for reader in readers:
            _set(reader, field, value)
    elif key in _DOTTED:
        _set_dotted(configs, _DOTTED[key], _fitted(configs, key, value))
    elif key == "num_classes":
        if not (model := "model" in configs and configs["model"].WhichOneof("model")):
            raise ConfigError("The configs hold no model.")
        _set_dotted(configs, f"model.{model}.num_classes", value)
    elif "." in key:
        _set_dotted(configs, key, value)
    else:
        hint = did_you_mean(key, [*_ONE_READER, *_EVERY_READER, *_DOTTED, "num_classes"])
        raise ConfigError(f"There is no such key. {_ONLY_INPUT}{hint}")


def _fitted(configs: Configs, key: str, value: Any) -> Any:
    """The value for a short key's field. Hyperparameter searches give counts as floats."""
    if key in ("batch_size", "train_steps", "eval_steps"):
        count = max(1, round(value)) if key == "batch_size" else int(value)
        if count != float(value):
            _LOG.warning("%s is %s, and is set to %d.", key, value, count)
        return count
    if key == _WEIGHTS and isinstance(reader := configs.get(_TRAIN), InputReader):
        sources = reader.tf_record_input_reader.input_path or reader.sample_from_datasets_weights
        if sources and len(value) != len(sources):
            raise ConfigError(f"Give one weight for each of the {len(sources)} input paths.")
    return value


def _readers(configs: Configs, key_name: str) -> Sequence[Any]:
    found = configs.get(key_name, [])
    return [found] if isinstance(found, Message) else found


def _one_reader(configs: Configs, key_name: str | None, input_name: str | None) -> Any:
    if key_name is None or key_name not in (_TRAIN, _EVAL):
        raise ConfigError(f'"{key_name}" holds no readers. Give "{_TRAIN}" or "{_EVAL}".')
    readers = _readers(configs, key_name)
    names = [getattr(reader, "name", "") for reader in readers]
    found = [r for r, name in zip(readers, names, strict=True) if input_name in (None, name)]
    if len(found) == 1:
        return found[0]
    if not readers:
        raise ConfigError(f"The configs have no reader in {key_name}.")
    if input_name is None:
        raise ConfigError(
            f'{key_name} has the readers {names}. Name one, as in "{key_name}:NAME:shuffle".'
        )
    raise ConfigError(
        f'{len(found)} readers of {key_name} are named "{input_name}", and one must be. Their '
        f"names are {names}."
    )


def _set_dotted(configs: Configs, key: str, value: Any) -> None:
    root, *blocks, last = key.split(".")
    if root not in configs:
        raise ConfigError(f'The configs have no "{root}", only {sorted(configs)}.')
    message = configs[root]
    for name in blocks:
        oneof = _field(message, name).containing_oneof
        if oneof and (chosen := message.WhichOneof(oneof.name)) not in (None, name):
            raise ConfigError(f'The config has "{chosen}", which "{name}" would replace.')
        message = getattr(message, name)
    _set(message, last, value)


def _field(message: Any, name: str) -> Any:
    if not isinstance(message, Message):
        raise ConfigError(
            f'What comes before "{name}" is a list or a value, not one block. For an evaluation '
            f'reader, write "{_EVAL}:NAME:FIELD".'
        )
    fields = message.DESCRIPTOR.fields_by_name
    if name not in fields:
        problem = f'{message.DESCRIPTOR.name} has no field "{name}".'
        raise ConfigError(f"{problem} {_ONLY_INPUT}{did_you_mean(name, fields)}")
    return fields[name]


def _set(message: Any, name: str, value: Any) -> None:
    """Replaces a field, lists and blocks too. A wrong value leaves it as it was."""
    if _field(message, name).default_value == []:  # a repeated field
        is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
        value = list(map(_plain, value if is_list else [value]))
    replacement = type(message)(**{name: _plain(value)})
    message.ClearField(name)
    message.MergeFrom(replacement)


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
