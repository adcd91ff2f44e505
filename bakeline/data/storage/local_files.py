"""Reads records from local files in compiled calls, which hold no GIL."""

import os

import numba
import numpy as np

from bakeline.data.storage import files
from bakeline.data.storage.checksum import masked_crc
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES
from bakeline.kernels.runtime.threads import cpu_kernel

_pread = numba.types.ExternalFunction(
    "pread", numba.intp(numba.int32, numba.uintp, numba.uintp, numba.int64)
)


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


@cpu_kernel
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


@cpu_kernel
def read_records(
    descriptors: np.ndarray, offsets: np.ndarray, bounds: np.ndarray, data: np.ndarray
) -> np.ndarray:
    """Reads record i, framing and all, into data[bounds[i]:bounds[i + 1]], and verifies it.

    Returns the start and stop of each payload, [records, 2]; or -1s if it is not whole and sound.
    """
    spans = np.full((len(offsets), 2), -1, np.int64)
    for i in range(len(offsets)):
        framed = data[bounds[i] : bounds[i + 1]]
        count = read_into(descriptors[i], framed, offsets[i])
        length = claimed_length(framed) if count >= HEADER_BYTES else -1
        stop = HEADER_BYTES + length
        if length >= 0 and stop + FOOTER_BYTES <= count:
            stored = framed[stop : stop + FOOTER_BYTES].view(np.uint32)[0]
            if masked_crc(framed[HEADER_BYTES:stop]) == stored:
                spans[i, 0], spans[i, 1] = bounds[i] + HEADER_BYTES, bounds[i] + stop
    return spans
