"""What differs among the libraries that take batches. TensorFlow's is in `data/tf/handover.py`.

Strings stay on the host. For PyTorch, uint16 labels become int32, and wider ones int64.
"""

import functools
import logging
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.specs import BFLOAT16
from bakeline.data.engine.parts import Part
from bakeline.data.order.stream import seed_of_epoch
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

    def base(self, array: Array) -> Any:
        """What `view` needs of a buffer's array."""
        return array

    def view(self, base: Any, part: Part, key: str, is_bfloat16: bool) -> Any:
        return (self.bfloat16 if is_bfloat16 else self.convert)(part.of(base), key)

    def bfloat16(self, bits: Array, key: str) -> Any:
        """Like convert, of uint16."""
        return self.convert(bits, key).view(BFLOAT16)

    def strings(self, array: np.ndarray) -> Any:
        return array

    def seed(self) -> int | None:
        """One that follows the library's global seed, if it has such a thing."""
        tf = sys.modules.get("tensorflow")
        first, second = tf.compat.v1.get_seed(None) if tf else (None, 0)
        return None if first is None else seed_of_epoch(int(first), int(second) + 1)

    def current_gpu(self) -> int | None:
        """CUDA's number for the GPU on which the library would make an array."""
        return import_cupy().cuda.runtime.getDevice()

    def current_stream(self, gpu: int) -> Any:
        """None for a library that hides its streams."""
        return import_cupy().cuda.get_current_stream(gpu)

    def mark(self, gpu: int, stream: Any) -> Callable[[], object]:
        """Returns a function that waits for the work that the library has queued so far."""
        with use_gpu(gpu):
            event = import_cupy().cuda.Event(block=True, disable_timing=True)
            return stream.record(event).synchronize


class Strings(np.ndarray):
    """An array of bytes, which stays as it is when a loop moves each value of a batch."""

    def to(self, *_: Any, **__: Any) -> "Strings":
        return self

    cuda = cpu = to


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        self._torch, self._dtypes = torch, dict[np.dtype, Any]()

    def convert(self, array: Array, key: str) -> Any:
        return self._torch.from_dlpack(array)

    def base(self, array: Array) -> Any:
        if isinstance(array, np.ndarray) and not array.flags.writeable:
            array = array.copy()
        tensor = self._torch.from_dlpack(array)
        return tensor.untyped_storage(), tensor.device

    def view(self, base: Any, part: Part, key: str, is_bfloat16: bool) -> Any:
        """Each has its own version counter, so that changing one fails no other's backward."""
        torch, (storage, device), dtype = self._torch, base, part.dtype
        own = torch.bfloat16 if is_bfloat16 else self._dtypes.get(dtype)
        own = own or self._dtypes.setdefault(dtype, getattr(torch, dtype.name))
        if 0 in part.shape:
            tensor = torch.empty(part.shape, dtype=own, device=device)
        else:
            tensor = torch.empty(0, dtype=own, device=device)
            tensor.set_(storage, part.start // dtype.itemsize, part.shape)
        if key == keys.LABELS and dtype == np.uint8:  # Its losses take no other integers.
            return tensor.to(torch.int64)
        is_wide = dtype.kind == "u" and dtype.itemsize > 1 and not is_bfloat16
        return self._signed(tensor, key) if is_wide and key != "image" else tensor

    def _signed(self, tensor: Any, key: str) -> Any:
        """PyTorch cannot compare or index with wide unsigned integers."""
        torch = self._torch
        if tensor.dtype != torch.uint64:
            return tensor.to(torch.int32 if tensor.dtype == torch.uint16 else torch.int64)
        if ((signed := tensor.view(torch.int64)) < 0).any():
            raise DataError(
                f'"{key}" has values from 2**63 up, which PyTorch lacks. Renumber them.'
            )
        return signed

    def strings(self, array: np.ndarray) -> Any:
        return array.view(Strings)

    def seed(self) -> int | None:
        return int(self._torch.randint(2**48, (), device="cpu"))

    def current_gpu(self) -> int | None:
        return self._torch.cuda.current_device() if self._torch.cuda.is_available() else None

    def current_stream(self, gpu: int) -> Any:
        return self._torch.cuda.current_stream(gpu)

    def mark(self, gpu: int, stream: Any) -> Callable[[], object]:
        return stream.record_event(self._torch.cuda.Event(blocking=True)).synchronize


class Jax(Framework):
    def convert(self, array: Array, key: str) -> Any:
        return _to_jax(array, key)

    def current_gpu(self) -> int | None:
        import jax

        (device,) = jax.numpy.zeros(()).devices()
        return device.local_hardware_id if device.platform == "gpu" else None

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
