"""The baseline: a detection pipeline in plain tf.data, in the Object Detection API's order.

It decodes everything, casts to float, augments, normalises, resizes, pads and batches. It shares no
code with bakeline, checks nothing, and makes only the main keys.
"""

import tensorflow as tf

from benchmarks.photos import CLASSES

MAX_BOXES = 100

_CORNERS = [f"image/object/bbox/{name}" for name in ("ymin", "xmin", "ymax", "xmax")]
_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature([], tf.string),
    "image/source_id": tf.io.FixedLenFeature([], tf.string),
    "image/object/class/label": tf.io.FixedLenSequenceFeature([], tf.int64, allow_missing=True),
    "image/object/mask": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True),
    **{key: tf.io.FixedLenSequenceFeature([], tf.float32, allow_missing=True) for key in _CORNERS},
}


def dataset(paths, *, size, batch_size, masks, crop, flip_probability, shuffle):
    """Batches of (features, labels), endlessly."""

    def transform(record):
        parsed = tf.io.parse_single_example(record, _FEATURES)
        image = tf.cast(tf.io.decode_jpeg(parsed["image/encoded"], channels=3), tf.float32)
        rows = {
            "boxes": tf.stack([parsed[key] for key in _CORNERS], axis=1),
            "classes": parsed["image/object/class/label"],
        }
        if masks:
            rows["instance_masks"] = tf.map_fn(
                _decode_mask, parsed["image/object/mask"], fn_output_signature=tf.float32
            )
        if tf.random.uniform([]) < flip_probability:
            image, rows = _flip(image, rows)
        if crop and tf.random.uniform([]) >= 0.15:
            image, rows = _ssd_crop(image, rows)
        image = tf.compat.v1.image.resize(image * (2 / 255) - 1, [size, size])
        if masks:
            stack = rows["instance_masks"][..., None]
            rows["instance_masks"] = tf.compat.v1.image.resize(stack, [size, size], 1)[..., 0]
        rows["classes"] = tf.one_hot(rows["classes"] - 1, CLASSES)
        labels = {f"groundtruth_{key}": _pad(value) for key, value in rows.items()}
        labels["num_groundtruth_boxes"] = tf.shape(rows["boxes"])[0]
        bucket = tf.strings.to_hash_bucket_fast(parsed["image/source_id"], 2**31)
        return {"image": image, "hash": tf.cast(bucket, tf.int32)}, labels

    files = tf.data.Dataset.from_tensor_slices(paths)
    records = (files.shuffle(100) if shuffle else files).repeat()
    records = records.interleave(tf.data.TFRecordDataset, len(paths), 32, tf.data.AUTOTUNE)
    records = records.shuffle(256) if shuffle else records
    examples = records.map(transform, num_parallel_calls=tf.data.AUTOTUNE)
    return examples.batch(batch_size, drop_remainder=True).prefetch(2)


def _decode_mask(png):
    return tf.cast(tf.io.decode_png(png, channels=1)[..., 0] > 0, tf.float32)


def _flip(image, rows):
    ymin, xmin, ymax, xmax = tf.unstack(rows["boxes"], axis=1)
    rows = {**rows, "boxes": tf.stack([ymin, 1 - xmax, ymax, 1 - xmin], axis=1)}
    if "instance_masks" in rows:
        rows["instance_masks"] = tf.reverse(rows["instance_masks"], [2])
    return tf.reverse(image, [1]), rows


def _ssd_crop(image, rows):
    boxes = rows["boxes"]
    choice = tf.random.uniform([], maxval=7, dtype=tf.int32)
    overlap = tf.gather([0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0], choice)
    begin, size, window = tf.image.sample_distorted_bounding_box(
        tf.shape(image),
        boxes[None],
        min_object_covered=overlap,
        aspect_ratio_range=(0.5, 2),
        area_range=(0.1, 1),
        use_image_if_no_bounding_boxes=True,
    )
    low, high = tf.tile(window[0, 0, :2], [2]), tf.tile(window[0, 0, 2:], [2])
    clipped = tf.clip_by_value(boxes, low, high)
    inside = _area(clipped) / _area(boxes)
    kept = tf.where((inside > 0) & (inside >= overlap))[:, 0]
    rows = {**rows, "boxes": (clipped - low) / (high - low)}
    image = tf.ensure_shape(tf.slice(image, begin, size), [None, None, 3])
    return image, {key: tf.gather(value, kept) for key, value in rows.items()}


def _area(boxes):
    return tf.reduce_prod(boxes[:, 2:] - boxes[:, :2], axis=1)


def _pad(value):
    after = [[0, MAX_BOXES - tf.shape(value)[0]]] + [[0, 0]] * (value.shape.rank - 1)
    return tf.ensure_shape(tf.pad(value, after), [MAX_BOXES, *value.shape[1:]])
