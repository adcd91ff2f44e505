"""Steps that change boxes and classes, and leave the pixels alone."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.specs import Specs
from bakeline.data.core.value_ranges import Range
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels, checks, range_checks
from bakeline.data.steps.image_batch import BOXES, SCORES, ImageBatch, is_inside
from bakeline.data.steps.image_step import ImageStep, changed, image_of, with_image
from bakeline.errors import ConfigError

_CLASSES = F.groundtruth_classes
_JITTER_MODES = (
    "DEFAULT",
    "EXPAND",
    "SHRINK",
    "EXPAND_SYMMETRIC",
    "SHRINK_SYMMETRIC",
    "EXPAND_SYMMETRIC_XY",
    "SHRINK_SYMMETRIC_XY",
)


class AnnotationStep(ImageStep):
    """Leaves the pixels alone, so it needs no image."""

    needs_boxes = True

    def specs(self, specs: Specs) -> Specs:
        if self.batch_only_parts():
            batch_pixels.require_accepted(specs)
        return with_image(specs)


class ClassStep(AnnotationStep):
    def specs(self, specs: Specs) -> Specs:
        if _CLASSES not in specs or specs[_CLASSES].rank not in (1, None):
            raise ConfigError(
                f"{self.name} needs {_CLASSES} as one id for each box. Apply it to detection "
                "records, before their classes become one-hot."
            )
        return super().specs(specs)


@dataclass(frozen=True)
class RandomJitterBoxes(AnnotationStep):
    ratio: float = 0.05
    jitter_mode: str = "DEFAULT"

    on_graph = is_random = True

    def __post_init__(self) -> None:
        checks.not_negative(self, "ratio")
        checks.one_of(self, "jitter_mode", _JITTER_MODES)

    @property
    def factor_range(self) -> tuple[float, float]:
        """Of the factors by which the edges' distances from the centre change."""
        mode = self.jitter_mode
        return 1 - self.ratio * ("EXPAND" not in mode), 1 + self.ratio * ("SHRINK" not in mode)

    def specs(self, specs: Specs) -> Specs:
        if BOXES in specs and not specs[BOXES].fits([None, 4]):
            raise ConfigError(f"{self.name} needs boxes [N, 4], but they are {specs[BOXES]}.")
        return specs

    def problems(self, specs: Specs) -> Iterator[str]:
        return range_checks.fractions(specs, self.name)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        if (boxes := batch.rows.get(BOXES)) is None:
            return
        low, high, (least, most) = boxes[..., :2], boxes[..., 2:], self.factor_range
        centre, half = (low + high) / 2, (high - low) / 2
        factors = least + (most - least) * draws.table(boxes[0].size).reshape(boxes.shape)
        before, after = factors[..., :2], factors[..., 2:]
        if "SYMMETRIC" in self.jitter_mode:
            caps = np.where(half > 0, np.minimum(centre, 1 - centre).clip(0) / half, most)
            if self.jitter_mode.endswith("XY"):
                before, caps = before[..., :1], caps.min(axis=2, keepdims=True)
            before = after = np.minimum(before, caps)
        jittered = np.dstack([centre - half * before, centre + half * after])
        batch.rows[BOXES] = jittered.clip(0, 1).astype(np.float32)


@dataclass(frozen=True)
class ScaleBoxesToPixelCoordinates(AnnotationStep):
    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        image_of(specs)
        scaled, pixels = (
            keys.of_kind(specs, Kind.BOXES, Kind.KEYPOINTS),
            Range(0, np.inf, self.name),
        )
        return {**specs, **{key: specs[key].but(range=pixels) for key in scaled}}

    def problems(self, specs: Specs) -> Iterator[str]:
        return range_checks.fractions(specs, self.name)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.move(lambda points: points * batch.sizes[:, None].astype(np.float32))


@dataclass(frozen=True)
class DropLabelProbabilistically(ClassStep):
    label: int = 0
    drop_probability: float = 1.0

    on_graph = is_random = drops_boxes = True

    def __post_init__(self) -> None:
        checks.fraction(self, "drop_probability")

    def specs(self, specs: Specs) -> Specs:
        return changed(super().specs(specs), _CLASSES, changed_by="")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        has_label = (batch.rows[_CLASSES] == self.label) & batch.has_rows[_CLASSES][:, None]
        batch.kept &= ~(has_label & (draws.table(batch.kept.shape[1]) < self.drop_probability))


@dataclass(frozen=True)
class RemapLabels(ClassStep):
    original_labels: tuple[int, ...] = ()
    new_label: int = 0

    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        return changed(super().specs(specs), _CLASSES, changed_by=self.name)

    def new_id(self, old: int) -> int:
        return self.new_label if old in self.original_labels else old

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        ids = batch.rows[_CLASSES]
        listed = np.isin(ids, self.original_labels)
        batch.rows[_CLASSES] = np.where(listed, self.new_label, ids).astype(ids.dtype)


@dataclass(frozen=True)
class RemapClasses(ClassStep):
    rule: tuple[Mapping[str, Any], ...] = ()
    drop_others: bool = False

    drops_boxes = True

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

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        ids = batch.rows[_CLASSES]
        distinct, places = np.unique(ids.ravel(), return_inverse=True)
        new, places = list(map(self.new_id, distinct.tolist())), places.reshape(ids.shape)
        batch.kept &= np.array([each is not None for each in new], bool)[places]
        batch.rows[_CLASSES] = np.array([each or 0 for each in new], ids.dtype)[places]


@dataclass(frozen=True)
class ConvertClassLogitsToSoftmax(AnnotationStep):
    temperature: float = 1.0

    on_graph = True
    needs_boxes = False

    def __post_init__(self) -> None:
        checks.positive(self, "temperature")

    def specs(self, specs: Specs) -> Specs:
        if SCORES not in specs:
            raise ConfigError(
                f"{self.name} needs multiclass_scores. Set load_multiclass_scores in the reader."
            )
        return changed(specs, SCORES, changed_by=self.name)

    def problems(self, specs: Specs) -> Iterator[str]:
        if specs[SCORES].changed_by:
            yield f"{self.name} needs logits, but gets its own results. Keep one."

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        logits = batch.rows[SCORES] / np.float32(self.temperature)
        if batch.score_counts is not None:
            exists = is_inside(batch.score_counts, logits.shape[2])[:, None]
            logits = np.where(exists, logits, -np.inf)
        powers = np.exp(logits - logits.max(axis=2, keepdims=True, initial=-np.inf))
        batch.rows[SCORES] = powers / powers.sum(axis=2, keepdims=True)
