"""Decodes volume and tensor records, as views of the bytes that were read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bakeline.bools import plain_bools
from bakeline.data.core import keys
from bakeline.data.core.column import Column
from bakeline.data.core.plan import RecordSource
from bakeline.data.core.specs import STRING, name_of
from bakeline.data.engine.features import Features, Schema
from bakeline.data.layouts import reviewed, tensor, volume
from bakeline.data.storage import tensors
from bakeline.data.storage.random_access import Payloads
from bakeline.errors import DataError
from bakeline.kernels.runtime import driver, pinned, streams

Arrays = dict[str, np.ndarray]
Values = Mapping[str, np.ndarray]  # of one record, by stored key: numbers, or a string's bytes

_VOLUME_LISTS = {
    "volume/shape": np.int64,
    "volume/origin": np.int64,
    "volume/voxel_size": np.float32,
}
_VOLUME_STRINGS = (
    *("volume/name", "image/dtype", "labels/dtype", volume.MASK_KEY),
    *("image/data", "labels/data", "skeleton/points", "skeleton/ids"),
)
_OPTIONAL = (tensor.VERSION_KEY, volume.MASK_KEY)


class ArrayDecoder:
    def __init__(
        self,
        lists: Mapping[str, Any],
        scalars: Mapping[str, Any],
        rule: Callable[[Values], Arrays],
        identity: str,
    ) -> None:
        scalars = {**scalars, **({identity: np.int64} if identity else {})}
        self._schema, self._rule, self._identity = Schema(lists, scalars), rule, identity
        self._is_string = {key: dtype is STRING for key, dtype in {**lists, **scalars}.items()}

    def __call__(self, read: Payloads) -> list[Arrays | DataError]:
        return self._each(*self._parsed(read))

    def stacked(self, read: Payloads) -> dict[str, Column] | list[Arrays | DataError]:
        """Columns for tensor records that differ only in their numbers, and else each example."""
        parsed = self._parsed(read)
        return self._together(*parsed) or self._each(*parsed)

    def _each(self, features: Features, found: Mapping[str, Any]) -> list[Arrays | DataError]:
        results: list[Arrays | DataError] = []
        for i in range(len(features.spans)):
            try:
                results.append(self._example(features, found, i))
            except DataError as error:
                results.append(error)
        return results

    def _together(self, features: Features, found: Mapping[str, Any]) -> dict[str, Column] | None:
        if tensor.VERSION_KEY not in self._is_string:
            return None
        lacks = any(0 in counts for key, (counts, _) in found.items() if key not in _OPTIONAL)
        is_new = features.integer(tensor.VERSION_KEY).max() > tensor.VERSION
        if features.issues.errors or lacks or is_new:
            return None
        try:
            first = self._example(features, found, 0)
        except DataError:
            return None
        stacks = {
            key: _stack(features.data, found[key][1][:, 0], array)
            if self._is_string[key]
            else features.integer(key)
            for key, array in first.items()
        }
        if any(stack is None for stack in stacks.values()):
            return None
        return {key: Column(None, stack) for key, stack in stacks.items()}

    def _parsed(self, read: Payloads) -> tuple[Features, dict[str, Any]]:
        features = Features(self._schema, read)
        return features, {
            key: (features.counts(key).tolist(), features.table(key)) for key in self._is_string
        }

    def _example(self, features: Features, found: Mapping[str, Any], i: int) -> Arrays:
        if i in features.issues.errors:
            raise DataError(features.issues.errors[i])
        values = {}
        for key, (counts, table) in found.items():
            if counts[i]:
                is_string = self._is_string[key]
                values[key] = (
                    features.data[slice(*table[i, 0])] if is_string else table[i, : counts[i]]
                )
            elif key not in _OPTIONAL:
                raise DataError(f'It lacks the key "{key}", which the other records have.')
        identity = {self._identity: values[self._identity].reshape(())} if self._identity else {}
        return identity | self._rule(values)


def _stack(data: np.ndarray, spans: np.ndarray, first: np.ndarray) -> np.ndarray | None:
    """Of serialized tensors that all have the first one's header, and then their numbers."""
    start, size = driver.address(data), first.nbytes
    header = data[spans[0, 0] : spans[0, 1] - size]
    is_view = size and driver.address(first) == start + spans[0, 1] - size
    is_alike = (
        first.dtype.kind in "iufc" and (spans[:, 1] - spans[:, 0] == len(header) + size).all()
    )
    if not (
        is_view
        and is_alike
        and (sliding_window_view(data, len(header))[spans[:, 0]] == header).all()
    ):
        return None
    stack = pinned.aligned_for_host((len(spans), *first.shape), first.dtype)
    streams.copy_rows(np.column_stack([start + spans[:, 1] - size, [size] * len(spans)]), stack)
    return stack


def decoder_of(source: RecordSource) -> ArrayDecoder | None:
    """None for any other layout, and for tensors with boxes, which the fallback reviews."""
    layout = source.layout
    if isinstance(layout, volume.VolumeLayout):
        scalars = {**dict.fromkeys(_VOLUME_STRINGS, STRING), volume.VERSION_KEY: np.int64}
        return ArrayDecoder(_VOLUME_LISTS, scalars, lambda v: _volume(layout, v), source.identity)
    if isinstance(layout, tensor.TensorLayout) and not reviewed.has_boxes(layout.specs()):
        scalars = {**dict.fromkeys(layout.specs(), STRING), tensor.VERSION_KEY: np.int64}
        return ArrayDecoder({}, scalars, lambda v: _tensors(layout, v), source.identity)
    return None


def _volume(layout: volume.VolumeLayout, values: Values) -> Arrays:
    if (version := values[volume.VERSION_KEY][0]) > volume.VERSION:
        raise DataError(f"{volume.TOO_NEW} {version}.")
    shape, valid = values["volume/shape"].tolist(), values.get(volume.MASK_KEY, np.empty(0))
    image, labels = (
        bytes(values[f"{k}/dtype"]).decode(errors="replace") for k in ("image", "labels")
    )
    stored = layout.label_dtypes_by_name.get(labels)
    if stored is None or image != layout.image_dtype.name or shape[3:] != [layout.channels]:
        raise DataError(f"{layout.other_types} {image} {shape[-1]} {labels}.")
    if valid.size and not layout.has_valid_mask:
        raise DataError(volume.LOST_MASK)

    def array(key: str, dtype: Any, *sizes: int) -> np.ndarray:
        try:
            return values[key].view(dtype).reshape(sizes)
        except ValueError:
            raise DataError(f'"{key}" does not fill the shape {list(sizes)}.') from None

    if min(shape) < 0:
        raise DataError(f'"volume/shape" is {shape}, but no size can be below 0.')
    points, wide = array("skeleton/points", np.float32, -1, 3), layout.label_dtype
    example = {
        "image": plain_bools(array("image/data", layout.image_dtype, *shape)),
        "instance_labels": array("labels/data", stored, *shape[:3]).astype(wide, copy=False),
        "skeleton_points": points,
        "skeleton_ids": array("skeleton/ids", stored, len(points)).astype(wide, copy=False),
        "voxel_size": array("volume/voxel_size", np.float32, 3),
        "origin": array("volume/origin", np.int64, 3),
        "name": np.array(values["volume/name"].tobytes(), object),
    }
    if valid.size:
        example[keys.VALID_MASK] = array(volume.MASK_KEY, np.uint8, *shape[:3])
    elif layout.has_valid_mask:
        example[keys.VALID_MASK] = keys.all_valid(shape[:3])
    return example


def _tensors(layout: tensor.TensorLayout, values: Values) -> Arrays:
    if (version := max(values.get(tensor.VERSION_KEY, [0]))) > tensor.VERSION:
        raise DataError(f"{tensor.TOO_NEW} {version}.")
    example = {}
    for key, spec in layout.stored:
        try:
            array = tensors.parse(values[key])
        except DataError as error:
            raise DataError(f'In "{key}": {error}') from None
        if key == keys.MASK and array.dtype == bool:  # which osc's files hold too
            array = array.view(np.uint8)
        if array.dtype != spec.dtype:
            raise DataError(tensor.other_dtype(key, name_of(spec.dtype)))
        if not spec.fits(array.shape):
            raise DataError(f"{tensor.other_shape(key, spec.shape)} {list(array.shape)}.")
        example[key] = array
    return example
