"""The offsets of all records in a list of files, scanned once and cached.

A cache file is named after the paths, sizes and times that it covers, and is never changed. So a
changed record file is noticed, and writers that race each other write the same bytes.
"""

import contextlib
import logging
import os
from collections.abc import Sequence

import numpy as np

from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, catalogs, index_file
from bakeline.data.storage import files as file_system
from bakeline.data.storage.cache_files import digest
from bakeline.data.storage.index_file import VERSION, Entry, Index, read
from bakeline.errors import DataError

_LOG = logging.getLogger("bakeline")


def open_index(files: Sequence[RecordFile], folder: str | None = None) -> Index:
    """Finds the files' index, or makes it in the first cache folder that can be written to.

    Compressed files cannot be sought in, so they count as holding no records.
    """
    states = catalogs.states_of([file.path for file in files])
    stem = digest([state["path"] for state in states])
    name = f"{stem}-{digest(states)}.v{VERSION}"
    folders = cache_files.folders(states[0]["path"], folder)
    for candidate in folders:
        with contextlib.suppress(DataError):  # absent or damaged: it is only a cache
            index = read(os.path.join(candidate, name))
            if _fits(index, states):
                return index

    try:
        parts = catalogs.parts_of(files, states, folder)
    except OSError as error:
        raise DataError(f"{error.filename} cannot be read: {error.strerror}") from error
    try:
        index = read(index_file.store(folders, name, parts))
    except OSError as error:
        raise DataError(f"The record index cannot be written ({error}). Set index_dir.") from None
    _LOG.info("Indexed %d records in %s", index.starts[-1], index.path)
    _remove_outdated(os.path.dirname(index.path), stem, name)
    return index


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


def require_current(index: Index, file: RecordFile, number: int, folder: str | None) -> None:
    """Scans one file again. If the index does not fit it, deletes the index and raises."""
    if number in index.rescanned:
        return
    entry = index.table[number]
    (part,) = index_file.scan([file], [{key: entry[key] for key in ("path", "size", "time")}])
    if entry["records"] != len(part.offsets) or not index_file.are_intact(entry, part.offsets):
        catalogs.remember([part], folder)
        with contextlib.suppress(OSError):
            file_system.remove(index.path)
        beside = f" If its folder has a {catalogs.NAME}, renew that with `bakeline index`."
        raise DataError(
            f"{file.path} does not fit the record index {index.path}: the file changed after it "
            "was scanned. Build the dataset again, which scans it anew."
            + beside
            * (not file_system.is_local(file.path))
        )
    index.rescanned.add(number)


def _fits(index: Index, states: Sequence[Entry]) -> bool:
    if [{key: entry.get(key) for key in states[0]} for entry in index.table] != states:
        return False
    return index_file.are_in_place(index.parts())


def _remove_outdated(folder: str, stem: str, current: str) -> None:
    with contextlib.suppress(OSError):
        for name in file_system.listdir(folder):
            if name.startswith(stem) and name.endswith(f".v{VERSION}") and name != current:
                file_system.remove(os.path.join(folder, name))
