"""Many arrays as tables of addresses and shapes, so that no Python runs for each."""

import math
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from bakeline.kernels.runtime import cuda, driver, pinned, threads
from bakeline.kernels.runtime.arrays import Array, gpu_of
from bakeline.kernels.runtime.commands import memmove
from bakeline.kernels.runtime.devices import Gpu, import_cupy
from bakeline.kernels.runtime.streams import ALIGNMENT, StreamContext
from bakeline.kernels.runtime.threads import cpu_kernel

_BLOCK, _PIECES_FOR_A_BLOCK, _MOST_BLOCKS = 256, 4, 256
_PIECE = 4096  # A longer row is divided among blocks.


class Lasting(list[Array]):
    """A cache's blocks, as one owner."""


class Packed(Sequence[Array]):
    """Contiguous arrays of one dtype and rank, on one device. An address of 0 stands for None.

    Attributes:
        addresses: int64 [N].
        shapes: int64 [N, rank].
        owners: arrays that keep the memory alive. If there is only one, it holds all of it.
    """

    __slots__ = ("addresses", "dtype", "gpu", "owners", "shapes")

    def __init__(
        self, addresses: np.ndarray, shapes: np.ndarray, dtype: np.dtype, gpu: Gpu, owners: Any
    ) -> None:
        self.addresses, self.shapes, self.dtype = addresses, shapes, dtype
        self.gpu, self.owners = gpu, owners

    def __len__(self) -> int:
        return len(self.addresses)

    def __getitem__(self, index: Any) -> Array:
        return self._view(int(self.addresses[index]), tuple(self.shapes[index].tolist()))

    def __iter__(self) -> Iterator[Array]:
        return map(self._view, self.addresses.tolist(), map(tuple, self.shapes.tolist()))

    @property
    def sizes(self) -> np.ndarray:
        """In bytes."""
        return self.shapes.prod(axis=1) * self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        """What it keeps alive that would not be there anyway."""
        is_lasting = all(type(owner) is Lasting for owner in self.owners)
        return 0 if is_lasting else int(self.sizes.sum())

    def take(self, indices: Any) -> "Packed":
        """Takes a slice, or an array of indices."""
        taken = self.addresses[indices], self.shapes[indices]
        return Packed(*taken, self.dtype, self.gpu, self.owners)

    def reshaped(self, shapes: np.ndarray) -> "Packed":
        return Packed(self.addresses, shapes, self.dtype, self.gpu, self.owners)

    def to(self, stream: StreamContext) -> "Packed":
        """On the stream's device, where it stays alive until the stream's work is done."""
        moved = self
        if self.gpu is None and stream.device != "cpu" and self.addresses.any():
            if len(self.owners) > 1 or not self.addresses.all():
                return pack(list(self), stream)
            first, whole = int(self.addresses.min()), self.owners[0].reshape(-1).view(np.uint8)
            start, stop = first, int((self.addresses + self.sizes).max())
            flat = stream.upload(whole[start - address_of(whole) : stop - address_of(whole)])
            addresses = self.addresses + (flat.data.ptr - first)
            moved = Packed(addresses, self.shapes, self.dtype, gpu_of(flat), [flat])
        stream.hold(moved.owners)
        return moved

    def _view(self, address: int, shape: tuple[int, ...]) -> Array:
        if not address:
            return None if all(shape) else np.zeros(shape, self.dtype)
        if self.gpu is None:
            face = {"data": (address, False), "shape": shape, "typestr": f"V{self.dtype.itemsize}"}
            holder = types.SimpleNamespace(__array_interface__=face, owners=self.owners)
            return np.asarray(holder).view(self.dtype)
        cupy, size = import_cupy(), math.prod(shape) * self.dtype.itemsize
        memory = cupy.cuda.UnownedMemory(address, size, self.owners, self.gpu)
        return cupy.ndarray(shape, self.dtype, cupy.cuda.MemoryPointer(memory, 0))


def address_of(array: Array) -> int:
    return driver.address(array) if isinstance(array, np.ndarray) else array.data.ptr


def shapes_of(arrays: Sequence[Array]) -> np.ndarray:
    """int64 [N, rank]."""
    return arrays.shapes if isinstance(arrays, Packed) else np.array([a.shape for a in arrays])


def pack(arrays: Sequence[Array], stream: StreamContext) -> Packed:
    """On the stream's device. Arrays that are there already, and contiguous, are not copied."""
    if isinstance(arrays, Packed):
        return arrays.to(stream)
    move = np.ascontiguousarray if stream.device == "cpu" else stream.upload
    moved = [None if array is None else move(array) for array in arrays]
    owners = [array for array in moved if array is not None]
    like = owners[0] if owners else np.empty((1, 1, 1), np.uint8)
    if any(array.dtype != like.dtype for array in owners):
        raise ValueError(f"Cannot pack arrays of {sorted({a.dtype.name for a in owners})}.")
    blank = (0, *[1] * like.ndim)
    table = np.array([blank if a is None else (address_of(a), *a.shape) for a in moved], np.int64)
    stream.hold(owners)
    return Packed(table[:, 0], table[:, 1:], like.dtype, gpu_of(like), owners)


def nones(count: int) -> Packed:
    shapes = np.ones((count, 3), np.int64)
    return Packed(np.zeros(count, np.int64), shapes, np.dtype(np.uint8), None, [])


def of_stack(stack: Array) -> Packed:
    """The rows of a contiguous array."""
    count, rows = len(stack), np.empty((len(stack), stack.ndim - 1), np.int64)
    rows[:] = stack.shape[1:]
    addresses = address_of(stack) + np.arange(count) * (stack.nbytes // count)
    return Packed(addresses, rows, stack.dtype, gpu_of(stack), [stack])


def of_buffer(flat: Array, starts: np.ndarray, shapes: np.ndarray, dtype: Any) -> Packed:
    """starts are in bytes."""
    return Packed(address_of(flat) + starts, shapes, np.dtype(dtype), gpu_of(flat), [flat])


def aligned_bounds(sizes: np.ndarray) -> np.ndarray:
    """Where blocks of so many bytes start, if each is aligned for any framework; then the end."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    (sizes + -sizes % ALIGNMENT).cumsum(out=bounds[1:])
    return bounds


def concatenate(parts: Iterable[Packed]) -> Packed:
    """Of one device."""
    first, *_ = every = list(parts)
    owners = {id(owner): owner for part in every for owner in part.owners}
    addresses = np.concatenate([part.addresses for part in every])
    shapes = np.concatenate([part.shapes for part in every])
    return Packed(addresses, shapes, first.dtype, first.gpu, list(owners.values()))


def copy(sources: Packed, targets: Packed, stream: StreamContext, fill: Any = 0) -> None:
    """Into arrays on the same device, of up to three axes and no smaller. The rest is fill."""
    table, rank = np.ones((len(sources), 2, 4), np.int64), sources.shapes.shape[1]
    table[:, 0, 0], table[:, 0, 4 - rank :] = sources.addresses, sources.shapes
    table[:, 1, 0], table[:, 1, 4 - rank :] = targets.addresses, targets.shapes
    if (table[:, 0, 3] == table[:, 1, 3]).all():  # so that channels make no rows of their own
        table[:, :, 1:] = np.stack(
            [1 + 0 * table[..., 1], table[..., 1], table[..., 2] * table[..., 3]], 2
        )
    word = np.array([fill], sources.dtype).view(f"u{sources.dtype.itemsize}")
    if sources.gpu is None:
        elements = int(targets.sizes.sum()) // 8
        threads.split(_copy_padded, len(table), table, word, elements=elements)
        return
    pieces = int((table[:, 1, 1] * table[:, 1, 2] * -(-table[:, 1, 3] // _PIECE)).max())
    blocks = min(pieces // _PIECES_FOR_A_BLOCK + 1, _MOST_BLOCKS)
    kernel = cuda.kernel("runtime/packed.cu", "copy_padded", WORD=cuda.word_of(word), PIECE=_PIECE)
    arguments = stream.upload(table), blocks, int(word.astype(np.int64)[0])
    stream.hold((sources.owners, targets.owners))
    cuda.launch(kernel, len(table) * blocks * _BLOCK, *arguments, block=_BLOCK)


def stacked(sources: Packed, size: int, stream: StreamContext, fill: Any = 0) -> Packed:
    """Padded stacks of so many arrays each, in one new buffer on their device."""
    firsts, owner = np.arange(0, len(sources), size), np.arange(len(sources)) // size
    padded = np.maximum.reduceat(sources.shapes, firsts)
    counts, each = np.bincount(owner), padded.prod(axis=1) * sources.dtype.itemsize
    bounds = aligned_bounds(counts * each)
    flat = (pinned.aligned_for_host if sources.gpu is None else driver.empty)(
        (int(bounds[-1]),), np.dtype(np.uint8)
    )
    starts = bounds[owner] + np.arange(len(sources)) % size * each[owner]
    copy(sources, of_buffer(flat, starts, padded[owner], sources.dtype), stream, fill)
    return of_buffer(flat, bounds[:-1], np.column_stack([counts, padded]), sources.dtype)


@intrinsic
def pointer(_: Any, address: Any) -> Any:
    """For `numba.carray`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(numba.types.voidptr))

    return numba.types.voidptr(numba.int64), generate


@cpu_kernel
def _copy_padded(start: int, stop: int, table: np.ndarray, fill: np.ndarray) -> None:
    for n in range(start, stop):
        (source, depth, height, width), (target, planes, rows, length) = table[n, 0], table[n, 1]
        values = numba.carray(pointer(target), (planes, rows, length), fill.dtype)
        for i in range(planes):
            for j in range(rows):
                own = width if i < depth and j < height else 0
                at = target + (i * rows + j) * length * fill.itemsize
                memmove(at, source + (i * height + j) * width * fill.itemsize, own * fill.itemsize)
                values[i, j, own:] = fill[0]
