"""Draws what the model will get, after augmentation, as a PNG contact sheet.

  bakeline preview --config=pipeline.config --output=preview.png

The config is a reader or a pipeline file. The sheet shows boxes with their class names, masks,
keypoints, label maps, mattes, sequence frames, complex images, and slices of volumes with their
baked vectors. A model's normalisation is undone, and each picture's true range is written above it.

NaN pixels are magenta, and ignored labels are hatched. Counts in warnings include records that were
read ahead; `bakeline check` gives exact ones.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from bakeline.scripts import console
from bakeline.tools import quiet_tensorflow

if TYPE_CHECKING:
    from bakeline.data.core.plan import Plan
    from bakeline.tools.config_file import Input
    from bakeline.tools.previews.legend import Legend

_MOST_EXAMPLES = 100


def main(argv: Sequence[str]) -> None:
    values = console.parse_command(_flags(), argv, about=__doc__)
    console.require(values, "config")
    if not values.output.lower().endswith(".png"):
        raise console.UsageError(f"--output={values.output} must end in .png.")
    if (values.batch_size or 0) > _MOST_EXAMPLES:
        raise console.UsageError(f"--batch_size must be at most {_MOST_EXAMPLES}.")
    quiet_tensorflow.start()
    from bakeline.data.storage.writing import atomic_files
    from bakeline.tools import config_file
    from bakeline.tools.previews import sheet

    chosen = config_file.load_one(values.config, values.reader, values.set or ())
    plan = chosen.plan(values.batch_size)
    if values.seed is not None:
        plan = dataclasses.replace(plan, seed=values.seed)
    output = Path(values.output).expanduser()
    with atomic_files([output], overwrite=values.overwrite) as (draft,):
        legend, z = _legend(chosen, plan), values.slice
        if values.batch_size:
            examples = sheet.draw_batch(plan, legend, z=z)
        else:
            examples = sheet.draw(
                plan, legend, count=values.num_examples, z=z, most_frames=values.num_frames
            )
        sheet.lay_out(examples).save(draft, "PNG")
    print(f"Drew {len(examples)} example{'s' * (len(examples) != 1)} in {output}.")


def _flags() -> flags.FlagValues:
    values = console.config_flags(
        "In place of single examples, draws one batch of so many, padded as the model gets it."
    )
    flags.DEFINE_string("output", "preview.png", "The PNG file to write.", flag_values=values)
    flags.DEFINE_integer(
        "num_examples",
        8,
        f"How many to draw, up to {_MOST_EXAMPLES}.",
        1,
        _MOST_EXAMPLES,
        flag_values=values,
    )
    flags.DEFINE_integer(
        "seed",
        None,
        "Fixes the order and the augmentations. By default the reader's, or a new one.",
        -(2**63),
        2**63 - 1,
        flag_values=values,
    )
    flags.DEFINE_integer(
        "slice",
        None,
        "Of a volume, the Z index to draw. By default the one with the most labelled voxels.",
        0,
        flag_values=values,
    )
    flags.DEFINE_integer(
        "num_frames", 4, "Of a sequence, how many to draw, evenly spaced.", 1, flag_values=values
    )
    flags.DEFINE_bool("overwrite", False, "Replace an existing file.", flag_values=values)
    return values


def _legend(chosen: Input, plan: Plan) -> Legend:
    from bakeline.builders import label_map_util
    from bakeline.data.steps.class_label import ClassLabel
    from bakeline.data.steps.detection.normalizing import Preprocess
    from bakeline.data.steps.image.boxes import ScaleBoxesToPixelCoordinates
    from bakeline.data.steps.output import OutputBlock
    from bakeline.tools.previews.legend import Legend

    reader, detection = chosen.reader, chosen.detection
    path = getattr(reader, "label_map_path", "")  # the segmentation dialect lacks it
    classes = label_map_util.create_categories_from_labelmap(path) if path else []
    preprocess = detection and detection.transform.preprocess
    names = {category["id"]: category["name"] for category in classes}
    for step in (step for step in plan.steps if isinstance(step, ClassLabel)):
        names = {step.new_id(stored): name for stored, name in names.items()}
    return Legend(
        class_names=names,
        ignore_label=chosen.ignore_label,
        normalizations=preprocess.normalizations if isinstance(preprocess, Preprocess) else (),
        boxes_in_pixels=not detection
        and any(isinstance(step, ScaleBoxesToPixelCoordinates) for step in plan.steps),
        output=next((step for step in plan.steps if isinstance(step, OutputBlock)), None),
    )
