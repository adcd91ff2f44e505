import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bakeline.errors import DataError
from bakeline.kernels import entropy, entropy_gradient, entropy_statistics, scaled_entropy_gradient
from bakeline.kernels.runtime import threads
from benchmarks.workloads import speckle
from tests import oracle

DTYPES = [np.complex64, np.float32, np.complex128, np.float64]


def images_of(dtype, *shape):
    images = speckle(*shape)
    images[:, ::3, 1::2] = 0
    return (images if np.dtype(dtype).kind == "c" else images.real).astype(dtype)


def run(device, function, *arrays):
    return device.get(function(*map(device.put, arrays)))


def assert_matches_the_oracle(device, images):
    entropies, gradient = run(device, entropy, images), run(device, entropy_gradient, images)
    assert (entropies.dtype, entropies.shape) == (np.float32, images.shape[:-2])
    assert_allclose(entropies, oracle.entropy(images), rtol=2e-7, atol=1e-6)
    total = np.abs(images.astype(np.complex128)).sum((-2, -1), keepdims=True)
    assert_allclose(gradient * total, oracle.entropy_gradient(images) * total, rtol=2e-6, atol=2e-6)
    assert not gradient[images == 0].any()
    return gradient


def test_cases_worked_by_hand(device):
    images = np.complex64([[[1, 1j], [-1, 0.6 + 0.8j]], [[0, 7], [0, 0]], [[0, 0], [0, 0]]])
    # CUDA's fast logarithm and reciprocal root are each good to 2.4e-7.
    assert_allclose(run(device, entropy, images), [np.log(4), 0, 0], atol=5e-7)
    assert_allclose(run(device, entropy_gradient, images), 0, atol=1e-7)
    assert_allclose(run(device, entropy_statistics, images)[:, 1], [4, 7, 0], rtol=3e-7)


@pytest.mark.parametrize("dtype", DTYPES)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 90), st.integers(1, 130)),
    scale=st.sampled_from([1, 1e-28, 1e-10, 1e20, 1e28]),
)
def test_matches_the_oracle(device, dtype, shape, scale):
    images = images_of(dtype, *shape) * scale
    assert assert_matches_the_oracle(device, images).dtype == dtype


@pytest.mark.parametrize(
    ("dtype", "scale"), [(np.complex64, 7e37), (np.complex128, 1e250), (np.float64, 1e-250)]
)
def test_extreme_magnitudes_change_nothing(device, dtype, scale):
    images = images_of(dtype, 2, 30, 30)
    assert_allclose(run(device, entropy, images * scale), oracle.entropy(images), rtol=3e-7)


def test_faint_pixels_beside_a_bright_one_keep_their_gradient(device):
    image = images_of(np.complex64, 1, 9, 9)[0] * 1e-20
    image[4, 4] = 1e20
    assert_matches_the_oracle(device, image)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, bool])
def test_other_dtypes_and_orders(device, dtype):
    image = np.asfortranarray(np.random.default_rng(0).integers(0, 9, (5, 7)).astype(dtype))
    assert assert_matches_the_oracle(device, image).dtype == np.float32


def test_stays_accurate_on_a_large_image(device):
    tile = speckle(1, 512, 512)[0]
    expected = oracle.entropy(tile) + np.log(256)
    assert_allclose(run(device, entropy, np.tile(tile, (16, 16))), expected, rtol=1e-7)


@pytest.mark.parametrize("dtype", [np.complex64, np.float32])
def test_an_image_gives_the_same_bits_in_any_company(device, dtype, monkeypatch):
    images = device.put(images_of(dtype, 3, 301, 333))  # Odd, so that images start unaligned.
    together = device.get(entropy_statistics(images))
    monkeypatch.setattr(threads.parallel, "cores", lambda: 1)
    for i in range(3):
        assert_array_equal(device.get(entropy_statistics(images[i])), together[i])
        assert_array_equal(device.get(entropy_statistics(images[i].copy())), together[i])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("rest", [0, 1])
def test_a_bad_pixel_spoils_only_its_own_image(device, dtype, value, rest):
    images = np.full((2, 3, 5), rest, dtype)
    images[0, 2, 4] = value
    assert_array_equal(np.isnan(run(device, entropy, images)), [True, False])
    gradient = run(device, entropy_gradient, images)
    assert_array_equal(np.isnan(gradient).any(axis=(1, 2)), [True, False])


@pytest.mark.parametrize("shape", [(0, 4, 4), (2, 0, 4)])
def test_empty_input(device, shape):
    images = np.zeros(shape, np.complex64)
    assert_array_equal(run(device, entropy, images), np.zeros(len(images)))
    assert run(device, entropy_gradient, images).shape == shape


def test_the_backward_pass_scales_each_image(device):
    images, upstream = images_of(np.complex64, 3, 20, 31), np.float32([2, 0, -0.5])
    statistics = run(device, entropy_statistics, images)
    assert (statistics.dtype, statistics.shape) == (np.float64, (3, 2))
    expected = run(device, entropy_gradient, images) * upstream[:, None, None]
    assert_array_equal(run(device, scaled_entropy_gradient, images, statistics, upstream), expected)


def test_bad_input_is_explained():
    with pytest.raises(DataError, match="channel axis"):
        entropy(np.ones((2, 4, 4, 1)))
    with pytest.raises(DataError, match=r"need \(2, 2\) and \(2,\)"):
        scaled_entropy_gradient(np.ones((2, 4, 4)), np.ones((2, 2)), np.ones(3))
