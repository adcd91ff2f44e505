"""What a reader's records say of their stored images, for `results.evaluate`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pycocotools.mask

from bakeline.builders import dataset_builder
from bakeline.builders.planning import source_labels
from bakeline.data.core import keys
from bakeline.data.layouts import detection
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.errors import ConfigError, DataError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

Json = dict[str, Any]

IMAGE_NAME = "image_name"

_KEPT_FIELDS = (
    *("label_map_path", "use_display_name", "layout", "feature", "sample_1_of_n_examples"),
    *("mask_type", "num_keypoints", "use_keypoint_label_map", "on_bad_record", "on_bad_annotation"),
    *("max_record_bytes", "max_image_pixels", "apply_exif_orientation", "index_dir"),
)
_DECIMALS = 3  # of a pixel. Records hold float32 fractions, whose error could decide a tie in IoU.


def label_maps(reader: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Each record's name, and its labels [H, W]. Takes a reader of either dialect."""
    for example in _examples(_plain(reader), keys.LABELS):
        yield _text(example.get(IMAGE_NAME, b"")), example[keys.LABELS][..., 0]


def objects(
    reader: InputReader, *, masks: bool, keypoints: int
) -> Iterator[tuple[str, Json, list[Json]]]:
    """Each record's source id and size, and its objects in COCO's form, with the reader's ids."""
    plain, remaps = _plain(reader), source_labels.remaps_of(reader)
    if keypoints:
        plain.num_keypoints = plain.num_keypoints or keypoints
    if masks:
        plain.load_instance_masks = True
    if masks and not reader.load_instance_masks:
        stored = (each[detection.MASK] for each in source_labels.first_records(reader))
        is_numerical = any(each.HasField("float_list") for each in stored)
        plain.mask_type = (
            input_reader_pb2.NUMERICAL_MASKS if is_numerical else input_reader_pb2.PNG_MASKS
        )
    for example in _examples(plain, F.groundtruth_classes):
        height, width = example[F.image].shape[:2]
        name, count = _text(example.get(F.source_id, b"")), len(example[F.groundtruth_boxes])
        if len(example[F.groundtruth_classes]) != count:
            raise DataError(f"Image {name!r} has boxes without a class. Store one for each box.")
        rows = [_row(example, i) for i in range(count)]
        for step in remaps:
            ids = (step.new_id(row["category_id"]) for row in rows)
            rows = [r | {"category_id": n} for r, n in zip(rows, ids, strict=True) if n is not None]
        yield name, {"height": height, "width": width}, rows


def _row(example: Json, i: int) -> Json:
    def of_object(key: str, otherwise: Any) -> Any:
        return example[key][i] if len(example.get(key, ())) else otherwise

    size = np.array(example[F.image].shape[:2])
    low, high = example[F.groundtruth_boxes][i].reshape(2, 2) * size
    box = np.hstack([low[::-1], (high - low)[::-1]]).round(_DECIMALS).tolist()
    row, area = {"bbox": box}, box[2] * box[3]
    if F.groundtruth_instance_masks in example:
        mask = of_object(F.groundtruth_instance_masks, np.zeros(size)) > 0
        nearest = (np.arange(new) * old // new for old, new in zip(mask.shape, size, strict=True))
        mask = np.asfortranarray(mask[np.ix_(*nearest)], np.uint8)
        row["segmentation"], area = pycocotools.mask.encode(mask), int(mask.sum())
    if F.groundtruth_keypoints in example:
        unseen = np.full(example[F.groundtruth_keypoints].shape[1:], np.nan)
        points = (of_object(F.groundtruth_keypoints, unseen) * size)[:, ::-1].round(_DECIMALS)
        visible = ~np.isnan(points).any(axis=1)
        row["keypoints"] = np.column_stack([np.nan_to_num(points), 2 * visible]).ravel().tolist()
        row["num_keypoints"] = int(visible.sum())
    return row | {
        "category_id": int(example[F.groundtruth_classes][i]),
        "area": float(of_object(F.groundtruth_area, area)),
        "iscrowd": int(of_object(F.groundtruth_is_crowd, 0)),
    }


def _plain(reader: Any) -> InputReader:
    """A reader of the same records, that gives each one once, in order and unchanged."""
    if isinstance(reader, InputReader):
        paths = list(reader.tf_record_input_reader.input_path)
        weights = reader.sample_from_datasets_weights or [1] * len(paths)
        paths = [path for path, weight in zip(paths, weights, strict=True) if weight]
    else:
        blocks = (block for block in reader.tf_record_input_reader if block.repetitions)
        paths = [path for block in blocks for path in block.input_path]
    return InputReader(
        **{field.name: value for field, value in reader.ListFields() if field.name in _KEPT_FIELDS},
        tf_record_input_reader={"input_path": paths},
        shuffle=False,
        num_epochs=1,
        num_readers=1,
        kernel_device=input_reader_pb2.CPU,
    )


def _examples(plain: InputReader, needed: str) -> Iterator[Json]:
    for batch in dataset_builder.build_on_device(plain, 1, framework="array"):
        if needed not in batch:
            raise ConfigError(
                f"The reader's records have no {needed} to compare these predictions with. Pass "
                "the reader that gave the batches."
            )
        yield {key: values[0] for key, values in batch.items()}


def _text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")
