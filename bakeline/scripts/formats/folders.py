"""Classification records from a folder that holds one folder of images for each class.

Images may lie at any depth, and labels count from 0 in sorted order. Folders such as train/rose or
rose/train give a file for each set. Hidden files and notes are skipped. Records hold image, label,
class_name and file_name. --split divides each class alike.
"""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags
from tqdm import tqdm

from bakeline import parallel
from bakeline.errors import DataError
from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion, datasets
from bakeline.tools.importers import input_files
from bakeline.tools.importers.annotations import Problems

if TYPE_CHECKING:
    from bakeline.tools.importers.class_folders import ClassImage

_log = logging.getLogger(__name__)

_AT_ONCE = 16  # records in memory
_CLASSES_SHOWN = 10
_FEATURES = """\
feature { key: "image" type: IMAGE }
feature { key: "label" type: INT64 }
# For batches, give the images one size: step { random_resized_crop { height: 224 width: 224 } }
"""


def define_flags(values: flags.FlagValues) -> None:
    for name, meaning in {
        "images": "Required. The folder of the class folders, or of train, val and test folders "
        "that hold them.",
        "classes": "Take the labels from this list of class names, one on each line, from 0. "
        "Without it, OUTPUT_classes.txt is written.",
    }.items():
        flags.DEFINE_string(name, None, meaning, flag_values=values)
    datasets.define_flags(values)


def prepare(values: flags.FlagValues) -> Conversion:
    console.require(values, "images")
    datasets.check_flags(values)
    root, *others = input_files.find([values.images], flag="--images")
    if others:
        raise console.UsageError(
            f"--images matches both {root} and {others[0]}. Give the one folder above the classes."
        )
    from bakeline.tools.importers import class_folders, image_files

    problems = Problems()
    listed = values.classes and os.path.expanduser(values.classes)
    found, names = class_folders.read(root, problems, class_list=listed, encoding=values.encoding)
    inspected = image_files.inspect_all(image.path for image in found)
    headers = {}
    progress = tqdm(found, "Checking", unit=" images", disable=None)
    for image, header in zip(progress, inspected, strict=True):
        if isinstance(header, str):
            problems.add(image_files.UNREADABLE, header)
            continue
        # A new PNG has no tag for the reader to go by.
        headers[image] = header.as_shown("upright") if header.needs_png else header
        for note in header.notes:
            problems.add(*note)
    problems.report(skip_bad=values.skip_bad, strict=values.strict)
    if not headers:
        raise DataError(f"There are no images to write. Check {root}.")
    classes = [names[image.label] for image in headers]
    images, splits = datasets.divide(list(headers), values, classes=classes)

    def record(image: ClassImage) -> bytes:
        return class_folders.encode(image, headers[image], names[image.label])

    class_list = listed or formats.beside(Path(values.output).expanduser(), "_classes.txt")
    shown = ", ".join(names[:_CLASSES_SHOWN]) + " and more" * (len(names) > _CLASSES_SHOWN)
    _log.info(
        f"Images: {len(images):,}. Classes: {len(names):,} ({shown}), listed from 0 in {class_list}"
    )
    is_turned = any(each.orientation != 1 and not each.shown for each in headers.values())
    config = _FEATURES + "apply_exif_orientation: true\n" * is_turned
    config += "keep_16_bits: true\n" * any(each.is_deep for each in headers.values())
    return Conversion(
        parallel.ordered_map(record, images, parallel.cores(), ahead=_AT_ONCE),
        len(images),
        config + formats.ONE_ORDERED_EPOCH,
        companions={} if listed else {class_list: "".join(f"{name}\n" for name in names)},
        splits=splits,
    )
