"""Maps a function over a pipeline's elements so that an error names the record that caused it."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data import callbacks
from bakeline.data.example import Origin
from bakeline.data.framing import RecordFile

Dataset: TypeAlias = tf.data.Dataset
Function: TypeAlias = Callable[[Any, tf.Tensor], Any]  # of a record or an example, and its origin


def map_records(
    dataset: Dataset, function: Function, files: Sequence[RecordFile], parallelism: int
) -> Dataset:
    """Like dataset.map(function), in order, for (value, origin) pairs.

    A graph cannot catch an error. So each element becomes a dataset of its own, in which a failed
    attempt is dropped and lets a second element through. That one fails in turn, with our message.
    """
    value_spec = dataset.element_spec[0]

    def explain(origin: np.ndarray, *arrays: Any) -> str:
        name = Origin(*origin).name(files)
        cause = _cause(function, value_spec, arrays, origin)
        return f"{name}: {cause.removeprefix(f'{name}: ')}"

    @tf.autograph.experimental.do_not_convert
    def failure(value: Any, origin: tf.Tensor) -> tf.Tensor:
        return callbacks.fail(explain, [origin, *tf.nest.flatten(value)])

    @tf.autograph.experimental.do_not_convert
    def guarded(value: Any, origin: tf.Tensor) -> Dataset:
        one = Dataset.from_tensors((value, origin))
        attempt = one.map(tf.autograph.experimental.do_not_convert(function))
        return attempt.ignore_errors().concatenate(_typed(one.filter(failure), attempt)).take(1)

    return dataset.interleave(guarded, cycle_length=parallelism, num_parallel_calls=parallelism)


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


def _cause(function: Function, spec: Any, arrays: Sequence[Any], origin: np.ndarray) -> str:
    """Runs function on the element again, this time where its error can be caught."""
    # The pipeline's own threads may all be waiting on calls like this one.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        fed = [tf.compat.v1.placeholder(s.dtype, s.shape) for s in tf.nest.flatten(spec)]
        run = tf.function(lambda value: function(value, tf.constant(origin)), autograph=False)
        result = run(tf.nest.pack_sequence_as(spec, fed))
        try:
            session.run(result, dict(zip(fed, arrays, strict=True)))
        except tf.errors.OpError as error:
            return plain_message(error.message)
        except UnicodeDecodeError as error:  # TensorFlow quoted the record's bytes
            return plain_message(error.object.decode("ascii", "backslashreplace"))
    return "it failed once and then worked. The machine may be short of memory."


def plain_message(text: str) -> str:
    """An op's own message, without TensorFlow's stack traces and node names."""
    text = text.split("Original stack trace")[0]
    lines = re.findall(r"^\s*(?:\(\d+\) [A-Z_]+: )?(.*)\n\s*\[\[", text, re.MULTILINE)
    message = re.sub(r"\{\{.*?\}\}", "", lines[0] if lines else text).strip()
    message = message.split(", value: ")[0]  # a parser appends the whole record
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message):
        return asserted[1].replace("] [", " ").replace("\\'", "'").replace('\\"', '"')
    return message
