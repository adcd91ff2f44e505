"""Where record indexes and skeletons are cached. Only their user can read them."""

import contextlib
import getpass
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from typing import Any

from bakeline.data.storage import files, writing

FOLDER = ".bakeline-index"


def digest(value: Any) -> str:
    """A short name for plain JSON values."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def folders(first_path: str, chosen: str | None) -> list[str]:
    """Beside the data comes first, where the user's other machines find the cache too.

    Nothing is kept beside a file at a URL.
    """
    if chosen:
        return [os.path.expanduser(chosen)]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    usual = [
        os.path.join(os.path.dirname(first_path), FOLDER),
        os.path.join(cache, "bakeline"),
        os.path.join(tempfile.gettempdir(), f"bakeline-{user}"),
    ]
    own = [f for f in usual[not files.is_local(first_path) :] if not _belongs_to_another(f)]
    for folder in own:
        with contextlib.suppress(OSError):
            if os.stat(folder).st_mode & 0o077:  # as older releases made it
                os.chmod(folder, 0o700)
    return own


@contextlib.contextmanager
def drafted(folder: str, name: str) -> Iterator[str]:
    """Yields a private file to write to, which becomes that entry if the block succeeds."""
    is_local = files.is_local(folder)
    if is_local:
        os.makedirs(folder, 0o700, exist_ok=True)
    else:
        files.makedirs(folder)
    with writing.drafted(os.path.join(folder, name)) as draft:
        if is_local:
            os.close(os.open(draft, os.O_CREAT | os.O_EXCL, 0o600))
        yield draft


@contextlib.contextmanager
def turn(folder: str, name: str) -> Iterator[None]:
    """Lets one of a machine's processes through at a time, if the folder has locks."""
    with contextlib.ExitStack() as stack:
        if files.is_local(folder):
            with contextlib.suppress(ImportError, OSError):
                import fcntl

                os.makedirs(folder, 0o700, exist_ok=True)
                lock = os.open(os.path.join(folder, f"{name}.lock"), os.O_CREAT | os.O_RDWR, 0o600)
                stack.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _belongs_to_another(folder: str) -> bool:
    """Anyone can make a folder, or a link, in the temporary folder, and fill it with anything."""
    with contextlib.suppress(OSError):
        return hasattr(os, "getuid") and os.lstat(folder).st_uid != os.getuid()
    return False
