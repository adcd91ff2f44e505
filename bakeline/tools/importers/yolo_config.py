"""Reads a YOLO dataset's data.yaml."""

import os
from dataclasses import dataclass
from typing import Any

import yaml

from bakeline.data.storage import text_files
from bakeline.errors import DataError
from bakeline.tools.importers import annotations, coco, file_formats, input_files, splits

MAX_BYTES = 1 << 20
MAX_CLASSES = 100_000

_READ = ("path", "names", "nc", "kpt_shape", "kpt_names")
_EXAMPLE = "train: images/train, and names: [cat, dog]"


@dataclass(frozen=True)
class Config:
    path: str  # of the file
    root: str  # its `path`
    sets: dict[str, list[str]]  # the folders and lists of each, with the training set first
    names: dict[int, str]
    keypoint_shape: list[int]  # empty, or the number of points and that of the values of each
    keypoint_names: dict[str, list[str]]  # by class
    unread: set[str]


def read(location: str, encoding: str | None = None) -> Config:
    """Takes the file, or a folder that holds one YAML file."""
    with file_formats.expecting("yolo", location):
        path = _file(location)
        document, nodes = _load(path, encoding)
        sets = {
            name: [
                _path(entry, path, key) for entry in (value if isinstance(value, list) else [value])
            ]
            for name in splits.NAMES
            for key, value in document.items()
            if splits.name_of(key) == name and value
        }
        if not sets:
            raise DataError(f"{path} names no images. It needs lines such as {_EXAMPLE}.")
        names = annotations.distinct_names(_names(nodes.get("names"), document.get("nc"), path))
    shape = _keypoint_shape(document.get("kpt_shape"), path)
    if not shape and (keys := sorted({"flip_idx", "kpt_names"} & set(document))):
        raise DataError(f"{path} has {keys[0]}, so it needs a line such as kpt_shape: [17, 3] too.")
    by_number = {str(number): name for number, name in names.items()}
    keypoint_names = {
        by_number.get(key.value, key.value): [
            _text(point, path) for _, point in _items(points, path)
        ]
        for key, points in _items(nodes.get("kpt_names"), path)
    }
    root = _path(document.get("path") or "", path, "path")
    unread = {key for key in document if splits.name_of(key) not in (*_READ, *splits.NAMES)}
    return Config(path, root, sets, names, shape, keypoint_names, unread)


def _file(location: str) -> str:
    paths = input_files.children(location) if os.path.isdir(location) else []
    found = [path for path in paths if path.lower().endswith((".yaml", ".yml"))]
    if os.path.isdir(location) and len(found) != 1:
        raise DataError(
            f"{location} holds {len(found)} YAML files. Give the dataset's data.yaml as "
            f"--annotations, or write one with lines such as {_EXAMPLE}."
        )
    return found[0] if found else location


def _load(path: str, encoding: str | None) -> tuple[dict[str, Any], dict[str, yaml.Node]]:
    """The values by key, and their nodes. Only a node tells the class `no` from `off`."""
    text = text_files.read(path, max_bytes=MAX_BYTES, encoding=encoding)
    try:
        document, root = yaml.safe_load(text), yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise DataError(
            f"{path}{f', line {mark.line + 1}' if mark else ''}: bad YAML: "
            f"{getattr(error, 'problem', error)}. Indent with spaces, put a space after each "
            "colon, and write paths with /."
        ) from None
    if not isinstance(document, dict):
        raise DataError(f"{path} is no data.yaml. Give that file, with lines such as {_EXAMPLE}.")
    nodes = {key.value.lower(): node for key, node in _items(root, path)}
    return {str(key).lower(): value for key, value in document.items()}, nodes


def _items(node: Any, path: str) -> list[tuple[Any, Any]]:
    """The key and value nodes of a mapping, or of a list numbered from 0."""
    if isinstance(node, yaml.SequenceNode):
        return [(yaml.ScalarNode("", str(n)), each) for n, each in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        if node and node.value:
            raise DataError(f"{_place(node, path)}: write a list here, such as [cat, dog].")
        return []
    seen = set()
    for key, _ in node.value:
        if key.value in seen:
            raise DataError(f"{_place(key, path)}: {key.value} is given twice. Delete one.")
        seen.add(key.value)
    return node.value


def _names(node: Any, count: Any, path: str) -> dict[int, str]:
    items = _items(node, path)
    names = {
        _whole(key.value, path, "a key of names"): _text(name, path) or key.value
        for key, name in items
    }
    if count is None and not names:
        raise DataError(f"{path} names no classes. Add a line such as names: [cat, dog].")
    count = len(items) if count is None else _whole(count, path, "nc")
    if names and count != len(names):
        raise DataError(f"{path} has {len(names)} names for {count} classes. Mend nc or names.")
    return names or {number: str(number) for number in range(count)}


def _keypoint_shape(value: Any, path: str) -> list[int]:
    if not value:
        return []
    shape = [_whole(each, path, "kpt_shape") for each in value] if isinstance(value, list) else []
    if len(shape) != 2 or not 0 < shape[0] <= coco.MAX_KEYPOINTS or shape[1] not in (2, 3):
        raise DataError(
            f"{path}: kpt_shape must be like [17, 3]: at most {coco.MAX_KEYPOINTS:,} points, of 2 "
            "or 3 values each."
        )
    return shape


def _whole(value: Any, path: str, name: str) -> int:
    number = annotations.number(value, path, name) if isinstance(value, str | int | float) else -1.0
    if not (0 <= number <= MAX_CLASSES and number.is_integer()):
        raise DataError(f"{path}: {name} must be a whole number from 0 to {MAX_CLASSES:,}.")
    return int(number)


def _text(node: Any, path: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise DataError(f"{_place(node, path)}: a name must be plain text. Put it in quotes.")
    if not node.style and node.value.startswith(("\u2018", "\u201c")):
        raise DataError(f"{_place(node, path)}: {node.value} has curly quotes. Use straight ones.")
    return node.value.strip().encode(errors="replace").decode()


def _path(value: Any, path: str, key: str) -> str:
    if isinstance(value, list | dict) or any(letter < " " for letter in str(value)):
        raise DataError(f"{path}: {key} must be a path. Write it with /, as in images/train.")
    return os.path.expanduser(str(value).strip().replace("\\", "/"))


def _place(node: Any, path: str) -> str:
    return f"{path}, line {node.start_mark.line + 1}"
