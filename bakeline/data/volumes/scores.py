"""How well instance labels match the truth."""

import collections
from typing import Any

import numpy as np

from bakeline.errors import DataError
from bakeline.kernels.volumes import instances


def f1_score(found: Any, truth: Any) -> float:
    """Of label volumes [X, Y, Z], whose instances match if their IoU is above 0.5.

    Each is an array or the result of `open_volume`. Two empty volumes score 1.
    """
    if found.shape[:3] != truth.shape[:3]:
        raise DataError(f"The labels have the shapes {found.shape} and {truth.shape}.")
    shared, sizes = collections.Counter[Any](), [collections.Counter[int]() for _ in range(2)]
    for block in instances.blocks(truth.shape[:3]):
        ours, theirs = (np.unique(np.ravel(a[block]), return_inverse=True) for a in (found, truth))
        pairs, counts = np.unique(ours[1] * len(theirs[0]) + theirs[1], return_counts=True)
        ids = ours[0][pairs // len(theirs[0])].tolist(), theirs[0][pairs % len(theirs[0])].tolist()
        for a, b, count in zip(*ids, counts.tolist(), strict=True):
            shared[a, b] += count
            sizes[0][a] += count
            sizes[1][b] += count
    matches = sum(3 * n > sizes[0][a] + sizes[1][b] for (a, b), n in shared.items() if a and b)
    total = sum(len(each.keys() - {0}) for each in sizes)
    return 2 * matches / total if total else 1.0
