"""Small inputs for the kernel tests, and a brute-force bake that settles ties."""

import numpy as np


def blocks(shape=(13, 10, 7), counts=(1, 31, 33, 200), seed=0, whole=False):
    """Touching blocks of labels 1, 2, ..., with that many points each, in and around the volume."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, len(counts) + 1, [n // 3 + 1 for n in shape], dtype=np.int32)
    labels = coarse[np.ix_(*(np.arange(n) // 3 for n in shape))]
    skeletons = {}
    for label, count in enumerate(counts, 1):
        points = rng.uniform(-4, np.add(shape, 4), (count, 3))
        skeletons[label] = (points.round() if whole else points).astype(np.float32)
    return labels, skeletons


def table(skeletons):
    """The (points, ids) form of a dict."""
    ids = np.repeat(list(skeletons), [len(points) for points in skeletons.values()])
    return np.concatenate(list(skeletons.values())), ids


def first_nearest(labels, skeletons, anisotropy=(1, 1, 1)):
    """Measures every point from every voxel, in float32, and takes the first of the nearest."""
    baked = np.zeros((3, *labels.shape), np.float32)
    for voxel in np.argwhere(labels):
        points = skeletons[int(labels[tuple(voxel)])]
        x, y, z = ((voxel.astype(np.float32) - points) * np.float32(anisotropy)).T
        baked[(slice(None), *voxel)] = points[np.argmin(x * x + y * y + z * z)]
    return baked
