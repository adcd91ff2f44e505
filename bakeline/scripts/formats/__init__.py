"""The formats of `bakeline convert`, one module each.

A format has define_flags(values) and prepare(values) -> Conversion. It imports its libraries
inside prepare, so that --help answers at once.
"""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Conversion:
    """Checked input, ready to write."""

    records: Iterable[bytes]  # Lazy: made one by one while writing.
    count: int
    config: str  # The starter config's fields, less the input path.
    block: str = ""  # Those that go beside the input path, each with a space before it.
