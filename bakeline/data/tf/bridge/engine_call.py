"""Hands tensors to the batch engine, and takes its results where the tensors were."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core.plan import Plan
from bakeline.data.core.specs import STRING, Spec, Specs
from bakeline.data.core.step import FilterStep, Numbered, specs_after
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.engine import handover, ranks
from bakeline.data.engine.given import Runner
from bakeline.data.tf import callbacks, data_warnings, dlpack, tf_devices
from bakeline.data.tf import specs as tensor_specs
from bakeline.data.tf.bridge import gpu_views
from bakeline.data.tf.handover import TENSORFLOW
from bakeline.data.tf.steps import forms
from bakeline.errors import DataError
from bakeline.kernels.runtime import streams


class EngineCall:
    """Of a plan whose source is a GivenSource."""

    # After a filter, the indices that are left. All results are then stacks.
    KEPT = "bakeline/kept"

    def __init__(self, plan: Plan, is_batch: bool) -> None:
        plan = ranks.on_current_gpu(plan, TENSORFLOW)
        self._runner = runner = Runner(plan, lambda: _EagerForms, is_batch=is_batch)
        self.reads, self.writes, self.drops = runner.reads, dict(runner.writes), runner.drops
        self.is_batch, self.form = is_batch, plan.form
        self._filters = any(isinstance(step, FilterStep) for step in plan.steps)
        executor = plan.kernel_device.executor()
        self.parallelism = executor.most_calls if is_batch else executor.parallelism
        specs = [*map(plan.source.specs().__getitem__, self.reads), *self.writes.values()]
        has_strings = any(spec.dtype == STRING for spec in specs)
        self._takes_gpu_tensors = isinstance(executor, streams.Gpu) and not has_strings

    def __call__(
        self, example: Mapping[str, tf.Tensor], place: tf.Tensor | None
    ) -> dict[str, tf.Tensor]:
        """Returns the keys that the steps write. place is a seed's two numbers, and a position."""
        inputs = [example[key] for key in self.reads] + ([] if place is None else [place])
        results = self._result_specs(inputs[0])
        if tf.executing_eagerly():
            tensors = self._run(inputs, [tensor.dtype for tensor in inputs], as_bits=False)
            return dict(zip(results, tensors, strict=True))
        dtypes = [tensor.dtype for tensor in inputs]
        outputs = callbacks.pure_call(
            lambda *tensors: self._run(tensors, dtypes, as_bits=True),
            [_cast(tf.stop_gradient(tensor), _bits(tensor.dtype)) for tensor in inputs],
            [_bits(spec.dtype) for spec in results.values()],
            device="" if self._takes_gpu_tensors else "CPU:0",
        )
        made = {}
        for (key, spec), tensor in zip(results.items(), outputs, strict=True):
            made[key] = _cast(tensor, spec.dtype)
            made[key].set_shape(spec.shape)
        return made

    def _result_specs(self, first: tf.Tensor) -> dict[str, tf.TensorSpec]:
        if not (self.is_batch or self._filters):
            return tensor_specs.to_tf(self.writes)
        size = first.shape[0] if first.shape.rank and not self._filters else None
        specs = {
            key: spec if spec.rank is None else spec.but(shape=[size, *spec.shape])
            for key, spec in self.writes.items()
        }
        return tensor_specs.to_tf(specs | ({self.KEPT: Spec([None], int)} if self._filters else {}))

    def _run(
        self, tensors: Sequence[tf.Tensor], dtypes: Sequence[tf.DType], *, as_bits: bool
    ) -> list[tf.Tensor]:
        device = next((t.backing_device for t in tensors if gpu_views.is_on_gpu(t)), None)
        if device and self._takes_gpu_tensors:
            tf_devices.wait_for(device)
        stacks = {}
        for key, tensor, dtype in zip(self.reads, tensors, dtypes, strict=False):
            array = gpu_views.to_array(tensor, on_gpu=self._takes_gpu_tensors)
            array = array if dtype == tensor.dtype else array.view(dtype.as_numpy_dtype)
            stacks[key] = array if self.is_batch else array[None]
        sizes = {key: len(stack) for key, stack in stacks.items()}
        place = tensors[-1].numpy() if len(tensors) > len(stacks) else np.zeros(3, np.int64)
        if len({*sizes.values(), *place.shape[:-1]}) > 1:
            seeds = f", and there are {len(place)} seeds" * (place.ndim > 1)
            raise DataError(f"The batch's keys have the sizes {sizes}{seeds}. Give one size.")
        origins = np.zeros((sizes[self.reads[0]], 4), np.int64)
        origins[:, [0, 2, 3]] = place
        origins[:, 3] += np.arange(len(origins)) * (place.ndim == 1)

        stays = _all_numbers if as_bits else TENSORFLOW.stays_on_device
        kept, arrays = self._runner(stacks, origins, stays)
        for key, spec in self.writes.items():
            array = (
                arrays[key] if kept else np.zeros([n or 0 for n in (0, *spec.shape)], spec.dtype)
            )
            array = array.view(np.uint32) if as_bits and array.dtype == np.int32 else array
            arrays[key] = array if self.is_batch or self._filters else array[0, ...]
        if self._filters:
            arrays[self.KEPT] = np.array(kept, np.int64)
        if device and self._takes_gpu_tensors:
            gpu_views.finish(arrays.values())
        made = handover.hand_over(arrays, TENSORFLOW).values()
        return [dlpack.to_tensor(v) if isinstance(v, np.ndarray) else v for v in made]


def _bits(dtype: tf.DType) -> tf.DType:
    """TensorFlow would take a GPU callback's int32 for host memory."""
    return tf.uint32 if dtype == tf.int32 else dtype


def _cast(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tensor if tensor.dtype == dtype else tf.bitcast(tensor, dtype)


def _all_numbers(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc"


class _EagerForms:
    """The engine's fallback, op by op: a graph would wait for the thread that runs the callback."""

    def __init__(self, steps: Sequence[Numbered], specs: Specs, log: WarningLog) -> None:
        self._steps, self._log = steps, log
        self.specs = specs_after((step for _, step in steps), specs)

    @classmethod
    def steps(cls, steps: Sequence[Numbered], specs: Specs, log: WarningLog) -> "_EagerForms":
        return cls(steps, specs, log)

    def arrange(self, batch: Mapping[str, Any]) -> Any:
        return batch

    def __call__(self, examples: Sequence[Any], origins: np.ndarray) -> list[Any]:
        results = []
        with tf.device("CPU:0"), data_warnings.scope(self._log):
            for example, origin in zip(examples, origins, strict=True):
                tensors = {key: tf.constant(array) for key, array in example.items()}
                made = forms.apply_all(self._steps, tensors, tf.constant(origin))
                results.append({key: np.asarray(made[key]) for key in self.specs})
        return results
