"""Frames records into a stream, byte for byte as tf.io.TFRecordWriter does."""

import struct
import zlib
from typing import IO

import numpy as np

from bakeline.data.storage import framing
from bakeline.data.storage.checksum import masked_crc
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES
from bakeline.kernels.runtime.threads import cpu_quick

_GATHERED_BYTES = 64 << 10  # Small records share one call for their checksums, and one write.
_BLANK_HEADER, _BLANK_FOOTER = struct.Struct("<Q4x"), bytes(FOOTER_BYTES)


class RecordWriter:
    """compression is "", "GZIP" or "ZLIB". The stream is whole only after finish."""

    def __init__(self, stream: IO[bytes], compression: str) -> None:
        self._stream, self._gathered, self._deflater = stream, bytearray(), None
        if compression:
            self._deflater = zlib.compressobj(wbits=framing.WINDOW_BITS[compression], memLevel=9)

    def write(self, record: bytes) -> None:
        if len(record) >= _GATHERED_BYTES:
            self._write_gathered()
            length = struct.pack("<Q", len(record))
            for part in (length, record):
                self._write(part)
                self._write(struct.pack("<I", framing.masked_crc(part)))
            return
        self._gathered += _BLANK_HEADER.pack(len(record)) + record + _BLANK_FOOTER
        if len(self._gathered) >= _GATHERED_BYTES:
            self._write_gathered()

    def finish(self) -> None:
        self._write_gathered()
        if self._deflater:
            self._stream.write(self._deflater.flush())

    def _write_gathered(self) -> None:
        gathered, self._gathered = self._gathered, bytearray()
        _fill_in_checksums(np.frombuffer(gathered, np.uint8))
        self._write(gathered)

    def _write(self, data: bytes | bytearray) -> None:
        self._stream.write(self._deflater.compress(data) if self._deflater else data)


@cpu_quick
def _fill_in_checksums(framed: np.ndarray) -> None:
    """For whole records, end to end in uint8."""
    at = 0
    while at < len(framed):
        length, start = framed[at : at + 8], at + HEADER_BYTES
        stop = start + length.view(np.int64)[0]
        at = stop + FOOTER_BYTES
        framed[start - 4 : start].view(np.uint32)[0] = masked_crc(length)
        framed[stop:at].view(np.uint32)[0] = masked_crc(framed[start:stop])
