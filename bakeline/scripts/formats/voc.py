"""Detection records from Pascal VOC XML files.

Class ids count from 1, in order of name. Pixels count from 0, unless a file's <source> says that it
is Pascal VOC's own.
"""

import os

from absl import flags

from bakeline.scripts.formats import Conversion, detection
from bakeline.tools.importers.annotations import Problems


def define_flags(values: flags.FlagValues) -> None:
    detection.define_flags(
        values, annotations="XML files, quoted globs, or folders such as VOC2012. May be repeated."
    )
    flags.DEFINE_string(
        "image_set",
        None,
        "Convert only the images that this file lists, such as ImageSets/Main/train.txt.",
        flag_values=values,
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import voc

    locations, folders = detection.inputs(values)
    image_set = values.image_set and os.path.expanduser(values.image_set)
    problems = Problems()
    found = voc.read(locations, folders, problems, image_set=image_set, encoding=values.encoding)
    return detection.conversion(found, problems, values)
