import numpy as np
import pytest

from bakeline.kernels.volumes import reorder


@pytest.mark.parametrize("shape", [(14, 19, 35), (5, 4, 3, 1), (5, 4, 3, 2), (0, 2, 2), (1, 1, 1)])
@pytest.mark.parametrize("order", "CF")
def test_a_contiguous_copy_has_the_same_values(shape, order):
    volume = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape, order=order)
    for given in (volume, volume[:, 1:], volume.astype(">u2")):
        copy = reorder.contiguous(given)
        assert copy.flags.c_contiguous and copy.dtype == np.uint16 and np.array_equal(copy, given)
