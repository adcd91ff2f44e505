import numpy as np
import pytest
from scipy import ndimage

from bakeline import kernels
from bakeline.errors import DataError
from bakeline.kernels.skeletons import separating
from bakeline.kernels.skeletons.instance_mask import instance_mask
from bakeline.kernels.volumes import instances
from benchmarks import workloads
from tests import oracle

TOUCHING = np.ones((3, 3, 3))
LABELS = workloads.neurites((36, 30, 8), 16, slice_step=3)
SKELETONS = kernels.skeletonize(LABELS)
POINTS = np.concatenate(list(SKELETONS.values()))
IDS = np.repeat(list(SKELETONS), list(map(len, SKELETONS.values())))


@pytest.mark.parametrize(("radius", "flank", "margin"), [(0, 0, 0), (2, 1, 1), (3, 40, 0)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint64])
def test_the_mask_is_the_oracles_and_joins_no_instances(device, radius, flank, margin, dtype):
    holed = np.where(np.indices(LABELS.shape)[0] % 9, LABELS, 0)
    labels = np.array([LABELS, holed], dtype)
    points, ids = np.array([POINTS - margin] * 2), np.array([IDS, IDS * (IDS != 3)])
    options = {"radius": radius, "flank_radius": flank, "margin": margin}
    found = device.get(instance_mask(device.put(labels), points, ids, np.ones((2, 3)), **options))
    inner = (slice(margin, -margin or None),) * 3
    for mask, own, absent in zip(found, labels, (0, 3), strict=True):
        skeletons = {label: each for label, each in SKELETONS.items() if label != absent}
        np.testing.assert_array_equal(
            mask, oracle.instance_mask(own, skeletons, radius, flank)[inner]
        )
        pieces, count = ndimage.label(mask, TOUCHING)
        assert np.unique([pieces[mask > 0], LABELS[inner][mask > 0]], axis=1).shape[1] == count


def test_points_are_joined_across_their_spacing_and_bad_ones_are_refused(device):
    labels, ids = device.put(np.ones((1, 3, 3, 15), np.int32)), np.ones((1, 3), int)
    points, spacing = np.float32([[[1, 1, 2], [1, 1, 7], [1, 1, 12]]]), np.array([[1, 1, 5]])
    mask = device.get(instance_mask(labels, points, ids, spacing, radius=0, flank_radius=0))
    assert mask[0, 1, 1].all() and mask.sum() == 15
    assert not instance_mask(
        labels, points[:, :0], ids[:, :0], spacing, radius=1, flank_radius=1
    ).any()
    with pytest.raises(DataError, match="label 1"):
        instance_mask(labels, points * np.nan, ids, spacing, radius=0, flank_radius=0)


@pytest.mark.parametrize("block", [instances.BLOCK, (16, 16, 8)])
def test_separated_skeletons_are_one_piece_for_each_instance(monkeypatch, block):
    def pieces(points):
        drawn = np.zeros(LABELS.shape, bool)
        drawn[tuple(points.astype(int).T)] = True
        return ndimage.label(drawn, TOUCHING)[1]

    monkeypatch.setattr(instances, "BLOCK", block)
    points, ids = separating.separated(LABELS, POINTS)
    np.testing.assert_array_equal(LABELS[tuple(points.astype(int).T)], ids)
    assert pieces(POINTS) < pieces(points) == len(set(ids)) == len(SKELETONS)
    assert len(points) > 0.9 * len(POINTS)
