import numpy as np
import pytest
from numpy.testing import assert_allclose

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import average_baked_skeletons
from tests import oracle


@pytest.mark.parametrize("size", [1, 3, 5])
@pytest.mark.parametrize("shape", [(6, 7, 5), (4, 3, 1)])
def test_matches_the_oracle(device, shape, size):
    baked = np.asfortranarray(np.random.default_rng(0).integers(-3, 9, (2, 3, *shape)) / 2)
    means = device.get(average_baked_skeletons(device.put(baked), size))
    assert means.dtype == np.float32
    assert_allclose(means, [oracle.average_window(one, size) for one in baked], rtol=1e-6)


def test_bad_input_is_explained():
    with pytest.raises(ConfigError, match="must be odd"):
        average_baked_skeletons(np.zeros((1, 3, 2, 2, 2)), 4)
    with pytest.raises(DataError, match=r"baked\[None\]"):
        average_baked_skeletons(np.zeros((3, 2, 2, 2)))
