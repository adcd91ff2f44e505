"""Gives arrays to TensorFlow through DLPack, on the host or on a GPU."""

import ctypes
import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.engine.frameworks import Framework
from bakeline.data.tf import dlpack, tf_devices
from bakeline.kernels.runtime.arrays import Array, gpu_of

_LOG = logging.getLogger("bakeline")
_DEVICE_ID_OFFSET = 12  # in a DLManagedTensor
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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


class TensorFlow(Framework):
    def stays_on_device(self, dtype: np.dtype) -> bool:
        """TensorFlow's GPU ops expect int32 on the host."""
        return super().stays_on_device(dtype) and dtype != np.int32

    def convert(self, array: Array, key: str) -> tf.Tensor:
        return to_tensorflow(array)

    def bfloat16(self, bits: Array, key: str) -> tf.Tensor:
        with tf.device((tensor := to_tensorflow(bits)).backing_device):
            return tf.bitcast(tensor, tf.bfloat16)

    def current_gpu(self) -> int | None:
        return next(iter(tf_devices.cuda_numbers()), None)

    def current_stream(self, gpu: int) -> None:
        return None

    def mark(self, gpu: int, stream: Any) -> Callable[[], object]:
        index = tf_devices.index_of(gpu)
        return (lambda: None) if index is None else lambda: tf_devices.wait_for(f"GPU:{index}")


TENSORFLOW = TensorFlow()
