"""The batch engine as a tf.data.Dataset on a GPU. TensorFlow cannot checkpoint it.

    generator (the iterator's number) -> map (the numbers' arrays) [-> map (the strings)]

TensorFlow copies nothing between the host and the GPU, since each such copy would wait for the
model's queued work. So a number travels as the length of a tensor that has no elements.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import callbacks
from bakeline.data.engines import handover
from bakeline.data.engines.batch import fallback
from bakeline.data.engines.batch.runner import Batches, BatchIterator
from bakeline.data.engines.batch.state import Json
from bakeline.errors import BakelineError

_NUMBER = tf.TensorSpec([None, 0], tf.float32)
INLINE = True


class _Source:
    """Holds a BatchIterator for each of TensorFlow's, by number."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self.specs = batches, fallback.flatten(batches.program.structure)
        self.strings = [key for key, spec in self.specs.items() if spec.dtype == tf.string]
        self.numbers = [key for key in self.specs if key not in self.strings]
        self._iterators: dict[int, BatchIterator] = {}
        self._texts: dict[int, list[np.ndarray]] = {}  # between the two maps
        self._count = itertools.count(1)
        self._latest: BatchIterator | None = None

    def state_dict(self) -> Json:
        return (self._latest or iter(self._batches)).state_dict()

    def open(self) -> tf.Tensor:
        number = next(self._count)
        self._iterators[number] = iter(self._batches)
        return tf.zeros([number, 0])

    def close(self, number: tf.Tensor) -> tf.Tensor:
        self._iterators.pop(len(number)).close()
        self._texts.pop(len(number), None)
        return number

    def next_numbers(self, number: tf.Tensor) -> list[tf.Tensor]:
        """TensorFlow takes StopIteration as the end, and ValueError as InvalidArgumentError."""
        iterator = self._iterators[len(number)]
        try:
            arrays = iterator.next_batch().arrays
        except BakelineError as failure:
            raise ValueError(str(failure)) from None
        self._latest, self._texts[len(number)] = iterator, [arrays[key] for key in self.strings]
        tensors = handover.hand_over({key: arrays[key] for key in self.numbers}, "tensorflow")
        for key in self._batches.bfloat16_keys:
            tensors[key] = handover.as_bfloat16(tensors[key], "tensorflow")
        return [number, *tensors.values()]

    def next_strings(self, number: tf.Tensor) -> list[tf.Tensor]:
        return [tf.constant(text, tf.string) for text in self._texts.pop(len(number))]


def dataset(
    batches: Batches, device: str, length: int | None, options: tf.data.Options
) -> tf.data.Dataset:
    """batches must leave all numbers on the device."""
    source = _Source(batches)
    numbers, strings = ([source.specs[k] for k in ks] for ks in (source.numbers, source.strings))

    def call(function: Any, specs: Sequence[tf.TensorSpec], where: str = device) -> Any:
        return lambda *inputs: callbacks.eager_call(
            function, inputs, [spec.dtype for spec in specs], device=where
        )

    def add_strings(number: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
        return [*others, *call(source.next_strings, strings, "CPU:0")(number)]

    with tf.device(device):
        variant = tf.raw_ops.GeneratorDataset(
            init_func=_traced(call(source.open, [_NUMBER]), []),
            next_func=_traced(lambda number: number, [_NUMBER]),
            finalize_func=_traced(call(source.close, [_NUMBER]), [_NUMBER]),
            init_func_other_args=[],
            next_func_other_args=[],
            finalize_func_other_args=[],
            **_signature([_NUMBER]),
        )
        given = [_NUMBER, *numbers]
        # It waits on the consumer's thread. On one of TensorFlow's it could starve the graph forms.
        variant = _map(variant, call(source.next_numbers, given), [_NUMBER], given, inline=INLINE)
        keys = source.numbers + source.strings
        order = [keys.index(key) for key in source.specs]

        def arrange(*inputs: tf.Tensor) -> list[tf.Tensor]:
            tensors = add_strings(*inputs) if strings else inputs[1:]
            return [tensors[place] for place in order]

        variant = _map(variant, arrange, given, list(source.specs.values()), inline=not strings)
        result = tf.data.experimental.from_variant(variant, batches.program.structure)
        result = result.with_options(options)
    result.state_dict = source.state_dict
    if length is not None:  # assert_cardinality has no GPU form
        result.cardinality = lambda: tf.constant(length, tf.int64)
    return result


def _traced(function: Callable[..., Any], specs: Sequence[tf.TensorSpec]) -> Any:
    """tf.function would take each int32 result to the host and back, for its Identity op."""
    from tensorflow.python.eager.wrap_function import VariableHolder, WrappedFunction

    graph = tf.compat.v1.wrap_function(function, specs, name="bakeline").graph
    return WrappedFunction(graph, VariableHolder(), attrs={"experimental_ints_on_device": True})


def _map(
    variant: tf.Tensor,
    function: Callable[..., Any],
    given: Sequence[tf.TensorSpec],
    results: Sequence[tf.TensorSpec],
    *,
    inline: bool,
) -> tf.Tensor:
    """Dataset.map would bring its results back to the host."""
    return tf.raw_ops.ExperimentalMapDataset(
        input_dataset=variant,
        other_arguments=[],
        f=_traced(function, given),
        use_inter_op_parallelism=not inline,
        **_signature(results),
    )


def _signature(specs: Sequence[tf.TensorSpec]) -> dict[str, list[Any]]:
    return {"output_types": [s.dtype for s in specs], "output_shapes": [s.shape for s in specs]}
