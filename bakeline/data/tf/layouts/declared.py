"""Decodes records whose keys the config declares."""

import math

import tensorflow as tf

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core import keys
from bakeline.data.layouts import lists
from bakeline.data.layouts.declared import STORED_AS, DeclaredLayout, Feature
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import images, label_png
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import annotation_checks, parsing


def decode(layout: DeclaredLayout, record: tf.Tensor) -> Example:
    wanted = {feature.key: parsing.list_of(feature.stored_as) for feature in layout.features}
    stored = tf.io.parse_single_example(record, wanted)
    example = {f.output_key: _decode(f, stored[f.key], layout.options) for f in layout.features}
    pictures = [f.output_key for f in layout.features if f.type == "IMAGE"]
    for key in keys.of_kind(pictures, *keys.PER_PIXEL_KINDS) if F.image in pictures else ():
        if key != F.image:
            size = tf.shape(example[F.image])[:2]
            example[key] = annotation_checks.upright(example[key], 0, size)
    return example


def _decode(feature: Feature, values: tf.Tensor, options: ImageOptions) -> tf.Tensor:
    """From the record's list, which is empty if the record lacks the key."""
    if feature.type in STORED_AS:
        return _shaped(feature, values, feature.shape)
    data = _shaped(feature, values, ())
    static = [None if size < 0 else size for size in feature.shape]
    if feature.type == "IMAGE":
        image = _image(feature, data, options)
        return tf.ensure_shape(image, [*(static or [None, None]), feature.channels])
    if feature.type == "TENSOR":
        return tf.ensure_shape(tf.io.parse_tensor(data, tf.as_dtype(feature.spec().dtype)), static)
    return _shaped(
        feature, tf.io.decode_raw(data, tf.as_dtype(feature.spec().dtype)), feature.shape or (-1,)
    )


def _image(feature: Feature, data: tf.Tensor, options: ImageOptions) -> tf.Tensor:
    def picture() -> tf.Tensor:
        return images.decode_image(data, options, channels=feature.channels)

    def indices() -> tf.Tensor:
        return tf.cast(images.decode_labels(data, options), options.dtype)

    if feature.holds_ids:
        return tf.cond(label_png.has_palette(data), indices, picture)
    return picture()


def _shaped(feature: Feature, values: tf.Tensor, shape: tuple[int, ...]) -> tf.Tensor:
    size, unit = tf.size(values), abs(math.prod(shape))
    rows = size // unit if -1 in shape else 1
    words = lists.unfilled(feature.key, size, shape)
    values = checked(values, tf.equal(size, rows * unit), *words)
    if not shape:
        return values[0]
    # Given a constant shape, the graph optimizer takes it on trust and drops the check above.
    sides = [rows if side < 0 else tf.minimum(side, size + unit) for side in shape]
    shaped = tf.reshape(values, sides)
    shaped.set_shape([None if side < 0 else side for side in shape])
    return shaped
