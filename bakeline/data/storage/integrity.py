"""Notices what TensorFlow's reader passes over: a changed file, a cut-off end, a huge length.

A changed file is reported when its end is reached, or sooner by a reader that seeks. One that
shrinks is an error. To tell an unfinished compressed stream, the file is read once more, the first
time only. Service workers cannot make these checks, so `build` spends up to 10 s on them.
"""

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import Finding, WarningKind, WarningLog
from bakeline.data.storage import files as file_system
from bakeline.data.storage import framing, local_files, scanning
from bakeline.data.storage.files import FileState, state_of
from bakeline.errors import DataError

CHANGED = WarningKind(
    "file(s) modified while in use",
    "If its records changed, some may be lost or repeated. Build the dataset again.",
)

_LOG = logging.getLogger("bakeline")
_SHARE_OF_TIME = 0.01  # that looking for changes may take
_FREE_SECONDS = 0.002  # a look that is quicker is never put off
_TAIL_BYTES = 4 << 20
_HEADERS_AT_ONCE = 1024
_BUILD_SECONDS, _OPENING_SECONDS, _SERVICE_SECONDS = 0.1, 10, 10


def states_of(files: Sequence[RecordFile]) -> list[FileState | None]:
    return file_system.states(file.path for file in files)


class FileWatch:
    """Reports files that change after it is made. Threads may share it.

    A file that shrinks has lost records, which is an error. So is any new size for a reader that
    seeks, since its offsets are then wrong.
    """

    def __init__(self, files: Sequence[RecordFile], log: WarningLog, *, seeks: bool) -> None:
        self._files, self._log, self._seeks = files, log, seeks
        self._states = states_of(files)
        self._lock, self._next_look = threading.Lock(), 0.0

    def check_all(self) -> None:
        """With many files, most calls do nothing, so that looking takes little of the time."""
        start = time.monotonic()
        if start < self._next_look:
            return
        self._next_look = float("inf")  # for the other threads
        spent = 0.0
        try:
            for number, state in enumerate(states_of(self._files)):
                self._compare(number, state)
            spent = time.monotonic() - start
        finally:
            self._next_look = start + spent / _SHARE_OF_TIME if spent > _FREE_SECONDS else 0

    def check(self, number: int) -> FileState | None:
        """Returns the file's state now."""
        state = state_of(self._files[number].path)
        self._compare(number, state)
        return state

    def _compare(self, number: int, now: FileState | None) -> None:
        with self._lock:
            before, path = self._states[number], self._files[number].path
            if now == before or before is None:
                return
            is_shorter = now is not None and now.size < before.size
            if is_shorter or (self._seeks and (now is None or now.size != before.size)):
                change = "is gone" if now is None else f"has {now.size:,}"
                raise DataError(
                    f"{path} changed after the dataset was built: it had {before.size:,} bytes, "
                    f"and now {change}. Build the dataset again."
                )
            self._log.report(Finding(CHANGED, 1, [path]))
            self._states[number] = now


@dataclass
class _Progress:
    """How much of one version of a file is known to be well framed."""

    state: FileState | None
    records: int = 0
    offset: int = 0
    ending: str | None = None  # what is wrong with its end, once that is known
    lock: threading.Lock = field(default_factory=threading.Lock)


class StreamCheck:
    """Goes along with a reader that streams files. Each file's framing is checked only once."""

    def __init__(self, files: Sequence[RecordFile], watch: FileWatch) -> None:
        self._files, self._watch = files, watch
        self._progress: dict[int, _Progress] = {}

    def check_lengths(self, number: int, seconds: float = _OPENING_SECONDS) -> None:
        """Raises if a record's length is above the file's limit. Call it before each pass.

        In an uncompressed file, TensorFlow allocates what a header claims, and crashes if it
        cannot. Only local files are looked at: elsewhere each seek is a download.
        """
        file, progress = self._files[number], self._of(number)
        if file.compression or not local_files.is_local(file.path) or progress.state is None:
            return
        deadline, count = time.monotonic() + seconds, _HEADERS_AT_ONCE
        with progress.lock:
            if progress.offset >= progress.state.size:
                return
            with open(file.path, "rb", buffering=0) as stream:
                while count == _HEADERS_AT_ONCE:
                    count, offset, is_too_long = local_files.pass_records(
                        stream.fileno(), progress.offset, _HEADERS_AT_ONCE, file.max_record_bytes
                    )
                    if is_too_long:
                        record = progress.records + count
                        raise DataError(framing.explain_damage(file, record, offset))
                    progress.records, progress.offset = progress.records + count, offset
                    if time.monotonic() > deadline:
                        return

    def count(self, number: int) -> int | None:
        """A file's records, if all their lengths have been checked."""
        done = self._progress.get(number)
        return done.records if done and done.state and done.offset == done.state.size else None

    def ending(self, number: int) -> str:
        """What is wrong with the end of a file that has been read, or "".

        TensorFlow takes a file that stops inside a header, or a compressed stream that stops
        between records, for a whole one.
        """
        file, progress = self._files[number], self._of(number)
        with progress.lock:
            if progress.ending is None and progress.state:
                is_whole = not file.compression and (
                    progress.offset == progress.state.size or _has_whole_tail(file, progress.state)
                )
                progress.ending = "" if is_whole else _first_damage(file)
            return progress.ending or ""

    def check_at_start(self, *, only_chance: bool) -> None:
        """Raises for what a moment's look finds. only_chance is for readers in other processes."""
        deadline = time.monotonic() + (_SERVICE_SECONDS if only_chance else _BUILD_SECONDS)
        for number, file in enumerate(self._files):
            self.check_lengths(number, deadline - time.monotonic())
            if only_chance and (damage := self.ending(number)):
                raise DataError(damage)
            if time.monotonic() > deadline:
                if only_chance and file is not self._files[-1]:
                    _LOG.warning(
                        "Service workers cannot tell if a file is cut off between records, and the "
                        "files after %s were not checked for that. Run `bakeline check` once.",
                        file.path,
                    )
                return

    def _of(self, number: int) -> _Progress:
        state = self._watch.check(number)
        if self._progress.setdefault(number, _Progress(state)).state != state:
            self._progress[number] = _Progress(state)
        return self._progress[number]


def _has_whole_tail(file: RecordFile, state: FileState) -> bool:
    """Whether the last few megabytes hold a header, from which whole records lead to the end."""
    with file_system.open(file.path) as stream:
        offset = scanning.next_header(stream, max(state.size - _TAIL_BYTES, 0), state.size)
    return offset < state.size and not _first_damage(file, offset)


def _first_damage(file: RecordFile, offset: int = 0) -> str:
    try:
        for _ in framing.payloads(file, offset=offset):
            pass
    except DataError as error:
        return str(error)
    return ""
