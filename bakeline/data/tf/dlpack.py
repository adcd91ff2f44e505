"""Host tensors to NumPy arrays and back through DLPack, without a copy where TensorFlow allows."""

from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.kernels.runtime.driver import address
from bakeline.kernels.runtime.pinned import ALIGNMENT, aligned_empty

_HOST = (1, 0)  # DLPack's kDLCPU
UNSHARED = frozenset({tf.string, tf.bool, tf.bfloat16})  # not every release exports these


class _HostCapsule:
    """The exporter that NumPy wants. Tensors of older TensorFlow releases are not one."""

    def __init__(self, tensor: tf.Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return tf.experimental.dlpack.to_dlpack(self._tensor)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _HOST


def to_numpy(tensor: tf.Tensor) -> np.ndarray:
    """A read-only view of a host tensor."""
    if tensor.dtype in UNSHARED:
        return np.asarray(tensor)
    array = np.from_dlpack(_HostCapsule(tensor))
    array.flags.writeable = False
    return array


def to_tensor(array: np.ndarray) -> tf.Tensor:
    """A host tensor that takes over the array's memory, which nothing may write to afterwards."""
    if array.dtype.kind not in "iufc" or array.size == 0:
        with tf.device("CPU:0"):
            return tf.constant(array)
    flags = array.flags
    if not (flags.c_contiguous and flags.writeable and address(array) % ALIGNMENT == 0):
        copy = aligned_empty(array.shape, array.dtype)
        np.copyto(copy, array)
        array = copy
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
