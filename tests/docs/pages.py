"""Finds the pages of the docs, and the code blocks in them."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Snippet:
    page: Path
    line: int  # of the opening fence
    language: str
    text: str


def snippets(page):
    text = page.read_text("utf-8")
    return [
        Snippet(page, text.count("\n", 0, block.start()) + 1, block[1], textwrap.dedent(block[2]))
        for block in _BLOCK.finditer(text)
    ]


def prose(page):
    return _BLOCK.sub("", page.read_text("utf-8"))
