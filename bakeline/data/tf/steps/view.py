"""Flips and crops as one pending window, so that a run of them copies the pixels once."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from bakeline.data.core.step import Step
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import rows
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import forms, geometry


@dataclass(frozen=True)
class View:
    """An example whose coordinates and rows are up to date, but whose pixels are the source's.

    It stands for the source sliced to the window and then reversed along the flipped axes. Until
    `render` nothing reads the pixels, so the image and the masks may still be encoded.
    """

    example: Example
    source_size: tf.Tensor  # int32 [2]: height, width
    corner: tf.Tensor  # int32 [2]: the window's top and left, in the source's pixels
    size: tf.Tensor  # int32 [2]: the window's height and width
    cropped: bool = False  # false if no step could have narrowed the window
    flips: tf.Tensor | None = None  # bool [2]: vertical, horizontal; None if no step could flip

    @classmethod
    def of(cls, example: Example, size: Any = None) -> "View":
        """A view of the whole example. Give its height and width if the image is still encoded."""
        size = geometry.image_size(example) if size is None else tf.cast(size, tf.int32)
        return cls(example, source_size=size, corner=tf.zeros([2], tf.int32), size=size)

    def flip(self, flips: tf.Tensor) -> "View":
        """Mirrors along the axes for which bool [2] flips is true."""
        pending = flips if self.flips is None else tf.not_equal(self.flips, flips)
        return replace(self, example=geometry.mirror(self.example, flips), flips=pending)

    def crop(
        self, corner: tf.Tensor, size: tf.Tensor, *, overlap: Any, clip: Any, skip: Any = False
    ) -> "View":
        """Narrows the view to a window inside it.

        Args:
            corner: int32 [2], in the pixels of the view as it would be rendered.
            size: int32 [2].
            overlap: a box stays if it meets the window, and this fraction of it is inside.
            clip: whether to clip boxes to the window and hide the points outside it.
            skip: if true, nothing changes.
        """
        corner, size = tf.where(skip, 0, corner), tf.where(skip, self.size, size)
        example = geometry.move_into(self.example, corner, size, self.size)
        if F.groundtruth_boxes in example:
            wanted = geometry.in_frame(example[F.groundtruth_boxes], overlap)
            example = rows.keep(example, wanted | skip)
        example = geometry.clip(example, tf.logical_and(clip, tf.logical_not(skip)))
        if self.flips is not None:
            corner = tf.where(self.flips, self.size - size - corner, corner)
        return replace(self, example=example, corner=self.corner + corner, size=size, cropped=True)

    def render(self) -> Example:
        """Brings the pixels up to date, with one slice and one reversal at most."""
        example = self.example
        if self.cropped:
            example = geometry.align(example, self.source_size)
            example = geometry.slice_pixels(example, self.corner, self.size)
        if self.flips is not None:
            example = geometry.reverse_pixels(example, self.flips)
        return example


Reframe = Callable[[Any, View, Context], View]

_WINDOW_FORMS: dict[type[Step], Reframe] = {}


def window_form(kind: type[Step]) -> Callable[[Reframe], Reframe]:
    """Like `graph_form`, for a step that only_reframes: its function changes a View."""

    def rendered(step: Step, example: Example, context: Context) -> Example:
        return reframe(step, View.of(example), context).render()

    forms.graph_form(kind)(rendered)
    return lambda function: _WINDOW_FORMS.setdefault(kind, function)


def reframe(step: Step, view: View, context: Context) -> View:
    kind = next(kind for kind in type(step).__mro__ if kind in _WINDOW_FORMS)
    return _WINDOW_FORMS[kind](step, view, context)


@dataclass(frozen=True)
class Folded(Step):
    """Several flips and crops, in order."""

    steps: tuple[Step, ...]

    only_reframes = True


@window_form(Folded)
def folded(step: Folded, view: View, context: Context) -> View:
    for each in step.steps:
        view = reframe(each, view, context)
    return view


def fold(steps: Iterable[Step]) -> tuple[Step, ...]:
    """Joins neighbouring flips and crops into one. Given equal draws, nothing changes."""
    result: list[Step] = []
    for are_windows, group in itertools.groupby(steps, lambda step: step.only_reframes):
        run = tuple(group)
        result.extend([Folded(run)] if are_windows and len(run) > 1 else run)
    return tuple(result)
