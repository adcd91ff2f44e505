"""Reads records from local files in compiled calls, which hold no GIL."""

import contextlib
import os
import weakref
from collections.abc import Sequence

import numba
import numpy as np

from bakeline.data.storage import files
from bakeline.data.storage.checksum import masked_crc
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES
from bakeline.kernels.runtime.threads import cpu_kernel, cpu_part

_pread = numba.types.ExternalFunction(
    "pread", numba.intp(numba.int32, numba.uintp, numba.uintp, numba.int64)
)
_open = numba.types.ExternalFunction("open", numba.int32(numba.uintp, numba.int32))
_close = numba.types.ExternalFunction("close", numba.int32(numba.int32))
_TO_READ = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)

_MOST_KEPT_OPEN = 128  # files, for all datasets together

_all_kept: set[int] = set()


def is_local(path: str) -> bool:
    """Whether this module can read it. Any other path goes through files.py."""
    return files.is_local(path) and hasattr(os, "pread")


@cpu_kernel
def read_into(descriptor: int, target: np.ndarray, offset: int) -> int:
    """Fills contiguous uint8 target from a file. Returns how many bytes there were."""
    done = 0
    while done < len(target):
        count = _pread(descriptor, target[done:].ctypes.data, len(target) - done, offset + done)
        if count <= 0:
            break
        done += count
    return done


@cpu_part
def claimed_length(header: np.ndarray) -> int:
    """The length in a record's uint8 header, at most 2**62, or -1 if its checksum differs."""
    if masked_crc(header[:8]) != header[8:HEADER_BYTES].view(np.uint32)[0]:
        return -1
    return np.int64(min(header[:8].view(np.uint64)[0], np.uint64(2**62)))  # type: ignore[return-value]


@cpu_kernel
def pass_records(descriptor: int, offset: int, most: int, limit: int) -> tuple[int, int, bool]:
    """Steps from header to header. Returns how many it passed, and the offset after them.

    It stops early at the file's end, at damage, or at a length above limit, which the last result
    tells.
    """
    header = np.empty(HEADER_BYTES, np.uint8)
    for count in range(most):
        is_whole = read_into(descriptor, header, offset) == HEADER_BYTES
        length = claimed_length(header) if is_whole else -1
        if not 0 <= length <= limit:
            return count, offset, length > limit
        offset += HEADER_BYTES + length + FOOTER_BYTES
    return most, offset, False


class LocalRecords:
    """Keeps the first files open. A thread opens the others one at a time. Threads may share it."""

    def __init__(self, paths: Sequence[str]) -> None:
        """A file that this module cannot read has no sound record."""
        self._names = [os.fsencode(path) if is_local(path) else b"" for path in paths]
        self._text = np.frombuffer(b"\0".join([*self._names, b""]), np.uint8)
        self._places = np.cumsum([0, *(len(name) + 1 for name in self._names)])
        self._kept: dict[int, int] = {}
        weakref.finalize(self, _close_all, self._kept)

    def read(
        self, numbers: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, data: np.ndarray
    ) -> np.ndarray:
        """Reads record i, framing and all, into data[bounds[i]:bounds[i + 1]].

        numbers are those of the files. Returns what `payload_spans` does.
        """
        kept = np.array([self._descriptor(number) for number in numbers.tolist()], np.int32)
        return _read_records(kept, self._text, self._places[numbers], offsets, bounds, data)

    def _descriptor(self, number: int) -> int:
        if number not in self._kept and len(_all_kept) < _MOST_KEPT_OPEN:
            with contextlib.suppress(OSError):
                descriptor = os.open(self._names[number], os.O_RDONLY)
                _all_kept.add(descriptor)
                if self._kept.setdefault(number, descriptor) != descriptor:
                    _close_all({number: descriptor})
        return self._kept.get(number, -1)


def _close_all(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        _all_kept.discard(descriptor)
        os.close(descriptor)


@cpu_kernel
def _read_records(
    kept: np.ndarray,
    text: np.ndarray,
    names: np.ndarray,
    offsets: np.ndarray,
    bounds: np.ndarray,
    data: np.ndarray,
) -> np.ndarray:
    counts = np.zeros_like(offsets)
    for i in range(len(offsets)):
        descriptor = kept[i] if kept[i] >= 0 else _open(text[names[i] :].ctypes.data, _TO_READ)
        counts[i] = read_into(descriptor, data[bounds[i] : bounds[i + 1]], offsets[i])
        if descriptor != kept[i]:
            _close(descriptor)
    return payload_spans(data, bounds, counts)


@cpu_kernel
def payload_spans(data: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Verifies the framed records at starts in data, of which so many bytes were read.

    Returns the start and stop of each payload, [records, 2]; or -1s if it is not whole and sound.
    """
    spans = np.full((len(counts), 2), -1, np.int64)
    for i in range(len(counts)):
        framed = data[starts[i] : starts[i] + counts[i]]
        length = claimed_length(framed) if counts[i] >= HEADER_BYTES else -1
        stop = HEADER_BYTES + length
        if length >= 0 and stop + FOOTER_BYTES <= counts[i]:
            stored = framed[stop : stop + FOOTER_BYTES].view(np.uint32)[0]
            if masked_crc(framed[HEADER_BYTES:stop]) == stored:
                spans[i, 0], spans[i, 1] = starts[i] + HEADER_BYTES, starts[i] + stop
    return spans
