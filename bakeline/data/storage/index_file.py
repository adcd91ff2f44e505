"""The stored form of a record index, and the scan that fills it.

Version 1, little-endian:

    8 bytes   "BAKEIDX\\n"
    uint32    the version
    uint32    the length of the table, a multiple of 8
    table     JSON, padded with spaces: each file's path, size, time, record count and damage,
              and optionally its lost bytes, the CRC-32 of its offsets, and its last 4 bytes in hex
    int64 []  each record's offset, file after file
"""

import array
import itertools
import json
import logging
import os
import struct
import threading
import zlib
from collections.abc import Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, framing, scanning
from bakeline.data.storage import files as file_system
from bakeline.errors import DataError

VERSION = 1

_MAGIC = b"BAKEIDX\n"
_HEADER = struct.Struct("<8sII")
_REMOTE_PROBES = 4

_LOG = logging.getLogger("bakeline")

Entry = dict[str, Any]  # a row of the table


class Part(NamedTuple):
    """What an index holds of one file."""

    entry: Entry
    offsets: np.ndarray


@dataclass(frozen=True)
class Index:
    path: str
    table: tuple[Entry, ...]
    header_words: int  # of 8 bytes, before the offsets
    rescanned: set[int] = field(default_factory=set, compare=False)  # files found to fit it still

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
        parts = self._parts(offsets)
        if len(offsets) != self.starts[-1] or not all(itertools.starmap(are_intact, parts)):
            raise DataError(f"The record index {self.path} is damaged.")
        return offsets

    def parts(self) -> list[Part]:
        return self._parts(self.offsets())

    def _parts(self, offsets: np.ndarray) -> list[Part]:
        return list(map(Part, self.table, np.split(offsets, self.starts[1:-1])))

    def warn_of_lost_bytes(self) -> None:
        for entry in self.table:
            if lost := entry.get("lost_bytes"):
                sizes = entry["size"], entry["records"]
                _LOG.warning("%s", scanning.describe_loss(entry["path"], lost, *sizes))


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


def _checksum(offsets: np.ndarray) -> int:
    return zlib.crc32(offsets.astype("<i8", copy=False).data)


def are_intact(entry: Entry, offsets: np.ndarray) -> bool:
    if "crc32" in entry:
        return entry["crc32"] == _checksum(offsets)
    # Without a checksum: offsets that rise name each record once, or fail when they are read.
    rises = bool((offsets[1:] > offsets[:-1]).all())
    return (rises or bool(entry["damage"])) and not offsets[:1].any()


def are_in_place(parts: Sequence[Part]) -> bool:
    """Sizes and times can survive a rewrite, so each file's last record must be in its place.

    Of the files at URLs, only a few are looked at.
    """

    def fits(part: Part) -> bool:
        entry, path, size = part.entry, part.entry["path"], part.entry["size"]
        if entry["damage"] or not entry["records"]:
            return "lost_bytes" in entry or not entry["damage"]
        if "end" in entry and entry["end"] != framing.last_checksum(path, size).hex():
            return False
        return framing.end_of_record(path, int(part.offsets[-1])) == size

    local = [part for part in parts if file_system.is_local(part.entry["path"])]
    remote = [part for part in parts if not file_system.is_local(part.entry["path"])]
    return all(file_system.at_once(fits, local + remote[:: len(remote) // _REMOTE_PROBES + 1]))


def scan(files: Sequence[RecordFile], states: Sequence[Entry]) -> list[Part]:
    """Takes each file's path, size and time. Compressed files count as holding no records."""
    is_over = threading.Event()

    def advance(count: int) -> None:
        if is_over.is_set():  # by Ctrl-C, or another file's error
            raise CancelledError
        progress.update(count)

    def part(file: RecordFile, state: Entry) -> Part:
        found, damage = array.array("q"), scanning.Damage()
        if file.compression:
            advance(state["size"])
        else:
            damage = scanning.scan(file, found.append, advance)
        offsets = np.asarray(found)
        entry = {"records": len(offsets), "damage": damage.first, "lost_bytes": damage.lost_bytes}
        end = framing.last_checksum(file.path, state["size"]).hex()
        return Part({**state, **entry, "crc32": _checksum(offsets), "end": end}, offsets)

    total = sum(state["size"] for state in states)
    is_local = all(file_system.is_local(file.path) for file in files)
    with (
        tqdm(desc="Indexing records", total=total, unit="B", unit_scale=True, delay=1) as progress,
        ThreadPoolExecutor(1 if is_local else file_system.AT_ONCE) as pool,
    ):
        try:
            return list(pool.map(part, files, states))
        finally:
            is_over.set()


def store(folders: Sequence[str], name: str, parts: Sequence[Part]) -> str:
    """Writes to the first of the cache folders that allows it, and returns the path."""
    failures = []
    for folder in folders:
        try:
            with cache_files.drafted(folder, name) as draft:
                write(draft, parts)
            return os.path.join(folder, name)
        except OSError as error:
            failures.append(str(error))
    raise OSError("; ".join(failures))


def write(path: str, parts: Sequence[Part]) -> None:
    text = json.dumps([part.entry for part in parts]).encode()
    text += b" " * (-len(text) % 8)
    with file_system.open(path, "wb") as file:
        file.write(_HEADER.pack(_MAGIC, VERSION, len(text)) + text)
        for _, offsets in parts:
            for start in range(0, len(offsets), 1 << 20):
                file.write(offsets[start : start + (1 << 20)].astype("<i8").tobytes())
