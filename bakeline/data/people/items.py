"""The values of an item, and the header that describes them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

Item = dict[str, Any]


class Array(np.ndarray):
    """A NumPy array that also answers `.numpy()`, as PyTorch's and TensorFlow's tensors do."""

    def numpy(self) -> Any:
        """The same memory as a plain array, or a NumPy scalar if there are no axes."""
        return self.view(np.ndarray)[()]

    def __hash__(self) -> int:  # type: ignore[override]
        """Scalars hash by value, so that an id can be a key or a member of a set."""
        return hash(self.numpy())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array.view(Array) if array.ndim else array.view(np.ndarray)[()]


class Text(str):
    """A string that answers `.numpy()` with its bytes, as a TensorFlow string does."""

    def numpy(self) -> bytes:
        return self.encode(errors="surrogateescape")


class Field(NamedTuple):
    """One key of a header. A size of None varies. `fill` stands in for the key in a mixed batch."""

    shape: tuple[int | None, ...]
    fill: Any
    dtype: type

    def wrap(self, value: Any) -> Array | Text:
        """The value in the form that items hold. An array of the right kind is not copied."""
        if self.dtype is str:
            return Text(value)
        return np.asarray(value, self.dtype, order="C").view(Array)

    def blank(self, shape: tuple[int, ...] | None = None) -> Array | Text:
        """The fill, in this shape or else the field's own, where a size that varies is 0."""
        if self.dtype is str:
            return Text(self.fill)
        sizes = [size or 0 for size in self.shape] if shape is None else shape
        return np.full(sizes, self.fill, self.dtype).view(Array)


Header = dict[str, Field]

INTEGER = Field((), -1, np.int64)
PATH = Field((), "", str)


def union(headers: Iterable[Mapping[str, Field]]) -> Header:
    """Every key of the headers. Sizes on which they disagree become None."""
    merged: Header = {}
    for header in headers:
        for key, field in header.items():
            sizes = zip(merged.get(key, field).shape, field.shape, strict=True)
            merged[key] = field._replace(shape=tuple(a if a == b else None for a, b in sizes))
    return merged
