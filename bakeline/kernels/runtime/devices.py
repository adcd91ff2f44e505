"""Which GPUs exist, and what a `device` argument means. Nothing here needs CuPy to be installed."""

import contextlib
import functools
import importlib.util
import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from bakeline.errors import ConfigError, DeviceError
from bakeline.kernels.runtime import libraries

Gpu = int | None
"""A place for arrays or work: the index of a CUDA device, or None for the CPU."""

_NO_MEMORY = 2  # in the runtime and the driver alike
_PROBE = '#include <cupy/carray.cuh>\nextern "C" __global__ void probe() {}'


def gpu_count() -> int:
    """Returns how many GPUs CuPy can use: 0 without CuPy or a driver. Never raises."""
    return _probe()[0]


def why_no_gpu() -> str:
    """Returns the reason that gpu_count() is 0, with its cure; '' if there is a GPU."""
    return _probe()[1]


@functools.cache
def why_no_compiler(gpu: int) -> str:
    """Returns the reason that kernels cannot be compiled for a GPU, with its cure; or ''."""
    cupy = import_cupy()
    try:
        with use_gpu(gpu):
            # The first needs NVRTC whatever CuPy has cached, and the second CUDA's headers too.
            cupy.cuda.compiler.compile_using_nvrtc('extern "C" __global__ void probe() {}')
            cupy.RawKernel(_PROBE, "probe").compile()
    except Exception as error:
        if is_out_of_memory(error):
            raise OutOfMemoryError(error, gpu) from None
        if isinstance(error, OSError) and error.filename:
            return f"CuPy cannot write its cache ({_summary(error)}). Set CUPY_CACHE_DIR."
        return (
            f"CuPy cannot compile for GPU {gpu} ({_summary(error)}). Install the cuda12 or cuda13 "
            'extra, which brings NVRTC: pip install ".[cuda12]" in a bakeline checkout. Cards '
            "older than Turing, such as the V100, need cuda12."
        )
    return ""


class OutOfMemoryError(DeviceError):
    def __init__(self, cause: object, gpu: Gpu = None) -> None:
        """By default, of the current GPU."""
        gpu = import_cupy().cuda.runtime.getDevice() if gpu is None else gpu
        super().__init__(
            f"GPU {gpu} is out of memory ({cause}). TensorFlow takes nearly all of it unless you "
            "call tf.config.experimental.set_memory_growth(gpu, True) first. Or choose another "
            "kernel_gpu_index, or kernel_device: CPU."
        )


def is_out_of_memory(error: Exception) -> bool:
    """CuPy's pools have an error of their own. A stream or a kernel's code fails with a status."""
    cuda = import_cupy().cuda
    if isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
        return error.status == _NO_MEMORY
    return isinstance(error, cuda.memory.OutOfMemoryError)


@contextlib.contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise OutOfMemoryError(error) from None
        raise


def choose_gpu(device: object, default: Gpu) -> Gpu:
    """Returns the place that device names: "cpu", "cuda" (the current one) or "cuda:N".

    None gives default. Anything that prints as one of these names, such as a torch.device, works.
    """
    if device is None:
        return default
    name = str(device).lower()
    if name == "cpu":
        return None
    match = re.fullmatch(r"cuda(?::(\d+))?", name)
    if not match:
        raise ConfigError(f'device is {device!r}; use "cpu", "cuda" or an index, as in "cuda:1".')
    cupy = import_cupy()
    index = int(match[1]) if match[1] else cupy.cuda.runtime.getDevice()
    if index >= gpu_count():
        raise DeviceError(
            f"device is {device!r}, but the last visible GPU is cuda:{gpu_count() - 1}. "
            "Choose a lower index, or check CUDA_VISIBLE_DEVICES."
        )
    return index


def make_current(gpu: int) -> None:
    """For the calling thread, from now on."""
    import_cupy().cuda.runtime.setDevice(gpu)


def use_gpu(gpu: Gpu) -> AbstractContextManager[Any]:
    """Makes gpu CuPy's current device inside a `with` block. Does nothing for the CPU.

    Going back to a device creates a context there. So a thread that has used no GPU yet, and is
    on GPU 0 only by default, stays on the new one.
    """
    if gpu is None:
        return contextlib.nullcontext()
    cuda = import_cupy().cuda
    if (
        not cuda.driver.ctxGetCurrent()
        and threading.current_thread() is not threading.main_thread()
    ):
        make_current(gpu)
    return cuda.Device(gpu)


@functools.cache
def import_cupy() -> Any:
    """Returns the cupy module, or raises DeviceError if it has no GPU to run on."""
    if not gpu_count():
        raise DeviceError(f"This needs a GPU. {why_no_gpu()}")
    import cupy

    return cupy


@functools.cache
def _probe() -> tuple[int, str]:
    with contextlib.suppress(Exception):  # why_no_compiler reports a missing NVRTC.
        if importlib.util.find_spec("cupy"):
            libraries.give_cupy_its_nvrtc()
    # A CuPy built for another CUDA version fails in many ways, not only with ImportError.
    try:
        import cupy
    except Exception as error:
        return 0, (
            f"CuPy cannot be imported ({_summary(error)}); install the extra that matches your "
            'CUDA version, with pip install ".[cuda12]" or ".[cuda13]" in a bakeline checkout.'
        )
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        cause = "the driver lists none"
    except Exception as error:
        count, cause = 0, _summary(error)
    if count:
        return count, ""
    return 0, (
        f"CuPy finds no CUDA device ({cause}); check nvidia-smi and CUDA_VISIBLE_DEVICES, and "
        "that the installed extra, cuda12 or cuda13, is not newer than the driver."
    )


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__
