"""The pixels of an ImageBatch: which examples it can hold, their sources, and their rendering."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import Specs
from bakeline.data.core.keys import LABELS, Kind
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.image_batch import BOXES, MASKS, ImageBatch, Remarks
from bakeline.data.tf.steps import geometry
from bakeline.kernels.images import render
from bakeline.kernels.runtime.streams import StreamContext

MAPS = (LABELS, keys.MASK, keys.COVERAGE)  # uint8 [H, W, 1], and never interpolated
PIXEL_KEYS = (F.image, MASKS, *MAPS)

Pixels = dict[str, list[Any]]  # by key, an array for each example, or None if it failed

_NO_IMAGE = np.zeros((1, 1, 3), np.uint8)  # stands in for one of an unusual example


def accepts(specs: Specs, *, decodes: bool) -> bool:
    """Whether the batch forms can take such examples. decodes allows encoded pixels."""

    def holds(key: str, shape: list[int | None], *dtypes: tf.DType) -> bool:
        spec = specs[key]
        if spec.dtype == tf.string:
            return decodes and spec.shape.rank == (key == MASKS)
        fits = spec.shape.rank == len(shape) and shape[-1] in (None, spec.shape[-1])
        return fits and spec.dtype in dtypes

    forms = {
        F.image: ([None, None, 3], tf.uint8, tf.float32),
        MASKS: ([None, None, None], tf.uint8, tf.float32),
        **dict.fromkeys(MAPS, ([None, None, 1], tf.uint8)),
        BOXES: ([None, 4], tf.float32),
        F.groundtruth_keypoints: ([None, None, 2], tf.float32),
    }
    moved = keys.of_kind(specs, *geometry.GRIDS, *keys.COORDINATE_KINDS)
    per_box = keys.of_kind(specs, *keys.PER_BOX_KINDS)
    others = (specs[key].shape for key in per_box if key != MASKS)
    return (
        F.image in specs
        and F.multiclass_scores not in specs
        and all(key in forms and holds(key, *forms[key]) for key in moved)  # type: ignore[arg-type]
        and (BOXES in specs or not per_box)
        and all(shape.rank and shape[1:].is_fully_defined() for shape in others)
        and all(specs[key].shape.rank == 1 for key in keys.of_kind(specs, Kind.IMAGE_CLASSES))
    )


def checked(pixels: Pixels, remarks: Remarks) -> np.ndarray:
    """Returns the images' sizes. What is missing, or of another size, is marked and replaced."""
    images = pixels[F.image]
    for i, image in enumerate(images):
        if image is None or not image.size:
            remarks.unusual[i], images[i] = True, _NO_IMAGE
    sizes = [image.shape[:2] for image in images]
    for key, axis in {MASKS: 1, **dict.fromkeys(MAPS, 0)}.items():
        for i, array in enumerate(pixels.get(key, ())):
            if array is None or array.shape[axis : axis + 2] != sizes[i]:
                remarks.unusual[i] |= array is None or array.shape != (0, 0, 0)
                pixels[key][i] = np.zeros((0, *sizes[i]) if axis else (*sizes[i], 1), np.uint8)
    return np.array(sizes)


def batch_of(
    columns: Mapping[str, Column], files: np.ndarray, policy: OnBadAnnotation
) -> ImageBatch:
    """Of decoded examples, all but whose pixels are on the host."""
    others, remarks = dict(columns), Remarks(len(files))
    pixels = {key: list(others.pop(key).rows) for key in PIXEL_KEYS if key in others}
    return ImageBatch(others, pixels, checked(pixels, remarks), files, remarks, policy)


def dtype_of(spec: tf.TensorSpec) -> np.dtype:
    return np.dtype(spec.dtype.as_numpy_dtype)


def fill_of(batch: ImageBatch, key: str) -> int:
    return batch.label_fill if key == LABELS else 0


def masks(
    batch: ImageBatch, chosen: Column, dtype: np.dtype, stream: StreamContext
) -> render.Rendered:
    """chosen holds their numbers."""
    shapes = np.column_stack([chosen.lengths, batch.sizes])
    return render.planes(batch.pixels[MASKS], chosen.stack, shapes, batch.ops, dtype, stream)


def drop_emptied(batch: ImageBatch, stream: StreamContext) -> None:
    """Drops the objects of whose masks the last step has left nothing."""
    cut, batch.cut = batch.cut, None
    if cut is None or not (cut := cut & batch.kept & batch.has_rows[MASKS][:, None]).any():
        return
    places = np.argsort(~cut, axis=1, kind="stable")
    numbers = np.take_along_axis(batch.rows[MASKS], places, axis=1)
    chosen = Column(None, numbers, lengths=cut.sum(axis=1))
    left = masks(batch, chosen, np.dtype(np.uint8), stream).each()
    owners = np.flatnonzero(chosen.lengths).tolist()
    shown = stream.download([left[i].any(axis=(1, 2)) for i in owners])
    for i, shows in zip(owners, shown, strict=True):
        for n in np.flatnonzero(~shows).tolist():  # One that was stored blank stays.
            batch.kept[i, places[i, n]] = not batch.pixels[MASKS][i][numbers[i, n]].any()


def rendered(
    batch: ImageBatch, columns: Mapping[str, Column], specs: Specs, stream: StreamContext
) -> dict[str, Column]:
    """Those of specs that hold pixels. columns are the finished batch's."""
    images, is_first = batch.pixels[F.image], batch.channels_first
    results = {
        key: Column(
            *render.images(images, ops, dtype_of(specs[key]), stream, channels_first=is_first)
        )
        for key, ops in {F.image: batch.ops, **batch.copies}.items()
    }
    for key in batch.pixels.keys() & specs.keys() - {F.image}:
        if key == MASKS:
            results[key] = Column(*masks(batch, columns[key], dtype_of(specs[key]), stream))
            continue
        sources = [None if each is None else each[None, :, :, 0] for each in batch.pixels[key]]
        first, shapes = np.zeros((len(batch), 1), int), np.insert(batch.sizes, 0, 1, axis=1)
        rows, stack = render.planes(
            sources, first, shapes, batch.ops, np.dtype(np.uint8), stream, fill_of(batch, key)
        )
        part = (0, ..., None)[: specs[key].shape.rank]
        results[key] = Column(
            rows and [row[part] for row in rows], None if rows else stack[(slice(None), *part)]
        )
    return results
