"""One key of several examples, as the batch engine holds it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from bakeline.kernels.runtime import packed
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.packed import Packed
from bakeline.kernels.runtime.streams import StreamContext, stack_rows

Shape = tuple[int, ...]

_WORTH_PACKING = 1 << 13  # bytes in a row; smaller ones are quicker to copy


class Column:
    """The examples' own arrays, or one zero-padded stack of them, or both."""

    __slots__ = ("_lengths", "_rows", "_shapes", "stack")

    def __init__(
        self,
        rows: Sequence[Array] | None,
        stack: Array = None,
        shapes: list[Shape] | None = None,
        *,
        lengths: np.ndarray | None = None,
    ) -> None:
        """A padded stack needs shapes or, if only the rows' first axis is padded, lengths."""
        self._rows, self.stack, self._shapes, self._lengths = rows, stack, shapes, lengths

    @property
    def rows(self) -> Sequence[Array]:
        if self._rows is None:
            whole = self.stack.shape[1:]
            self._rows = [
                self.stack[(i, ...) if shape == whole else (i, *map(slice, shape))]
                for i, shape in enumerate(self.shapes)
            ]
        return self._rows

    @property
    def shapes(self) -> list[Shape]:
        if self._shapes is None:
            if isinstance(self._rows, Packed):
                self._shapes = list(map(tuple, self._rows.shapes.tolist()))
            elif self._rows is not None:
                self._shapes = [row.shape for row in self._rows]
            elif self._lengths is not None:
                self._shapes = [(n, *self.stack.shape[2:]) for n in self._lengths.tolist()]
            else:
                self._shapes = [self.stack.shape[1:]] * len(self.stack)
        return self._shapes

    @property
    def lengths(self) -> np.ndarray:
        """Of the rows' first axes."""
        if self._lengths is not None:
            return self._lengths
        if self.is_whole_stack:
            return np.full(len(self.stack), self.stack.shape[1])
        return np.array([shape[0] for shape in self.shapes])

    @property
    def shape(self) -> Shape:
        """That of the stack, whether it exists yet or not."""
        if self.stack is not None:
            return self.stack.shape
        if isinstance(self._rows, Packed):
            return (len(self._rows), *self._rows.shapes.max(axis=0).tolist())
        return (len(self.shapes), *map(max, zip(*self.shapes, strict=True)))

    @property
    def dtype(self) -> np.dtype:
        return self._sample.dtype

    @property
    def nbytes(self) -> int:
        """Strings included."""
        if isinstance(sample := self._sample, Packed):
            return sample.nbytes
        return size_of(self.stack) if self.stack is not None else sum(map(size_of, self.rows))

    @property
    def _sample(self) -> Any:
        if self.stack is not None:
            return self.stack
        return self._rows if isinstance(self._rows, Packed) else self.rows[0]

    @property
    def is_packed(self) -> bool:
        return isinstance(self._sample, Packed)

    @property
    def is_whole_stack(self) -> bool:
        """Whether it is a stack without padding."""
        if self.stack is None or self._lengths is not None:
            return False
        return self._shapes is None or set(self._shapes) == {self.stack.shape[1:]}

    @property
    def is_table(self) -> bool:
        """Whether it is a stack on the host, in which at most the rows' first axis is padded."""
        is_plain = self._lengths is not None or self.is_whole_stack
        return is_plain and isinstance(self.stack, np.ndarray)

    @property
    def own_lengths(self) -> np.ndarray | None:
        """Of a table whose rows are padded."""
        return self._lengths

    @property
    def pixels(self) -> Sequence[Array]:
        """The rows, packed if that needs no work for each."""
        is_plain = self.is_whole_stack and self.stack.flags.c_contiguous and self.stack.size
        return packed.of_stack(self.stack) if is_plain else self.rows

    def packed(self, stream: StreamContext) -> Packed:
        return packed.pack(self.pixels, stream)

    @property
    def is_on_host(self) -> bool:
        if self.stack is not None:
            return isinstance(self.stack, np.ndarray)
        if isinstance(self._rows, Packed):
            return self._rows.gpu is None
        return all(isinstance(row, np.ndarray) for row in self.rows)

    @property
    def is_ragged(self) -> bool:
        return len(set(self.shapes)) > 1

    def padded(self) -> np.ndarray:
        """The stack, of a column on the host."""
        return stack_rows(list(self.rows)) if self.stack is None else self.stack

    def take(self, indices: Sequence[int]) -> "Column":
        """Pixels are not copied."""
        is_range = isinstance(indices, range) and indices
        part: Any = slice(indices.start, indices.stop, indices.step) if is_range else indices  # type: ignore[attr-defined]
        if len(indices) and self.is_table and (is_range or self._is_small):
            if self._lengths is None:
                return Column(None, self.stack[part])
            lengths = self._lengths[part]
            return Column(None, self.stack[:, : lengths.max()][part], lengths=lengths)
        if is_range and self.is_whole_stack:
            return Column(None, self.stack[part])
        if len(indices) and isinstance(rows := self._arrays, Packed):
            return Column(rows.take(part))
        return Column([self.rows[i] for i in indices])

    @property
    def _is_small(self) -> bool:
        return self.stack.nbytes < _WORTH_PACKING * len(self.stack) or self.dtype.hasobject

    @property
    def _arrays(self) -> Sequence[Array]:
        return self.pixels if len(self.shape) <= 4 and self.dtype.kind in "biuf" else self.rows


def joined(columns: Sequence[Column]) -> Column:
    """Pixels are not copied."""
    if all(column.is_table and column._is_small for column in columns):
        stacks = [column.stack for column in columns]
        if len({stack.shape[1:] for stack in stacks}) == 1 and all(
            c.is_whole_stack for c in columns
        ):
            return Column(None, np.concatenate(stacks))
        if len({stack.shape[2:] for stack in stacks}) == 1 and not stacks[0].dtype.hasobject:
            width = max(stack.shape[1] for stack in stacks)
            lengths = np.concatenate([column.lengths for column in columns])
            return Column(None, np.concatenate([fit(s, width) for s in stacks]), lengths=lengths)
    parts: list[Any] = [column._arrays for column in columns]
    if all(isinstance(part, Packed) and part.gpu == parts[0].gpu for part in parts):
        return Column(packed.concatenate(parts))
    return Column([row for part in parts for row in part])


def size_of(array: Array) -> int:
    """In bytes, strings included."""
    return array.nbytes + (sum(map(sys.getsizeof, array.flat)) if array.dtype.hasobject else 0)


def fit(table: np.ndarray, width: int) -> np.ndarray:
    """Cuts or pads the second axis."""
    if table.shape[1] >= width:
        return table[:, :width]
    fitted = np.zeros((len(table), width, *table.shape[2:]), table.dtype)
    fitted[:, : table.shape[1]] = table
    return fitted
