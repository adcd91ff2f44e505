"""What the batch engine finds wrong with single examples, while it works on many."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bakeline.data.core.warning_log import Finding


class RecordIssues:
    """An example with an error goes on as a stand-in of no meaning, until its stage ends.

    Attributes:
        errors: the first message for each example that cannot be used, by its index.
        findings: what the reader warns of or refuses, each with its example's index.
    """

    def __init__(self) -> None:
        self.errors: dict[int, str] = {}
        self.findings: list[tuple[int, Finding]] = []

    def refuse(self, chosen: np.ndarray, message: str | Callable[[int], str]) -> None:
        """Notes an error for each example for which bool [B] chosen is true."""
        for i in chosen.nonzero()[0].tolist():
            self.errors.setdefault(i, message if isinstance(message, str) else message(i))

    def diagnose(self, suspects: np.ndarray, find: Callable[[int], Iterable[Finding]]) -> None:
        """Notes what find yields for each example for which bool [B] suspects is true."""
        for i in suspects.nonzero()[0].tolist():
            self.findings += [(i, finding) for finding in find(i) if finding.items]


def sentence(words: Iterable[Any]) -> str:
    """Of a message that is given in parts, so that a graph can put its tensors among them."""
    return " ".join(map(str, words))
