"""A reader's output block: its first step, its last, and the form of its elements."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.column import Column, fit
from bakeline.data.core.plan import Form
from bakeline.data.core.specs import Spec, Specs
from bakeline.data.core.warning_log import BAD_OBJECT, Finding, WarningKind
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import checks, range_checks
from bakeline.data.steps.image.entropy import ENTROPY
from bakeline.data.steps.image.mixes import SECOND
from bakeline.data.steps.image_batch import BOXES, KEYPOINTS, MASKS, SCORES, ImageBatch
from bakeline.data.steps.image_step import ImageStep, check_channels, with_image
from bakeline.errors import ConfigError
from bakeline.kernels.images import render_ops
from bakeline.kernels.runtime import packed

PIXEL_MASK, ORIGINAL_CORNERS = "pixel_mask", "original_corners"
PLACE_KEYS = (F.source_id, F.original_image_spatial_shape, F.true_image_shape, ORIGINAL_CORNERS)

_CLASSES, _COUNT = F.groundtruth_classes, F.num_groundtruth_boxes
_STORED_SIZE = F.original_image_spatial_shape
_CORNERS = np.array([[0, 0], [0, 1], [1, 0]], np.float32)
_SECOND_LABEL = SECOND + keys.LABEL
_TARGETS = {"boxes": BOXES, "labels": _CLASSES, "masks": MASKS, "keypoints": KEYPOINTS}
_STRAYS = WarningKind(
    "box(es) with a class id for which dense_classes has no place",
    "Add them to the label map. Ids count from 1, and none may give padding_class.",
    refused_by=BAD_OBJECT,
    outcome="dropped",
)
_UNLISTED = WarningKind(
    "box(es) dropped for a class id that the label map leaves out",
    "Add these classes to the label map, unless it is meant to be a subset.",
)
_NO_MASK = WarningKind(
    "object(s) dropped for want of a mask",
    "This form has no weights. With form: DICT they stay, and their masks have weight 0.",
    intended=True,
)
_TO_FORMAT = {  # from top, left, bottom and right, as a matrix
    "YXYX": np.eye(4),
    "XYXY": np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]),
    "XYWH": np.array([[0, 1, 0, 0], [1, 0, 0, 0], [0, -1, 0, 1], [-1, 0, 1, 0]]),
    "CXCYWH": np.array([[0, 0.5, 0, 0.5], [0.5, 0, 0.5, 0], [0, -1, 0, 1], [-1, 0, 1, 0]]),
}


@dataclass(frozen=True)
class MarkOriginal(ImageStep):
    """Adds keys that every step will move, to tell where the stored image has gone."""

    coverage: bool

    gives_floats = False

    def specs(self, specs: Specs) -> Specs:
        specs, added = super().specs(specs), {keys.CORNERS: Spec([3, 2])}
        if not specs.keys() & {_STORED_SIZE, keys.LABEL}:  # A classifier needs no way back.
            added[_STORED_SIZE] = Spec([2], np.int32)
        if self.coverage:
            added[keys.COVERAGE] = Spec([*specs[F.image].shape[:2], 1], np.uint8)
        if MASKS in specs:
            added[MASKS] = specs[MASKS].but(dtype=np.uint8)
        return {**specs, **added}

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        batch.columns[keys.CORNERS] = Column(None, np.tile(_CORNERS, (len(batch), 1, 1)))
        batch.columns.setdefault(_STORED_SIZE, Column(None, batch.sizes.astype(np.int32)))
        if self.coverage:
            batch.pixels[keys.COVERAGE] = packed.nones(len(batch))


@dataclass(frozen=True)
class OutputBlock(ImageStep):
    form: str = "DICT"
    box_format: str = "YXYX"
    pixel_boxes: bool = False
    dense_classes: bool = False
    padding_class: int = 0
    max_number_of_boxes: int | None = None
    drop_crowd: bool = False
    min_box_size: float = 0.0
    channels_first: bool = False
    image_dtype: str = "FLOAT32"
    mean: tuple[float, ...] = (0.0,)
    stddev: tuple[float, ...] = (1.0,)
    pad_to_multiple: int = 1
    pixel_mask: bool = False
    mask_step_padding: bool = False
    ignore_label: int = keys.IGNORE_LABEL  # the reader's
    class_ids: tuple[int, ...] | None = None  # rising; None is 1, 2, 3 and so on

    def __post_init__(self) -> None:
        checks.not_negative(self, "min_box_size")
        checks.within(self, 1, 4096, "pad_to_multiple")
        if self.max_number_of_boxes is not None:
            checks.within(self, 1, 1 << 20, "max_number_of_boxes")
        for field, least, words in (("mean", -math.inf, ""), ("stddev", 0, " above 0")):
            values = getattr(self, field)
            if len(values) not in (1, 3) or not all(least < value < math.inf for value in values):
                raise checks.wrong(self, field, f"give one number{words}, or one for each channel")
        if self.image_dtype == "UINT8" and self.normalizes:
            raise checks.wrong(self, "image_dtype", "with a mean or stddev, give a float type")
        if self.pixel_mask and self.form != "DICT":
            raise checks.wrong(self, "form", "pixel_mask needs DICT")
        if self.mask_step_padding and not self.pixel_mask:
            raise checks.wrong(self, "mask_step_padding", "set pixel_mask too")
        if self.dense_classes and 0 <= self.padding_class < len(self.class_ids or (1,)):
            raise checks.wrong(
                self, "padding_class", "that is a class, so give another, such as -1"
            )

    @classmethod
    def config_name(cls) -> str:
        return "output"

    @property
    def normalizes(self) -> bool:
        return any(self.mean) or set(self.stddev) != {1}

    def specs(self, specs: Specs) -> Specs:
        if keys.CORNERS not in specs or (self.mask_step_padding and keys.COVERAGE not in specs):
            raise ConfigError(
                'The output block needs the keys that start with "bakeline/". Let your user_step '
                "pass on the keys that it does not know."
            )
        if range_checks.are_in_pixels(specs):
            raise ConfigError(
                "Remove scale_boxes_to_pixel_coordinates, and set the output's pixel_boxes."
            )
        if SCORES in specs:
            raise ConfigError("The output block has no place for multiclass scores. Unset them.")
        check_channels(specs, "The mean or stddev", max(len(self.mean), len(self.stddev)))
        multiple, limit, dtype = self.pad_to_multiple, self.max_number_of_boxes, self.image_dtype
        *size, channels = super().specs(specs)[F.image].shape
        height, width = (side and side + -side % multiple for side in size)
        result = dict(with_image(specs, (height, width), dtype.lower()))
        if self.channels_first:
            result[F.image] = Spec([channels, height, width], dtype.lower())
        if self.pixel_mask:
            result.pop(keys.COVERAGE, None)
            result[PIXEL_MASK] = Spec([height, width], np.uint8)
        if keys.SHARES in specs:
            result.pop(_SECOND_LABEL, None)
            result[keys.LABEL] = result.pop(keys.SHARES)
        if keys.LABELS in specs and self.form == "TORCHVISION":
            result[keys.LABELS] = Spec([height, width], specs[keys.LABELS].dtype)
        result[ORIGINAL_CORNERS] = result.pop(keys.CORNERS)
        result[F.true_image_shape] = Spec([3], np.int32)
        if KEYPOINTS in specs and self.form == "TORCHVISION":
            result[KEYPOINTS] = Spec([None, specs[KEYPOINTS].shape[1], 3])
        for key in set(keys.of_kind(result, *keys.PER_BOX_KINDS)) - {MASKS}:
            result[key] = Spec([limit, *result[key].shape[1:]], result[key].dtype)
        if BOXES in specs:
            result[_COUNT] = Spec([], np.int32)
        return result

    def problems(self, specs: Specs) -> Iterator[str]:
        image = specs[F.image].range
        if image and max(self.stddev) > 2 * image.width:
            yield range_checks.wrong_amount(image, "The stddev of output", max(self.stddev))
        yield from range_checks.means(image, self.name, self.mean)
        if self.image_dtype == "UINT8":
            claim = "output has image_dtype: UINT8"
            yield from range_checks.white(image, 255, claim, "Give a float type.")
        if self.form != "DICT":
            yield from range_checks.lost(specs, ENTROPY, "entropy", f"form: {self.form}")

    def apply(self, batch: ImageBatch, draws: BatchDraws) -> None:
        count, sizes = len(batch), batch.sizes[:, None].astype(np.float32)
        if BOXES in batch.rows:
            self._objects(batch, sizes)
        corners = batch.columns.pop(keys.CORNERS).padded() * sizes
        batch.columns |= {
            ORIGINAL_CORNERS: Column(None, corners),
            F.true_image_shape: batch.shapes(),
        }
        if self.normalizes:
            gains = 1 / np.array(self.stddev)
            batch.recolor(render_ops.affine(count, gains, -gains * self.mean))
        elif self.image_dtype == "UINT8":
            batch.recolor(render_ops.affine(count, 1, 0, clip=True))
            batch.recolor(render_ops.round_values(count))
        if keys.SHARES in batch.columns:
            batch.columns[keys.LABEL] = batch.columns.pop(keys.SHARES)
        if self.mask_step_padding:
            batch.pixels[PIXEL_MASK] = batch.pixels.pop(keys.COVERAGE)
        elif self.pixel_mask:
            batch.pixels[PIXEL_MASK] = packed.nones(count)
            batch.first_ops[PIXEL_MASK] = len(batch.ops)
        batch.pad_pixels(batch.sizes + -batch.sizes % self.pad_to_multiple)
        batch.channels_first, batch.label_fill = self.channels_first, self.ignore_label

    def _objects(self, batch: ImageBatch, sizes: np.ndarray) -> None:
        rows, unit = batch.rows, sizes if self.pixel_boxes else np.ones_like(sizes)
        if self.drop_crowd and F.groundtruth_is_crowd in rows:
            batch.kept &= ~rows[F.groundtruth_is_crowd]
        if self.form != "DICT" and batch.mends:
            self._drop_unweighted(batch)
        if self.min_box_size:
            sides = (rows[BOXES][..., 2:] - rows[BOXES][..., :2]) * sizes
            batch.kept &= (sides >= self.min_box_size * (1 - 1e-4)).all(axis=2)
        batch.require_rows(_CLASSES)
        if _CLASSES in rows and self.dense_classes:
            self._make_dense(batch)
        boxes = rows[BOXES] * np.tile(unit, 2)
        rows[BOXES] = (boxes @ _TO_FORMAT[self.box_format].T).astype(np.float32)
        if KEYPOINTS in rows:
            points = (rows[KEYPOINTS] * unit[:, None])[..., :: self._axis_step]
            if self.form == "TORCHVISION":
                visible = ~np.isnan(points).any(axis=3, keepdims=True)
                points = np.concatenate([np.nan_to_num(points), visible], axis=3)
            rows[KEYPOINTS] = points
        counts = batch.compact()
        batch.columns[_COUNT] = Column(None, counts.astype(np.int32))
        if limit := self.max_number_of_boxes:
            if _CLASSES in rows:
                padding = np.arange(limit) >= counts[:, None]
                rows[_CLASSES] = np.where(padding, self.padding_class, fit(rows[_CLASSES], limit))
            batch.fix_rows(counts, limit)

    def _drop_unweighted(self, batch: ImageBatch) -> None:
        """These forms have no weights, so what is to be ignored would be trained on."""

        def are_ignored(key: str) -> np.ndarray:
            return batch.kept & (batch.rows[key] == 0) & batch.has_rows[key][:, None]

        if F.groundtruth_weights in batch.rows:
            batch.kept &= ~are_ignored(F.groundtruth_weights)
        if F.groundtruth_instance_mask_weights in batch.rows:
            _drop(batch, are_ignored(F.groundtruth_instance_mask_weights), _NO_MASK)

    def _make_dense(self, batch: ImageBatch) -> None:
        ids, known = batch.rows[_CLASSES], self.class_ids
        dense = ids - 1 if known is None else np.searchsorted(known, ids)
        is_listed = ids >= 1 if known is None else np.isin(ids, known)
        is_between = ~is_listed & (ids >= 1) & (ids < max(known or (0,)))
        _drop(batch, batch.kept & is_between, _UNLISTED)
        _drop(batch, batch.kept & (~is_listed | (dense == self.padding_class)), _STRAYS)
        batch.rows[_CLASSES] = dense.astype(ids.dtype)

    @property
    def _axis_step(self) -> int:
        return 1 if self.box_format == "YXYX" else -1

    def plain_boxes(self, boxes: np.ndarray, size: np.ndarray) -> np.ndarray:
        """From this format to top, left, bottom and right, in pixels of a true size."""
        plain = boxes @ np.linalg.inv(_TO_FORMAT[self.box_format]).T
        return plain if self.pixel_boxes else plain * np.tile(size, 2)

    def plain_points(self, points: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Likewise, to y and x. Where a third value is 0, they are NaN."""
        plain = points[..., :2][..., :: self._axis_step] * (1 if self.pixel_boxes else size)
        return np.where(points[..., 2:] == 0, np.nan, plain) if points.shape[-1] > 2 else plain

    def plain_classes(self, classes: np.ndarray) -> np.ndarray:
        """From these classes to ids."""
        if not self.dense_classes:
            return classes
        return classes + 1 if self.class_ids is None else np.take(self.class_ids, classes)


@dataclass(frozen=True)
class ImagesAndTargets(Form):
    """The forms KERAS and TORCHVISION."""

    form: str
    channels_first: bool

    @property
    def gives_lists(self) -> bool:  # type: ignore[override]
        return self.form == "TORCHVISION"

    def arrange(self, batch: Mapping[str, Any]) -> tuple[Any, Any]:
        if BOXES not in batch:
            if keys.LABELS in batch:
                return batch[F.image], batch[keys.LABELS]
            if keys.LABEL not in batch:
                raise ConfigError(
                    f'form: {self.form} needs boxes, or a feature named "{keys.LABEL}" or '
                    f'"{keys.LABELS}".'
                )
            if _SECOND_LABEL in batch:
                raise ConfigError(
                    f"form: {self.form} has no place for {_SECOND_LABEL}. For soft labels, set the "
                    "output's one_hot_classes. For both labels, use form: DICT."
                )
            return batch[F.image], batch[keys.LABEL]
        targets = {name: batch[key] for name, key in _TARGETS.items() if key in batch}
        if self.form == "TORCHVISION":
            targets |= {key: batch[key] for key in (_COUNT, *PLACE_KEYS) if key in batch}
        return batch[F.image], targets

    def as_lists(self, arranged: Any, convert: Callable[[Any, str], Any]) -> tuple[Any, Any]:
        """Views of each example, without the batch's padding.

        A target also has the PLACE_KEYS, for the way back. PyTorch's loops expect only tensors
        there, so its source_id is uint8.
        """
        images, targets = arranged
        if not (self.gives_lists and isinstance(targets, dict)):
            return arranged
        counts, shapes = _as_list(targets.pop(_COUNT)), _as_list(targets[F.true_image_shape])
        listed: tuple[list[Any], list[Any]] = ([], [])
        for i, (count, (height, width, _)) in enumerate(zip(counts, shapes, strict=True)):
            own = {name: targets[name][i, :count] for name in _TARGETS if name in targets}
            own |= {key: targets[key][i] for key in PLACE_KEYS if key in targets}
            if F.source_id in own:
                name = np.asarray(own[F.source_id]).item()
                own[F.source_id] = convert(np.array(bytearray(name), np.uint8), F.source_id)
            if "masks" in own:
                own["masks"] = own["masks"][:, :height, :width]
            image = (
                images[i, :, :height, :width] if self.channels_first else images[i, :height, :width]
            )
            listed[0].append(image)
            listed[1].append(own)
        return listed


def _drop(batch: ImageBatch, chosen: np.ndarray, kind: WarningKind) -> None:
    """Drops and reports the objects for which bool [B, N] chosen is true."""
    ids = batch.rows.get(_CLASSES, np.zeros(chosen.shape, int))
    batch.issues.diagnose(
        np.count_nonzero(chosen, axis=1) > 0,
        lambda i: [Finding(kind, int(chosen[i].sum()), ids[i, chosen[i]].tolist())],
    )
    batch.kept &= ~chosen


def _as_list(values: Any) -> list[Any]:
    return (values if hasattr(values, "tolist") else values.numpy()).tolist()
