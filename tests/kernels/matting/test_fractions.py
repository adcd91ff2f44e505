import numpy as np
import pytest

from bakeline.kernels.matting.fractions import to_fractions


def test_a_case_by_hand(device):
    fractions, ranges = to_fractions(device.put(np.float32([[-1, 1], [6, 4]])), 4)
    assert device.get(fractions).tolist() == [[0, 0.25], [1, 1]]
    assert ranges == [(-1, 1), (4, 6)]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "u2", "?"])
@pytest.mark.parametrize(("rows", "count"), [(1, 1), (300, 513), (3, 100_001)])
def test_it_equals_numpy(device, dtype, rows, count):
    values = np.random.default_rng(count).uniform(0, 300, (rows, 2 * count)).astype(dtype)
    fractions, ranges = to_fractions(device.put(values)[:, ::2], 255)
    values = values[:, ::2].astype(np.float32)
    wanted = (values * np.float32(1 / 255)).clip(0, 1)
    np.testing.assert_array_equal(device.get(fractions), wanted, strict=True)
    np.testing.assert_array_equal(np.float32(ranges).T, [values.min(1), values.max(1)])


@pytest.mark.parametrize("place", [0, 511, 512, 86 * 512, 100_000])
@pytest.mark.parametrize(
    ("value", "wanted"), [(np.nan, [np.nan] * 2), (np.inf, [1, np.inf]), (-3, [-3, 1])]
)
def test_one_odd_value_is_found_in_its_row_alone(device, place, value, wanted):
    values = np.ones((3, 100_001), np.float32)
    values[1, place] = value
    np.testing.assert_array_equal(to_fractions(device.put(values), 1)[1], [[1, 1], wanted, [1, 1]])
