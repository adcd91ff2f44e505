"""The tensor layout: a tf.train.Example in which each key holds one serialized tensor.

docs/records.md describes it, and credits osc, whose records have no version.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.framework.tensor_pb2 import TensorProto

from bakeline.bools import plain_bools
from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.storage import framing
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example
from bakeline.errors import DataError

VERSION = 1
VERSION_KEY = "bakeline/tensor/version"

_MAX_RECORD_BYTES = framing.MAX_RECORD_BYTES - 2**16  # less room for the keys and shapes
_MOST_CHANNELS = 4

_LOG = logging.getLogger("bakeline")


def encode(tensors: Mapping[str, Any]) -> bytes:
    """Returns one serialized record of arrays or eager tensors."""
    if not tensors or VERSION_KEY in tensors:
        raise DataError(f'A tensor record needs at least one key, and none named "{VERSION_KEY}".')
    example, size = tf.train.Example(), 0
    example.features.feature[VERSION_KEY].int64_list.value.append(VERSION)
    for key, value in tensors.items():
        array = plain_bools(np.asarray(value))
        if (size := size + array.nbytes) > _MAX_RECORD_BYTES:
            raise DataError(
                f'A record holds at most 2 GiB, but "{key}" takes it to {size:,} bytes.'
            )
        dtype = stored_dtype(key, array.dtype)
        with tf.device("CPU:0"):
            native = array.astype(array.dtype.newbyteorder("="), copy=False)
            data = tf.io.serialize_tensor(tf.constant(native, dtype)).numpy()
        example.features.feature[key].bytes_list.value.append(data)
    return example.SerializeToString(deterministic=True)


def stored_dtype(key: str, dtype: np.dtype) -> tf.DType:
    try:
        return tf.as_dtype(dtype.type)
    except TypeError:
        raise DataError(
            f'"{key}" is {dtype}, which TensorFlow lacks. Cast it to numbers, bools or text.'
        ) from None


def spec_of(key: str, dtype: tf.DType, shape: Sequence[int]) -> tf.TensorSpec:
    """What all records of a dataset share with one that has this tensor: sizes may vary."""
    static: list[int | None] = [None] * len(shape)
    is_picture = keys.KINDS.get(key) in (Kind.IMAGE, Kind.LAYER) and len(shape) == 3
    if is_picture and shape[2] <= _MOST_CHANNELS:  # colour steps need to know the channels
        static[2] = shape[2]
    return tf.TensorSpec(static, tf.uint8 if key == keys.MASK and dtype == tf.bool else dtype)


def stored_tensor(feature: tf.train.Feature) -> TensorProto | None:
    """The tensor that a feature holds, or None if it holds something else."""
    values = feature.bytes_list.value
    if len(values) != 1:
        return None
    try:
        tensor = TensorProto.FromString(values[0])
        tf.as_dtype(tensor.dtype)
    except (DecodeError, TypeError):
        return None
    return tensor if tensor.HasField("tensor_shape") else None


def describes(sample: tf.train.Features) -> bool:
    """Whether a record is of this layout."""
    features = sample.feature
    if VERSION_KEY in features:
        return True
    return "image/encoded" not in features and any(map(stored_tensor, features.values()))


@dataclass(frozen=True)
class TensorLayout:
    """Decodes records that share their keys, and each key's dtype and rank."""

    specs: tuple[tuple[str, tf.TensorSpec], ...]
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict, compare=False)  # a sample's

    @classmethod
    def from_samples(cls, samples: Sequence[tf.train.Features]) -> "TensorLayout":
        """Takes the keys of all samples, each as the first that has it stores it."""
        specs: dict[str, tf.TensorSpec] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        others = set()
        for sample in samples:
            for key, feature in sample.feature.items():
                if key == VERSION_KEY:
                    check_version(max(feature.int64_list.value, default=VERSION))
                elif tensor := stored_tensor(feature):
                    shape = tuple(axis.size for axis in tensor.tensor_shape.dim)
                    shapes.setdefault(key, shape)
                    specs.setdefault(key, spec_of(key, tf.as_dtype(tensor.dtype), shape))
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

    @tf.autograph.experimental.do_not_convert
    def decode(self, record: tf.Tensor) -> Example:
        features = {key: tf.io.FixedLenFeature([], tf.string) for key, _ in self.specs}
        features[VERSION_KEY] = tf.io.FixedLenFeature([], tf.int64, VERSION)
        stored = tf.io.parse_single_example(record, features)
        version = tf.saturate_cast(stored[VERSION_KEY], tf.int32)
        too_new = ["Upgrade bakeline to read tensor records of version", version]
        with tf.control_dependencies([tf.debugging.Assert(version <= VERSION, too_new)]):
            return {key: _parse(key, stored[key], spec) for key, spec in self.specs}


def check_version(version: int) -> None:
    if version > VERSION:
        raise DataError(
            f"These are tensor records of version {version}, but this bakeline reads up to "
            f"version {VERSION}. Upgrade bakeline."
        )


def _parse(key: str, data: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    dtype, shape = _header(data)
    # osc documents masks as bool but reads them as uint8, so files hold either.
    is_mask = key == keys.MASK and spec.dtype == tf.uint8
    dtypes = [spec.dtype, tf.bool] if is_mask else [spec.dtype]
    data = checked(
        data,
        tf.reduce_any(tf.equal(dtype, [allowed.as_datatype_enum for allowed in dtypes])),
        f'"{key}" must be a serialized {spec.dtype.name} tensor, but it has another dtype.',
    )
    wanted = tf.constant([-1 if size is None else size for size in spec.shape], tf.int64)
    rank = tf.size(wanted)
    sizes = tf.pad(shape, [[0, rank]])[:rank]
    shown = tf.saturate_cast(shape, tf.int32)
    data = checked(
        data,
        tf.equal(tf.size(shape), rank) & tf.reduce_all((wanted < 0) | tf.equal(wanted, sizes)),
        f'"{key}" must have the shape {spec.shape}, but its sizes are',
        shown,
    )
    # A serialized tensor may give one value for any number of elements.
    claimed = tf.reduce_prod(tf.cast(shape, tf.float64)) * (spec.dtype.size or 1)
    too_large = f'"{key}" claims more than the 2 GiB that a record holds. Its sizes are'
    data = checked(data, claimed <= framing.MAX_RECORD_BYTES, too_large, shown)
    if is_mask:
        value = tf.cond(
            tf.equal(dtype, tf.bool.as_datatype_enum),
            lambda: tf.cast(_parse_bools(data, shape), tf.uint8),
            lambda: tf.io.parse_tensor(data, tf.uint8),
        )
    elif spec.dtype == tf.bool:
        value = _parse_bools(data, shape)
    else:
        value = tf.io.parse_tensor(data, spec.dtype)
    value.set_shape(spec.shape)
    return value


def _parse_bools(data: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
    """An older record may hold Pillow's True, the byte 255, which parse_tensor refuses."""
    _, (content,) = tf.io.decode_proto(
        data, "tensorflow.TensorProto", ["tensor_content"], [tf.string]
    )
    stored = tf.io.decode_raw(tf.strings.reduce_join(content), tf.uint8)
    return tf.cond(
        tf.size(stored) > 0,
        lambda: tf.reshape(tf.not_equal(stored, 0), shape),
        lambda: tf.io.parse_tensor(data, tf.bool),
    )


def _header(data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """A serialized tensor's dtype number and its int64 shape. Its values are not read."""

    def fields(message: tf.Tensor, name: str, **dtypes: tf.DType) -> tuple[tf.Tensor, Any]:
        return tf.io.decode_proto(message, f"tensorflow.{name}", [*dtypes], [*dtypes.values()])

    _, (dtype, shape) = fields(data, "TensorProto", dtype=tf.int32, tensor_shape=tf.string)
    rank, (axes,) = fields(shape[0], "TensorShapeProto", dim=tf.string)
    _, (sizes,) = fields(axes, "TensorShapeProto.Dim", size=tf.int64)
    return dtype[0], sizes[: rank[0], 0]
