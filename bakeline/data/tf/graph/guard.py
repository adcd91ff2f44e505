"""Maps a function over a pipeline's elements so that an error names the record that caused it.

A graph cannot catch an error, so a failure is noticed by the element that ignore_errors drops, and
a call back into Python then finds its cause.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data.core import drops
from bakeline.data.core.plan import Plan
from bakeline.data.core.records import Origin
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.tf import callbacks, data_warnings
from bakeline.data.tf.codecs.messages import plain_message, with_jpeg_cause
from bakeline.data.tf.graph import dropping, read_ahead
from bakeline.errors import BakelineError

Dataset: TypeAlias = tf.data.Dataset
Function: TypeAlias = Callable[[Any, tf.Tensor], Any]  # of a record or an example, and its origin


# What a bad record can raise. TensorFlow fails to decode its own message if that quotes raw bytes.
FAILURES = (tf.errors.OpError, UnicodeDecodeError, BakelineError)

ORIGIN_SPEC = tf.TensorSpec([4], tf.int64)

_LIGHT_BATCH_BYTES = 16 << 20  # of records
_COPIES = 4  # of a record in work: as read, as parsed, as decoded, and after a step
_NOT_REPEATABLE = "it failed once and then worked. The machine may be short of memory."

# What TensorFlow wraps around an error from inside a dataset.
_ITERATORS = re.compile(r"Error in user-defined function passed to .*? with iterator: \S+ ")
_RAISED_IN_PYTHON = re.compile(r"^bakeline\.errors\.\w+: (.*?)\n\s*\[\[", re.MULTILINE | re.DOTALL)


def map_records(
    dataset: Dataset,
    function: Function,
    plan: Plan,
    warning_log: WarningLog,
    cycle: int,
) -> Dataset:
    """Like dataset.map(function), in order, from and to (value, origin) pairs.

    A graph cannot catch an error. So each element becomes a dataset of its own, in which a failed
    attempt is dropped and lets a second element through. That one fails in turn, with our message,
    or is counted as skipped. Up to 3 * cycle elements are worked on at once.
    """
    rerun = Rerun(function, dataset.element_spec[0], plan)
    remote = callbacks.is_remote()

    def explain(origin: np.ndarray, *arrays: Any) -> str:
        return f"{Origin(*origin).name(plan.records.files)}: {rerun.cause(arrays, origin)}"

    def find(origin: np.ndarray, *arrays: Any) -> list[Finding]:
        return [Finding(drops.SKIPPED, 1, hint=f" The cause: {rerun.cause(arrays, origin)}")]

    def failed(value: Any, origin: tf.Tensor) -> tf.Tensor:
        """Raises, unless the record is to be skipped: then it returns False."""
        evidence = [origin, *tf.nest.flatten(value)]
        plain = [
            data_warnings.record_name(plan.records.files, origin),
            "is bad. The worker's log has the cause.",
        ]
        if not plan.skip_bad_records or (remote and plan.strict):
            return callbacks.fail(explain, evidence, plain=plain)
        if remote:
            tf.print("Skipped:", *plain)
            return tf.constant(False)
        with data_warnings.scope(warning_log, origin):
            return data_warnings.diagnose_if(origin[1] >= 0, find, evidence, False)

    @tf.autograph.experimental.do_not_convert
    def guarded(value: Any, origin: tf.Tensor) -> Dataset:
        one = Dataset.from_tensors((value, origin))
        flag = (True,) if plan.skip_bad_records else ()
        attempt = one.map(tf.autograph.experimental.do_not_convert(lambda *x: function(*x) + flag))

        @tf.autograph.experimental.do_not_convert
        def fallback(value: Any, origin: tf.Tensor) -> Any:
            keep = failed(value, origin)
            return placeholder(attempt, origin, keep) + (keep,) * len(flag)

        return attempt.ignore_errors(log_warning=remote).concatenate(one.map(fallback)).take(1)

    at_once = read_ahead.most_in_work(_COPIES * plan.records.record_bytes)
    results = read_ahead.interleave_blocks(dataset, guarded, cycle, at_once=at_once)
    if not plan.skip_bad_records:
        return results
    limit = None if plan.order.epochs else drops.MOST_SKIPPED_IN_A_ROW
    return dropping.drop_flagged(results, limit=limit, message=drops.ALL_BAD)


def map_batches_of_records(
    records: Dataset,
    function: Function,
    plan: Plan,
    parallelism: int,
    size: int,
    stack: Callable[[Dataset], Dataset] | None = None,
) -> Dataset:
    """Like map_records, for serialized records whose results go straight into batches of size.

    Starting a dataset takes a millisecond or more, so here a batch's records share one. An error
    is raised after the batch's other results, which does no harm: the whole batch fails anyway.

    stack makes one full batch of each dataset's results. That spreads the copying over the cores,
    which otherwise wait for one thread. The records must then be endless.
    """
    rerun = Rerun(function, records.element_spec[0], plan)
    calls = max(parallelism // 2, 1)  # for each of the batches that are in work at once
    calls = min(calls, read_ahead.most_in_work(2 * _COPIES * plan.records.record_bytes))
    # With fewer than two batches, reading and decoding would wait for each other.
    at_once = max(2, read_ahead.most_in_work((size + _COPIES * calls) * plan.records.record_bytes))

    def explain(values: np.ndarray, origins: np.ndarray) -> str:
        for value, origin in zip(values, origins, strict=True):
            name, cause = Origin(*origin).name(plan.records.files), rerun.cause([value], origin)
            if cause != _NOT_REPEATABLE:
                return f"{name}: {cause}"
        return f"{name} or another of its batch: {_NOT_REPEATABLE}"

    @tf.autograph.experimental.do_not_convert
    def guarded(*batch: tf.Tensor) -> Dataset:
        attempts = Dataset.from_tensor_slices(batch).map(
            tf.autograph.experimental.do_not_convert(function), num_parallel_calls=calls
        )
        if stack:
            attempts = stack(attempts)

        @tf.autograph.experimental.do_not_convert
        def fallback(values: tf.Tensor, origins: tf.Tensor) -> Any:
            false = callbacks.fail(explain, [values, origins])
            return placeholder(attempts, origins if stack else origins[0], false)

        failed = Dataset.from_tensors(batch).map(fallback)
        count = 1 if stack else tf.size(batch[0], tf.int64)
        return attempts.ignore_errors().concatenate(failed).take(count)

    # Unlike flat_map, these start the next batches while the last records of one are finished.
    if not stack:
        batches = records.batch(size)
        return read_ahead.interleave_blocks(batches, guarded, 1, at_once=at_once, block_length=size)
    # A checkpoint records the cycle's length, so cores play no part.
    cycle = 2 if size * plan.records.record_bytes <= _LIGHT_BATCH_BYTES else 1
    batches = records.batch(size, drop_remainder=True)
    return read_ahead.interleave_blocks(batches, guarded, cycle, at_once=at_once)


def placeholder(attempts: Dataset, origin: tf.Tensor, false: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """A blank element. It uses the failing op's result, or that op would be pruned."""
    blank = tf.nest.map_structure(_blank, attempts.element_spec[0])
    return blank, origin + tf.cast(false, tf.int64)


def _blank(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [] if spec.shape.rank is None else [size or 0 for size in spec.shape]
    return tf.raw_ops.PlaceholderWithDefault(input=tf.zeros(shape, spec.dtype), shape=spec.shape)


def describe(error: Exception) -> str:
    """One of FAILURES as a sentence, without TensorFlow's stack traces and node names."""
    if isinstance(error, UnicodeDecodeError):
        return plain_message(error.object.decode("ascii", "backslashreplace"))
    if isinstance(error, tf.errors.OpError) and not isinstance(error, BakelineError):
        if raised := _RAISED_IN_PYTHON.search(error.message):
            return raised[1].strip()
        return plain_message(_ITERATORS.sub("", error.message)).rstrip(".") + "."
    return getattr(error, "message", str(error))


class Rerun:
    """Runs the function on one element again, this time where its error can be caught."""

    def __init__(self, function: Function, spec: Any, plan: Plan) -> None:
        self._function, self._spec, self._files = function, spec, plan.records.files

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        # The pipeline's own threads may all be waiting on calls to this.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True)
        with tf.Graph().as_default():
            specs = (self._spec, ORIGIN_SPEC)
            fed = tf.nest.map_structure(lambda s: tf.compat.v1.placeholder(s.dtype, s.shape), specs)
            result = tf.function(self._function, autograph=False)(*fed)
            session = tf.compat.v1.Session(config=config)
        feeds = tf.nest.flatten(fed)
        return lambda *arrays: session.run(result, dict(zip(feeds, arrays, strict=True)))

    def cause(self, arrays: Sequence[Any], origin: np.ndarray) -> str:
        try:
            self._run(*arrays, origin)
        except (tf.errors.OpError, UnicodeDecodeError) as error:
            message = with_jpeg_cause(describe(error), arrays)
        else:
            message = _NOT_REPEATABLE
        return message.removeprefix(f"{Origin(*origin).name(self._files)}: ").rstrip(".") + "."
