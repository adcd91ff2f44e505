"""The range of a key's values, from black to white. Steps use it to notice the wrong units."""

from collections.abc import Sequence
from dataclasses import dataclass

DECODING, KEEP_16_BITS = "decoding", "keep_16_bits"  # the sources of a stored image's range
OTHER_UNITS = 100  # a range this many times wider than another is in other units


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    source: str  # the step or the setting that gave it
    loose: bool = False  # the data may fill only a small part of it, as 12 bits do of 16
    centered: bool = False  # its mean has been subtracted
    has_16_bits: bool = False  # as keep_16_bits asks, until they are normalised

    @property
    def width(self) -> float:
        return self.high - self.low

    def fits(self, white: float) -> bool:
        """Whether most of it lies from 0 to white, and takes a fair part of that."""
        inside = min(self.high, white) - max(self.low, 0)
        return not self.centered and inside >= max(0.8 * self.width, white / 8)

    def suits(self, color: Sequence[float]) -> bool:
        """Whether a colour lies in the range, and is no fraction where the range counts levels."""
        slack = 0.1 * self.width
        is_fraction = max(color) <= 1 and any(0 < value < 1 for value in color)
        return all(
            value == 0 or self.low - slack <= value <= self.high + slack for value in color
        ) and not (is_fraction and self.width > OTHER_UNITS and not self.centered)

    def __str__(self) -> str:
        span = f"from {self.low:.5g} to {self.high:.5g}"
        return f"{self.source} gives values {'around 0' if self.centered else span}"

    def cure(self, white: float) -> str:
        """For a step that needs values from 0 to white."""
        if self.source not in (DECODING, KEEP_16_BITS):
            return f"Put it before {self.source}."
        fields = f"original_maxval: {self.high:g} target_maxval: {white:g}"
        return f"Put this before it: step {{ normalize_image {{ {fields} }} }}"
