"""Decodes volume and tensor records as views of the bytes that were read.

A record that is in any way unusual gives None, and goes to its layout's graph form. So each
error, and each rare way to store a value, is written once.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.framework.tensor_pb2 import TensorProto

from bakeline.bools import plain_bools
from bakeline.data.core.keys import VALID_MASK
from bakeline.data.core.plan import Layout
from bakeline.data.layouts import tensor, volume
from bakeline.data.layouts.identity import WithIdentity
from bakeline.data.storage import wire
from bakeline.data.storage.wire import ABSENT, BYTES, FLOATS, INTS

Arrays = dict[str, np.ndarray]
Rule = Callable[[dict[str, Any]], Arrays | None]  # of a record's values
Wanted = dict[str, tuple[int, int]]  # each key's kind of list, and its length

_VOLUME: Wanted = {
    volume.VERSION_KEY: (INTS, 1),
    "volume/shape": (INTS, 4),
    "volume/origin": (INTS, 3),
    "volume/voxel_size": (FLOATS, 3),
    **dict.fromkeys(("volume/name", "image/dtype", "labels/dtype"), (BYTES, 1)),
    **dict.fromkeys(("image/data", "labels/data", "skeleton/points", "skeleton/ids"), (BYTES, 1)),
    volume.MASK_KEY: (BYTES, 1),
}
_OPTIONAL = (tensor.VERSION_KEY, volume.MASK_KEY)
_TENSOR_CONTENT = 4  # TensorProto's field, which follows a dtype of one byte and the shape


class Decoder:
    def __init__(self, wanted: Wanted, rule: Rule) -> None:
        self._wanted, self._rule, self._keys = wanted, rule, wire.Keys(list(wanted))

    def __call__(self, data: np.ndarray, spans: np.ndarray) -> list[Arrays | None]:
        found = self._keys.find(data, spans)
        numbers = found.numbers.tolist()
        return [
            self._example(data, lists, numbers) if is_parsed else None
            for is_parsed, lists in zip(found.parsed.tolist(), found.lists.tolist(), strict=True)
        ]

    def _example(self, data: np.ndarray, lists: list[Any], numbers: list[int]) -> Arrays | None:
        """The rule gets a list for integers, and uint8 for a string or floats."""
        values: dict[str, Any] = {}
        for (key, wanted), (kind, count, at) in zip(self._wanted.items(), lists, strict=True):
            if (kind, count) == wanted:
                is_ints = kind == INTS
                values[key] = (
                    numbers[at : at + count] if is_ints else data[numbers[at] : numbers[at + 1]]
                )
            elif key not in _OPTIONAL or (kind, at) != (ABSENT, 0):
                return None
        try:
            return self._rule(values)
        except (ValueError, DecodeError):  # the bytes do not fill the shape
            return None


def decoder_of(layout: Layout) -> Decoder | None:
    """None for a layout that has no batch form."""
    form = _form_of(layout)
    return form and Decoder(*form)


def _form_of(layout: Layout) -> tuple[Wanted, Rule] | None:
    if isinstance(layout, volume.VolumeLayout):
        return _VOLUME, _volume_rule(layout)
    if isinstance(layout, tensor.TensorLayout) and _are_numbers(layout):
        wanted = {key: (BYTES, 1) for key, _ in layout.specs}
        return {**wanted, tensor.VERSION_KEY: (INTS, 1)}, _tensor_rule(layout)
    if isinstance(layout, WithIdentity) and (form := _form_of(layout.layout)):
        (inner, rule), feature = form, layout.feature

        def with_identity(values: dict[str, Any]) -> Arrays | None:
            example = rule(values)
            return example and {feature: np.array(values[feature][0], np.int64), **example}

        return {**inner, feature: (INTS, 1)}, with_identity
    return None


def _volume_rule(layout: volume.VolumeLayout) -> Rule:
    image_dtype = np.dtype(layout.image_dtype.as_numpy_dtype)
    label_dtype, image_name = np.dtype(layout.label_dtype.as_numpy_dtype), layout.image_dtype.name
    readable = {d.name.encode(): d.as_numpy_dtype for d in layout.readable_label_dtypes()}

    def rule(values: dict[str, Any]) -> Arrays | None:
        shape, stored = values["volume/shape"], readable.get(values["labels/dtype"].tobytes())
        is_usual = values[volume.VERSION_KEY][0] <= volume.VERSION and min(shape) > 0
        same_types = values["image/dtype"].tobytes() == image_name.encode() and stored
        if not (is_usual and same_types and shape[3] == layout.channels):
            return None
        points = values["skeleton/points"].view(np.float32).reshape(-1, 3)
        labels, ids = (values[key].view(stored) for key in ("labels/data", "skeleton/ids"))
        example = {
            "image": plain_bools(values["image/data"].view(image_dtype).reshape(shape)),
            "instance_labels": labels.astype(label_dtype, copy=False).reshape(shape[:3]),
            "skeleton_points": points,
            "skeleton_ids": ids.astype(label_dtype, copy=False).reshape(len(points)),
            "voxel_size": values["volume/voxel_size"].view(np.float32),
            "origin": np.array(values["volume/origin"], np.int64),
            "name": np.array(values["volume/name"].tobytes(), object),
        }
        valid = values.get(volume.MASK_KEY)
        if not layout.has_valid_mask:
            return example if valid is None else None
        valid = np.ones(shape[:3], np.uint8) if valid is None else valid.reshape(shape[:3])
        return {**example, VALID_MASK: valid}

    return rule


def _are_numbers(layout: tensor.TensorLayout) -> bool:
    return all(np.dtype(spec.dtype.as_numpy_dtype).kind in "biufc" for _, spec in layout.specs)


def _tensor_rule(layout: tensor.TensorLayout) -> Rule:
    specs = [
        (key, s.dtype.as_datatype_enum, np.dtype(s.dtype.as_numpy_dtype), s.shape.as_list())
        for key, s in layout.specs
    ]

    def rule(values: dict[str, Any]) -> Arrays | None:
        if values.get(tensor.VERSION_KEY, [0])[0] > tensor.VERSION:
            return None
        example = {}
        for key, number, dtype, sizes in specs:
            stored = values[key]
            _, header_end = wire.field(stored, 2, len(stored), 2)
            start, stop = wire.field(stored, header_end, len(stored), _TENSOR_CONTENT)
            if stop != len(stored):
                return None
            header = TensorProto.FromString(stored[:header_end].tobytes())
            shape = [axis.size for axis in header.tensor_shape.dim]
            fits = all(size in (None, own) for size, own in zip(sizes, shape, strict=True))
            if not (fits and header.dtype == number and min(shape, default=1) > 0):
                return None
            example[key] = plain_bools(stored[start:stop].view(dtype).reshape(shape))
        return example

    return rule
