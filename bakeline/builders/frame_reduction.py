"""Cuts sequences into decoded frames, for callers of `dataset_builder.build`."""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bakeline.builders.planning import image_options, reader_plan
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import frames
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Example, SplitStep, Step
from bakeline.data.tf.steps import fast_path
from bakeline.protos.input_reader_pb2 import InputReader


@dataclass(frozen=True)
class ReduceToFrame:
    """`build` makes steps of the two parts, so that the draw follows the reader's seed."""

    to_frames: Step | SplitStep
    decode: Step

    def __call__(self, dataset: tf.data.Dataset, *_: Any, **__: Any) -> tf.data.Dataset:
        image = dataset.element_spec.get(F.image)
        if image is None or image.dtype != tf.string or image.shape.rank != 1:
            return dataset
        for step in (self.to_frames, self.decode):
            dataset = _apply(step, dataset)
        return dataset


def get_reduce_to_frame_fn(input_reader_config: InputReader, is_training: bool) -> ReduceToFrame:
    """Returns a reduce_to_frame_fn for `dataset_builder.build`. Only sequences are changed by it.

    Training takes the frame at the reader's `frame_index`, where -1 draws one. Evaluation takes
    all, in order. Each has its image decoded, its own boxes and a copy of the context.
    """
    reader = reader_plan.as_reader(input_reader_config)
    to_frames = frames.OneFrame(reader.frame_index) if is_training else frames.EveryFrame()
    return ReduceToFrame(to_frames, fast_path.DecodePixels(image_options.decoding(reader)))


def _apply(step: Step | SplitStep, dataset: tf.data.Dataset) -> tf.data.Dataset:
    plain = tf.autograph.experimental.do_not_convert
    if isinstance(step, SplitStep):
        return dataset.flat_map(plain(lambda example: step.split(example)))

    def apply(example: Example) -> Example:
        return step(example, data_warnings.ambient_context())

    return dataset.map(plain(apply), num_parallel_calls=tf.data.AUTOTUNE)
