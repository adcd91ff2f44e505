"""What a kernel step is, and what it works on."""

import abc
import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from bakeline.data.core.random_source import Random
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Step, require_keys
from bakeline.data.core.warning_log import Finding, Findings
from bakeline.errors import BakelineError, ConfigError, DataError, DeviceError
from bakeline.kernels.runtime import devices, streams
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.streams import StreamContext

_LOG = logging.getLogger("bakeline")


@dataclass(frozen=True)
class KernelDevice:
    kind: str = "AUTO"
    gpu_index: int | None = None  # None is the framework's current GPU, or else the first

    def __post_init__(self) -> None:
        if self.kind not in ("AUTO", "GPU", "CPU"):
            raise ConfigError(f"The kernel device is {self.kind!r}; choose AUTO, GPU or CPU.")

    def executor(self) -> streams.Executor:
        gpu = _chosen_gpu(self)
        return streams.Cpu() if gpu is None else streams.gpu(gpu)


@functools.cache  # so that AUTO logs its choice once
def _chosen_gpu(device: KernelDevice) -> devices.Gpu:
    if device.kind == "CPU":
        return None
    index, count = device.gpu_index or 0, devices.gpu_count()
    if count and not 0 <= index < count:
        raise DeviceError(
            f"kernel_gpu_index is {index}, but the GPUs are numbered 0 to {count - 1}."
        )
    reason = devices.why_no_compiler(index) if count else devices.why_no_gpu()
    if reason and device.kind == "GPU":
        problem = "it cannot be used" if count else "there is none"
        raise DeviceError(f"kernel_device is GPU, but {problem}. {reason}")
    if reason:
        _LOG.warning("Kernel steps run on the CPU. %s", reason)
        return None
    if device.kind == "AUTO":
        _LOG.info("Kernel steps run on GPU %d.", index)
    return index


class Workspace:
    """One example's arrays in a kernel group. Each moves only when a step asks for it elsewhere.

    Arrays may share memory with the pipeline's tensors, so a step must not write to them.
    The batch engine's subclass holds stacks, whose shapes start with its batch_shape.
    """

    batch_shape: tuple[int, ...] = ()
    specs: Specs  # of an example, as the running step is given it
    jpeg_decoder: Any = None  # the reader's nvjpeg.Decoder, for a step that decodes_jpegs

    def __init__(
        self, arrays: Mapping[str, Array], stream: StreamContext, findings: Findings, origins: Any
    ) -> None:
        """origins has a row for each example. The caller logs findings if all ends well."""
        self.device, self.findings, self._origins = stream.device, findings, origins
        self.stream = stream
        self._arrays = dict(arrays)
        self._moved: dict[str, Array] = {}
        self._seed: Sequence[int] | None = None
        self._draws: Random | None = None

    def begin_step(self, seed: Sequence[int] | None) -> None:
        self._seed, self._draws = seed, None

    def draws(self, member: int = 0) -> Random:
        """The random numbers of the running step, or of one of its members.

        Here the members share one NumPy Generator, seeded by the origin and the step's index.
        """
        if not self._draws:
            words = None if self._seed is None else np.array(self._seed, "<i8").view("<u4")
            self._draws = Random(np.random.default_rng(words))
        return self._draws

    def warn(self, example: int, finding: Finding) -> None:
        self.findings.append((finding, Origin(*map(int, self._origins[example]))))

    def on_device(self, key: str) -> Array:
        """CuPy on the GPU, NumPy on the CPU."""
        if not isinstance(self._arrays[key], np.ndarray):
            return self._arrays[key]
        if key not in self._moved:
            self._moved[key] = self.stream.upload(self._arrays[key])
        return self._moved[key]

    def upload(self, array: np.ndarray) -> Array:
        """An array of the step's own, on the device."""
        return self.stream.upload(array)

    def parts_on_device(self, key: str, regions: Sequence[tuple[slice, ...]]) -> list[Array]:
        """A region of each example's array. The rest need not travel."""
        return [self.stream.window(self.nearest_device(key), regions[0])]

    def stack_on_host(self, key: str) -> np.ndarray:
        """With a first axis of examples, even if there is only one."""
        return self.on_host(key) if self.batch_shape else self.on_host(key)[None]

    def rows_on_host(self, key: str) -> list[np.ndarray]:
        """Each example's own array."""
        return [self.on_host(key)]

    def shapes(self, key: str) -> Sequence[tuple[int, ...]]:
        """Each example's own shape."""
        return [self._arrays[key].shape]

    def nearest_device(self, key: str) -> Array:
        """The array's copy on the device if there is one already, or else the host's."""
        return self._moved.get(key, self._arrays[key])

    def on_host(self, key: str) -> np.ndarray:
        array = self._arrays[key]
        return array if isinstance(array, np.ndarray) else self.stream.download([array])[0]

    def __getitem__(self, key: str) -> Array:
        """The array where it lies, for its shape or dtype."""
        return self._arrays[key]

    def __contains__(self, key: str) -> bool:
        return key in self._arrays

    def update(self, arrays: Mapping[str, Array]) -> None:
        self._arrays.update(arrays)
        for key in arrays:
            self._moved.pop(key, None)


class DeclaredResults:
    """What a step declared that it writes, in a form that is quick to check.

    A wrong static shape would go unnoticed by TensorFlow until it corrupts a later op.
    """

    def __init__(self, specs: Specs, given: Specs) -> None:
        self.specs, self.given = specs, given
        self._plain = {
            key: (
                spec.dtype,
                spec.rank,
                [item for item in enumerate(spec.shape) if item[1] is not None],
            )
            for key, spec in specs.items()
        }

    def check(self, results: Mapping[str, Array], batch_shape: tuple[int, ...] = ()) -> None:
        if results.keys() != self._plain.keys():
            declared = sorted(self._plain)
            raise DataError(f"it returned the keys {sorted(results)} but declared {declared}.")
        for key, (dtype, rank, sizes) in self._plain.items():
            array = results[key]
            leading, shape = array.shape[: len(batch_shape)], array.shape[len(batch_shape) :]
            fits = rank in (None, len(shape)) and all(shape[axis] == size for axis, size in sizes)
            if array.dtype != dtype or not fits or leading != batch_shape:
                spec = self.specs[key]
                each = f" for each of {batch_shape[0]} example(s)" if batch_shape else ""
                raise DataError(
                    f'it returned "{key}" as {array.dtype} {list(array.shape)} but declared '
                    f"{spec}{each}."
                )


class KernelStep(Step, abc.ABC):
    """A step that runs on arrays, outside TensorFlow. It must be pure and thread-safe."""

    # Whether its GPU work may go into a driver.CommandQueue. Of CuPy's own operations, it may
    # then use only those that allocate their result: none in place, and no `get`.
    deferrable: ClassVar[bool] = False

    @property
    def decodes_jpegs(self) -> bool:
        return False

    @property
    def sees_batches(self) -> bool:
        """Whether it must be given the very batches that are delivered."""
        return False

    @property
    def takes_batches(self) -> bool:
        """Whether `run` works on stacks too."""
        return True

    def same_shape_keys(self, specs: Specs) -> Sequence[str]:
        """The keys that must not be padded: examples in which they differ are run apart."""
        return self.reads(specs)

    def same_value_keys(self) -> Sequence[str]:
        """Likewise, small keys whose values are a setting of the whole call."""
        return ()

    @abc.abstractmethod
    def reads(self, specs: Specs) -> Sequence[str]:
        """The keys that run needs, of an example with these specs."""

    @abc.abstractmethod
    def writes(self, specs: Specs) -> Specs:
        """The keys that run returns, with their dtypes and static shapes."""

    @abc.abstractmethod
    def run(self, work: Workspace) -> Mapping[str, Array]:
        """Computes the new arrays. They may lie on either side of the bridge."""

    def specs(self, specs: Specs) -> Specs:
        require_keys(self, self.reads(specs), specs)
        return {**specs, **self.writes(specs)}


def signature(steps: Sequence[KernelStep], specs: Specs) -> tuple[list[str], list[DeclaredResults]]:
    """The keys that the steps need from the example, and what each step writes."""
    reads, declared = list[str](), list[DeclaredResults]()
    for step in steps:
        before, specs = specs, step.specs(specs)
        reads += [key for key in step.reads(before) if all(key not in d.specs for d in declared)]
        declared.append(DeclaredResults(step.writes(before), before))
    return list(dict.fromkeys(reads)), declared


def run_step(step: KernelStep, declared: DeclaredResults, work: Workspace, record: str) -> None:
    """Updates work. An error names the step and, unless it is "", the record."""
    work.specs = declared.given
    try:
        results = step.run(work)
        declared.check(results, work.batch_shape)
    except (MemoryError, DeviceError):
        raise  # No record is to blame. The executor tries again with more memory.
    except Exception as error:
        if type(error).__module__.startswith("cupy_backends"):
            if devices.is_out_of_memory(error):
                raise
            raise DeviceError(f"The GPU failed in step {step.name}: {error}") from error
        # TensorFlow passes on an exception's own text, but not its cause's.
        kind = "" if isinstance(error, BakelineError) else f"{type(error).__name__}: "
        failure = DataError(f"{record}{record and ', '}step {step.name}: {kind}{error}")
        raise failure.with_traceback(error.__traceback__) from None
    work.update(results)
