"""What is known of the record files in one folder at a URL, where a scan is a download.

A catalog is an index file whose paths are plain names, so it serves any choice of the folder's
files. Reading keeps one in the cache. Another may lie in the folder, and is only ever written on
request. If that was made before the upload, its times are 0, and match any.
"""

import collections
import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, files, index_file, writing
from bakeline.data.storage.index_file import Entry, Index, Part
from bakeline.errors import DataError

NAME = f".bakeline-shards.v{index_file.VERSION}"


def states_of(paths: Sequence[str]) -> list[Entry]:
    """Each file's path, size and time."""
    states = []
    for path, state in zip(paths, files.states(paths), strict=True):
        if state is None:
            raise DataError(f"{path} was deleted while in use.")
        states.append({"path": os.path.abspath(path) if files.is_local(path) else path})
        states[-1] |= state._asdict()
    return states


def sound_files(paths: Iterable[str], index_dir: str | None) -> set[str]:
    """Those at URLs that are known to be uncompressed and to hold records, with no damage."""
    found = set()
    for folder, remote in _by_folder(path for path in paths if not files.is_local(path)).items():
        if known := list(_catalogs(folder, index_dir)):
            states = {state["path"]: state for state in states_of(remote)}
            entries = (_matching(entry, folder, states) for each in known for entry in each.table)
            found |= {e["path"] for e in entries if e and e["records"] and not e["damage"]}
    return found


def parts_of(
    record_files: Sequence[RecordFile], states: Sequence[Entry], index_dir: str | None
) -> list[Part]:
    """Scans the files that no catalog has. Of a machine's ranks, one does so for all."""
    remote = {state["path"]: state for state in states if not files.is_local(state["path"])}
    if not remote:
        return index_file.scan(record_files, states)
    cache = cache_files.folders(min(remote), index_dir)[0]
    with cache_files.turn(cache, cache_files.digest(list(remote))):
        parts: dict[str, Part] = {}
        for folder, paths in _by_folder(remote).items():
            parts |= _look_up(folder, {path: remote[path] for path in paths}, index_dir)
        pairs = zip(record_files, states, strict=True)
        if new := {s["path"]: (file, s) for file, s in pairs if s["path"] not in parts}:
            scanned = index_file.scan(*zip(*new.values(), strict=True))
            remember(scanned, index_dir)
            parts |= zip(new, scanned, strict=True)
    return [parts[state["path"]] for state in states]


def remember(parts: Iterable[Part], index_dir: str | None) -> None:
    """Adds those of files at URLs to the cache's catalogs, if it can."""
    remote = {part.entry["path"]: part for part in parts if not files.is_local(part.entry["path"])}
    for folder, paths in _by_folder(remote).items():
        merged = _merged(_cached(folder, index_dir), [remote[path] for path in paths])
        with contextlib.suppress(OSError):
            index_file.store(cache_files.folders(paths[0], index_dir), _cache_name(folder), merged)


def publish(record_files: Sequence[RecordFile]) -> dict[str, int]:
    """Scans the files, and adds them to the catalog in their folder. Gives its records by path."""
    states = states_of([file.path for file in record_files])
    states = [{**s, "time": 0} if files.is_local(s["path"]) else s for s in states]
    parts = {part.entry["path"]: part for part in index_file.scan(record_files, states)}
    counts = {}
    for folder, paths in _by_folder(parts).items():
        path, names = os.path.join(folder, NAME), set(files.listdir(folder))
        merged = _merged([path], [parts[each] for each in paths])
        with writing.drafted(path) as draft:
            index_file.write(draft, [part for part in merged if part.entry["path"] in names])
        counts[path] = sum(len(parts[each].offsets) for each in paths)
    return counts


def _look_up(folder: str, states: dict[str, Entry], index_dir: str | None) -> dict[str, Part]:
    found: dict[str, Part] = {}
    for catalog in _catalogs(folder, index_dir):
        wanted = {path: state for path, state in states.items() if path not in found}
        if any(_matching(entry, folder, wanted) for entry in catalog.table):
            with contextlib.suppress(DataError):
                pairs = ((_matching(e, folder, wanted), offsets) for e, offsets in catalog.parts())
                parts = [Part(entry, offsets) for entry, offsets in pairs if entry]
                if index_file.are_in_place(parts):
                    found |= {part.entry["path"]: part for part in parts}
    return found


def _matching(entry: Entry, folder: str, states: dict[str, Entry]) -> Entry | None:
    """The entry with its file's present state, if that is one of states and has not changed."""
    state = states.get(os.path.join(folder, entry["path"]))
    if state and entry.get("size") == state["size"] and entry.get("time") in (0, state["time"]):
        return {**entry, **state}
    return None


def _merged(earlier: Sequence[str], parts: Sequence[Part]) -> list[Part]:
    """With the other files of the first catalog that can be read."""
    merged = {}
    for path in earlier:
        with contextlib.suppress(DataError):
            merged = {part.entry["path"]: part for part in index_file.read(path).parts()}
            break
    for entry, offsets in parts:
        name = os.path.basename(entry["path"])
        merged[name] = Part({**entry, "path": name}, offsets)
    return list(merged.values())


def _catalogs(folder: str, index_dir: str | None) -> Iterator[Index]:
    for path in (*_cached(folder, index_dir), os.path.join(folder, NAME)):
        with contextlib.suppress(DataError):  # absent or damaged, so that the files are scanned
            yield index_file.read(path)


def _cached(folder: str, index_dir: str | None) -> list[str]:
    caches = cache_files.folders(folder, index_dir)
    return [os.path.join(cache, _cache_name(folder)) for cache in caches]


def _cache_name(folder: str) -> str:
    return cache_files.digest(folder) + NAME


def _by_folder(paths: Iterable[str]) -> dict[str, list[str]]:
    folders = collections.defaultdict(list)
    for path in paths:
        folders[path[: path.rfind("/") + 1] or os.path.dirname(path)].append(path)
    return folders
