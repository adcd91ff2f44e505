"""Crops, flips and turns."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image import crops, flips
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.data.tf.steps.forms import graph_form
from bakeline.data.tf.steps.view import View, window_form


class Choice:
    """One of several rules, drawn uniformly when the graph runs."""

    def __init__(self, rules: Sequence[crops.CropRule], context: Context) -> None:
        self.rules = rules
        self._index = context.uniform(0, len(rules), dtype=tf.int32) if len(rules) > 1 else 0

    def pick(self, values: Sequence[Any], dtype: tf.DType) -> tf.Tensor:
        """The chosen rule's item of values, which has one for each rule."""
        if all(value == values[0] for value in values):
            return tf.constant(values[0], dtype)
        return tf.gather(tf.constant(values, dtype), self._index)

    def setting(self, field: str, dtype: tf.DType = tf.float32) -> tf.Tensor:
        return self.pick([getattr(rule, field) for rule in self.rules], dtype)


def crop(view: View, context: Context, choice: Choice) -> View:
    """Crops by the chosen rule. Settings are gathered, since a branch for each is slow to trace."""
    corner, size = _draw_window(view, context, choice)
    return view.crop(
        corner,
        size,
        overlap=choice.setting("overlap_thresh"),
        clip=choice.setting("clip_boxes", tf.bool),
        skip=context.uniform() < choice.setting("random_coef"),
    )


def _draw_window(view: View, context: Context, choice: Choice) -> tuple[tf.Tensor, tf.Tensor]:
    boxes = view.example.get(F.groundtruth_boxes, tf.zeros([0, 4]))
    boxes = tf.where(tf.math.is_nan(boxes), 0.0, tf.clip_by_value(boxes, 0.0, 1.0))
    covered, seed = choice.setting("min_object_covered"), context.seed()

    def sample(aspect_ratios: Sequence[float], areas: Sequence[float]) -> tuple[Any, Any]:
        corner, size, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([view.size, [1]], axis=0),
            tf.expand_dims(boxes, 0),
            seed,
            min_object_covered=covered,
            aspect_ratio_range=aspect_ratios,
            area_range=areas,
            max_attempts=100,
            use_image_if_no_bounding_boxes=True,
        )
        return corner[:2], size[:2]

    # The ranges are attributes of the op, so each distinct pair needs an op of its own.
    distinct = list(dict.fromkeys(rule.ranges for rule in choice.rules))
    if len(distinct) == 1:
        return sample(*distinct[0])
    branch = choice.pick([distinct.index(rule.ranges) for rule in choice.rules], tf.int32)
    return tf.switch_case(branch, [functools.partial(sample, *ranges) for ranges in distinct])


@window_form(crops.RandomCropImage)
def random_crop_image(step: crops.RandomCropImage, view: View, context: Context) -> View:
    return crop(view, context, Choice([step], context))


@window_form(crops.RandomCropToAspectRatio)
def random_crop_to_aspect_ratio(
    step: crops.RandomCropToAspectRatio, view: View, context: Context
) -> View:
    height, width = tf.unstack(tf.cast(view.size, tf.float32), 2)
    sides = tf.round(tf.stack([width / step.aspect_ratio, height * step.aspect_ratio]))
    size = tf.clip_by_value(tf.cast(sides, tf.int32), 1, view.size)
    corner = geometry.draw_pair(context, 0, view.size - size + 1)
    return view.crop(corner, size, overlap=step.overlap_thresh, clip=step.clip_boxes)


@window_form(crops.SSDRandomCrop)
def ssd_random_crop(step: crops.SSDRandomCrop, view: View, context: Context) -> View:
    return crop(view, context, Choice(step.rules, context))


@window_form(crops.SSDRandomCropFixedAspectRatio)
def ssd_random_crop_fixed_aspect_ratio(
    step: crops.SSDRandomCropFixedAspectRatio, view: View, context: Context
) -> View:
    view = crop(view, context, Choice(step.rules, context))
    return random_crop_to_aspect_ratio(
        crops.RandomCropToAspectRatio(step.aspect_ratio), view, context
    )


@window_form(flips.RandomFlip)
def random_flip(step: flips.RandomFlip, view: View, context: Context) -> View:
    chosen = context.chance(step.probability)
    if order := step.keypoint_flip_permutation:
        slots = tf.where(chosen, order, tf.range(len(order)))
        view = replace(view, example=geometry.permute_keypoints(view.example, slots))
    return view.flip(tf.logical_and(chosen, step.axes))


@graph_form(flips.RandomRotation90)
def random_rotation90(step: flips.RandomRotation90, example: Example, context: Context) -> Example:
    return geometry.only_if(
        context.chance(step.probability), functools.partial(_turn, step), example
    )


def _turn(step: flips.RandomRotation90, example: Example) -> Example:
    if step.keypoint_rot_permutation:
        example = geometry.permute_keypoints(example, step.keypoint_rot_permutation)
    return geometry.quarter_turn(example)
