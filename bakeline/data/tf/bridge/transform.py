"""Steps as a transform of anyone's dataset: one callback into the batch engine for each element."""

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from bakeline.data.core.keys import KINDS
from bakeline.data.core.plan import Plan
from bakeline.data.core.specs import STRING, Specs, stored_image
from bakeline.data.core.step import FilterStep, Step
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.user_step import UserStep
from bakeline.data.tf import data_warnings
from bakeline.data.tf import specs as tensor_specs
from bakeline.data.tf.bridge.elements import RANKS, Element, could_be
from bakeline.data.tf.bridge.engine_call import EngineCall
from bakeline.data.tf.graph.readers import seeds
from bakeline.errors import ConfigError

Dataset: TypeAlias = tf.data.Dataset

_plain = tf.autograph.experimental.do_not_convert
_MOST_SIGNATURES = 64
_UNKNOWN = tf.data.UNKNOWN_CARDINALITY


class Transform:
    """What `bakeline.transform` returns."""

    def __init__(
        self,
        steps: Sequence[Step],
        plan_for: Callable[[Specs, bool], Plan],
        keys: Any = None,
        batched: bool | None = None,
    ) -> None:
        """plan_for takes an example's specs, and whether they are those of a batch's."""
        self._steps, self._plan_for, self._keys, self._batched = steps, plan_for, keys, batched
        self._name = " + ".join(step.name for step in steps)
        self._is_random = any(step.is_random for step in steps)
        self._filters = any(isinstance(step, FilterStep) for step in steps)
        self._call_for = functools.lru_cache(_MOST_SIGNATURES)(self._new_call)

    @_plain
    def __call__(self, *element: Any, seed: Any = None) -> Any:
        """Transforms an example or a batch, or for `Dataset.apply` a whole dataset.

        Args:
            element: a dict, a tuple or its parts, or one tensor.
            seed: an integer, a stateless seed of shape [2], or for a batch [size, 2]. Without one,
                draws follow `tf.random.set_seed`, or in a reader's transform the reader's seed.
        """
        value = element[0] if len(element) == 1 else element
        if isinstance(value, tf.data.Dataset):
            return self.seeded(seed)(value)
        if self._filters:
            raise ConfigError(
                f"{self._name} drops examples, which a map cannot. Use dataset.apply(transform)."
            )
        if self._is_random and seed is None:
            seed = data_warnings.ambient_context().seed()
        given, call = self._prepared(value)
        return _result(given, call, call(given.example, _place(seed) if self._is_random else None))

    def seeded(
        self, seed: int | None, *, num_parallel_calls: int | None = None
    ) -> Callable[[Dataset], Dataset]:
        """For `Dataset.apply`. Draws follow the seed, the iteration and each example's position.

        Put `repeat` before it: as with `shuffle`, a checkpoint loses an iteration's number once a
        later stage has read to that iteration's end.
        """
        if not isinstance(seed, numbers.Integral | None):
            raise ConfigError(f"seed is {seed!r}; give an integer.")
        return functools.partial(self._over, seed=seed, at_once=num_parallel_calls)

    def _over(self, dataset: Dataset, seed: int | None, at_once: int | None) -> Dataset:
        _, call = self._prepared(dataset.element_spec)

        @_plain
        def count(position: tf.Tensor, value: Any) -> Any:
            example = Element(value, self._keys).example
            size = tf.shape(example[call.reads[0]], tf.int64)[0] if call.is_batch else 1
            return position + size, (value, position)

        @_plain
        def iteration(number: tf.Tensor | None) -> Dataset:
            @_plain
            def run(value: Any, position: tf.Tensor) -> Any:
                given = Element(value, self._keys)
                made = call(
                    given.example, None if number is None else tf.stack([number, 0, position])
                )
                return (value, made) if self._filters else _result(given, call, made)

            counted = dataset.scan(tf.constant(0, tf.int64), count)
            return counted.map(run, at_once or call.parallelism, deterministic=True)

        @_plain
        def of_kept(value: Any, made: dict[str, tf.Tensor]) -> Any:
            kept = made.pop(EngineCall.KEPT)
            if call.is_batch:
                value = tf.nest.map_structure(lambda part: tf.gather(part, kept), value)
            else:
                made = {key: stack[0] for key, stack in made.items()}
            return _result(Element(value, self._keys), call, made)

        if self._is_random:
            # A zip would let go of its inputs early, and a checkpoint would then lack their seeds.
            result = seeds.numbers(seed).take(1).flat_map(iteration).with_options(dataset.options())
            if (length := tf.get_static_value(dataset.cardinality())) not in (None, _UNKNOWN):
                result = result.apply(tf.data.experimental.assert_cardinality(length))
        else:
            result = iteration(None)
        if not self._filters:
            return result
        return result.filter(_plain(lambda _, made: tf.size(made[EngineCall.KEPT]) > 0)).map(
            of_kept
        )

    def _prepared(self, value: Any) -> tuple[Element, EngineCall]:
        if tf.__internal__.get_enclosing_xla_context() is not None:
            raise ConfigError(
                f"{self._name} cannot run under jit_compile, since XLA cannot call Python. Pass "
                "jit_compile=False, or transform the dataset."
            )
        given = Element(value, self._keys)
        for key, part in given.example.items():
            is_ours = key in KINDS or key in RANKS
            if isinstance(part, np.ndarray) or (is_ours and isinstance(part, list | numbers.Real)):
                with tf.device("CPU:0"):
                    given.example[key] = tf.convert_to_tensor(part)
            elif is_ours and not isinstance(part, tf.Tensor | tf.TensorSpec):
                raise ConfigError(
                    f'"{key}" is a {type(part).__name__}, but steps take dense tensors. Batch with '
                    "padded_batch, or call to_tensor()."
                )
        try:
            call = self._call_for(tuple(tensor_specs.of_tensors(given.example).items()))
        except ConfigError as error:
            if not (given.has_unnamed and self._keys is None):
                raise
            raise ConfigError(
                f'{error} Name the parts of the element, as in keys=("image", "mask").'
            ) from None
        if not call.form:
            given.check_room(call.writes)
        return given, call

    def _new_call(self, items: tuple[tuple[str, Any], ...]) -> EngineCall:
        specs, calls, errors = dict(items), [], []
        ways = [way for way in (False, True) if could_be(specs, batch=way)] or [False]
        for is_batch in ways if self._batched is None else [self._batched]:
            try:
                calls.append(
                    EngineCall(self._plan_for(_of_one(specs, is_batch), is_batch), is_batch)
                )
            except ConfigError as error:
                errors.append(error)
        if not calls:
            raise errors[0]
        # A function that is written for whatever it is given gets the element as it is.
        takes_any = all(isinstance(step, UserStep) and not step.batched for step in self._steps)
        if len(calls) > 1 and not takes_any:
            key = calls[0].reads[0]
            raise ConfigError(
                f'{self._name} cannot tell whether "{key}", which is {specs[key]}, is one example '
                "or a batch. Say so, with bakeline.transform(..., batched=False) or batched=True."
            )
        return calls[0]


def _of_one(specs: Specs, is_batch: bool) -> Specs:
    if is_batch:
        specs = {
            k: s.but(shape=s.shape[1:]) if s.rank else s for k, s in specs.items() if s.rank != 0
        }
    image = specs.get(F.image)
    if image and image.rank and image.dtype != STRING:
        return {**specs, F.image: stored_image(image.shape, image.dtype)}
    return specs


def _place(seed: Any) -> tf.Tensor:
    """int64 [3] or [size, 3]: a seed's two numbers, and a position."""
    with tf.device("CPU:0"):
        seed = tf.convert_to_tensor(seed)
        if not seed.dtype.is_integer or not (seed.shape.rank == 0 or seed.shape[-1:] == [2]):
            raise ConfigError(f"seed is {seed.dtype.name} {seed.shape}; give one integer, or two.")
        seed = tf.cast(seed, tf.int64)
        pairs = seed if seed.shape.rank else tf.stack([seed, 0])
        return tf.concat([pairs, tf.zeros_like(pairs[..., :1])], axis=-1)


def _result(given: Element, call: EngineCall, made: dict[str, tf.Tensor]) -> Any:
    example = {key: v for key, v in given.example.items() if key not in call.drops} | made
    return call.form.arrange(example) if call.form else given.rebuilt(example)
