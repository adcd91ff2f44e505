"""One trip across the bridge: neighbouring kernel steps as a single map transform."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from bakeline.data import callbacks
from bakeline.data.bridge import dlpack, lanes
from bakeline.data.bridge.step import Array, KernelStep, Lane, Promise, Specs, Workspace
from bakeline.data.example import Example, Origin
from bakeline.data.framing import RecordFile
from bakeline.errors import BakelineError, ConfigError, DataError, DeviceError, did_you_mean
from bakeline.kernels import devices

_LOG = logging.getLogger("bakeline")


@dataclass(frozen=True)
class KernelDevice:
    kind: str = "AUTO"
    gpu_index: int = 0

    def __post_init__(self) -> None:
        if self.kind not in ("AUTO", "GPU", "CPU"):
            raise ConfigError(f"The kernel device is {self.kind!r}; choose AUTO, GPU or CPU.")


@functools.cache  # so that AUTO logs its choice once
def _executor(device: KernelDevice) -> lanes.Cpu | lanes.Gpu:
    if device.kind == "CPU":
        return lanes.Cpu()
    count = devices.gpu_count()
    if count == 0 and device.kind == "AUTO":
        _LOG.warning("Kernel steps run on the CPU. %s", devices.why_no_gpu())
        return lanes.Cpu()
    if count == 0:
        raise DeviceError(f"kernel_device is GPU, but there is none. {devices.why_no_gpu()}")
    if not 0 <= device.gpu_index < count:
        raise DeviceError(
            f"kernel_gpu_index is {device.gpu_index}, but the GPUs are numbered 0 to {count - 1}."
        )
    if device.kind == "AUTO":
        _LOG.info("Kernel steps run on GPU %d.", device.gpu_index)
    return lanes.gpu(device.gpu_index)


class Trip:
    """Runs (index in the plan, step) pairs in one callback.

    Only the keys that the steps read go out, and only those that they write come back.
    """

    def __init__(
        self,
        steps: Sequence[tuple[int, KernelStep]],
        device: KernelDevice,
        files: Sequence[RecordFile] = (),
    ) -> None:
        self._steps = steps
        self.executor = _executor(device)
        self._files = files
        self.parallelism = self.executor.parallelism

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Example, origin: tf.Tensor | None = None) -> Example:
        specs = {key: tf.type_spec_from_value(value) for key, value in example.items()}
        reads, promises = self.signature(specs)
        results = {key: spec for promise in promises for key, spec in promise.specs.items()}

        def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
            arrays = {key: dlpack.to_numpy(t) for key, t in zip(reads, tensors, strict=False)}
            source = None if origin is None else Origin(*dlpack.to_numpy(tensors[-1]).tolist())

            def job(lane: Lane) -> list[np.ndarray]:
                work = self.work(arrays, source, promises, lane)
                return lane.download([work[key] for key in results])

            return [dlpack.to_tensor(array) for array in self.executor.run(job)]

        inputs = [example[key] for key in reads] + ([] if origin is None else [origin])
        outputs = callbacks.eager_call(call, inputs, [spec.dtype for spec in results.values()])
        for tensor, spec in zip(outputs, results.values(), strict=True):
            tensor.set_shape(spec.shape)
        return {**example, **dict(zip(results, outputs, strict=True))}

    def work(
        self,
        arrays: Mapping[str, Array],
        origin: Origin | None,
        promises: Sequence[Promise],
        lane: Lane,
    ) -> Workspace:
        """Runs the steps on one example. promises is from signature."""
        work = Workspace(arrays, lane)
        for (index, step), promise in zip(self._steps, promises, strict=True):
            lane.defer(step.deferrable)
            work.begin_step(None if origin is None else (*origin, index))
            self._run(step, promise, work, origin)
        return work

    def signature(self, example: Specs) -> tuple[list[str], list[Promise]]:
        """The keys that the trip needs from the example, and what each step writes."""
        specs = dict(example)
        reads: list[str] = []
        promises: list[Promise] = []
        for _, step in self._steps:
            for key in step.reads(specs):
                if key not in specs:
                    raise ConfigError(
                        f'Step {step.name} needs the key "{key}", but the example has only '
                        f"{sorted(specs)}.{did_you_mean(key, specs)}"
                    )
                if key not in reads and not any(key in promise.specs for promise in promises):
                    reads.append(key)
            promises.append(Promise(step.writes(specs)))
            specs.update(promises[-1].specs)
        return reads, promises

    def _run(
        self, step: KernelStep, promise: Promise, work: Workspace, origin: Origin | None
    ) -> None:
        try:
            results = step.run(work)
            promise.check(results)
        except MemoryError:
            raise  # the executor retries
        except Exception as error:
            # TensorFlow passes on an exception's own text, but not its cause's.
            record = "" if origin is None else f"{origin.name(self._files)}, "
            kind = "" if isinstance(error, BakelineError) else f"{type(error).__name__}: "
            failure = DataError(f"{record}step {step.name}: {kind}{error}")
            raise failure.with_traceback(error.__traceback__) from None
        work.update(results)
