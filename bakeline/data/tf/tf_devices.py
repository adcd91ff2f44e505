"""TensorFlow's view of CUDA's GPUs, which `set_visible_devices` narrows and renumbers."""

import functools

import tensorflow as tf


@functools.cache
def index_of(gpu: int) -> int | None:
    """The N of TensorFlow's "GPU:N" for a CUDA device, or None if TensorFlow does not use it."""
    tf.config.list_logical_devices()  # After this, the visible devices cannot change.
    index = 0
    for device in tf.config.get_visible_devices("GPU"):
        if device.name.endswith(f":{gpu}"):
            return index
        index += len(tf.config.get_logical_device_configuration(device) or [device])
    return None


def wait_for(device: str) -> None:
    """Returns when the work that TensorFlow has queued on one of its GPUs is done.

    It waits for TensorFlow's one stream. Waiting for the whole device would break a CUDA graph that
    another thread is capturing. The op has no inputs, since TensorFlow uploads a constant with the
    GIL held, and the thread that reports the upload may need the GIL to free a DLPack tensor.
    """
    with tf.device(device):
        tf.raw_ops.SyncDevice()
