"""Counts what a pipeline drops or finds suspect, so that nothing goes in silence."""

import contextlib
import contextvars
import logging
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from bakeline.data import callbacks
from bakeline.data.example import Context, Example, Origin
from bakeline.data.framing import RecordFile

_LOG = logging.getLogger("bakeline")


@dataclass(frozen=True)
class Loss:
    what: str  # follows a count: "box(es) cut at the limit of 100"
    cure: str  # a sentence
    intended: bool = False  # the config asks for it, so a strict reader allows it


class Finding(NamedTuple):
    """One record's share of a loss."""

    loss: Loss
    items: int
    examples: Sequence[Any] = ()  # offending values; the message quotes the first few
    hint: str = ""  # a sentence that starts with a space

    def __str__(self) -> str:
        return f"{self.items} {self.loss.what}{_quoted(self.examples)}.{self.hint} {self.loss.cure}"


@dataclass
class _Tally:
    count: int = 0
    reports: int = 0
    next_warning: int = 1


class Ledger:
    """One dataset's losses. Warns at the 1st, 10th, 100th... report of each, and with the total."""

    def __init__(self, files: Sequence[RecordFile] = (), *, strict: bool = False) -> None:
        self.files = files
        self.strict = strict
        self.deferred: dict[str, Callable[..., Iterable[Finding]]] = {}  # see `investigate`
        self._tallies: dict[Loss, _Tally] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _log_totals, self._tallies)

    def describe(self, finding: Finding, origin: Origin | None) -> str:
        return f"{origin.name(self.files)}: {finding}" if origin else str(finding)

    def add(self, finding: Finding, origin: Origin | None) -> None:
        with self._lock:
            tally = self._tallies.setdefault(finding.loss, _Tally())
            tally.count += finding.items
            tally.reports += 1
            if tally.reports == tally.next_warning:
                tally.next_warning *= 10
                so_far = f" That makes {tally.count} so far." if tally.reports > 1 else ""
                _LOG.warning("%s%s", self.describe(finding, origin), so_far)


def _log_totals(tallies: dict[Loss, _Tally]) -> None:
    for loss, tally in tallies.items():
        if tally.reports * 10 != tally.next_warning:  # else the last warning gave the total
            _LOG.warning("In all: %d %s.", tally.count, loss.what, extra={"is_total": True})


@dataclass
class Scope:
    """The pipeline stage that is being traced."""

    ledger: Ledger
    origin: tf.Tensor | None = None
    contexts: int = 0
    evidence: Example = field(default_factory=dict)  # for `settle`, from a service worker


_SCOPE: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
_OUTSIDE_PIPELINES = Ledger()


@contextlib.contextmanager
def scope(ledger: Ledger, origin: tf.Tensor | None = None) -> Iterator[Scope]:
    """Sends the reports traced inside it to ledger, under the name of origin's record.

    It is ambient so that public functions, whose signatures have no room for it, report well when
    a user's transform calls them.
    """
    current = Scope(ledger, origin)
    token = _SCOPE.set(current)
    try:
        yield current
    finally:
        _SCOPE.reset(token)


def current_origin() -> tf.Tensor | None:
    """The origin of the example being traced, if there is one and this graph may capture it."""
    current = _SCOPE.get()
    if current is None or current.origin is None:
        return None
    graph = tf.compat.v1.get_default_graph()
    while graph is not current.origin.graph and getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return current.origin if graph is current.origin.graph else None


def ambient_context() -> Context:
    """Randomness for a step that a user's own code calls.

    In a pipeline's transform it follows the reader's seed. Elsewhere it follows TensorFlow's.
    """
    current, origin = _SCOPE.get(), current_origin()
    if current is None or origin is None:
        return Context(tf.random.uniform([4], maxval=2**62, dtype=tf.int64), 0)
    current.contexts += 1
    return Context(origin, -current.contexts)  # a plan's own steps count up from 0


def report(
    loss: Loss, count: tf.Tensor, through: tf.Tensor, *, examples: tf.Tensor | None = None
) -> tf.Tensor:
    """Warns of count items if it is positive, or fails if the reader is strict.

    Args:
        loss: what was lost, and the cure.
        count: an integer scalar.
        through: any small tensor of the example. Use the result in its place: the report is
            stateless, so that iterators checkpoint, and is pruned unless something depends on it.
        examples: offending values, such as class names. The message quotes the first few.
    """

    def find(count: int, examples: np.ndarray) -> list[Finding]:
        return [Finding(loss, int(count), examples.tolist())]

    quoted = tf.zeros([0], tf.int64) if examples is None else examples
    return investigate(count > 0, find, [count, quoted], through, intended=loss.intended)


def investigate(
    suspect: tf.Tensor,
    find: Callable[..., Iterable[Finding]],
    evidence: Sequence[tf.Tensor],
    through: tf.Tensor,
    *,
    intended: bool = False,
) -> tf.Tensor:
    """Like `report`, for many rare losses at the price of one cond.

    Where the bool scalar suspect is true, find gets the evidence as NumPy values. Its findings of
    0 items are ignored.
    """
    current = _SCOPE.get()
    ledger = current.ledger if current else _OUTSIDE_PIPELINES
    origin = current_origin()
    through = tf.convert_to_tensor(through)
    if current and callbacks.is_remote():
        _defer(current, suspect, find, evidence)
        return through

    def found(origin: np.ndarray, *values: Any) -> list[tuple[Finding, Origin | None]]:
        record = Origin(*origin.tolist()) if origin.size else None
        return [(finding, record) for finding in find(*values) if finding.items]

    def warn(*values: Any) -> bool:
        for finding, record in found(*values):
            ledger.add(finding, record)
        return False

    def refusal(*values: Any) -> str:
        texts = (ledger.describe(*pair) for pair in found(*values))
        return next((f"{text} The reader is strict." for text in texts), "")

    def reported() -> tf.Tensor:
        inputs = [tf.zeros([0], tf.int64) if origin is None else origin, *evidence]
        if ledger.strict and not intended:
            never = callbacks.fail(refusal, inputs)
        else:
            never = callbacks.numpy_call(warn, inputs, tf.bool)
        return tf.gather(tf.stack([through, through]), tf.cast(never, tf.int32))

    return tf.cond(suspect, reported, lambda: through)


def _defer(
    current: Scope,
    suspect: tf.Tensor,
    find: Callable[..., Iterable[Finding]],
    evidence: Sequence[tf.Tensor],
) -> None:
    """A service worker cannot call back, so the evidence travels to the trainer in the example."""
    if current.origin is None or current.origin.graph is not tf.compat.v1.get_default_graph():
        raise NotImplementedError("A report inside a tf.cond cannot leave a service worker.")
    key = f"bakeline/evidence/{len(current.ledger.deferred)}"
    current.ledger.deferred[key] = lambda parts: find(*map(_parsed, parts))
    current.evidence[key] = tf.cond(
        suspect,
        lambda: tf.stack([tf.io.serialize_tensor(part) for part in evidence]),
        lambda: tf.zeros([0], tf.string),
    )


def _parsed(tensor: bytes) -> Any:
    return tf.make_ndarray(tf.make_tensor_proto(0).FromString(tensor))[()]


def settle(ledger: Ledger, example: Example, origin: tf.Tensor) -> tuple[Example, tf.Tensor]:
    """Reports, on the trainer, the evidence that service workers added to an example."""
    example = dict(example)
    with scope(ledger, origin):
        for key, find in ledger.deferred.items():
            parts = example.pop(key)
            origin = investigate(tf.size(parts) > 0, find, [parts], origin)
    return example, origin


def record_name(files: Sequence[RecordFile], origin: tf.Tensor) -> tf.Tensor:
    """Origin.name, in a graph."""
    path = tf.gather([file.path for file in files], origin[2])
    return tf.strings.join([path, ", record ", tf.as_string(origin[3])])


def _quoted(examples: Sequence[Any]) -> str:
    values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in examples]
    distinct = list(dict.fromkeys(map(repr, values)))
    return f" ({', '.join(distinct[:3])}{', ...' if distinct[3:] else ''})" if distinct else ""
