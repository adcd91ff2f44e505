"""What an output block does to a classifier's label."""

from dataclasses import dataclass

import numpy as np

from bakeline.data.core.column import Column
from bakeline.data.core.keys import LABEL, SHARES
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import checks
from bakeline.data.steps.image_batch import ImageBatch
from bakeline.data.steps.image_step import ImageStep
from bakeline.errors import ConfigError

_MOST_CLASSES = 1 << 20


@dataclass(frozen=True)
class ClassLabel(ImageStep):
    """Comes before any step that mixes examples, which then blends the SHARES that this adds."""

    label_offset: int = 0
    one_hot_classes: int | None = None
    label_smoothing: float = 0.0
    class_ids: tuple[int, ...] | None = None  # rising, if dense_classes has a label map

    gives_floats = False

    def __post_init__(self) -> None:
        checks.fraction(self, "label_smoothing")
        if self.one_hot_classes is not None:
            checks.within(self, 1, _MOST_CLASSES, "one_hot_classes")
        elif self.label_smoothing:
            raise checks.wrong(self, "label_smoothing", "give one_hot_classes with it")

    @classmethod
    def config_name(cls) -> str:
        return "output"

    def specs(self, specs: Specs) -> Specs:
        label = specs.get(LABEL)
        if not (label and label.dtype.kind in "iu" and label.shape in ((), (1,))):
            setting = "label_offset" if self.label_offset else "dense_classes"
            raise ConfigError(
                f"In output: {'one_hot_classes' if self.one_hot_classes else setting} needs one "
                f'integer named "label", but the example has {label or "none"}. Declare it, as in '
                'feature { key: "image/class/label" name: "label" type: INT64 }.'
            )
        shares = {SHARES: Spec([self.one_hot_classes])} if self.one_hot_classes else {}
        return {**super().specs(specs), LABEL: label.but(dtype=np.int64), **shares}

    def new_id(self, stored: int) -> int:
        return self.class_ids.index(stored) if self.class_ids else stored + self.label_offset

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        given = batch.columns[LABEL].padded()
        stored, count = given.ravel().astype(np.int64), self.one_hot_classes
        labels = stored + self.label_offset
        if self.class_ids is not None:
            labels = np.searchsorted(self.class_ids, stored)
            batch.issues.refuse(
                ~np.isin(stored, self.class_ids),
                lambda i: (
                    f"Its label, {stored[i]}, is not in the label map. Add it or, if the labels "
                    "count from 0 already, set the output's dense_classes: false."
                ),
            )
        batch.issues.refuse(
            (labels < 0) | (labels >= (count or np.inf)),
            lambda i: (
                f"Its label, {stored[i]}, gives the class {labels[i]}, but classes run from 0"
                f"{f' to {count - 1}' if count else ''}. Correct the output's one_hot_classes or "
                "label_offset: labels that count from 1 need label_offset: -1."
            ),
        )
        batch.columns[LABEL] = Column(None, labels.reshape(given.shape))
        if count:
            shares = np.full((len(batch), count), self.label_smoothing / count, np.float32)
            shares[np.arange(len(batch)), labels.clip(0, count - 1)] += 1 - self.label_smoothing
            batch.columns[SHARES] = Column(None, shares)
