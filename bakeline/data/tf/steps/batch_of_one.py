"""Runs an image step that has no graph form on one example of tensors, in a callback."""

from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core.column import Column
from bakeline.data.core.records import Origin
from bakeline.data.order.draws import BatchDraws
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.image_step import ImageStep
from bakeline.data.tf import callbacks, data_warnings, specs
from bakeline.data.tf.example import Context, Example
from bakeline.errors import DataError
from bakeline.kernels.runtime import streams


def apply(step: ImageStep, example: Example, context: Context) -> Example:
    tensors = {k: v for k, v in example.items() if tf.is_tensor(v) and v.dtype != tf.string}
    before = specs.of_tensors(tensors)
    after = step.specs(before)
    log, origin, results = (
        data_warnings.current_log(),
        data_warnings.current_origin(),
        specs.to_tf(after),
    )

    def made(seed: Any, place: Any, *values: Any) -> list[np.ndarray]:
        columns = {key: Column([np.asarray(v)]) for key, v in zip(before, values, strict=True)}
        batch = batch_pixels.batch_of(columns, before, np.zeros(1, int), log.on_bad_annotation)
        with np.errstate(all="ignore"):
            step.apply(batch, BatchDraws(seed.numpy()[None], 0))
        batch_pixels.drop_emptied(batch, streams.Cpu())
        columns = batch.finish()
        columns |= batch_pixels.rendered(batch, columns, after, streams.Cpu())
        for message in batch.issues.errors.values():
            raise DataError(message)
        record = Origin(*place.numpy().tolist()) if len(place) else None
        log.report_all((finding for _, finding in batch.issues.findings), record)
        return [columns[key].rows[0] for key in after]

    def run(*inputs: Any) -> list[Any]:
        try:
            return ["", *made(*inputs)]
        except DataError as error:
            return [str(error), *(tf.zeros([0], spec.dtype) for spec in results.values())]

    inputs = [context.seed(), tf.zeros([0], tf.int64) if origin is None else origin]
    dtypes = [tf.string, *(spec.dtype for spec in results.values())]
    error, *values = callbacks.eager_call(run, [*inputs, *map(tensors.get, before)], dtypes)
    with tf.control_dependencies([tf.debugging.Assert(tf.equal(error, ""), [error])]):
        pairs = zip(results.items(), values, strict=True)
        shaped = {key: tf.ensure_shape(value, spec.shape) for (key, spec), value in pairs}
    return {key: value for key, value in example.items() if key not in before} | shaped
