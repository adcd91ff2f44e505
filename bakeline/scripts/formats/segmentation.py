"""Images with class labels, from plain folders or the Cityscapes layout.

Files are paired by name, and by folder where both sides have the same ones. Labels are stored
unchanged. If they hold only 0 and 255, or evenly spaced shades, then 255 is a class, and the
starter config ignores 254. An image and its labels are turned by their EXIF tags if they fit that
way.
"""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from absl import flags
from tqdm import tqdm

from bakeline import parallel
from bakeline.errors import DataError
from bakeline.scripts import console, formats
from bakeline.scripts.formats import Conversion, datasets
from bakeline.tools.importers.annotations import Problem, Problems

if TYPE_CHECKING:
    from bakeline.tools.importers.label_pairs import Pair

_log = logging.getLogger(__name__)

_AT_ONCE = 16  # records in memory
_MOST_SHADES = 16

_ALL_IGNORED = Problem(
    "label file(s) that hold only the ignore label", "No pixel of theirs will be trained on."
)


def define_flags(values: flags.FlagValues) -> None:
    formats.define_paths(
        values,
        images="Required. Folders, files or quoted globs; or the Cityscapes folder that holds "
        "leftImg8bit and gtFine.",
        labels="Gray or palette images of class ids, given like --images and paired with them by "
        "name. Cityscapes label ids become train ids. Default: Cityscapes' own, or else none.",
    )
    datasets.define_split(values, " For a Cityscapes folder: train, val or test.")
    flags.DEFINE_bool(
        "skip_unpaired", False, "Leave out files that have no partner.", flag_values=values
    )
    formats.define_exif(values, default="as the sizes of the two files imply")
    for name, default, meaning in (
        ("threshold", None, "For white masks on black: class 1 from this shade up, and else 0."),
        ("label_value", 254, "Without labels, the label of every pixel."),
        ("ignore_label", 255, "For the starter config: the label that losses leave out."),
    ):
        flags.DEFINE_integer(name, default, meaning, 0, 255, flag_values=values)


def prepare(values: flags.FlagValues) -> Conversion:
    from bakeline.tools.importers import label_pairs

    console.require(values, "images")
    named = values.split if (values.split or "")[:1].isalpha() else None
    if not named:
        datasets.check_split(values)
    elif values["seed"].present:
        raise console.UsageError(f"--seed is for a --split that draws, and not for {named}.")
    pairs = label_pairs.find(
        values.images, values.labels or (), split=named, skip_unpaired=values.skip_unpaired
    )
    if pairs[0].labels and values["label_value"].present:
        raise console.UsageError("--label_value is for images without labels.")
    if not pairs[0].labels:
        _log.warning(f"There are no --labels, so every pixel gets the label {values.label_value}.")
    ((height, width), *other_sizes), ignore_label = _survey(pairs, values)
    size = "" if other_sizes else f" height: {height} width: {width}"
    splits: dict[str, int] = {}
    if values.split and not named:
        pairs, splits = datasets.divide(pairs, values)
    return Conversion(
        records=_records(pairs, values),
        count=len(pairs),
        config=f"ignore_label: [{ignore_label}]\n{formats.ONE_ORDERED_EPOCH}",
        block=lambda count: f" num_examples: {count}{size}",
        splits=splits,
    )


def _survey(pairs: Sequence[Pair], values: flags.FlagValues) -> tuple[set[tuple[int, int]], int]:
    """Returns the images' sizes and the starter config's ignore label. Warns of what is odd."""
    from bakeline.tools.importers import label_images

    sizes, counts, problems = set(), np.zeros(256, np.int64), Problems()
    ignore_label, all_ignored = values.ignore_label, []
    survey = functools.partial(label_images.survey, exif=values.exif, threshold=values.threshold)
    found = parallel.ordered_map(survey, pairs, parallel.cores(), ahead=_AT_ONCE)
    for pair, each in zip(
        tqdm(pairs, "Checking", unit=" images", disable=None), found, strict=True
    ):
        sizes.add(each.size)
        counts += each.counts
        if pair.labels and each.counts[ignore_label] == each.counts.sum():
            all_ignored.append(pair.labels)
    if pairs[0].labels and not pairs[0].has_label_ids:
        ignore_label = _ignore_label(
            counts, ignore_label, pairs[0].labels, is_given=values["ignore_label"].present > 0
        )
    for path in all_ignored if ignore_label == values.ignore_label else ():
        problems.add(_ALL_IGNORED, path)
    problems.report()
    return sizes, ignore_label


def _ignore_label(counts: np.ndarray, label: int, path: str, *, is_given: bool) -> int:
    """Masks that were saved as pictures spread their classes from 0 to 255, so 255 is a class."""
    levels = np.flatnonzero(counts)
    even = np.linspace(0, 255, len(levels))
    if not is_given and 2 <= len(levels) <= _MOST_SHADES and np.abs(levels - even).max() <= 1:
        unused = int(np.flatnonzero(counts == 0)[-1])
        _log.warning(
            f"The labels hold only {', '.join(map(str, levels))}, as pictures of masks do. They "
            f"are stored unchanged, and the starter config ignores {unused}, so that 255 is a "
            "class. Other configs ignore 255. If it marks pixels to ignore, pass "
            "--ignore_label=255."
            + " For the classes 0 and 1, pass --threshold=128."
            * (len(levels) == 2)
        )
        return unused
    is_mostly_black_and_white = counts[255] and 2 * (counts[0] + counts[255]) > counts.sum()
    if not is_given and is_mostly_black_and_white and counts[128:255].any():
        raise DataError(
            f"{path} and the other labels are mostly 0 and 255, with shades between, as masks with "
            "soft edges are. Pass --threshold=128 for the classes 0 and 1. If the values are class "
            "ids, pass --ignore_label=255, or another."
        )
    if counts[label] and len(levels) == 2:
        problem = (
            f"{path} and the other labels hold only {levels[0]} and {levels[1]}, and {label} is "
            "ignored, which leaves one class. If it is a class, pass another --ignore_label."
        )
        if not is_given:
            raise DataError(f"{problem} If not, pass --ignore_label={label}.")
        _log.warning(problem)
    return label


def _records(pairs: Sequence[Pair], values: flags.FlagValues) -> Iterator[bytes]:
    from bakeline.data.layouts import segmentation
    from bakeline.tools.importers import label_images

    read = functools.partial(label_images.read, exif=values.exif, threshold=values.threshold)
    # The codecs release the GIL.
    for fields in parallel.ordered_map(read, pairs, parallel.cores(), ahead=_AT_ONCE):
        yield segmentation.encode(**fields, constant_label=values.label_value)
