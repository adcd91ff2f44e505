"""Moves thinned skeletons apart, so that each instance's is one piece that touches no other.

Decoding takes a connected piece of skeleton for an instance. Where thin instances touch, their
skeletons do too, and cutting those voxels out would split the instance. So a skeleton takes a
detour through its own instance, and is cut only where neither of the two can.

A fragment within 32 voxels of its instance's largest piece loses its points, so that its voxels
point at that piece.
"""

import itertools
from typing import Any

import numpy as np
import scipy  # which loads each submodule on first use

from bakeline.kernels.volumes import instances
from bakeline.kernels.volumes.instances import Box, box_of, corners

_TOUCHING = np.ones((3, 3, 3), bool)
_NEIGHBOURS = np.argwhere(_TOUCHING) - 1
_DETOUR = 5  # voxels by which a skeleton may leave its way
_REACH = 32  # voxels; a fragment that lies this near a larger one needs no points of its own


def separated(labels: Any, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Takes voxels [P, 3] of labels [X, Y, Z]. Returns float32 [N, 3], and their rising ids.

    Every instance keeps a point. It holds one block of the labels at a time.
    """
    size, none = np.array(instances.BLOCK), np.zeros((0, 3), int)
    held: dict[tuple[int, ...], np.ndarray] = {}  # the points of each block

    def put(voxels: np.ndarray) -> None:
        places = voxels // size
        for rows in instances.groups(places):
            place = tuple(places[rows[0]].tolist())
            held[place] = np.concatenate([held.get(place, none), voxels[rows]])

    put(points.astype(int))
    for place in sorted(held):
        block = box_of(place * size, (place + np.ones(3, int)) * size)
        box, inner = instances.grown(block, _DETOUR + 2, labels.shape)
        low, high = corners(box)
        near = np.concatenate([held.pop(tuple(p), none) for p in place + _NEIGHBOURS])
        inside = ((low <= near) & (near < high)).all(axis=1)
        ids = np.pad(labels[box], 1)
        drawn = np.zeros(ids.shape, bool)
        drawn[tuple((near[inside] - low + 1).T)] = True
        _separate(ids, drawn, corners(inner) + 1)
        put(np.concatenate([near[~inside], np.argwhere(drawn) + low - 1]))
    voxels = np.concatenate([none, *held.values()])
    owners = instances.values_at(labels, voxels)
    kept = [_without_fragments(voxels[rows], rows) for rows in instances.groups(owners[:, None])]
    rows = np.concatenate([np.zeros(0, int), *kept])
    return voxels[rows].astype(np.float32), owners[rows]


def _separate(ids: np.ndarray, drawn: np.ndarray, ends: np.ndarray) -> None:
    """Changes drawn, until none of its voxels between the two ends touches another instance's."""
    for may_cut in (False, False, True):
        voxels = np.argwhere(drawn)
        voxels = voxels[((ends[0] <= voxels) & (voxels < ends[1])).all(axis=1)]
        around = tuple((voxels[:, None] + _NEIGHBOURS).T)
        voxels = voxels[(drawn[around] & (ids[around] != ids[tuple(voxels.T)])).any(axis=0)]
        owners = ids[tuple(voxels.T)]
        for rows in instances.groups(np.column_stack([_pieces(voxels), owners.astype(np.int64)])):
            own = voxels[rows]
            window, _ = instances.grown(box_of(own.min(0), own.max(0) + 1), _DETOUR + 1, ids.shape)
            is_own = ids[window] == owners[rows[0]]
            _make_way(is_own, drawn[window], own - corners(window)[0], may_cut)


def _make_way(is_own: np.ndarray, drawn: np.ndarray, voxels: np.ndarray, may_cut: bool) -> None:
    """Takes out those of one instance's voxels that touch another's, and joins the loose ends."""
    from skimage.graph import MCP_Geometric  # slow to import

    is_free = is_own & ~scipy.ndimage.maximum_filter(drawn & ~is_own, 3, mode="constant")
    cut = np.zeros_like(drawn)
    cut[tuple(voxels.T)] = True
    if not (cut := cut & drawn & ~is_free).any():
        return
    rest = drawn & is_own & ~cut
    inner: Box = (slice(1, -1),) * 3  # whose neighbours are all known
    costs = np.full(drawn.shape, np.inf)
    costs[inner] = np.where(is_free, 1, np.inf)[inner]
    costs[rest] = 0.01
    ends = np.argwhere(rest & scipy.ndimage.maximum_filter(cut, 3, mode="constant"))
    if not len(ends):  # All of this piece is in the way.
        if not len(free := np.argwhere(costs == 1)):
            return
        ends = free[[((free - voxels.mean(axis=0)) ** 2).sum(axis=1).argmin()]]
    ways, search = list[Any](), MCP_Geometric(costs)
    while len(ends):
        is_reached = np.isfinite(search.find_costs(ends[:1], ends)[0][tuple(ends.T)])
        if not (may_cut or is_reached.all()):
            return
        ways += itertools.chain.from_iterable(map(search.traceback, ends[is_reached]))
        ends = ends[~is_reached]
    drawn[cut], drawn[tuple(np.transpose(ways))] = False, True


def _pieces(voxels: np.ndarray) -> np.ndarray:
    """The number of each voxel's 26-connected piece."""
    pairs = instances.kd_tree(voxels).query_pairs(1, np.inf, output_type="ndarray")
    links = scipy.sparse.coo_matrix((np.ones(len(pairs)), tuple(pairs.T)), (len(voxels),) * 2)
    return scipy.sparse.csgraph.connected_components(links, directed=False)[1]


def _without_fragments(voxels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The rows to keep of one instance's. Its voxels then point past a gap, at the larger piece."""
    kept, *others = sorted(instances.groups(_pieces(voxels)[:, None]), key=len, reverse=True)
    tree = instances.kd_tree(voxels[kept])
    far = [other for other in others if tree.query(voxels[other])[0].max() > _REACH]
    kept = np.concatenate([kept, *far])
    return rows[kept[np.lexsort(voxels[kept].T[::-1])]]
