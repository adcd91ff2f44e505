"""Decodes segmentation records."""

import tensorflow as tf

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core import keys
from bakeline.data.layouts import segmentation
from bakeline.data.layouts.segmentation import (
    CONSTANT_LABEL,
    HEIGHT,
    IMAGE_KEY,
    LABELS_KEY,
    LABELS_PATH,
    NAME_KEY,
    NOISE_KEY,
    NUMBERS,
    OTHER_FORMATS,
    TEXTS,
    VERSION,
    VERSION_KEY,
    WIDTH,
    SegmentationLayout,
)
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf import data_warnings
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import noise


def decode(layout: SegmentationLayout, record: tf.Tensor) -> Example:
    stored = _parse(record)
    image = _image(layout, stored)
    size = tf.shape(image)[:2]
    labels = _labels(stored, size, layout.options)
    example = {F.image: image, keys.LABELS: labels, "image_name": stored[NAME_KEY]}
    if layout.with_size:
        example["height"], example["width"] = tf.unstack(tf.cast(size, tf.int64), 2)
    return example


def _image(layout: SegmentationLayout, stored: Example) -> tf.Tensor:
    def read() -> tf.Tensor:
        embedded, path = stored[IMAGE_KEY], stored[NAME_KEY]
        path = checked(
            path,
            tf.not_equal(embedded, "") | tf.not_equal(path, ""),
            segmentation.NO_IMAGE,
        )
        return images.decode_image(_embedded_or_read(embedded, path), layout.options)

    def generate() -> tf.Tensor:
        size = tf.cast(tf.stack([stored[HEIGHT], stored[WIDTH]]), tf.int32)
        return noise.generate(stored[NOISE_KEY], size, data_warnings.ambient_context())

    return tf.cond(tf.equal(stored[NOISE_KEY], ""), read, generate) if layout.with_noise else read()


def _parse(record: tf.Tensor) -> Example:
    features = {key: tf.io.FixedLenFeature([], tf.string, "") for key in TEXTS}
    features |= {key: tf.io.FixedLenFeature([], tf.int64, n) for key, n in NUMBERS.items()}
    stored = tf.io.parse_single_example(record, features)
    version = tf.cast(stored[VERSION_KEY], tf.int32)
    newer = segmentation.too_new(version)
    return {**stored, NAME_KEY: checked(stored[NAME_KEY], version <= VERSION, *newer)}


def _embedded_or_read(embedded: tf.Tensor, path: tf.Tensor) -> tf.Tensor:
    return tf.cond(tf.equal(embedded, ""), lambda: tf.io.read_file(path), lambda: embedded)


def _labels(stored: Example, size: tf.Tensor, options: ImageOptions) -> tf.Tensor:
    embedded, path = stored[LABELS_KEY], stored[LABELS_PATH]
    ending = tf.strings.lower(tf.strings.substr(b"......." + path, -7, 7))
    # Writers mark an unlabelled image with its own path, or with one that names no picture.
    is_other = tf.strings.regex_full_match(ending, OTHER_FORMATS) & tf.not_equal(
        path, stored[NAME_KEY]
    )
    labelled = tf.not_equal(embedded, "") | tf.equal(tf.strings.substr(ending, 3, 4), ".png")
    labelled = checked(labelled, labelled | ~is_other, *segmentation.not_png(path))
    labels = tf.cond(
        labelled,
        lambda: images.decode_labels(_embedded_or_read(embedded, path), options),
        lambda: tf.fill([size[0], size[1], 1], tf.cast(stored[CONSTANT_LABEL], tf.uint8)),
    )
    own = tf.shape(labels)[:2]
    return checked(labels, tf.reduce_all(tf.equal(own, size)), *segmentation.other_size(own, size))
