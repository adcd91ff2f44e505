"""The batch engine's stream of records, as a function of the position in it.

A saved position must mean the same record in every release, so these functions must not change.
"""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bakeline.data.order import identities
from bakeline.kernels.runtime.threads import cpu_kernel, cpu_quick
from bakeline.kernels.volumes.tones import split_mix

ENDLESS = 2**42  # positions; times a source's weight, it still fits in int64

_WEIGHT_TOTAL = 2**20
_ROUNDS = 40  # two places move together through a round with probability 1/2


def whole_weights(shares: Sequence[float]) -> list[int]:
    return [max(1, round(share * _WEIGHT_TOTAL)) for share in shares]


@functools.lru_cache(16)
def seed_of_epoch(seed: int, epoch: int) -> int:
    """That of a loader's iteration. The first has the seed itself."""
    digest = hashlib.sha256(f"{seed} {epoch}".encode()).digest()
    return int.from_bytes(digest[:6], "little") if epoch else seed


@dataclass(frozen=True)
class Mixture:
    """Sources take turns in exact proportion, and each goes through one permutation an epoch.

    A source that has given all its epochs loses its turns.
    """

    sizes: tuple[int, ...]  # each source's number of records
    weights: tuple[int, ...]
    epochs: int | None
    shuffle: bool
    keep_one_in: int = 1
    unit = 1  # positions that go to one worker together

    @property
    def length(self) -> int | None:
        return self.epochs and -(-sum(self.sizes) * self.epochs // self.keep_one_in)

    def records(self, positions: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The epoch of each position, and its record, counted over all sources."""
        return _records(positions * self.keep_one_in, *self._tables, seed, self.shuffle)

    @functools.cached_property
    def _tables(self) -> tuple[np.ndarray, ...]:
        sizes = np.array(self.sizes, np.int64)
        lengths = sizes * self.epochs if self.epochs else np.full_like(sizes, ENDLESS)
        return sizes, np.array(self.weights, np.int64), lengths


@dataclass(frozen=True)
class Quotas:
    """Each epoch is one permutation of so many items of each source, which are its first records.

    A source's items go through its records in passes, and each pass counts as one of its epochs.
    """

    sizes: tuple[int, ...]
    counts: tuple[int, ...]
    passes: tuple[int, ...]  # the most in an epoch
    epochs: int | None
    shuffle: bool
    unit = 1

    @property
    def length(self) -> int | None:
        return self.epochs and sum(self.counts) * self.epochs

    def records(self, positions: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        epochs, items = Mixture((sum(self.counts),), (1,), None, self.shuffle).records(
            positions, seed
        )
        firsts = np.cumsum([0, *self.counts])
        sources = firsts.searchsorted(items, "right") - 1
        passes, places = np.divmod(items - firsts[sources], np.take(self.sizes, sources))
        records = np.cumsum([0, *self.sizes])[sources] + places
        return epochs * np.take(self.passes, sources) + passes, records


class IdentityBatches:
    """P identities with K records each, batch after batch."""

    def __init__(
        self, labels: np.ndarray, p: int, k: int, epochs: int | None, workers: int
    ) -> None:
        self._labels, self._p, self._k, self.unit = labels, p, k, p * k
        batches = len(np.unique(labels)) // p
        self._epoch_length = batches * self.unit
        self.length = epochs and batches * epochs // workers * workers * self.unit
        self._epoch = functools.lru_cache(2)(self._draw)

    def records(self, positions: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        epochs, places = np.divmod(positions, self._epoch_length)
        pairs = zip(epochs.tolist(), places.tolist(), strict=True)
        return epochs, np.array([self._epoch(seed, epoch)[at] for epoch, at in pairs], np.int64)

    def seeds(self, positions: np.ndarray, order_seed: int, seed: int) -> np.ndarray:
        """Of each position's draws."""
        groups = (positions - positions % self._k)[:, None] + np.arange(self._k)
        numbers = identities.repeat_numbers(self.records(groups.ravel(), order_seed)[1], self._k)
        own = numbers.reshape(groups.shape)[np.arange(len(groups)), positions % self._k]
        return identities.seeds_of_repeats(seed, own)

    def _draw(self, seed: int, epoch: int) -> np.ndarray:
        rng = np.random.default_rng([seed % 2**64, epoch])
        return np.concatenate(identities.pk_epoch(self._labels, self._p, self._k, rng))


@cpu_kernel
def _records(
    items: np.ndarray,
    sizes: np.ndarray,
    weights: np.ndarray,
    lengths: np.ndarray,
    seed: int,
    shuffle: bool,
) -> tuple[np.ndarray, np.ndarray]:
    epochs, records = np.empty_like(items), np.empty_like(items)
    before, after = np.empty_like(sizes), np.empty_like(sizes)
    for i in range(len(items)):
        low = high = items[i]  # Finds the item's turn, which is its number until a source ends.
        if _count_items(low + 1, weights, lengths, after) <= items[i]:
            high = ENDLESS
        while low < high:
            middle = (low + high) // 2
            if _count_items(middle + 1, weights, lengths, after) > items[i]:
                high = middle
            else:
                low = middle + 1
        _count_items(low, weights, lengths, before)
        _count_items(low + 1, weights, lengths, after)
        source = first = 0
        while source < len(sizes) - 1 and after[source] == before[source]:
            first, source = first + sizes[source], source + 1
        epochs[i], place = divmod(before[source], sizes[source])
        key = split_mix(split_mix(np.uint64(seed), source + 1), epochs[i] + 1)
        records[i] = first + (_permute(place, sizes[source], key) if shuffle else place)
    return epochs, records


@cpu_quick
def _count_items(turns: int, weights: np.ndarray, lengths: np.ndarray, counts: np.ndarray) -> int:
    """Writes how many items each source gives in the first turns, and returns their sum."""
    rest, total = weights.sum(), 0
    for source in range(len(weights)):
        own = turns * weights[source] // rest
        counts[source] = min(own, lengths[source])
        turns, rest, total = turns - own, rest - weights[source], total + counts[source]
    return total


@cpu_quick
def _permute(place: int, size: int, key: np.uint64) -> int:
    """The swap-or-not shuffle (Hoang, Morris and Rogaway, 2012), exact for every size."""
    for number in range(_ROUNDS):
        round_key = split_mix(key, number + 1)
        partner = (np.int64(round_key % np.uint64(size)) - place) % size
        if split_mix(round_key, np.maximum(place, partner) + 1) >> np.uint64(63):
            place = partner  # type: ignore[assignment]
    return place
