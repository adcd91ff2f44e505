"""One trip across the bridge: neighbouring kernel steps as a single map transform."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from bakeline.data import callbacks
from bakeline.data.bridge import dlpack, lanes
from bakeline.data.bridge.step import Array, KernelStep, Lane, Specs, Workspace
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
        reads, writes = self.signature({k: tf.type_spec_from_value(v) for k, v in example.items()})
        results = {key: spec for specs in writes for key, spec in specs.items()}

        def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
            arrays = {key: dlpack.to_numpy(t) for key, t in zip(reads, tensors, strict=False)}
            source = None if origin is None else Origin(*dlpack.to_numpy(tensors[-1]).tolist())

            def job(lane: Lane) -> list[np.ndarray]:
                work = self.work(arrays, source, writes, lane)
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
        writes: Sequence[Specs],
        lane: Lane,
    ) -> Workspace:
        """Runs the steps on one example."""
        work = Workspace(arrays, lane)
        for (index, step), specs in zip(self._steps, writes, strict=True):
            work.begin_step(None if origin is None else (*origin, index))
            self._run(step, specs, work, origin)
        return work

    def signature(self, example: Specs) -> tuple[list[str], list[Specs]]:
        """The keys that the trip needs from the example, and what each step writes."""
        specs = dict(example)
        reads: list[str] = []
        writes: list[Specs] = []
        for _, step in self._steps:
            for key in step.reads(specs):
                if key not in specs:
                    raise ConfigError(
                        f'Step {step.name} needs the key "{key}", but the example has only '
                        f"{sorted(specs)}.{did_you_mean(key, specs)}"
                    )
                if key not in reads and not any(key in written for written in writes):
                    reads.append(key)
            writes.append(step.writes(specs))
            specs.update(writes[-1])
        return reads, writes

    def _run(self, step: KernelStep, specs: Specs, work: Workspace, origin: Origin | None) -> None:
        try:
            results = step.run(work)
            _check_results(results, specs)
        except MemoryError:
            raise  # the executor retries
        except Exception as error:
            # TensorFlow passes on an exception's own text, but not its cause's.
            record = "" if origin is None else f"{origin.name(self._files)}, "
            kind = "" if isinstance(error, BakelineError) else f"{type(error).__name__}: "
            failure = DataError(f"{record}step {step.name}: {kind}{error}")
            raise failure.with_traceback(error.__traceback__) from None
        work.update(results)


def _check_results(results: Mapping[str, Array], specs: Specs) -> None:
    """A wrong static shape would go unnoticed by TensorFlow until it corrupts a later op."""
    if results.keys() != specs.keys():
        raise DataError(f"it returned the keys {sorted(results)} but declared {sorted(specs)}.")
    for key, spec in specs.items():
        array = results[key]
        if array.dtype != spec.dtype.as_numpy_dtype or not _fits(array.shape, spec.shape):
            raise DataError(
                f'it returned "{key}" as {array.dtype} {list(array.shape)} but declared '
                f"{spec.dtype.name} {spec.shape}."
            )


def _fits(shape: tuple[int, ...], static: tf.TensorShape) -> bool:
    if static.rank is None:
        return True
    sizes = static.as_list()
    return len(sizes) == len(shape) and all(
        size in (None, actual) for size, actual in zip(sizes, shape, strict=True)
    )
