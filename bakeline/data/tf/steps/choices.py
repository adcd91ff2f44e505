"""Runs one of several image steps, or none."""

import functools

import tensorflow as tf

from bakeline.data.steps.image.choices import OneOf
from bakeline.data.steps.image_step import ImageStep
from bakeline.data.tf import specs
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import forms


@forms.graph_form(OneOf)
def one_of(step: OneOf, example: Example, context: Context) -> Example:
    tensors = {key: value for key, value in example.items() if tf.is_tensor(value)}
    wanted = specs.to_tf(step.specs(specs.of_tensors(tensors)))

    def way(chosen: ImageStep | None) -> Example:
        result = forms.apply(chosen, tensors, context) if chosen else tensors
        return {key: tf.cast(result[key], spec.dtype) for key, spec in wanted.items()}

    pick = tf.math.count_nonzero(context.uniform() >= step.ends.tolist(), dtype=tf.int32)
    ways = [*step.step, *[None] * (step.probability < 1)]
    return {**example, **tf.switch_case(pick, [functools.partial(way, each) for each in ways])}
