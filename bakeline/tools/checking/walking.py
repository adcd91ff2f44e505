"""Reads every record that can be read, and says which cannot. It writes no index."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tqdm import tqdm

from bakeline.data.core.plan import FileSet
from bakeline.data.core.records import RecordFile
from bakeline.data.core.warning_log import Finding, WarningKind
from bakeline.data.storage import scanning
from bakeline.data.storage.files import stat
from bakeline.data.storage.framing import FOOTER_BYTES, HEADER_BYTES
from bakeline.data.storage.integrity import states_of
from bakeline.tools.checking.findings import Findings, Place

_DAMAGED = WarningKind(
    "damaged record(s)", "Training fails there, or with on_bad_record: SKIP loses them."
)
_REST_LOST = WarningKind(
    "damaged record(s) in compressed files", "The records after them cannot be read either."
)


class Record(NamedTuple):
    file: int
    number: int
    payload: bytes


def walk(sources: Sequence[FileSet], findings: Findings, *, title: str) -> Iterator[Record]:
    """Yields the intact records, numbered as training numbers them, and shows progress."""
    listed = [(source, file) for source in sources for file in source.files]
    files = [file for source, file in listed if not source.generated]
    # The size of a compressed file says nothing of its records'.
    compressed = any(file.compression for file in files)
    total = None if compressed else sum(state.size for state in states_of(files) if state)
    with tqdm(
        desc=title, total=total, unit="B", unit_scale=True, leave=False, delay=1, disable=None
    ) as progress:
        for index, (source, file) in enumerate(listed):
            records = [(0, source.generated)] if source.generated else _intact(file, findings)
            for number, payload in records:
                progress.update(HEADER_BYTES + len(payload) + FOOTER_BYTES)
                yield Record(index, number, payload)


def _intact(file: RecordFile, findings: Findings) -> Iterator[tuple[int, bytes]]:
    kind, is_damaged, number = _REST_LOST if file.compression else _DAMAGED, False, 0
    for number, record in scanning.records_past_damage(file):
        if isinstance(record, bytes):
            yield number, record
        else:
            is_damaged = True
            findings.add(Finding(kind, 1, hint=str(record)), Place(file.path, number))
    if is_damaged and not file.compression:
        lost = scanning.scan(file, lambda _: None, lambda _: None).lost_bytes
        if lost:
            size = stat(file.path).size
            findings.note(scanning.describe_loss(file.path, lost, size, number + 1), is_error=False)
