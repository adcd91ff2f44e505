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
    spec = dataset.element_spec[0]

    @tf.autograph.experimental.do_not_convert
    def failure(value: Any, origin: tf.Tensor) -> tf.Tensor:
        def explain(origin: np.ndarray, *arrays: Any) -> str:
            return _explain(function, spec, [(origin, arrays)], files)

        return callbacks.fail(explain, [origin, *tf.nest.flatten(value)])

    @tf.autograph.experimental.do_not_convert
    def guarded(value: Any, origin: tf.Tensor) -> Dataset:
        one = Dataset.from_tensors((value, origin))
        attempt = one.map(tf.autograph.experimental.do_not_convert(function))
        return attempt.ignore_errors().concatenate(_typed(one.filter(failure), attempt)).take(1)

    return dataset.interleave(guarded, cycle_length=parallelism, num_parallel_calls=parallelism)


def map_batches_of_records(
    records: Dataset, function: Function, files: Sequence[RecordFile], parallelism: int, size: int
) -> Dataset:
    """Like map_records, for serialized records whose results go straight into batches of size.

    Starting a dataset takes a millisecond or more, so here a batch's records share one. An error
    comes after the batch's other results, which it takes down with it in any case.
    """
    spec = records.element_spec[0]

    def explain(values: np.ndarray, origins: np.ndarray) -> str:
        suspects = [(origin, [value]) for origin, value in zip(origins, values, strict=True)]
        return _explain(function, spec, suspects, files)

    @tf.autograph.experimental.do_not_convert
    def failure(values: tf.Tensor, origins: tf.Tensor) -> tf.Tensor:
        return callbacks.fail(explain, [values, origins])

    @tf.autograph.experimental.do_not_convert
    def guarded(*batch: tf.Tensor) -> Dataset:
        attempts = Dataset.from_tensor_slices(batch).map(
            tf.autograph.experimental.do_not_convert(function), num_parallel_calls=parallelism
        )
        failed = _typed(Dataset.from_tensors(batch).filter(failure), attempts)
        return attempts.ignore_errors().concatenate(failed).take(tf.size(batch[0], tf.int64))

    # Unlike flat_map, this starts the next batches while the last records of one are finished.
    return records.batch(size).interleave(guarded, 1, block_length=size, num_parallel_calls=1)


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


def _explain(
    function: Function,
    spec: Any,
    suspects: Sequence[tuple[np.ndarray, Sequence[Any]]],
    files: Sequence[RecordFile],
) -> str:
    """Runs function again on each (origin, arrays), this time where its error can be caught."""
    # The pipeline's own threads may all be waiting on calls like this one.
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True)
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        fed = [tf.compat.v1.placeholder(s.dtype, s.shape) for s in tf.nest.flatten(spec)]
        fed_origin = tf.compat.v1.placeholder(tf.int64, [len(Origin._fields)])
        run = tf.function(lambda *arguments: function(*arguments), autograph=False)
        result = run(tf.nest.pack_sequence_as(spec, fed), fed_origin)
        for origin, arrays in suspects:
            name = Origin(*origin).name(files)
            try:
                session.run(result, {fed_origin: origin, **dict(zip(fed, arrays, strict=True))})
                continue
            except tf.errors.OpError as error:
                text = error.message
            except UnicodeDecodeError as error:  # TensorFlow quoted the record's bytes
                text = error.object.decode("ascii", "backslashreplace")
            return f"{name}: {plain_message(text).removeprefix(f'{name}: ')}"
    others = " or another of its batch" if len(suspects) > 1 else ""
    return f"{name}{others}: it failed once and then worked. The machine may be short of memory."


def plain_message(text: str) -> str:
    """An op's own message, without TensorFlow's stack traces and node names."""
    text = text.split("Original stack trace")[0]
    lines = re.findall(r"^\s*(?:\(\d+\) [A-Z_]+: )?(.*)\n\s*\[\[", text, re.MULTILINE)
    message = re.sub(r"\{\{.*?\}\}", "", lines[0] if lines else text).strip()
    message = message.split(", value: ")[0]  # a parser appends the whole record
    if asserted := re.fullmatch(r"assertion failed: \[(.*)\]", message):
        return asserted[1].replace("] [", " ").replace("\\'", "'").replace('\\"', '"')
    return message
