"""Cuts a decoded sequence into frames, each an example whose image is still encoded."""

from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.example import Context, Example, SplitStep
from bakeline.errors import ConfigError

_PER_FRAME = (F.image, F.source_id, F.is_annotated, F.num_groundtruth_boxes)


def frame(sequence: Example, index: tf.Tensor) -> Example:
    """One frame, with a copy of the context and without the rows that only pad its boxes."""
    example = {**sequence, **{key: sequence[key][index] for key in _PER_FRAME if key in sequence}}
    for key in keys.of_kind(sequence, *keys.PER_BOX_KINDS):
        example[key] = sequence[key][index, : example[F.num_groundtruth_boxes]]
    return example


@dataclass(frozen=True)
class OneFrame:
    index: int = -1  # -1 draws one

    def __post_init__(self) -> None:
        if self.index < -1:
            raise ConfigError(f"frame_index is {self.index}; give 0 or more, or -1 to draw one.")

    def __call__(self, sequence: Example, context: Context) -> Example:
        count = tf.size(sequence[F.image])
        index = context.uniform(0, count, dtype=tf.int32) if self.index < 0 else self.index
        problem = [f"frame_index is {self.index}, but the number of frames is", count]
        with tf.control_dependencies([tf.debugging.Assert(index < count, problem)]):
            return frame(sequence, tf.identity(index))


class EveryFrame(SplitStep):
    def split(self, example: Example) -> tf.data.Dataset:
        indices = tf.data.Dataset.range(tf.size(example[F.image], tf.int64), output_type=tf.int32)
        return indices.map(tf.autograph.experimental.do_not_convert(lambda i: frame(example, i)))
