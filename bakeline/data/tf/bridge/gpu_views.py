"""Lends CuPy the memory of TensorFlow's GPU tensors, through DLPack and without a copy.

Results go into tensors that TensorFlow allocates. It takes nearly all of a GPU's memory by default,
and only its own allocator knows when its stream is done with a block.
"""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
import tensorflow as tf

from bakeline.data.tf import dlpack, tf_devices
from bakeline.kernels.runtime.arrays import Array, gpu_of
from bakeline.kernels.runtime.devices import import_cupy, use_gpu


def is_on_gpu(tensor: tf.Tensor) -> bool:
    """Where an eager tensor's memory is. Its `device` is only that of the op that made it."""
    return tf.DeviceSpec.from_string(tensor.backing_device).device_type == "GPU"


def empty_like(tensor: tf.Tensor) -> tf.Tensor:
    """An unwritten float or complex tensor on the same device."""
    dtype, shape = tensor.dtype, tensor.shape.as_list()
    with tf.device(tensor.backing_device):
        if not dtype.is_complex:
            return tf.raw_ops.Empty(shape=shape, dtype=dtype)
        # GPUs have no complex Empty, and a bitcast copies nothing.
        return tf.bitcast(tf.raw_ops.Empty(shape=[*shape, 2], dtype=dtype.real_dtype), dtype)


@contextlib.contextmanager
def borrowed(*tensors: tf.Tensor) -> Iterator[list[Array]]:
    """Yields CuPy views of eager, non-empty tensors of one GPU, and makes that GPU current.

    TensorFlow's work on them is complete when the block starts, and the block's when it ends.
    """
    cupy = import_cupy()
    views = [_view(tensor) for tensor in tensors]
    with use_gpu(gpu_of(views[0])):
        tf_devices.wait_for(tensors[0].backing_device)
        try:
            yield views
        finally:
            cupy.cuda.get_current_stream().synchronize()


def to_array(tensor: tf.Tensor, *, on_gpu: bool) -> Array:
    """A view of an eager tensor where it lies, or else a copy on the host.

    on_gpu allows CuPy views, for a caller that has waited for TensorFlow's work.
    """
    if not is_on_gpu(tensor):
        return dlpack.to_numpy(tensor)
    can_share = on_gpu and tensor.shape.num_elements() and tensor.dtype not in dlpack.UNSHARED
    return _view(tensor) if can_share else np.asarray(tensor)


def finish(arrays: Iterable[Array]) -> None:
    """Waits for what this thread has queued for them."""
    for gpu in set(map(gpu_of, arrays)) - {None}:
        import_cupy().cuda.get_current_stream(gpu).synchronize()


def _view(tensor: tf.Tensor) -> Array:
    cupy = import_cupy()
    # The capsule, because a tensor's own __dlpack__ refuses the stream that CuPy names.
    array = cupy.from_dlpack(tf.experimental.dlpack.to_dlpack(tensor))
    gpu = cupy.cuda.runtime.pointerGetAttributes(array.data.ptr).device
    if gpu == array.device.id:
        return array
    # The capsule has TensorFlow's number for the GPU, which set_visible_devices can shift.
    memory = cupy.cuda.UnownedMemory(array.data.ptr, array.nbytes, array, gpu)
    return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0))
