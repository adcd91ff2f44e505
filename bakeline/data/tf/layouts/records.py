"""Decodes a record of any layout."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from bakeline.data.core.plan import Layout, RecordSource
from bakeline.data.layouts import reviewed
from bakeline.data.layouts.declared import DeclaredLayout
from bakeline.data.layouts.detection import ID_BUCKETS, DetectionLayout
from bakeline.data.layouts.segmentation import SegmentationLayout
from bakeline.data.layouts.sequence import SequenceLayout
from bakeline.data.layouts.tensor import TensorLayout
from bakeline.data.layouts.volume import VolumeLayout
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import (
    annotation_checks,
    declared,
    detection,
    segmentation,
    sequence,
    tensor,
    volume,
)

_DECODERS: dict[type[Layout], Callable[[Any, tf.Tensor], Example]] = {
    DeclaredLayout: declared.decode,
    DetectionLayout: detection.decode,
    SegmentationLayout: segmentation.decode,
    SequenceLayout: sequence.decode,
    TensorLayout: tensor.decode,
    VolumeLayout: volume.decode,
}


@tf.autograph.experimental.do_not_convert
def decode(layout: Layout, record: tf.Tensor) -> Example:
    example = _DECODERS[type(layout)](layout, record)
    if layout.own_shapes and reviewed.has_boxes(layout.specs()):
        return annotation_checks.reviewed(example)
    if isinstance(layout, DetectionLayout | SequenceLayout) and layout.for_model:
        return {**example, F.source_id: _filled_in(example[F.source_id], record)}
    return example


def example_of(source: RecordSource, record: tf.Tensor) -> Example:
    if not source.identity:
        return decode(source.layout, record)
    identity = {source.identity: tf.io.FixedLenFeature([], tf.int64)}
    return {**tf.io.parse_single_example(record, identity), **decode(source.layout, record)}


def _filled_in(ids: tf.Tensor, record: tf.Tensor) -> tf.Tensor:
    numbers = tf.strings.to_hash_bucket_fast(record, ID_BUCKETS)
    if ids.shape.rank:  # one for each frame
        numbers += tf.range(tf.size(ids, tf.int64))
    return tf.where(tf.equal(ids, ""), tf.as_string(numbers), ids)
