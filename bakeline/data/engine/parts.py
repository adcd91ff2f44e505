"""A batch's arrays as parts of a few buffers, which many batches share."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bakeline.data.core.column import Column, size_of
from bakeline.kernels.runtime import driver, pinned
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.commands import memmove
from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.packed import Packed, address_of
from bakeline.kernels.runtime.streams import ALIGNMENT
from bakeline.kernels.runtime.threads import cpu_quick


class Buffer:
    """A contiguous array on either side. `lent` is the handover's."""

    __slots__ = ("array", "lent")

    def __init__(self, array: Array) -> None:
        self.array: Array = array
        self.lent: Any = None


class Part(NamedTuple):
    buffer: Buffer
    start: int  # in bytes
    shape: tuple[int, ...]
    dtype: np.dtype

    def of(self, array: Array) -> Array:
        """The view of a copy or alias of its buffer's array."""
        if isinstance(array, np.ndarray):
            return np.ndarray(self.shape, self.dtype, array, self.start)
        return import_cupy().ndarray(self.shape, self.dtype, array.data + self.start)


Parts = dict[str, Part | np.ndarray]  # Strings are arrays.


def arrays_of(parts: Mapping[str, Any]) -> dict[str, Array]:
    return {k: p.of(p.buffer.array) if isinstance(p, Part) else p for k, p in parts.items()}


def nbytes(parts: Parts) -> int:
    sizes = (
        math.prod(p.shape) * p.dtype.itemsize if isinstance(p, Part) else size_of(p)
        for p in parts.values()
    )
    return sum(sizes)


def whole(array: Array) -> Part:
    """Of a contiguous array."""
    return Part(Buffer(array), 0, array.shape, array.dtype)


def of_stack(stack: Array, size: int) -> list[Part]:
    """Of a contiguous array, so many rows at a time."""
    buffer, count, shape = Buffer(stack), len(stack), stack.shape[1:]
    each = stack.nbytes // count
    return [
        Part(buffer, at * each, (min(size, count - at), *shape), stack.dtype)
        for at in range(0, count, size)
    ]


def of_packed(stacks: Packed) -> list[Part]:
    """Of arrays that have one owner."""
    buffer = Buffer(stacks.owners[0])
    starts = (stacks.addresses - address_of(buffer.array)).tolist()
    pairs = zip(starts, stacks.shapes.tolist(), strict=True)
    return [Part(buffer, start, tuple(shape), stacks.dtype) for start, shape in pairs]


def of_tables(columns: Sequence[Column], size: int) -> list[list[Part]]:
    """Copies them into one new buffer, where each batch of each is padded only to its longest."""
    stacks = [c.stack if c.stack[:1].flags.c_contiguous else c.stack.copy() for c in columns]
    count, layout = len(stacks[0]), []
    lengths = np.ones((len(stacks), count), np.int64)
    for row, column, stack in zip(lengths, columns, stacks, strict=True):
        unit = stack.nbytes // count
        if column.own_lengths is not None:
            row[:], unit = column.own_lengths, unit // (stack.shape[1] or 1)
        layout.append((driver.address(stack), stack.strides[0], unit))
    padding = len(stacks) * (count // size + 1) * ALIGNMENT
    flat = pinned.aligned_for_host(
        (sum(stack.nbytes for stack in stacks) + padding,), np.dtype(np.uint8)
    )
    buffer, places = Buffer(flat), _copy_tables(np.array(layout), lengths, size, flat).tolist()
    parts = []
    for column, stack, own in zip(columns, stacks, places, strict=True):
        dtype, rest, is_list = stack.dtype, stack.shape[1:], column.own_lengths is not None
        parts.append(
            [
                _part(
                    (buffer, start, (rows, width, *rest[1:]) if is_list else (rows, *rest), dtype)
                )
                for start, rows, width in own
            ]
        )
    return parts


_part = functools.partial(tuple.__new__, Part)  # which runs no Python


@cpu_quick
def _copy_tables(
    layout: np.ndarray, lengths: np.ndarray, size: int, flat: np.ndarray
) -> np.ndarray:
    """Returns [tables, batches, 3]: where each starts, its rows, and their common length."""
    count, at = lengths.shape[1], 0
    places = np.empty((len(layout), (count + size - 1) // size, 3), np.int64)
    for k in range(len(layout)):
        for first in range(0, count, size):
            stop, width = min(first + size, count), 0
            for i in range(first, stop):
                width = max(width, lengths[k, i])
            place, row_bytes = places[k, first // size], width * layout[k, 2]
            place[0], place[1], place[2] = at, stop - first, width
            for i in range(first, stop):
                memmove(np.int64(flat.ctypes.data) + at, layout[k, 0] + i * layout[k, 1], row_bytes)
                at += row_bytes
            at += -at % ALIGNMENT
    return places
