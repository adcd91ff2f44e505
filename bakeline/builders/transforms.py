"""`bakeline.transform` and `bakeline.kernel_step`: our steps and a user's, for any dataset."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bakeline.builders.planning import step_builder, transform_plan
from bakeline.data.core.kernel_step import KernelDevice
from bakeline.data.core.specs import Spec, dtype_named
from bakeline.data.steps.user_step import Output, UserStep
from bakeline.errors import ConfigError

if TYPE_CHECKING:
    from bakeline.data.tf.bridge.transform import Transform


def transform(
    config: Any,
    *,
    keys: Any = None,
    batched: bool | None = None,
    padding_class: int = 0,
    user_steps: step_builder.UserSteps = None,
) -> "Transform":
    """Returns a reader's steps as a function, for `Dataset.map`, `Dataset.apply` or a direct call.

    Beside steps, the config may set kernel_device, strict, and an output block's x, y and
    sample_weight. New keys join the element's dict. A tuple has no room for them, so name its parts
    in an output block.

    In a padded batch without num_groundtruth_boxes, the last boxes are padding if all four of their
    values are equal. Results of varied sizes are padded, and get a true_image_shape if they have
    boxes. A direct call's `seed` is an integer, a stateless seed [2], or for a batch [size, 2].

    Args:
        config: the text of a reader that has only steps, a `Path` of such a text, such an
            InputReader, step messages, or a `kernel_step`.
        keys: our name for each part of an element, in its structure: {"img": "image"}, or
            ("image", "mask"). A dict's other keys keep their names, and None leaves a part alone.
        batched: whether elements are batches. By default their ranks tell.
        padding_class: the class of the rows that pad a list of objects.
        user_steps: the function of each `user_step` in the config, by name.
    """
    from bakeline.data.tf.bridge.transform import Transform

    plans = transform_plan.Plans(config, user_steps or {}, padding_class)
    return Transform(plans.steps, plans.for_specs, keys, batched)


class CallableStep(UserStep):
    """It is also `transform(self)`."""

    autograph_info__ = None  # which tells AutoGraph to leave it alone

    @functools.cached_property
    def _transform(self) -> "Transform":
        return transform(self)

    def __call__(self, *element: Any, seed: Any = None) -> Any:
        return self._transform(*element, seed=seed)

    def seeded(self, seed: int, *, num_parallel_calls: int | None = None) -> Any:
        return self._transform.seeded(seed, num_parallel_calls=num_parallel_calls)


def kernel_step(
    function: Callable[..., Any] | None = None,
    *,
    inputs: str | Sequence[str] | None = None,
    outputs: Mapping[str, Any] | None = None,
    device: str | None = None,
    gpu_index: int | None = None,
    batched: bool = False,
    seeded: bool = False,
) -> Any:
    """Turns a function of arrays into a transform of examples. Works as a decorator too.

    The function gets CuPy arrays on the GPU, on a pooled stream that is already current, and NumPy
    arrays on the CPU. It must not write to them, and it may be called from several threads at
    once. It returns an array, a tuple in the order of outputs, or a dict.

    Nor may it write to an array that it has returned. It may be called again for the same example,
    when the GPU runs out of memory or a later step fails. np.zeros and np.asarray stay on the host.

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
        gpu_index: which GPU to use. By default, TensorFlow's first.
        batched: whether arrays have a leading batch axis, and are padded with zeros. outputs still
            describes one example. On the graph engine, or before `Dataset.batch`, that axis is 1.
        seeded: whether to pass `seed=`: an int that is fixed as any step's draws are; or, if
            batched, a list of them.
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
