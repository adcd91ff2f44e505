"""The random numbers of a kernel step, for all examples of a call."""

import numpy as np
from numpy.typing import ArrayLike


class Random:
    """Of one example, from a NumPy Generator. The batch engine's is `order.draws.Draws`.

    Attributes:
        active: bool [B]. The other examples use up no draw. Their fractions are 1, which is below
            no probability, and their integers 0.
    """

    def __init__(self, generator: np.random.Generator) -> None:
        self._generator, self.active = generator, np.ones(1, bool)

    def fractions(self, count: int) -> np.ndarray:
        """float64 [B, count], from [0, 1)."""
        return self._generator.random((1, count)) if self.active[0] else np.ones((1, count))

    def integers(self, stops: ArrayLike) -> np.ndarray:
        """int64 [B, N], each below its one of stops, [N] or [B, N]. A stop is at most 2**36."""
        draw = self._generator.integers
        return np.array(
            [[draw(stop) if self.active[0] else 0 for stop in np.ravel(stops).tolist()]]
        )

    def seeds(self) -> np.ndarray:
        """int64 [B], from 0 up."""
        return np.array([self._generator.integers(2**63) if self.active[0] else 0])

    def random(self) -> np.ndarray:
        """float64 [B]."""
        return self.fractions(1)[:, 0]

    def uniform(self, low: float, high: float) -> np.ndarray:
        return low + (high - low) * self.fractions(1)[:, 0]

    def only(self, wanted: np.ndarray) -> "Random":
        """The same draws, in which only these of the active examples take part."""
        narrowed = object.__new__(type(self))
        vars(narrowed).update(vars(self), active=self.active & wanted)
        return narrowed

    def chance(self, probability: float) -> "Random":
        """Takes one draw, and keeps the examples for which it is below the probability."""
        return self.only(self.random() < probability)
