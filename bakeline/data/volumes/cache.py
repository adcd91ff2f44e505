"""Keeps what was computed from a whole volume, for as long as its files do not change.

An entry is an .npz file beside the record indexes, named KEY.volume.vVERSION.npz. KEY is a digest
of the locations and the settings. Its array "state" is a digest of each file's size and time.
"""

import contextlib
import os
import zipfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from bakeline.data.storage import cache_files
from bakeline.data.volumes import array_files
from bakeline.errors import DataError

VERSION = 1

Arrays = dict[str, np.ndarray]


def cached(
    locations: Sequence[str], settings: Any, folder: str | None, compute: Callable[[], Arrays]
) -> Arrays:
    """settings, plain JSON values, tell everything else that the result depends on."""
    paths = [os.path.abspath(path) for each in locations for path in array_files.paths_of(each)]
    key = cache_files.digest([list(map(os.path.abspath, locations)), settings])
    state, name = cache_files.digest(sorted(_states(paths))), f"{key}.volume.v{VERSION}.npz"
    folders = cache_files.folders(_outermost(paths[0]), folder)
    for candidate in folders:
        damage = (OSError, EOFError, KeyError, ValueError, NotImplementedError, zipfile.BadZipFile)
        with contextlib.suppress(*damage), open(os.path.join(candidate, name), "rb") as file:
            arrays = dict(np.load(file))
            if arrays.pop("state") == state:
                return arrays
    arrays, failures = compute(), []
    for candidate in folders:
        try:
            with cache_files.drafted(candidate, name) as draft, open(draft, "wb") as out:
                np.savez(out, state=state, **arrays)  # type: ignore[arg-type]
            return arrays
        except OSError as error:
            failures.append(str(error))
    raise DataError(f"The volume's cache cannot be written ({'; '.join(failures)}). Set index_dir.")


def _outermost(path: str) -> str:
    """The store that path lies in, if any, so that nothing is written into it."""
    parts = path.split(os.sep)
    ends = (n for n, part in enumerate(parts, 1) if part.lower().endswith((".zarr", ".n5")))
    return os.sep.join(parts[: next(ends, len(parts))])


def _states(paths: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    for path in paths:
        inner = [os.path.join(top, name) for top, _, names in os.walk(path) for name in names]
        for file in inner or [path]:
            if cache_files.FOLDER not in file:
                status = os.stat(file)
                yield file, status.st_size, status.st_mtime_ns
