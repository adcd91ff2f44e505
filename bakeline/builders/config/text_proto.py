"""Reads text protos as people and editors save them, with errors that say how to mend them.

Protobuf's own parser fills the message. A first pass over the text finds what that parser would
explain badly or drop in silence, and blanks out the fields that are to be skipped.
"""

import bisect
import contextlib
import functools
import os
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from google.protobuf import text_encoding, text_format
from google.protobuf.message import Message

from bakeline.builders.config import skipped_fields
from bakeline.data.storage import files, record_files, text_files
from bakeline.errors import ConfigError, did_you_mean

M = TypeVar("M", bound=Message)

MAX_BYTES = 64 << 20
_MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""(?P<skip>\s+|\#[^\n]*)
      | (?P<unseen>[\ufeff\u200b-\u200f\u2060]+)  # from joined files, and text copied from the web
      | (?P<string>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<word>[\w.+/-]+)
      | (?P<mark>.)""",
    re.VERBOSE,
)
_CLOSERS = {"{": "}", "<": ">"}
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u201e\u2018\u2019", '"""\'\'')


@dataclass
class Field:
    """One `name: value` or `name { ... }` of the text."""

    name: str
    start: int
    end: int = 0
    blocks: list[list["Field"]] = field(default_factory=list)
    octal: str = ""  # a value that a leading 0 turns into another number


def read_text(path: str | os.PathLike[str]) -> str:
    """A file's text, saved as UTF-8 or with a byte-order mark. Comments may be in any code page."""
    path = record_files.existing_file(os.fspath(path))
    with files.open(path) as file:
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ConfigError(f"{path} is over {MAX_BYTES >> 20} MiB, too large for a text config.")
    text = text_files.decode(data, "utf-8")
    if text is None:
        text = _in_a_code_page(data, path)
    text = re.sub(r"\r\n?", "\n", text)
    # Where Unicode's own line ends are the only ones, a comment would swallow all that follows.
    return text if "\n" in text.rstrip() else re.sub("[\x85\u2028\u2029]", "\n", text)


def _in_a_code_page(data: bytes, path: str) -> str:
    """No file says which code page it is in. That does no harm if only comments depend on it."""
    text = text_files.decode(data, "latin-1")
    if text is None:
        raise ConfigError(f"{path} is not a text file. Save it as UTF-8, or check the path.")
    strings = (token["string"] or "" for token in _TOKEN.finditer(text.replace("\r", "\n")))
    if doubtful := next((string[:80] for string in strings if not string.isascii()), None):
        raise ConfigError(f"{path} has {doubtful!a} in an unknown encoding. Save it as UTF-8.")
    return text


def _blocks_within(item: Field) -> Iterator[str]:
    """The names of a field's block and of all blocks inside it."""
    if item.blocks:
        yield item.name
    for inner in (inner for block in item.blocks for inner in block):
        yield from _blocks_within(inner)


def _misuses_curly_quotes(line: str) -> bool:
    """Within a closed string or a comment, they are only text."""
    marks = "".join(token["mark"] or "" for token in _TOKEN.finditer(line))
    return marks != marks.translate(_STRAIGHT_QUOTES)


def _is_misread_as_octal(word: str) -> bool:
    return bool(re.fullmatch("-?0+[1-7][0-7]{1,20}", word))


@contextlib.contextmanager
def _quiet_escapes() -> Iterator[None]:
    """Protobuf warns of each backslash in a Windows path."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


class TextProto:
    """A text proto's fields, before any schema is applied."""

    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self._edits: list[tuple[int, int, str]] = []
        self._tokens = self._significant_tokens()
        self._token: re.Match[str] | None = next(self._tokens, None)
        self.fields = self._block(None, depth=0)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> "TextProto":
        return cls(read_text(path), os.fspath(path))

    def merge_into(self, message: M, *, partial: Collection[str] = ()) -> M:
        """Merges the text into message, where a repeated scalar keeps its last value.

        Args:
            message: the message to fill.
            partial: the names of message types of which we declare only some fields. Their other
                fields are skipped, unless they are ours, misspelt or out of place. An unknown field
                anywhere else is an error.
        """
        skipped = list(self._unknown_fields(self.fields, message.DESCRIPTOR, partial))
        blanks = [(f.start, f.end, re.sub(r".", " ", self._text[f.start : f.end])) for f in skipped]
        parts, done = [], 0
        for start, end, replacement in sorted(self._edits + blanks):
            if start >= done:
                parts += [self._text[done:start], replacement]
                done = end
        try:
            with _quiet_escapes():
                return text_format.Merge("".join(parts) + self._text[done:], message)
        except text_format.ParseError as error:
            cause = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))
            raise self._error_at_line(error.GetLine() or 1, cause) from None

    def error(self, offset: int, cause: str) -> ConfigError:
        return self._error_at_line(self._line_number(offset), cause)

    def _line_number(self, offset: int) -> int:
        return bisect.bisect_left(self._line_ends, offset) + 1

    @functools.cached_property
    def _line_ends(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self._text)]

    def _error_at_line(self, number: int, cause: str) -> ConfigError:
        line = self._text.split("\n")[number - 1].strip()[:200]
        if _misuses_curly_quotes(line):
            cause = "Curly quotes do not delimit a string. Write the line as:"
            line = line.translate(_STRAIGHT_QUOTES)
        return ConfigError(f"{self._source}, line {number}: {cause}\n    {line}")

    def _unknown_fields(
        self, fields: list[Field], schema: Any, partial: Collection[str]
    ) -> Iterator[Field]:
        chosen: dict[str, str] = {}
        for item in fields:
            known = schema.fields_by_name.get(item.name)
            if known is None and schema.name not in partial:
                hint = did_you_mean(item.name, schema.fields_by_name)
                step = getattr(schema.fields_by_name.get("step"), "message_type", None)
                if step and item.name in step.fields_by_name:
                    hint = f" It is a step, so write step {{ {item.name} {{ ... }} }}."
                raise self.error(item.start, f'{schema.name} has no field "{item.name}".{hint}')
            if known is None:
                if problem := skipped_fields.why_needed(item.name, _blocks_within(item), schema):
                    raise self.error(item.start, problem)
                yield item
                continue
            if item.octal:
                cause = f"The leading 0 makes {item.octal} octal, which is {int(item.octal, 8)}."
                raise self.error(item.start, f"{cause} Drop the 0.")
            if oneof := known.containing_oneof:
                earlier = chosen.get(oneof.name)
                # Other blocks may come in parts, but two steps of one kind would become one.
                if earlier and (earlier != item.name or oneof.name.endswith("_step")):
                    raise self.error(
                        item.start,
                        f'"{item.name}" would replace "{earlier}", because a {schema.name} holds '
                        "only one. Remove one of them, or give each a block of its own.",
                    )
                chosen[oneof.name] = item.name
            for block in item.blocks if known.message_type else ():
                yield from self._unknown_fields(block, known.message_type, partial)

    # What follows is a recursive descent over the tokens.

    def _significant_tokens(self) -> Iterator[re.Match[str]]:
        for token in _TOKEN.finditer(self._text):
            if token.lastgroup == "unseen":
                self._edits.append((*token.span(), " "))
            elif token[0].startswith("//"):
                raise self.error(token.start(), 'A comment starts with "#".')
            elif token.lastgroup != "skip":
                yield token

    def _peek(self) -> str:
        return self._token[0] if self._token else ""

    def _take(self) -> re.Match[str]:
        assert self._token is not None
        self._taken, self._token = self._token, next(self._tokens, None)
        return self._taken

    def _accept(self, *marks: str) -> bool:
        return self._peek() in marks and bool(self._take())

    def _is(self, kind: str) -> bool:
        return self._token is not None and self._token.lastgroup == kind

    def _unexpected(self, wanted: str) -> ConfigError:
        if self._token is None:
            return self.error(self._taken.start(), f"The text ends where {wanted} should be.")
        if self._peek() in "\"'":
            return self.error(self._token.start(), "This string is not closed on its line.")
        return self.error(self._token.start(), f"Expected {wanted}, not {self._peek()[:40]!r}.")

    def _block(self, opener: re.Match[str] | None, depth: int) -> list[Field]:
        if opener and depth > _MAX_DEPTH:
            raise self.error(opener.start(), f"Blocks nest more than {_MAX_DEPTH} deep.")
        fields = []
        while not (self._accept(_CLOSERS[opener[0]]) if opener else self._token is None):
            if opener and self._token is None:
                raise self.error(opener.start(), f'This "{opener[0]}" is never closed.')
            if self._accept(",", ";"):
                self._blank_last_token()
            else:
                fields.append(self._field(depth))
        return fields

    def _field(self, depth: int) -> Field:
        if self._accept("["):  # an extension
            start = self._taken.start()
            name = self._take()[0] if self._is("word") else ""
            if not (name and self._accept("]")):
                raise self._unexpected("an extension's name in brackets")
            item = Field(f"[{name}]", start)
        elif self._is("word"):
            item = Field(self._take()[0], self._taken.start())
        else:
            raise self._unexpected("a field name")
        if not self._accept(":") and self._peek() not in ("{", "<", "["):
            raise self._unexpected(f'":" or "{{" after "{item.name[:40]}"')
        if self._accept("["):
            self._list(item, depth)
        else:
            self._value(item, depth)
        item.end = self._taken.end()
        return item

    def _list(self, item: Field, depth: int) -> None:
        while not self._accept("]"):
            self._value(item, depth)
            if self._accept(","):
                if self._peek() == "]":
                    self._blank_last_token()
            elif self._peek() != "]":
                raise self._unexpected('"," or "]"')

    def _value(self, item: Field, depth: int) -> None:
        if self._accept(*_CLOSERS):
            item.blocks.append(self._block(self._taken, depth + 1))
        elif self._is("word"):
            if _is_misread_as_octal(word := self._take()[0]):
                item.octal = word
        elif not self._is("string"):
            raise self._unexpected(f'a value for "{item.name[:40]}"')
        else:
            while self._is("string"):
                self._keep_bad_escapes(self._take())

    def _blank_last_token(self) -> None:
        self._edits.append((*self._taken.span(), " "))

    def _keep_bad_escapes(self, string: re.Match[str]) -> None:
        r"""Lets "C:\Users\..." load: a bad path is for `build` to report, as users replace it."""
        if "\\" in string[0]:
            try:
                with _quiet_escapes():
                    text_encoding.CUnescape(string[0][1:-1]).decode()
            except ValueError:
                self._edits.append((*string.span(), string[0].replace("\\", "\\\\")))
