import os
import subprocess
import sys

import numpy as np
import pytest

from bakeline.kernels.runtime import threads
from bakeline.kernels.skeletons import tree
from bakeline.kernels.volumes import reorder

WITHOUT_A_GPU = """
import sys
from bakeline.errors import DeviceError
from bakeline.kernels import skeleton_to_mask
from bakeline.kernels.runtime import devices

assert not {"cupy", "tensorflow"} & set(sys.modules)
assert devices.gpu_count() == 0
try:
    skeleton_to_mask({}, (1, 1, 1), "cuda")
except DeviceError as error:
    print(error)
"""


def test_imports_without_a_gpu_and_says_how_to_get_one():
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_A_GPU], env=environment)
    assert b"cuda12" in output and b"cuda13" in output


@pytest.mark.parametrize("count", [0, 1, 7, 1000])
def test_split_covers_each_index_once(count):
    seen = []
    threads.split(lambda start, stop: seen.extend(range(start, stop)), count, elements=10**9)
    assert sorted(seen) == list(range(count))


def test_split_passes_errors_on():
    with pytest.raises(ZeroDivisionError):
        threads.split(lambda start, stop: 1 / (stop - 100), 100, elements=10**9)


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


def test_kernels_compile_where_no_cache_can_be_written():
    namespace = {}
    exec("def twice(x): return 2 * x", namespace)  # Numba has no place to cache such a function.
    assert threads.cpu_kernel(namespace["twice"])(21) == 42


@pytest.mark.parametrize("shape", [(14, 19, 35), (5, 4, 3, 1), (5, 4, 3, 2), (0, 2, 2), (1, 1, 1)])
@pytest.mark.parametrize("order", "CF")
def test_a_contiguous_copy_has_the_same_values(shape, order):
    volume = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape, order=order)
    for given in (volume, volume[:, 1:], volume.astype(">u2")):
        copy = reorder.contiguous(given)
        assert copy.flags.c_contiguous and copy.dtype == np.uint16 and np.array_equal(copy, given)
