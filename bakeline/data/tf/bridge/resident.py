"""Batches that are stacked where the kernel steps ran, and never return to the host."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline import parallel
from bakeline.data.core import keys
from bakeline.data.core.plan import Batching
from bakeline.data.core.records import Origin
from bakeline.data.core.warning_log import Finding, WarningLog
from bakeline.data.engine import handover
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.true_shape import AddTrueImageShape
from bakeline.data.tf import dlpack
from bakeline.data.tf.bridge.kernel_group import KernelGroup
from bakeline.data.tf.example import Example
from bakeline.data.tf.graph.batching import REMAINDER
from bakeline.kernels.runtime.streams import StreamContext

Batch = dict[str, Any]


class ResidentBatches:
    """An iterable of dicts. Strings stay on the host, as NumPy arrays of bytes."""

    def __init__(
        self,
        pairs: tf.data.Dataset,
        kernel_group: KernelGroup,
        batching: Batching,
        warning_log: WarningLog,
        framework: str,
        true_shape: AddTrueImageShape,
    ) -> None:
        self._pairs, self._kernel_group, self._batching, self._warning_log = (
            pairs,
            kernel_group,
            batching,
            warning_log,
        )
        self._framework = framework
        self._stays = handover.device_dtypes(framework)
        _, self._output_specs = kernel_group.signature(pairs.element_spec[0])
        specs = dict(self._pairs.element_spec[0])
        for declared in self._output_specs:
            specs.update(declared.specs)
        self._adds_true_shape = true_shape.applies_to(specs)

    def __iter__(self) -> Iterator[Batch]:
        threads = self._kernel_group.parallelism
        for batch in parallel.ordered_map(self._make, self._groups(), threads, ahead=threads - 1):
            yield handover.hand_over(batch, self._framework)

    def _groups(self) -> Iterator[list[tuple[Example, tf.Tensor]]]:
        pairs, size = iter(self._pairs), self._batching.size
        while group := list(itertools.islice(pairs, size)):
            if len(group) == size or not self._batching.drop_remainder:
                yield group
            else:
                self._warning_log.report(Finding(REMAINDER, len(group)))

    def _make(self, group: list[tuple[Example, tf.Tensor]]) -> Batch:
        inputs = [
            ({key: dlpack.to_numpy(t) for key, t in example.items()}, dlpack.to_numpy(origin))
            for example, origin in group
        ]
        _pad_label_maps([arrays for arrays, _ in inputs], self._batching.ignore_label)
        first = inputs[0][0]
        texts = [key for key, array in first.items() if array.dtype.kind in "OS"]
        added = [F.true_image_shape] if self._adds_true_shape else []
        every = itertools.chain(first, *(declared.specs for declared in self._output_specs), added)
        numeric = [key for key in dict.fromkeys(every) if key not in texts]

        def job(stream: StreamContext) -> Batch:
            handover.reclaim()
            done = [
                self._kernel_group.work(
                    arrays, Origin(*origin.tolist()), self._output_specs, stream
                )
                for arrays, origin in inputs
            ]
            for work in done if added else ():
                work.update({F.true_image_shape: np.array(work[F.image].shape, np.int32)})
            kept = [key for key in numeric if not self._stays(done[0][key].dtype)]
            sent = [key for key in numeric if key not in kept]
            batch = {key: stream.stack_on_host([work[key] for work in done]) for key in kept}
            stacks = [stream.gather([work.nearest_device(key) for work in done]) for key in sent]
            stream.download([])  # waits
            return batch | dict(zip(sent, stacks, strict=True))

        batch = self._kernel_group.executor.run(job)
        return {
            **batch,
            **{key: _stack_texts([arrays[key] for arrays, _ in inputs]) for key in texts},
        }


def _pad_label_maps(examples: list[dict[str, np.ndarray]], ignore_label: int) -> None:
    """Brings them to one size, in place. Stacking would pad with 0, which is a class."""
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
