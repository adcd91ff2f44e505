"""Hands a list of commands to the CUDA driver in one compiled call.

A command is its opcode and then its operands, all int64:

    LAUNCH  kernel, blocks, block width, block height, n, and n arguments
    COPY    target, source, bytes; each on the host or a GPU
    CLEAR   target, bytes
    GATHER  target, source, rows, bytes from one source row to the next, bytes in a row; at once,
            on the host
    WAIT    until the stream is done
    POLL    fails with NOT_READY unless the stream is done
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.threads import cpu_kernel, cpu_quick

LAUNCH, COPY, CLEAR, GATHER, WAIT, POLL = range(6)
NOT_READY = 600

memmove = numba.types.ExternalFunction(
    "memmove", numba.int64(numba.int64, numba.int64, numba.int64)
)

_MOST_ARGUMENTS = 64
_RELAXED = 2  # a CUstreamCaptureMode


def run(words: Sequence[int], stream: int, *, release_gil: bool) -> bool:
    """Returns False if a POLL ended the list."""
    execute = _execute_released if release_gil else _execute
    commands, functions = np.array(words, np.int64), _functions()
    status, at = execute(commands, 0, stream, functions)
    if status not in (0, NOT_READY):
        cuda = import_cupy().cuda
        cuda.runtime.memGetInfo()  # A new thread has no context until it makes a runtime call.
        status, _ = execute(commands, at, stream, functions)
        if status not in (0, NOT_READY):
            raise cuda.driver.CUDADriverError(status)
    return not status


@contextlib.contextmanager
def beside_captures() -> Iterator[None]:
    """Lets this thread allocate and wait while another thread captures a CUDA graph."""
    exchange, mode = _library().cuThreadExchangeStreamCaptureMode, ctypes.c_int(_RELAXED)
    exchange(ctypes.byref(mode))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


@functools.cache
def _library() -> ctypes.PyDLL:
    return ctypes.PyDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


@functools.cache
def _functions() -> np.ndarray:
    """Returns the address of each opcode's C function."""
    cuda = _library()
    functions: list[Any] = [cuda.cuLaunchKernel, cuda.cuMemcpyAsync, cuda.cuMemsetD8Async]
    functions += [ctypes.memmove, cuda.cuStreamSynchronize, cuda.cuStreamQuery]
    return np.array([ctypes.cast(f, ctypes.c_void_p).value for f in functions], np.int64)


@intrinsic
def call_c(_: Any, address: Any, arguments: Any) -> Any:
    """Calls a C function with a tuple of int64, and returns its register, of which an int is half.

    64-bit systems pass a narrower integer, or a pointer, in the same way. Pass only the address of
    a kernel's argument, or of an array that it names again: Numba frees one after its last mention.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = [builder.extract_value(values[1], i) for i in range(len(arguments))]
        kind = ir.FunctionType(ir.IntType(64), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return numba.int64(numba.int64, numba.types.UniTuple(numba.int64, len(arguments))), generate


@cpu_quick
def _execute(words: np.ndarray, at: int, stream: int, functions: np.ndarray) -> tuple[int, int]:
    """Runs the commands from words[at]. Returns the first failure's status and place, if any."""
    pointers = np.empty(_MOST_ARGUMENTS, np.int64)
    while at < len(words):
        opcode, w = words[at], words[at + 1 :]
        function, status = functions[opcode], np.int32(0)
        if opcode == LAUNCH:
            for i in range(w[4]):
                pointers[i] = np.int64(w.ctypes.data) + 8 * (5 + i)
            table = np.int64(pointers.ctypes.data)
            status = np.int32(
                call_c(function, (w[0], w[1], 1, 1, w[2], w[3], 1, 0, stream, table, 0))
            )
            operands = 5 + w[4]
        elif opcode == COPY:
            status, operands = np.int32(call_c(function, (w[0], w[1], w[2], stream))), 3
        elif opcode == CLEAR:
            status, operands = np.int32(call_c(function, (w[0], 0, w[1], stream))), 2
        elif opcode == GATHER:
            for row in range(w[2]):
                call_c(function, (w[0] + row * w[4], w[1] + row * w[3], w[4]))
            operands = 5
        else:
            status, operands = np.int32(call_c(function, (stream,))), 0
        if status:
            return int(status), at
        at += 1 + operands
    return 0, at


@cpu_kernel
def _execute_released(
    words: np.ndarray, at: int, stream: int, functions: np.ndarray
) -> tuple[int, int]:
    return _execute(words, at, stream, functions)
