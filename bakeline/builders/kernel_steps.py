"""`bakeline.kernel_step`: a user's function of arrays, for a reader or for any dataset."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.core.specs import Spec, dtype_named
from bakeline.data.core.step import Numbered
from bakeline.data.steps.user_step import Output, UserStep
from bakeline.errors import ConfigError


class CallableStep(UserStep):
    """Call it on an example, or pass it to Dataset.map."""

    def __call__(self, example: Mapping[str, Any]) -> dict[str, Any]:
        from bakeline.data.tf.bridge.kernel_group import KernelGroup

        if not isinstance(example, Mapping):
            raise ConfigError(
                f"{self.name} maps a dict of tensors, not a {type(example).__name__}. Wrap the "
                f'elements first: dataset.map(lambda x: {{"{self.inputs[0]}": x}}).'
            )
        return KernelGroup([Numbered(0, self)], self.device or KernelDevice())(dict(example))


def kernel_step(
    function: Callable[..., Any] | None = None,
    *,
    inputs: str | Sequence[str] | None = None,
    outputs: Mapping[str, Any] | None = None,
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
    declared = tuple((key, _output(o)) for key, o in (outputs or {keys[0]: keys[0]}).items())
    chosen = KernelDevice((device or "AUTO").upper(), gpu_index) if device or gpu_index else None
    return CallableStep(function, keys, declared, chosen, batched, seeded)


def _output(given: Any) -> Output:
    if isinstance(given, str):
        return given
    if not hasattr(given, "is_compatible_with") or hasattr(given, "as_numpy_dtype"):
        return dtype_named(given)
    shape = None if given.shape.rank is None else given.shape.as_list()  # of a tf.TensorSpec
    return Spec(shape, dtype_named(given.dtype))
