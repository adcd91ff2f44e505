"""An input function's stages as separate steps, for the batch engine.

DecodePixels, the reader's steps, PrepareLabels, the augmentations, MakeTargets
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core.column import Column
from bakeline.data.core.warning_log import Finding
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import image_batch
from bakeline.data.steps.detection.normalizing import Preprocess
from bakeline.data.steps.detection.outputs import Outputs
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.detection.transform import Transform
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, ImageBatch
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import fast_path, labels
from bakeline.kernels.runtime import pinned

_ASIDE = "bakeline/aside/"  # before the key of a copy, so that augmentations leave it alone
_CLASSES = F.groundtruth_classes


def split_up(steps: Sequence[Any]) -> Sequence[Any]:
    """Replaces the FastTransform and Outputs.pad that end an input function's steps."""
    if len(steps) < 2 or not isinstance(steps[-2], fast_path.FastTransform):
        return steps
    *earlier, whole, pad = steps
    if not any(isinstance(step, fast_path.DecodePixels) for step in earlier):
        earlier.append(fast_path.DecodePixels(whole.decoding))
    targets = MakeTargets(whole.transform, pad.__self__)
    return (*earlier, PrepareLabels(whole.transform), *whole.augmentations, targets)


@dataclass(frozen=True)
class PrepareLabels:
    transform: Transform

    def __call__(self, example: Example, context: Context) -> Example:
        example, copies = self.transform.set_copies_aside(self.transform.prepare_labels(example))
        return example | {_ASIDE + key: value for key, value in copies.items()}

    @property
    def has_batch_form(self) -> bool:
        return not self.transform.retain_original_image or _resizer(self.transform).has_batch_form

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        transform = self.transform
        for key, fills in labels.image_class_keys(transform.empty_image_classes_are_all).items():
            if key in batch.columns:
                batch.columns[key] = _k_hot(batch, key, transform.num_classes, empty_is_all=fills)
        if BOXES in batch.rows:
            for key in {_CLASSES, MASKS} & set(batch.rows):
                batch.remarks.unusual |= ~batch.has_rows[key]
            batch.kept &= ~np.isnan(batch.rows[BOXES]).any(axis=2)
        if _CLASSES in batch.rows:
            batch.kept &= batch.rows[_CLASSES] >= 0
        if transform.retain_original_image:
            aside = copy.copy(batch)
            aside.ops = batch.copies[_ASIDE + F.original_image] = list(batch.ops)
            _resizer(transform).scale_batch(aside)
            _resizer(transform).pad_batch(aside)


def _resizer(transform: Transform) -> Resizer:
    assert isinstance(transform.resizer, Resizer)
    return transform.resizer


def _k_hot(batch: ImageBatch, key: str, num_classes: int, *, empty_is_all: bool) -> Column:
    ids = batch.columns[key].padded().astype(np.int64)
    if not ids.size:
        return Column(None, np.full((len(batch), num_classes), empty_is_all, np.float32))
    known = image_batch.is_inside(batch.columns[key].lengths, ids.shape[1]) & (ids != -1)
    usable = known & (ids >= 1) & (ids <= num_classes)
    batch.remarks.unusual |= (known != usable).any(axis=1)
    k_hot = np.zeros((len(batch), num_classes), np.float32)
    k_hot[usable.nonzero()[0], ids[usable] - 1] = 1
    k_hot[~known.any(axis=1)] = empty_is_all
    return Column(None, k_hot)


@dataclass(frozen=True)
class MakeTargets:
    """Resizes, normalises, makes the targets and gives them their static shapes."""

    transform: Transform
    outputs: Outputs

    def __call__(self, example: Example, context: Context) -> Example:
        resized = self.transform.resize(self.transform.drop_strays(example))
        example = {key.removeprefix(_ASIDE): value for key, value in resized.items()}
        return self.outputs.pad(self.transform.make_targets(example), context)

    @property
    def has_batch_form(self) -> bool:
        transform = self.transform
        return (
            isinstance(transform.preprocess, Preprocess)
            and _resizer(transform).has_batch_form
            and not (transform.merge_boxes or transform.use_scores)
            and self.outputs.shapes.context_features is None
        )

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        assert isinstance(self.transform.preprocess, Preprocess)
        self.transform.preprocess.on_batch(batch)
        batch.copies = {key.removeprefix(_ASIDE): ops for key, ops in batch.copies.items()}
        batch.columns = {key.removeprefix(_ASIDE): c for key, c in batch.columns.items()}
        true_sizes = batch.columns[F.true_image_shape].stack[:, :2]
        if (true_sizes != batch.sizes).any():
            factors = 1 / (batch.sizes.astype(np.float32) / true_sizes.astype(np.float32))
            batch.move(lambda points: points * factors[:, None])
        self._drop_strays(batch)
        counts = batch.compact()
        boxes = batch.rows[BOXES]
        batch.remarks.unusual |= ~(boxes[..., :2] <= boxes[..., 2:]).all(axis=(1, 2))
        if KEYPOINTS in batch.rows:
            self._weigh_keypoints(batch)
        self._encode_classes(batch)
        # `Outputs.split` fixes the number of masks.
        batch.fix_rows(
            counts, self._limit, is_default="boxes" in self.outputs.shapes.sizes.defaults
        )

    def _weigh_keypoints(self, batch: ImageBatch) -> None:
        flags = F.groundtruth_keypoint_visibilities
        weights = batch.rows[flags].astype(np.float32)
        if self.transform.keypoint_type_weights:
            weights *= np.array(self.transform.keypoint_type_weights, np.float32)
        batch.rows[F.groundtruth_keypoint_weights] = weights

    def _drop_strays(self, batch: ImageBatch) -> None:
        count, ids = self.transform.num_classes, batch.rows[_CLASSES]
        strays = batch.kept & ((ids < self.transform.least_class) | (ids > count))
        batch.remarks.diagnose(
            strays.any(axis=1),
            lambda i: [
                Finding(labels.strays(count), int(strays[i].sum()), ids[i, strays[i]].tolist())
            ],
        )
        if batch.mends:
            batch.kept &= ~strays

    def _encode_classes(self, batch: ImageBatch) -> None:
        count, limit, ids = self.transform.num_classes, self._limit, batch.rows.pop(_CLASSES)
        owners, places = (batch.kept & (ids >= 1) & (ids <= count))[:, :limit].nonzero()

        def spread(values: np.ndarray | int) -> Column:
            table = pinned.host_empty((len(batch), limit, count), np.dtype(np.float32))
            table.view(np.uint8).fill(0)
            table[owners, places, ids[owners, places] - 1] = values
            return Column(None, table)

        batch.columns[_CLASSES] = batch.columns[F.groundtruth_confidences] = spread(1)
        if (confidences := batch.rows.pop(F.groundtruth_confidences, None)) is not None:
            batch.columns[F.groundtruth_confidences] = spread(confidences[owners, places])

    @property
    def _limit(self) -> int:
        assert self.outputs.shapes.sizes.boxes
        return self.outputs.shapes.sizes.boxes
