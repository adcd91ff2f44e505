"""Stacks examples into batches, padding those whose shapes differ.

One thread is too slow to copy all examples into batches. So endless batches of 8 or more are
stacked where they are decoded, if no stage lies between.
"""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from bakeline import parallel
from bakeline.data.core import keys
from bakeline.data.core.drops import REMAINDER
from bakeline.data.core.plan import Batching
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.tf import data_warnings

_FINISHING_BYTES = 3 << 30  # TensorFlow cannot save 4 GiB for one stage of a dataset
_GUESSED_SIDE = 1024  # of an axis of unknown size


def batch(
    dataset: tf.data.Dataset,
    batching: Batching,
    warning_log: WarningLog,
    *,
    endless: bool,
    at_once: int | None = None,
) -> tf.data.Dataset:
    """Pads each axis of unknown size, at its end, to the batch's largest.

    The padding is 0, False or "", and in label maps the ignore label. With at_once, that many
    batches are stacked in parallel.
    """
    specs = tf.nest.flatten(dataset.element_spec)
    dense = all(isinstance(spec, tf.TensorSpec) for spec in specs)
    ranked = dense and all(spec.shape.rank is not None for spec in specs)
    if dense and batching.size == 1 and batching.drop_remainder:
        return _as_batches_of_one(dataset)
    padded = ranked and not all(spec.shape.is_fully_defined() for spec in specs)
    stack = functools.partial(dataset.batch, num_parallel_calls=at_once)
    if padded:
        fills = _fills(dataset.element_spec, batching.ignore_label)
        pad = dataset.padded_batch
        if at_once:
            pad = functools.partial(_pad_in_parallel, dataset, at_once)
        stack = functools.partial(pad, padding_values=fills)
    if endless or not batching.drop_remainder or batching.size == 1:
        return stack(batching.size, drop_remainder=batching.drop_remainder)

    @tf.autograph.experimental.do_not_convert
    def is_full(*batch: Any) -> tf.Tensor:
        first = tf.nest.flatten(batch)[0]
        size = first.nrows(tf.int32) if isinstance(first, tf.RaggedTensor) else tf.shape(first)[0]
        with data_warnings.scope(warning_log):
            return data_warnings.report(
                REMAINDER, size % batching.size, tf.equal(size, batching.size)
            )

    full = stack(batching.size).filter(is_full)
    static = stack(batching.size, drop_remainder=True).element_spec

    @tf.autograph.experimental.do_not_convert
    def with_static_size(*batch: Any) -> Any:
        parts = zip(tf.nest.flatten(batch), tf.nest.flatten(static), strict=True)
        shaped = [tf.ensure_shape(t, s.shape) if isinstance(t, tf.Tensor) else t for t, s in parts]
        return tf.nest.pack_sequence_as(static, shaped)

    return full.map(with_static_size)


def _as_batches_of_one(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Dataset.batch(1), without its copy."""

    @tf.autograph.experimental.do_not_convert
    def expand(*element: Any) -> Any:
        tensors = [tf.expand_dims(tensor, 0) for tensor in tf.nest.flatten(element)]
        return tf.nest.pack_sequence_as(dataset.element_spec, tensors)

    return dataset.map(expand)


def _pad_in_parallel(
    dataset: tf.data.Dataset,
    at_once: int,
    size: int,
    *,
    padding_values: Any,
    drop_remainder: bool = False,
) -> tf.data.Dataset:
    """Dataset.padded_batch, which has no parallel form, and fills even what needs no padding."""

    def stack(column: tf.data.Dataset, fill: Any) -> tf.Tensor:
        if column.element_spec.shape.is_fully_defined():
            return column.batch(size, drop_remainder).get_single_element()
        return column.padded_batch(size, None, fill, drop_remainder).get_single_element()

    @tf.autograph.experimental.do_not_convert
    def stack_all(*window: Any) -> Any:
        columns = map(stack, tf.nest.flatten(window), tf.nest.flatten(padding_values))
        return tf.nest.pack_sequence_as(dataset.element_spec, list(columns))

    windows = dataset.window(size, drop_remainder=drop_remainder)
    return windows.map(stack_all, num_parallel_calls=at_once)


def map_batches(
    batches: tf.data.Dataset, function: Callable[..., Any], parallelism: int
) -> tf.data.Dataset:
    """Maps the batches, as many at once as a checkpoint has room for the results of."""
    size = sum(
        spec.dtype.size * math.prod(_GUESSED_SIDE if n is None else n for n in spec.shape or ())
        for spec in tf.nest.flatten(batches.map(function).element_spec)
    )
    at_once = min(parallelism, parallel.cores(), _FINISHING_BYTES // (size + 1))
    return batches.map(function, num_parallel_calls=max(at_once, 1))


def _fills(spec: Any, ignore_label: int) -> Any:
    """A padding value for each tensor of an element. None is TensorFlow's default."""
    if isinstance(spec, Mapping):
        labels = keys.of_kind(spec, keys.Kind.LABEL_MAP)
        parts = [
            tf.constant(ignore_label, part.dtype) if key in labels else _fills(part, ignore_label)
            for key, part in sorted(spec.items())
        ]
    elif isinstance(spec, tuple):
        parts = [_fills(part, ignore_label) for part in spec]
    else:
        return None
    return tf.nest.pack_sequence_as(spec, tf.nest.flatten(parts))
