from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import estimate_foreground
from benchmarks import workloads
from tests import oracle


def noise(*shape, seed=0):
    """Random colours, under an alpha with flat runs of 0 and 1, where the weights are tiny."""
    rng = np.random.default_rng(seed)
    return rng.random((*shape, 3), np.float32), (3 * rng.random(shape, np.float32) - 1).clip(0, 1)


def layers(device, image, alpha, *options):
    arrays = (device.put(image), device.put(alpha))
    both = estimate_foreground(*arrays, *options, return_background=True)
    return np.stack([device.get(layer) for layer in both])


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 2), (2, 1), (1, 1100), (1100, 1), (32, 32), (33, 33), (14, 30), (97, 259)]
)
def test_matches_the_oracle(device, shape):
    image, alpha = noise(*shape)
    result = layers(device, image, alpha)
    assert result.dtype == np.float32
    assert_allclose(result, oracle.estimate_foreground(image, alpha), atol=1e-4)


@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 150)),
    options=st.tuples(
        st.sampled_from([1e-7, 1e-5, 0.1, 50]),
        st.integers(1, 14),
        st.integers(1, 5),
        st.integers(0, 60),
    ),
    seed=st.integers(0, 1000),
)
def test_options_match_the_oracle(device, shape, options, seed):
    image, alpha = noise(*shape, seed=seed)
    expected = oracle.estimate_foreground(image, alpha, *options)
    assert_allclose(layers(device, image, alpha, *options), expected, atol=1e-4)


def test_a_smooth_matte_matches_the_oracle(device):
    image, alpha, _ = workloads.matte(200, 300)
    expected = oracle.estimate_foreground(image, alpha)
    assert_allclose(layers(device, image, alpha), expected, atol=1e-4)


def test_unmixes_red_from_blue(device):
    red, blue = np.array([0.9, 0.1, 0.1]), np.array([0.1, 0.2, 0.8])
    alpha = np.tile(np.linspace(-2, 3, 60).clip(0, 1), (40, 1))[..., None]
    front, back = layers(device, alpha * red + (1 - alpha) * blue, alpha)
    # The image says nothing of a colour where it is invisible.
    assert_allclose(alpha * front, alpha * red, atol=1 / 255)
    assert_allclose((1 - alpha) * back, (1 - alpha) * blue, atol=1 / 255)


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_batch_equals_its_images(device, count):
    images, alphas = noise(count, 50, 67)
    result = layers(device, images, alphas)
    assert result.shape == (2, *images.shape)
    for i in range(count):
        assert_array_equal(result[:, i], layers(device, images[i], alphas[i]))


def test_other_layouts_and_dtypes_mean_the_same(device):
    image, alpha = (np.uint8(255 * array) for array in noise(9, 13))
    floats = image / np.float32(255), alpha / np.float32(255)
    expected = layers(device, *floats)
    for arrays in [
        (image, alpha),
        (image * np.uint16(257), alpha[..., None]),
        (np.asfortranarray(floats[0], np.float64), np.dstack([alpha] * 3)),
    ]:
        assert_array_equal(layers(device, *arrays), expected)
    assert_array_equal(layers(device, image, alpha > 99), layers(device, image, 1.0 * (alpha > 99)))

    rgba = device.put(np.dstack(floats))
    assert_array_equal(device.get(estimate_foreground(rgba[..., :3], rgba[..., 3])), expected[0])


def test_threads_may_call_at_once(device):
    cases = [noise(40 + seed, 70, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: layers(device, *case), cases))
    for case, result in zip(cases, results, strict=True):
        assert_array_equal(result, layers(device, *case))


@pytest.mark.gpu
def test_host_arrays_give_the_same_answer_on_either_device():
    image, alpha = noise(300, 400)  # Large enough to be staged in pinned memory.
    image = image[::-1].astype(">f4")
    expected = estimate_foreground(image, alpha)
    kept = [estimate_foreground(image, alpha, device="cuda") for _ in range(6)]
    for result in kept:
        assert type(result) is np.ndarray
        assert_allclose(result, expected, rtol=0, atol=1e-30)  # CuPy flushes subnormals.
    assert not np.shares_memory(kept[0], kept[1])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("alpha", 255, "alpha holds 255.*Divide"),
        ("image", -1, "image holds -1"),
        ("image", np.nan, "image holds nan"),
        ("alpha", np.inf, "alpha holds inf"),
    ],
)
def test_one_value_out_of_range_is_reported(device, name, value, message):
    arrays = dict(zip(("image", "alpha"), noise(2, 35, 41), strict=True))
    arrays[name].flat[-1] = value
    with pytest.raises(DataError, match=message):
        layers(device, *arrays.values())


def test_a_small_overshoot_is_used_as_it_is(device):
    image, alpha = (1.2 * array - 0.1 for array in noise(8, 9))
    expected = oracle.estimate_foreground(image, alpha)
    assert_allclose(layers(device, image, alpha), expected, atol=1e-4)


def test_bad_input_is_explained():
    image, alpha = noise(4, 5)
    for arrays, message in [
        ((np.dstack([image, alpha]), alpha), "For RGBA"),
        ((image, alpha.T), r"needs \(4, 5\)"),
        ((image, image), "channels that differ"),
        ((image[:0], alpha[:0]), "must have 1 to"),
        ((image, alpha.astype(np.int64)), "alpha has dtype int64"),
    ]:
        with pytest.raises(DataError, match=message):
            estimate_foreground(*arrays)
    for name, value in [("regularization", 0), ("n_big_iterations", 0), ("small_size", 1.5)]:
        with pytest.raises(ConfigError, match=name):
            estimate_foreground(image, alpha, **{name: value})
