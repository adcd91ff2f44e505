import numpy as np
import pytest
from numpy.testing import assert_array_equal

from bakeline.errors import DataError
from bakeline.kernels import index_skeleton_by_embed
from tests import oracle


def test_rounds_half_to_even_and_clamps(device):
    labels = np.arange(10, 14, dtype=np.int32).reshape(1, 1, 4, 1, 1)
    embed = np.zeros((1, 3, 6, 1, 1), np.float32)
    embed[0, 0, :, 0, 0] = [0.5, 1.5, 2.5, -7, 1e30, -np.inf]
    found = index_skeleton_by_embed(device.put(labels), device.put(embed))
    assert device.get(found).ravel().tolist() == [10, 12, 12, 10, 13, 10]


@pytest.mark.parametrize(
    ("label_type", "real_type"), [(np.int32, np.float16), (np.uint64, np.float64)]
)
def test_matches_the_oracle(device, label_type, real_type):
    rng = np.random.default_rng(0)
    labels = rng.integers(0, np.iinfo(label_type).max, (2, 1, 5, 7, 3), label_type)
    embed = rng.uniform(-2, 9, (2, 3, 6, 4, 9)).astype(real_type)
    found = device.get(index_skeleton_by_embed(device.put(labels), device.put(embed)))
    assert found.dtype == label_type
    for b in range(2):
        assert_array_equal(found[b, 0], oracle.index_skeleton_by_embed(labels[b, 0], embed[b]))


def test_bad_input_is_explained(device):
    labels = device.put(np.ones((1, 1, 2, 2, 2), np.int32))
    embed = device.put(np.full((1, 3, 2, 2, 2), np.nan, np.float32))
    with pytest.raises(DataError, match="NaN"):
        index_skeleton_by_embed(labels, embed)
    with pytest.raises(DataError, match="has shape"):
        index_skeleton_by_embed(labels, embed[0])
