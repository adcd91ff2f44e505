"""The formats of `bakeline convert`, one module each.

A format has define_flags(values) and prepare(values) -> Conversion. It imports its libraries
inside prepare, so that --help answers at once.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from absl import flags

from bakeline.tools.importers import input_files

ONE_ORDERED_EPOCH = """\
shuffle: false
num_epochs: 1  # For training, set shuffle to true and this to 0, which is endless.
"""


@dataclass(frozen=True)
class Conversion:
    """Checked input, ready to write."""

    records: Iterable[bytes]  # Lazy: made one by one while writing.
    count: int
    config: str | Callable[[], str]  # The starter config's fields, less the input path.
    # Those that go beside the input path, each with a space before it, for a count of records.
    block: Callable[[int], str] = lambda count: ""
    companions: Mapping[Path, str] = field(default_factory=dict)  # More text files to write.
    # If the records are those of several sets, one set after another: their counts, by name.
    splits: Mapping[str, int] = field(default_factory=dict)
    inputs: Sequence[str] = ()  # The record files that are read.


def define_paths(values: flags.FlagValues, **help_by_name: str) -> None:
    """Defines flags that take paths or globs, and may be repeated."""
    for name, text in help_by_name.items():
        flags.DEFINE_multi_string(name, None, text, flag_values=values)


def define_exif(values: flags.FlagValues, *, default: str) -> None:
    meaning = f"How images with an EXIF rotation were shown for labelling. Default: {default}."
    flags.DEFINE_enum("exif", None, ["upright", "stored"], meaning, flag_values=values)


def partners(values: flags.FlagValues, name: str, images: Sequence[str]) -> list[str]:
    """The files of the flag of that name, one for each of the files of --images."""
    given = getattr(values, name)
    return input_files.pair(
        images,
        input_files.find(given, flag=f"--{name}"),
        listed=input_files.is_listed([*values.images, *given]),
        flags=("--images", f"--{name}"),
    )


def beside(output: Path, ending: str) -> Path:
    """The name of a file that goes with the records: a.config for a.tfrecord."""
    return output.with_name(re.sub(r"\.(tf)?records?(\.gz)?$", "", output.name) + ending)


def of_split(output: Path, split: str) -> Path:
    """a_val.tfrecord for a.tfrecord."""
    return beside(output, f"_{split}{output.name.removeprefix(beside(output, '').name)}")


def quoted(text: str) -> str:
    """A text-proto string. Letters of any script stay readable; other odd bytes are escaped."""

    def escaped(character: str) -> str:
        if character in '"\\':
            return f"\\{character}"
        if character.isalnum() or " " <= character <= "~":
            return character
        return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))

    return f'"{"".join(map(escaped, text))}"'
