"""Steps that change boxes and classes, and leave the pixels alone."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.kernel_step import Specs
from bakeline.data.core.keys import Kind
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks
from bakeline.data.steps.batch_step import BatchStep, with_image
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.tf import rows
from bakeline.data.tf.example import Context, Example, Step
from bakeline.data.tf.steps import geometry
from bakeline.errors import ConfigError

_JITTER_MODES = (
    "DEFAULT",
    "EXPAND",
    "SHRINK",
    "EXPAND_SYMMETRIC",
    "SHRINK_SYMMETRIC",
    "EXPAND_SYMMETRIC_XY",
    "SHRINK_SYMMETRIC_XY",
)


def _class_ids(step: Step, example: Mapping[str, Any]) -> tf.Tensor:
    classes = example.get(F.groundtruth_classes)
    if classes is None or classes.shape.rank not in (1, None):
        raise ConfigError(
            f"{type(step).__name__} needs {F.groundtruth_classes} as one id for each box. Apply it "
            "to detection records, before their classes become one-hot."
        )
    return classes


@dataclass(frozen=True)
class RandomJitterBoxes:
    ratio: float = 0.05
    jitter_mode: str = "DEFAULT"

    def __post_init__(self) -> None:
        checks.not_negative(self, "ratio")
        checks.one_of(self, "jitter_mode", _JITTER_MODES)

    def __call__(self, example: Example, context: Context) -> Example:
        if F.groundtruth_boxes not in example:
            return example
        boxes = example[F.groundtruth_boxes]
        low, high = tf.split(boxes, 2, axis=1)
        centre, half = (low + high) / 2, (high - low) / 2
        before, after = self._factors(centre, half, context)
        jittered = tf.concat([centre - half * before, centre + half * after], axis=1)
        jittered.set_shape(boxes.shape)
        return {**example, F.groundtruth_boxes: tf.clip_by_value(jittered, 0.0, 1.0)}

    def _factors(
        self, centre: tf.Tensor, half: tf.Tensor, context: Context
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """By how much the low and the high edges' distances from the centre are multiplied."""
        mode = self.jitter_mode
        least = 1 if "EXPAND" in mode else 1 - self.ratio
        most = 1 if "SHRINK" in mode else 1 + self.ratio
        factors = context.uniform(least, most, tf.shape(half))
        if "SYMMETRIC" not in mode:
            return factors, context.uniform(least, most, tf.shape(half))
        room = tf.maximum(tf.minimum(centre, 1 - centre), 0.0)
        caps = tf.where(half > 0, room / half, float(most))
        if mode.endswith("XY"):
            factors, caps = factors[:, :1], tf.reduce_min(caps, axis=1, keepdims=True)
        return (tf.minimum(factors, caps),) * 2


@dataclass(frozen=True)
class ScaleBoxesToPixelCoordinates:
    def __call__(self, example: Example, context: Context) -> Example:
        size = tf.cast(geometry.image_size(example), tf.float32)
        scaled = {key: example[key] for key in keys.of_kind(example, Kind.BOXES, Kind.KEYPOINTS)}
        return {**example, **geometry.move(scaled, lambda points: points * size)}


@dataclass(frozen=True)
class DropLabelProbabilistically:
    label: int = 0
    drop_probability: float = 1.0

    def __post_init__(self) -> None:
        checks.fraction(self, "drop_probability")

    def __call__(self, example: Example, context: Context) -> Example:
        classes = _class_ids(self, example)
        unlucky = context.uniform(shape=tf.shape(classes)) < self.drop_probability
        dropped = tf.equal(classes, self.label) & unlucky
        without_class = tf.maximum(rows.count(example) - tf.size(classes), 0)
        return rows.keep(example, ~tf.pad(dropped, [[0, without_class]]))


@dataclass(frozen=True)
class RemapLabels:
    original_labels: tuple[int, ...] = ()
    new_label: int = 0

    def __call__(self, example: Example, context: Context) -> Example:
        classes = _class_ids(self, example)
        originals = tf.constant(self.original_labels, classes.dtype)
        listed = tf.reduce_any(tf.equal(classes[:, None], originals), axis=1)
        remapped = tf.where(listed, tf.cast(self.new_label, classes.dtype), classes)
        return {**example, F.groundtruth_classes: remapped}

    def new_id(self, old: int) -> int:
        return self.new_label if old in self.original_labels else old

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        ids = batch.rows[F.groundtruth_classes]
        listed = np.isin(ids, self.original_labels)
        batch.rows[F.groundtruth_classes] = np.where(listed, self.new_label, ids).astype(ids.dtype)


@dataclass(frozen=True)
class RemapClasses(BatchStep):
    rule: tuple[Mapping[str, Any], ...] = ()
    drop_others: bool = False

    def __post_init__(self) -> None:
        counts = Counter(old for rule in self.rule for old in rule.get("original_labels", ()))
        if not self.rule or not all("original_labels" in rule for rule in self.rule):
            raise ConfigError("Give rules, as in rule { original_labels: [3, 4] new_label: 1 }.")
        for old in (old for old, count in counts.items() if count > 1):
            raise ConfigError(f"The id {old} is listed twice. Keep one.")

    @functools.cached_property
    def _rules(self) -> dict[int, int | None]:
        return {old: rule.get("new_label") for rule in self.rule for old in rule["original_labels"]}

    def new_id(self, old: int) -> int | None:
        """None if its boxes are dropped."""
        return self._rules.get(old, None if self.drop_others else old)

    def specs(self, specs: Specs) -> Specs:
        _class_ids(self, specs)
        return with_image(specs)

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        ids = batch.rows[F.groundtruth_classes]
        distinct, places = np.unique(ids.ravel(), return_inverse=True)
        new, places = list(map(self.new_id, distinct.tolist())), places.reshape(ids.shape)
        batch.kept &= np.array([each is not None for each in new], bool)[places]
        batch.rows[F.groundtruth_classes] = np.array([each or 0 for each in new], ids.dtype)[places]


@dataclass(frozen=True)
class ConvertClassLogitsToSoftmax:
    temperature: float = 1.0

    def __post_init__(self) -> None:
        checks.positive(self, "temperature")

    def __call__(self, example: Example, context: Context) -> Example:
        if F.multiclass_scores not in example:
            raise ConfigError(
                "convert_class_logits_to_softmax needs multiclass_scores. Set "
                "load_multiclass_scores in the reader."
            )
        scores = tf.nn.softmax(rows.score_rows(example) / self.temperature)
        if example[F.multiclass_scores].shape.rank == 1:
            scores = tf.reshape(scores, [-1])
        return {**example, F.multiclass_scores: scores}
