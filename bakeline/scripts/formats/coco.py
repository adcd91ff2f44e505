"""Detection records from COCO JSON: boxes, masks, keypoints and crowds.

It also reads LVIS's class lists and Detectron2's bbox_mode. Classes that share a name stay apart,
as "crane" and "crane (7)".
"""

from absl import flags

from bakeline.scripts.formats import Conversion, detection
from bakeline.tools.importers import coco_boxes
from bakeline.tools.importers.annotations import Problems


def define_flags(values: flags.FlagValues) -> None:
    detection.define_flags(values, annotations="The JSON file.", masks=True)
    flags.DEFINE_enum(
        "box_mode",
        None,
        list(coco_boxes.MODES),
        "What bbox holds, where the file does not say. _rel is in fractions. Default: xywh.",
        flag_values=values,
    )
    flags.DEFINE_bool(
        "keep_ids",
        False,
        "Drop an unused category 0, as Roboflow and labelme write, and keep the other ids. "
        "Without this, ids that start at 0 are raised by one.",
        flag_values=values,
    )


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import coco

    paths, folders = detection.inputs(values)
    path = detection.only(paths, "COCO")
    problems = Problems()
    found = coco.read(
        path,
        folders,
        problems,
        encoding=values.encoding,
        keep_ids=values.keep_ids,
        box_mode=values.box_mode,
    )
    return detection.conversion(found, problems, values, masks=values.masks)
