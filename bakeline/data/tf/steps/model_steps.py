"""The input functions' own steps, each by itself. fast_path.py runs them as one."""

import tensorflow as tf

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import frames
from bakeline.data.steps.detection.model_steps import (
    ASIDE,
    DecodePixels,
    MakeTargets,
    PrepareLabels,
)
from bakeline.data.steps.image_batch import MASKS
from bakeline.data.steps.true_shape import AddTrueImageShape
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.layouts import annotation_checks
from bakeline.data.tf.steps import model_inputs, transform
from bakeline.data.tf.steps.forms import graph_form


@graph_form(frames.OneFrame)
def one_frame(step: frames.OneFrame, sequence: Example, context: Context) -> Example:
    count = tf.size(sequence[F.image])
    index = context.uniform(0, count, dtype=tf.int32) if step.index < 0 else step.index
    problem = [f"frame_index is {step.index}, but the number of frames is", count]
    with tf.control_dependencies([tf.debugging.Assert(index < count, problem)]):
        return frames.frame(sequence, tf.identity(index))


@graph_form(DecodePixels)
def decode_pixels(step: DecodePixels, example: Example, context: Context) -> Example:
    example = with_image(example, step.options)
    return with_masks(example, tf.shape(example[F.image])[:2], step.options)


@graph_form(PrepareLabels)
def prepare_labels(step: PrepareLabels, example: Example, context: Context) -> Example:
    example = transform.prepare_labels(step.transform, example)
    example, copies = transform.set_copies_aside(step.transform, example)
    return example | {ASIDE + key: value for key, value in copies.items()}


@graph_form(MakeTargets)
def make_targets(step: MakeTargets, example: Example, context: Context) -> Example:
    resized = transform.resize(step.transform, transform.drop_strays(step.transform, example))
    example = {key.removeprefix(ASIDE): value for key, value in resized.items()}
    return model_inputs.pad(step.inputs, transform.make_targets(step.transform, example))


@graph_form(AddTrueImageShape)
def add_true_image_shape(step: AddTrueImageShape, example: Example, context: Context) -> Example:
    return {**example, F.true_image_shape: tf.shape(example[F.image])}


def with_image(example: Example, options: ImageOptions) -> Example:
    if example[F.image].dtype != tf.string:
        return example
    image = images.decode_image(example[F.image], options)
    return {F.original_image_spatial_shape: tf.shape(image)[:2], **example, F.image: image}


def with_masks(example: Example, size: tf.Tensor, options: ImageOptions) -> Example:
    if (masks := example.get(MASKS)) is None:
        return example
    if masks.dtype == tf.string:
        masks = images.decode_masks(masks, size[0], size[1], options)
    return {**example, MASKS: annotation_checks.upright(masks, 1, size)}
