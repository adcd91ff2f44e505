"""Random numbers as hashes of an example's origin, a step's index and a slot.

They do not depend on threads, batch size, device or other steps. A saved position must give the
same examples in every release, so any change here needs a new VERSION.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bakeline.data.core.random_source import Random
from bakeline.kernels.runtime.threads import cpu_kernel, cpu_quick
from bakeline.kernels.volumes.tones import split_mix

VERSION = 1

_READY = 6  # slots that are computed for a whole batch at once; few steps draw more


class Draws(Random):
    """A kernel step's draws. Each example takes its own next slots."""

    def __init__(self, origins: np.ndarray, index: int) -> None:
        """Takes int64 [B, 4] origins, and the step's index in the config."""
        self._keys, self._slots = _first_draws(origins, index)[0], np.zeros(len(origins), np.int64)
        self.active = self._slots == 0

    def fractions(self, count: int) -> np.ndarray:
        return _next_fractions(self._keys, self._slots, self.active, count)

    def integers(self, stops: ArrayLike) -> np.ndarray:
        """bits * stop >> 53, in two halves that fit into 64 bits."""
        stops = np.asarray(stops, np.int64)
        bits = self._bits(stops.shape[-1])
        return (bits >> 26) * stops + ((bits & (1 << 26) - 1) * stops >> 26) >> 27

    def seeds(self) -> np.ndarray:
        return self._bits(1)[:, 0] << 10

    def _bits(self, count: int) -> np.ndarray:
        return (self.fractions(count) * 2**53).astype(np.int64) & (1 << 53) - 1


class BatchDraws:
    """One step's draws for all examples of a batch. Each call takes the next slot."""

    def __init__(self, origins: np.ndarray, index: int) -> None:
        (self.keys, self._ready), self._slot = _first_draws(origins, index), 0

    def random(self) -> np.ndarray:
        """float64 [B], from [0, 1)."""
        self._slot = slot = self._slot + 1
        return self._ready[:, slot - 1] if slot <= _READY else _column(self.keys, slot - 1)

    def uniform(self, low: float, high: float) -> np.ndarray:
        return (low + (high - low) * self.random()).astype(np.float32)

    def pair(self, low: Any, high: Any) -> np.ndarray:
        """int [B, 2], each from its own [low, high). Where that is empty, it gives low."""
        fractions = np.column_stack([self.random(), self.random()])
        return low + (fractions * np.maximum(high - low, 1)).astype(np.int64)

    def table(self, width: int) -> np.ndarray:
        """float64 [B, width], from one slot. No column depends on the width."""
        return _rows((self.random() * 2**53).astype(np.int64), width)

    def index(self, count: int) -> np.ndarray:
        return (self.random() * count).astype(np.int64)

    def branch(self, number: int) -> "BatchDraws":
        """Independent draws for a part of the step. It takes no slot."""
        return BatchDraws(self.keys.reshape(-1, 1), number)


@cpu_quick
def _first_draws(origins: np.ndarray, index: int) -> tuple[np.ndarray, np.ndarray]:
    keys, ready = np.empty(len(origins), np.int64), np.empty((len(origins), _READY))
    for i in range(len(origins)):
        key = np.uint64(0)
        for word in origins[i]:
            key = split_mix(key ^ np.uint64(word), 1)
        keys[i] = split_mix(key ^ np.uint64(index), 1)
        for slot in range(_READY):
            ready[i, slot] = fraction(keys[i], slot)
    return keys, ready


@cpu_quick
def _next_fractions(
    keys: np.ndarray, slots: np.ndarray, active: np.ndarray, count: int
) -> np.ndarray:
    fractions = np.empty((len(keys), count))
    for i in range(len(keys)):
        for j in range(count):
            fractions[i, j] = fraction(keys[i], slots[i] + j) if active[i] else 1.0
        slots[i] += count * active[i]
    return fractions


@cpu_quick
def _rows(keys: np.ndarray, width: int) -> np.ndarray:
    rows = np.empty((len(keys), width))
    for i in range(len(keys)):
        for slot in range(width):
            rows[i, slot] = fraction(keys[i], slot)
    return rows


@cpu_quick
def _column(keys: np.ndarray, slot: int) -> np.ndarray:
    return np.array([fraction(key, slot) for key in keys])


@cpu_kernel
def fraction(key: int, slot: int) -> float:
    """The draw in one slot, for compiled code that has one of BatchDraws.keys."""
    return (split_mix(np.uint64(key), slot + 1) >> np.uint64(11)) * 2.0**-53
