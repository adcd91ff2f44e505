"""Flips and crops as one pending window, so that a run of them copies the pixels once."""

import abc
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import rows
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry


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


class WindowStep(abc.ABC):
    """A step that only flips and crops."""

    @abc.abstractmethod
    def reframe(self, view: View, context: Context) -> View: ...

    def __call__(self, example: Example, context: Context) -> Example:
        return self.reframe(View.of(example), context).render()


@dataclass(frozen=True)
class Folded(WindowStep):
    """Several window steps, in order."""

    steps: tuple[WindowStep, ...]

    def reframe(self, view: View, context: Context) -> View:
        for step in self.steps:
            view = step.reframe(view, context)
        return view


def fold(steps: Iterable[Any]) -> tuple[Any, ...]:
    """Joins each run of neighbouring window steps into one. Given equal draws, nothing changes."""
    folded: list[Any] = []
    for windows, group in itertools.groupby(steps, lambda step: isinstance(step, WindowStep)):
        run = tuple(group)
        folded.extend([Folded(run)] if windows and len(run) > 1 else run)
    return tuple(folded)
