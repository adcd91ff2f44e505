"""Finds settings that are in other units than the values they meet. No pixel is looked at.

Each check takes the range of the image, and finds nothing where that is unknown.
"""

import math
from collections.abc import Iterator, Sequence

from bakeline.data.core import keys
from bakeline.data.core.specs import Specs
from bakeline.data.core.value_ranges import Range


def white(image: Range | None, level: float, claim: str, cure: str = "") -> Iterator[str]:
    """For a step that needs values from 0 to that level, as its claim says."""
    if image and not image.fits(level):
        yield f"{claim}, but {image}. {cure or image.cure(level)}"


def color(image: Range | None, setting: str, values: Sequence[float]) -> Iterator[str]:
    if image and values and not image.suits(values):
        shown = ", ".join(f"{value:g}" for value in values)
        yield f"{setting} is [{shown}], but {image}. Use those units."


def wrong_amount(image: Range, setting: str, amount: float) -> str:
    return f"{setting} is {amount:g}, but {image}. Use those units."


def means(image: Range | None, name: str, values: Sequence[float]) -> Iterator[str]:
    """For a step that subtracts them."""
    if any(values) and image and image.centered:
        yield f"{name} subtracts means, but {image} already. Keep one."
    elif any(values):
        yield from color(image, f"What {name} subtracts", values)


def less_means(image: Range | None, name: str, values: Sequence[float]) -> Range | None:
    """The range after that step."""
    if not any(values):
        return image
    image, mean = image or Range(-math.inf, math.inf, name, loose=True), sum(values) / len(values)
    return Range(image.low - mean, image.high - mean, name, image.loose, True, image.has_16_bits)


def are_in_pixels(specs: Specs) -> bool:
    """Whether boxes and keypoints are no longer fractions of the image."""
    return any(specs[key].range for key in keys.of_kind(specs, *keys.COORDINATE_KINDS))


def fractions(specs: Specs, name: str) -> Iterator[str]:
    if are_in_pixels(specs):
        yield (
            f"{name} needs boxes and keypoints as fractions of the image, but "
            "scale_boxes_to_pixel_coordinates gives pixels. Put that step last, and only once."
        )


def lost(specs: Specs, key: str, what: str, by: str) -> Iterator[str]:
    """For a last step that leaves this key out."""
    if key in specs and specs[key].changed_by:
        yield (
            f"{specs[key].changed_by} would have no effect, since {by} does not give the {what} "
            "that it makes. Remove it."
        )
