"""Changes a message by lines such as `step[0].probability=0.2`, as people type them in a shell.

A path may leave out tf_record_input_reader, the kind of a step or a model, and the index of a
list's only item. An index may be negative, an item's name or key, or a step's kind. A path never
adds an item, and never changes the kind of a step, a model or a source. Bools and enums may be in
any case. A backslash is no escape, and an item with a comma needs double quotes.
"""

import contextlib
import csv
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from google.protobuf.message import Message

from bakeline.builders.config.text_proto import TextProto
from bakeline.errors import ConfigError, did_you_mean

M = TypeVar("M", bound=Message)

_PART = re.compile(r"(\w+)(?:\[([^\]]+)\])?")
_SETTING = re.compile(rf"\s*(?P<path>{_PART.pattern}(\.{_PART.pattern})*)\s*(?P<adds>\+?)=")
_BOOLS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}


def applied(message: M, settings: Iterable[str]) -> M:
    """Edits message. docs/commands.md shows the settings."""
    for setting in [settings] if isinstance(settings, str) else settings:
        try:
            if not (match := _SETTING.match(setting)):
                raise ValueError("Write a field's path, = and a value, as in num_epochs=1.")
            text = setting[match.end() :].strip()
            _apply(message, _PART.findall(match["path"]), text, adds=bool(match["adds"]))
        except ValueError as error:
            raise ConfigError(f"{setting} cannot be set: {error}") from None
    return message


def _apply(message: Any, path: list[tuple[str, str]], text: str, *, adds: bool) -> None:
    (name, label), *rest = path
    fields = message.DESCRIPTOR.fields_by_name
    if name not in fields:
        return _apply(message, [(_block_with(message, name), ""), *path], text, adds=adds)
    field, held = fields[name], getattr(message, name)
    is_list, oneof = field.default_value == [], field.containing_oneof
    if oneof and (chosen := message.WhichOneof(oneof.name)) not in (None, name):
        raise ValueError(f'The config has "{chosen}" there, which "{name}" would replace.')
    if not is_list and (label or (adds and not rest)):
        raise ValueError(f"{name} is no list.")
    if rest and not field.message_type:
        raise ValueError(f'{name} is a value, so it has no "{rest[0][0]}".')
    if rest:
        inner = held[_place(held, name, label, rest[0][0])] if is_list else held
        return _apply(inner, rest, text, adds=adds)
    if not is_list:
        message.ClearField(name)
        message.MergeFrom(type(message)(**{name: _values(message, field, text)[0]} if text else {}))
        return None
    start = _place(held, name, label, "") if label else 0
    stop = start + 1 if label else len(held)
    items = [*held[: stop if adds else start], *_values(message, field, text), *held[stop:]]
    replacement = type(message)(**{name: items})
    message.ClearField(name)
    message.MergeFrom(replacement)
    return None


def _block_with(message: Any, name: str) -> str:
    """The block that a path may leave out: the kind of a step, a model or a reader's source."""
    fields = message.DESCRIPTOR.fields_by_name
    if name == "input_path" and "tf_record_input_reader" in fields:
        return "tf_record_input_reader"
    blocks = {f.name: f.message_type.fields_by_name for f in fields.values() if f.message_type}
    given = [field for field, _ in message.ListFields() if field.message_type]
    kinds = [field.name for field in given if field.containing_oneof]
    for kind in kinds:
        if name in blocks[kind]:
            return kind
    hint = did_you_mean(name, [*fields, *(each for kind in kinds for each in blocks[kind])])
    if owners := [f"{field.name}.{name}" for field in given if name in blocks[field.name]]:
        hint = f" Did you mean {' or '.join(owners)}?"
    owner = kinds[0] if kinds and len(given) == len(message.ListFields()) == 1 else None
    raise ValueError(f'{owner or message.DESCRIPTOR.name} has no field "{name}".{hint}')


def _place(items: Any, name: str, label: str, following: str) -> int:
    """The item that a label, or else the next name in the path, stands for."""
    names = list(map(_names, items))
    if re.fullmatch(r"-?\d+", label):
        if not -len(items) <= int(label) < len(items):
            raise ValueError(f"{name} has {len(items)} item(s), counted from 0.")
        return int(label) % len(items)
    places = [i for i, own in enumerate(names) if (label or following) in own]
    if len(places) == 1:
        return places[0]
    if len(items) == 1 and not label:
        return 0
    if not items:
        raise ValueError(f"The config has no {name}. To add one, write {name}+={{ ... }}.")
    listed = ", ".join(f"{name}[{i}] {' '.join(own)}".strip() for i, own in enumerate(names))
    raise ValueError(f"That fits {len(places) or 'no single one'} of these. Choose from {listed}.")


def _names(item: Any) -> list[str]:
    """What a list's item can be called: a step's kind, a reader's name or a feature's key."""
    names = []
    for field, value in item.ListFields() if isinstance(item, Message) else ():
        if field.name in ("name", "key"):
            names.append(value)
        elif field.containing_oneof and not field.name.endswith("input_reader"):
            names += [field.name, *(_names(value) if field.name == "user_step" else ())]
    return names


def _values(message: Any, field: Any, text: str) -> list[Any]:
    """One, unless the field is a list."""
    is_list = field.default_value == []
    if field.message_type and text:
        if not text.startswith(("{", "[")):
            raise ValueError(f"{field.name} is a block. Name one of its fields, or give {{ ... }}.")
        parsed = TextProto(f"{field.name}: {text}", "Its value").merge_into(type(message)())
        return list(getattr(parsed, field.name)) if is_list else [getattr(parsed, field.name)]
    if not is_list:
        return [_value(field, text)]
    inner = text[1:-1] if text[:1] + text[-1:] in ("[]", "()") else text
    cells = next(csv.reader([inner.replace("\n", " ")], skipinitialspace=True))
    return [_value(field, cell.strip()) for cell in cells if cell.strip()]


def _value(field: Any, text: str) -> Any:
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'":
        text = text[1:-1]
    if field.cpp_type == field.CPPTYPE_STRING:
        return text.encode() if field.type == field.TYPE_BYTES else text
    if field.enum_type or field.cpp_type == field.CPPTYPE_BOOL:
        choices = {v.name: v.number for v in field.enum_type.values} if field.enum_type else _BOOLS
        for choice, value in choices.items():
            if choice.lower() == text.lower():
                return value
        raise ValueError(f"{field.name} takes one of {', '.join(choices)}.")
    is_float = field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE)
    with contextlib.suppress(ValueError):
        return float(text) if is_float else int(text)
    with contextlib.suppress(ValueError):
        if (number := float(text)).is_integer():  # such as 1e6
            return int(number)
    raise ValueError(f'{field.name} takes a {"" if is_float else "whole "}number, not "{text}".')
