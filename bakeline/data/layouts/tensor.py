"""The tensor layout: a record_pb2.Example in which each key holds one serialized tensor.

docs/records.md describes it, and credits osc, whose records have no version.

The first record of up to 32 files gives the keys, dtypes and ranks, and a key that none of those
has is not read. A bool mask is read as uint8.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from bakeline.bools import plain_bools
from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.plan import Layout
from bakeline.data.core.specs import STRING, Spec, Specs, stored_image
from bakeline.data.layouts.reviewed import with_reviewed_boxes
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.storage import framing
from bakeline.data.storage import tensors as serialized
from bakeline.errors import DataError
from bakeline.protos import record_pb2

VERSION = 1
VERSION_KEY = "bakeline/tensor/version"
TOO_NEW = "Upgrade bakeline to read tensor records of version"

_MAX_RECORD_BYTES = framing.MAX_RECORD_BYTES - 2**16  # less room for the keys and shapes
_MOST_CHANNELS = 4

_LOG = logging.getLogger("bakeline")


def encode(tensors: Mapping[str, Any]) -> bytes:
    """Returns one serialized record of arrays or eager tensors."""
    if not tensors or VERSION_KEY in tensors:
        raise DataError(f'A tensor record needs at least one key, and none named "{VERSION_KEY}".')
    example, size = record_pb2.Example(), 0
    example.features.feature[VERSION_KEY].int64_list.value.append(VERSION)
    for key, value in tensors.items():
        array = plain_bools(np.asarray(value))
        if (size := size + array.nbytes) > _MAX_RECORD_BYTES:
            raise DataError(
                f'A record holds at most 2 GiB, but "{key}" takes it to {size:,} bytes.'
            )
        data = serialized.serialize(array.astype(stored_dtype(key, array.dtype), copy=False))
        example.features.feature[key].bytes_list.value.append(data)
    return example.SerializeToString(deterministic=True)


def stored_dtype(key: str, dtype: np.dtype) -> np.dtype:
    stored = STRING if dtype.kind in "SU" else dtype.newbyteorder("=")
    if serialized.number_of(stored) is None:
        raise DataError(
            f'"{key}" is {dtype}, which TensorFlow lacks. Cast it to numbers, bools or text.'
        )
    return stored


def spec_of(key: str, dtype: np.dtype, shape: Sequence[int]) -> Spec:
    """What all records of a dataset share with one that has this tensor: sizes may vary."""
    static: list[int | None] = [None] * len(shape)
    is_picture = keys.KINDS.get(key) in (Kind.IMAGE, Kind.LAYER) and len(shape) == 3
    if is_picture and shape[2] <= _MOST_CHANNELS:  # colour steps need to know the channels
        static[2] = shape[2]
    if key == F.image:
        return stored_image(static, dtype)
    return Spec(static, np.uint8 if key == keys.MASK and dtype == np.bool_ else dtype)


def stored_tensor(feature: record_pb2.Feature) -> record_pb2.TensorProto | None:
    """The tensor that a feature holds, or None if it holds something else."""
    values = feature.bytes_list.value
    if len(values) != 1:
        return None
    try:
        tensor = record_pb2.TensorProto.FromString(values[0])
    except DecodeError:
        return None
    return tensor if tensor.HasField("tensor_shape") and _dtype_of(tensor) is not None else None


def _dtype_of(tensor: record_pb2.TensorProto) -> Any:
    return serialized.dtype_of(tensor.dtype)


def other_dtype(key: str, wanted: str) -> str:
    return f'"{key}" must be a serialized {wanted} tensor, but it has another dtype.'


def other_shape(key: str, wanted: tuple[int | None, ...]) -> str:
    """The sizes follow."""
    return f'"{key}" must have the shape {wanted}, but its sizes are'


def describes(sample: record_pb2.Features) -> bool:
    """Whether a record is of this layout."""
    features = sample.feature
    if VERSION_KEY in features:
        return True
    return "image/encoded" not in features and any(map(stored_tensor, features.values()))


@dataclass(frozen=True)
class TensorLayout(Layout):
    """Decodes records that share their keys, and each key's dtype and rank."""

    stored: tuple[tuple[str, Spec], ...]
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)  # a sample's

    @classmethod
    def from_samples(cls, samples: Sequence[record_pb2.Features]) -> "TensorLayout":
        """Takes the keys of all samples, each as the first that has it stores it."""
        specs: dict[str, Spec] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        others = set()
        for sample in samples:
            for key, feature in sample.feature.items():
                if key == VERSION_KEY:
                    check_version(max(feature.int64_list.value, default=VERSION))
                elif tensor := stored_tensor(feature):
                    shape = tuple(axis.size for axis in tensor.tensor_shape.dim)
                    shapes.setdefault(key, shape)
                    specs.setdefault(key, spec_of(key, _dtype_of(tensor), shape))
                else:
                    others.add(key)
        if not specs:
            raise DataError(
                f"No key of the first record, which has {sorted(others)}, holds a serialized "
                "tensor. Leave layout unset, or write it with `bakeline convert --format=tensor`."
            )
        if unread := sorted(others - set(specs)):
            _LOG.warning("The keys %s hold no serialized tensor, so they are not read.", unread)
        return cls(tuple(sorted(specs.items())), dict(sorted(shapes.items())))

    @property
    def own_shapes(self) -> Mapping[str, tuple[int, ...]]:
        return self.shapes

    def specs(self) -> Specs:
        return with_reviewed_boxes(dict(self.stored))


def check_version(version: int) -> None:
    if version > VERSION:
        raise DataError(
            f"These are tensor records of version {version}, but this bakeline reads up to "
            f"version {VERSION}. Upgrade bakeline."
        )
