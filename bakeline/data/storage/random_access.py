"""Reads any records of indexed files into one buffer, with their checksums verified."""

import contextlib
import os
import weakref
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np

from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.storage import files as file_system
from bakeline.data.storage import framing, index, integrity, local_files
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES
from bakeline.errors import DataError
from bakeline.kernels.runtime import pinned

_FRAMING_BYTES = HEADER_BYTES + FOOTER_BYTES
_MOST_KEPT_OPEN = 128


class Payloads(NamedTuple):
    data: np.ndarray  # uint8
    spans: np.ndarray  # int64 [records, 2]: each one's start and stop in data, or -1s
    damage: dict[int, str]  # by place in the request, for those of -1s


class Records(Protocol):
    starts: np.ndarray  # the number of records before each file, and then of all

    def read(self, files: np.ndarray, numbers: np.ndarray) -> Payloads: ...


def joined(payloads: Sequence[bytes]) -> Payloads:
    bounds = np.cumsum([0, *map(len, payloads)])
    data = np.frombuffer(bytearray().join(payloads), np.uint8)
    return Payloads(data, np.column_stack([bounds[:-1], bounds[1:]]), {})


class IndexedFiles:
    """Records are counted over all files. Threads may share it."""

    def __init__(
        self, files: Sequence[RecordFile], folder: str | None, log: WarningLog, *, skips: bool
    ) -> None:
        self._files = files
        self._watch = integrity.FileWatch(files, log, seeks=True)
        self._index = index.open_index(files, folder)
        if not skips:
            self._index.require_intact()
        self._index.warn_of_lost_bytes()
        self._offsets = index.current_offsets(self._index, files, folder)
        self.starts = np.array(self._index.starts)
        self._sizes = np.array([entry["size"] for entry in self._index.table])
        self._is_local = [local_files.is_local(file.path) for file in files]
        self._open: dict[int, int] = {}
        weakref.finalize(self, _close_all, self._open)

    def fingerprint(self) -> int:
        """Covers each record's place and each file's last checksum, but no name or time."""

        def last_bytes(file: RecordFile, size: int) -> bytes:
            with file_system.open(file.path) as stream:
                stream.seek(max(size - FOOTER_BYTES, 0))
                return stream.read(FOOTER_BYTES)

        with ThreadPoolExecutor(16) as pool:
            ends = b"".join(pool.map(last_bytes, self._files, self._sizes.tolist()))
        return zlib.crc32(
            ends + self._sizes.astype("<i8").tobytes(), zlib.crc32(self._offsets.data)
        )

    def sizes(self, files: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """In bytes, with their framing."""
        records = self.starts[files] + numbers
        is_last = records + 1 == self.starts[files + 1]
        ends = np.where(is_last, self._sizes[files], self._offsets[records + ~is_last])
        return ends - self._offsets[records]

    def check_unchanged(self) -> None:
        self._watch.check_all()

    def read(self, files: np.ndarray, numbers: np.ndarray) -> Payloads:
        offsets, sizes = self._offsets[self.starts[files] + numbers], self.sizes(files, numbers)
        # A record that is too long is refused by the slow path, before it is allocated.
        sizes[(sizes < 0) | (sizes > self._files[0].max_record_bytes + _FRAMING_BYTES)] = 0
        bounds = np.concatenate([[0], sizes.cumsum()])
        data = pinned.host_empty((int(bounds[-1]),), np.dtype(np.uint8))
        with contextlib.ExitStack() as stack:
            opened = {file: self._descriptor(file, stack) for file in set(files.tolist())}
            descriptors = np.array([opened[file] for file in files.tolist()], np.int32)
            spans = np.full((len(files), 2), -1)
            if descriptors.max() >= 0:
                spans = local_files.read_records(descriptors, offsets, bounds, data)
        damage = {}
        for i in np.flatnonzero(spans[:, 0] < 0).tolist():
            payload = self._read_slowly(int(files[i]), int(numbers[i]), int(offsets[i]))
            if isinstance(payload, str):
                damage[i] = payload
                continue
            start = bounds[i]
            if len(payload) > sizes[i]:  # the next offset is that of damage
                start, data = len(data), np.append(data, np.empty(len(payload), np.uint8))
            data[start : start + len(payload)] = np.frombuffer(payload, np.uint8)
            spans[i] = start, start + len(payload)
        return Payloads(data, spans, damage)

    def _descriptor(self, file: int, stack: contextlib.ExitStack) -> int:
        """-1 for a file that must be read slowly."""
        if (descriptor := self._open.get(file)) is not None:
            return descriptor
        if not self._is_local[file]:
            return -1
        try:
            descriptor = os.open(self._files[file].path, os.O_RDONLY)
        except OSError:
            return -1
        is_full = len(self._open) >= _MOST_KEPT_OPEN
        if is_full or self._open.setdefault(file, descriptor) != descriptor:
            stack.callback(os.close, descriptor)
        return descriptor

    def _read_slowly(self, file: int, number: int, offset: int) -> bytes | str:
        """The payload, or what is wrong with the record. Raises if the file has changed."""
        stored = self._files[file]
        try:
            records = framing.payloads(stored, number=number, offset=offset, verify=True)
            if (payload := next(records, None)) is not None:
                return payload
            damage = framing.explain_damage(stored, number)
        except DataError as error:
            damage = str(error)
        self._watch.check(file)
        self._index.require_current(stored, file)
        return damage


def _close_all(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
