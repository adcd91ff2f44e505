"""Decodes the Object Detection API's tf.Example."""

import tensorflow as tf

from bakeline.data.layouts.detection import (
    BOX_CORNERS,
    BOX_LISTS,
    CHANNELS,
    CLASS_LISTS,
    CONTEXT_FEATURE_LENGTH,
    MASK,
    MASK_WEIGHT,
    STRINGS,
    WEIGHT,
    DetectionLayout,
    Masks,
)
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.tf.assertions import checked
from bakeline.data.tf.codecs import images
from bakeline.data.tf.example import Example
from bakeline.data.tf.layouts import annotation_checks, hierarchy, keypoints, parsing
from bakeline.data.tf.layouts.parsing import either
from bakeline.data.tf.layouts.vocabulary import lookup


def decode(layout: DetectionLayout, record: tf.Tensor) -> Example:
    """Turns one serialized record into an example, with an integer image and float32 masks."""
    if layout.for_model:
        return _parse(layout, record)
    stored = _read(layout, record)
    example = _interpret(layout, stored)
    image = images.decode_image(example[F.image], layout.options)
    example |= {F.image: image, F.original_image_spatial_shape: tf.shape(image)[:2]}
    if layout.masks:
        masks = example[F.groundtruth_instance_masks]
        if layout.masks is Masks.PNG:
            masks = images.decode_masks(masks, *_stored_size(stored), layout.options)
        masks = annotation_checks.upright(masks, 1, tf.shape(image)[:2])
        example[F.groundtruth_instance_masks] = tf.cast(masks, tf.float32)
    return example


def _parse(layout: DetectionLayout, record: tf.Tensor) -> Example:
    """Like `decode`, but leaves the costly pixels to the functions of `images`.

    `image` is an encoded scalar string (raw pixels become a PNG), and there is no
    `original_image_spatial_shape`. PNG masks are [N] strings, numerical ones uint8 [N, H, W].
    """
    return _interpret(layout, _read(layout, record))


def _read(layout: DetectionLayout, record: tf.Tensor) -> Example:
    """The values by record key."""
    features = {
        key: tf.io.FixedLenFeature([], tf.string, "") for key in (*STRINGS.values(), "image/format")
    }
    features["image/height"] = features["image/width"] = tf.io.FixedLenFeature([], tf.int64, 1)
    if layout.context_features:
        features[CONTEXT_FEATURE_LENGTH] = tf.io.FixedLenFeature([], tf.int64)
    features |= {key: parsing.list_of(dtype) for key, dtype in layout.lists().items()}
    return tf.io.parse_single_example(tf.reshape(record, []), features)


def _interpret(layout: DetectionLayout, stored: Example) -> Example:
    corners = [stored[key] for key in BOX_CORNERS]
    boxes = parsing.stack_columns(corners, BOX_LISTS)
    count = tf.shape(boxes)[0]
    classes, checks = _classes(layout, stored)
    example = {
        **{name: stored[key] for name, key in STRINGS.items()},
        **{
            name: tf.cast(stored[k], tf.as_dtype(dtype))
            for name, (k, dtype) in layout.plain_lists().items()
        },
        **classes,
        **_optional_keys(layout, stored, count),
        F.groundtruth_weights: _or_ones(stored[WEIGHT], count),
        F.num_groundtruth_boxes: count,
        F.groundtruth_boxes: boxes,
    }
    example[F.image] = images.wrap_raw_pixels(
        example[F.image], stored["image/format"], *_stored_size(stored)
    )
    if layout.keypoints:
        checks += keypoints.checks(layout.keypoints, stored)
    example = annotation_checks.reviewed(example, checks)
    return hierarchy.expand(layout.hierarchy, example) if layout.hierarchy else example


def _classes(
    layout: DetectionLayout, stored: Example
) -> tuple[Example, list[annotation_checks.Check]]:
    """With a label map, a list's ids come from its text if it has any."""
    classes, checks = {}, []
    labels = stored["image/object/class/label"]
    if layout.classes:
        labels = either(tf.size(stored["image/object/class/text"]) > 0, labels[:0], labels)
    checks.append(annotation_checks.stored_classes(labels))
    for name, (folder, kind) in CLASS_LISTS.items():
        classes[name] = stored[f"{folder}/label"]
        if layout.classes:
            text = stored[f"{folder}/text"]
            ids = lookup(layout.classes, text)
            classes[name] = either(tf.size(text) > 0, ids, classes[name])
            checks.append(annotation_checks.known_names(kind, layout.classes, text, ids))
    return classes, checks


def _optional_keys(layout: DetectionLayout, stored: Example, boxes: tf.Tensor) -> Example:
    example = {}
    if layout.masks:
        masks = stored[MASK] if layout.masks is Masks.PNG else _numerical_masks(stored)
        weights = _or_ones(stored[MASK_WEIGHT], tf.shape(masks)[0])
        example[F.groundtruth_instance_masks] = masks
        example[F.groundtruth_instance_mask_weights] = weights
    if layout.keypoints:
        example |= keypoints.decode(layout.keypoints, stored, boxes)
    if layout.dense_pose:
        example |= keypoints.decode_dense_pose(stored)
    if layout.additional_channels:
        example[F.image_additional_channels] = _additional_channels(layout, stored)
    if layout.context_features:
        example |= parsing.context_features(stored)
    return example


def _additional_channels(layout: DetectionLayout, stored: Example) -> tf.Tensor:
    found, wanted = tf.size(stored[CHANNELS]), layout.additional_channels
    cure = f"image(s), but num_additional_channels is {wanted}. Make them agree."
    encoded = checked(stored[CHANNELS], tf.equal(found, wanted), f"{CHANNELS} has", found, cure)
    channels = [
        images.decode_image(one, layout.options, channels=1) for one in tf.unstack(encoded, wanted)
    ]
    return tf.concat(channels, axis=2)


def _stored_size(stored: Example) -> tuple[tf.Tensor, tf.Tensor]:
    return tf.cast(stored["image/height"], tf.int32), tf.cast(stored["image/width"], tf.int32)


def _or_ones(weights: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    missing = tf.cast(tf.equal(tf.size(weights), 0), tf.int32)
    return tf.concat([weights, tf.ones([missing * count])], axis=0)


def _numerical_masks(stored: Example) -> tf.Tensor:
    height, width = _stored_size(stored)
    flat = tf.cast(stored[MASK] > 0, tf.uint8)
    masks = parsing.rows_of(flat, height * width, MASK, "image/height times image/width")
    return tf.reshape(masks, [tf.shape(masks)[0], height, width])
