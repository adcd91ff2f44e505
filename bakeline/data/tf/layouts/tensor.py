"""Decodes tensor records."""

from typing import Any

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.layouts import tensor
from bakeline.data.layouts.tensor import VERSION, VERSION_KEY, TensorLayout
from bakeline.data.storage import framing
from bakeline.data.tf import specs
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.example import Example


def decode(layout: TensorLayout, record: tf.Tensor) -> Example:
    features = {key: tf.io.FixedLenFeature([], tf.string) for key, _ in layout.stored}
    features[VERSION_KEY] = tf.io.FixedLenFeature([], tf.int64, VERSION)
    stored = tf.io.parse_single_example(record, features)
    version = tf.saturate_cast(stored[VERSION_KEY], tf.int32)
    too_new = [tensor.TOO_NEW, version]
    with tf.control_dependencies([tf.debugging.Assert(version <= VERSION, too_new)]):
        return {
            key: _parse(key, stored[key], spec)
            for key, spec in specs.to_tf(dict(layout.stored)).items()
        }


def _parse(key: str, data: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    dtype, shape = _header(data)
    # osc documents masks as bool but reads them as uint8, so files hold either.
    is_mask = key == keys.MASK and spec.dtype == tf.uint8
    dtypes = [spec.dtype, tf.bool] if is_mask else [spec.dtype]
    data = checked(
        data,
        tf.reduce_any(tf.equal(dtype, [allowed.as_datatype_enum for allowed in dtypes])),
        tensor.other_dtype(key, spec.dtype.name),
    )
    wanted = tf.constant([-1 if size is None else size for size in spec.shape], tf.int64)
    rank = tf.size(wanted)
    sizes = tf.pad(shape, [[0, rank]])[:rank]
    shown = tf.saturate_cast(shape, tf.int32)
    data = checked(
        data,
        tf.equal(tf.size(shape), rank) & tf.reduce_all((wanted < 0) | tf.equal(wanted, sizes)),
        tensor.other_shape(key, tuple(spec.shape)),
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
