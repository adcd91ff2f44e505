"""What differs among the libraries that take batches. TensorFlow's is in `data/tf/handover.py`."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from bakeline.data.core.specs import BFLOAT16
from bakeline.errors import DataError
from bakeline.kernels.runtime.arrays import Array, gpu_of
from bakeline.kernels.runtime.devices import import_cupy, use_gpu

_LOG = logging.getLogger("bakeline")


class Framework:
    """CuPy on a GPU and NumPy on the host, and the base of the others."""

    def stays_on_device(self, dtype: np.dtype) -> bool:
        return dtype.kind in "biufc"

    def convert(self, array: Array, key: str) -> Any:
        """Without a copy."""
        return array

    def as_bfloat16(self, bits: Any) -> Any:
        """Of converted uint16."""
        return bits.view(BFLOAT16)

    def current_stream(self, gpu: int) -> Any:
        """None for a library that hides its streams."""
        return import_cupy().cuda.get_current_stream(gpu)

    def mark(self, gpu: int, stream: Any) -> Callable[[], object]:
        """Returns a function that waits for the work that the library has queued so far."""
        with use_gpu(gpu):
            event = import_cupy().cuda.Event(block=True, disable_timing=True)
            return stream.record(event).synchronize


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        self._torch = torch

    def convert(self, array: Array, key: str) -> Any:
        return self._torch.from_dlpack(array)

    def as_bfloat16(self, bits: Any) -> Any:
        return bits.view(self._torch.bfloat16)

    def current_stream(self, gpu: int) -> Any:
        return self._torch.cuda.current_stream(gpu)

    def mark(self, gpu: int, stream: Any) -> Callable[[], object]:
        return stream.record_event(self._torch.cuda.Event(blocking=True)).synchronize


class Jax(Framework):
    def convert(self, array: Array, key: str) -> Any:
        return _to_jax(array, key)

    def current_stream(self, gpu: int) -> None:
        return None

    def mark(self, gpu: int, stream: Any) -> Callable[[], object]:
        import jax

        device = next(d for d in jax.local_devices(backend="gpu") if d.local_hardware_id == gpu)
        return lambda: (jax.device_put(np.float32(0), device) + 1).block_until_ready()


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
