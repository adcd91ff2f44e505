"""A user's own function of tensors, as a step."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bakeline.data.core.specs import Specs
from bakeline.data.core.step import Step
from bakeline.data.tf import specs as tensor_specs
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps.forms import graph_form
from bakeline.errors import ConfigError


@dataclass(frozen=True)
class TensorStep(Step):
    """A function of an example and, if it has a parameter `seed`, of a stateless op's seed."""

    title: str
    function: Callable[..., Any]

    @property
    def name(self) -> str:
        return self.title

    @property
    def is_random(self) -> bool:  # type: ignore[override]
        return "seed" in inspect.signature(self.function).parameters

    def specs(self, specs: Specs) -> Specs:
        """Only tracing can tell. The ranges of the values are unknown afterwards."""
        traced = tf.function(
            lambda e: tensor_step(self, e, Context(tf.zeros([4], tf.int64), 0)), autograph=False
        )
        results = traced.get_concrete_function(tensor_specs.to_tf(specs)).structured_outputs
        return {
            key: spec.but(is_target=key in specs and specs[key].is_target)
            for key, spec in tensor_specs.of_tensors(results).items()
        }


@graph_form(TensorStep)
def tensor_step(step: TensorStep, example: Example, context: Context) -> Example:
    options = {"seed": context.seed()} if step.is_random else {}

    @tf.function  # for AutoGraph, without which our own steps are traced
    def call(example: Example, options: Any) -> Any:
        return step.function(dict(example), **options)

    result = (call.python_function if tf.executing_eagerly() else call)(example, options)
    if not isinstance(result, Mapping):
        raise ConfigError(
            f'Step "{step.name}" must return the example, a dict, but returned a '
            f"{type(result).__name__}. Other forms are for transform_input_data_fn."
        )
    return dict(result)
