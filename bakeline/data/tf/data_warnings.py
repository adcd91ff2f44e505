"""Reports, from inside a graph, what a pipeline drops or finds suspect."""

import contextlib
import contextvars
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core.records import Origin, RecordFile
from bakeline.data.core.warning_log import Finding, WarningKind, WarningLog
from bakeline.data.tf import callbacks
from bakeline.data.tf.example import Context, Example
from bakeline.errors import DataError


@dataclass
class Scope:
    """The pipeline stage that is being traced."""

    warning_log: WarningLog
    origin: tf.Tensor | None = None
    contexts: int = 0
    evidence: Example = field(default_factory=dict)  # for `report_deferred`, from a service worker


_SCOPE: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)
_OUTSIDE_PIPELINES = WarningLog()


@contextlib.contextmanager
def scope(warning_log: WarningLog, origin: tf.Tensor | None = None) -> Iterator[Scope]:
    """Sends the reports traced inside it to warning_log, under the name of origin's record.

    It is ambient so that public functions, whose signatures have no room for it, report well when
    a user's transform calls them.
    """
    current = Scope(warning_log, origin)
    token = _SCOPE.set(current)
    try:
        yield current
    finally:
        _SCOPE.reset(token)


def current_log() -> WarningLog:
    current = _SCOPE.get()
    return current.warning_log if current else _OUTSIDE_PIPELINES


def current_origin() -> tf.Tensor | None:
    """The origin of the example being traced, if there is one and this graph may capture it."""
    current = _SCOPE.get()
    if current is None or current.origin is None:
        return None
    graph = tf.compat.v1.get_default_graph()
    while graph is not current.origin.graph and getattr(graph, "is_control_flow_graph", False):
        graph = graph.outer_graph
    return current.origin if graph is current.origin.graph else None


def ambient_context(*, draws: bool = True) -> Context:
    """Randomness for a step that a user's own code calls.

    In a pipeline's transform it follows the reader's seed. Elsewhere it follows TensorFlow's.
    """
    current, origin = _SCOPE.get(), current_origin()
    if (current is None or origin is None) and not draws:  # or it would stop checkpoints
        return Context(tf.zeros([4], tf.int64), 0)
    if current is None or origin is None:
        return Context(tf.random.uniform([4], maxval=2**62, dtype=tf.int64), 0)
    current.contexts += 1
    return Context(origin, -current.contexts)  # a plan's own steps count up from 0


def report(
    kind: WarningKind, count: tf.Tensor, through: tf.Tensor, *, examples: tf.Tensor | None = None
) -> tf.Tensor:
    """Warns of count items if it is positive, or fails if the reader refuses their kind.

    Args:
        kind: what was lost, and the cure.
        count: an integer scalar.
        through: any small tensor of the example. Use the result in its place: the report is
            stateless, so that iterators checkpoint, and is pruned unless something depends on it.
        examples: offending values, such as class names. The message quotes the first few.
    """

    def find(count: int, examples: np.ndarray) -> list[Finding]:
        return [Finding(kind, int(count), examples.tolist())]

    quoted = tf.zeros([0], tf.int64) if examples is None else examples
    return diagnose_if(count > 0, find, [count, quoted], through)


def diagnose_if(
    suspect: tf.Tensor,
    find: Callable[..., Iterable[Finding]],
    evidence: Sequence[tf.Tensor],
    through: tf.Tensor,
) -> tf.Tensor:
    """Like `report`, for many rare warnings at the price of one cond.

    Where the bool scalar suspect is true, find gets the evidence as NumPy values. Its findings of
    0 items are ignored.
    """
    current, warning_log, origin = _SCOPE.get(), current_log(), current_origin()
    through = tf.convert_to_tensor(through)
    if current and callbacks.is_remote():
        _defer(current, suspect, find, evidence)
        return through

    def refusal(origin: np.ndarray, *values: Any) -> str:
        try:
            warning_log.report_all(find(*values), Origin(*origin.tolist()) if origin.size else None)
        except DataError as error:
            return str(error)
        return ""

    def reported() -> tf.Tensor:
        inputs = [tf.zeros([0], tf.int64) if origin is None else origin, *evidence]
        never = callbacks.fail(refusal, inputs)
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
    key = f"bakeline/evidence/{len(current.warning_log.deferred)}"
    current.warning_log.deferred[key] = lambda parts: find(*map(_parsed, parts))
    current.evidence[key] = tf.cond(
        suspect,
        lambda: tf.stack([tf.io.serialize_tensor(part) for part in evidence]),
        lambda: tf.zeros([0], tf.string),
    )


def _parsed(tensor: bytes) -> Any:
    return tf.make_ndarray(tf.make_tensor_proto(0).FromString(tensor))[()]


def report_deferred(
    warning_log: WarningLog, example: Example, origin: tf.Tensor
) -> tuple[Example, tf.Tensor]:
    """Reports, on the trainer, the evidence that service workers added to an example."""
    example = dict(example)
    with scope(warning_log, origin):
        for key, find in warning_log.deferred.items():
            parts = example.pop(key)
            origin = diagnose_if(tf.size(parts) > 0, find, [parts], origin)
    return example, origin


def record_name(files: Sequence[RecordFile], origin: tf.Tensor) -> tf.Tensor:
    """Origin.name, in a graph."""
    path = tf.gather([file.path for file in files], origin[2])
    return tf.strings.join([path, ", record ", tf.as_string(origin[3])])
