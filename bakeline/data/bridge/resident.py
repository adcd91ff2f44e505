"""Batches that are stacked where the kernel steps ran, and never return to the host."""

import collections
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data import keys, losses
from bakeline.data.batching import REMAINDER
from bakeline.data.bridge import dlpack
from bakeline.data.bridge.step import Array, Lane
from bakeline.data.bridge.trip import Trip
from bakeline.data.example import Example, Origin
from bakeline.data.plan import Batching
from bakeline.errors import ConfigError, DataError

Batch = dict[str, Any]


def _for_torch(array: Array) -> Any:
    import torch

    return torch.from_dlpack(array)


def _for_jax(array: Array) -> Any:
    import jax.dlpack

    return jax.dlpack.from_dlpack(array)


def _for_tensorflow(array: Array) -> tf.Tensor:
    if isinstance(array, np.ndarray):
        return dlpack.to_tensor(array)
    if array.size == 0:
        return dlpack.to_tensor(array.get())
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__(stream=-1))


FRAMEWORKS: dict[str, Callable[[Array], Any]] = {
    "array": lambda array: array,
    "tensorflow": _for_tensorflow,
    "torch": _for_torch,
    "jax": _for_jax,
}


class ResidentBatches:
    """An iterable of dicts. Strings stay on the host, as NumPy arrays of bytes."""

    def __init__(
        self,
        pairs: tf.data.Dataset,
        trip: Trip,
        batching: Batching,
        ledger: losses.Ledger,
        framework: str,
    ) -> None:
        if framework not in FRAMEWORKS:
            raise ConfigError(f"framework is {framework!r}; choose one of {list(FRAMEWORKS)}.")
        self._pairs, self._trip, self._batching, self._ledger = pairs, trip, batching, ledger
        self._convert = FRAMEWORKS[framework]
        # TensorFlow keeps int32 tensors on the host, and its GPU ops expect them there.
        self._host_dtypes = [np.dtype(np.int32)] if framework == "tensorflow" else []
        _, self._promises = trip.signature(pairs.element_spec[0])

    def __iter__(self) -> Iterator[Batch]:
        pending: collections.deque[Future[Batch]] = collections.deque()
        with ThreadPoolExecutor(self._trip.parallelism, "bakeline") as pool:
            for group in self._groups():
                pending.append(pool.submit(self._make, group))
                if len(pending) >= self._trip.parallelism:
                    yield self._delivered(pending.popleft().result())
            while pending:
                yield self._delivered(pending.popleft().result())

    def _groups(self) -> Iterator[list[tuple[Example, tf.Tensor]]]:
        pairs, size = iter(self._pairs), self._batching.size
        while group := list(itertools.islice(pairs, size)):
            if len(group) == size or not self._batching.drop_remainder:
                yield group
                continue
            finding = losses.Finding(REMAINDER, len(group))
            if self._ledger.strict:
                raise DataError(f"{finding} The reader is strict.")
            self._ledger.add(finding, None)

    def _make(self, group: list[tuple[Example, tf.Tensor]]) -> Batch:
        inputs = [
            ({key: dlpack.to_numpy(t) for key, t in example.items()}, dlpack.to_numpy(origin))
            for example, origin in group
        ]
        _pad_label_maps([arrays for arrays, _ in inputs], self._batching.ignore_label)
        first = inputs[0][0]
        texts = [key for key, array in first.items() if array.dtype.kind in "OS"]
        every = itertools.chain(first, *(promise.specs for promise in self._promises))
        numeric = [key for key in dict.fromkeys(every) if key not in texts]

        def job(lane: Lane) -> Batch:
            done = [
                self._trip.work(arrays, Origin(*origin.tolist()), self._promises, lane)
                for arrays, origin in inputs
            ]
            kept = [key for key in numeric if done[0][key].dtype in self._host_dtypes]
            sent = [key for key in numeric if key not in kept]
            batch = {key: lane.stack_on_host([work[key] for work in done]) for key in kept}
            stacks = lane.stack([[work.nearest_device(key) for work in done] for key in sent])
            return batch | dict(zip(sent, stacks, strict=True))

        batch = self._trip.executor.run(job)
        return {
            **batch,
            **{key: _stack_texts([arrays[key] for arrays, _ in inputs]) for key in texts},
        }

    def _delivered(self, batch: Batch) -> Batch:
        return {key: a if a.dtype == object else self._convert(a) for key, a in batch.items()}


def _pad_label_maps(examples: list[dict[str, np.ndarray]], ignore_label: int) -> None:
    """Brings them to one size, in place. A lane would pad with 0, which is a class."""
    for key in keys.of_kind(examples[0], keys.Kind.LABEL_MAP):
        largest = np.max([example[key].shape for example in examples], axis=0)
        for example in examples:
            if any(after := largest - example[key].shape):
                margins = [(0, size) for size in after]
                example[key] = np.pad(example[key], margins, constant_values=ignore_label)


def _stack_texts(arrays: list[np.ndarray]) -> np.ndarray:
    return (
        tf.ragged.stack(arrays).to_tensor().numpy()
        if arrays[0].ndim
        else np.array([a.item() for a in arrays], object)
    )
