"""What the formats of labelled images share: --split, --encoding and the checks."""

import contextlib
import math
import re
from collections.abc import Sequence

from absl import flags

from bakeline.scripts import console
from bakeline.tools.importers import splits
from bakeline.tools.importers.annotations import Problems


def define_split(values: flags.FlagValues, more: str = "") -> None:
    flags.DEFINE_string(
        "split",
        None,
        "Divide the images at random: 0.2 or 0.8,0.2 for a_train.tfrecord and a_val.tfrecord, or "
        f"0.7,0.2,0.1 for a_test.tfrecord too.{more}",
        flag_values=values,
    )
    flags.DEFINE_integer(
        "seed", 0, "Another seed than 0 gives another --split.", flag_values=values
    )
    flags.DEFINE_bool(
        "variants",
        True,
        "--split keeps resized, flipped and augmented variants of a photo in one set. With "
        "--novariants, it keeps only identical files together.",
        flag_values=values,
    )


def define_flags(values: flags.FlagValues) -> None:
    define_split(values)
    flags.DEFINE_string(
        "encoding", None, "Of text files that are not UTF-8, such as gbk.", flag_values=values
    )
    flags.register_validator("encoding", _is_encoding, "No such encoding.", flag_values=values)
    for name, meaning in {
        "skip_bad": "Leave out bad boxes and images, with a warning, instead of stopping.",
        "strict": "Make an error of every warning.",
    }.items():
        flags.DEFINE_bool(name, False, meaning, flag_values=values)


def check_flags(values: flags.FlagValues) -> None:
    if values.skip_bad and values.strict:
        raise console.UsageError("--skip_bad and --strict contradict each other.")
    check_split(values)


def check_split(values: flags.FlagValues) -> None:
    if values.split is not None:
        _shares(values.split)
    elif values["seed"].present:
        raise console.UsageError("--seed is for --split. Pass that too, as in --split=0.2.")


def divide(
    images: Sequence[splits.Image], values: flags.FlagValues, *, classes: Sequence[str] = ()
) -> tuple[list[splits.Image], dict[str, int]]:
    """Returns the images, one set after another, and the sets' sizes if there are several."""
    from bakeline.tools.importers import variants

    problems, paths = Problems(), [image.path for image in images]
    if values.split:
        names = [image.name for image in images]
        photos = variants.photos(paths, names, classes) if values.variants else ()
        sets = splits.draw(
            images, _shares(values.split), values.seed, classes=classes, photos=photos
        )
    else:
        has_sets = len({image.split for image in images}) > 1
        keys = [each.digest for each in variants.fingerprints(paths)] if has_sets else ()
        sets = splits.as_given(images, problems, keys=keys)
    problems.report(strict="strict" in values and values.strict)
    sizes = {name: len(members) for name, members in sets.items() if len(sets) > 1}
    return [image for members in sets.values() for image in members], sizes


def _is_encoding(name: str | None) -> bool:
    try:
        "a".encode(name or "utf-8")
    except (LookupError, ValueError):
        return False
    return True


def _shares(text: str) -> dict[str, float]:
    with contextlib.suppress(ValueError):
        numbers = [float(part.strip().removesuffix("%")) for part in re.split("[,/:]", text)]
        if "%" in text or (len(numbers) > 1 and math.isclose(sum(numbers), 100)):
            numbers = [number / 100 for number in numbers]
        if len(numbers) == 1 and numbers[0] <= 0.5:  # More could mean either set.
            numbers.insert(0, 1 - numbers[0])
        if 2 <= len(numbers) <= 3 and min(numbers) > 0 and math.isclose(sum(numbers), 1):
            return dict(zip(splits.NAMES, numbers, strict=False))
    raise console.UsageError(
        f"--split={text} must be the validation share, up to 0.5, as in --split=0.2; or shares "
        "for training, validation and perhaps testing that add up to 1, as in --split=0.8,0.2."
    )
