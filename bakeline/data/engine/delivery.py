"""Stacks one batch's examples where the consumer wants them."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.keys import Kind
from bakeline.data.core.specs import BFLOAT16, Spec, Specs
from bakeline.data.engine.kernel_steps import BatchWorkspace
from bakeline.data.engine.stage import Resources
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.model_inputs import HASH_BINS, HASH_KEY, BatchFrame, ModelInputs
from bakeline.data.steps.image_batch import MASKS
from bakeline.kernels.runtime import pinned
from bakeline.kernels.runtime.arrays import Array, module_of
from bakeline.kernels.runtime.streams import StreamContext

Arrays = dict[str, Array]
Arrange = Callable[[Mapping[str, Any]], Any]
StaysOnDevice = Callable[[np.dtype], bool] | None
_Leaf = tuple[Arrays, str]

_WORTH_A_COPY = 1 << 18  # bytes; smaller arrays go to the GPU together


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
        self._staying = {key for key in wanted if stays and stays(_stored_dtype(specs[key].dtype))}
        self._fills_masks = MASKS in wanted and bool(
            self._inputs and self._inputs.mask_dtype is not None
        )

    @property
    def only_uploads(self) -> bool:
        """Whether pixels that are on the device are delivered as they are."""
        return F.image in self._staying and not self._fills_masks

    def prepare(self, columns: dict[str, Column]) -> None:
        """The part that any number of examples can share."""
        if self._inputs:
            buckets = self._fallback.hash_buckets(columns[F.source_id].padded(), HASH_BINS)
            columns[HASH_KEY] = Column(None, buckets.astype(np.int32))
            if difficult := columns.get(F.groundtruth_difficult):
                columns[F.groundtruth_difficult] = Column(None, difficult.padded().astype(np.int32))

    def stack(self, works: Sequence[BatchWorkspace], stream: StreamContext) -> list[Arrays]:
        """Returns each batch's complete arrays. `finish` must follow."""
        stream.defer(True)
        batches, small, back = list[Arrays](), list[_Leaf](), list[_Leaf]()
        for work in works:
            batches.append(arrays := {})
            if self._inputs and self._inputs.frame:
                _move_to_batch_frame(self._inputs.frame, work.columns)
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
        masks = [(arrays, MASKS) for arrays in batches if self._fills_masks]
        if masks and MASKS in self._staying:
            stream.defer(False)
            _replace(masks, lambda stacks: [_filled(stack, self.specs[MASKS]) for stack in stacks])
        _replace(back, stream.download)
        if MASKS not in self._staying:
            _replace(masks, lambda stacks: [_filled(stack, self.specs[MASKS]) for stack in stacks])
        return batches

    def finish(self, arrays: Arrays) -> Arrays:
        return arrays if self._is_batched else {key: stack[0, ...] for key, stack in arrays.items()}


def _leaves(structure: Any) -> list[str]:
    if isinstance(structure, str):
        return [structure]
    parts = structure.values() if isinstance(structure, dict) else structure
    return [leaf for part in parts for leaf in _leaves(part)]


def _stacked(spec: Spec, size: int | None) -> Spec:
    return spec if spec.rank is None else spec.but(shape=[size, *spec.shape])


def _replace(leaves: list[_Leaf], change: Callable[[list[Array]], list[Array]]) -> None:
    changed = change([arrays[key] for arrays, key in leaves])
    for (arrays, key), array in zip(leaves, changed, strict=True):
        arrays[key] = array


def _bytes_of(column: Column) -> int:
    return math.prod(column.shape) * column.dtype.itemsize


def _stored_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.uint16) if dtype == BFLOAT16 else dtype


def _stored(array: np.ndarray) -> np.ndarray:
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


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
