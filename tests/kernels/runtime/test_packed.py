"""Stacking tables of addresses, against np.pad."""

import numpy as np
import pytest

from bakeline.kernels.runtime import packed, streams


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64])
@pytest.mark.parametrize("most", [(9,), (9, 700), (40, 9, 1), (5, 6, 7), (3, 20_000, 1)])
def test_stacks_are_padded_and_aligned(device, dtype, most):
    rng, executor = np.random.default_rng(0), streams.Cpu() if device == "cpu" else streams.gpu(0)
    shapes = rng.integers(1, np.add(most, 1), (7, len(most)))
    arrays = [rng.integers(100, size=shape).astype(dtype) for shape in shapes]

    def job(stream):
        stacks = packed.stacked(packed.pack(arrays, stream), 3, stream, 101)
        return stacks.addresses - stacks.addresses[0], stream.download(list(stacks))

    starts, stacks = executor.run(job)
    assert not (starts % 256).any() and list(map(len, stacks)) == [3, 3, 1]
    for i, array in enumerate(arrays):
        room = shapes[i // 3 * 3 :][:3].max(axis=0) - array.shape
        wanted = np.pad(array, [(0, after) for after in room], constant_values=101)
        np.testing.assert_array_equal(stacks[i // 3][i % 3], wanted, strict=True)
