"""Stacks one batch's examples where the consumer wants them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.keys import Kind
from bakeline.data.core.specs import BFLOAT16, Spec, Specs
from bakeline.data.engine import parts
from bakeline.data.engine.parts import Buffer, Part, Parts
from bakeline.data.engine.stage import Resources
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.model_inputs import HASH_BINS, HASH_KEY, BatchFrame, ModelInputs
from bakeline.data.steps.image_batch import MASKS, is_inside
from bakeline.kernels.runtime import packed, pinned
from bakeline.kernels.runtime.arrays import Array, module_of
from bakeline.kernels.runtime.packed import Packed
from bakeline.kernels.runtime.streams import ALIGNMENT, StreamContext, stack_rows

Arrange = Callable[[Mapping[str, Any]], Any]
StaysOnDevice = Callable[[np.dtype], bool] | None

_WORTH_A_COPY = 1 << 18  # bytes; smaller arrays share a buffer


class Delivery:
    """bfloat16 is delivered as its bits, in uint16.

    Attributes:
        specs: those of a delivered element's arrays.
        arrange: puts those into the element's structure.
    """

    def __init__(
        self, resources: Resources, specs: Specs, arrange: Arrange | None, stays: StaysOnDevice
    ) -> None:
        """specs are an example's, and arrange is that of a user's transform."""
        plan, batching, form = resources.plan, resources.plan.batching, resources.plan.form
        self._is_batched, self.arrange = bool(batching), arrange or (form.arrange if form else dict)
        self._inputs = form if isinstance(form, ModelInputs) else None
        if self._inputs:
            specs, self._fallback = self._inputs.finished(specs), resources.fallback()
        wanted = _leaves(form.arrange({key: key for key in specs})) if form else list(specs)
        self.specs: Specs = {key: specs[key] for key in wanted}
        self._fills = dict.fromkeys(wanted, 0)
        if batching:
            size = batching.size if batching.drop_remainder or plan.order.epochs is None else None
            self.specs = {key: _stacked(spec, size) for key, spec in self.specs.items()}
            labels = [k for k in wanted if keys.KINDS.get(k.rpartition("/")[2]) is Kind.LABEL_MAP]
            self._fills |= dict.fromkeys(labels, batching.ignore_label)
            self._fills |= dict.fromkeys(
                {F.groundtruth_classes} & {*wanted}, batching.padding_class
            )
        self.bfloat16_keys = {key for key in wanted if specs[key].dtype == BFLOAT16}
        self._staying = {key for key in wanted if stays and stays(_stored_dtype(specs[key].dtype))}
        self._fills_masks = MASKS in wanted and bool(
            self._inputs and self._inputs.mask_dtype is not None
        )

    @property
    def takes_several(self) -> bool:
        """Whether `stack` can make several batches at once."""
        return not (self._fills_masks or (self._inputs and self._inputs.frame))

    def prepare(self, columns: dict[str, Column]) -> None:
        """The part that any number of examples can share."""
        if self._inputs:
            buckets = self._fallback.hash_buckets(columns[F.source_id].padded(), HASH_BINS)
            columns[HASH_KEY] = Column(None, buckets.astype(np.int32))
            if difficult := columns.get(F.groundtruth_difficult):
                columns[F.groundtruth_difficult] = Column(None, difficult.padded().astype(np.int32))

    def stack(self, columns: dict[str, Column], size: int, stream: StreamContext) -> list[Parts]:
        """Returns the complete arrays of each batch of that size. The last may be short."""
        if self._inputs and self._inputs.frame:
            _move_to_batch_frame(self._inputs.frame, columns)
        found: dict[str, list[Any]] = {}
        tables: dict[bool, dict[str, Column]] = {False: {}, True: {}}  # by whether they stay
        for key, fill in self._fills.items():
            column, stays = _stored(columns[key]), key in self._staying
            if key == MASKS and self._fills_masks:
                found[key] = [parts.whole(self._all_masks(column, stream))]
            elif column.dtype.hasobject:
                firsts = range(0, count := column.shape[0], size)
                found[key] = [
                    column.take(range(at, min(at + size, count))).padded() for at in firsts
                ]
            elif column.is_table and (column.own_lengths is not None or _is_small(column, size)):
                tables[stays][key] = _filled_with(fill, column) if fill else column
            else:
                found[key] = _stacks(column, size, fill, stays, stream)
        for group in filter(None, tables.values()):
            found |= zip(group, parts.of_tables(list(group.values()), size), strict=True)
        self._move(found, stream)
        rows = zip(*map(found.__getitem__, self._fills), strict=True)
        batches = [dict(zip(self._fills, row, strict=True)) for row in rows]
        return batches if self._is_batched else list(map(_without_batch_axis, batches))

    def _move(self, found: Mapping[str, list[Any]], stream: StreamContext) -> None:
        """Brings each buffer to the side where it is wanted."""
        buffers: dict[bool, dict[Buffer, None]] = {False: {}, True: {}}
        for key, own in found.items():
            if isinstance(own[0], Part):
                for part in own if own[0].buffer is not own[-1].buffer else own[:1]:
                    buffers[key in self._staying][part.buffer] = None
        for buffer in buffers[True]:
            buffer.array = stream.upload(buffer.array)
        arrays = stream.download([buffer.array for buffer in buffers[False]])
        for buffer, array in zip(buffers[False], arrays, strict=True):
            buffer.array = array

    def _all_masks(self, column: Column, stream: StreamContext) -> Array:
        (part,) = _stacks(column, column.shape[0], 0, MASKS in self._staying, stream)
        move = stream.upload if MASKS in self._staying else lambda a: stream.download([a])[0]
        return _filled(move(part.of(part.buffer.array)), self.specs[MASKS])


def _stacks(column: Column, size: int, fill: int, stays: bool, stream: StreamContext) -> list[Part]:
    """On the side where the column is, or else where it is wanted."""
    stack, count = column.stack, column.shape[0]
    if stack is not None and (column.is_whole_stack or (count <= size and not fill)):
        is_aligned = count <= size or not stack.nbytes // count * size % ALIGNMENT
        if is_aligned and stack.flags.c_contiguous:
            return parts.of_stack(stream.aligned(stack), size)
    if isinstance(rows := column.pixels, Packed) and rows.shapes.shape[1] <= 3:
        rows = rows.to(stream) if stays else rows
        return parts.of_packed(packed.stacked(rows, size, stream, fill))
    batches = (
        list(column.take(range(at, min(at + size, count))).rows) for at in range(0, count, size)
    )
    if fill or (column.is_on_host and not stays):
        return [parts.whole(stack_rows(stream.download(rows), fill)) for rows in batches]
    return [parts.whole(stream.gather(rows)) for rows in batches]


def _is_small(column: Column, size: int) -> bool:
    return column.stack.nbytes // len(column.stack) * size < _WORTH_A_COPY


def _filled_with(fill: int, table: Column) -> Column:
    if (lengths := table.own_lengths) is None:
        return table
    stack = table.stack.copy()
    stack[~is_inside(lengths, stack.shape[1])] = fill
    return Column(None, stack, lengths=lengths)


def _without_batch_axis(batch: Parts) -> Parts:
    return {
        key: Part(*part[:2], part.shape[1:], part.dtype) if isinstance(part, Part) else part[0, ...]
        for key, part in batch.items()
    }


def _leaves(structure: Any) -> list[str]:
    if isinstance(structure, str):
        return [structure]
    parts = structure.values() if isinstance(structure, dict) else structure
    return [leaf for part in parts for leaf in _leaves(part)]


def _stacked(spec: Spec, size: int | None) -> Spec:
    return spec if spec.rank is None else spec.but(shape=[size, *spec.shape])


def _stored_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


def _stored(column: Column) -> Column:
    if column.dtype != BFLOAT16:
        return column
    return Column([row.view(np.uint16) for row in column.rows])


def _move_to_batch_frame(frame: BatchFrame, columns: dict[str, Column]) -> None:
    own = frame.resizer.padded_sizes(columns[F.true_image_shape].padded()[:, :2])
    factors = own.astype(np.float32) / np.array(columns[F.image].shape[1:3], np.float32)
    for key in keys.of_kind(columns, *frame.kinds):
        values = columns[key].padded().copy()
        is_surface = keys.KINDS[key] is Kind.SURFACE_POINTS  # whose last two values are no place
        values.reshape(len(values), -1, 2)[:, :: 1 + is_surface] *= factors[:, None]
        columns[key] = Column(None, values)


def _filled(masks: Array, spec: Spec) -> Array:
    """Turns compact masks into max_number_of_boxes floats for each image."""
    shape, dtype = (len(masks), spec.shape[1] or 0, *masks.shape[2:]), _stored_dtype(spec.dtype)
    if isinstance(masks, np.ndarray):
        filled = pinned.aligned_empty(shape, dtype, np.zeros)
    else:
        filled = module_of(masks).zeros(shape, dtype)
    if spec.dtype == BFLOAT16 and masks.dtype != np.uint16:  # the upper half of a float32
        masks = masks.astype(np.float32).view(np.uint16)[..., 1::2]
    filled[:, : masks.shape[1]] = masks
    return filled
