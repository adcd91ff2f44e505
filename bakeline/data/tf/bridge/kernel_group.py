"""Runs neighbouring kernel steps as a single map transform.

On the GPU, inputs and results travel through page-locked memory on a stream of the group's own,
which is waited for because TensorFlow cannot do that. A `deferrable` step only writes its work into
a CommandQueue, which runs without the GIL. If a kernel then turns out to have met bad data, the
group is repeated without a queue, so that the right step raises.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import kernel_step
from bakeline.data.core.kernel_step import DeclaredResults, KernelDevice, Workspace
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import Specs
from bakeline.data.core.warning_log import Findings, WarningLog
from bakeline.data.steps.volume.volume_pass import visible
from bakeline.data.tf import callbacks, dlpack, specs
from bakeline.data.tf.example import Example
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.streams import StreamContext


class KernelGroup:
    """Runs numbered steps in one callback.

    Only the keys that the steps read go out, and only those that they write come back.
    """

    def __init__(
        self,
        steps: Sequence[tuple[int, Any]],
        device: KernelDevice,
        log: WarningLog,
        planned: Specs | None = None,
    ) -> None:
        """planned gives the examples' ranges, which tensors do not tell."""
        self._steps, self._ranges = steps, {k: spec.range for k, spec in (planned or {}).items()}
        self.executor = device.executor()
        self._log = log
        self.parallelism = self.executor.parallelism

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Example, origin: tf.Tensor) -> Example:
        steps = [step for _, step in self._steps]
        given = {k: s.but(range=self._ranges.get(k)) for k, s in specs.of_tensors(example).items()}
        reads, output_specs = kernel_step.signature(steps, given)
        results = specs.to_tf(
            visible({k: s for declared in output_specs for k, s in declared.specs.items()})
        )

        def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
            arrays = {key: dlpack.to_numpy(t) for key, t in zip(reads, tensors, strict=False)}
            source = Origin(*dlpack.to_numpy(tensors[-1]).tolist())

            def job(stream: StreamContext) -> tuple[list[np.ndarray], Findings]:
                work = self._work(arrays, source, output_specs, stream)
                return stream.download([work[key] for key in results]), work.findings

            made, findings = self.executor.run(job)
            self._log.add_all(findings)
            return list(map(dlpack.to_tensor, made))

        inputs = [example[key] for key in reads] + [origin]
        outputs = callbacks.pure_call(call, inputs, [spec.dtype for spec in results.values()])
        for tensor, spec in zip(outputs, results.values(), strict=True):
            tensor.set_shape(spec.shape)
        return {**example, **dict(zip(results, outputs, strict=True))}

    def _work(
        self,
        arrays: Mapping[str, Array],
        origin: Origin,
        output_specs: Sequence[DeclaredResults],
        stream: StreamContext,
    ) -> Workspace:
        """Runs the steps on one example. output_specs is from signature."""
        work = Workspace(arrays, stream, [], [origin])
        for (draw_id, step), declared in zip(self._steps, output_specs, strict=True):
            stream.defer(step.deferrable)
            work.begin_step((*origin, draw_id))
            kernel_step.run_step(step, declared, work, self._log.name_of(origin))
        return work
