"""Detection records from labelme's JSON files: rectangles, polygons, circles and masks.

Shapes of one label and one group_id are one object. Points, lines, __ignore__ and _background_ are
left out, with a warning. A file's imageData is used unless --images has that image. Class ids count
from 1, in order of name.
"""

import atexit
import tempfile

from absl import flags

from bakeline.scripts.formats import Conversion, detection
from bakeline.tools.importers.annotations import Problems


def define_flags(values: flags.FlagValues) -> None:
    detection.define_flags(
        values,
        annotations="JSON files, quoted globs or folders. May be repeated.",
        images="The images' folder. Default: the images that the JSON files hold or name.",
        masks=True,
    )
    flags.DEFINE_enum(
        "numbered_labels",
        None,
        ["objects", "classes"],
        "What labels such as person-1 and person-2 name. Older versions meant objects.",
        flag_values=values,
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import labelme

    locations, folders = detection.inputs(values)
    scratch = tempfile.TemporaryDirectory(prefix="bakeline-")
    atexit.register(scratch.cleanup)  # Its images are read again as the records are written.
    problems = Problems()
    found = labelme.read(
        locations,
        folders,
        problems,
        scratch.name,
        encoding=values.encoding,
        numbered_labels=values.numbered_labels,
    )
    return detection.conversion(found, problems, values, masks=values.masks)
