"""Calls from a running pipeline back into Python, and a clean exit in spite of them.

A prefetching iterator runs on TensorFlow's threads. If one of them asks for the GIL while the
interpreter shuts down, it never returns, and the iterator's destructor waits for it forever. So
once a callback has been traced, live iterators are stopped before shutdown begins.

A user's atexit handler that needs an iterator or a TF1 session must be registered after this module
is imported, which building a dataset does.
"""

import atexit
import contextlib
import contextvars
import copy
import ctypes
import functools
import gc
import itertools
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from bakeline.data.tf import tf1_iterators
from bakeline.errors import DataError

_MOST_KEPT_STATES = 512

_thread, _threads_seen = threading.local(), itertools.count()
_in_use = threading.Event()
_remote = contextvars.ContextVar("remote", default=False)


@contextlib.contextmanager
def remote(is_remote: bool) -> Iterator[None]:
    """Marks what is traced inside as bound for tf.data service workers, which cannot call back."""
    token = _remote.set(is_remote)
    try:
        yield
    finally:
        _remote.reset(token)


def is_remote() -> bool:
    return _remote.get()


def _note_use() -> None:
    _in_use.set()
    tf1_iterators.end_with_calls()


def eager_call(
    function: Callable[..., Any],
    inputs: Sequence[tf.Tensor],
    dtypes: Sequence[tf.DType],
    *,
    device: str = "CPU:0",
) -> list[tf.Tensor]:
    """Calls function on tensors that it can share through DLPack. Device "" lets TF choose."""
    _note_use()

    def call(*tensors: tf.Tensor) -> Any:
        _keep_thread_state()
        # By default a constant goes to the GPU and back, behind its queued work, holding the GIL.
        with tf.device(device):
            pairs = zip(tf.nest.flatten(function(*tensors)), dtypes, strict=True)
            return [v if isinstance(v, tf.Tensor) else tf.constant(v, dtype) for v, dtype in pairs]

    with tf.device(device):
        return tf.py_function(call, list(inputs), list(dtypes))


def pure_call(
    function: Callable[..., Any],
    inputs: Sequence[tf.Tensor],
    dtypes: Sequence[tf.DType],
    *,
    device: str = "CPU:0",
) -> list[tf.Tensor]:
    """Like `eager_call`, for a function without state, which then stops no iterator's checkpoint.

    tf.numpy_function can say that too, but it copies its inputs while it holds the GIL, and takes
    no GPU tensors. So this wraps the callback in a function that is marked as stateless.
    """
    from tensorflow.python.eager.polymorphic_function import atomic_function

    @tf.function(autograph=False)
    def bakeline(*tensors: tf.Tensor) -> list[tf.Tensor]:
        return eager_call(function, tensors, dtypes, device=device)

    traced = bakeline.get_concrete_function(*(tf.TensorSpec(None, t.dtype) for t in inputs))
    definition = copy.deepcopy(traced.function_def)
    definition.signature.name += "_pure"
    definition.signature.is_stateful = False
    definition.signature.ClearField("control_output")
    definition.ClearField("control_ret")
    pure = atomic_function.from_function_def(definition, traced.function_type)
    graph = tf.compat.v1.get_default_graph()
    graph._add_function_recursive(pure)
    graph.bakeline_callbacks = (*getattr(graph, "bakeline_callbacks", ()), traced)  # kept alive
    with tf.device(device):
        return tf.raw_ops.PartitionedCall(args=inputs, Tout=dtypes, f=definition.signature.name)


def _keep_thread_state() -> None:
    """Stops Python from rebuilding one of TensorFlow's threads' state for each call.

    That maps a new stack, and resets every library's thread-local data. A kept state outlives its
    thread, so only the first threads get one.
    """
    if not hasattr(_thread, "is_seen"):
        _thread.is_seen = True
        if next(_threads_seen) < _MOST_KEPT_STATES:
            ctypes.pythonapi.PyGILState_Ensure()  # never released


def numpy_call(
    function: Callable[..., Any], inputs: Sequence[tf.Tensor], dtype: tf.DType, shape: Any = ()
) -> tf.Tensor:
    """Calls function on NumPy values. The call is pruned unless its result is used."""
    _note_use()

    def call(*values: Any) -> Any:
        _keep_thread_state()
        return function(*values)

    with tf.device("CPU:0"):
        result = tf.numpy_function(call, list(inputs), dtype, stateful=False)
    result.set_shape(shape)
    return result


def if_local(here: Callable[[], tf.Tensor], elsewhere: Callable[[], tf.Tensor]) -> tf.Tensor:
    """Chooses here, which may call back, unless the graph has been sent to another process."""
    if is_remote():
        return elsewhere()
    return tf.cond(tf.size(tf.io.matching_files(_marker())) > 0, here, elsewhere)


@functools.cache
def _marker() -> str:
    """A file that only this process has: TensorFlow keeps ram:// in its memory."""
    path = f"ram://bakeline-{uuid.uuid4().hex}"
    with tf.io.gfile.GFile(path, "w") as file:
        file.write("")
    return path


def verify(check: Callable[..., object], inputs: Sequence[tf.Tensor]) -> tf.Tensor:
    """Like `fail`, for a check that raises DataError or passes. Other processes leave it out."""

    def explain(*values: Any) -> str:
        try:
            check(*values)
        except DataError as error:
            return str(error)
        return ""

    return if_local(lambda: fail(explain, inputs), lambda: tf.constant(False))


def fail(
    explain: Callable[..., str], inputs: Sequence[tf.Tensor], *, plain: Sequence[Any] = ()
) -> tf.Tensor:
    """Raises InvalidArgumentError when run, with the message that explain makes from inputs.

    Returns a bool that the caller must use, or the failure is pruned from the graph. A service
    worker raises with the strings and tensors of plain instead.
    """
    if is_remote():
        with tf.control_dependencies([tf.debugging.Assert(False, list(plain))]):
            return tf.identity(False)
    message = numpy_call(
        lambda *values: explain(*values).encode(errors="replace"), inputs, tf.string
    )
    with tf.control_dependencies([tf.debugging.Assert(tf.equal(message, ""), [message])]):
        return tf.identity(False)


@atexit.register
def _stop_iterators() -> None:
    if not _in_use.is_set():
        return
    for item in gc.get_objects():
        kind = type(item)  # isinstance would wake lazy modules and proxies
        if tf.compat.v1.Session in kind.__mro__:
            item.__del__()  # close() alone leaves the session's iterators running
        elif tf.data.Iterator in kind.__mro__:
            _stop(item)
        elif kind.__name__ == "OwnedMultiDeviceIterator":  # what tf.distribute prefetches with
            vars(item).clear()


def _stop(iterator: tf.data.Iterator) -> None:
    """Points the iterator at an empty dataset, which joins its threads with the GIL released.

    Dropping references would not do: a tf.function may have captured the iterator's handle.
    """
    handle = getattr(iterator, "_iterator_resource", None)
    if handle is None or tf.is_symbolic_tensor(handle):
        return
    with tf.device(handle.device):
        empty = tf.data.Dataset.from_generator(tuple, output_signature=iterator.element_spec)
        tf.raw_ops.MakeIterator(dataset=tf.data.experimental.to_variant(empty), iterator=handle)
