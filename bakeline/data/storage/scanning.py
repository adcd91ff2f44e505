"""Finds where each record of an uncompressed file starts, and finds its way past damage."""

import array
import functools
import struct
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

import numpy as np

from bakeline.data.core.records import RecordFile
from bakeline.data.storage import files, framing
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES, MAX_RECORD_BYTES
from bakeline.errors import DataError

_BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 1 << 16, 4 << 20

_is_header = functools.lru_cache(1 << 16)(framing.is_header)  # small records repeat their lengths


class Damage(NamedTuple):
    first: str = ""  # a message, or "" if there is none
    lost_bytes: int = 0  # in stretches without a usable header


def scan(
    file: RecordFile, found: Callable[[int], None], advance: Callable[[int], object]
) -> Damage:
    """Calls found with each record's offset, and advance with the bytes passed.

    A damaged stretch counts as one record, which fails when it is read. Payloads are not read.
    """
    damage, lost = "", 0
    size = files.stat(file.path).size
    block_bytes = _BLOCK_BYTES if files.is_local(file.path) else _REMOTE_BLOCK_BYTES
    with files.open(file.path) as stream:
        block, block_start = b"", 0
        offset = previous = number = 0
        while offset != size:
            if not 0 <= offset - block_start <= len(block) - HEADER_BYTES:
                advance(min(offset, size) - block_start)
                block_start = min(offset, size)
                stream.seek(block_start)
                block = stream.read(block_bytes)
            header = block[offset - block_start : offset - block_start + HEADER_BYTES]
            if _is_header(header):
                (length,) = struct.unpack_from("<Q", header)
                # TensorFlow must not see a huge length. At the file's end, its read just fails.
                found(offset if length <= MAX_RECORD_BYTES else size)
                previous, number = offset, number + 1
                offset += HEADER_BYTES + length + FOOTER_BYTES
                continue
            # If bytes were lost, the next record starts before the place where it should.
            resumed = next_header(stream, previous + 1, size)
            bad = offset if resumed > offset else previous
            if bad == offset:
                found(offset)
                number += 1
            damage = damage or framing.explain_damage(file, number - 1, bad)
            lost += resumed - bad
            offset = previous = resumed
        advance(size - block_start)
    return Damage(damage, lost)


def records_past_damage(file: RecordFile) -> Iterator[tuple[int, bytes | DataError]]:
    """Each record's number, with its verified bytes or its error. It numbers them as `scan` does.

    A compressed file ends at its first damage.
    """
    number = offset = 0
    offsets = array.array("q")  # found only once there is damage to get past
    while True:
        try:
            for payload in framing.payloads(file, number=number, offset=offset, verify=True):
                yield number, payload
                number += 1
            return
        except DataError as error:
            yield number, error
        if not (offsets or file.compression):
            scan(file, offsets.append, lambda _: None)
        number += 1
        if number >= len(offsets):
            return
        offset = offsets[number]


def describe_loss(path: str, lost_bytes: int, size: int, records: int) -> str:
    """For a file of that size and number of records, whose damaged stretches have lost_bytes."""
    estimate = round(lost_bytes * (records - 1) / (size - lost_bytes)) if size > lost_bytes else 1
    return (
        f"{path} has {lost_bytes:,} bytes in which no record can be found: about "
        f"{max(estimate, 1):,} of its usual size. Each such stretch is counted as one bad record, "
        "so at least as many are lost as are counted."
    )


def next_header(stream: IO[bytes], start: int, size: int) -> int:
    """The offset of the first valid header from start on, or size."""
    for block_start in range(start, size, 16 * _BLOCK_BYTES):
        stream.seek(block_start)
        block = stream.read(16 * _BLOCK_BYTES + HEADER_BYTES - 1)
        if len(block) < HEADER_BYTES:
            break
        windows = np.lib.stride_tricks.sliding_window_view(np.frombuffer(block, "u1"), HEADER_BYTES)
        # A length is below 4 GiB, and its checksum is not 0. That leaves few places to check.
        for at in np.flatnonzero(~windows[:, 4:8].any(axis=1) & windows[:, 8:].any(axis=1)):
            if _is_header(block[at : at + HEADER_BYTES]):
                return block_start + int(at)
    return size
