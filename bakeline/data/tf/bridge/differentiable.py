"""`bakeline.entropy`: the entropy kernels as a TensorFlow function with a gradient."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline import kernels
from bakeline.data.tf import callbacks, dlpack
from bakeline.data.tf.bridge import gpu_views
from bakeline.errors import DataError
from bakeline.kernels.runtime import devices

_KERNEL_DTYPES = (tf.float32, tf.float64, tf.complex64, tf.complex128)

_LOG = logging.getLogger("bakeline")


@tf.autograph.experimental.do_not_convert
def entropy(images: Any) -> tf.Tensor:
    """Returns -sum(p log p) in nats, with p = |pixel| / sum(|pixel|). Sharper images score lower.

    It can be differentiated once, eagerly or in a tf.function, and keeps two numbers an image for
    that. It runs on the images' device. XLA and SavedModels cannot hold it, since it calls Python.

    Args:
        images: complex or real, [H, W] or [B, H, W].

    Returns:
        float32 [] or [B]. A blank image gives 0, and one that holds NaN or infinity gives NaN.
    """
    images = tf.convert_to_tensor(images)
    if images.shape.rank not in (2, 3, None) or images.dtype == tf.string:
        raise DataError(
            f"images is {images.dtype.name} {images.shape}; it must be numbers of shape [H, W] or "
            "[B, H, W]. Drop a channel axis, as in images[..., 0]."
        )
    return _entropy(images if images.dtype in _KERNEL_DTYPES else tf.cast(images, tf.float32))


@tf.custom_gradient
def _entropy(images: tf.Tensor) -> tuple[tf.Tensor, Callable[..., tf.Tensor]]:
    statistics = _call(_statistics, [images], tf.float64, images.shape[:-2].concatenate([2]))

    def backward(upstream: tf.Tensor) -> tf.Tensor:
        return _gradient(images, statistics, tf.convert_to_tensor(upstream))

    return tf.cast(statistics[..., 0], tf.float32), backward


@tf.custom_gradient
def _gradient(
    images: tf.Tensor, statistics: tf.Tensor, upstream: tf.Tensor
) -> tuple[tf.Tensor, Callable[..., Any]]:
    def refuse(_: tf.Tensor) -> Any:  # or a second derivative would lose this term in silence
        raise LookupError("bakeline.entropy has no second derivative.")

    inputs = [images, statistics, upstream]
    return _call(_scaled_gradient, inputs, images.dtype, images.shape), refuse


def _call(
    function: Callable[..., Any], inputs: list[tf.Tensor], dtype: tf.DType, shape: tf.TensorShape
) -> tf.Tensor:
    """Calls function on eager tensors: now, or when the graph runs, on the first one's device."""
    if tf.executing_eagerly():
        return tf.convert_to_tensor(function(*inputs))
    device = inputs[0].device if devices.gpu_count() else "CPU:0"
    # Or a tape around a tf.function would differentiate the callback too.
    inputs = [tf.stop_gradient(tensor) for tensor in inputs]
    (result,) = callbacks.eager_call(function, inputs, [dtype], device=device)
    result.set_shape(shape)
    return result


def _statistics(images: tf.Tensor) -> np.ndarray:
    if _is_for_cupy(images):
        with gpu_views.borrowed(images) as (pixels,):
            return kernels.entropy_statistics(pixels).get()
    return kernels.entropy_statistics(gpu_views.to_array(images, on_gpu=False))


def _scaled_gradient(images: tf.Tensor, statistics: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
    factors = statistics.numpy(), np.asarray(upstream)
    if _is_for_cupy(images):
        gradient = gpu_views.empty_like(images)
        with gpu_views.borrowed(images, gradient) as (pixels, out):
            kernels.scaled_entropy_gradient(pixels, *factors, out=out)
        return gradient
    pixels = gpu_views.to_array(images, on_gpu=False)
    out = dlpack.aligned_empty(pixels.shape, pixels.dtype)
    return dlpack.to_tensor(kernels.scaled_entropy_gradient(pixels, *factors, out=out))


def _is_for_cupy(images: tf.Tensor) -> bool:
    if not gpu_views.is_on_gpu(images) or images.shape.num_elements() == 0:
        return False
    if not devices.gpu_count():
        _warn_of_copies()
    return devices.gpu_count() > 0


@functools.cache  # so that it warns once
def _warn_of_copies() -> None:
    _LOG.warning("bakeline.entropy copies GPU tensors to the CPU. %s", devices.why_no_gpu())
