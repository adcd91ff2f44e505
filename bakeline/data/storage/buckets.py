"""The back end of files.py for s3:// and gs://: obstore, with its errors as OSError.

obstore retries a failed request 10 times, for up to 3 minutes. After that the iteration fails, even
under SKIP. A process that is forked after its parent has used a bucket cannot use one.
"""

import collections
import contextlib
import errno
import functools
import hashlib
import io
import itertools
import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import obstore
from obstore import exceptions

from bakeline.data.storage import files, wildcards
from bakeline.data.storage.files import FileState, Mode, RangeReader

_FIRST_BYTES, _MOST_BYTES = 4 << 10, 4 << 20  # that a stream fetches unasked
_WORTH_LISTING = 8  # files of one folder
_ENDPOINTS = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "GOOGLE_BASE_URL")
_SETTINGS = (*_ENDPOINTS, "AWS_ACCESS_KEY_ID", "AWS_REGION", "GOOGLE_APPLICATION_CREDENTIALS")
_ERROR_NUMBERS = {
    FileNotFoundError: errno.ENOENT,
    exceptions.PermissionDeniedError: errno.EACCES,
    exceptions.UnauthenticatedError: errno.EACCES,
    exceptions.PreconditionError: errno.ESTALE,
}
_CURES = {
    "s3": "Check AWS_REGION and the credentials, which come from AWS_ACCESS_KEY_ID and "
    "AWS_SECRET_ACCESS_KEY or the machine's role, not ~/.aws. A public bucket needs "
    "AWS_SKIP_SIGNATURE=true",
    "gs": "Check GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`. "
    "A public bucket needs GOOGLE_SKIP_SIGNATURE=true",
}

_first_process = functools.cache(os.getpid)


@contextlib.contextmanager
def _os_errors(path: str) -> Iterator[None]:
    if _first_process() != os.getpid():  # obstore's threads are gone, and a request would hang
        cure = 'Start processes with "spawn", or first use the bucket after the fork'
        raise OSError(errno.EDEADLK, f"A bucket was used before this process forked. {cure}", path)
    try:
        yield
    except (exceptions.BaseError, OSError, ValueError) as error:
        number, cause = _ERROR_NUMBERS.get(type(error), errno.EIO), str(error).partition("\n\n")[0]
        if " 416 Range Not Satisfiable" in cause:
            raise EOFError from None
        cause = f"{' '.join(cause.split())}. {_CURES[path[:2]]}"
        plain = {errno.ENOENT: "No such object", errno.ESTALE: "It was replaced while being read"}
        raise OSError(number, plain.get(number, cause), path) from None


@functools.cache
def _store(root: str, *settings: str) -> Any:
    """obstore reads the environment itself. The settings only tell when to do so again."""
    plain = any(url.startswith("http://") for url in settings[: len(_ENDPOINTS)])
    return obstore.store.from_url(root, client_options={"allow_http": True} if plain else None)


class _Object:
    """A key in a bucket, at which there may be an object, a folder or nothing."""

    def __init__(self, path: str) -> None:
        scheme, _, rest = path.partition("://")
        bucket, _, key = rest.partition("/")
        self.path, self.key = path, "/".join(filter(None, key.split("/")))
        with _os_errors(path):
            self.store = _store(f"{scheme}://{bucket}", *(os.getenv(n, "") for n in _SETTINGS))

    def read(self, start: int, stop: int) -> memoryview:
        with contextlib.suppress(EOFError), _os_errors(self.path):
            return memoryview(self.store.get_range(self.key, start=start, end=stop))
        return memoryview(b"")


class _Reader(io.BufferedIOBase):
    """Fetches as far ahead as it has been read, so that a glance is cheap and a pass is quick."""

    def __init__(self, path: str) -> None:
        self._object, self._version = _Object(path), dict[str, str]()
        self._block, self._start, self._position, self._taken = b"", 0, 0, 0
        self._size = 1 << 62  # until the first answer tells

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        assert whence == io.SEEK_SET
        self._position = offset
        return offset

    def read(self, size: int | None = -1, /) -> bytes:
        stop = self._size if size is None or size < 0 else self._position + size
        parts = []
        while self._position < min(stop, self._size):
            if not 0 <= self._position - self._start < len(self._block):
                self._fetch(stop - self._position)
            parts.append(self._block[self._position - self._start : stop - self._start])
            self._position += len(parts[-1])
            self._taken += len(parts[-1])
        return b"".join(parts)

    def _fetch(self, wanted: int) -> None:
        length = min(max(wanted, self._taken) + _FIRST_BYTES, _MOST_BYTES + _FIRST_BYTES)
        options = {"range": (self._position, self._position + length), **self._version}
        try:
            with _os_errors(self._object.path):
                result = self._object.store.get(self._object.key, options=options)
                self._size, tag = result.meta["size"], result.meta["e_tag"]
                self._start, self._block = self._position, bytes(result.bytes())
                self._version = {"if_match": tag} if tag else {}
        except EOFError:
            self._start, self._block, self._size = self._position, b"", self._position


class _Writer(io.BytesIO):
    """The object appears whole, when its `with` block succeeds."""

    def __init__(self, path: str) -> None:
        self._object = _Object(path)

    def __exit__(self, failure: Any, *_: Any) -> None:
        if failure is None:
            with _os_errors(self._object.path):
                self._object.store.put(self._object.key, self.getvalue())


def _state(meta: dict[str, Any]) -> FileState:
    """Goes by the ETag. Times are in whole seconds, and those of a listing may differ."""
    tag = (meta["e_tag"] or str(meta["last_modified"].replace(microsecond=0))).strip('"')
    return FileState(meta["size"], int(hashlib.sha256(tag.encode()).hexdigest()[:15], 16))


class Buckets(files.Backend):
    def open(self, path: str, mode: Mode) -> Any:
        return _Reader(path) if mode == "rb" else _Writer(path)

    def range_reader(self, path: str) -> RangeReader:
        return _Object(path).read

    def stat(self, path: str) -> FileState:
        if not (found := _Object(path)).key or path.endswith("/"):
            raise FileNotFoundError(errno.ENOENT, "No such object", path)
        with _os_errors(path):
            return _state(found.store.head(found.key))

    def states(self, paths: Sequence[str]) -> list[FileState | None]:
        folders = collections.defaultdict(list)
        for path in paths:
            folders[posixpath.dirname(path)].append(posixpath.basename(path))
        known: dict[str, FileState | None] = {}
        for folder, names in folders.items():
            if len(names) >= _WORTH_LISTING:
                with contextlib.suppress(PermissionError):
                    known |= self._listed(folder, min(names), max(names))
        rest = [path for path in paths if path not in known]
        known |= zip(rest, super().states(rest), strict=True)
        return [known[path] for path in paths]

    def _listed(self, folder: str, first: str, last: str) -> dict[str, FileState]:
        """Of the objects from one name to another, at a thousand for each request."""
        found = _Object(folder)
        prefix = found.key and f"{found.key}/"
        with _os_errors(folder):
            pages = found.store.list(found.key, offset=prefix + first[:-1] or None)
            metas = itertools.chain.from_iterable(pages)
            return {
                f"{folder}/{meta['path'].removeprefix(prefix)}": _state(meta)
                for meta in itertools.takewhile(lambda each: each["path"] <= prefix + last, metas)
            }

    def are_files(self, paths: Sequence[str]) -> list[bool]:
        return [state is not None for state in self.states(paths)]

    def exists(self, path: str) -> bool:
        return self.are_files([path])[0] or self.isdir(path)

    def isdir(self, path: str) -> bool:
        found = _Object(path)
        with _os_errors(path):
            return not found.key or any(found.store.list(found.key, chunk_size=1))

    def glob(self, pattern: str) -> list[str]:
        return wildcards.glob(pattern, self.listdir, self.exists)

    def listdir(self, path: str) -> list[str]:
        found = _Object(path)
        with _os_errors(path):
            listing = found.store.list_with_delimiter(found.key)
        keys = {*listing["common_prefixes"], *(meta["path"] for meta in listing["objects"])}
        return [posixpath.basename(key) for key in keys - {found.key}]  # a folder's own marker

    def rename(self, source: str, target: str) -> None:
        found = _Object(source)
        with _os_errors(source):
            found.store.rename(found.key, _Object(target).key)

    def remove(self, path: str) -> None:
        found = _Object(path)
        with _os_errors(path):
            found.store.delete(found.key)

    def makedirs(self, path: str) -> None:
        """A bucket's folders are only the starts of its keys."""
