"""The formats of `bakeline convert`, one module each.

A format has define_flags(values) and prepare(values) -> Conversion. It imports its libraries
inside prepare, so that --help answers at once.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Conversion:
    """Checked input, ready to write."""

    records: Iterable[bytes]  # Lazy: made one by one while writing.
    count: int
    config: str  # The starter config's fields, less the input path.
    block: str = ""  # Those that go beside the input path, each with a space before it.
    companions: Mapping[Path, str] = field(default_factory=dict)  # More text files to write.


def beside(output: Path, ending: str) -> Path:
    """The name of a file that goes with the records: a.config for a.tfrecord."""
    return output.with_name(re.sub(r"\.(tf)?records?(\.gz)?$", "", output.name) + ending)


def quoted(text: str) -> str:
    """A text-proto string. Letters of any script stay readable; other odd bytes are escaped."""

    def escaped(character: str) -> str:
        if character in '"\\':
            return f"\\{character}"
        if character.isalnum() or " " <= character <= "~":
            return character
        return "".join(f"\\{byte:03o}" for byte in os.fsencode(character))

    return f'"{"".join(map(escaped, text))}"'
