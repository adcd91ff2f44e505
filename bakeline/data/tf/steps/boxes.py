"""Changes boxes and classes."""

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image import boxes
from bakeline.data.tf import rows
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.data.tf.steps.forms import graph_form


@graph_form(boxes.RandomJitterBoxes)
def random_jitter_boxes(
    step: boxes.RandomJitterBoxes, example: Example, context: Context
) -> Example:
    if F.groundtruth_boxes not in example:
        return example
    before_jitter = example[F.groundtruth_boxes]
    low, high = tf.split(before_jitter, 2, axis=1)
    centre, half = (low + high) / 2, (high - low) / 2
    before, after = _factors(step, centre, half, context)
    jittered = tf.concat([centre - half * before, centre + half * after], axis=1)
    jittered.set_shape(before_jitter.shape)
    return {**example, F.groundtruth_boxes: tf.clip_by_value(jittered, 0.0, 1.0)}


def _factors(
    step: boxes.RandomJitterBoxes, centre: tf.Tensor, half: tf.Tensor, context: Context
) -> tuple[tf.Tensor, tf.Tensor]:
    """By how much the low and the high edges' distances from the centre are multiplied."""
    mode = step.jitter_mode
    least, most = step.factor_range
    factors = context.uniform(least, most, tf.shape(half))
    if "SYMMETRIC" not in mode:
        return factors, context.uniform(least, most, tf.shape(half))
    room = tf.maximum(tf.minimum(centre, 1 - centre), 0.0)
    caps = tf.where(half > 0, room / half, float(most))
    if mode.endswith("XY"):
        factors, caps = factors[:, :1], tf.reduce_min(caps, axis=1, keepdims=True)
    return (tf.minimum(factors, caps),) * 2


@graph_form(boxes.ScaleBoxesToPixelCoordinates)
def scale_boxes_to_pixel_coordinates(
    step: boxes.ScaleBoxesToPixelCoordinates, example: Example, context: Context
) -> Example:
    size = tf.cast(geometry.image_size(example), tf.float32)
    scaled = {key: example[key] for key in keys.of_kind(example, Kind.BOXES, Kind.KEYPOINTS)}
    return {**example, **geometry.move(scaled, lambda points: points * size)}


@graph_form(boxes.DropLabelProbabilistically)
def drop_label_probabilistically(
    step: boxes.DropLabelProbabilistically, example: Example, context: Context
) -> Example:
    classes = example[F.groundtruth_classes]
    unlucky = context.uniform(shape=tf.shape(classes)) < step.drop_probability
    dropped = tf.equal(classes, step.label) & unlucky
    without_class = tf.maximum(rows.count(example) - tf.size(classes), 0)
    return rows.keep(example, ~tf.pad(dropped, [[0, without_class]]))


@graph_form(boxes.RemapLabels)
def remap_labels(step: boxes.RemapLabels, example: Example, context: Context) -> Example:
    classes = example[F.groundtruth_classes]
    originals = tf.constant(step.original_labels, classes.dtype)
    listed = tf.reduce_any(tf.equal(classes[:, None], originals), axis=1)
    remapped = tf.where(listed, tf.cast(step.new_label, classes.dtype), classes)
    return {**example, F.groundtruth_classes: remapped}


@graph_form(boxes.ConvertClassLogitsToSoftmax)
def convert_class_logits_to_softmax(
    step: boxes.ConvertClassLogitsToSoftmax, example: Example, context: Context
) -> Example:
    scores = tf.nn.softmax(rows.score_rows(example) / step.temperature)
    if example[F.multiclass_scores].shape.rank == 1:
        scores = tf.reshape(scores, [-1])
    return {**example, F.multiclass_scores: scores}
