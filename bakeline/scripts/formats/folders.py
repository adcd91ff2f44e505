"""Classification records from a folder that holds one folder of images for each class."""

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
from bakeline.tools.importers.annotations import Problem, Problems

if TYPE_CHECKING:
    from bakeline.tools.importers.class_folders import ClassImage

_log = logging.getLogger(__name__)

_AT_ONCE = 16  # records in memory
_FEATURES = """\
feature { key: "image" type: IMAGE }
feature { key: "label" type: INT64 }
# For batches, give the images one size: step { resize_image { new_height: 224 new_width: 224 } }
"""

_NOT_TURNED = Problem(
    "image(s) that lose their EXIF rotation when stored as PNG", "Rotate the files first."
)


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
    console.start_tensorflow()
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
        headers[image] = header
        for note in header.notes:
            problems.add(*note)
        if header.orientation != 1 and header.needs_png:
            problems.add(_NOT_TURNED, image.path)
    problems.report(skip_bad=values.skip_bad, strict=values.strict)
    if not headers:
        raise DataError(f"There are no images to write. Check {root}.")
    classes = [names[image.label] for image in headers]
    images, splits = datasets.divide(list(headers), values, classes=classes)

    def record(image: ClassImage) -> bytes:
        return class_folders.encode(image, headers[image], names[image.label])

    class_list = listed or formats.beside(Path(values.output).expanduser(), "_classes.txt")
    _log.info(f"Images: {len(images):,}. Classes: {len(names):,}, listed from 0 in {class_list}")
    is_turned = any(header.orientation != 1 for header in headers.values())
    return Conversion(
        parallel.ordered_map(record, images, parallel.cores(), ahead=_AT_ONCE),
        len(images),
        _FEATURES + "apply_exif_orientation: true\n" * is_turned + formats.ONE_ORDERED_EPOCH,
        companions={} if listed else {class_list: "".join(f"{name}\n" for name in names)},
        splits=splits,
    )
