import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import pack_skeletons, points_to_mask, skeleton_to_mask
from tests import oracle
from tests.kernels.cases import blocks, table


def test_a_case_worked_by_hand(device):
    point = device.put(np.array([[1.5, 0.5, 0.49999997]], np.float32))
    mask = device.get(skeleton_to_mask({5: point}, (4, 3, 3), radius=1, flank_radius=0))
    assert mask.dtype == np.float32
    assert mask.shape == (1, 4, 3, 3)
    disk, flank = [[1, 1, 0], [2, 0, 0], [2, 1, 0], [2, 2, 0], [3, 1, 0]], [[2, 1, 1]]
    assert np.argwhere(mask[0]).tolist() == sorted(disk + flank)


@given(
    shape=st.tuples(st.integers(1, 40), st.integers(1, 100), st.integers(1, 6)),
    radius=st.integers(0, 40),
    flank_radius=st.integers(0, 12),
    seed=st.integers(0, 1000),
)
def test_matches_the_oracle(device, shape, radius, flank_radius, seed):
    _, skeletons = blocks(shape, (1, 6), seed)
    skeletons[3] = np.float32([[-0.5, 2.5, -0.5], [1e9, -1e9, 0], [3, 1e9, 0]])
    expected = oracle.skeleton_to_mask(skeletons, shape, radius, flank_radius)[None]
    mask = skeleton_to_mask(skeletons, shape, device.name, radius, flank_radius)
    assert_array_equal(mask, expected)
    packed = pack_skeletons(skeletons, (1, 1, 3), device.name)
    mask = skeleton_to_mask(packed, shape, radius=radius, flank_radius=flank_radius)
    assert_array_equal(device.get(mask), expected)


def test_disks_cross_the_parts_that_threads_draw(device):
    shape = (64, 64, 70)
    _, skeletons = blocks(shape, (5000,))
    mask = points_to_mask(*table(skeletons), shape, radius=2, flank_radius=1, device=device.name)
    assert_array_equal(device.get(mask), oracle.skeleton_to_mask(skeletons, shape, 2, 1))


def test_a_batch_with_padding(device):
    shape = (20, 35, 4)
    points = np.float32([[[3, 4, 1], [np.nan] * 3], [[15, 30, 2], [0, 0, 0]]])
    masks = points_to_mask(points, np.array([[7, 0], [7, 0]]), shape, device=device.name)
    expected = [oracle.skeleton_to_mask({7: own[:1]}, shape) for own in points]
    assert_array_equal(device.get(masks), expected)


@pytest.mark.parametrize("skeletons", [{}, {-1: np.ones((1, 3))}, {4: np.empty((0, 3))}])
def test_no_skeletons_give_zeros(device, skeletons):
    for given_as in (skeletons, pack_skeletons(skeletons, (1, 1, 1), device.name)):
        mask = skeleton_to_mask(given_as, (3, 4, 5), device.name)
        assert mask.shape == (1, 3, 4, 5)
        assert not mask.any()


def test_a_nan_point_names_its_label(device):
    skeletons = {2: np.zeros((1, 3)), 6: np.array([[0, 0, np.nan]])}
    with pytest.raises(DataError, match="label 6"):
        skeleton_to_mask(skeletons, (3, 3, 3), device.name)
    with pytest.raises(DataError, match="label 6"):
        points_to_mask(*table(skeletons), (3, 3, 3), device=device.name)


@pytest.mark.parametrize(
    "option", [{"shape": (3, 3)}, {"shape": (3, -1, 3)}, {"radius": -1}, {"flank_radius": 1.5}]
)
def test_bad_options_are_named(option):
    with pytest.raises(ConfigError, match=f"{next(iter(option))} is"):
        skeleton_to_mask({}, **{"shape": (3, 3, 3), **option})
