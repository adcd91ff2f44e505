"""`bakeline.entropy`, and the entropy steps."""

import math

import numpy as np
import pytest
import tensorflow as tf

import bakeline
from bakeline import kernels
from bakeline.builders import dataset_builder, preprocessor_builder
from bakeline.data.layouts import tensor
from bakeline.data.tf.bridge import gpu_views
from bakeline.data.tf.graph import stages
from bakeline.errors import ConfigError, DataError
from tests import oracle, support

MODES = pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])


def noise(shape, dtype=np.complex64):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    values = (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)
    values[..., 0, 0] = 0
    return values


def value_and_gradient(images, weights):
    with tf.GradientTape() as tape:
        tape.watch(images)
        entropies = bakeline.entropy(images)
        loss = tf.reduce_sum(entropies * weights)
    return entropies, tape.gradient(loss, images)


@MODES
@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
@pytest.mark.parametrize("dtype", [np.complex64, np.float32])
@pytest.mark.parametrize(("shape", "weights"), [((5, 7), 2.0), ((3, 4, 6), [1.0, -3.0, 0.0])])
def test_value_and_gradient_are_the_oracles(wrap, device, dtype, shape, weights):
    images = noise(shape, dtype)
    with tf.device(device):
        entropies, gradient = wrap(value_and_gradient)(tf.identity(images), tf.constant(weights))
    np.testing.assert_allclose(entropies, oracle.entropy(images), rtol=1e-5)
    expected = oracle.entropy_gradient(images) * np.array(weights)[..., None, None]
    np.testing.assert_allclose(gradient, expected, atol=1e-6)
    assert (entropies.shape, gradient.dtype) == (shape[:-2], dtype)


def test_a_tape_outside_a_function_agrees_with_tensorflows_own_gradient():
    def plain(images):
        shares = tf.abs(images) / tf.reduce_sum(tf.abs(images))
        return -tf.reduce_sum(shares * tf.math.log(shares))

    any_shape = tf.function(bakeline.entropy, input_signature=[tf.TensorSpec(None, tf.complex64)])
    variable = tf.Variable(noise((4, 5)) + 1)
    with tf.GradientTape(persistent=True) as tape:
        values = any_shape(variable * (1 + 2j)), plain(variable * (1 + 2j))
    np.testing.assert_allclose(*(tape.gradient(value, variable) for value in values), atol=1e-6)


def test_only_the_images_and_their_statistics_are_kept_for_the_gradient():
    graph = tf.function(value_and_gradient).get_concrete_function(noise((2, 9, 9)), 1.0).graph
    _, backward = [op for op in graph.get_operations() if op.type == "EagerPyFunc"]
    assert backward.inputs[0].op.inputs[0] is graph.inputs[0]
    assert [kept.shape for kept in backward.inputs[1:]] == [(2, 2), (2,)]


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
def test_worked_and_awkward_cases(device):
    with tf.device(device):
        assert float(bakeline.entropy([[1, 1], [1, 1]])) == pytest.approx(math.log(4))
        blank, gradient = value_and_gradient(tf.zeros([2, 3], tf.float16), 1.0)
        assert blank == 0 and not gradient.numpy().any()
        assert value_and_gradient(tf.zeros([0, 2, 3]), 1.0)[1].shape == (0, 2, 3)
        assert np.isnan(bakeline.entropy([[1.0, np.nan]]))
    with pytest.raises(DataError, match="Drop a channel axis"):
        bakeline.entropy(tf.ones([1, 2, 2, 1]))


def test_a_second_derivative_is_refused():
    images = tf.constant(noise((2, 3), np.float32))
    with tf.GradientTape() as tape:
        tape.watch(images)
        _, gradient = value_and_gradient(images, 1.0)
    with pytest.raises(LookupError, match="no second derivative"):
        tape.gradient(gradient, images)


def test_an_empty_tensor_has_the_shape_and_dtype_of_its_model():
    for dtype in (tf.float32, tf.complex64):
        empty = gpu_views.empty_like(tf.zeros([2, 3], dtype))
        assert (empty.shape, empty.dtype) == ((2, 3), dtype)


@pytest.mark.gpu
@MODES
def test_the_kernels_work_in_tensorflows_own_gpu_memory(wrap, monkeypatch):
    def address(tensor):
        with gpu_views.borrowed(tensor) as (view,):
            return view.data.ptr

    def spy(pixels, *factors, out):
        seen.extend([pixels.data.ptr, out.data.ptr])
        return real(pixels, *factors, out=out)

    seen, real = [], kernels.scaled_entropy_gradient
    monkeypatch.setattr(kernels, "scaled_entropy_gradient", spy)
    with tf.device("GPU"):
        images = tf.identity(noise((2, 64, 64)))
    _, gradient = wrap(value_and_gradient)(images, 1.0)
    assert seen == [address(images), address(gradient)]


@pytest.mark.gpu
@MODES
def test_the_kernels_wait_for_tensorflows_stream(wrap):
    def after_slow_work(seed):
        images = tf.eye(4096) * seed
        for _ in range(8):
            images = images @ tf.eye(4096)
        entropies, gradient = value_and_gradient(images + 1, 1.0)
        return entropies, gradient[0, 0]

    run = wrap(after_slow_work)
    for seed in (1024.0, 4096.0, 64.0):
        with tf.device("GPU"):
            found = run(tf.constant(seed))
        images = np.eye(4096, dtype=np.float32) * seed + 1
        expected = kernels.entropy(images), kernels.entropy_gradient(images)[0, 0]
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def lit(count):
    """An image whose entropy is log(count)."""
    return 1j * (np.arange(12) < count).reshape(3, 4).astype(np.complex64)


def build(folder, examples, text):
    path = support.write_records(folder / "a", map(tensor.encode, examples))
    return dataset_builder.build(support.reader(path, text=f"shuffle: false {text}"))


@pytest.mark.parametrize("device", support.KERNEL_DEVICES)
@pytest.mark.parametrize(
    ("key", "before"), [("image", ""), ("echo", 'step { compute_entropy { key: "echo" } }')]
)
def test_the_filter_keeps_what_is_within_its_bounds(tmp_path, caplog, device, key, before):
    text = f"num_epochs: 1 kernel_device: {device} {before}"
    text += "step { filter_by_entropy { minimum: 0.5 maximum: 2 } }"
    dataset = build(tmp_path, [{key: lit(count)} for count in (0, 1, 2, 7, 8)], text)
    np.testing.assert_allclose([e["entropy"] for e in dataset], np.log([2, 7]), rtol=1e-6)
    assert "dropped by filter_by_entropy (from 0.5 to 2)" in caplog.text


def test_all_channels_make_one_entropy(tmp_path):
    examples = [{"image": np.full((2, 4, 3), 9, np.uint8)}]
    (example,) = build(tmp_path, examples, "num_epochs: 1 step { compute_entropy {} }")
    assert float(example["entropy"]) == pytest.approx(math.log(24))


def test_a_filter_that_rejects_everything_fails(tmp_path, monkeypatch):
    monkeypatch.setattr(stages, "MOST_FILTERED_IN_A_ROW", 20)
    dataset = build(tmp_path, [{"image": lit(2)}], "step { filter_by_entropy { minimum: 5 } }")
    with pytest.raises(tf.errors.InvalidArgumentError, match="20 records in a row were dropped"):
        next(iter(dataset))


def test_an_image_with_nan_is_named(tmp_path):
    examples = [{"image": lit(2)}, {"image": lit(2) * np.float32("nan")}]
    with pytest.raises(tf.errors.OpError, match=r"record 1, .* has NaN"):
        list(build(tmp_path, examples, "num_epochs: 1 step { compute_entropy {} }"))


@pytest.mark.parametrize(
    ("bounds", "error"),
    [("", "give a minimum"), ("minimum: 2 maximum: 1", "minimum is 2"), ("minimum: 1", "a kernel")],
)
def test_wrong_filters_fail_while_building(bounds, error):
    (step,) = support.reader(text=f"step {{ filter_by_entropy {{ {bounds} }} }}").step
    with pytest.raises(ConfigError, match=error):
        preprocessor_builder.build(step)
