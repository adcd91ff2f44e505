"""Segmentation records: DeepLab's, which hold their pixels, and those that hold file paths.

What `encode` writes is DeepLab's layout with two more keys, VERSION_KEY and CONSTANT_LABEL.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bakeline.data import cityscapes
from bakeline.data.codecs.images import DEFAULT_OPTIONS, ImageOptions
from bakeline.data.core import keys
from bakeline.data.core.plan import Form, Layout
from bakeline.data.core.specs import (
    STRING,
    Spec,
    Specs,
    stored_image,
)
from bakeline.data.layouts.lists import Words
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.errors import DataError
from bakeline.protos import record_pb2

VERSION = 1
VERSION_KEY = "bakeline/segmentation/version"
CONSTANT_LABEL = "bakeline/segmentation/constant_label"  # of each pixel, if there is no label PNG
UNLABELLED = 254  # the constant label's default

IMAGE_KEY, NAME_KEY = "image/encoded", "image/filename"
HEIGHT, WIDTH = "image/height", "image/width"
LABELS_KEY, _LABELS_FORMAT = "image/segmentation/class/encoded", "image/segmentation/class/format"
LABELS_PATH = "image/segmentation/filename"
NOISE_KEY = "bakeline/segmentation/noise"
OTHER_FORMATS = r".*\.(avif|bmp|gif|jpe?g|mat|nii|nii\.gz|np[yz]|p[bgp]m|tiff?|webp)"
NOISE_KINDS = ("normal", "uniform", "perlin")
NO_IMAGE = f"The record has no image: it needs {IMAGE_KEY}, or a path in {NAME_KEY}."

TEXTS = (IMAGE_KEY, NAME_KEY, LABELS_KEY, LABELS_PATH, NOISE_KEY)
NUMBERS = {HEIGHT: 0, WIDTH: 0, VERSION_KEY: VERSION, CONSTANT_LABEL: UNLABELLED}

INPUT_IMAGE_NAMES = {
    F.image: "input_image",
    keys.LABELS: "label_mask",
    "image_name": "input_image_path",
    "height": "input_image_height",
    "width": "input_image_width",
}


def encode(
    *,
    image: bytes,
    name: bytes,
    height: int,
    width: int,
    labels: bytes = b"",
    constant_label: int = UNLABELLED,
) -> bytes:
    """Serializes a JPEG or PNG image and, if it has any, its labels as a gray PNG."""
    texts = {
        IMAGE_KEY: image,
        NAME_KEY: name,
        "image/format": b"png" if image.startswith(b"\x89PNG") else b"jpeg",
        LABELS_KEY: labels,
        _LABELS_FORMAT: b"png",
    }
    numbers = {HEIGHT: height, WIDTH: width, "image/channels": 3, VERSION_KEY: VERSION}
    return _serialized(texts, numbers if labels else {**numbers, CONSTANT_LABEL: constant_label})


def noise_record(kind: str, height: int, width: int) -> bytes:
    """A record that decodes to fresh noise each time, of one of NOISE_KINDS."""
    texts = {NOISE_KEY: kind.encode(), NAME_KEY: f"{kind.title()}/rand".encode()}
    numbers = {HEIGHT: height, WIDTH: width, CONSTANT_LABEL: cityscapes.OOD_LABEL}
    return _serialized(texts, numbers)


def _serialized(texts: dict[str, bytes], numbers: dict[str, int]) -> bytes:
    example = record_pb2.Example()
    for key, text in texts.items():
        example.features.feature[key].bytes_list.value.append(text)
    for key, number in numbers.items():
        example.features.feature[key].int64_list.value.append(number)
    return example.SerializeToString(deterministic=True)


def recognizes(record_keys: Collection[str]) -> bool:
    """Whether a record with these keys is for segmentation. One with boxes too is not."""
    labelled = any(key in record_keys for key in (LABELS_KEY, _LABELS_FORMAT, LABELS_PATH))
    return labelled and not any(key.startswith("image/object/") for key in record_keys)


def names_labels(path: bytes, image_path: bytes) -> bool:
    """Writers mark an unlabelled image with its own path, or with one that names no picture."""
    if re.fullmatch(OTHER_FORMATS.encode(), path.lower()) and path != image_path:
        raise DataError(" ".join(not_png(path.decode(errors="replace"))))
    return path.lower().endswith(b".png")


def too_new(version: Any) -> Words:
    return "The record is of version", version, "and needs a newer bakeline."


def not_png(path: Any) -> Words:
    return "The labels", path, "are no PNG file. Save them as one."


def other_size(labels: Any, image: Any) -> Words:
    cure = "pixels. Pair them anew or, if an EXIF tag turns one, change apply_exif_orientation."
    return (
        "The labels are",
        labels[0],
        "x",
        labels[1],
        "but the image is",
        image[0],
        "x",
        image[1],
        cure,
    )


class InputImageNames(Form):
    """What `key_names: INPUT_IMAGE` asks for."""

    def arrange(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        return {INPUT_IMAGE_NAMES.get(key, key): value for key, value in batch.items()}


@dataclass(frozen=True)
class SegmentationLayout(Layout):
    """Gives `image` uint8 [H, W, 3], `labels_class` uint8 [H, W, 1] and `image_name`."""

    with_size: bool = True  # adds the stored image's `height` and `width`, int64
    with_noise: bool = False
    options: ImageOptions = DEFAULT_OPTIONS

    @classmethod
    def from_samples(cls, samples: Sequence[record_pb2.Features]) -> "SegmentationLayout":
        """Only the programs that read embedded pixels expect the size."""
        return cls(
            with_size=any(IMAGE_KEY in sample.feature for sample in samples),
            with_noise=any(NOISE_KEY in sample.feature for sample in samples),
        )

    def specs(self) -> Specs:
        return {
            F.image: stored_image([None, None, 3], self.options.dtype, is_decoded=True),
            keys.LABELS: Spec([None, None, 1], np.uint8),
            "image_name": Spec([], STRING),
            **dict.fromkeys(("height", "width") if self.with_size else (), Spec([], np.int64)),
        }
