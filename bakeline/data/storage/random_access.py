"""Reads any records of indexed files into one buffer, with their checksums verified."""

import logging
import zlib
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.storage import files as file_system
from bakeline.data.storage import framing, index, integrity, local_files
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES
from bakeline.data.storage.index_file import Entry
from bakeline.data.storage.remote_records import Fetch, RemoteRecords
from bakeline.errors import DataError
from bakeline.kernels.runtime import pinned

_FRAMING_BYTES = HEADER_BYTES + FOOTER_BYTES

_LOG = logging.getLogger("bakeline")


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
        self._files, self._folder, paths = files, folder, [file.path for file in files]
        if any(path.startswith("gs://") and not file_system.is_in_bucket(path) for path in paths):
            _LOG.warning(
                "TensorFlow fetches a large block of a gs:// file for each record that is read out "
                "of order. Install bakeline's 'cloud' extra, which fetches only the record."
            )
        self._watch = integrity.FileWatch(files, log, seeks=True)
        self._index = index.open_index(files, folder)
        if not skips:
            self._index.require_intact()
        self._index.warn_of_lost_bytes()
        self._offsets = index.current_offsets(self._index, files, folder)
        self.starts = np.array(self._index.starts)
        self._sizes = np.array([entry["size"] for entry in self._index.table])
        self._is_remote = ~np.array(list(map(local_files.is_local, paths)))
        self._local, self._remote = local_files.LocalRecords(paths), RemoteRecords(paths)
        self.reads_ahead = bool(self._is_remote.any())

    def fingerprint(self) -> int:
        """Covers each record's place and each file's last checksum, but no name or time."""

        def last_bytes(entry: Entry) -> bytes:
            if "end" in entry:
                return bytes.fromhex(entry["end"])
            return framing.last_checksum(entry["path"], entry["size"])

        ends = b"".join(file_system.at_once(last_bytes, self._index.table))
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

    def expect(self, files: np.ndarray, numbers: np.ndarray) -> object:
        """Starts to fetch those at URLs. `read` finds them for as long as the result is kept."""
        wanted = self._is_remote[files]
        files, numbers = files[wanted], numbers[wanted]
        return self._fetch(files, *self._extents(files, numbers), is_ahead=True)

    def read(self, files: np.ndarray, numbers: np.ndarray) -> Payloads:
        offsets, sizes = self._extents(files, numbers)
        bounds = np.concatenate([[0], sizes.cumsum()])
        data = pinned.host_empty((int(bounds[-1]),), np.dtype(np.uint8))
        spans, remote = np.full((len(files), 2), -1), np.flatnonzero(self._is_remote[files])
        if len(remote) < len(files):
            spans = self._local.read(files, offsets, bounds, data)
        if len(remote):
            spans[remote] = self._read_remote(
                files[remote], offsets[remote], sizes[remote], bounds[remote], data
            )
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

    def _extents(self, files: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Offsets and sizes. A record that is too long is left to the slow path, to be refused."""
        sizes = self.sizes(files, numbers)
        sizes[(sizes < 0) | (sizes > self._files[0].max_record_bytes + _FRAMING_BYTES)] = 0
        return self._offsets[self.starts[files] + numbers], sizes

    def _fetch(
        self, files: np.ndarray, offsets: np.ndarray, sizes: np.ndarray, *, is_ahead: bool
    ) -> list[Fetch]:
        ranges = zip(files.tolist(), offsets.tolist(), (offsets + sizes).tolist(), strict=True)
        return self._remote.fetch(list(ranges), is_ahead=is_ahead)

    def _read_remote(
        self,
        files: np.ndarray,
        offsets: np.ndarray,
        sizes: np.ndarray,
        starts: np.ndarray,
        data: np.ndarray,
    ) -> np.ndarray:
        """A failed request is no bad record, so it is never skipped."""
        counts = np.zeros_like(sizes)
        for i, fetch in enumerate(self._fetch(files, offsets, sizes, is_ahead=False)):
            try:
                counts[i] = fetch.copy_to(data[starts[i] :])
            except OSError as error:
                path = self._files[files[i]].path
                raise DataError(f"{path} cannot be read: {error.strerror or error}") from error
        return local_files.payload_spans(data, starts, counts)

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
        index.require_current(self._index, stored, file, self._folder)
        return damage
