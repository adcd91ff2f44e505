"""Steps that mirror or turn an example."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.data.tf.steps.view import View, WindowStep
from bakeline.errors import ConfigError


def _check_permutation(step: Any, field: str) -> None:
    order = getattr(step, field)
    if sorted(order) != list(range(len(order))):
        raise checks.wrong(step, field, f"give each number from 0 to {len(order) - 1} once")


def _check_covers_keypoints(step: Any, field: str, example: Example) -> None:
    order = getattr(step, field)
    for key in keys.of_kind(example, Kind.KEYPOINTS):
        count = example[key].shape.with_rank(3)[1]
        if not order or count not in (None, len(order)):
            raise checks.wrong(
                step,
                field,
                f"give one entry for each of the {count or 'loaded'} keypoints, to say which of "
                f"them trade places in {type(step).__name__}",
            )


@dataclass(frozen=True)
class _RandomFlip(WindowStep):
    keypoint_flip_permutation: tuple[int, ...] = ()
    probability: float = 0.5

    axes: ClassVar[tuple[bool, bool]]

    def __post_init__(self) -> None:
        checks.fraction(self, "probability")
        _check_permutation(self, "keypoint_flip_permutation")

    def reframe(self, view: View, context: Context) -> View:
        _check_covers_keypoints(self, "keypoint_flip_permutation", view.example)
        if keys.of_kind(view.example, Kind.SURFACE_POINTS):
            raise ConfigError(
                f"{type(self).__name__} cannot flip DensePose labels, which would need the body "
                "model's symmetry table. Remove the flip, or unset load_dense_pose."
            )
        chosen = context.chance(self.probability)
        if order := self.keypoint_flip_permutation:
            slots = tf.where(chosen, order, tf.range(len(order)))
            view = replace(view, example=geometry.permute_keypoints(view.example, slots))
        return view.flip(tf.logical_and(chosen, self.axes))

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        chosen = draws.random() < self.probability
        batch.flip(self.axes.index(True), chosen, self.keypoint_flip_permutation)


class RandomHorizontalFlip(_RandomFlip):
    axes = (False, True)


class RandomVerticalFlip(_RandomFlip):
    axes = (True, False)


@dataclass(frozen=True)
class RandomRotation90:
    keypoint_rot_permutation: tuple[int, ...] = ()
    probability: float = 0.5

    def __post_init__(self) -> None:
        checks.fraction(self, "probability")
        _check_permutation(self, "keypoint_rot_permutation")

    def __call__(self, example: Example, context: Context) -> Example:
        geometry.image_of(example)
        return geometry.only_if(context.chance(self.probability), self._turn, example)

    def _turn(self, example: Example) -> Example:
        if self.keypoint_rot_permutation:
            _check_covers_keypoints(self, "keypoint_rot_permutation", example)
            example = geometry.permute_keypoints(example, self.keypoint_rot_permutation)
        return geometry.quarter_turn(example)
