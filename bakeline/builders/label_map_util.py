"""Reads label maps, which pair class names with ids.

Unlike in the Object Detection API, an item with several ids is an error, and so is the id 0 in
get_label_map_hierarchy_lut.
"""

import logging
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from bakeline.builders.config.text_proto import Field, TextProto
from bakeline.errors import BakelineError, ConfigError, NoFilesError
from bakeline.protos import string_int_label_map_pb2 as label_map_pb2
from bakeline.protos.string_int_label_map_pb2 import StringIntLabelMap, StringIntLabelMapItem

Path: TypeAlias = str | os.PathLike[str]
Category: TypeAlias = dict[str, Any]

_LOG = logging.getLogger("bakeline")

_FREQUENCIES: dict[int, str] = {
    label_map_pb2.FREQUENT: "f",
    label_map_pb2.COMMON: "c",
    label_map_pb2.RARE: "r",
}


class LabelMapNotFoundError(BakelineError):
    """No such file. Once TensorFlow is imported, it is also a tf.errors.NotFoundError."""


def load_labelmap(path: Path) -> StringIntLabelMap:
    """Loads a text label map. Its ids may have gaps and repeats."""
    try:
        text = TextProto.from_file(path)
    except NoFilesError as error:
        raise _not_found(f"The label map is missing. {error}") from None
    label_map = text.merge_into(StringIntLabelMap())
    if not label_map.item:
        _LOG.warning('%s holds no class. Give each one an item { name: "cat" id: 1 }.', path)
    blocks = [(field.start, block) for field in text.fields for block in field.blocks]
    for item, (start, block) in zip(label_map.item, blocks, strict=True):
        if repeat := _second_class(block):
            raise text.error(
                repeat.start,
                f'This item has a second "{repeat.name}", and an item holds only one class. Give '
                "each class an item { ... } of its own.",
            )
        if problem := _id_problem(item):
            raise text.error(next((f.start for f in block if f.name == "id"), start), problem)
    return label_map


def get_label_map_dict(
    label_map_path_or_proto: Path | StringIntLabelMap,
    use_display_name: bool = False,
    fill_in_gaps_and_background: bool = False,
) -> dict[str, int]:
    """Maps each name, or each display name, to its id. The last item wins a repeat.

    Filling adds "background" if no class has id 0, and names each id in a gap by its digits.
    """
    items = _items(label_map_path_or_proto)
    ids = {item.display_name if use_display_name else item.name: item.id for item in items}
    if fill_in_gaps_and_background:
        used = set(ids.values())
        if 0 not in used:
            ids["background"] = 0
        ids |= {str(gap): gap for gap in range(1, max(used, default=0)) if gap not in used}
    return ids


def get_keypoint_label_map_dict(
    label_map_path_or_proto: Path | StringIntLabelMap,
) -> dict[str, int]:
    """Maps the label of each keypoint, of any class, to its id. Neither may repeat."""
    return keypoint_slots(_items(label_map_path_or_proto))


def get_label_map_hierarchy_lut(
    label_map_path_or_proto: Path | StringIntLabelMap, include_identity: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Returns (ancestors, descendants), each float64 [largest id, largest id].

    [i - 1, j - 1] is 1 where class i lists class j, and else 0. include_identity sets the diagonal.
    """
    items = _items(label_map_path_or_proto)
    size = max((item.id for item in items), default=0)

    def table(field: str) -> np.ndarray:
        related = np.eye(size) if include_identity else np.zeros((size, size))
        for item in items:
            for other in getattr(item, field):
                if item.id == 0 or not 0 < other <= size:
                    raise ConfigError(
                        f'Class "{item.name}" (id {item.id}) has {other} in its {field}, but a '
                        f"hierarchy can relate only the ids from 1 to {size}."
                    )
                related[item.id - 1, other - 1] = 1
        return related

    return table("ancestor_ids"), table("descendant_ids")


def get_max_label_map_index(label_map: StringIntLabelMap) -> int:
    """The largest id, or 0 for a map without items."""
    return max((item.id for item in label_map.item), default=0)


def convert_label_map_to_categories(
    label_map: StringIntLabelMap | None, max_num_classes: int, use_display_name: bool = True
) -> list[Category]:
    """Lists the classes with ids 1 to max_num_classes, in the map's order.

    Each is a dict of `id`, `name` and, where the item has them, `keypoints` (label to id),
    `frequency` ("f", "c" or "r") and `instance_count`. The first item wins a repeated id. Without
    a label map, the classes are named category_1, category_2...
    """
    if label_map is None:
        return [{"id": i, "name": f"category_{i}"} for i in range(1, max_num_classes + 1)]
    categories: dict[int, Category] = {}
    for item in label_map.item:
        if 0 < item.id <= max_num_classes and item.id not in categories:
            categories[item.id] = _category(item, use_display_name)
    return list(categories.values())


def create_categories_from_labelmap(
    label_map_path: Path, use_display_name: bool = True
) -> list[Category]:
    """Lists all of a file's classes, as `convert_label_map_to_categories` does."""
    label_map = load_labelmap(label_map_path)
    largest_id = get_max_label_map_index(label_map)
    return convert_label_map_to_categories(label_map, largest_id, use_display_name)


def create_category_index(categories: Iterable[Category]) -> dict[int, Category]:
    """Maps each category's id to the category."""
    return {category["id"]: category for category in categories}


def create_category_index_from_labelmap(
    label_map_path: Path, use_display_name: bool = True
) -> dict[int, Category]:
    return create_category_index(create_categories_from_labelmap(label_map_path, use_display_name))


def create_class_agnostic_category_index() -> dict[int, Category]:
    return {1: {"id": 1, "name": "object"}}


def ids_by_any_name(label_map: Path | StringIntLabelMap) -> dict[str, int]:
    """By name and by display name. As in the decoder, the larger id wins a clash."""
    items = _items(label_map)
    ids = {item.name: item.id for item in items}
    for name, number in {item.display_name: item.id for item in items}.items():
        ids[name] = max(number, ids.get(name, 0))
    return {name: number for name, number in ids.items() if name}


def keypoint_slots(items: Iterable[StringIntLabelMapItem]) -> dict[str, int]:
    """Maps the label of each of these items' keypoints to its id. Neither may repeat."""
    slots: dict[str, int] = {}
    for item in items:
        for keypoint in item.keypoints:
            if keypoint.label in slots or keypoint.id in slots.values():
                raise ConfigError(
                    f'In the label map, keypoint "{keypoint.label}" (id {keypoint.id}) of '
                    f'"{item.name}" repeats a label or an id. Give each keypoint its own.'
                )
            slots[keypoint.label] = keypoint.id
    return slots


def _not_found(message: str) -> LabelMapNotFoundError:
    """Object Detection API callers catch TensorFlow's error, for which they have imported it."""
    if (tf := sys.modules.get("tensorflow")) is None:
        return LabelMapNotFoundError(message)
    bases = (tf.errors.NotFoundError, LabelMapNotFoundError)
    members = {"__reduce__": lambda _: (_not_found, (message,))}  # pickle cannot find it by name
    return type(LabelMapNotFoundError.__name__, bases, members)(None, None, message)


def _items(label_map: Path | StringIntLabelMap) -> Sequence[StringIntLabelMapItem]:
    if isinstance(label_map, (str, os.PathLike)):
        return load_labelmap(label_map).item
    if problem := next(filter(None, map(_id_problem, label_map.item)), None):
        raise ConfigError(problem)
    return label_map.item


def _category(item: StringIntLabelMapItem, use_display_name: bool) -> Category:
    displayed = use_display_name and item.HasField("display_name")
    category: Category = {"id": item.id, "name": item.display_name if displayed else item.name}
    if item.frequency in _FREQUENCIES:
        category["frequency"] = _FREQUENCIES[item.frequency]
    if item.HasField("instance_count"):
        category["instance_count"] = item.instance_count
    if item.keypoints:
        category["keypoints"] = keypoint_slots([item])
    return category


def _second_class(block: list[Field]) -> Field | None:
    """The first repeat of `id` or `name`, which the parser would let replace the one before."""
    seen = set()
    for field in block:
        if field.name in seen and field.name in ("id", "name"):
            return field
        seen.add(field.name)
    return None


def _id_problem(item: StringIntLabelMapItem) -> str | None:
    if item.id < 0:
        return f'Class "{item.name}" has id {item.id}. Number the classes from 1.'
    if item.id == 0 and "background" not in (item.name, item.display_name):
        return (
            f'Class "{item.name}" has {"id 0" if item.HasField("id") else "no id"}. Id 0 is kept '
            'for a class named "background": number the others from 1.'
        )
    return None
