"""Writes a config, and a label map, for records that `checking.contents` has described."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bakeline.data.layouts import imagenet, segmentation, tensor, volume
from bakeline.tools.checking.contents import Contents, Key


class Proposal(NamedTuple):
    layout: str
    config: str
    label_map: str | None = None


def propose(patterns: Sequence[str], contents: Contents, *, is_compressed: bool) -> Proposal:
    layout = _layout(contents.keys)
    paths = " ".join(f"input_path: {_quoted(pattern)}" for pattern in patterns)
    lines = [f"tf_record_input_reader {{ {paths} }}"]
    lines += [] if is_compressed else ["engine: BATCH"]
    label_map = None
    if layout == "declared":
        lines += _declarations(contents)
    elif layout == "classification":
        lines += _classification_options(contents.keys[imagenet.LABEL_KEY])
    elif layout in ("detection", "sequence"):
        label_map = _label_map(contents)
        lines += _detection_options(contents, layout) if label_map else ()
    return Proposal(layout, "\n".join(lines) + "\n", label_map)


def _layout(keys: dict[str, Key]) -> str:
    signs = {
        "volume": volume.VERSION_KEY in keys,
        "sequence": "image/encoded" in keys and keys["image/encoded"].per_frame,
        "segmentation": segmentation.recognizes(keys),
        "classification": imagenet.recognizes(keys) and _is_one_integer(keys[imagenet.LABEL_KEY]),
        "detection": any(name.startswith("image/object/") for name in keys),
        "tensor": tensor.VERSION_KEY in keys or all(key.tensor_shapes for key in keys.values()),
    }
    return next((layout for layout, applies in signs.items() if applies), "declared")


def _is_one_integer(key: Key) -> bool:
    return key.types == {"INT64"} and key.lengths.least == key.lengths.most == 1


def _classification_options(label: Key) -> Iterator[str]:
    for each in imagenet.FEATURES:
        yield f'feature {{ key: "{each.key}" name: "{each.name}" type: {each.type} }}'
    if label.values.least == 1:
        yield "# The labels count from 1. For classes from 0: output { label_offset: -1 }"


def _detection_options(contents: Contents, layout: str) -> Iterator[str]:
    has_ids = all(number is not None and number > 0 for _, number in contents.classes)
    is_optional = has_ids and layout == "detection"
    yield "# " * is_optional + 'label_map_path: "label_map.pbtxt"'
    masks = contents.keys.get("image/object/mask")
    if masks and masks.lengths.most:
        yield "load_instance_masks: true"
        yield f"mask_type: {'PNG' if masks.looks else 'NUMERICAL'}_MASKS"
    boxes = contents.keys.get("image/object/bbox/xmin") or contents.keys.get("region/bbox/xmin")
    if boxes and boxes.lengths.most > 100:
        yield f"max_number_of_boxes: {boxes.lengths.most}"


def _label_map(contents: Contents) -> str | None:
    """Keeps the stored ids if each class has one of its own from 1 up; else numbers the names."""
    counts: dict[bytes, int] = {}
    ids: dict[bytes, int] = {}
    for (text, number), count in contents.classes.most_common():
        name = text or f"class_{number}".encode()
        counts[name] = counts.get(name, 0) + count
        ids.setdefault(name, number or 0)
    if min(ids.values(), default=1) < 1 or len(set(ids.values())) < len(ids):
        ids = dict(zip(sorted(ids, key=lambda name: (ids[name], name)), itertools.count(1)))
    items = [
        f"item {{ id: {ids[name]} name: {_quoted(name.decode(errors='replace'))} }}"
        f"  # {counts[name]:,} box(es)\n"
        for name in sorted(ids, key=ids.__getitem__)
    ]
    return "".join(items) or None


def _declarations(contents: Contents) -> Iterator[str]:
    has_image = "image" in contents.keys
    for name, key in sorted(contents.keys.items()):
        if key.per_frame or len(key.types) != 1:
            reason = "it is a feature list" if key.per_frame else "it has no one type"
            yield f"# {_quoted(name)} is left out: {reason}."
            continue
        fields = _fields(key, is_everywhere=key.records == contents.records)
        if fields == "type: IMAGE" and not has_image:  # augmentations go by this name
            fields, has_image = f'{fields} name: "image"', True
        hint = '  # An array? Then type: RAW dtype: "..."' * (set(key.looks) == {"binary"})
        yield f"feature {{ key: {_quoted(name)} {fields} }}{hint}"


def _fields(key: Key, *, is_everywhere: bool) -> str:
    (kind,) = key.types
    length = key.lengths.most
    if not (is_everywhere and key.lengths.least == length > 0):
        return f"type: {kind} shape: [-1]"
    if length > 1:
        return f"type: {kind} shape: [{length}]"
    if key.looks and all(look.endswith("image") for look in key.looks):
        return "type: IMAGE"
    if len(key.looks) == len(key.tensor_shapes) == 1:
        (((dtype, _), shape),) = key.tensor_shapes.items()
        if shape.count(-1) <= 1 and 0 not in shape:
            return f'type: TENSOR dtype: "{dtype}"' + f" shape: {shape}" * bool(shape)
    return f"type: {kind}"


def _quoted(text: str) -> str:
    """A text-proto string that is safe to print."""

    def escaped(character: str) -> str:
        if character.isprintable():
            return "\\" * (character in '"\\') + character
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))

    return '"' + "".join(map(escaped, text)) + '"'
