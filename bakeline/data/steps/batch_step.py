"""Image steps that are written once, for whole batches."""

import abc
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.kernel_step import Specs
from bakeline.data.core.records import Origin
from bakeline.data.order.draws import BatchDraws
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.image_batch import MASKS, ImageBatch
from bakeline.data.tf import callbacks, data_warnings
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps import geometry
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import streams

Size = tuple[int | None, int | None]

_UNEVEN = (
    "its image is empty, or its lists of classes, masks and so on do not have one entry for each "
    "box. `bakeline check` tells which."
)


class _OnBatches(abc.ABC):
    """Its graph form, which gives the specs and takes odd records, runs a batch of one."""

    copies: ClassVar[int] = 1  # of the example, in that batch

    def specs(self, specs: Specs) -> Specs:
        """Those of its results. Raises ConfigError if it cannot take such examples."""
        return with_image(specs, dtype=tf.float32)

    @abc.abstractmethod
    def _alone(self, batch: ImageBatch, draws: BatchDraws, specs: Specs) -> dict[str, Column]: ...

    def __call__(self, example: Example, context: Context) -> Example:
        example = geometry.align(example, geometry.image_size(example))
        tensors = {k: v for k, v in example.items() if tf.is_tensor(v) and v.dtype != tf.string}
        before = {key: tf.TensorSpec.from_tensor(value) for key, value in tensors.items()}
        if not batch_pixels.accepts(before, decodes=False):
            found = (f"{k} {s.dtype.name} {s.shape}" for k, s in before.items() if k in keys.KINDS)
            raise ConfigError(
                "Detector steps and the output block need an RGB image of uint8 or float32, with "
                "at most boxes, masks, keypoints and a uint8 label map: no further channels, "
                f"DensePose points or multiclass scores. The example has: {', '.join(found)}."
            )
        after, log, origin = (
            self.specs(before),
            data_warnings.current_log(),
            data_warnings.current_origin(),
        )

        def run(seed: Any, place: Any, *values: Any) -> list[Any]:
            record = Origin(*place.numpy().tolist()) if len(place) else None
            rows = {
                key: [np.asarray(v)] * self.copies for key, v in zip(before, values, strict=True)
            }
            batch = batch_pixels.batch_of(
                {k: Column(v) for k, v in rows.items()},
                np.zeros(self.copies, int),
                log.on_bad_annotation,
            )
            try:
                if batch.remarks.unusual.any():
                    raise DataError(_UNEVEN)
                with np.errstate(all="ignore"):
                    columns = self._alone(batch, BatchDraws(seed.numpy()[None], 0), after)
                if batch.remarks.unusual.any():
                    raise DataError(_UNEVEN)
                log.report_all((finding for _, finding in batch.remarks.findings), record)
            except DataError as error:
                return [str(error), *(tf.zeros([0], spec.dtype) for spec in after.values())]
            return ["", *(columns[key].rows[0] for key in after)]

        inputs = [context.seed(), tf.zeros([0], tf.int64) if origin is None else origin]
        dtypes = [tf.string, *(spec.dtype for spec in after.values())]
        error, *results = callbacks.eager_call(run, [*inputs, *tensors.values()], dtypes)
        with tf.control_dependencies([tf.debugging.Assert(tf.equal(error, ""), [error])]):
            pairs = zip(after.items(), results, strict=True)
            made = {key: tf.ensure_shape(value, spec.shape) for (key, spec), value in pairs}
        return {key: value for key, value in example.items() if key not in before} | made


class BatchStep(_OnBatches):
    """Changes each example by itself."""

    @abc.abstractmethod
    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None: ...

    def _alone(self, batch: ImageBatch, draws: BatchDraws, specs: Specs) -> dict[str, Column]:
        self.on_batch(batch, draws)
        batch_pixels.drop_emptied(batch, streams.Cpu())
        columns = batch.finish()
        return columns | batch_pixels.rendered(batch, columns, specs, streams.Cpu())


class MixingStep(_OnBatches):
    """Makes one example of `copies`: itself and others. Its graph form has no others to take."""

    probability: float

    @abc.abstractmethod
    def mix(
        self,
        parts: ImageBatch,
        chosen: np.ndarray,
        draws: BatchDraws,
        specs: Specs,
        stream: streams.StreamContext,
    ) -> dict[str, Column]:
        """parts has each example and then its others, which count only where bool [B] chosen."""

    def _alone(self, batch: ImageBatch, draws: BatchDraws, specs: Specs) -> dict[str, Column]:
        return self.mix(batch, draws.random() < self.probability, draws, specs, streams.Cpu())


class Regular(BatchStep):
    """Comes before a MixingStep, so that an odd record is mended, or named, as itself."""

    def specs(self, specs: Specs) -> Specs:
        return specs

    def on_batch(self, batch: ImageBatch, draws: BatchDraws) -> None:
        for key in batch.rows.keys() & {MASKS, F.groundtruth_classes}:
            batch.remarks.unusual |= ~batch.has_rows[key]


def with_image(specs: Specs, size: Size | None = None, dtype: tf.DType | None = None) -> Specs:
    """The specs after a step that may drop boxes, and gives the image this size or dtype."""
    result = dict(specs)
    for key in keys.of_kind(specs, *keys.PER_BOX_KINDS, *geometry.GRIDS):
        shape, kind = specs[key].shape.as_list(), keys.KINDS[key]
        if size and (grid := geometry.GRIDS.get(kind)):
            shape[grid.axis : grid.axis + 2] = size
        if kind in keys.PER_BOX_KINDS:
            shape[0] = None
        result[key] = tf.TensorSpec(shape, dtype if dtype and key == F.image else specs[key].dtype)
    return result
