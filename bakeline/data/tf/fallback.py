"""Runs for the batch engine what has only a graph form. `engine/fallback.py` is its interface.

A chunk is one call: each key's values are joined into one tensor, and a loop in the graph works on
several examples at once. If any of them fails, each is run again alone.
"""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline import parallel
from bakeline.data.core.plan import RecordSource
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import BFLOAT16, STRING, Spec, Specs
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.engine.fallback import Arrays
from bakeline.data.tf import data_warnings, dlpack
from bakeline.data.tf import specs as tensor_specs
from bakeline.data.tf.codecs.messages import with_jpeg_cause
from bakeline.data.tf.graph import guard
from bakeline.data.tf.layouts import records
from bakeline.data.tf.steps import forms
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import pinned

Joined = tuple[Any, Any, Any]  # of a key: all values, all shapes' sizes, and each example's rank

_WORTH_SHARING = 1 << 14  # elements; a smaller tensor is quicker to copy


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    with tf.init_scope(), tf.__internal__.eager_context.eager_mode(), tf.device("CPU:0"):
        yield


def hash_buckets(strings: np.ndarray, count: int) -> np.ndarray:
    """TensorFlow's own hash, which the Object Detection API's outputs are defined by."""
    with _eagerly():
        return tf.raw_ops.StringToHashBucketFast(input=strings, num_buckets=count).numpy()


def decoder(source: RecordSource, steps: Sequence[Numbered], log: WarningLog) -> "GraphFunction":
    def decode(value: Any, origin: tf.Tensor) -> Any:
        return forms.apply_all(steps, records.example_of(source, value["record"]), origin)

    return GraphFunction(decode, {"record": Spec([], STRING)}, log)


def steps(steps: Sequence[Numbered], specs: Specs, log: WarningLog) -> "GraphFunction":
    return GraphFunction(
        lambda example, origin: forms.apply_all(steps, example, origin), specs, log
    )


def transform(function: Callable[[Any], Any], specs: Specs, log: WarningLog) -> "GraphFunction":
    def call(example: Any, _: tf.Tensor) -> Any:  # AutoGraph converts whatever this calls.
        return function(example)

    return GraphFunction(tf.autograph.to_graph(call), specs, log)


class _HeldLog(WarningLog):
    """Holds findings back until a call has succeeded, so that a second try counts none twice."""

    def __init__(self, log: WarningLog) -> None:
        super().__init__(log.name_of, strict=log.strict, on_bad_annotation=log.on_bad_annotation)
        self._log, self._held = log, collections.defaultdict[Origin | None, list[Finding]](list)

    def add(self, finding: Finding, origin: Origin | None) -> None:
        self._held[origin].append(finding)

    def release(self, origins: np.ndarray, *, succeeded: bool) -> None:
        for origin in (None, *map(Origin._make, origins.tolist())) if self._held else ():
            for finding in self._held.pop(origin, []) * succeeded:
                self._log.add(finding, origin)


class GraphFunction:
    """A function of an example's tensors and its origin, traced once."""

    def __init__(self, function: Callable[[Any, Any], Any], specs: Specs, log: WarningLog) -> None:
        self._function, self._given, self._log = function, tensor_specs.to_tf(specs), _HeldLog(log)
        sizes = tf.TensorSpec([None], tf.int64)
        joined = {k: (tf.TensorSpec([None], s.dtype), sizes, sizes) for k, s in self._given.items()}
        with _eagerly():
            self._one = tf.function(self._flat, autograph=False).get_concrete_function(
                self._given, guard.ORIGIN_SPEC
            )
            self._all = tf.function(self._loop, autograph=False).get_concrete_function(
                joined, tf.TensorSpec([None, 4], tf.int64)
            )

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        return tf.nest.pack_sequence_as(self._structure, [batch[key] for key in self.specs])

    def __call__(self, examples: Sequence[Arrays], origins: np.ndarray) -> list[Arrays | DataError]:
        if not examples:
            return []
        try:
            with _eagerly():
                given = {
                    k: _joined([e[k] for e in examples], s.dtype) for k, s in self._given.items()
                }
                made = self._all(given, tf.constant(origins))
                rows = [_split(*map(_to_numpy, made[key])) for key in self.specs]
        except guard.FAILURES as error:
            self._log.release(origins, succeeded=False)
            if len(examples) == 1:
                return [DataError(with_jpeg_cause(guard.describe(error), examples[0].values()))]
            return [self([example], origins[i : i + 1])[0] for i, example in enumerate(examples)]
        self._log.release(origins, succeeded=True)
        return [dict(zip(self.specs, row, strict=True)) for row in zip(*rows, strict=True)]

    def _flat(self, example: Any, origin: tf.Tensor) -> dict[str, tf.Tensor]:
        """Names each result by its path. A flat dict keeps its keys."""
        with data_warnings.scope(self._log, origin):
            result = tf.nest.map_structure(_as_tensor, self._function(dict(example), origin))
        paths = ("/".join(map(str, p)) for p in tf.__internal__.nest.yield_flat_paths(result))
        flat = dict(zip(paths, tf.nest.flatten(result), strict=True))
        self._structure = tf.nest.map_structure(tf.TensorSpec.from_tensor, result)
        self.specs: Specs = tensor_specs.of_tensors(flat)
        return flat

    def _loop(self, given: Mapping[str, Joined], origins: tf.Tensor) -> dict[str, Joined]:
        readers = {key: _reader(*given[key], spec) for key, spec in self._given.items()}
        count, results = tf.shape(origins)[0], tensor_specs.to_tf(self.specs)

        def one(i: tf.Tensor, lists: Any) -> Any:
            made = self._one({key: read(i) for key, read in readers.items()}, origins[i])
            shapes = {key: tf.shape(value, tf.int64) for key, value in made.items()}
            parts = {
                k: (tf.reshape(made[k], [-1]), s, tf.shape(s, tf.int64)) for k, s in shapes.items()
            }
            return i + 1, tf.nest.map_structure(
                lambda each, part: each.write(i, part), lists, parts
            )

        def empty(dtype: tf.DType) -> tf.TensorArray:
            return tf.TensorArray(dtype, count, infer_shape=False, element_shape=[None])

        start = {
            key: (empty(s.dtype), empty(tf.int64), empty(tf.int64)) for key, s in results.items()
        }
        _, lists = tf.while_loop(
            lambda i, _: i < count, one, (0, start), parallel_iterations=parallel.cores()
        )
        return tf.nest.map_structure(lambda each: each.concat(), lists)


def _reader(
    values: tf.Tensor, sizes: tf.Tensor, ranks: tf.Tensor, spec: tf.TensorSpec
) -> Callable[[tf.Tensor], tf.Tensor]:
    """From an example's index to its tensor."""
    owners = tf.repeat(tf.range(tf.size(ranks)), ranks)
    counts = tf.math.unsorted_segment_prod(sizes, owners, tf.size(ranks))
    value_starts, size_starts = (tf.cumsum(each, exclusive=True) for each in (counts, ranks))

    def read(i: tf.Tensor) -> tf.Tensor:
        shape = tf.slice(sizes, size_starts[i : i + 1], ranks[i : i + 1])
        value = tf.reshape(tf.slice(values, value_starts[i : i + 1], counts[i : i + 1]), shape)
        value.set_shape(spec.shape)
        return value

    return read


def _joined(rows: Sequence[np.ndarray], dtype: tf.DType) -> Joined:
    """The batch forms give bfloat16 as its bits."""
    flat = [(row.view(BFLOAT16) if dtype == tf.bfloat16 else row).reshape(-1) for row in rows]
    if flat[0].dtype.kind in "iuf":
        joined = pinned.aligned_empty((sum(map(len, flat)),), flat[0].dtype)
        values = dlpack.to_tensor(np.concatenate(flat, out=joined))
    else:
        values = tf.constant(np.concatenate(flat), dtype)
    sizes = np.array([size for row in rows for size in row.shape], np.int64)
    return values, tf.constant(sizes), tf.constant(np.array([row.ndim for row in rows], np.int64))


def _split(values: np.ndarray, sizes: np.ndarray, ranks: np.ndarray) -> list[np.ndarray]:
    rows, start, left = [], 0, iter(sizes.tolist())
    for rank in ranks.tolist():
        shape = [next(left) for _ in range(rank)]
        rows.append(values[start : (start := start + math.prod(shape))].reshape(shape))
    return rows


def _as_tensor(value: Any) -> tf.Tensor:
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        raise ConfigError(
            f"The batch engine stacks dense tensors, but got a {type(value).__name__}. Make it "
            "in a map over the batches, or set engine: GRAPH."
        )
    return tf.convert_to_tensor(value)


def _to_numpy(tensor: tf.Tensor) -> np.ndarray:
    return dlpack.to_numpy(tensor) if len(tensor) >= _WORTH_SHARING else tensor.numpy()
