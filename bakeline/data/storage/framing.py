"""TFRecord framing, read in Python: to detect compression, to sample, and to locate damage.

A record is an 8-byte length, that length's masked CRC-32C, the payload, and the payload's.
"""

import contextlib
import functools
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.data.core.records import MAX_RECORD_BYTES, RecordFile
from bakeline.data.storage import files
from bakeline.errors import DataError
from bakeline.protos.record_pb2 import Example, Features

HEADER_BYTES = 12
FOOTER_BYTES = 4
WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}  # by compression

_CHUNK_BYTES = 1 << 16
_CURE = "Copy the file again in binary mode, or write it anew."


class BadStartError(DataError):
    """A file's first header is damaged, or it is no record file."""


class _Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


def masked_crc(data: bytes | bytearray) -> int:
    return _compiled_crc()(np.frombuffer(data, np.uint8))


@functools.cache
def _compiled_crc() -> Callable[[np.ndarray], int]:
    from bakeline.data.storage import checksum  # Numba is slow to import, and configs need none

    return checksum.masked_crc


def is_header(header: bytes) -> bool:
    length = bytearray(header[:8])  # Read-only bytes would need a compilation of their own.
    return len(header) == HEADER_BYTES and struct.pack("<I", masked_crc(length)) == header[8:]


class _Inflated:
    """The decompressed bytes of a file, which may be several GZIP members end to end."""

    def __init__(self, file: _Stream, compression: str) -> None:
        self._file = file
        self._window_bits = WINDOW_BITS[compression]
        self._inflater = zlib.decompressobj(self._window_bits)
        self._pending = b""

    def read(self, size: int, /) -> bytes:
        parts = []
        while size > 0:
            self._pending = self._pending or self._file.read(_CHUNK_BYTES)
            if self._inflater.eof:
                if not self._pending:
                    break
                self._inflater = zlib.decompressobj(self._window_bits)
            part = self._inflater.decompress(self._pending, size)
            if not part and not self._pending:
                if not self._inflater.eof:
                    raise zlib.error("the compressed stream ends early")
                break
            self._pending = self._inflater.unconsumed_tail or self._inflater.unused_data
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


@contextlib.contextmanager
def _opened(file: RecordFile, offset: int = 0) -> Iterator[_Stream]:
    try:
        with files.open(file.path) as stream:
            stream.seek(offset)
            yield _Inflated(stream, file.compression) if file.compression else stream
    except OSError as error:
        raise DataError(f"{file.path} cannot be read: {error.strerror or error}") from error


def identify(path: str, max_record_bytes: int = MAX_RECORD_BYTES) -> RecordFile | None:
    """Detects a file's compression from its bytes. Returns None if it holds no record."""
    # Plain comes first, because a record's length can begin with GZIP's magic number.
    for compression in ("", *WINDOW_BITS):
        file = RecordFile(path, compression, max_record_bytes)
        with contextlib.suppress(zlib.error), _opened(file) as stream:
            header = stream.read(HEADER_BYTES)
            if not header:
                return None
            if is_header(header):
                if (length := struct.unpack_from("<Q", header)[0]) > MAX_RECORD_BYTES:
                    raise BadStartError(
                        f"{_place(file, 0, 0)}: {_TooLongError(length, max_record_bytes)}"
                    )
                return file
    raise BadStartError(
        f"{path}, record 0 at byte 0: this is not the start of a TFRecord file, whether plain, "
        "GZIP or ZLIB. If it is some other file, narrow input_path; else write it anew."
    )


def payloads(
    file: RecordFile, *, number: int = 0, offset: int = 0, verify: bool = False
) -> Iterator[bytes]:
    """Yields each record's bytes, checking the framing and, with verify, their checksums.

    An uncompressed file may be entered at the record of that number and offset.
    """
    with _opened(file, offset) as stream:
        while True:
            try:
                payload = _next_payload(stream, file.max_record_bytes, verify)
            except _TooLongError as error:
                raise DataError(f"{_place(file, number, offset)}: {error}") from None
            except (_FramingError, zlib.error) as error:
                raise DataError(f"{_place(file, number, offset)}: {error}. {_CURE}") from None
            if payload is None:
                return
            yield payload
            number += 1
            offset += HEADER_BYTES + len(payload) + FOOTER_BYTES


def end_of_record(path: str, offset: int) -> int | None:
    """By the header at offset in an uncompressed file, or None if there is no header."""
    with _opened(RecordFile(path), offset) as stream:
        header = stream.read(HEADER_BYTES)
    if not is_header(header):
        return None
    return offset + HEADER_BYTES + struct.unpack_from("<Q", header)[0] + FOOTER_BYTES


def last_checksum(path: str, size: int) -> bytes:
    """The last bytes of a file of that size."""
    with _opened(RecordFile(path), max(size - FOOTER_BYTES, 0)) as stream:
        return stream.read(FOOTER_BYTES)


def features_of(record: bytes) -> Features:
    """An Example's features, a SequenceExample's context, or none for any other bytes."""
    try:
        return Example.FromString(record).features
    except DecodeError:
        return Features()


class _FramingError(Exception):
    pass


class _TooLongError(Exception):
    def __init__(self, length: int, limit: int) -> None:
        cure = "Raise max_record_bytes in the reader."
        if length > MAX_RECORD_BYTES:
            cure = "No record can hold more than 2 GiB. Write the file anew, with smaller records."
        super().__init__(
            f"the record claims {length:,} bytes, above the limit of {limit:,}. {cure}"
        )


def _next_payload(stream: _Stream, limit: int, verify: bool) -> bytes | None:
    header = stream.read(HEADER_BYTES)
    if not header:
        return None
    if len(header) < HEADER_BYTES:
        raise _FramingError("the file is cut off")
    if not is_header(header):
        raise _FramingError("the record's length is corrupt")
    (length,) = struct.unpack("<Q", header[:8])
    if length > limit:
        raise _TooLongError(length, limit)
    payload, footer = stream.read(length), stream.read(FOOTER_BYTES)
    if len(payload) + len(footer) < length + FOOTER_BYTES:
        raise _FramingError("the file is cut off")
    if verify and struct.pack("<I", masked_crc(payload)) != footer:
        raise _FramingError("the record is corrupt (its checksum differs)")
    return payload


def _place(file: RecordFile, number: int, offset: int) -> str:
    after = " of the decompressed data" if file.compression else ""
    return f"{file.path}, record {number} at byte {offset}{after}"


def explain_damage(file: RecordFile, number: int, offset: int | None = None) -> str:
    """Says where and why reading a record failed. Without its offset, walks the file to find it."""
    first, offset = (0, 0) if offset is None else (number, offset)
    try:
        for index, payload in enumerate(payloads(file, number=first, offset=offset), first):
            if index == number:
                return (
                    f"{_place(file, number, offset)}: the record is corrupt (its checksum "
                    f"differs), or reading it failed. {_CURE}"
                )
            offset += HEADER_BYTES + len(payload) + FOOTER_BYTES
    except DataError as error:
        return str(error)
    return f"{_place(file, number, offset)}: reading failed. Was the file changed while in use?"
