"""TensorFlow's view of CUDA's GPUs, which `set_visible_devices` narrows and renumbers."""

import functools
import re

import tensorflow as tf

from bakeline.kernels.runtime.devices import import_cupy


@functools.cache
def cuda_numbers() -> list[int]:
    """CUDA's number for each of TensorFlow's "GPU:N".

    TensorFlow leaves out weak and hidden cards, and may split one, so cards go by their bus ids.
    """
    if not tf.config.list_logical_devices("GPU"):  # After this, they cannot change.
        return []
    bus_id = import_cupy().cuda.runtime.deviceGetByPCIBusId
    return [bus_id(re.findall(r"pci bus id: ([\w:.]+)", text)[0]) for text in _descriptions()]


def _descriptions() -> list[str]:
    from tensorflow.python.client import device_lib
    from tensorflow.python.eager import context

    found = device_lib.list_local_devices(context.context().config)
    return [device.physical_device_desc for device in found if device.device_type == "GPU"]


def index_of(gpu: int) -> int | None:
    """The N of TensorFlow's "GPU:N" for a CUDA device, or None if TensorFlow does not use it."""
    return cuda_numbers().index(gpu) if gpu in cuda_numbers() else None


def wait_for(device: str) -> None:
    """Returns when the work that TensorFlow has queued on one of its GPUs is done.

    It waits for TensorFlow's one stream. Waiting for the whole device would break a CUDA graph that
    another thread is capturing. The op has no inputs, since TensorFlow uploads a constant with the
    GIL held, and the thread that reports the upload may need the GIL to free a DLPack tensor.
    """
    with tf.device(device):
        tf.raw_ops.SyncDevice()
