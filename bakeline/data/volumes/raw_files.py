"""Reads boxes of an array that lies uncompressed in a file.

The file is not mapped, since a map kills the process once its file is saved again.
"""

import functools
import math
import os
from typing import Any

import numpy as np

from bakeline.data.volumes import stored
from bakeline.errors import DataError

_CALL_BYTES = 4096  # copying so many takes about as long as one more call to the system
_FEW_CALLS, _MOST_SPAN = 8, 4 << 20


class RawArray:
    """It holds no file open. Threads may share it."""

    def __init__(
        self, path: str, offset: int, shape: tuple[int, ...], dtype: Any, order: str = "C"
    ) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self._path, self._offset, self._is_fortran = os.path.abspath(path), offset, order == "F"
        self._state = _state(status := os.stat(path))
        if status.st_size < (needed := offset + math.prod(self.shape) * self.dtype.itemsize):
            raise DataError(
                f"{path} has {status.st_size:,} bytes, but its header asks for {needed:,}. It may "
                "be cut off or damaged."
            )

    def __getitem__(self, region: tuple[slice | int, ...]) -> np.ndarray:
        """Steps are positive."""
        region = (*region, *[slice(None)] * (len(self.shape) - len(region)))
        picks = [range(size)[side] for side, size in zip(region, self.shape, strict=True)]
        sides = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
        turn = -1 if self._is_fortran else 1
        sizes = [max(side.stop - side.start, 0) for side in sides]
        box = self._read(self.shape[::turn], [s.start for s in sides][::turn], sizes[::turn])
        steps = (slice(None, None, pick.step) if isinstance(pick, range) else 0 for pick in picks)
        return (box.T if self._is_fortran else box)[(*steps, ...)]

    def _read(self, shape: tuple[int, ...], corner: list[int], sizes: list[int]) -> np.ndarray:
        """A run is what lies together in the file, and a span the runs that one call reads."""
        result, width = np.empty(sizes, self.dtype), self.dtype.itemsize
        if not result.size:
            return result
        strides = [math.prod(shape[axis + 1 :]) * width for axis in range(len(shape))]
        last = max((axis for axis, size in enumerate(sizes) if size < shape[axis]), default=0)
        run = math.prod(sizes[last:]) * width
        first, span = last, run
        while first and strides[first - 1] - span < _CALL_BYTES:
            if (wider := span + (sizes[first - 1] - 1) * strides[first - 1]) > _MOST_SPAN:
                break
            first, span = first - 1, wider
        spans = _offsets(sizes[:first], strides) + self._offset + int(np.dot(corner, strides))
        runs = _offsets(sizes[first:last], strides[first:])
        target = result.reshape(-1).view(np.uint8).reshape(len(spans), len(runs), run)
        with open(self._path, "rb") as file:
            if len(spans) > _FEW_CALLS and hasattr(os, "pread"):
                from bakeline.data.storage.spans import read_spans  # Numba is slow to import

                is_whole = read_spans(file.fileno(), spans, runs, target)
            else:
                is_whole = _read_few(file, spans, runs, target)
            if not is_whole or _state(os.fstat(file.fileno())) != self._state:
                raise stored.changed(self._path)
        return result


def open_npy(path: str) -> stored.StoredArray:
    header = np.lib.format.open_memmap(path, mode="r")  # whose values are never touched
    order = "C" if header.flags.c_contiguous else "F"
    return stored.StoredArray(
        path, RawArray(path, header.offset, header.shape, header.dtype, order)
    )


def _read_few(file: Any, spans: np.ndarray, runs: np.ndarray, target: np.ndarray) -> bool:
    """spans.read_spans, for any system."""
    width = target.shape[2]
    for start, rows in zip(spans.tolist(), target, strict=True):
        span = rows[0] if len(runs) == 1 else np.empty(runs[-1] + width, np.uint8)
        file.seek(start)
        if file.readinto(span) < len(span):
            return False
        if len(runs) > 1:
            rows[:] = np.lib.stride_tricks.sliding_window_view(span, width)[runs]
    return True


def _offsets(sizes: list[int], strides: list[int]) -> np.ndarray:
    steps = (np.arange(size) * stride for size, stride in zip(sizes, strides, strict=False))
    return functools.reduce(np.add.outer, steps, np.zeros(1, np.int64)).ravel()


def _state(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
