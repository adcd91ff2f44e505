"""Encodes an image and its objects with the Object Detection API's standard keys."""

import hashlib
import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bakeline.data.layouts import source_ids
from bakeline.protos import record_pb2
from bakeline.tools.importers import image_files
from bakeline.tools.importers.fitting import FittedImage

Features = dict[str, record_pb2.Feature]

RARE_FLAGS = ("group_of", "occluded", "depiction", "ignore")


@dataclass(frozen=True)
class Encoder:
    class_ids: Mapping[str, int]
    keypoint_names: Mapping[str, Sequence[str]]  # by class
    num_keypoints: int = 0  # Objects with fewer are padded with unlabelled ones.
    masks: bool = False
    rare_flags: Sequence[str] = ()  # those that any object of the dataset has
    encoded_source_ids: bytes = b""

    def __call__(self, image: FittedImage) -> bytes:
        objects = self._boxes(image)
        for flag in self.rare_flags:
            values = [int(getattr(each, flag)) for each in image.instances]
            if flag == "ignore":
                objects["weight"] = _floats(1.0 - np.array(values))
            else:
                objects[flag] = integers(values)
        if self.masks:
            objects |= _masks(image)
        if self.num_keypoints:
            objects |= self._keypoints(image)
        features = _image(image) | {f"image/object/{key}": value for key, value in objects.items()}
        for key, names in image.class_lists.items():
            ids = [self.class_ids[name] for name in names if name in self.class_ids]
            features[f"image/{key}"] = integers(ids)
        if self.encoded_source_ids:
            features[source_ids.KEY] = strings([self.encoded_source_ids])
        return serialized(features)

    def _boxes(self, image: FittedImage) -> Features:
        instances, header, frame = image.instances, image.header, image.frame
        corners = frame.fractions(np.array([each.box for each in instances]).reshape(-1, 2, 2))
        low, high = corners.min(axis=1), corners.max(axis=1)
        shares = [
            box_share if each.area is None else each.area / (frame.width * frame.height)
            for each, box_share in zip(instances, (high - low).prod(axis=1), strict=True)
        ]
        return {
            "bbox/xmin": _floats(low[:, 0]),
            "bbox/ymin": _floats(low[:, 1]),
            "bbox/xmax": _floats(high[:, 0]),
            "bbox/ymax": _floats(high[:, 1]),
            "area": _floats(np.array(shares) * header.width * header.height),
            "class/text": _texts([each.name for each in instances]),
            "class/label": integers([self.class_ids[each.name] for each in instances]),
            "is_crowd": integers([int(each.is_crowd) for each in instances]),
            "difficult": integers([int(each.difficult) for each in instances]),
            "truncated": integers([int(each.truncated) for each in instances]),
            "view": _texts([each.view for each in instances]),
        }

    def _keypoints(self, image: FittedImage) -> Features:
        rows = np.zeros((len(image.instances), self.num_keypoints * 3))
        for row, instance in zip(rows, image.instances, strict=True):
            row[: len(instance.keypoints)] = instance.keypoints
        values = rows.reshape(len(rows), self.num_keypoints, 3)
        labelled = values[..., 2] > 0
        points = np.where(labelled[..., None], image.frame.fractions(values[..., :2]), 0)
        features = {
            "keypoint/x": _floats(points[..., 0]),
            "keypoint/y": _floats(points[..., 1]),
            "keypoint/visibility": integers(values[..., 2].astype(int).ravel().tolist()),
            "keypoint/num": integers(labelled.sum(axis=1).tolist()),
        }
        names = [self.keypoint_names.get(each.name, ()) for each in image.instances]
        if all(len(each) == self.num_keypoints for each in names):
            features["keypoint/text"] = _texts([name for each in names for name in each])
        return features


def _image(image: FittedImage) -> Features:
    encoded = image_files.encoded(image.path, image.header)
    return {
        "image/encoded": strings([encoded]),
        "image/format": _texts([image.header.format]),
        "image/height": integers([image.header.height]),
        "image/width": integers([image.header.width]),
        "image/filename": _texts([image.name]),
        "image/source_id": _texts([image.source_id]),
        "image/key/sha256": _texts([hashlib.sha256(encoded).hexdigest()]),
    }


def _masks(image: FittedImage) -> Features:
    """An object whose segmentation is missing or covers no pixel gets a blank mask of weight 0."""
    blank = np.broadcast_to(False, (image.header.height, image.header.width))
    masks = (
        image.frame.stored_mask(each, image.header) if each.segmentation else blank
        for each in image.instances
    )
    weights = [
        float(bool(each.segmentation) and not each.covers_no_pixel) for each in image.instances
    ]
    return {
        "mask": strings([_png(mask) for mask in masks]),
        "mask/weight": _floats(np.array(weights)),
    }


def _png(mask: np.ndarray) -> bytes:
    """An 8-bit gray PNG of 0 and 1. Pillow would spend most of its time choosing row filters."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    height, width = mask.shape
    rows = np.zeros((height, 1 + width), np.uint8)  # Each starts with its filter: 0 is none.
    rows[:, 1:] = mask
    packer = zlib.compressobj(strategy=zlib.Z_RLE)
    header = b"IHDR" + struct.pack(">IIB4x", width, height, 8)
    pixels = b"IDAT" + packer.compress(rows.data) + packer.flush()
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(pixels) + chunk(b"IEND")


def serialized(features: Features) -> bytes:
    example = record_pb2.Example(features=record_pb2.Features(feature=features))
    return example.SerializeToString(deterministic=True)


def integers(values: Sequence[int]) -> record_pb2.Feature:
    return record_pb2.Feature(int64_list={"value": values})


def strings(values: Sequence[bytes]) -> record_pb2.Feature:
    return record_pb2.Feature(bytes_list={"value": values})


def _floats(values: np.ndarray) -> record_pb2.Feature:
    return record_pb2.Feature(float_list={"value": values.ravel().tolist()})


def _texts(texts: Sequence[str]) -> record_pb2.Feature:
    return strings([text.encode(errors="surrogateescape") for text in texts])
