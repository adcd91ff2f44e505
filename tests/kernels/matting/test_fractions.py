import numpy as np
import pytest

from bakeline.kernels.matting.fractions import to_fractions


def test_a_case_by_hand(device):
    fractions, *extremes = to_fractions(device.put(np.float32([[-1, 1], [4, 6]])), 4)
    assert device.get(fractions).tolist() == [[0, 0.25], [1, 1]]
    assert extremes == [-1, 6]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i4", "u2", "?"])
@pytest.mark.parametrize("count", [0, 1, 513, 300_001])
def test_it_equals_numpy(device, dtype, count):
    values = np.random.default_rng(count).uniform(0, 300, 2 * count).astype(dtype)
    fractions, *extremes = to_fractions(device.put(values)[::2], 255)
    wanted = (values[::2].astype(np.float32) * np.float32(1 / 255)).clip(0, 1)
    np.testing.assert_array_equal(device.get(fractions), wanted, strict=True)
    if count:
        assert extremes == pytest.approx([float(values[::2].min()), float(values[::2].max())])


@pytest.mark.parametrize("place", [0, 1, 511, 512, 131_072, 300_000])
@pytest.mark.parametrize(
    ("value", "wanted"), [(np.nan, [np.nan] * 2), (np.inf, [1, np.inf]), (-3, [-3, 1])]
)
def test_one_odd_value_is_found_anywhere(device, place, value, wanted):
    values = np.ones(300_001, np.float32)
    values[place] = value
    np.testing.assert_array_equal(to_fractions(device.put(values), 1)[1:], wanted)
