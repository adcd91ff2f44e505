"""Cuts or pads an example's keys to fixed sizes, each according to its kind."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.warning_log import ALWAYS, BAD_EXAMPLE, WarningKind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Example
from bakeline.errors import ConfigError

Size = int | None  # None leaves an axis as it is


@dataclass(frozen=True)
class PadToSizes:
    """Pads at the end of each axis with 0, False or "". What it has to cut, it reports."""

    boxes: Size = None
    classes: Size = None  # of box classes that are [N, C]
    image_classes: Size = None
    height: Size = None
    width: Size = None
    surface_points: Size = None
    defaults: tuple[str, ...] = ()  # the limits that the user did not set, which must cut nothing

    def __call__(self, example: Example) -> Example:
        padded = dict(example)
        for key in keys.of_kind(example, *Kind):
            if keys.KINDS[key] is Kind.LABEL_MAP:
                padded[key] = _fit_labels(example[key], (self.height, self.width))
            elif sizes := self._sizes(key, example[key]):
                padded[key] = fit(example[key], sizes)
        if self.boxes is not None and F.num_groundtruth_boxes in example:
            padded[F.num_groundtruth_boxes] = tf.minimum(
                example[F.num_groundtruth_boxes], self.boxes
            )
        return self._report_cuts(example, padded)

    def _sizes(self, key: str, value: tf.Tensor) -> Sequence[Size]:
        kind = keys.KINDS[key]
        if value.dtype == tf.string and kind is Kind.IMAGE:  # a sequence's encoded frames
            return ()
        if kind in (Kind.IMAGE, Kind.DETACHED_IMAGE, Kind.LAYER, Kind.CLASS_MASKS):
            return self.height, self.width
        if kind is Kind.MASKS:
            return self.boxes, self.height, self.width
        if kind in (Kind.SURFACE_POINTS, Kind.PER_SURFACE_POINT):
            return self.boxes, self.surface_points
        if kind is Kind.IMAGE_CLASSES:
            return (self.image_classes,)
        if kind is Kind.BOX_CLASSES and value.shape.rank == 2:
            return self.boxes, self.classes
        if key == F.groundtruth_classes and (value.shape.rank or 1) > 2:
            raise ConfigError(f"{key} must be [N] or [N, classes], but it is {value.shape}.")
        if key == F.multiclass_scores and value.shape.rank == 1:
            return ()  # flat, so it has no rows to count
        return (self.boxes,)

    def _report_cuts(self, example: Example, padded: Example) -> Example:
        # The reports hang on a small tensor that every consumer keeps.
        carrier = F.groundtruth_boxes
        if carrier not in example:
            return padded
        limits = [
            (
                F.groundtruth_boxes,
                0,
                self.boxes,
                boxes_cut(self.boxes, is_default="boxes" in self.defaults),
            ),
            (
                F.groundtruth_classes,
                1,
                self.classes,
                cut(self.classes, "class column(s)", "num_classes"),
            ),
            (F.groundtruth_dp_part_ids, 1, self.surface_points, self._points_cut()),
            (F.image, 0, self.height, _pixels_cut(self.height, "row(s)")),
            (F.image, 1, self.width, _pixels_cut(self.width, "column(s)")),
        ]
        for key, axis, limit, kind in limits:
            if limit is None or key not in example or (example[key].shape.rank or 0) < 2:
                continue
            if (known := example[key].shape[axis]) is None or known > limit:
                excess = tf.shape(example[key])[axis] - limit
                padded[carrier] = data_warnings.report(kind, excess, padded[carrier])
        return padded

    def _points_cut(self) -> WarningKind:
        kind = cut(self.surface_points, "DensePose point(s)", "max_dp_points")
        if "surface_points" not in self.defaults:
            return kind
        cure = (
            "Pass a larger max_dp_points to pad_input_data_to_static_shapes, in your own transform."
        )
        return dataclasses.replace(kind, cure=cure, refused_by=ALWAYS)


def boxes_cut(limit: Size, *, is_default: bool = False) -> WarningKind:
    if not is_default:
        return cut(limit, "box(es)", "max_number_of_boxes or max_num_boxes")
    kind = cut(limit, "box(es)", "max_number_of_boxes", is_default=True)
    return dataclasses.replace(kind, cure=f"{kind.cure} `bakeline check` gives the value needed.")


def cut(limit: Size, items: str, setting: str, *, is_default: bool = False) -> WarningKind:
    if is_default:
        return WarningKind(
            f"{items} past the default limit of {limit}", f"Set {setting}.", refused_by=ALWAYS
        )
    return WarningKind(f"{items} cut at the limit of {limit}", f"Raise {setting}.")


def _pixels_cut(limit: Size, items: str) -> WarningKind:
    """The boxes stay fractions of the whole image, so they would miss their objects."""
    kind = cut(limit, f"{items} of pixels", "the spatial shape, or resize the images")
    return dataclasses.replace(kind, refused_by=BAD_EXAMPLE)


def fit(value: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """Cuts or pads the leading axes to sizes, which become static."""
    value = tf.convert_to_tensor(value)
    if value.shape.rank is None:  # after a user's py_function
        value = value[tuple(slice(size) for size in sizes)]
        rest = tf.shape(value)[len(sizes) :]
        wanted = [tf.shape(value)[i] if size is None else size for i, size in enumerate(sizes)]
        return _pad_to(value, tf.concat([wanted, rest], axis=0))
    static = value.shape.as_list()
    target = [*sizes, *[None] * (len(static) - len(sizes))][: len(static)]
    if all(size in (None, known) for size, known in zip(target, static, strict=True)):
        return value
    if len(static) <= 2 and target[1:] in ([], [None], static[1:]):
        # For a small table, padding too much and then cutting takes two ops in place of six.
        paddings = [[0, target[0]], [0, 0]][: len(static)]
        value = tf.slice(_pad(value, paddings), [0] * len(static), [target[0], -1][: len(static)])
        value.set_shape([target[0], *static[1:]])
        return value
    value = value[tuple(slice(size) for size in target)]
    shape = tf.shape(value)
    value = _pad_to(value, [shape[i] if size is None else size for i, size in enumerate(target)])
    value.set_shape(
        [known if size is None else size for size, known in zip(target, static, strict=True)]
    )
    return value


def _fit_labels(labels: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    inside = fit(tf.ones_like(labels, tf.bool), sizes)
    return tf.where(inside, fit(labels, sizes), tf.cast(keys.IGNORE_LABEL, labels.dtype))


def _pad_to(value: tf.Tensor, shape: Sequence[int | tf.Tensor]) -> tf.Tensor:
    after = shape - tf.shape(value)
    return _pad(value, tf.stack([tf.zeros_like(after), after], axis=1))


def _pad(value: tf.Tensor, paddings: Any) -> tf.Tensor:
    if value.dtype == tf.string:
        return tf.pad(value, paddings, constant_values="")
    return tf.pad(value, paddings)


def spatial_sizes(shape: Sequence[int | None] | None) -> tuple[Size, Size]:
    """Reads a spatial_image_shape, in which -1 is a size that varies."""
    if shape is None:
        return None, None
    if len(shape) != 2:
        raise ConfigError(f"spatial_image_shape is {list(shape)}; give [height, width].")
    height, width = (None if size is None or size < 0 else int(size) for size in shape)
    return height, width
