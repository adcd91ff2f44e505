"""Reads text and CSV files, however an editor or a spreadsheet saved them."""

import bisect
import codecs
import csv
import io
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bakeline.errors import DataError

DELIMITERS = ",;\t| "

_NEIGHBORS = 500
_MARKS = {  # UTF-32's little-endian mark starts with UTF-16's, so it comes first.
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_XML_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,100}?encoding\s*=\s*["']([\w.-]+)""")


class Line(NamedTuple):
    place: str  # the file and line number, for errors
    cells: list[str]


def decode(data: bytes, encoding: str | None = None) -> str | None:
    """The text that data holds, or None if it is not text in its encoding.

    That is the one of a byte-order mark; else encoding, the one that XML declares, or UTF-8.
    """
    try:
        text = data.decode(_encoding(data, encoding))
    except (ValueError, LookupError):
        return None
    # A second mark and DOS's end of file are dropped.
    return None if "\0" in text else text.lstrip("\ufeff").rstrip("\x1a")


def read(path: str, *, max_bytes: int, encoding: str | None = None) -> str:
    """A local file's text. One of over max_bytes is refused unread."""
    try:
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            # A pipe or a device has size 0, and may never end.
            data = b"" if size > max_bytes else file.read(size or max_bytes + 1)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error.strerror}.") from error
    if max(size, len(data)) > max_bytes:
        raise DataError(f"{path} is over the limit of {max_bytes >> 20:,} MiB. Split it up.")
    if (text := decode(data, encoding)) is None:
        raise DataError(
            f"{path} is not a text file in {_encoding(data, encoding)}. Save it as UTF-8. Or, for "
            "bakeline convert, name its encoding, as in --encoding=gbk, cp1252 or utf-16-le."
        )
    return text


def csv_lines(text: str, delimiter: str, path: str) -> Iterator[Line]:
    """The rows that are not blank, with their cells stripped."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    start = 1  # A quoted cell may span lines.
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield Line(f"{path}, line {start}", cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise DataError(f"{path}, line {start}: {error}. Is a quote open?") from error


def names_around(name: str, names: Iterable[str]) -> list[str]:
    """Those that sort next to name. A near-miss search of a whole dataset takes many seconds."""
    ordered = sorted(names, key=str.lower)
    middle = bisect.bisect(ordered, name.lower(), key=str.lower)
    return ordered[max(middle - _NEIGHBORS, 0) : middle + _NEIGHBORS]


def _encoding(data: bytes, given: str | None) -> str:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    declared = match[1].decode() if (match := _XML_DECLARATION.match(data)) else "UTF-8"
    # A declaration that reads as ASCII is not in UTF-16 or UTF-32, whatever it says.
    return given or ("UTF-8" if declared.lower().startswith("utf") else declared)
