"""Gives a transformed example its static shapes, and sorts its keys into features and labels."""

from dataclasses import dataclass

import tensorflow as tf

from bakeline.data.core import keys
from bakeline.data.core.keys import Kind
from bakeline.data.core.warning_log import BAD_EXAMPLE, WarningKind
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps import padding
from bakeline.data.steps.detection.resizers import Resizer
from bakeline.data.steps.padding import PadToSizes, Size
from bakeline.data.tf import data_warnings
from bakeline.data.tf.example import Context, Example
from bakeline.data.tf.steps.labels import scale_coordinates
from bakeline.errors import ConfigError

HASH_KEY = "hash"
HASH_BINS = 2**31

_SMALLER = WarningKind(
    "image(s) smaller than the image_resizer's size, so that padding would misplace their boxes",
    "Make the model's preprocess give that size, or give the config the model's resizer.",
    refused_by=BAD_EXAMPLE,
)

_MASKS = F.groundtruth_instance_masks
_FEATURES = (
    F.image,
    F.true_image_shape,
    F.original_image_spatial_shape,
    F.original_image,
    F.image_additional_channels,
    F.context_features,
    F.valid_context_size,
    F.context_features_image_id_list,
)
_LABELS = (
    F.num_groundtruth_boxes,
    F.groundtruth_boxes,
    F.groundtruth_classes,
    F.groundtruth_weights,
    F.groundtruth_confidences,
    F.groundtruth_area,
    F.groundtruth_is_crowd,
    F.groundtruth_group_of,
    F.groundtruth_difficult,
    F.groundtruth_image_classes,
    F.groundtruth_labeled_classes,
    F.groundtruth_verified_neg_classes,
    F.groundtruth_not_exhaustive_classes,
    F.groundtruth_instance_masks,
    F.groundtruth_instance_mask_weights,
    F.groundtruth_keypoints,
    F.groundtruth_keypoint_visibilities,
    F.groundtruth_keypoint_weights,
    F.groundtruth_keypoint_depths,
    F.groundtruth_keypoint_depth_weights,
    F.groundtruth_dp_num_points,
    F.groundtruth_dp_part_ids,
    F.groundtruth_dp_surface_coords,
    F.groundtruth_track_ids,
)


@dataclass(frozen=True)
class StaticShapes:
    """Cuts or pads every known key, context features included, and reports the cuts."""

    sizes: PadToSizes
    context_features: Size = None
    context_feature_length: Size = None

    @tf.autograph.experimental.do_not_convert
    def __call__(self, example: Example) -> Example:
        padded = self.sizes(example)
        if F.context_features in example:
            padded |= self._context(example[F.context_features])
        if (ids := example.get(F.context_features_image_id_list)) is not None:
            padded[F.context_features_image_id_list] = padding.fit(ids, [self.context_features])
        return padded

    def _context(self, features: tf.Tensor) -> Example:
        if self.context_features is None:
            raise ConfigError(
                "The example has context features, but max_num_context_features is not given. "
                "In a pipeline config, it is in the model's faster_rcnn.context_config."
            )
        shape = tf.shape(features)
        valid = shape[0]
        limits = (
            (self.context_features, "context feature(s)", "max_num_context_features"),
            (self.context_feature_length, "context feature column(s)", "context_feature_length"),
        )
        for axis, (limit, items, setting) in enumerate(limits):
            if limit is not None:
                kind = padding.cut(limit, items, setting, is_default=setting in self.sizes.defaults)
                valid = data_warnings.report(kind, shape[axis] - limit, valid)
        fitted = padding.fit(features, [self.context_features, self.context_feature_length])
        return {F.context_features: fitted, F.valid_context_size: valid}


@dataclass(frozen=True)
class BatchFrame:
    """Makes coordinates fractions of a batch's padded images, where the images' sizes vary.

    Batching forgets each image's own size. So until then, coordinates are fractions of a size that
    follows from true_image_shape: the one that the resizer would pad it to.
    """

    resizer: Resizer
    kinds: tuple[Kind, ...] = keys.COORDINATE_KINDS  # those that are fractions

    def before_batching(self, example: Example) -> Example:
        """Changes nothing, unless a model's preprocess pads otherwise than the resizer."""
        image = example[F.image]
        if image.shape[:2].is_fully_defined():
            return example
        size = tf.cast(tf.shape(image)[:2], tf.float32)
        return scale_coordinates(example, size / self._own_size(example), self.kinds)

    def after_batching(self, batch: Example) -> Example:
        images = batch[F.image]
        if images.shape[1:3].is_fully_defined():
            return batch
        size = tf.cast(tf.shape(images)[1:3], tf.float32)
        return scale_coordinates(batch, self._own_size(batch) / size, self.kinds)

    def _own_size(self, example: Example) -> tf.Tensor:
        size = example[F.true_image_shape][..., :2]
        padded = self.resizer.padded_size(size)
        return tf.cast(size if padded is None else padded, tf.float32)


@dataclass(frozen=True)
class Outputs:
    """The last step for one example, and the last change to a batch."""

    shapes: StaticShapes
    include_source_id: bool = False
    mask_dtype: tf.DType | None = None  # None leaves the masks uint8, and their number free
    frame: BatchFrame | None = None  # None if a batch cannot pad its images

    def pad(self, example: Example, context: Context) -> Example:
        """A step that keeps the keys for `split`, and fixes each size but the number of masks."""
        example, sizes = self._report_smaller_image(example), self.shapes.sizes
        example = dict(self.frame.before_batching(example) if self.frame else example)
        masks = example.pop(_MASKS, None)
        example = self.shapes(example)
        if masks is not None:
            example[_MASKS] = padding.fit(masks[: sizes.boxes], [None, sizes.height, sizes.width])
        return {key: example[key] for key in (*_FEATURES, *_LABELS, F.source_id) if key in example}

    def _report_smaller_image(self, example: Example) -> Example:
        """Only a model's own preprocess can give one. The Object Detection API pads it too."""
        image, size = example[F.image], [self.shapes.sizes.height, self.shapes.sizes.width]
        if None in size or image.shape[:2] == size:
            return example
        smaller = tf.cast(tf.reduce_any(tf.shape(image)[:2] < size), tf.int32)
        boxes = data_warnings.report(_SMALLER, smaller, example[F.groundtruth_boxes])
        return {**example, F.groundtruth_boxes: boxes}

    @tf.autograph.experimental.do_not_convert
    def split(self, batch: Example) -> tuple[Example, Example]:
        """Returns the batch's features and labels."""
        batch = self.frame.after_batching(batch) if self.frame else batch
        features = {key: batch[key] for key in _FEATURES if key in batch}
        buckets = tf.strings.to_hash_bucket_fast(batch[F.source_id], HASH_BINS)
        features[HASH_KEY] = tf.cast(buckets, tf.int32)
        if self.include_source_id:
            features[F.source_id] = batch[F.source_id]
        labels = {key: batch[key] for key in _LABELS if key in batch}
        if F.groundtruth_difficult in labels:
            labels[F.groundtruth_difficult] = tf.cast(labels[F.groundtruth_difficult], tf.int32)
        if _MASKS in labels and self.mask_dtype is not None:
            labels[_MASKS] = _fill_masks(labels[_MASKS], self.shapes.sizes.boxes, self.mask_dtype)
        return features, labels


def _fill_masks(masks: tf.Tensor, count: Size, dtype: tf.DType) -> tf.Tensor:
    """Turns a batch's compact masks [B, n, H, W] into [B, count, H, W] of dtype.

    That can be gigabytes, nearly all zeros. Made after batching, it is written only once.
    """
    shape = tf.shape(masks)
    places = tf.stack(tf.meshgrid(tf.range(shape[0]), tf.range(shape[1]), indexing="ij"), axis=-1)
    filled = tf.scatter_nd(places, tf.cast(masks, dtype), [shape[0], count, shape[2], shape[3]])
    return tf.ensure_shape(filled, [masks.shape[0], count, *masks.shape[2:]])
