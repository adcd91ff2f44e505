"""Cuts sequences into decoded frames, for callers of `dataset_builder.build`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bakeline.data.core.step import SplitStep, Step
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Example
from bakeline.data.tf.graph.stages import parts_of
from bakeline.data.tf.steps import forms


@dataclass(frozen=True)
class ReduceToFrame:
    """`build` makes steps of the two parts, so that the draw follows the reader's seed."""

    to_frames: Step
    decode: Step

    def __call__(self, dataset: tf.data.Dataset, *_: Any, **__: Any) -> tf.data.Dataset:
        image = dataset.element_spec.get(F.image)
        if image is None or image.dtype != tf.string or image.shape.rank != 1:
            return dataset
        for step in (self.to_frames, self.decode):
            dataset = _apply(step, dataset)
        return dataset


def _apply(step: Step, dataset: tf.data.Dataset) -> tf.data.Dataset:
    plain = tf.autograph.experimental.do_not_convert
    if isinstance(step, SplitStep):
        return dataset.flat_map(plain(lambda example: parts_of(step, example)))

    def apply(example: Example) -> Example:
        return forms.apply(step, example, data_warnings.ambient_context())

    return dataset.map(plain(apply), num_parallel_calls=tf.data.AUTOTUNE)


def map_fn(dataset: tf.data.Dataset, function: Callable[..., Any], *_: Any, **__: Any) -> Any:
    """The helper that a reduce_to_frame_fn is given: (dataset, function, batch_size, reader)."""
    return dataset.map(function, num_parallel_calls=tf.data.AUTOTUNE)
