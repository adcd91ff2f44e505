"""The batch engine as a tf.data.Dataset on a GPU. TensorFlow cannot checkpoint it.

    generator (the iterator's number) -> map (numbers, as bits) [-> map (strings)] -> map (dtypes)

TensorFlow copies nothing between the host and the GPU, since each such copy would wait for the
model's queued work. So a number travels as the length of a tensor that has no elements.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.engine import handover
from bakeline.data.engine.loader import BatchIterator, Loader
from bakeline.data.tf import callbacks
from bakeline.data.tf.dataset_states import DatasetStates
from bakeline.data.tf.handover import TENSORFLOW
from bakeline.data.tf.specs import to_tf
from bakeline.errors import BakelineError

_NUMBER = tf.TensorSpec([None, 0], tf.float32)


class _Source:
    """Holds a BatchIterator for each of TensorFlow's, by number."""

    def __init__(self, loader: Loader) -> None:
        self._loader, self.states = loader, DatasetStates(loader)
        self.specs = to_tf(loader.batches.program.delivery.specs)
        self.strings = [key for key, spec in self.specs.items() if spec.dtype == tf.string]
        self.numbers = [key for key in self.specs if key not in self.strings]
        self._iterators: dict[int, BatchIterator] = {}
        self._texts: dict[int, list[Any]] = {}  # between the two maps
        self._count = itertools.count(1)

    def open(self) -> tf.Tensor:
        number = next(self._count)
        self._iterators[number] = iter(self._loader)
        return tf.zeros([number, 0])

    def close(self, number: tf.Tensor) -> tf.Tensor:
        self._iterators.pop(len(number)).close()
        self._texts.pop(len(number), None)
        return number

    def next_numbers(self, number: tf.Tensor) -> list[tf.Tensor]:
        """TensorFlow takes StopIteration as the end, and ValueError as InvalidArgumentError."""
        iterator = self._iterators[len(number)]
        handover.mark_returned()
        try:
            arrays = self.states.next_batch(iterator).parts
        except BakelineError as failure:
            raise ValueError(str(failure)) from None
        self._texts[len(number)] = [arrays[key] for key in self.strings]
        bits = {key: _as_bits(arrays[key]) for key in self.numbers}
        tensors = handover.hand_over(bits, TENSORFLOW)
        return [number, *tensors.values()]

    def next_strings(self, number: tf.Tensor) -> list[tf.Tensor]:
        return [tf.constant(text, tf.string) for text in self._texts.pop(int(number))]


def _bits_of(dtype: tf.DType) -> tf.DType:
    """A callback on a GPU cannot give int32, and the engine has bfloat16 only as its bits."""
    return {tf.int32: tf.uint32, tf.bfloat16: tf.uint16}.get(dtype, dtype)


def _as_bits(part: Any) -> Any:
    return part._replace(dtype=np.dtype(np.uint32)) if part.dtype == np.int32 else part


def dataset(loader: Loader, device: str, options: tf.data.Options) -> tf.data.Dataset:
    """The loader must leave all numbers on the device."""
    source, batches = _Source(loader), loader.batches.program.delivery
    numbers, strings = ([source.specs[k] for k in ks] for ks in (source.numbers, source.strings))
    given = [_NUMBER, *(tf.TensorSpec(spec.shape, _bits_of(spec.dtype)) for spec in numbers)]

    def call(function: Any, specs: Sequence[tf.TensorSpec]) -> Any:
        dtypes = [spec.dtype for spec in specs]
        return lambda *inputs: callbacks.eager_call(function, inputs, dtypes, device=device)

    def add_strings(number: tf.Tensor, *others: tf.Tensor) -> list[tf.Tensor]:
        length, dtypes = tf.shape(number)[0], [tf.string] * len(strings)
        return [number, *others, *callbacks.eager_call(source.next_strings, [length], dtypes)]

    def arrange(_: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
        tensors = dict(zip(source.numbers + source.strings, inputs, strict=True))
        for key, spec in source.specs.items():
            if tensors[key].dtype != spec.dtype:
                tensors[key] = tf.bitcast(tensors[key], spec.dtype)
        return tf.nest.flatten(batches.arrange(tensors))

    with tf.device(device):
        chain = _Chain(call(source.open, [_NUMBER]), call(source.close, [_NUMBER]))
        chain.map(call(source.next_numbers, given), given)
        if strings:
            chain.map(add_strings, given + strings, on_one_device=False)
        structure = batches.arrange(source.specs)
        chain.map(arrange, tf.nest.flatten(structure))
        result = tf.data.experimental.from_variant(chain.variant, structure)
        result = result.with_options(options)
    result.state_dict, result.set_epoch = source.states.state_dict, loader.set_epoch
    result._chain = chain
    # assert_cardinality has no GPU form.
    result.cardinality = lambda: tf.constant(source.states.cardinality, tf.int64)
    return result


class _Chain:
    """Stages on the current device. A callback lives only as long as this holds its function."""

    def __init__(self, start: Callable[..., Any], end: Callable[..., Any]) -> None:
        self._functions, self._specs = list[Any](), [_NUMBER]
        self.variant = tf.raw_ops.GeneratorDataset(
            init_func=self._traced(start, []),
            next_func=self._traced(lambda number: number, self._specs),
            finalize_func=self._traced(end, self._specs),
            init_func_other_args=[],
            next_func_other_args=[],
            finalize_func_other_args=[],
            **_signature(self._specs),
        )

    def map(
        self, function: Callable[..., Any], specs: list[tf.TensorSpec], on_one_device: bool = True
    ) -> None:
        """Dataset.map would bring its results back to the host.

        On one device it runs on the consumer's thread. A callback that waited on one of
        TensorFlow's could starve the engine's graph forms.
        """
        self.variant = tf.raw_ops.ExperimentalMapDataset(
            input_dataset=self.variant,
            other_arguments=[],
            f=self._traced(function, self._specs, on_one_device),
            use_inter_op_parallelism=not on_one_device,
            **_signature(specs),
        )
        self._specs = specs

    def _traced(
        self, function: Callable[..., Any], specs: list[tf.TensorSpec], on_one_device: bool = True
    ) -> Any:
        """tf.function would take each int32 result to the host and back, for its Identity op."""
        from tensorflow.python.eager.wrap_function import VariableHolder, WrappedFunction

        graph = tf.compat.v1.wrap_function(function, specs, name="bakeline").graph
        attributes = {"experimental_ints_on_device": on_one_device}
        self._functions.append(WrappedFunction(graph, VariableHolder(), attrs=attributes))
        return self._functions[-1]


def _signature(specs: Sequence[tf.TensorSpec]) -> dict[str, list[Any]]:
    return {"output_types": [s.dtype for s in specs], "output_shapes": [s.shape for s in specs]}
