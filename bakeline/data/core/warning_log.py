"""Counts what a pipeline drops or finds suspect, so that nothing goes in silence."""

import atexit
import contextlib
import enum
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bakeline.data.core.records import BORROWED, Origin
from bakeline.errors import DataError

_LOG = logging.getLogger("bakeline")


class OnBadAnnotation(enum.Enum):
    FAIL = enum.auto()
    DROP = enum.auto()
    KEEP = enum.auto()


# The policies under which a kind of finding is an error.
BAD_OBJECT = (OnBadAnnotation.FAIL,)
BAD_EXAMPLE = (OnBadAnnotation.FAIL, OnBadAnnotation.DROP)  # no single object is to blame
ALWAYS = tuple(OnBadAnnotation)


@dataclass(frozen=True)
class WarningKind:
    what: str  # follows a count: "box(es) cut at the limit of 100"
    cure: str  # a sentence
    intended: bool = False  # the config asks for it, so a strict reader allows it
    refused_by: tuple[OnBadAnnotation, ...] = ()
    outcome: str = ""  # "dropped" or "clipped": what becomes of the items, unless they are kept


class Finding(NamedTuple):
    """One record's share of a warning."""

    kind: WarningKind
    items: int
    examples: Sequence[Any] = ()  # offending values; the message quotes the first few
    hint: str = ""  # a sentence that starts with a space
    costly_hint: Callable[[], str] = str  # another, made only if the finding is shown

    def __str__(self) -> str:
        found = f"{self.items} {self.kind.what}{_quoted(self.examples)}."
        return f"{found}{self.hint}{self.costly_hint()} {self.kind.cure}"


Findings = list[tuple[Finding, Origin]]


@dataclass
class _Tally:
    count: int = 0
    reports: int = 0
    next_warning: int = 1


_totals: list[dict[WarningKind, _Tally]] = []  # of the logs whose totals are still to come


class WarningLog:
    """Logs a dataset's 1st, 10th, 100th... warning of each kind, and in the end their total."""

    def __init__(
        self,
        name_of: Callable[[Origin], str] = str,
        *,
        strict: bool = False,
        on_bad_annotation: OnBadAnnotation = OnBadAnnotation.KEEP,
    ) -> None:
        self.name_of, self.strict, self.on_bad_annotation = name_of, strict, on_bad_annotation
        # Checks whose evidence comes from a service worker, by the key that carries it.
        self.deferred: dict[str, Callable[..., Iterable[Finding]]] = {}
        self._tallies: dict[WarningKind, _Tally] = {}
        self._lock = threading.Lock()
        self._totals = _totals

    @property
    def mends(self) -> bool:
        """Whether annotations that cannot be used are clipped or dropped."""
        return self.on_bad_annotation is not OnBadAnnotation.KEEP

    def refuses(self, kind: WarningKind) -> bool:
        return self.on_bad_annotation in kind.refused_by or (self.strict and not kind.intended)

    def describe(self, finding: Finding, origin: Origin | None) -> str:
        return f"{self.name_of(origin)}: {finding}" if origin else str(finding)

    def add(self, finding: Finding, origin: Origin | None) -> None:
        if origin and origin.epoch == BORROWED:  # It is counted in its own turn.
            return
        with self._lock:
            if not self._tallies:
                self._totals.append(self._tallies)
            tally = self._tallies.setdefault(finding.kind, _Tally())
            tally.count += finding.items
            tally.reports += 1
            if tally.reports == tally.next_warning:
                tally.next_warning *= 10
                so_far = f" That makes {tally.count} so far." if tally.reports > 1 else ""
                outcome = finding.kind.outcome if self.mends else ""
                outcome = outcome and f" They are {outcome}."
                _LOG.warning("%s%s%s", self.describe(finding, origin), outcome, so_far)

    def add_all(self, findings: Findings) -> None:
        for finding, origin in findings:
            self.add(finding, origin)

    def report(self, finding: Finding, origin: Origin | None = None) -> None:
        """Warns, or raises DataError if the reader refuses its kind."""
        kind = finding.kind
        if not self.refuses(kind):
            self.add(finding, origin)
        elif self.on_bad_annotation not in kind.refused_by:
            raise DataError(f"{self.describe(finding, origin)} The reader is strict.")
        else:
            way_on = " Or set on_bad_annotation: DROP, to go on without them."
            raise DataError(
                self.describe(finding, origin) + way_on * (kind.refused_by == BAD_OBJECT)
            )

    def report_all(self, findings: Iterable[Finding], origin: Origin | None) -> None:
        """Of one record. If it is refused, nothing is counted. Findings of 0 items are ignored."""
        for finding in sorted(findings, key=lambda finding: not self.refuses(finding.kind)):
            if finding.items > 0:
                self.report(finding, origin)


@contextlib.contextmanager
def totals_afterwards() -> Iterator[None]:
    """Logs the totals of the datasets built inside the block at its end, in place of at exit."""
    global _totals
    outer, _totals = _totals, []
    try:
        yield
    finally:
        _log_totals()
        _totals = outer


@atexit.register
def _log_totals() -> None:
    """Not done when a dataset is collected, which can be in the middle of any later work."""
    for tallies in _totals:
        for kind, tally in list(tallies.items()):
            if tally.reports * 10 != tally.next_warning:  # else the last warning gave the total
                _LOG.warning("In all: %d %s.", tally.count, kind.what)


def _quoted(examples: Sequence[Any]) -> str:
    values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in examples]
    distinct = list(dict.fromkeys(map(repr, values)))
    return f" ({', '.join(distinct[:3])}{', ...' if distinct[3:] else ''})" if distinct else ""
