"""The volume layout: an image, its instance labels and their skeletons in one record_pb2.Example.

docs/records.md describes the stored features.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bakeline.bools import plain_bools
from bakeline.data.core import keys
from bakeline.data.core.plan import Layout
from bakeline.data.core.specs import STRING, Spec, Specs, stored_volume
from bakeline.data.volumes import statistics
from bakeline.errors import DataError
from bakeline.protos import record_pb2

VERSION = 2  # which adds the mask. A record without one is written as version 1.
VERSION_KEY = "bakeline/volume/version"
MASK_KEY = "valid_mask/data"

_MAX_RECORD_BYTES = 2**31 - 2**16  # protobuf's limit, less room for the small features


TOO_NEW = "Upgrade bakeline to read volume records of version"
LOST_MASK = "It holds a valid_mask, and the first records do not. Set include_valid_mask: true."
_LABEL_DTYPES = tuple(np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui")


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

    example = record_pb2.Example()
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
class VolumeLayout(Layout):
    """Decodes volume records whose images share a dtype and a channel count."""

    image_dtype: np.dtype
    channels: int
    label_dtype: np.dtype
    has_valid_mask: bool = False  # A record that holds none is then valid everywhere.
    image_range: tuple[float, float] | None = None  # of nearly all values in a sample

    @classmethod
    def from_samples(cls, samples: Sequence[record_pb2.Features]) -> "VolumeLayout":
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
                image_dtype=np.dtype(volumes[0]["image/dtype"].bytes_list.value[0].decode()),
                channels=volumes[0]["volume/shape"].int64_list.value[3],
                label_dtype=np.dtype(common if common.kind in "iu" else labels[0]),
                has_valid_mask=any(MASK_KEY in volume for volume in volumes),
                image_range=statistics.usual_range(map(_stored_values, volumes)),
            )
        except (IndexError, TypeError, ValueError) as error:
            raise DataError(
                "The first record lacks a volume's shape or dtypes. "
                "Write it with `bakeline convert --format=volume`."
            ) from error

    def specs(self) -> Specs:
        return {
            "image": stored_volume(self.channels, self.image_dtype, self.image_range),
            "instance_labels": Spec([None] * 3, self.label_dtype),
            "skeleton_points": Spec([None, 3]),
            "skeleton_ids": Spec([None], self.label_dtype),
            "voxel_size": Spec([3]),
            "origin": Spec([3], np.int64),
            "name": Spec([], STRING),
            **({keys.VALID_MASK: Spec([None] * 3, np.uint8)} if self.has_valid_mask else {}),
        }

    @functools.cached_property
    def label_dtypes_by_name(self) -> dict[str, np.dtype]:
        """Those that records may store."""
        return {
            dtype.name: dtype for dtype in _LABEL_DTYPES if np.can_cast(dtype, self.label_dtype)
        }

    @property
    def other_types(self) -> str:
        """The start of the error for a record that is unlike the others."""
        return (
            f"This dataset has {self.image_dtype} images of {self.channels} channels and "
            f"{self.label_dtype} labels. Convert its volumes in one run, so that they agree. "
            "This record's image dtype, channels and label dtype are"
        )


def _stored_values(features: Any) -> np.ndarray:
    """Damage is left for the reader to report."""
    data = b"".join(features["image/data"].bytes_list.value)
    dtype = np.dtype(features["image/dtype"].bytes_list.value[0].decode())
    return np.frombuffer(data, dtype, len(data) // dtype.itemsize)
