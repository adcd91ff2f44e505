"""P x K batches: P identities, with K examples of each."""

from typing import Any

import numpy as np

from bakeline.errors import ConfigError

_SEED_STEP = 0x1E3779B97F4A7C15  # so that no repeat gets the seed of another run


def pk_epoch(
    labels: np.ndarray, p: int, k: int, rng: np.random.Generator, *, drop_last: bool = True
) -> list[np.ndarray]:
    """Returns one epoch's batches, as int64 indices into labels.

    Each identity comes once, in random order. Its k examples are adjacent, and drawn without
    replacement. If it has fewer than k, one permutation of them is cycled.

    Args:
        labels: each example's identity, [N].
        p: identities in a batch.
        k: examples of each identity.
        rng: the source of all draws.
        drop_last: whether to leave out a last batch of fewer than p identities.
    """
    if p < 1 or k < 1:
        raise ConfigError(f"P and K must be at least 1, but are {p} and {k}.")
    shuffled = rng.permutation(len(labels))
    grouped = shuffled[np.argsort(np.asarray(labels)[shuffled], kind="stable")]
    counts = np.unique(labels, return_counts=True)[1]
    starts = np.cumsum(counts) - counts
    chosen = rng.permutation(len(counts))
    picks = grouped[starts[chosen, None] + np.arange(k) % counts[chosen, None]]
    end = len(picks) - len(picks) % p if drop_last else len(picks)
    return [picks[first : first + p].ravel() for first in range(0, end, p)]


def repeat_numbers(records: np.ndarray, k: int) -> np.ndarray:
    """For each place of P x K batches, how often its record has come before in its group of k."""
    groups = records.reshape(-1, k)
    distinct = 1 + np.count_nonzero(np.diff(np.sort(groups, axis=1), axis=1), axis=1)
    return (np.arange(k) // distinct[:, None]).ravel()


def seeds_of_repeats(seed: Any, numbers: Any) -> Any:
    """A repeated record gets draws of its own. Takes int64 arrays or tensors."""
    return seed + numbers * _SEED_STEP
