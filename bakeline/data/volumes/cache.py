"""Keeps what was computed from a whole volume, for as long as its files do not change.

An entry is an .npz file beside the record indexes, named KEY.volume.vVERSION.npz. KEY is a digest
of the locations and the settings. Its array "state" is a digest of each file's size and time.
"stamp", which older entries lack, covers the time of each file's status, which no copy can keep.
"""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bakeline.data.storage import cache_files
from bakeline.data.volumes import array_files
from bakeline.data.volumes.stored import StoredArray
from bakeline.errors import DataError

VERSION = 1

Arrays = dict[str, np.ndarray]


def cached(
    locations: Sequence[str],
    settings: Any,
    folder: str | None,
    compute: Callable[[], Arrays],
    sources: Sequence[StoredArray] = (),
) -> Arrays:
    """settings, plain JSON values, tell everything else that the result depends on.

    sources are the arrays at those locations, which know where their values really lie.
    """
    quirks = [array.quirk for array in sources]
    paths = [os.path.abspath(path) for each in locations for path in array_files.paths_of(each)]
    key = cache_files.digest(
        [list(map(os.path.abspath, locations)), settings, *filter(None, quirks)]
    )
    named = {
        os.path.join(top, n) for path in paths for top, _, names in os.walk(path) for n in names
    }
    every = sorted(named.union(*map(files_of, sources)))
    found = {path: os.stat(path) for path in every if cache_files.FOLDER not in path}
    state = cache_files.digest([(path, s.st_size, s.st_mtime_ns) for path, s in found.items()])
    stamp = cache_files.digest([status.st_ctime_ns for status in found.values()])
    name = f"{key}.volume.v{VERSION}.npz"
    folders = cache_files.folders(_outermost(paths[0]), folder)
    for candidate in folders:
        damage = (OSError, EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile)
        with contextlib.suppress(*damage), open(os.path.join(candidate, name), "rb") as file:
            arrays = dict(np.load(file))
            if arrays.pop("state") == state and arrays.pop("stamp", stamp) == stamp:
                return arrays
    arrays, failures = compute(), []
    for candidate in folders:
        try:
            with cache_files.drafted(candidate, name) as draft, open(draft, "wb") as out:
                np.savez(out, state=state, stamp=stamp, **arrays)  # type: ignore[arg-type]
            return arrays
        except OSError as error:
            failures.append(str(error))
    raise DataError(f"The volume's cache cannot be written ({'; '.join(failures)}). Set index_dir.")


def _outermost(path: str) -> str:
    """The store that path lies in, if any, so that nothing is written into it."""
    parts = path.split(os.sep)
    ends = (n for n, part in enumerate(parts, 1) if part.lower().endswith((".zarr", ".n5")))
    return os.sep.join(parts[: next(ends, len(parts))])


def files_of(array: StoredArray) -> Iterator[str]:
    """Those that hold its values, wherever links lead."""
    for path in array.sources:
        if os.path.isdir(path):
            yield from (entry.path for entry in os.scandir(path) if entry.is_file())
        else:
            yield path
