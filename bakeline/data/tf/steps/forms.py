"""The table of graph forms. Importing this package fills it.

A form must not report a finding inside a tf.cond, from where a service worker could not send it on.
"""

from collections.abc import Callable, Iterable
from typing import Any

import tensorflow as tf

from bakeline.data.core.step import Numbered, Step
from bakeline.data.steps.image_step import ImageStep
from bakeline.data.tf import specs
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import batch_of_one

GraphForm = Callable[[Any, Example, Context], Example]

# An image step without a form of its own runs its batch form on one example.
GRAPH_FORMS: dict[type[Step], GraphForm] = {ImageStep: batch_of_one.apply}


def graph_form(kind: type[Step]) -> Callable[[GraphForm], GraphForm]:
    return lambda function: GRAPH_FORMS.setdefault(kind, function)


def apply(step: Step, example: Example, context: Context) -> Example:
    """The step's `specs` must have accepted such examples."""
    kind = next(kind for kind in type(step).__mro__ if kind in GRAPH_FORMS)
    return GRAPH_FORMS[kind](step, example, context)


def check_and_apply(step: Step, example: Example, context: Context) -> Example:
    """For an example from outside a plan."""
    step.specs(specs.of_tensors(example))
    return apply(step, example, context)


def apply_all(steps: Iterable[Numbered], example: Example, origin: tf.Tensor) -> Example:
    for draw_id, step in steps:
        example = apply(step, example, Context(origin, draw_id))
    return example
