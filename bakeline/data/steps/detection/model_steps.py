"""An input function's stages as steps.

DecodePixels, the reader's steps, PrepareLabels, the augmentations, MakeTargets
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.specs import BFLOAT16, STRING, Spec, Specs
from bakeline.data.core.warning_log import Finding
from bakeline.data.layouts import detection
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import image_batch, range_checks
from bakeline.data.steps.detection.model_inputs import KEPT_KEYS, ModelInputs
from bakeline.data.steps.detection.normalizing import Preprocess
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.detection.transform import (
    INVERTED_BOXES,
    Transform,
    check_keypoint_weights,
    image_class_keys,
    stray_image_classes,
    strays,
)
from bakeline.data.steps.image.entropy import ENTROPY
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, SCORES, ImageBatch
from bakeline.data.steps.image_step import ImageStep, image_of, with_image
from bakeline.kernels.runtime import pinned

ASIDE = "bakeline/aside/"  # before the key of a copy, so that augmentations leave it alone
_CLASSES = F.groundtruth_classes


@dataclass(frozen=True)
class DecodePixels(ImageStep):
    """Decodes what a layout `for_model` has left encoded. On the graph engine, that may wait."""

    options: ImageOptions = DEFAULT_OPTIONS

    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        masks = {MASKS: Spec([None] * 3, np.uint8)} if MASKS in specs else {}
        return {**specs, **detection.decoded_specs(self.options), **masks}

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        """A batch is decoded as it is made."""


@dataclass(frozen=True)
class PrepareLabels(ImageStep):
    transform: Transform

    on_graph = True

    def specs(self, specs: Specs) -> Specs:
        transform, result, image = self.transform, dict(with_image(specs)), image_of(specs)
        resizer, count = _resizer(transform), transform.num_classes
        result |= dict.fromkeys(specs.keys() & image_class_keys(True), Spec([count]))
        if SCORES in specs:
            result[SCORES] = specs[SCORES].but(shape=[None, count])
        if transform.retain_original_image:
            result[ASIDE + F.original_image] = Spec(resizer.resized_shape(image.shape), np.uint8)
        if more := result.pop(F.image_additional_channels, None):
            shape = resizer.for_any_channels().resized_shape(more.shape)
            result[ASIDE + F.image_additional_channels] = Spec(shape, np.uint8)
            channels = image.shape[2] and more.shape[2] and image.shape[2] + more.shape[2]
            result[F.image] = image.but(shape=[*image.shape[:2], channels])
        return result

    def problems(self, specs: Specs) -> Iterator[str]:
        if self.transform.retain_original_image:
            claim = "retain_original_images keeps the image as uint8"
            cure = "Unset it, or make that step one of the data_augmentation_options."
            yield from range_checks.white(specs[F.image].range, 255, claim, cure)

    def has_batch_form(self, specs: Specs) -> bool:
        can_copy = _resizer(self.transform).has_batch_form and specs[F.image].shape[2] == 3
        return SCORES not in specs and (can_copy or not self.transform.retain_original_image)

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        transform = self.transform
        for key, fills in image_class_keys(transform.empty_image_classes_are_all).items():
            if key in batch.columns:
                batch.columns[key] = _k_hot(batch, key, transform.num_classes, empty_is_all=fills)
        if BOXES in batch.rows:
            batch.require_rows(_CLASSES, MASKS)
            batch.kept &= ~np.isnan(batch.rows[BOXES]).any(axis=2)
        if _CLASSES in batch.rows:
            batch.kept &= batch.rows[_CLASSES] >= 0
        if transform.retain_original_image:
            aside = copy.copy(batch)
            aside.ops = batch.copies[ASIDE + F.original_image] = list(batch.ops)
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
    batch.issues.refuse(
        (known != usable).any(axis=1),
        lambda i: f"{stray_image_classes(key, num_classes)} {ids[i, known[i]]}",
    )
    k_hot = np.zeros((len(batch), num_classes), np.float32)
    k_hot[usable.nonzero()[0], ids[usable] - 1] = 1
    k_hot[~known.any(axis=1)] = empty_is_all
    return Column(None, k_hot)


@dataclass(frozen=True)
class MakeTargets(ImageStep):
    """Resizes, normalises, makes the targets and gives them their static shapes."""

    transform: Transform
    inputs: ModelInputs

    on_graph = True

    @property
    def drops_boxes(self) -> bool:  # type: ignore[override]
        return self.transform.merge_boxes

    @property
    def changes_size(self) -> bool:  # type: ignore[override]
        return type(self.transform.resizer) is not Resizer

    def specs(self, specs: Specs) -> Specs:
        """With a model's own preprocess, the image's is only the likely one."""
        transform, shapes = self.transform, self.inputs.shapes
        *size, channels = _resizer(transform).resized_shape(image_of(specs).shape)
        floats = BFLOAT16 if transform.use_bfloat16 else np.dtype(np.float32)
        result = {
            key.removeprefix(ASIDE): spec for key, spec in with_image(specs, tuple(size)).items()
        }
        result[F.image] = Spec([*size, channels], floats)
        result[F.true_image_shape] = Spec([3], np.int32)
        result[_CLASSES] = result[F.groundtruth_confidences] = Spec([None, transform.num_classes])
        if KEYPOINTS in specs:
            check_keypoint_weights(transform.keypoint_type_weights, specs[KEYPOINTS].shape[1])
            result[F.groundtruth_keypoint_weights] = Spec(specs[KEYPOINTS].shape[:2])
        for key in set(keys.of_kind(result, *keys.PER_BOX_KINDS)) - {MASKS}:
            shape = [self._limit, *result[key].shape[1:]]
            if keys.KINDS[key] in (keys.Kind.SURFACE_POINTS, keys.Kind.PER_SURFACE_POINT):
                shape[1] = shapes.sizes.surface_points
            result[key] = Spec(shape, result[key].dtype)
        if F.context_features in specs:
            lengths = [shapes.context_features, shapes.context_feature_length]
            result[F.context_features] = Spec(lengths, floats)
            result[F.valid_context_size] = Spec([], np.int32)
        if F.context_features_image_id_list in specs:
            result[F.context_features_image_id_list] = Spec([shapes.context_features], STRING)
        return {key: result[key] for key in KEPT_KEYS if key in result}

    def problems(self, specs: Specs) -> Iterator[str]:
        transform, by = self.transform, "the input function"
        if range_checks.are_in_pixels(specs) and self.changes_size:
            yield (
                "The image_resizer needs boxes and keypoints as fractions of the image, but "
                "scale_boxes_to_pixel_coordinates gives pixels. Remove that step, and scale the "
                "batch's boxes by the size of its images."
            )
        if isinstance(transform.preprocess, Preprocess):  # A model's own may take any units.
            yield from transform.preprocess.problems(image_of(specs))
        yield from range_checks.lost(specs, ENTROPY, "entropy", by)
        if transform.use_scores and not transform.merge_boxes:
            yield from range_checks.lost(specs, _CLASSES, "ids", by)
        else:
            yield from range_checks.lost(specs, SCORES, "scores", by)

    def has_batch_form(self, specs: Specs) -> bool:
        transform = self.transform
        return (
            isinstance(transform.preprocess, Preprocess)
            and _resizer(transform).has_batch_form
            and specs[F.image].shape[2] == 3
            and not (transform.merge_boxes or transform.use_scores)
            and not specs.keys() & {SCORES, F.context_features, F.context_features_image_id_list}
        )

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        assert isinstance(self.transform.preprocess, Preprocess)
        self.transform.preprocess.apply(batch)
        batch.copies = {key.removeprefix(ASIDE): ops for key, ops in batch.copies.items()}
        batch.columns = {key.removeprefix(ASIDE): c for key, c in batch.columns.items()}
        true_sizes = batch.columns[F.true_image_shape].stack[:, :2]
        if (true_sizes != batch.sizes).any():
            factors = 1 / (batch.sizes.astype(np.float32) / true_sizes.astype(np.float32))
            batch.move(lambda points: points * factors[:, None])
        self._drop_strays(batch)
        counts = batch.compact()
        boxes = batch.rows[BOXES]
        batch.issues.refuse(
            ~(boxes[..., :2] <= boxes[..., 2:]).all(axis=(1, 2)),
            lambda i: f"{INVERTED_BOXES} {boxes[i, : counts[i]].tolist()}",
        )
        if KEYPOINTS in batch.rows:
            self._weigh_keypoints(batch)
        self._encode_classes(batch)
        # The number of masks is fixed after batching.
        batch.fix_rows(counts, self._limit, is_default="boxes" in self.inputs.shapes.sizes.defaults)

    def _weigh_keypoints(self, batch: ImageBatch) -> None:
        flags = F.groundtruth_keypoint_visibilities
        weights = batch.rows[flags].astype(np.float32)
        if self.transform.keypoint_type_weights:
            weights *= np.array(self.transform.keypoint_type_weights, np.float32)
        batch.rows[F.groundtruth_keypoint_weights] = weights

    def _drop_strays(self, batch: ImageBatch) -> None:
        count, ids = self.transform.num_classes, batch.rows[_CLASSES]
        stray = batch.kept & ((ids < self.transform.least_class) | (ids > count))
        batch.issues.diagnose(
            stray.any(axis=1),
            lambda i: [Finding(strays(count), int(stray[i].sum()), ids[i, stray[i]].tolist())],
        )
        if batch.mends:
            batch.kept &= ~stray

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
        assert self.inputs.shapes.sizes.boxes
        return self.inputs.shapes.sizes.boxes
