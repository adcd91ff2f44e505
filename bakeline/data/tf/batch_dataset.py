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
from tensorflow.python.data.ops.iterator_ops import OwnedIterator

from bakeline.data.core.plan import Plan
from bakeline.data.core.records import Origin
from bakeline.data.engine import ranks
from bakeline.data.engine.frameworks import Framework
from bakeline.data.engine.loader import BatchIterator, Loader
from bakeline.data.order.stream import ENDLESS
from bakeline.data.tf import callbacks, dlpack, fallback, gpu_dataset, handover, specs, tf_devices
from bakeline.data.tf.dataset_states import DatasetStates
from bakeline.data.tf.example import Example
from bakeline.errors import BakelineError, ConfigError
from bakeline.kernels.runtime import pinned, streams

_LOG = logging.getLogger("bakeline")
_ITERATORS_AT_ONCE = 2  # of one dataset; further ones take turns
_plain = tf.autograph.experimental.do_not_convert


def dataset(plan: Plan) -> tf.data.Dataset:
    gpu = _tensorflow_gpu(plan) if plan.output_on_gpu else None
    framework = None if gpu is None else Framework()  # which leaves even int32 there
    loader = Loader(plan, lambda: fallback, framework, seed=Framework().seed(), is_dataset=True)
    if gpu is None:
        return HostDataset(_Source(loader), _options(plan))
    return gpu_dataset.dataset(loader, f"/GPU:{gpu}", _options(plan))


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


class _Lease(np.ndarray):
    """A tensor in a tf.data iterator's state, which keeps Python objects alive.

    Only that holds a BatchIterator. So its threads end when TensorFlow drops the iterator, or
    restores it to another position.
    """

    holds: Any


def _lease(*objects: Any) -> tf.Tensor:
    lease = pinned.aligned_empty((1,), np.dtype(np.int8)).view(_Lease)
    lease.holds = objects
    return dlpack.to_tensor(lease)


class _Source:
    """Gives the element at a position, from the iterator that is there already if there is one."""

    def __init__(self, loader: Loader) -> None:
        self.loader, self.batches, self.states = loader, loader.batches, DatasetStates(loader)
        self.specs = specs.to_tf(self.batches.program.delivery.specs)
        self._waiting = weakref.WeakValueDictionary[bytes, BatchIterator]()
        self._lock = threading.Lock()
        self._lengths = loader.next_length(), loader.next_length(drops=True)
        self.only_looks = False  # whether the next step is only to see a restored position

    def step(self, state: tf.Tensor, *, keeps_length: bool) -> list[Any]:
        """The next state, lease, error, status (-1 at the end) and tensors."""
        text, error, status, arrays, iterator = state.numpy(), "", 0, None, None
        try:
            iterator = self._iterator_at(text)
            if self.only_looks:
                raise StopIteration
            arrays = self.states.next_batch(iterator).arrays
        except StopIteration:
            status = -1
        except BakelineError as failure:
            error = str(failure)
            if iterator:  # as in any dataset, and ignore_errors counts on it
                iterator.pass_over_batch(keeps_length=keeps_length)
        if iterator and not status:
            text = json.dumps([iterator.state_dict(), self._lengths[0]]).encode()
            self._waiting[text] = iterator
        if arrays is None:
            tensors = [tf.zeros([0], spec.dtype) for spec in self.specs.values()]
        else:
            tensors = self.tensors(arrays)
        return [text, _lease(self, iterator), error.encode(errors="replace"), status, *tensors]

    def tensors(self, arrays: dict[str, np.ndarray]) -> list[tf.Tensor]:
        return [
            handover.TENSORFLOW.bfloat16(arrays[key], key)
            if spec.dtype == tf.bfloat16
            else _to_tensor(arrays[key])
            for key, spec in self.specs.items()
        ]

    def _iterator_at(self, text: bytes) -> BatchIterator:
        if not text:
            return iter(self.loader)
        with self._lock:
            if (iterator := self._waiting.pop(text, None)) is not None:
                return iterator
        state, length = json.loads(text)
        position = self.batches.format.load(state)
        if length not in self._lengths:
            raise ConfigError(
                f"The checkpoint is of a dataset of {length or 'no fixed number of'} elements, and "
                f"this has {self._lengths[0] or 'no fixed number'}. To change a finite stream's "
                "batch size or workers, pass dataset.state_dict() to the new one as state=."
            )
        return self.loader.continued(position)


class HostDataset(tf.data.Dataset):
    """It also has `set_epoch` and `state_dict`."""

    def __init__(self, source: _Source, options: tf.data.Options) -> None:
        self._source, self._own_options, loader = source, options, source.loader
        self.set_epoch, self.state_dict = loader.set_epoch, source.states.state_dict
        self._length = source.states.cardinality
        # An iteration that is resumed is shorter than the next.
        is_known = self._length != tf.data.UNKNOWN_CARDINALITY
        is_fixed = is_known and not (
            loader.advances and loader.next_length() != loader.whole_length()
        )
        inner = _on_host(source, keeps_length=is_fixed)
        if is_fixed:
            inner = inner.apply(tf.data.experimental.assert_cardinality(self._length))
        self._inner = inner.with_options(options)
        super().__init__(tf.data.experimental.to_variant(self._inner))

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._inner]

    @property
    def element_spec(self) -> Any:
        return self._inner.element_spec

    def cardinality(self) -> tf.Tensor:
        return tf.constant(self._length, tf.int64)

    def __len__(self) -> int:
        return len(self._source.loader) if self._length >= 0 else super().__len__()

    def ignore_errors(self, *arguments: Any, **options: Any) -> tf.data.Dataset:
        """Without the stage that asserts the length, so that nothing has to be repeated."""
        inner = _on_host(self._source, keeps_length=False).with_options(self._own_options)
        return inner.ignore_errors(*arguments, **options)

    def __iter__(self) -> tf.data.Iterator:
        ranks.check_process()
        return _Iterator(self) if tf.executing_eagerly() else super().__iter__()


class _Iterator(OwnedIterator):
    """Tells the dataset when it is restored, so that `state_dict` is right at once."""

    def _restore_from_tensors(self, restored_tensors: Any) -> Any:
        result = super()._restore_from_tensors(restored_tensors)
        if tf.executing_eagerly():
            source, copy = self._dataset._source, OwnedIterator(self._dataset)
            copy._restore_from_tensors(restored_tensors)
            source.only_looks = True
            with contextlib.suppress(tf.errors.OpError):
                copy.get_next_as_optional()
            source.only_looks = False
        return result


def _to_tensor(array: np.ndarray) -> tf.Tensor:
    if not array.dtype.hasobject:
        return dlpack.to_tensor(array)
    with tf.device("CPU:0"):
        return tf.constant(array, tf.string)


def _on_host(source: _Source, *, keeps_length: bool) -> tf.data.Dataset:
    flat = source.specs
    dtypes = [tf.string, tf.int8, tf.string, tf.int64, *(spec.dtype for spec in flat.values())]
    # TensorFlow keeps a scan's function for good, and with it the source's files and cache.
    is_eager = tf.executing_eagerly()
    held = weakref.proxy(source) if is_eager else source
    start = tf.constant(""), _lease(source) if is_eager else tf.zeros([1], tf.int8)

    def call(text: tf.Tensor) -> list[Any]:
        return held.step(text, keeps_length=keeps_length)

    @_plain
    def step(state: tuple[tf.Tensor, tf.Tensor], _: tf.Tensor) -> tuple[Any, Any]:
        text, lease, *element = callbacks.pure_call(call, [state[0]], dtypes)
        return (tf.reshape(text, []), lease), tuple(element)

    @_plain
    def shape(nothing: tf.Tensor, element: tuple[tf.Tensor, ...]) -> tuple[Any, Any]:
        error, _, *tensors = element
        for tensor, spec in zip(tensors, flat.values(), strict=True):
            tensor.set_shape(spec.shape)
        with tf.control_dependencies([tf.debugging.Assert(tf.equal(error, ""), [error])]):
            nothing = tf.identity(nothing)
        arrange = source.batches.program.delivery.arrange
        return nothing, arrange(dict(zip(flat, tensors, strict=True)))

    elements = tf.data.Dataset.range(ENDLESS).scan(start, step)
    # A map in place of the second scan could be made parallel, and would then hold elements.
    whole = elements.take_while(_plain(lambda _, status, *__: tf.reshape(status, []) >= 0))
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
    # For stages that a user adds. Ours have no state but the position.
    options.experimental_external_state_policy = tf.data.experimental.ExternalStatePolicy.IGNORE
    options.experimental_optimization.inject_prefetch = False
    policy = tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = policy.OFF if plan.shard else policy.DATA
    return options


def examples(plan: Plan) -> Iterator[tuple[Example, Origin]]:
    """Of a plan without batching, whose examples are flat."""
    source = _Source(Loader(plan, lambda: fallback, is_dataset=True))
    iterator = iter(source.loader)
    with contextlib.closing(iterator), contextlib.suppress(StopIteration):
        while batch := iterator.next_batch():
            tensors = source.tensors(batch.arrays)
            yield dict(zip(source.specs, tensors, strict=True)), Origin(*batch.origins[0].tolist())
