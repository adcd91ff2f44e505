"""A user's own function as a step: of arrays (`bakeline.kernel_step`), or of tensors."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import tensorflow as tf

from bakeline.data.core.kernel_step import KernelDevice, KernelStep, Specs, Workspace
from bakeline.data.tf.bridge.kernel_group import KernelGroup
from bakeline.data.tf.example import Context, Example
from bakeline.errors import ConfigError, DataError, did_you_mean
from bakeline.kernels.runtime.arrays import Array

Output: TypeAlias = str | tf.TensorSpec | tf.DType


@dataclass(frozen=True)
class UserStep(KernelStep):
    """What kernel_step returns. Call it on an example, or pass it to Dataset.map."""

    function: Callable[..., Any]
    inputs: tuple[str, ...]
    outputs: tuple[tuple[str, Output], ...]
    device: KernelDevice | None  # None follows the config, or is AUTO outside one
    batched: bool = False
    seeded: bool = False

    @property
    def takes_batches(self) -> bool:
        return self.batched

    def same_shape_keys(self, specs: Specs) -> Sequence[str]:
        return ()

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def reads(self, specs: Specs) -> Sequence[str]:
        return self.inputs

    def writes(self, specs: Specs) -> Specs:
        return {key: self._spec(output, specs) for key, output in self.outputs}

    def _spec(self, output: Output, specs: Specs) -> tf.TensorSpec:
        if isinstance(output, tf.TensorSpec):
            return output
        if isinstance(output, tf.DType):
            return tf.TensorSpec(specs[self.inputs[0]].shape, output)
        if output not in specs:
            raise ConfigError(
                f'An output of {self.name} is to be like "{output}", but the example has only '
                f"{sorted(specs)}.{did_you_mean(output, specs)}"
            )
        return specs[output]

    def run(self, work: Workspace) -> Mapping[str, Array]:
        arrays, options = [work.on_device(key) for key in self.inputs], dict[str, Any]()
        if self.seeded:
            seeds = [int(random.integers(2**63)) for random in work.draws()]
            options["seed"] = seeds if self.batched else seeds[0]
        if self.batched and not work.batch_shape:
            stacks = self._named(self.function(*(array[None] for array in arrays), **options))
            return {key: stack[0, ...] for key, stack in stacks.items()}
        return self._named(self.function(*arrays, **options))

    def _named(self, results: Any) -> Mapping[str, Array]:
        if isinstance(results, Mapping):
            return results
        results = results if isinstance(results, tuple | list) else [results]
        keys = [key for key, _ in self.outputs]
        if len(results) != len(keys) or not all(hasattr(result, "dtype") for result in results):
            kinds = [type(result).__name__ for result in results]
            raise DataError(f"it must return one array for each of {keys}, but returned {kinds}.")
        return dict(zip(keys, results, strict=True))

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Example) -> Example:
        if not isinstance(example, Mapping):
            raise ConfigError(
                f"{self.name} maps a dict of tensors, not a {type(example).__name__}. Wrap the "
                f'elements first: dataset.map(lambda x: {{"{self.inputs[0]}": x}}).'
            )
        return KernelGroup([(0, self)], self.device or KernelDevice())(example)


@dataclass(frozen=True)
class TensorStep:
    """A function of an example and, if it has a parameter `seed`, of a stateless op's seed."""

    name: str
    function: Callable[..., Any]

    def __call__(self, example: Example, context: Context) -> Example:
        is_seeded = "seed" in inspect.signature(self.function).parameters
        options = {"seed": context.seed()} if is_seeded else {}

        @tf.function  # for AutoGraph, without which our own steps are traced
        def call(example: Example, options: Any) -> Any:
            return self.function(dict(example), **options)

        if not isinstance(result := call(example, options), Mapping):
            raise ConfigError(
                f'Step "{self.name}" must return the example, a dict, but returned a '
                f"{type(result).__name__}. Other forms are for transform_input_data_fn."
            )
        return dict(result)


def kernel_step(
    function: Callable[..., Any] | None = None,
    *,
    inputs: str | Sequence[str] | None = None,
    outputs: Mapping[str, Output] | None = None,
    device: str | None = None,
    gpu_index: int = 0,
    batched: bool = False,
    seeded: bool = False,
) -> Any:
    """Turns a function of arrays into a transform of examples. Works as a decorator too.

    The function gets CuPy arrays on the GPU, on a pooled stream that is already current, and NumPy
    arrays on the CPU. It must not write to them, and it may be called from several threads at
    once. It returns an array, a tuple in the order of outputs, or a dict.

    Args:
        function: the array function.
        inputs: the example's keys to pass, in order. By default, the names of the function's
            parameters that have no default.
        outputs: each key to write, with a tf.TensorSpec, or the name of a key whose dtype and shape
            it has, or a dtype (it then has the first input's shape). By default the result
            replaces the first input.
        device: "AUTO", "GPU" or "CPU". By default AUTO; but given to `dataset_builder.build` as
            transform_input_data_fn, the step follows the config's kernel_device and joins the
            group of the kernel steps before it.
        gpu_index: which GPU to use.
        batched: whether arrays have a leading batch axis, and are padded with zeros. outputs still
            describes one example. Only the batch engine gives more than one at a time.
        seeded: whether to pass `seed=`: an int that is fixed by the reader's seed, the record and
            the epoch; or, if batched, a list of them.
    """
    if function is None:
        where: dict[str, Any] = {"device": device, "gpu_index": gpu_index}
        return functools.partial(
            kernel_step, inputs=inputs, outputs=outputs, batched=batched, seeded=seeded, **where
        )
    if inputs is None:
        parameters = inspect.signature(function).parameters.values()
        inputs = [p.name for p in parameters if p.default is p.empty]
        inputs = [name for name in inputs if not (seeded and name == "seed")]
    keys = (inputs,) if isinstance(inputs, str) else tuple(inputs)
    if not keys:
        raise ConfigError("A kernel step needs at least one input: give inputs=[...].")
    declared = tuple(
        (key, output if isinstance(output, Output) else tf.as_dtype(output))
        for key, output in (outputs or {keys[0]: keys[0]}).items()
    )
    chosen = KernelDevice((device or "AUTO").upper(), gpu_index) if device or gpu_index else None
    return UserStep(function, keys, declared, chosen, batched, seeded)
