"""Foreground and background colours from an image and its alpha: the public function.

The method is "Fast Multi-Level Foreground Estimation" (Germer et al. 2020), with Jacobi sweeps.
foreground_cpu.py and foreground_gpu.py solve the levels that this module plans.
"""

import functools
from typing import Any

import numpy as np

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import checks
from bakeline.kernels.matting import foreground_cpu, foreground_gpu
from bakeline.kernels.matting.foreground_cpu import Level
from bakeline.kernels.runtime import staging
from bakeline.kernels.runtime.arrays import Array, adopt, empty, give_back, gpu_of, move
from bakeline.kernels.runtime.devices import Gpu, choose_gpu, use_gpu

_MAX_PIXELS = 1 << 30  # The CUDA kernels index one image with 32 bits.
_WHITE = {"b1": 1, "u1": 255, "u2": 65535}


def estimate_foreground(
    image: Array,
    alpha: Array,
    regularization: float = 1e-5,
    n_small_iterations: int = 10,
    n_big_iterations: int = 2,
    small_size: int = 32,
    *,
    return_background: bool = False,
    device: object = None,
) -> Array | tuple[Array, Array]:
    """Finds smooth colours F and B such that image = alpha * F + (1 - alpha) * B.

    Floats run from 0 to 1, uint8 to 255 and uint16 to 65535. A float may overshoot by up to 0.5,
    as after a cubic resize; anything further out, or NaN, is a DataError.

    The options have the names of PyMatting's CuPy function. That discards the last sweep of each
    level, so its 10 and 2 iterations equal 9 and 1 here. An image may have up to 2^30 pixels.

    Args:
        image: [H, W, 3], or a batch [B, H, W, 3].
        alpha: [H, W] or [B, H, W]. It may have a last axis of one channel, or of three equal ones.
        regularization: How strongly neighbours of equal alpha are drawn to the same colour.
        n_small_iterations: Sweeps on each level whose shorter side is at most small_size.
        n_big_iterations: Sweeps on each of the other levels.
        small_size: In pixels.
        return_background: Whether to return (F, B) in place of F.
        device: Where to work: "cpu", "cuda" or "cuda:N". By default, where image is.

    Returns:
        float32 from 0 to 1, with the shape, library and device of image.
    """
    smoothness = _check_regularization(regularization)
    schedule = (
        checks.check_whole_number(n_small_iterations, "n_small_iterations", least=1, most=10_000),
        checks.check_whole_number(n_big_iterations, "n_big_iterations", least=1, most=10_000),
        checks.check_whole_number(small_size, "small_size", least=0, most=_MAX_PIXELS),
    )
    colors = adopt(image)
    _check_image(colors)
    matte = _one_channel(adopt(alpha), colors.shape)
    levels = _plan(*colors.shape[-3:-1], *schedule)

    gpu = choose_gpu(device, gpu_of(colors))
    solve = foreground_cpu.solve if gpu is None else foreground_gpu.solve
    with use_gpu(gpu):
        colors, matte = _unit_floats(colors, "image", gpu), _unit_floats(matte, "alpha", gpu)
        layers = [empty(colors.shape, np.float32, gpu)]
        if return_background:
            layers.append(empty(colors.shape, np.float32, gpu))
        if colors.size and not solve(colors, matte, levels, smoothness, *layers):
            raise _range_error(colors, matte)
        if gpu is not None and isinstance(image, np.ndarray):
            layers = [staging.download(layer) for layer in layers]
    results = tuple(give_back(layer, image) for layer in layers)
    return results if return_background else results[0]


@functools.lru_cache(maxsize=1024)
def _plan(
    height: int, width: int, small_sweeps: int, big_sweeps: int, small_size: int
) -> tuple[Level, ...]:
    """Returns the levels, which grow geometrically from one pixel to the whole image."""
    steps = max((max(height, width) - 1).bit_length(), 1)
    sizes = [(round(height ** (i / steps)), round(width ** (i / steps))) for i in range(steps + 1)]
    return tuple(
        Level(*size, small_sweeps if min(size) <= small_size else big_sweeps) for size in sizes
    )


def _check_regularization(value: Any) -> np.float32:
    try:
        if 1e-12 <= value <= 1e12:
            return np.float32(value)
    except (TypeError, ValueError):
        pass
    raise ConfigError(
        f"regularization is {value!r}; it must be a number from 1e-12 to 1e12, such as 1e-5."
    )


def _check_image(image: Array) -> None:
    if image.ndim not in (3, 4) or image.shape[-1] != 3:
        raise DataError(
            f"image has shape {image.shape}; it must be [H, W, 3] or [B, H, W, 3], channels last. "
            "For RGBA, pass image[..., :3] and image[..., 3]; for grey, repeat the channel."
        )
    if not 0 < image.shape[-3] * image.shape[-2] <= _MAX_PIXELS:
        raise DataError(f"image has shape {image.shape}; it must have 1 to {_MAX_PIXELS} pixels.")


def _one_channel(alpha: Array, image_shape: tuple[int, ...]) -> Array:
    """Returns alpha with the image's shape, less the channel axis."""
    shape = image_shape[:-1]
    if alpha.shape == shape:
        return alpha
    if alpha.shape not in ((*shape, 1), image_shape):
        raise DataError(
            f"alpha has shape {alpha.shape}, but an image of shape {image_shape} needs {shape}. "
            "Give one alpha value for each pixel."
        )
    with use_gpu(gpu_of(alpha)):
        if alpha.shape == image_shape and (alpha[..., 1:] != alpha[..., :1]).any():
            raise DataError(
                "alpha has three channels that differ. Check that image comes first and alpha "
                "second, or choose a channel, as in alpha[..., 0]."
            )
        return alpha[..., 0]


def _unit_floats(array: Array, name: str, gpu: Gpu) -> Array:
    """Returns array on gpu as contiguous float32, with white at 1."""
    kind = array.dtype.kind
    white = 1 if kind == "f" else _WHITE.get(f"{kind}{array.dtype.itemsize}")
    if white is None:
        raise DataError(
            f"{name} has dtype {array.dtype}, whose range is not plain. Give floats from 0 to 1, "
            "uint8 or uint16."
        )
    if gpu is not None and isinstance(array, np.ndarray):
        array = staging.upload(array)
    array = move(array, gpu).astype(np.float32, copy=False)
    if white != 1:
        array /= np.float32(white)  # astype made a copy of these integers.
    return array


def _range_error(image: Array, alpha: Array) -> DataError:
    name, values = "alpha", move(alpha, None)
    if (np.abs(values - 0.5) <= 1).all():
        name, values = "image", move(image, None)
    worst = values.flat[np.abs(values - 0.5).argmax()]
    cure = "Divide 0-255 values by 255" if np.isfinite(worst) else "Replace such values first"
    return DataError(f"{name} holds {worst:g}, but floats must run from 0 to 1. {cure}.")
