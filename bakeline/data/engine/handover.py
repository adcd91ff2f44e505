"""Lends finished batches to the consumer's library through DLPack, without a copy.

A consumer lets go of a GPU array when its work on it is queued, not done. So the memory of a
returned array is held until a mark, put in the consumer's stream afterwards, has been passed.
"""

import collections
import contextlib
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.engine.frameworks import Framework
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.loans import Loans


class _Consumer(NamedTuple):
    framework: Framework
    gpu: int
    stream: Any


class _InUse:
    """Lives as long as any view or tensor of a lent array."""


_loans = Loans()  # of consumers and arrays
_marked: collections.deque[tuple[Callable[[], object], list[Array]]] = collections.deque()


def hand_over(
    batch: Mapping[str, Array], framework: Framework, bfloat16: Container[str] = ()
) -> dict[str, Any]:
    """Call it on the consumer's thread, with complete arrays. Those of bfloat16 hold its bits."""
    _mark_returned()
    lent: dict[int, Any] = {}  # Arrays that are parts of one allocation return together.
    result = {}
    for key, array in batch.items():
        if not isinstance(array, np.ndarray) and array.size:
            array = _lend(array, framework, lent)
        if array.dtype.hasobject:
            result[key] = framework.strings(array)
        else:
            result[key] = (framework.bfloat16 if key in bfloat16 else framework.convert)(array, key)
    return result


def reclaim() -> None:
    """Frees what consumers have returned, once they are done with it. For a producer's thread."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_marked)):
            wait, _arrays = _marked.popleft()
            wait()


def _lend(array: Array, framework: Framework, lent: dict[int, Any]) -> Array:
    cupy, whole = import_cupy(), array.data.mem
    if (memory := lent.get(whole.ptr)) is None:
        in_use, gpu = _InUse(), array.data.device_id
        _loans.lend((_Consumer(framework, gpu, framework.current_stream(gpu)), array), in_use)
        memory = lent[whole.ptr] = cupy.cuda.UnownedMemory(whole.ptr, whole.size, in_use, gpu)
    pointer = cupy.cuda.MemoryPointer(memory, array.data.ptr - whole.ptr)
    return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)


def _mark_returned() -> None:
    groups: dict[_Consumer, list[Array]] = {}
    for consumer, array in _loans.returned():
        groups.setdefault(consumer, []).append(array)
    for (framework, gpu, stream), arrays in groups.items():
        _marked.append((framework.mark(gpu, stream), arrays))
