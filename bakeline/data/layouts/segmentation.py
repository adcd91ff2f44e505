"""Segmentation records: DeepLab's, which hold their pixels, and those that hold file paths.

What `encode` writes is DeepLab's layout with two more keys, VERSION_KEY and CONSTANT_LABEL.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import tensorflow as tf

from bakeline.data import cityscapes
from bakeline.data.core import keys
from bakeline.data.dataset_util import bytes_feature, int64_feature
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import noise

VERSION = 1
VERSION_KEY = "bakeline/segmentation/version"
CONSTANT_LABEL = "bakeline/segmentation/constant_label"  # of each pixel, if there is no label PNG
UNLABELLED = 254  # the constant label's default

IMAGE_KEY, NAME_KEY = "image/encoded", "image/filename"
_HEIGHT, _WIDTH = "image/height", "image/width"
LABELS_KEY, _LABELS_FORMAT = "image/segmentation/class/encoded", "image/segmentation/class/format"
_LABELS_PATH = "image/segmentation/filename"
NOISE_KEY = "bakeline/segmentation/noise"
_OTHER_FORMATS = r".*\.(avif|bmp|gif|jpe?g|mat|nii|nii\.gz|np[yz]|p[bgp]m|tiff?|webp)"

TEXTS = (IMAGE_KEY, NAME_KEY, LABELS_KEY, _LABELS_PATH, NOISE_KEY)
NUMBERS = {_HEIGHT: 0, _WIDTH: 0, VERSION_KEY: VERSION, CONSTANT_LABEL: UNLABELLED}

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
    numbers = {_HEIGHT: height, _WIDTH: width, "image/channels": 3, VERSION_KEY: VERSION}
    return _serialized(texts, numbers if labels else {**numbers, CONSTANT_LABEL: constant_label})


def noise_record(kind: str, height: int, width: int) -> bytes:
    """A record that decodes to fresh noise each time, of one of noise.KINDS."""
    texts = {NOISE_KEY: kind.encode(), NAME_KEY: f"{kind.title()}/rand".encode()}
    numbers = {_HEIGHT: height, _WIDTH: width, CONSTANT_LABEL: cityscapes.OOD_LABEL}
    return _serialized(texts, numbers)


def _serialized(texts: dict[str, bytes], numbers: dict[str, int]) -> bytes:
    features = {key: bytes_feature(text) for key, text in texts.items()}
    features |= {key: int64_feature(number) for key, number in numbers.items()}
    example = tf.train.Example(features=tf.train.Features(feature=features))
    return example.SerializeToString(deterministic=True)


def recognizes(record_keys: Collection[str]) -> bool:
    """Whether a record with these keys is for segmentation. One with boxes too is not."""
    labelled = any(key in record_keys for key in (LABELS_KEY, _LABELS_FORMAT, _LABELS_PATH))
    return labelled and not any(key.startswith("image/object/") for key in record_keys)


def with_input_image_names(example: Example) -> Example:
    return {INPUT_IMAGE_NAMES.get(key, key): value for key, value in example.items()}


@dataclass(frozen=True)
class SegmentationLayout:
    """Gives `image` uint8 [H, W, 3], `labels_class` uint8 [H, W, 1] and `image_name`."""

    with_size: bool = True  # adds the stored image's `height` and `width`, int64
    with_noise: bool = False
    decoding: images.Decoding = images.PLAIN

    @classmethod
    def from_samples(cls, samples: Sequence[tf.train.Features]) -> "SegmentationLayout":
        """Only the programs that read embedded pixels expect the size."""
        return cls(
            with_size=any(IMAGE_KEY in sample.feature for sample in samples),
            with_noise=any(NOISE_KEY in sample.feature for sample in samples),
        )

    def decode(self, record: tf.Tensor) -> Example:
        stored = _parse(record)
        image = self._image(stored)
        size = tf.shape(image)[:2]
        labels = _labels(stored, size, self.decoding)
        example = {F.image: image, keys.LABELS: labels, "image_name": stored[NAME_KEY]}
        if self.with_size:
            example["height"], example["width"] = tf.unstack(tf.cast(size, tf.int64), 2)
        return example

    def _image(self, stored: Example) -> tf.Tensor:
        def read() -> tf.Tensor:
            embedded, path = stored[IMAGE_KEY], stored[NAME_KEY]
            path = checked(
                path,
                tf.not_equal(embedded, "") | tf.not_equal(path, ""),
                f"The record has no image: it needs {IMAGE_KEY}, or a path in {NAME_KEY}.",
            )
            return images.decode_image(_embedded_or_read(embedded, path), self.decoding)

        def generate() -> tf.Tensor:
            size = tf.cast(tf.stack([stored[_HEIGHT], stored[_WIDTH]]), tf.int32)
            return noise.generate(stored[NOISE_KEY], size, data_warnings.ambient_context())

        return (
            tf.cond(tf.equal(stored[NOISE_KEY], ""), read, generate) if self.with_noise else read()
        )


def _parse(record: tf.Tensor) -> Example:
    features = {key: tf.io.FixedLenFeature([], tf.string, "") for key in TEXTS}
    features |= {key: tf.io.FixedLenFeature([], tf.int64, n) for key, n in NUMBERS.items()}
    stored = tf.io.parse_single_example(record, features)
    version = tf.cast(stored[VERSION_KEY], tf.int32)
    newer = ("The record is of version", version, "and needs a newer bakeline.")
    return {**stored, NAME_KEY: checked(stored[NAME_KEY], version <= VERSION, *newer)}


def _embedded_or_read(embedded: tf.Tensor, path: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.equal(embedded, ""), lambda: tf.io.read_file(path), lambda: embedded)


def _labels(stored: Example, size: tf.Tensor, decoding: images.Decoding) -> tf.Tensor:
    embedded, path = stored[LABELS_KEY], stored[_LABELS_PATH]
    ending = tf.strings.lower(tf.strings.substr(b"......." + path, -7, 7))
    # Writers mark an unlabelled image with its own path, or with one that names no picture.
    is_other = tf.strings.regex_full_match(ending, _OTHER_FORMATS) & tf.not_equal(
        path, stored[NAME_KEY]
    )
    labelled = tf.not_equal(embedded, "") | tf.equal(tf.strings.substr(ending, 3, 4), ".png")
    labelled = checked(
        labelled, labelled | ~is_other, "The labels", path, "are no PNG file. Save them as one."
    )
    labels = tf.cond(
        labelled,
        lambda: images.decode_labels(_embedded_or_read(embedded, path), decoding),
        lambda: tf.fill([size[0], size[1], 1], tf.cast(stored[CONSTANT_LABEL], tf.uint8)),
    )
    own = tf.shape(labels)[:2]
    words = ("The labels are", own[0], "x", own[1], "but the image is", size[0], "x", size[1])
    cure = "pixels. Pair them anew or, if an EXIF tag turns one, change apply_exif_orientation."
    return checked(labels, tf.reduce_all(tf.equal(own, size)), *words, cure)
