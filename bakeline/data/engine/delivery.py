"""Stacks one batch's examples where the consumer wants them, and applies the plan's batch_fn."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from bakeline.data.core import keys, nests
from bakeline.data.core.column import Column
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Plan
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.engine.kernel_steps import BatchWorkspace
from bakeline.data.layouts import segmentation
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection import outputs
from bakeline.data.steps.image_batch import MASKS
from bakeline.data.steps.output import Output
from bakeline.data.tf import fallback
from bakeline.kernels.images import render
from bakeline.kernels.runtime import pinned
from bakeline.kernels.runtime.arrays import Array
from bakeline.kernels.runtime.devices import import_cupy
from bakeline.kernels.runtime.streams import StreamContext

Arrays = dict[str, Array]
_Leaf = tuple[Arrays, str]
Stays = Callable[[np.dtype], bool] | None

_WORTH_A_COPY = 1 << 18  # bytes; smaller arrays go to the GPU together


class Delivery:
    """bfloat16 is delivered as its bits, in uint16.

    Attributes:
        structure: the specs of a delivered element.
        runs_graph: whether the batch_fn has no batch form.
    """

    def __init__(self, plan: Plan, structure: Any, log: WarningLog, stays: Stays) -> None:
        """structure is an example's. stays tells the dtypes that are delivered on the device."""
        batching, batch_fn, specs = plan.batching, plan.batch_fn, nests.flatten(structure)
        self._is_batched, self._stays, self.structure = bool(batching), stays, structure
        if batching:
            is_full = batching.drop_remainder or plan.order.epochs is None
            size = tf.TensorShape([batching.size if is_full else None])
            self.structure = tf.nest.map_structure(
                lambda spec: tf.TensorSpec(size.concatenate(spec.shape), spec.dtype), structure
            )
        label = batching.ignore_label if batching else 0
        self._fills = {
            key: label if keys.KINDS.get(key.rpartition("/")[2]) is Kind.LABEL_MAP else 0
            for key in specs
        }
        if batching and F.groundtruth_classes in specs:
            self._fills[F.groundtruth_classes] = batching.padding_class
        self._sources = {key: key for key in specs}  # of each delivered key
        self._outputs: outputs.Outputs | None = None
        self._graph = None
        if not batch_fn:
            return
        traced = fallback.GraphFunction(
            lambda batch, _: batch_fn(batch), self.structure, log, has_origin=False
        )
        self.structure, owner = traced.structure, getattr(batch_fn, "__self__", None)
        if batch_fn is segmentation.with_input_image_names or isinstance(owner, Output):
            self._sources = nests.flatten(batch_fn(self._sources))
            self._fills = {key: self._fills[key] for key in self._sources.values()}
        elif isinstance(owner, outputs.Outputs) and _has_batch_form(specs):
            self._outputs = owner
            self._sources = {key: key.partition("/")[2] for key in traced.specs}
            self._fills = dict.fromkeys(self._sources.values(), 0)
        else:
            self._graph = traced

    @functools.cached_property
    def _staying(self) -> set[str]:
        """The keys that are stacked on the device."""
        stays, specs = None if self._graph else self._stays, nests.flatten(self.structure)
        dtypes = {key: stored_dtype(spec.dtype.as_numpy_dtype) for key, spec in specs.items()}
        return {self._sources[key] for key, dtype in dtypes.items() if stays and stays(dtype)}

    @property
    def only_uploads(self) -> bool:
        """Whether pixels that are on the device are delivered as they are."""
        return F.image in self._staying and not (MASKS in self._fills and self._mask_form)

    @property
    def _mask_form(self) -> outputs.Outputs | None:
        """Those outputs whose masks are padded floats."""
        return self._outputs if self._outputs and self._outputs.mask_dtype else None

    @property
    def runs_graph(self) -> bool:
        return self._graph is not None

    def prepare(self, columns: dict[str, Column]) -> None:
        """The part that any number of examples can share."""
        if self._outputs:
            buckets = fallback.hash_buckets(columns[F.source_id].padded(), outputs.HASH_BINS)
            columns[outputs.HASH_KEY] = Column(None, buckets.astype(np.int32))
            if difficult := columns.get(F.groundtruth_difficult):
                columns[F.groundtruth_difficult] = Column(None, difficult.padded().astype(np.int32))

    def stack(self, works: Sequence[BatchWorkspace], stream: StreamContext) -> list[Arrays]:
        """Returns each batch's complete arrays. `finish` must follow."""
        stream.defer(True)
        batches, small, back = list[Arrays](), list[_Leaf](), list[_Leaf]()
        for work in works:
            batches.append(arrays := {})
            if self._outputs and self._outputs.frame:
                _move_to_batch_frame(self._outputs.frame, work.columns)
            for key, fill in self._fills.items():
                column = work.columns[key]
                if fill and column.is_ragged:
                    work.columns[key] = column = Column(None, work.on_host(key, fill))
                goes = key in self._staying
                if not column.is_on_host:
                    arrays[key] = (
                        stream.aligned(work.on_device(key)) if goes else work.on_device(key)
                    )
                    back += () if goes else [(arrays, key)]
                elif not goes:
                    arrays[key] = stream.aligned(_stored(np.asarray(column.padded(), order="C")))
                elif column.dtype.kind == "V" or _bytes_of(column) < _WORTH_A_COPY:
                    arrays[key] = _stored(column.padded())
                    small.append((arrays, key))
                else:
                    arrays[key] = stream.aligned(work.on_device(key))
        if small:
            _replace(small, stream.upload_all)
        form = self._mask_form
        masks = [(arrays, MASKS) for arrays in batches if form and MASKS in arrays]
        if masks and MASKS in self._staying:
            stream.defer(False)
            _replace(masks, lambda stacks: [_filled(stack, form) for stack in stacks])
        _replace(back, stream.download)
        if MASKS not in self._staying:
            _replace(masks, lambda stacks: [_filled(stack, form) for stack in stacks])
        return batches

    def finish(self, arrays: Arrays, run: Callable[[Any], Arrays]) -> Arrays:
        """run is the device's."""
        if not self._is_batched:
            arrays = {key: stack[0, ...] for key, stack in arrays.items()}
        if not self._graph:
            return {key: arrays[source] for key, source in self._sources.items()}
        (arrays,) = self._graph(arrays)
        arrays, stays = {key: _stored(array) for key, array in arrays.items()}, self._stays

        def upload(stream: StreamContext) -> Arrays:
            moved = {k: stream.upload(a) for k, a in arrays.items() if stays and stays(a.dtype)}
            stream.download([])
            return arrays | moved

        return run(upload) if stays else arrays


def _replace(leaves: list[_Leaf], change: Callable[[list[Array]], list[Array]]) -> None:
    changed = change([arrays[key] for arrays, key in leaves])
    for (arrays, key), array in zip(leaves, changed, strict=True):
        arrays[key] = array


def stored_dtype(dtype: Any) -> np.dtype:
    return render.BFLOAT16_BITS if dtype == fallback.BFLOAT16 else np.dtype(dtype)


def _stored(array: np.ndarray) -> np.ndarray:
    return array.view(render.BFLOAT16_BITS) if array.dtype == fallback.BFLOAT16 else array


def _bytes_of(column: Column) -> int:
    return math.prod(column.shape) * column.dtype.itemsize


def _has_batch_form(specs: dict[str, tf.TensorSpec]) -> bool:
    has_bytes = MASKS not in specs or specs[MASKS].dtype == tf.uint8
    return has_bytes and F.groundtruth_dp_surface_coords not in specs


def _move_to_batch_frame(frame: outputs.BatchFrame, columns: dict[str, Column]) -> None:
    """As BatchFrame.after_batching."""
    own = frame.resizer.padded_sizes(columns[F.true_image_shape].padded()[:, :2])
    factors = own.astype(np.float32) / np.array(columns[F.image].shape[1:3], np.float32)
    for key in keys.of_kind(columns, *frame.kinds):
        values = columns[key].padded()
        moved = values.reshape(len(values), -1, 2) * factors[:, None]
        columns[key] = Column(None, moved.reshape(values.shape))


def _filled(masks: Array, form: Any) -> Array:
    """Turns compact uint8 masks into max_number_of_boxes floats for each image."""
    shape = (len(masks), form.shapes.sizes.boxes, *masks.shape[2:])
    values = _stored(np.arange(256).astype(form.mask_dtype.as_numpy_dtype))
    if isinstance(masks, np.ndarray):
        filled = pinned.aligned_empty(shape, values.dtype, np.zeros)
    else:
        filled, values = import_cupy().zeros(shape, values.dtype), import_cupy().asarray(values)
    filled[:, : masks.shape[1]] = masks if form.mask_dtype == tf.float32 else values[masks]
    return filled
