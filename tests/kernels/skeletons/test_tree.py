import numpy as np
import pytest

from bakeline.kernels.skeletons import tree


@pytest.mark.parametrize("order", ["raster", "random"])
@pytest.mark.parametrize("side", [8, 32])
def test_leaves_are_tight_whatever_the_order_of_points(order, side):
    points = np.argwhere(np.ones((side, side, 4))).astype(np.float32) * 3
    if order == "random":
        points = np.random.default_rng(0).permutation(points)
    buffer = tree.pack(points, np.array([[1, 0, len(points)]]), (1.0, 1.0, 1.0), None)
    leaves = tree.sections(buffer)[3][: len(points) // tree.FAN_OUT]
    sides = [leaves[f"high_{axis}"] - leaves[f"low_{axis}"] for axis in "xyz"]
    assert np.max(sides) <= 9  # 32 points of this grid fit in 4 x 4 x 2, and no tighter.
