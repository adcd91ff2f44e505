"""Maps a function over a pipeline's elements so that an error names the record that caused it."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data import callbacks, dropping, losses
from bakeline.data.example import Origin
from bakeline.data.layouts.image_headers import JPEG_VALUES
from bakeline.data.plan import Plan

Dataset: TypeAlias = tf.data.Dataset
Function: TypeAlias = Callable[[Any, tf.Tensor], Any]  # of a record or an example, and its origin

SKIPPED = losses.Loss("bad record(s) skipped", "`bakeline check` lists them all.")

_MOST_SKIPPED_IN_A_ROW = 1000
_LIGHT_BATCH_BYTES = 16 << 20  # of records
_FLUKE = "it failed once and then worked. The machine may be short of memory."
_CODEC_ERRORS = {  # TensorFlow's words, and what they mean
    "jpeg::Uncompress failed": (
        "The JPEG is corrupt or cut off, or claims more than the "
        f"{JPEG_VALUES // 3:,} pixels that TensorFlow decodes. Write the record again, with a "
        "whole or smaller image"
    ),
    "Invalid JPEG data": "The JPEG header is corrupt or cut off. Write the record again",
    "Invalid PNG": "The PNG is corrupt or cut off. Write the record again",
}


def map_records(
    dataset: Dataset, function: Function, plan: Plan, ledger: losses.Ledger, cycle: int
) -> Dataset:
    """Like dataset.map(function), in order, from and to (value, origin) pairs.

    A graph cannot catch an error. So each element becomes a dataset of its own, in which a failed
    attempt is dropped and lets a second element through. That one fails in turn, with our message,
    or is counted as skipped. Up to 3 * cycle elements are worked on at once.
    """
    rerun = Rerun(function, dataset.element_spec[0], plan)
    remote = callbacks.is_remote()

    def explain(origin: np.ndarray, *arrays: Any) -> str:
        return f"{Origin(*origin).name(plan.files)}: {rerun.cause(arrays, origin)}"

    def find(origin: np.ndarray, *arrays: Any) -> list[losses.Finding]:
        return [losses.Finding(SKIPPED, 1, hint=f" The cause: {rerun.cause(arrays, origin)}")]

    def failed(value: Any, origin: tf.Tensor) -> tf.Tensor:
        """Returns False, if at all."""
        evidence = [origin, *tf.nest.flatten(value)]
        plain = [losses.record_name(plan.files, origin), "is bad. The worker's log has the cause."]
        if not plan.skip_bad_records or (remote and plan.strict):
            return callbacks.fail(explain, evidence, plain=plain)
        if remote:
            tf.print("Skipped:", *plain)
            return tf.constant(False)
        with losses.scope(ledger, origin):
            return losses.investigate(origin[1] >= 0, find, evidence, False)

    @tf.autograph.experimental.do_not_convert
    def guarded(value: Any, origin: tf.Tensor) -> Dataset:
        one = Dataset.from_tensors((value, origin))
        flag = (True,) if plan.skip_bad_records else ()
        attempt = one.map(tf.autograph.experimental.do_not_convert(lambda *x: function(*x) + flag))

        @tf.autograph.experimental.do_not_convert
        def fallback(value: Any, origin: tf.Tensor) -> Any:
            keep = failed(value, origin)
            return _stand_in(attempt, origin, keep) + (keep,) * len(flag)

        return attempt.ignore_errors(log_warning=remote).concatenate(one.map(fallback)).take(1)

    results = dataset.interleave(guarded, cycle_length=cycle, num_parallel_calls=cycle)
    if not plan.skip_bad_records:
        return results
    limit = None if plan.order.epochs else _MOST_SKIPPED_IN_A_ROW
    message = "were bad. Run `bakeline check`, or set on_bad_record: FAIL to see the cause."
    return dropping.drop_flagged(results, limit=limit, message=message)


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
    comes after the batch's other results, which it takes down with it in any case.

    stack makes one full batch of each dataset's results. That spreads the copying over the cores,
    which otherwise wait for one thread. The records must then be endless.
    """
    rerun = Rerun(function, records.element_spec[0], plan)
    calls = max(parallelism // 2, 1)  # for each of the batches that are in work at once

    def explain(values: np.ndarray, origins: np.ndarray) -> str:
        for value, origin in zip(values, origins, strict=True):
            name, cause = Origin(*origin).name(plan.files), rerun.cause([value], origin)
            if cause != _FLUKE:
                return f"{name}: {cause}"
        return f"{name} or another of its batch: {_FLUKE}"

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
            return _stand_in(attempts, origins if stack else origins[0], false)

        failed = Dataset.from_tensors(batch).map(fallback)
        count = 1 if stack else tf.size(batch[0], tf.int64)
        return attempts.ignore_errors().concatenate(failed).take(count)

    # Unlike flat_map, these start the next batches while the last records of one are finished.
    if not stack:
        return records.batch(size).interleave(guarded, 1, block_length=size, num_parallel_calls=1)
    # Three cycles are in work at once. A checkpoint records the length, so cores play no part.
    cycle = 2 if size * max(s.record_bytes for s in plan.sources) <= _LIGHT_BATCH_BYTES else 1
    batches = records.batch(size, drop_remainder=True)
    return batches.interleave(guarded, cycle, num_parallel_calls=cycle)


def _stand_in(attempts: Dataset, origin: tf.Tensor, false: tf.Tensor) -> tuple[Any, tf.Tensor]:
    """An element of the attempts' type. It depends on false, or the failure would be pruned."""
    blank = tf.nest.map_structure(_blank, attempts.element_spec[0])
    return blank, origin + tf.cast(false, tf.int64)


def _blank(spec: tf.TensorSpec) -> tf.Tensor:
    shape = [] if spec.shape.rank is None else [size or 0 for size in spec.shape]
    return tf.raw_ops.PlaceholderWithDefault(input=tf.zeros(shape, spec.dtype), shape=spec.shape)


class Rerun:
    """Runs the function on one element again, this time where its error can be caught."""

    def __init__(self, function: Function, spec: Any, plan: Plan) -> None:
        self._function, self._spec, self._files = function, spec, plan.files

    @functools.cached_property
    def _run(self) -> Callable[..., Any]:
        # The pipeline's own threads may all be waiting on calls to this.
        config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True)
        with tf.Graph().as_default():
            specs = (self._spec, tf.TensorSpec([4], tf.int64))
            fed = tf.nest.map_structure(lambda s: tf.compat.v1.placeholder(s.dtype, s.shape), specs)
            result = tf.function(self._function, autograph=False)(*fed)
            session = tf.compat.v1.Session(config=config)
        feeds = tf.nest.flatten(fed)
        return lambda *arrays: session.run(result, dict(zip(feeds, arrays, strict=True)))

    def cause(self, arrays: Sequence[Any], origin: np.ndarray) -> str:
        try:
            self._run(*arrays, origin)
        except tf.errors.OpError as error:
            message = plain_message(error.message)
        except UnicodeDecodeError as error:  # TensorFlow quoted the record's bytes
            message = plain_message(error.object.decode("ascii", "backslashreplace"))
        else:
            message = _FLUKE
        return message.removeprefix(f"{Origin(*origin).name(self._files)}: ").rstrip(".") + "."


def plain_message(text: str) -> str:
    """An op's own message, without TensorFlow's stack traces and node names."""
    text = text.split("Original stack trace")[0]
    lines = re.findall(r"^\s*(?:\(\d+\) [A-Z_]+: )?(.*)\n\s*\[\[", text, re.MULTILINE)
    message = re.sub(r"\{\{.*?\}\}", "", lines[0] if lines else text).strip()
    message = message.split(", value: ")[0]  # a parser appends the whole record
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message):
        return asserted[1].replace("] [", " ").replace("\\'", "'").replace('\\"', '"')
    return next((ours for its, ours in _CODEC_ERRORS.items() if message.startswith(its)), message)
