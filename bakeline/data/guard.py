"""Maps a function over records so that an error names the record that caused it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data import callbacks
from bakeline.data.example import Origin
from bakeline.data.framing import RecordFile

Dataset: TypeAlias = tf.data.Dataset
RecordFunction = Callable[[tf.Tensor, tf.Tensor], Any]


def map_records(
    records: Dataset, function: RecordFunction, files: Sequence[RecordFile], parallelism: int
) -> Dataset:
    """Like records.map(function), in order, for (record, origin) pairs.

    A graph cannot catch an error. So each record becomes a dataset of its own, in which a failed
    attempt is dropped and lets a second element through. That one fails in turn, with our message.
    """

    def explain(record: bytes, origin: np.ndarray) -> str:
        return f"{Origin(*origin).name(files)}: {_cause(function, record, origin)}"

    @tf.autograph.experimental.do_not_convert
    def failure(record: tf.Tensor, origin: tf.Tensor) -> tf.Tensor:
        return callbacks.fail(explain, [record, origin])

    @tf.autograph.experimental.do_not_convert
    def guarded(record: tf.Tensor, origin: tf.Tensor) -> Dataset:
        one = Dataset.from_tensors((record, origin))
        attempt = one.map(tf.autograph.experimental.do_not_convert(function))
        return attempt.ignore_errors().concatenate(_typed(one.filter(failure), attempt)).take(1)

    return records.interleave(guarded, cycle_length=parallelism, num_parallel_calls=parallelism)


def _typed(empty: Dataset, like: Dataset) -> Dataset:
    """A dataset that never yields, with the element type of another."""
    specs = like.element_spec

    def stand_in(spec: tf.TensorSpec) -> tf.Tensor:
        shape = None if spec.shape.rank is None else [size or 0 for size in spec.shape]
        blank = tf.zeros(shape or [], spec.dtype)
        return tf.raw_ops.PlaceholderWithDefault(input=blank, shape=spec.shape)

    return empty.map(
        tf.autograph.experimental.do_not_convert(lambda *_: tf.nest.map_structure(stand_in, specs))
    )


def _cause(function: RecordFunction, record: bytes, origin: np.ndarray) -> str:
    """Runs function on the record again, this time where its error can be caught."""
    # The pipeline's own threads may all be waiting on calls like this one.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        fed = tf.compat.v1.placeholder(tf.string, [])
        run = tf.function(lambda record: function(record, tf.constant(origin)), autograph=False)
        try:
            session.run(run(fed), {fed: record})
        except tf.errors.OpError as error:
            return plain_message(error.message)
        except UnicodeDecodeError as error:  # TensorFlow quoted the record's bytes
            return plain_message(error.object.decode("ascii", "backslashreplace"))
    return "decoding failed once and then worked. The machine may be short of memory."


def plain_message(text: str) -> str:
    """An op's own message, without TensorFlow's stack traces and node names."""
    text = text.split("Original stack trace")[0]
    lines = re.findall(r"^\s*(?:\(\d+\) [A-Z_]+: )?(.*)\n\s*\[\[", text, re.MULTILINE)
    message = re.sub(r"\{\{.*?\}\}", "", lines[0] if lines else text).strip()
    message = message.split(", value: ")[0]  # a parser appends the whole record
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message):
        return asserted[1].replace("] [", " ").replace("\\'", "'").replace('\\"', '"')
    return message
