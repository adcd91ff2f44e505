"""What every form of `one_of` has in common. Each kind of step has a form of its own."""

import functools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Step
from bakeline.errors import ConfigError

_TRUE_IF_ANY = ("moves_pixels", "drops_boxes", "adds_boxes", "covers_pixels")


@dataclass(frozen=True)
class Choice(Step):
    """Draws one of its steps for each example. The number after the last stands for none."""

    step: tuple[Any, ...] = ()
    weights: tuple[float, ...] = ()
    probability: float = 1.0

    is_random = True

    def __post_init__(self) -> None:
        if not self.step:
            raise ConfigError("Give it a step, as in one_of { step { random_erasing {} } }.")
        weights = self.weights or (1,) * len(self.step)
        are_usable = any(weights) and all(0 <= weight < math.inf for weight in weights)
        if len(weights) != len(self.step) or not are_usable:
            raise ConfigError(
                f"weights is {list(weights)}; give one for each of the {len(self.step)} steps, "
                "none negative and not all 0."
            )
        if not 0 <= self.probability <= 1:
            raise ConfigError(f"probability is {self.probability:g}; give a number from 0 to 1.")
        facts = {fact: any(getattr(each, fact) for each in self.step) for fact in _TRUE_IF_ANY}
        facts["keeps_boxes"] = not any(each.may_drop_boxes for each in self.step)
        vars(self).update(facts)

    @classmethod
    def config_name(cls) -> str:
        return "one_of"

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """Of the steps' parts of [0, 1)."""
        sums = np.cumsum(self.weights or [1.0] * len(self.step))
        return sums / sums[-1] * self.probability

    def picks(self, fractions: Any) -> Any:
        return self.ends.searchsorted(fractions, "right")

    def outcomes(self, specs: Specs) -> list[Specs]:
        """The specs of each result that can be drawn."""
        return [*(each.specs(specs) for each in self.step), *[specs] * (self.probability < 1)]

    def problems(self, specs: Specs) -> Iterator[str]:
        return (problem for each in self.step for problem in each.problems(specs))


def leaves(steps: Iterable[Any]) -> Iterator[Any]:
    """The steps, with the alternatives of each Choice in its place."""
    return (leaf for each in steps for leaf in (each.step if isinstance(each, Choice) else [each]))


def common_shape(shapes: Iterable[tuple[int | None, ...]]) -> tuple[int | None, ...]:
    return tuple(s[0] if len(set(s)) == 1 else None for s in zip(*shapes, strict=True))
