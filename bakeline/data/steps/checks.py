"""Checks of a step's settings. Each takes the step, and the names of its fields."""

import math
from typing import Any

from bakeline.errors import ConfigError

MOST_SIDE = 1 << 14
MOST_PIXELS = MOST_SIDE**2  # of an image that a step makes


def wrong(step: Any, field: str, cure: str) -> ConfigError:
    return ConfigError(f"{field} is {_shown(getattr(step, field))}; {cure}.")


def _shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_shown, value))}]"
    if isinstance(value, float):
        return f"{value:g}"  # a config's 0.1 arrives as 0.10000000149
    return "unset" if value is None else repr(value)


def within(step: Any, low: float, high: float, *fields: str) -> None:
    for field in fields:
        if not low <= getattr(step, field) <= high:
            raise wrong(step, field, f"give a number from {low} to {high}")


def fraction(step: Any, *fields: str) -> None:
    within(step, 0, 1, *fields)


def positive(step: Any, *fields: str) -> None:
    for field in fields:
        if not 0 < getattr(step, field) < math.inf:
            raise wrong(step, field, "give a number above 0")


def image_size(step: Any, height: str, width: str) -> None:
    positive(step, height, width)
    within_pixels(step, height, width)


def within_pixels(step: Any, height: str, width: str) -> None:
    if getattr(step, height) * getattr(step, width) > MOST_PIXELS:
        raise wrong(
            step, height, f"with {width}, that is above the limit of {MOST_PIXELS:,} pixels"
        )


def scale_range(step: Any, low: str, high: str) -> None:
    """Of factors by which an image's sides grow."""
    positive_range(step, low, high)
    within(step, 0, 1000, high)


def not_negative(step: Any, *fields: str) -> None:
    for field in fields:
        if not 0 <= getattr(step, field) < math.inf:
            raise wrong(step, field, "give 0 or more")


def ordered(step: Any, low: str, high: str) -> None:
    if not getattr(step, low) <= getattr(step, high):
        raise wrong(step, low, f"give no more than {high}, which is {_shown(getattr(step, high))}")


def positive_range(step: Any, low: str, high: str) -> None:
    positive(step, low, high)
    ordered(step, low, high)


def not_negative_range(step: Any, low: str, high: str) -> None:
    not_negative(step, low, high)
    ordered(step, low, high)


def one_of(step: Any, field: str, choices: Any) -> None:
    if getattr(step, field) not in choices:
        raise wrong(step, field, f"give one of {', '.join(map(str, choices))}")
