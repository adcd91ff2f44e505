"""The offsets of all records in a list of files, scanned once and cached.

Version 1 of the cache file, little-endian:

    8 bytes   "BAKEIDX\\n"
    uint32    the version
    uint32    the length of the table, a multiple of 8
    table     JSON, padded with spaces: each file's path, size, time, record count and damage,
              and optionally its lost bytes and the CRC-32 of its offsets
    int64 []  each record's offset, file after file

A cache file is named after the paths, sizes and times that it covers, and is never changed. So a
changed record file is noticed, and writers that race each other write the same bytes.
"""

import array
import contextlib
import itertools
import json
import logging
import os
import struct
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from tqdm import tqdm

from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, framing, integrity, scanning
from bakeline.data.storage import files as file_system
from bakeline.data.storage.cache_files import digest
from bakeline.errors import DataError

VERSION = 1

_MAGIC = b"BAKEIDX\n"
_HEADER = struct.Struct("<8sII")

_LOG = logging.getLogger("bakeline")


@dataclass(frozen=True)
class Index:
    path: str
    table: tuple[dict[str, Any], ...]
    header_words: int  # of 8 bytes, before the offsets
    _rescanned: set[int] = field(default_factory=set, compare=False)

    @property
    def starts(self) -> list[int]:
        """Each file's first record, counted over all files, and then the total."""
        return [0, *itertools.accumulate(entry["records"] for entry in self.table)]

    def require_intact(self) -> None:
        for entry in self.table:
            if entry["damage"]:
                raise DataError(entry["damage"])

    def offsets(self) -> np.ndarray:
        """int64 [records]. Raises DataError if the cache file is gone or damaged."""
        try:
            with file_system.open(self.path) as file:
                offsets = np.frombuffer(file.read(), "<i8")[self.header_words :]
        except (OSError, ValueError) as error:
            raise DataError(f"The record index {self.path} cannot be read: {error}") from error
        starts = self.starts
        parts = zip(self.table, np.split(offsets, starts[1:-1]), strict=True)
        if len(offsets) != starts[-1] or not all(itertools.starmap(_are_intact, parts)):
            raise DataError(f"The record index {self.path} is damaged.")
        return offsets

    def warn_of_lost_bytes(self) -> None:
        for entry in self.table:
            if lost := entry.get("lost_bytes"):
                sizes = entry["size"], entry["records"]
                _LOG.warning("%s", scanning.describe_loss(entry["path"], lost, *sizes))

    def require_current(self, file: RecordFile, number: int) -> None:
        """Scans one file again. If the index does not fit it, deletes the index and raises."""
        if number in self._rescanned:
            return
        offsets = array.array("q")
        scanning.scan(file, offsets.append, lambda _: None)
        entry = self.table[number]
        if entry["records"] != len(offsets) or not _are_intact(entry, np.asarray(offsets)):
            with contextlib.suppress(OSError):
                file_system.remove(self.path)
            raise DataError(
                f"{file.path} does not fit the record index {self.path}: the file changed after it "
                "was scanned. Build the dataset again, which scans it anew."
            )
        self._rescanned.add(number)


def open_index(files: Sequence[RecordFile], folder: str | None = None) -> Index:
    """Finds the files' index, or makes it in the first cache folder that can be written to.

    Compressed files cannot be sought in, so they count as holding no records.
    """
    states = list(map(_entry, files, integrity.states_of(files)))
    stem = digest([state["path"] for state in states])
    name = f"{stem}-{digest(states)}.v{VERSION}"
    folders = cache_files.folders(states[0]["path"], folder)
    for candidate in folders:
        with contextlib.suppress(DataError):  # absent or damaged: it is only a cache
            index = read(os.path.join(candidate, name))
            if _fits(index, states):
                return index

    table, offsets = _scan(files, states)
    failures = []
    for candidate in folders:
        try:
            path = _write(candidate, name, table, offsets)
        except OSError as error:
            failures.append(str(error))
            continue
        _LOG.info("Indexed %d records in %s", len(offsets), path)
        _remove_outdated(candidate, stem, name)
        return read(path)
    raise DataError(f"The record index cannot be written ({'; '.join(failures)}). Set index_dir.")


def current_offsets(index: Index, files: Sequence[RecordFile], folder: str | None) -> np.ndarray:
    """The index's offsets, scanned anew if another job has deleted or damaged its file."""
    try:
        return index.offsets()
    except DataError as error:
        fresh = open_index(files, folder)
        if fresh.starts != index.starts:
            cause = "The files changed after the dataset was built. Build it again."
            raise DataError(f"{error} {cause}") from None
        return fresh.offsets()


def read(path: str) -> Index:
    """Reads a cache file's table, and checks that the offsets are all there."""
    try:
        size = file_system.stat(path).size
        with file_system.open(path) as file:
            magic, version, length = _HEADER.unpack(file.read(_HEADER.size))
            if (magic, version) != (_MAGIC, VERSION) or length % 8 or length > size:
                raise ValueError(f"it is no index of version {VERSION}")
            table = tuple(json.loads(file.read(length)))
        if not all(_is_entry(entry) for entry in table):
            raise ValueError("its table is damaged")
        index = Index(path, table, (_HEADER.size + length) // 8)
        if size != 8 * (index.header_words + index.starts[-1]):
            raise ValueError("it is cut off")
    except (OSError, struct.error, ValueError, TypeError, KeyError, RecursionError) as error:
        raise DataError(f"The record index {path} cannot be read: {error}") from error
    return index


def _is_entry(entry: Any) -> bool:
    texts = isinstance(entry["path"], str) and isinstance(entry["damage"], str)
    return texts and isinstance(entry["records"], int) and entry["records"] >= 0


def _entry(file: RecordFile, state: file_system.FileState | None) -> dict[str, Any]:
    if state is None:
        raise DataError(f"{file.path} was deleted while in use.")
    path = os.path.abspath(file.path) if file_system.is_local(file.path) else file.path
    return {"path": path, **state._asdict()}


def _checksum(offsets: np.ndarray) -> int:
    return zlib.crc32(offsets.astype("<i8", copy=False).data)


def _are_intact(entry: dict[str, Any], offsets: np.ndarray) -> bool:
    if "crc32" in entry:
        return entry["crc32"] == _checksum(offsets)
    # Without a checksum: offsets that rise name each record once, or fail when they are read.
    rises = bool((offsets[1:] > offsets[:-1]).all())
    return (rises or bool(entry["damage"])) and not offsets[:1].any()


def _fits(index: Index, states: Sequence[dict[str, Any]]) -> bool:
    """Sizes and times can survive a rewrite, so each file's last record must be in its place."""
    if [{key: entry.get(key) for key in states[0]} for entry in index.table] != states:
        return False
    offsets = index.offsets()

    def fits(entry: dict[str, Any], end: int) -> bool:
        if entry["damage"] or not entry["records"]:
            return "lost_bytes" in entry or not entry["damage"]
        return framing.end_of_record(entry["path"], int(offsets[end - 1])) == entry["size"]

    with ThreadPoolExecutor(16) as pool:
        return all(pool.map(fits, index.table, index.starts[1:]))


def _scan(
    files: Sequence[RecordFile], states: Sequence[dict[str, Any]]
) -> tuple[list[dict[str, Any]], "array.array[int]"]:
    table, offsets = [], array.array("q")
    total = sum(state["size"] for state in states)
    with tqdm(desc="Indexing records", total=total, unit="B", unit_scale=True, delay=1) as progress:
        for file, state in zip(files, states, strict=True):
            before, damage = len(offsets), scanning.Damage()
            if file.compression:
                progress.update(state["size"])
            else:
                damage = scanning.scan(file, offsets.append, progress.update)
            found = {"records": len(offsets) - before, "damage": damage.first}
            checksum = _checksum(np.asarray(offsets[before:]))
            table.append({**state, **found, "lost_bytes": damage.lost_bytes, "crc32": checksum})
    return table, offsets


def _write(folder: str, name: str, table: list[dict[str, Any]], offsets: "array.array[int]") -> str:
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % 8)
    words = np.frombuffer(offsets, np.int64).astype("<i8", copy=False)
    with cache_files.drafted(folder, name) as draft, file_system.open(draft, "wb") as file:
        file.write(_HEADER.pack(_MAGIC, VERSION, len(text)) + text)
        for start in range(0, len(words), 1 << 20):
            file.write(words[start : start + (1 << 20)].tobytes())
    return os.path.join(folder, name)


def _remove_outdated(folder: str, stem: str, current: str) -> None:
    with contextlib.suppress(OSError):
        for name in file_system.listdir(folder):
            if name.startswith(stem) and name.endswith(f".v{VERSION}") and name != current:
                file_system.remove(os.path.join(folder, name))
