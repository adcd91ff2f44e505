"""From predicted vectors and a skeleton mask to instance labels, a block at a time."""

import os
from typing import Any

import numpy as np
import scipy  # which loads each submodule on first use
from tqdm import tqdm

from bakeline.data.volumes import outputs, scratch
from bakeline.data.volumes.stitching import on_host
from bakeline.errors import DataError
from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box


def to_instances(
    offsets: Any,
    skeleton_mask: Any,
    foreground: Any = None,
    *,
    threshold: float = 0.5,
    min_voxels: int = 1,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> np.ndarray:
    """Gives each voxel the label of the connected piece of the skeleton mask that it points at.

    Each input is an array of any library, or the result of `open_volume`, or some of its channels.

    Args:
        offsets: [X, Y, Z, 3], in voxels, like `skeleton_offsets`.
        skeleton_mask: [X, Y, Z] or [X, Y, Z, 1]. Pieces are 26-connected.
        foreground: likewise. Voxels outside it are background. Without it, those that point at no
            piece are.
        threshold: above which both masks count.
        min_voxels: smaller instances become background.
        output: "a.zarr" or "a.h5:dataset", to which the labels are also written, as Z, Y, X.
        overwrite: whether that array may exist. An HDF5 file keeps its other datasets.

    Returns:
        uint32 [X, Y, Z], with ids from 1 in the order of their first voxels. Above 64 MiB it is
        mapped from a temporary file.
    """
    shape = tuple(offsets.shape[:3])
    masks = [skeleton_mask] if foreground is None else [skeleton_mask, foreground]
    if offsets.shape[3:] != (3,) or any(m.shape not in (shape, (*shape, 1)) for m in masks):
        raise DataError(
            f"offsets and the masks have the shapes {[a.shape for a in (offsets, *masks)]}, but "
            "must be [X, Y, Z, 3] and [X, Y, Z, 1]."
        )
    if output is not None:
        outputs.check(output, overwrite)
    pieces, joined = _pieces(skeleton_mask, shape, threshold)
    labels, sizes = scratch.zeros(shape, np.uint32), np.zeros(len(joined), np.int64)
    firsts = np.full(len(joined), np.iinfo(np.int64).max)
    for block in _blocks(shape, "Following"):
        voxels = np.ogrid[block]
        steps = np.moveaxis(_finite(offsets, block, "offsets"), 3, 0)
        ends = zip(voxels, steps, shape, strict=True)
        found = joined[
            pieces[tuple(np.floor(v + s + 0.5).clip(0, n - 1).astype(int) for v, s, n in ends)]
        ]
        if foreground is not None:
            found *= _above(foreground, block, threshold)
        ids, places, counts = np.unique(found, return_index=True, return_counts=True)
        own = np.add(np.unravel_index(places, found.shape), instances.corners(block)[0][:, None])
        firsts[ids] = np.minimum(firsts[ids], np.ravel_multi_index(tuple(own), shape))
        labels[block] = found
        sizes[ids] += counts

    kept = np.flatnonzero(sizes[1:] >= max(min_voxels, 1)) + 1
    final = np.zeros(len(joined), np.uint32)
    final[kept[firsts[kept].argsort()]] = np.arange(1, len(kept) + 1)
    for block in _blocks(shape, "Numbering"):
        labels[block] = final[labels[block]]
    if output is not None:
        voxel_size = getattr(offsets, "voxel_size", None)
        with outputs.created(output, shape, np.uint32, voxel_size, overwrite=overwrite) as array:
            for block in _blocks(shape, "Writing"):
                array[block[::-1]] = np.ascontiguousarray(labels[block].T)
    return labels


def _pieces(mask: Any, shape: tuple[int, ...], threshold: float) -> tuple[np.ndarray, np.ndarray]:
    """Labels each block's pieces. Also returns, for each label, one that all who touch it share."""
    pieces, count, touching = scratch.zeros(shape, np.uint32), 0, [np.zeros((2, 0), np.int64)]
    for block in _blocks(shape, "Labelling"):
        wide, inner = instances.grown(block, 1, shape)
        found, new = scipy.ndimage.label(
            _above(mask, wide, threshold), np.ones((3, 3, 3)), np.uint32
        )
        found[found > 0] += np.uint32(count)
        earlier = pieces[wide]
        touching.append(np.unique([earlier[earlier > 0], found[earlier > 0]], axis=1))
        pieces[block], count = found[inner], count + new
    pairs = np.concatenate(touching, axis=1)
    graph = scipy.sparse.coo_matrix((np.ones(pairs.shape[1], bool), tuple(pairs)), (count + 1,) * 2)
    _, groups = scipy.sparse.csgraph.connected_components(graph, directed=False)
    return pieces, groups.astype(np.uint32)


def _blocks(shape: tuple[int, ...], title: str) -> Any:
    return tqdm(instances.blocks(shape, instances.BLOCK), title, leave=False, disable=None, delay=1)


def _finite(array: Any, block: Box, name: str) -> np.ndarray:
    values = on_host(array[block])
    if not np.isfinite(values).all():
        raise DataError(f"There are NaN or infinite values in {name}. Has the model diverged?")
    return values


def _above(mask: Any, block: Box, threshold: float) -> np.ndarray:
    values = _finite(mask, block, "a mask")
    return values.reshape(values.shape[:3]) > threshold
