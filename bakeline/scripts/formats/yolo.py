"""Detection records from a YOLO dataset: boxes, polygons and keypoints, in a file for each set.

Class ids are YOLO's, raised by one. Labels lie at labels/a/1.txt for images/a/1.jpg, or beside the
image. --images replaces the path in data.yaml. A row of three or more points is a polygon, and so
is an oriented box. Keypoints need kpt_shape, and a confidence counts as visible from 0.5. A row's
trailing confidence and track id are dropped.
"""

from absl import flags

from bakeline.scripts import console
from bakeline.scripts.formats import Conversion, detection
from bakeline.tools.importers.annotations import Problems


def define_flags(values: flags.FlagValues) -> None:
    detection.define_flags(
        values,
        annotations="The data.yaml.",
        images="The dataset's folder, in place of the path that data.yaml gives.",
        masks=True,
    )
    flags.DEFINE_integer(
        "extra_columns",
        None,
        "How many numbers end each row that are no coordinates, such as a confidence and a track "
        "id. Default: as the rows show.",
        lower_bound=0,
        flag_values=values,
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import yolo

    paths, folders = detection.inputs(values)
    if len(folders) > 1:
        raise console.UsageError("--images takes one folder: the one that holds all the sets.")
    problems = Problems()
    found = yolo.read(
        detection.only(paths, "YOLO"),
        folders,
        problems,
        encoding=values.encoding,
        extra_columns=values.extra_columns,
    )
    # Labels state no size to go by, and YOLO's trainers turn images upright.
    values.set_default("exif", "upright")
    return detection.conversion(found, problems, values, masks=values.masks, normalized=True)
