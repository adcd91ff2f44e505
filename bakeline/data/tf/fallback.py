"""Runs what has no batch form: its TensorFlow form, once for each example."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import nests
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.tf import data_warnings, dlpack
from bakeline.data.tf.codecs.messages import with_jpeg_cause
from bakeline.data.tf.graph import guard
from bakeline.errors import ConfigError, DataError

RECORD = {"record": tf.TensorSpec([], tf.string)}
BFLOAT16 = np.dtype(tf.bfloat16.as_numpy_dtype)

_ORIGIN = tf.TensorSpec([None], tf.int64)
_WORTH_SHARING = 1 << 14  # elements; a smaller tensor is quicker to copy


@contextlib.contextmanager
def _eagerly() -> Iterator[None]:
    with tf.init_scope(), tf.__internal__.eager_context.eager_mode(), tf.device("CPU:0"):
        yield


def hash_buckets(strings: np.ndarray, count: int) -> np.ndarray:
    """TensorFlow's own hash, which the Object Detection API's outputs are defined by."""
    with _eagerly():
        return tf.raw_ops.StringToHashBucketFast(input=strings, num_buckets=count).numpy()


class GraphFunction:
    """A function of tensors and an origin, traced once, and called on NumPy arrays.

    Attributes:
        structure: the specs of what it returns or, for a dataset, of the elements.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        structure: Any,
        log: WarningLog,
        *,
        has_origin: bool = True,
        autograph: bool = False,
    ) -> None:
        specs = nests.flatten(structure)
        self._keys, self._dtypes = list(specs), [spec.dtype for spec in specs.values()]
        if autograph:
            function = tf.autograph.to_graph(_caller(function))

        def flat(origin: tf.Tensor, *tensors: tf.Tensor) -> Any:
            origin = tf.ensure_shape(origin, [4]) if has_origin else None
            with data_warnings.scope(log, origin):
                result = function(tf.nest.pack_sequence_as(structure, tensors), origin)
            self.splits = isinstance(result, tf.data.Dataset)
            if self.splits:
                self.structure = result.element_spec
                return result
            result = tf.nest.map_structure(_as_tensor, result)
            self.structure = tf.nest.map_structure(tf.TensorSpec.from_tensor, result)
            return tf.nest.flatten(result)

        with _eagerly():
            traced = tf.function(flat, autograph=False)
            self._run = traced.get_concrete_function(_ORIGIN, *specs.values())
        self.specs = nests.flatten(self.structure)

    def __call__(self, arrays: Mapping[str, Any], origin: Any = ()) -> list[dict[str, np.ndarray]]:
        """One flat result, or a dataset's. A failure is a DataError, in plain words."""
        try:
            with _eagerly():
                tensors = map(_to_tensor, (arrays[key] for key in self._keys), self._dtypes)
                result = self._run(tf.constant(origin, tf.int64), *tensors)
                results = map(tf.nest.flatten, result) if self.splits else [result]
                return [dict(zip(self.specs, map(_to_numpy, r), strict=True)) for r in results]
        except guard.FAILURES as error:
            raise DataError(with_jpeg_cause(guard.describe(error), arrays.values())) from None


def _caller(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """AutoGraph takes only plain functions, but converts whatever they call."""

    def call(value: Any, origin: Any) -> Any:
        return function(value, origin)

    return call


def _as_tensor(value: Any) -> tf.Tensor:
    if isinstance(value, tf.RaggedTensor | tf.SparseTensor):
        raise ConfigError(
            f"The batch engine stacks dense tensors, but got a {type(value).__name__}. Make it "
            "in a map over the batches, or set engine: GRAPH."
        )
    return tf.convert_to_tensor(value)


def _to_tensor(array: Any, dtype: tf.DType) -> tf.Tensor:
    """The batch forms give bfloat16 as its bits."""
    return tf.constant(array.view(BFLOAT16) if dtype == tf.bfloat16 else array, dtype)


def _to_numpy(tensor: tf.Tensor) -> np.ndarray:
    if tensor.dtype == tf.string:
        return np.array(tensor.numpy(), object)
    if tensor.shape.num_elements() >= _WORTH_SHARING:
        return dlpack.to_numpy(tensor)
    return np.asarray(tensor.numpy())
