"""Random numbers as hashes of an example's origin, a step's index and a slot.

They do not depend on threads, batch size, device or other steps. A saved position must give the
same examples in every release, so any change here needs a new VERSION.
"""

import math
from typing import Any

import numpy as np

from bakeline.kernels.runtime.threads import cpu_kernel, cpu_quick
from bakeline.kernels.volumes.tones import split_mix

VERSION = 1

_READY = 6  # slots that are computed for a whole batch at once; few steps draw more


class Draws:
    """One step's draws for one example, with the methods of a NumPy Generator that steps use."""

    __slots__ = ("_key", "_ready", "_slot")

    def __init__(self, key: int, ready: list[float]) -> None:
        self._key, self._ready, self._slot = key, ready, 0

    def random(self) -> float:
        """From [0, 1)."""
        self._slot = slot = self._slot + 1
        if slot <= _READY:
            return self._ready[slot - 1]
        return float(_fractions(self._key, slot - 1, 1)[0])

    def uniform(self, low: float, high: float, size: tuple[int, ...] | None = None) -> Any:
        if size is None:
            return low + (high - low) * self.random()
        fractions = _fractions(self._key, self._slot, math.prod(size))
        self._slot += len(fractions)
        return low + (high - low) * fractions.reshape(size)

    def integers(self, stop: int) -> int:
        """From 0 to stop - 1. It has 53 random bits."""
        return int(self.random() * 2**53) * stop >> 53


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


def for_step(origins: np.ndarray, index: int) -> list[Draws]:
    """Takes int64 [B, 4] origins, and the step's index in the config."""
    keys, ready = _first_draws(origins, index)
    return list(map(Draws, keys.tolist(), ready.tolist()))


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
def _fractions(key: int, first_slot: int, count: int) -> np.ndarray:
    fractions = np.empty(count)
    for i in range(count):
        fractions[i] = fraction(key, first_slot + i)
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
