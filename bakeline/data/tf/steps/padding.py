"""Cuts or pads an example's keys to fixed sizes, each according to its kind."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import true_shape
from bakeline.data.steps.padding import PadToSizes, Side, boxes_cut, cut, pixels_cut
from bakeline.data.tf import data_warnings, specs
from bakeline.data.tf.example import Example
from bakeline.errors import ConfigError


def pad(to: PadToSizes, example: Example) -> Example:
    padded = dict(example)
    for key in keys.of_kind(example, *Kind):
        if keys.KINDS[key] is Kind.LABEL_MAP:
            padded[key] = _fit_labels(example[key], (to.height, to.width))
        elif sizes := _sizes(to, key, example[key]):
            padded[key] = fit(example[key], sizes)
    if to.boxes is not None and F.num_groundtruth_boxes in example:
        padded[F.num_groundtruth_boxes] = tf.minimum(example[F.num_groundtruth_boxes], to.boxes)
    return _report_cuts(to, example, padded)


def _sizes(to: PadToSizes, key: str, value: tf.Tensor) -> Sequence[Side]:
    kind = keys.KINDS[key]
    if value.dtype == tf.string and kind is Kind.IMAGE:  # a sequence's encoded frames
        return ()
    if kind in (Kind.IMAGE, Kind.DETACHED_IMAGE, Kind.LAYER, Kind.CLASS_MASKS):
        return to.height, to.width
    if kind is Kind.MASKS:
        return to.boxes, to.height, to.width
    if kind in (Kind.SURFACE_POINTS, Kind.PER_SURFACE_POINT):
        return to.boxes, to.surface_points
    if kind is Kind.IMAGE_CLASSES:
        return (to.image_classes,)
    if kind is Kind.BOX_CLASSES and value.shape.rank == 2:
        return to.boxes, to.classes
    if key == F.groundtruth_classes and (value.shape.rank or 1) > 2:
        raise ConfigError(f"{key} must be [N] or [N, classes], but it is {value.shape}.")
    if key == F.multiclass_scores and value.shape.rank == 1:
        return ()  # flat, so it has no rows to count
    return (to.boxes,)


def _report_cuts(to: PadToSizes, example: Example, padded: Example) -> Example:
    # The reports hang on a small tensor that every consumer keeps.
    carrier = F.groundtruth_boxes
    if carrier not in example:
        return padded
    limits = [
        (
            F.groundtruth_boxes,
            0,
            to.boxes,
            boxes_cut(to.boxes, is_default="boxes" in to.defaults),
        ),
        (
            F.groundtruth_classes,
            1,
            to.classes,
            cut(to.classes, "class column(s)", "num_classes"),
        ),
        (F.groundtruth_dp_part_ids, 1, to.surface_points, to.points_cut()),
        (F.image, 0, to.height, pixels_cut(to.height, "row(s)")),
        (F.image, 1, to.width, pixels_cut(to.width, "column(s)")),
    ]
    for key, axis, limit, kind in limits:
        if limit is None or key not in example or (example[key].shape.rank or 0) < 2:
            continue
        if (known := example[key].shape[axis]) is None or known > limit:
            excess = tf.shape(example[key])[axis] - limit
            padded[carrier] = data_warnings.report(kind, excess, padded[carrier])
    return padded


def fit(value: tf.Tensor, sizes: Sequence[Side]) -> tf.Tensor:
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


def _fit_labels(labels: tf.Tensor, sizes: Sequence[Side]) -> tf.Tensor:
    inside = fit(tf.ones_like(labels, tf.bool), sizes)
    return tf.where(inside, fit(labels, sizes), tf.cast(keys.IGNORE_LABEL, labels.dtype))


def _pad_to(value: tf.Tensor, shape: Sequence[int | tf.Tensor]) -> tf.Tensor:
    after = shape - tf.shape(value)
    return _pad(value, tf.stack([tf.zeros_like(after), after], axis=1))


def _pad(value: tf.Tensor, paddings: Any) -> tf.Tensor:
    if value.dtype == tf.string:
        return tf.pad(value, paddings, constant_values="")
    return tf.pad(value, paddings)


def after_transform(
    transform: Callable[[Example], Any] | None, to: PadToSizes, *, adds_true_shape: bool
) -> Callable[[Example], Any]:
    """Pads each dict that a user's function returns, alone or in tuples."""

    @tf.autograph.experimental.do_not_convert
    def padded(element: Any) -> Any:
        if not isinstance(element, Mapping):
            return tuple(map(padded, element)) if type(element) is tuple else element
        if adds_true_shape and true_shape.is_needed(
            specs.of_tensors(element), (to.height, to.width)
        ):
            element = {**element, F.true_image_shape: tf.shape(element[F.image])}
        return element if to == PadToSizes() else pad(to, dict(element))

    def transform_and_pad(example: Example) -> Any:
        return padded(transform(example) if transform else example)

    return transform_and_pad
