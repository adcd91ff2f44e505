"""Gives finished batches to TensorFlow, PyTorch or JAX through DLPack, without a copy.

A consumer lets go of a GPU array when its work on it is queued, not done. So the memory of a
returned array is held until a mark, put in the consumer's stream afterwards, has been passed.
"""

import collections
import contextlib
import ctypes
import functools
import logging
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bakeline.data.tf import dlpack, tf_devices
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime.arrays import Array, gpu_of
from bakeline.kernels.runtime.devices import import_cupy, use_gpu

FRAMEWORKS = ("array", "tensorflow", "torch", "jax")

_LOG = logging.getLogger("bakeline")
_DEVICE_ID_OFFSET = 12  # in a DLManagedTensor
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Consumer(NamedTuple):
    framework: str
    gpu: int
    stream: Any  # None for a framework that hides its streams


_returned: collections.deque[tuple[_Consumer, Array]] = collections.deque()
_marked: collections.deque[tuple[Callable[[], object], list[Array]]] = collections.deque()


def check_framework(framework: str) -> None:
    if framework not in FRAMEWORKS:
        raise ConfigError(f"framework is {framework!r}; choose one of {list(FRAMEWORKS)}.")


def device_dtypes(framework: str) -> Callable[[np.dtype], bool]:
    """Tells the dtypes that stay on a GPU. TensorFlow's GPU ops expect int32 on the host."""
    return lambda dtype: dtype.kind in "biufc" and (framework, dtype) != ("tensorflow", np.int32)


def hand_over(batch: Mapping[str, Array], framework: str) -> dict[str, Any]:
    """Call it on the consumer's thread, with complete arrays. Strings stay NumPy arrays."""
    _mark_returned()
    loans: dict[int, Any] = {}
    return {
        key: array if array.dtype == object else convert(array, framework, key, loans)
        for key, array in batch.items()
    }


def reclaim() -> None:
    """Frees what consumers have returned, once they are done with it. For a producer's thread."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_marked)):
            wait, _arrays = _marked.popleft()
            wait()


def convert(array: Array, framework: str, key: str, loans: dict[int, Any] | None = None) -> Any:
    """Arrays that are given the same loans, and are parts of one allocation, return together."""
    if not isinstance(array, np.ndarray) and gpu_of(array) is not None and array.size:
        array = _lend(array, framework, {} if loans is None else loans)
    if framework == "tensorflow":
        return to_tensorflow(array)
    if framework == "torch":
        import torch

        return torch.from_dlpack(array)
    return _to_jax(array, key) if framework == "jax" else array


def as_bfloat16(bits: Any, framework: str | None) -> Any:
    """Of uint16 that has been handed over."""
    if framework == "tensorflow":
        with tf.device(bits.backing_device):
            return tf.bitcast(bits, tf.bfloat16)
    if framework == "torch":
        import torch

        return bits.view(torch.bfloat16)
    return bits.view(tf.bfloat16.as_numpy_dtype)


def to_tensorflow(array: Array) -> tf.Tensor:
    if (gpu := gpu_of(array)) is None:
        return dlpack.to_tensor(array)
    index = tf_devices.index_of(gpu)
    if index is None:  # TensorFlow would crash on the capsule
        warn_of_hidden_gpu(gpu)
    if index is None or array.size == 0:
        return dlpack.to_tensor(array.get())
    capsule = array.__dlpack__(stream=-1)
    if index != gpu:
        address = _capsule_pointer(capsule, b"dltensor") + _DEVICE_ID_OFFSET
        ctypes.c_int32.from_address(address).value = index
    return tf.experimental.dlpack.from_dlpack(capsule)


@functools.cache
def warn_of_hidden_gpu(gpu: int) -> None:
    _LOG.warning(
        "TensorFlow does not see GPU %d, where the kernel steps ran, so batches are copied to the "
        'host. Run pip install "tensorflow[and-cuda]", and check tf.config.set_visible_devices '
        "and kernel_gpu_index.",
        gpu,
    )


def _to_jax(array: Array, key: str) -> Any:
    import jax

    narrow = jax.dtypes.canonicalize_dtype(array.dtype)
    if narrow != array.dtype and array.size:
        cure = 'Call jax.config.update("jax_enable_x64", True) first.'
        if narrow.kind not in "iu":
            _warn_once(f'JAX rounds "{key}" from {array.dtype} to {narrow}. {cure}')
        else:
            with use_gpu(gpu_of(array)):
                low, high = int(array.min()), int(array.max())
            if low < np.iinfo(narrow).min or high > np.iinfo(narrow).max:
                raise DataError(
                    f'"{key}" runs from {low} to {high}, which JAX would cut to {narrow}. {cure}'
                )
    return jax.dlpack.from_dlpack(array)


_warn_once = functools.cache(_LOG.warning)


class _Loan:
    """Lives as long as any view or tensor of a lent array."""


def _lend(array: Array, framework: str, loans: dict[int, Any]) -> Array:
    cupy, whole = import_cupy(), array.data.mem
    if (memory := loans.get(whole.ptr)) is None:
        loan, gpu = _Loan(), array.data.device_id
        consumer = _Consumer(framework, gpu, _current_stream(framework, gpu))
        weakref.finalize(loan, _returned.append, (consumer, array)).atexit = False
        memory = loans[whole.ptr] = cupy.cuda.UnownedMemory(whole.ptr, whole.size, loan, gpu)
    pointer = cupy.cuda.MemoryPointer(memory, array.data.ptr - whole.ptr)
    return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)


def _current_stream(framework: str, gpu: int) -> Any:
    if framework == "torch":
        import torch

        return torch.cuda.current_stream(gpu)
    return import_cupy().cuda.get_current_stream(gpu) if framework == "array" else None


def _mark_returned() -> None:
    groups: dict[_Consumer, list[Array]] = {}
    with contextlib.suppress(IndexError):
        while True:
            consumer, array = _returned.popleft()
            groups.setdefault(consumer, []).append(array)
    _marked.extend((_mark(consumer), arrays) for consumer, arrays in groups.items())


def _mark(consumer: _Consumer) -> Callable[[], object]:
    """Returns a function that waits for the work that the consumer has queued so far."""
    framework, gpu, stream = consumer
    if framework == "torch":
        import torch

        return stream.record_event(torch.cuda.Event(blocking=True)).synchronize
    if framework == "array":
        with use_gpu(gpu):
            event = import_cupy().cuda.Event(block=True, disable_timing=True)
            return stream.record(event).synchronize
    if framework == "jax":
        import jax

        device = next(d for d in jax.local_devices(backend="gpu") if d.local_hardware_id == gpu)
        return lambda: (jax.device_put(np.float32(0), device) + 1).block_until_ready()
    index = tf_devices.index_of(gpu)
    return (lambda: None) if index is None else lambda: tf_devices.wait_for(f"GPU:{index}")
