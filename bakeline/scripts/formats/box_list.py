"""Detection records from lists such as filename,width,height,class,xmin,ymin,xmax,ymax.

Commas, semicolons, tabs, bars or spaces separate the cells. A row with only a file name is an image
without boxes. Class ids count from 1, in order of name.
"""

from absl import flags

from bakeline.scripts.formats import Conversion, detection
from bakeline.tools.importers.annotations import Problems

_DECIMAL_MARKS = {"point": ".", "comma": ","}


def define_flags(values: flags.FlagValues) -> None:
    detection.define_flags(values, annotations="CSV files or quoted globs. May be repeated.")
    flags.DEFINE_list(
        "columns",
        None,
        "The columns in order, where no header names them: filename, class, xmin, ymin, and xmax, "
        "ymax or box_width, box_height. Also the image's width and height, folder, and flags "
        "such as difficult. Others are ignored.",
        flag_values=values,
    )
    flags.DEFINE_enum(
        "decimal",
        None,
        list(_DECIMAL_MARKS),
        "The decimal mark, where numbers such as 1,234 leave it in doubt.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "normalized", False, "Boxes are fractions of the image, not pixels.", flag_values=values
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import box_lists

    paths, folders = detection.inputs(values)
    found = box_lists.read(
        paths,
        folders,
        columns=values.columns,
        decimal=_DECIMAL_MARKS.get(values.decimal),
        encoding=values.encoding,
    )
    return detection.conversion(found, Problems(), values, normalized=values.normalized)
