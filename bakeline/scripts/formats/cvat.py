"""Detection records from "CVAT for images" XML: boxes, polygons, ellipses and masks.

Class ids count from 1, in the order of the task's labels. Subsets become sets. Points, lines and
tags are left out, with a warning. Skeletons, cuboids and video tracks are errors.
"""

from absl import flags

from bakeline.scripts.formats import Conversion, detection
from bakeline.tools.importers.annotations import Problems


def define_flags(values: flags.FlagValues) -> None:
    detection.define_flags(
        values,
        annotations="XML files, quoted globs, or the folders of exports. May be repeated.",
        masks=True,
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import cvat

    locations, folders = detection.inputs(values)
    problems = Problems()
    found = cvat.read(locations, folders, problems, encoding=values.encoding)
    return detection.conversion(found, problems, values, masks=values.masks)
