"""The batch engine as a tf.data.Dataset.

    range -> scan (the position, as JSON) -> take_while -> scan (shapes) -> private_thread_pool
        [-> assert_cardinality]

A checkpoint records these stages, so they must not change. None of them holds an element.
"""

import contextlib
import json
import logging
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core.plan import Plan
from bakeline.data.core.records import Origin
from bakeline.data.engine.frameworks import Framework
from bakeline.data.engine.loader import Batches, BatchIterator
from bakeline.data.engine.state import Json
from bakeline.data.order.stream import ENDLESS
from bakeline.data.tf import callbacks, dlpack, fallback, gpu_dataset, handover, specs, tf_devices
from bakeline.data.tf.example import Example
from bakeline.errors import BakelineError, ConfigError
from bakeline.kernels.runtime import pinned, streams

_LOG = logging.getLogger("bakeline")
_ITERATORS_AT_ONCE = 2  # of one dataset; further ones take turns
_plain = tf.autograph.experimental.do_not_convert


def dataset(plan: Plan) -> tf.data.Dataset:
    """The result also has a `state_dict()`: the place after the last element that it gave out."""
    gpu = _tensorflow_gpu(plan) if plan.output_on_gpu else None
    batches = Batches(
        plan, lambda: fallback, None if gpu is None else Framework()
    )  # which leaves even int32 there
    length = batches.length
    if length is None and plan.order.epochs is None:
        length = tf.data.INFINITE_CARDINALITY
    if gpu is not None:
        return gpu_dataset.dataset(batches, f"/GPU:{gpu}", length, _options(plan))
    source = _Source(batches)
    result = _on_host(source)
    if length is not None:
        result = result.apply(tf.data.experimental.assert_cardinality(length))
    result = result.with_options(_options(plan))
    result.state_dict = source.state_dict
    return result


def _tensorflow_gpu(plan: Plan) -> int | None:
    executor = plan.kernel_device.executor()
    if not isinstance(executor, streams.Gpu):
        _LOG.warning(
            "output_device is GPU, but kernel steps run on the CPU, so batches stay there."
        )
        return None
    if (index := tf_devices.index_of(executor.index)) is None:
        handover.warn_of_hidden_gpu(executor.index)
    return index


class _Source:
    """Gives the element at a position, from the iterator that is there already if there is one.

    Only the `lease` tensor in a tf.data iterator's state keeps its BatchIterator alive. So the
    threads end when TensorFlow drops that iterator, or restores it to another position.
    """

    def __init__(self, batches: Batches) -> None:
        self.batches, self.specs = batches, specs.to_tf(batches.specs)
        self._waiting = weakref.WeakValueDictionary[bytes, BatchIterator]()
        self._lock = threading.Lock()
        self.length = batches.length
        self._latest: Json | None = None

    def state_dict(self) -> Json:
        return self._latest or iter(self.batches).state_dict()

    def step(self, state: tf.Tensor) -> list[Any]:
        """The next state, lease, error, status (-1 at the end) and tensors."""
        text, error, status, arrays, lease = state.numpy(), "", -1, None, _lease()
        try:
            iterator = self._iterator_at(text)
            arrays, status = iterator.next_batch().arrays, 0
            self._latest = iterator.state_dict()
            text = json.dumps([self._latest, self.length]).encode()
            self._waiting[text] = iterator
            weakref.finalize(lease, id, iterator).atexit = False  # holds it for that long
        except StopIteration:
            pass
        except BakelineError as failure:
            error = str(failure)
        if arrays is None:
            tensors = [tf.zeros([0], spec.dtype) for spec in self.specs.values()]
        else:
            tensors = self.tensors({key: arrays[key] for key in self.specs})
        return [text, dlpack.to_tensor(lease), error.encode(errors="replace"), status, *tensors]

    def tensors(self, arrays: dict[str, np.ndarray]) -> list[tf.Tensor]:
        tensors = {key: _to_tensor(array) for key, array in arrays.items()}
        for key in self.batches.bfloat16_keys:
            tensors[key] = handover.TENSORFLOW.as_bfloat16(tensors[key])
        return list(tensors.values())

    def _iterator_at(self, text: bytes) -> BatchIterator:
        if not text:
            return iter(self.batches)
        with self._lock:
            if (iterator := self._waiting.pop(text, None)) is not None:
                return iterator
        state, length = json.loads(text)
        position = self.batches.format.load(state)
        if length not in (self.length, self.batches.count(drops=True)):
            raise ConfigError(
                f"The checkpoint is of a dataset of {length or 'no fixed number of'} elements, and "
                f"this has {self.length or 'no fixed number'}. To change a finite stream's batch "
                "size or workers, pass dataset.state_dict() to the new one as state=."
            )
        return BatchIterator(self.batches, position)


def _lease() -> np.ndarray:
    return pinned.aligned_empty((1,), np.dtype(np.int8))


def _to_tensor(array: np.ndarray) -> tf.Tensor:
    if not array.dtype.hasobject:
        return dlpack.to_tensor(array)
    with tf.device("CPU:0"):
        return tf.constant(array, tf.string)


def _on_host(source: _Source) -> tf.data.Dataset:
    flat = source.specs
    dtypes = [tf.string, tf.int8, tf.string, tf.int64, *(spec.dtype for spec in flat.values())]

    @_plain
    def step(state: tuple[tf.Tensor, tf.Tensor], _: tf.Tensor) -> tuple[Any, Any]:
        text, lease, error, *element = callbacks.eager_call(source.step, [state[0]], dtypes)
        with tf.control_dependencies([tf.debugging.Assert(tf.equal(error, ""), [error])]):
            text = tf.reshape(text, [])
        return (text, lease), tuple(element)

    @_plain
    def shape(nothing: tf.Tensor, element: tuple[tf.Tensor, ...]) -> tuple[Any, Any]:
        _, *tensors = element
        for tensor, spec in zip(tensors, flat.values(), strict=True):
            tensor.set_shape(spec.shape)
        return nothing, source.batches.arrange(dict(zip(flat, tensors, strict=True)))

    elements = tf.data.Dataset.range(ENDLESS).scan((tf.constant(""), tf.zeros([1], tf.int8)), step)
    # A map in place of the second scan could be made parallel, and would then hold elements.
    whole = elements.take_while(_plain(lambda status, *_: tf.reshape(status, []) >= 0))
    return _OnOwnThreads(whole.scan(tf.constant(0), shape))


class _OnOwnThreads(tf.data.Dataset):
    """A callback that waits on one of TensorFlow's threads could starve the engine's graph forms.

    The option private_threadpool_size would also confine the user's later stages.
    """

    def __init__(self, inner: tf.data.Dataset) -> None:
        self._inner = inner
        variant = tf.raw_ops.PrivateThreadPoolDataset(
            input_dataset=tf.data.experimental.to_variant(inner),
            num_threads=_ITERATORS_AT_ONCE,
            **inner._flat_structure,
        )
        super().__init__(variant)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._inner]

    @property
    def element_spec(self) -> Any:
        return self._inner.element_spec


def _options(plan: Plan) -> tf.data.Options:
    options = tf.data.Options()
    # tf.py_function counts as state, which blocks checkpoints, but the position is all there is.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    options.experimental_optimization.inject_prefetch = False
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if plan.shard else policy.DATA
    return options


def examples(plan: Plan) -> Iterator[tuple[Example, Origin]]:
    """Of a plan without batching, whose examples are flat."""
    source = _Source(Batches(plan, lambda: fallback))
    iterator = iter(source.batches)
    with contextlib.closing(iterator), contextlib.suppress(StopIteration):
        while batch := iterator.next_batch():
            tensors = source.tensors(batch.arrays)
            yield dict(zip(batch.arrays, tensors, strict=True)), Origin(*batch.origins[0].tolist())
