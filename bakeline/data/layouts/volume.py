"""The volume layout: an image, its instance labels and their skeletons in one tf.train.Example.

docs/records.md describes the stored features.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from bakeline.bools import plain_bools
from bakeline.data.core import keys
from bakeline.data.volumes import statistics
from bakeline.errors import DataError

VERSION = 2  # which adds the mask. A record without one is written as version 1.
VERSION_KEY = "bakeline/volume/version"
MASK_KEY = "valid_mask/data"

_MAX_RECORD_BYTES = 2**31 - 2**16  # protobuf's limit, less room for the small features

# decode_raw lacks these two, but bitcast reinterprets the signed twin without a copy.
_SIGNED_TWIN = {tf.uint32: tf.int32, tf.uint64: tf.int64}

_LOST_MASK = "It holds a valid_mask, and the first records do not. Set include_valid_mask: true."
_LABEL_DTYPES = (tf.uint8, tf.int8, tf.uint16, tf.int16, tf.uint32, tf.int32, tf.uint64, tf.int64)


def encode(
    *,
    image: ArrayLike,
    instance_labels: ArrayLike,
    skeleton_points: ArrayLike,
    skeleton_ids: ArrayLike,
    voxel_size: Sequence[float] = (1.0, 1.0, 1.0),
    origin: Sequence[int] = (0, 0, 0),
    name: str = "",
    valid_mask: ArrayLike | None = None,
) -> bytes:
    """Returns one serialized volume record.

    Args:
        image: [X, Y, Z, C], any real dtype.
        instance_labels: [X, Y, Z], any integer dtype; 0 is background.
        skeleton_points: [P, 3] in this record's voxel indices. They may lie outside it.
        skeleton_ids: [P], each point's label. Stored in the labels' dtype.
        voxel_size: the physical size of a voxel along X, Y and Z.
        origin: where this tile starts in the volume that it was cut from.
        name: that volume's name.
        valid_mask: [X, Y, Z]; 0 where the labels are unknown.
    """
    image, labels = plain_bools(np.asarray(image)), np.asarray(instance_labels)
    points, ids = np.asarray(skeleton_points, np.float32), np.asarray(skeleton_ids)
    valid = None if valid_mask is None else np.asarray(valid_mask) != 0
    _check_arrays(image, labels, points, ids, valid)
    if len(voxel_size) != 3 or len(origin) != 3:
        raise DataError(f"voxel_size {voxel_size} and origin {origin} need three values each.")

    example = tf.train.Example()
    features = example.features.feature
    features[VERSION_KEY].int64_list.value.append(1 if valid is None else VERSION)
    if valid is not None:
        features[MASK_KEY].bytes_list.value.append(valid.tobytes())
    features["volume/name"].bytes_list.value.append(name.encode("utf-8", "surrogateescape"))
    features["volume/shape"].int64_list.value.extend(image.shape)
    features["volume/voxel_size"].float_list.value.extend(map(float, voxel_size))
    features["volume/origin"].int64_list.value.extend(map(int, origin))
    features["image/dtype"].bytes_list.value.append(image.dtype.name.encode())
    features["labels/dtype"].bytes_list.value.append(labels.dtype.name.encode())
    for key, array in (
        ("image/data", image),
        ("labels/data", labels),
        ("skeleton/points", points),
        ("skeleton/ids", ids.astype(labels.dtype)),
    ):
        little_endian = array.astype(array.dtype.newbyteorder("<"), copy=False)
        features[key].bytes_list.value.append(little_endian.tobytes())
    return example.SerializeToString(deterministic=True)


def _check_arrays(
    image: np.ndarray, labels: np.ndarray, points: np.ndarray, ids: np.ndarray, valid: Any
) -> None:
    if image.ndim != 4 or image.shape[:3] != labels.shape:
        raise DataError(
            f"The image must be [X, Y, Z, C] and the labels [X, Y, Z], but they are "
            f"{list(image.shape)} and {list(labels.shape)}."
        )
    if valid is not None and valid.shape != labels.shape:
        raise DataError(f"valid_mask is {list(valid.shape)}, but the labels {list(labels.shape)}.")
    if image.dtype.kind not in "biuf" or image.dtype.itemsize > 8:
        raise DataError(f"The image is {image.dtype}; cast it to an integer or float dtype.")
    if labels.dtype.kind not in "iu":
        raise DataError(f"The labels are {labels.dtype}; cast them to an integer dtype.")
    if ids.ndim != 1 or points.shape != (ids.size, 3):
        raise DataError(
            f"Skeleton points must be [P, 3] and their ids [P], but they are "
            f"{list(points.shape)} and {list(ids.shape)}."
        )
    if ids.astype(labels.dtype).tolist() != ids.tolist():
        raise DataError(f"Some skeleton ids are not values of the labels' dtype, {labels.dtype}.")
    finite = np.isfinite(points).all(axis=1)
    if not finite.all():
        raise DataError(f"The skeleton of label {ids[~finite][0]} has a NaN or infinite point.")
    size = image.nbytes + labels.nbytes + points.nbytes + ids.nbytes + np.size(valid)
    if size > _MAX_RECORD_BYTES:
        raise DataError(
            f"A record holds at most 2 GiB, but this one needs {size:,} bytes. Tile it."
        )


@dataclass(frozen=True)
class VolumeLayout:
    """Decodes volume records whose images share a dtype and a channel count."""

    image_dtype: tf.DType
    channels: int
    label_dtype: tf.DType
    has_valid_mask: bool = False  # A record that holds none is then valid everywhere.
    image_range: tuple[float, float] | None = None  # of nearly all values in a sample

    @classmethod
    def from_samples(cls, samples: Sequence[tf.train.Features]) -> "VolumeLayout":
        """Takes the first sample's image type, and a label dtype that holds every sample's."""
        for sample in samples:
            version = max(sample.feature[VERSION_KEY].int64_list.value, default=VERSION)
            if version > VERSION:
                raise DataError(
                    f"These are volume records of version {version}, but this bakeline reads "
                    f"up to version {VERSION}. Upgrade bakeline."
                )
        try:
            volumes = [s.feature for s in samples if s.feature["labels/dtype"].bytes_list.value]
            labels = [v["labels/dtype"].bytes_list.value[0].decode() for v in volumes]
            common = np.result_type(*labels)
            return cls(
                image_dtype=tf.as_dtype(volumes[0]["image/dtype"].bytes_list.value[0].decode()),
                channels=volumes[0]["volume/shape"].int64_list.value[3],
                label_dtype=tf.as_dtype(common if common.kind in "iu" else labels[0]),
                has_valid_mask=any(MASK_KEY in volume for volume in volumes),
                image_range=statistics.usual_range(map(_stored_values, volumes)),
            )
        except (IndexError, TypeError, ValueError) as error:
            raise DataError(
                "The first record lacks a volume's shape or dtypes. "
                "Write it with `bakeline convert --format=volume`."
            ) from error

    def decode(self, record: tf.Tensor) -> dict[str, tf.Tensor]:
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
        with tf.control_dependencies(self._checks(stored)):
            shape = tf.identity(stored["volume/shape"])
            image = _from_bytes(stored["image/data"], self.image_dtype)
            labels, ids = self._labels_and_ids(stored)
        points = tf.reshape(_from_bytes(stored["skeleton/points"], tf.float32), [-1, 3])
        example = {
            "image": tf.reshape(image, [shape[0], shape[1], shape[2], self.channels]),
            "instance_labels": tf.reshape(labels, shape[:3]),
            "skeleton_points": points,
            "skeleton_ids": tf.reshape(ids, [tf.shape(points)[0]]),
            "voxel_size": stored["volume/voxel_size"],
            "origin": stored["volume/origin"],
            "name": stored["volume/name"],
        }
        if self.has_valid_mask:
            example[keys.VALID_MASK] = tf.cond(
                tf.strings.length(stored[MASK_KEY]) > 0,
                lambda: tf.reshape(tf.io.decode_raw(stored[MASK_KEY], tf.uint8), shape[:3]),
                lambda: tf.ones(shape[:3], tf.uint8),
            )
        return example

    def readable_label_dtypes(self) -> list[tf.DType]:
        wide = self.label_dtype.as_numpy_dtype
        return [dtype for dtype in _LABEL_DTYPES if np.can_cast(dtype.as_numpy_dtype, wide)]

    def _labels_and_ids(self, stored: dict[str, tf.Tensor]) -> list[tf.Tensor]:
        def widened(dtype: tf.DType) -> list[tf.Tensor]:
            names = ("labels/data", "skeleton/ids")
            return [tf.cast(_from_bytes(stored[key], dtype), self.label_dtype) for key in names]

        dtypes = self.readable_label_dtypes()
        matches = tf.equal(stored["labels/dtype"], [dtype.name for dtype in dtypes])
        return tf.switch_case(
            tf.argmax(matches, output_type=tf.int32),
            [lambda dtype=dtype: widened(dtype) for dtype in dtypes],
        )

    def _checks(self, stored: dict[str, tf.Tensor]) -> list[tf.Operation]:
        label_dtypes = [dtype.name for dtype in self.readable_label_dtypes()]
        same_types = (
            tf.equal(stored["image/dtype"], self.image_dtype.name)
            & tf.equal(stored["volume/shape"][3], self.channels)
            & tf.reduce_any(tf.equal(stored["labels/dtype"], label_dtypes))
        )
        other_types = [
            f"This dataset has {self.image_dtype.name} images of {self.channels} channels and "
            f"{self.label_dtype.name} labels. Convert its volumes in one run, so that they agree. "
            "This record's image dtype, channels and label dtype are",
            stored["image/dtype"],
            stored["volume/shape"][3],
            stored["labels/dtype"],
        ]
        too_new = ["Upgrade bakeline to read volume records of version", stored[VERSION_KEY]]
        return [
            tf.debugging.Assert(stored[VERSION_KEY] <= VERSION, too_new),
            tf.debugging.Assert(same_types, other_types),
            tf.debugging.Assert(self.has_valid_mask | tf.equal(stored[MASK_KEY], ""), [_LOST_MASK]),
        ]


def _stored_values(features: Any) -> np.ndarray:
    """Damage is left for the reader to report."""
    data = b"".join(features["image/data"].bytes_list.value)
    dtype = np.dtype(features["image/dtype"].bytes_list.value[0].decode())
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)


def _from_bytes(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    if dtype in _SIGNED_TWIN:
        return tf.bitcast(tf.io.decode_raw(data, _SIGNED_TWIN[dtype]), dtype)
    if dtype == tf.bool:  # An older record may hold Pillow's True, the byte 255.
        return tf.not_equal(tf.io.decode_raw(data, tf.uint8), 0)
    return tf.io.decode_raw(data, dtype)
