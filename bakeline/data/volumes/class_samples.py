"""A few voxels of each class of a label map, for crops to be centred on."""

import collections
from typing import Any

import numpy as np

from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box

_IN_ALL, _FEWEST, _MOST = 1 << 14, 16, 1 << 11  # samples of a volume, and of one class
_GOLDEN = (5**0.5 - 1) / 2


def sample(labels: Any, region: Box) -> dict[int, np.ndarray]:
    """{rising class: voxels [N, 3]} of a region of labels [X, Y, Z], with equal chances."""
    low, high = instances.corners(region)
    found = collections.defaultdict(list)
    for block in instances.blocks((high - low).tolist()):
        corners = instances.corners(block) + low
        values = labels[instances.box_of(*corners)]
        places = np.flatnonzero(flat := values.ravel())
        places = places[flat[places].argsort(kind="stable")]
        for own in filter(len, np.split(places, np.flatnonzero(np.diff(flat[places])) + 1)):
            chosen = own if len(own) <= _MOST else own[(_spread(_MOST) * len(own)).astype(int)]
            voxels = np.column_stack(np.unravel_index(chosen, values.shape)) + corners[0]
            found[int(flat[own[0]])].append((voxels, np.full(len(chosen), len(own) / len(chosen))))
    count, samples = min(max(_IN_ALL // max(len(found), 1), _FEWEST), _MOST), {}
    for label in sorted(found):
        voxels, shares = map(np.concatenate, zip(*found[label], strict=True))
        if len(voxels) > count:
            voxels = voxels[shares.cumsum().searchsorted(_spread(count) * shares.sum())]
        samples[label] = voxels
    return samples


def _spread(count: int) -> np.ndarray:
    """Fractions that cover 0 to 1 evenly, and keep step with no row's length."""
    return np.sort((np.arange(count) + 0.5) * _GOLDEN % 1)
