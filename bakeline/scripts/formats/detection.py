"""What the formats of boxes share: flags, checks, the label map and the starter config."""

from __future__ import annotations

import collections
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags
from tqdm import tqdm

from bakeline import parallel
from bakeline.errors import ConfigError, DataError, did_you_mean
from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion, datasets
from bakeline.tools.importers import file_formats, input_files
from bakeline.tools.importers.annotations import (
    PLACES_SHOWN,
    Annotations,
    Problem,
    Problems,
    alike,
)

if TYPE_CHECKING:
    from bakeline.tools.importers.fitting import FittedImage

_log = logging.getLogger(__name__)

_AT_ONCE = 16  # records in memory
_CLASSES_SHOWN = 10
_DEFAULT_MAX_BOXES = 100  # the reader's max_number_of_boxes

_UNKNOWN_CLASS = Problem("box(es) of a class that the label map lacks", "Add or rename it.", True)
_NO_MASK = Problem(
    "box(es) without a segmentation", "They get blank masks of weight 0. --nomasks writes none."
)
_UNTRAINED = Problem(
    "class(es) without a box in the training set", "Label more of them, or split in another way."
)


def define_flags(
    values: flags.FlagValues,
    *,
    annotations: str,
    images: str = "The images' folder. Default: the usual places near the annotations.",
    masks: bool = False,
) -> None:
    formats.define_paths(
        values,
        annotations=f"Required. {annotations}",
        images=images,
    )
    flags.DEFINE_string(
        "label_map",
        None,
        "Take class ids from this label map. Without it, OUTPUT_label_map.pbtxt is written.",
        flag_values=values,
    )
    formats.define_exif(values, default="as their stated size implies")
    flags.DEFINE_bool(
        "ignore_stated_paths",
        False,
        "Take the image that is found by its name, even if its annotation points to another.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "wrong_size",
        None,
        ["rescale", "ignore"],
        "Where an image is not of its stated size: rescale its annotations, or ignore that size.",
        flag_values=values,
    )
    if masks:
        meaning = "Write segmentations as PNG masks. --nomasks does not."
        flags.DEFINE_bool("masks", True, meaning, flag_values=values)
    datasets.define_flags(values)


def inputs(values: flags.FlagValues) -> tuple[list[str], list[str]]:
    """The paths that --annotations and --images match."""
    console.require(values, "annotations")
    datasets.check_flags(values)
    folders = input_files.find(values.images, flag="--images") if values.images else []
    if not_folders := [path for path in folders if not os.path.isdir(path)]:
        raise console.UsageError(f"--images takes folders, and {not_folders[0]} is a file.")
    return input_files.find(values.annotations, flag="--annotations"), folders


def only(paths: Sequence[str], kind: str) -> str:
    if len(paths) > 1:
        file_formats.refuse_other(kind.lower(), paths[0])
        raise console.UsageError(
            f"--annotations matches both {paths[0]} and {paths[1]}. Each {kind} file has ids of "
            "its own: convert them one by one, with the same --label_map."
        )
    return paths[0]


def conversion(
    found: Annotations,
    problems: Problems,
    values: flags.FlagValues,
    *,
    masks: bool = False,
    normalized: bool = False,
) -> Conversion:
    """Checks what a reader found. With masks, segmentations are written if there are any."""
    from bakeline.data.layouts.source_ids import SourceIds
    from bakeline.tools.importers import detection_records, fitting

    if values.label_map:
        label_map, companions = Path(values.label_map).expanduser(), {}
        class_ids = _read_label_map(label_map)
        _drop_unknown_classes(found, class_ids, problems)
    else:
        label_map = formats.beside(Path(values.output).expanduser(), "_label_map.pbtxt")
        class_ids = found.class_ids or _number_classes(found)
        companions = {label_map: _label_map_text(class_ids, found.keypoint_names)}

    fitted = fitting.fit(
        found.images,
        problems,
        exif=values.exif,
        wrong_size=values.wrong_size,
        normalized=normalized,
        masks=masks,
        ignore_stated_paths=values.ignore_stated_paths,
    )
    images = list(tqdm(fitted, "Checking", len(found.images), unit=" images", disable=None))
    instances = [each for image in images for each in image.instances]
    masks = masks and any(each.segmentation for each in instances)
    for each in instances:
        if masks and not each.segmentation:
            problems.add(_NO_MASK, each.place)
    problems.report(skip_bad=values.skip_bad, strict=values.strict)
    if not images:
        raise DataError("There are no images to write. Check --annotations and --images.")
    images, splits = datasets.divide(images, values)
    _report_untrained_classes(images, splits, strict=values.strict)
    _log.info(_summary(images, label_map))
    if unread := sorted(found.unread):
        more = " and more" * (len(unread) > _CLASSES_SHOWN)
        _log.info(f"Not read from the annotations: {', '.join(unread[:_CLASSES_SHOWN])}{more}.")

    num_keypoints = max((len(each.keypoints) // 3 for each in instances), default=0)
    rare = [f for f in detection_records.RARE_FLAGS if any(getattr(each, f) for each in instances)]
    own_ids = [(n, class_ids[n], own) for n, own in found.source_ids.items() if n in class_ids]
    source = SourceIds(own_ids, found.has_text_image_ids).encode() if own_ids else b""
    encoder = detection_records.Encoder(
        class_ids, found.keypoint_names, num_keypoints, masks, rare, source
    )
    most_boxes = max(len(image.instances) for image in images)
    is_deep = any(image.header.is_deep for image in images)
    config = _starter_config(label_map, masks, num_keypoints, most_boxes, is_deep)
    # Reading, SHA-256 and zlib release the GIL.
    records = parallel.ordered_map(encoder, images, parallel.cores(), ahead=_AT_ONCE)
    return Conversion(records, len(images), config, companions=companions, splits=splits)


def _read_label_map(path: Path) -> dict[str, int]:
    from bakeline.builders import label_map_util

    label_map = label_map_util.load_labelmap(path)
    if not label_map.item:
        raise ConfigError(f"{path} has no items. Leave --label_map out to have one written.")
    return label_map_util.ids_by_any_name(label_map)


def _drop_unknown_classes(found: Annotations, ids: Mapping[str, int], problems: Problems) -> None:
    count = 0
    for image in found.images:
        for each in image.instances:
            if each.name not in ids:
                count += 1
                hint = did_you_mean(each.name, ids) if count <= PLACES_SHOWN else ""
                problems.add(_UNKNOWN_CLASS, f'{each.place}: "{each.name}".{hint}')
        image.instances = [each for each in image.instances if each.name in ids]


def _report_untrained_classes(
    images: Sequence[FittedImage], splits: Mapping[str, int], *, strict: bool
) -> None:
    """The training set's images come first."""
    if count := splits.get("train"):
        trained, others = (
            {each.name for image in part for each in image.instances}
            for part in (images[:count], images[count:])
        )
        problems = Problems()
        for name in sorted(others - trained):
            problems.add(_UNTRAINED, name)
        problems.report(strict=strict)


def _number_classes(found: Annotations) -> dict[str, int]:
    """From 1, in sorted order, so that the order of the files does not matter."""
    places = {each.name: each.place for image in found.images for each in image.instances}
    names = sorted(filter(None, places), key=lambda name: name.zfill(9) if name.isdigit() else name)
    for name, other in alike(name for name in names if len(name) > 1):  # A and a are letters.
        raise DataError(
            f'{places[name]} has the class "{name}", and {places[other]} has "{other}". Spell them '
            "alike. Or list both in a --label_map: with one id to join them, or with two."
        )
    return {name: number for number, name in enumerate(names, start=1)}


def _label_map_text(ids: Mapping[str, int], keypoint_names: Mapping[str, Sequence[str]]) -> str:
    lines = []
    for name, number in ids.items():
        lines += ["item {", f"  id: {number}", f"  name: {formats.quoted(name)}"]
        for slot, label in enumerate(keypoint_names.get(name, ())):
            lines.append(f"  keypoints {{ id: {slot} label: {formats.quoted(label)} }}")
        lines.append("}")
    return "".join(f"{line}\n" for line in lines)


def _starter_config(
    label_map: Path, masks: bool, num_keypoints: int, most_boxes: int, is_deep: bool
) -> str:
    lines = [f"label_map_path: {formats.quoted(str(label_map.absolute()))}"]
    if masks:
        lines += ["load_instance_masks: true", "mask_type: PNG_MASKS"]
    if is_deep:
        lines.append("keep_16_bits: true")
    if num_keypoints:
        lines.append(f"num_keypoints: {num_keypoints}")
    if most_boxes > _DEFAULT_MAX_BOXES:
        lines.append(f"max_number_of_boxes: {most_boxes}")
    return "".join(f"{line}\n" for line in lines) + formats.ONE_ORDERED_EPOCH


def _summary(images: Sequence[FittedImage], label_map: Path) -> str:
    counts = collections.Counter(each.name for image in images for each in image.instances)
    classes = [f"{name} {count:,}" for name, count in counts.most_common(_CLASSES_SHOWN)]
    if len(counts) > _CLASSES_SHOWN:
        classes.append(f"and {len(counts) - _CLASSES_SHOWN:,} more classes")
    empty = sum(not image.instances for image in images)
    return (
        f"Images: {len(images):,} ({empty:,} without boxes). "
        f"Boxes: {counts.total():,} ({', '.join(classes) or 'no classes'}). Label map: {label_map}"
    )
