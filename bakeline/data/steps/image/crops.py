"""Steps that crop to a window inside the image."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.image.crop_sampling import draw_windows
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf.example import Context
from bakeline.data.tf.steps import geometry
from bakeline.data.tf.steps.view import View, WindowStep
from bakeline.errors import ConfigError

Operation = Mapping[str, Any]  # the fields of one of the SSDRandomCrop*Operation messages
T = TypeVar("T")


@dataclass(frozen=True)
class CropRule:
    """Which windows may be drawn, and what becomes of the boxes."""

    min_object_covered: float = 1.0
    min_aspect_ratio: float = 0.75
    max_aspect_ratio: float = 1.33
    min_area: float = 0.1
    max_area: float = 1.0
    overlap_thresh: float = 0.3
    random_coef: float = 0.0
    clip_boxes: bool = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "min_object_covered")
        checks.positive_range(self, "min_aspect_ratio", "max_aspect_ratio")
        checks.positive_range(self, "min_area", "max_area")
        checks.fraction(self, "max_area", "overlap_thresh", "random_coef")

    @property
    def ranges(self) -> tuple[tuple[float, float], tuple[float, float]]:
        return (self.min_aspect_ratio, self.max_aspect_ratio), (self.min_area, self.max_area)


# The sampling of Liu et al. 2016, "SSD: Single Shot MultiBox Detector".
SSD_OPERATIONS: tuple[Operation, ...] = tuple(
    {
        "min_object_covered": overlap,
        "min_aspect_ratio": 0.5,
        "max_aspect_ratio": 2.0,
        "min_area": 0.1,
        "max_area": 1.0,
        "overlap_thresh": overlap,
        "random_coef": 0.15,
    }
    for overlap in (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)
)


def rules_of(rule: Callable[..., T], operations: Sequence[Operation], **fixed: Any) -> list[T]:
    """Makes a rule of each operation, in which the numbers that are left out are 0."""
    zeros = dict.fromkeys(SSD_OPERATIONS[0], 0.0)
    rules = []
    for index, operation in enumerate(operations):
        try:
            rules.append(rule(**{**zeros, **operation, **fixed}))
        except ConfigError as error:
            raise ConfigError(f"in operations[{index}], {error}") from None
    return rules


class Choice:
    """One of several rules, drawn uniformly when the graph runs."""

    def __init__(self, rules: Sequence[CropRule], context: Context) -> None:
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


def crop_batch(batch: ImageBatch, draws: BatchDraws, rules: np.ndarray) -> None:
    """Crops each image by one of the rules, which are from `table_of`."""
    chosen = rules[draws.index(len(rules))]
    boxes = batch.rows.get(F.groundtruth_boxes, np.zeros((len(batch), 0, 4), np.float32))
    windows = draw_windows(draws.keys, batch.sizes, np.array(boxes), batch.kept, chosen)
    overlap, skip, clip = chosen[:, 5:].T
    batch.crop(
        windows[:, :2], windows[:, 2:], overlap=overlap, clip=clip > 0, skip=draws.random() < skip
    )


def table_of(rules: Sequence[CropRule]) -> np.ndarray:
    return np.array([[getattr(r, field.name) for field in fields(CropRule)] for r in rules], float)


@dataclass(frozen=True)
class RandomCropImage(CropRule, WindowStep):
    def reframe(self, view: View, context: Context) -> View:
        return crop(view, context, Choice([self], context))

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        crop_batch(batch, draws, table_of([self]))


@dataclass(frozen=True)
class RandomCropToAspectRatio(WindowStep):
    aspect_ratio: float = 1.0
    overlap_thresh: float = 0.3
    clip_boxes: bool = True

    def __post_init__(self) -> None:
        checks.positive(self, "aspect_ratio")
        checks.fraction(self, "overlap_thresh")

    def reframe(self, view: View, context: Context) -> View:
        height, width = tf.unstack(tf.cast(view.size, tf.float32), 2)
        sides = tf.round(tf.stack([width / self.aspect_ratio, height * self.aspect_ratio]))
        size = tf.clip_by_value(tf.cast(sides, tf.int32), 1, view.size)
        corner = geometry.draw_pair(context, 0, view.size - size + 1)
        return view.crop(corner, size, overlap=self.overlap_thresh, clip=self.clip_boxes)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        heights, widths = batch.sizes.astype(np.float32).T
        sides = np.rint(np.column_stack([widths / self.aspect_ratio, heights * self.aspect_ratio]))
        sizes = np.clip(sides.astype(np.int64), 1, batch.sizes)
        corners = draws.pair(0, batch.sizes - sizes + 1)
        batch.crop(corners, sizes, overlap=self.overlap_thresh, clip=self.clip_boxes)


@dataclass(frozen=True)
class SSDRandomCrop(WindowStep):
    operations: tuple[Operation, ...] = ()

    def __post_init__(self) -> None:
        self._rules()

    def _rules(self) -> list[CropRule]:
        return rules_of(CropRule, self.operations or SSD_OPERATIONS)

    def reframe(self, view: View, context: Context) -> View:
        return crop(view, context, Choice(self._rules(), context))

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return table_of(self._rules())

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        crop_batch(batch, draws, self._table)


@dataclass(frozen=True)
class SSDRandomCropFixedAspectRatio(WindowStep):
    operations: tuple[Operation, ...] = ()
    aspect_ratio: float = 1.0

    def __post_init__(self) -> None:
        checks.positive(self, "aspect_ratio")
        self._rules()

    def _rules(self) -> list[CropRule]:
        fixed = {"min_aspect_ratio": self.aspect_ratio, "max_aspect_ratio": self.aspect_ratio}
        return rules_of(CropRule, self.operations or SSD_OPERATIONS, **fixed)

    def reframe(self, view: View, context: Context) -> View:
        view = crop(view, context, Choice(self._rules(), context))
        return RandomCropToAspectRatio(self.aspect_ratio).reframe(view, context)

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return table_of(self._rules())

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        crop_batch(batch, draws, self._table)
        RandomCropToAspectRatio(self.aspect_ratio).on_batch(batch, draws)
