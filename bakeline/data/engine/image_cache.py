"""Keeps decoded pixels where the kernels run, and the rest of their records on the host."""

import logging
import threading
from collections.abc import Callable, Mapping

import numpy as np

from bakeline.errors import DeviceError
from bakeline.kernels.runtime import packed
from bakeline.kernels.runtime.packed import Packed
from bakeline.kernels.runtime.streams import Executor, StreamContext

_LOG = logging.getLogger("bakeline")
_BYTES_FOR_EACH = 128  # what Python and the tables need beside the values


class ImageCache:
    """Nothing is evicted: under a permutation, any record is as likely to come next as another.

    Attributes:
        slots: for each of all records, its place in the cache, or a negative number.
        records: by slot, each one without the bytes of its pixels.
    """

    def __init__(self, most_bytes: int, executor: Executor, count: int) -> None:
        self._free_bytes, self._executor = most_bytes, executor
        self.slots, self.records = np.full(count, -1, np.int32), list[bytes]()
        self._pixels: dict[str, Packed] = {}  # with room for further slots
        self._blocks = packed.Lasting()
        self._lock = threading.Lock()

    def lacks(self, ids: np.ndarray) -> np.ndarray:
        return self.slots[ids] < 0

    def pixels(self, slots: np.ndarray) -> dict[str, Packed]:
        return {key: table.take(slots) for key, table in self._pixels.items()}

    def claim(self, ids: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Returns the places among these records of the new ones for which there is room."""
        with self._lock:
            firsts = np.unique(ids, return_index=True)[1]
            new = np.sort(firsts[self.slots[ids[firsts]] == -1])
            totals = (sizes[new] + _BYTES_FOR_EACH).cumsum()
            new = new[: totals.searchsorted(self._free_bytes, "right")]
            self._free_bytes -= int(totals[: len(new)].max(initial=0))
            self.slots[ids[new]] = -2
            return new

    def add(
        self,
        ids: np.ndarray,
        records: list[bytes],
        pixels: Callable[[StreamContext], Mapping[str, Packed]],
    ) -> None:
        """Of claimed records."""
        try:
            kept = self._executor.run(lambda s: {k: _kept(p, s) for k, p in pixels(s).items()})
        except DeviceError:
            self._free_bytes = 0
            _LOG.warning("The GPU is full before the cache is. Lower cache_gib.")
            return
        with self._lock:
            slots = np.arange(len(self.records), len(self.records) + len(ids))
            self._free_bytes -= sum(map(len, records))
            tables = {}
            for key, new in kept.items():
                self._blocks += new.owners
                table = self._pixels.get(key, new)
                if len(table) <= slots[-1] or table is new:
                    table = table.take(np.arange(2 * slots[-1] + 1) % len(table))
                table.addresses[slots], table.shapes[slots] = new.addresses, new.shapes
                table.owners, tables[key] = [self._blocks], table
            self._pixels = tables
            self.records += records
            self.slots[ids] = slots


def _kept(arrays: Packed, stream: StreamContext) -> Packed:
    bounds = packed.aligned_bounds(arrays.sizes)
    block = stream.lasting(max(int(bounds[-1]), 1))
    packed.copy(
        arrays, kept := packed.of_buffer(block, bounds[:-1], arrays.shapes, arrays.dtype), stream
    )
    return kept
