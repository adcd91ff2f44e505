"""Keeps decoded records where the kernels run, until a number of bytes is used."""

import logging
import threading

import numpy as np

from bakeline.data.core.column import size_of
from bakeline.errors import DeviceError
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.streams import Executor, StreamContext

Arrays = dict[str, Array]

_LOG = logging.getLogger("bakeline")
_BYTES_FOR_EACH_ARRAY = 160  # what Python needs beside its values
_READ_ON_HOST = ("skeleton_points",)


class Cache:
    """Nothing is evicted: under a permutation, any record is as likely to come next as another."""

    def __init__(self, most_bytes: int, executor: Executor) -> None:
        self._free_bytes, self._executor = most_bytes, executor
        self._examples: dict[int, Arrays] = {}
        self._claimed: set[int] = set()
        self._lock = threading.Lock()
        self.get = self._examples.get

    def lacks(self, ids: np.ndarray) -> np.ndarray:
        return np.array([each not in self._examples for each in ids.tolist()], bool)

    def has_room(self, size: int) -> bool:
        """For a few arrays of so many bytes in all."""
        return size + 8 * _BYTES_FOR_EACH_ARRAY <= self._free_bytes

    def offer(self, record: int, example: Arrays) -> Arrays:
        """Returns the kept copy if there was room, or else the example."""
        size = sum(size_of(array) + _BYTES_FOR_EACH_ARRAY for array in example.values())
        with self._lock:
            if size > self._free_bytes or record in self._claimed:
                return example
            self._free_bytes -= size
            self._claimed.add(record)

        def keep(stream: StreamContext) -> Arrays:
            return {
                key: stream.keep(array) if _is_for_kernels(key, array) else np.array(array)
                for key, array in example.items()
            }

        try:
            self._examples[record] = example = self._executor.run(keep)
        except DeviceError:
            self._free_bytes = 0
            _LOG.warning("The GPU is full before the cache is. Lower cache_gib.")
        return example


def _is_for_kernels(key: str, array: np.ndarray) -> bool:
    return array.ndim >= 2 and array.dtype.kind in "biufc" and key not in _READ_ON_HOST
