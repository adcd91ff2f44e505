"""Lends finished batches to the consumer's library through DLPack, without a copy.

A consumer lets go of a GPU array when its work on it is queued, not done. So the memory of a
returned array is held until a mark, put in the consumer's stream afterwards, has been passed.
"""

import collections
import contextlib
from collections.abc import Callable, Container, Mapping
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.engine import parts
from bakeline.data.engine.frameworks import Framework
from bakeline.data.engine.parts import Buffer, Part
from bakeline.kernels.runtime.arrays import Array, gpu_of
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
    batch: Mapping[str, Any], framework: Framework, bfloat16: Container[str] = ()
) -> dict[str, Any]:
    """For the consumer's thread. Takes complete arrays or Parts, with bfloat16 as its bits."""
    mark_returned()
    result, bases = {}, dict[Buffer, Any]()
    for key, part in batch.items():
        if type(part) is not Part:
            if part.dtype.hasobject:
                result[key] = framework.strings(part)
                continue
            part = parts.whole(part if part.flags.c_contiguous else part.copy())
        if (base := bases.get(part.buffer)) is None:
            base = bases[part.buffer] = _lent(part.buffer, framework)
        result[key] = framework.view(base, part, key, key in bfloat16)
    return result


def mark_returned() -> None:
    """Lets `reclaim` have what the consumer has let go of. For the consumer's thread."""
    groups: dict[_Consumer, list[Array]] = {}
    for consumer, array in _loans.returned():
        groups.setdefault(consumer, []).append(array)
    for (framework, gpu, stream), arrays in groups.items():
        # A prefetcher takes batches on a stream of its own, for a model on the default one.
        streams = (
            [stream, default] if (default := framework.default_stream(gpu)) != stream else [stream]
        )
        _marked.extend((framework.mark(gpu, each), arrays) for each in streams)


def reclaim() -> None:
    """Frees what consumers have returned, once they are done with it. For a producer's thread."""
    with contextlib.suppress(IndexError):
        for _ in range(len(_marked)):
            wait, _arrays = _marked.popleft()
            wait()


def _lent(buffer: Buffer, framework: Framework) -> Any:
    """What the framework makes its views of. It serves all batches that one stream takes."""
    array, gpu = buffer.array, gpu_of(buffer.array)
    stream = None if gpu is None else framework.current_stream(gpu)
    if buffer.lent is None or buffer.lent[0] != stream:
        if gpu is not None and array.size:
            cupy, in_use = import_cupy(), _InUse()
            _loans.lend((_Consumer(framework, gpu, stream), array), in_use)
            memory = cupy.cuda.UnownedMemory(array.data.ptr, array.nbytes, in_use, gpu)
            array = cupy.ndarray(array.nbytes, np.uint8, cupy.cuda.MemoryPointer(memory, 0))
        buffer.lent = stream, framework.base(array)
    return buffer.lent[1]
