"""Decodes volume records."""

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.layouts.volume import (
    LOST_MASK,
    MASK_KEY,
    TOO_NEW,
    VERSION,
    VERSION_KEY,
    VolumeLayout,
)

# decode_raw lacks these two, but bitcast reinterprets the signed twin without a copy.
_SIGNED_TWIN = {tf.uint32: tf.int32, tf.uint64: tf.int64}


def decode(layout: VolumeLayout, record: tf.Tensor) -> dict[str, tf.Tensor]:
    text = tf.io.FixedLenFeature([], tf.string)
    stored = tf.io.parse_single_example(
        record,
        {
            VERSION_KEY: tf.io.FixedLenFeature([], tf.int64),
            "volume/name": text,
            "volume/shape": tf.io.FixedLenFeature([4], tf.int64),
            "volume/voxel_size": tf.io.FixedLenFeature([3], tf.float32),
            "volume/origin": tf.io.FixedLenFeature([3], tf.int64),
            "image/dtype": text,
            "image/data": text,
            "labels/dtype": text,
            "labels/data": text,
            "skeleton/points": text,
            "skeleton/ids": text,
            MASK_KEY: tf.io.FixedLenFeature([], tf.string, ""),
        },
    )
    with tf.control_dependencies(_checks(layout, stored)):
        shape = tf.identity(stored["volume/shape"])
        image = _from_bytes(stored["image/data"], tf.as_dtype(layout.image_dtype))
        labels, ids = _labels_and_ids(layout, stored)
    points = tf.reshape(_from_bytes(stored["skeleton/points"], tf.float32), [-1, 3])
    example = {
        "image": tf.reshape(image, [shape[0], shape[1], shape[2], layout.channels]),
        "instance_labels": tf.reshape(labels, shape[:3]),
        "skeleton_points": points,
        "skeleton_ids": tf.reshape(ids, [tf.shape(points)[0]]),
        "voxel_size": stored["volume/voxel_size"],
        "origin": stored["volume/origin"],
        "name": stored["volume/name"],
    }
    if layout.has_valid_mask:
        example[keys.VALID_MASK] = tf.cond(
            tf.strings.length(stored[MASK_KEY]) > 0,
            lambda: tf.reshape(tf.io.decode_raw(stored[MASK_KEY], tf.uint8), shape[:3]),
            lambda: tf.ones(shape[:3], tf.uint8),
        )
    return example


def _labels_and_ids(layout: VolumeLayout, stored: dict[str, tf.Tensor]) -> list[tf.Tensor]:
    def widened(dtype: tf.DType) -> list[tf.Tensor]:
        names = ("labels/data", "skeleton/ids")
        return [tf.cast(_from_bytes(stored[key], dtype), layout.label_dtype) for key in names]

    dtypes = list(map(tf.as_dtype, layout.label_dtypes_by_name.values()))
    matches = tf.equal(stored["labels/dtype"], [dtype.name for dtype in dtypes])
    return tf.switch_case(
        tf.argmax(matches, output_type=tf.int32),
        [lambda dtype=dtype: widened(dtype) for dtype in dtypes],
    )


def _checks(layout: VolumeLayout, stored: dict[str, tf.Tensor]) -> list[tf.Operation]:
    label_dtypes = list(layout.label_dtypes_by_name)
    same_types = (
        tf.equal(stored["image/dtype"], layout.image_dtype.name)
        & tf.equal(stored["volume/shape"][3], layout.channels)
        & tf.reduce_any(tf.equal(stored["labels/dtype"], label_dtypes))
    )
    other_types = [
        layout.other_types,
        stored["image/dtype"],
        stored["volume/shape"][3],
        stored["labels/dtype"],
    ]
    too_new = [TOO_NEW, stored[VERSION_KEY]]
    return [
        tf.debugging.Assert(stored[VERSION_KEY] <= VERSION, too_new),
        tf.debugging.Assert(same_types, other_types),
        tf.debugging.Assert(layout.has_valid_mask | tf.equal(stored[MASK_KEY], ""), [LOST_MASK]),
    ]


def _from_bytes(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype in _SIGNED_TWIN:
        return tf.bitcast(tf.io.decode_raw(data, _SIGNED_TWIN[dtype]), dtype)
    if dtype == tf.bool:  # An older record may hold Pillow's True, the byte 255.
        return tf.not_equal(tf.io.decode_raw(data, tf.uint8), 0)
    return tf.io.decode_raw(data, dtype)
