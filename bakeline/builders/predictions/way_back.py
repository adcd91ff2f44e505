"""Brings predictions from a batch back to the stored images."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from bakeline.builders.planning import output_plan, segmentation_plan, source_labels
from bakeline.builders.predictions.found import Detections, LabelMap
from bakeline.builders.predictions.truth import IMAGE_NAME
from bakeline.data.core import keys
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.model_inputs import HASH_KEY
from bakeline.data.steps.image.pads import RandomSelfConcatImage
from bakeline.data.steps.image_step import MixingStep
from bakeline.data.steps.output import ORIGINAL_CORNERS, PLACE_KEYS, OutputBlock
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime.arrays import adopt, move
from bakeline.protos.input_reader_pb2 import InputReader

_SHAPES = {"boxes": (4,), "classes": (), "scores": (), "masks": (1, 1), "keypoints": (0, 2)}


def to_original(
    reader: Any,
    batch: Any,
    boxes: Any = None,
    classes: Any = None,
    scores: Any = None,
    *,
    masks: Any = None,
    keypoints: Any = None,
    masks_in_boxes: bool = False,
    label_maps: Any = None,
) -> list[Any]:
    """Undoes the reader's steps and its output block. Padding rows are left out.

    The predictions are arrays of any library, or lists with one for each image. For each image,
    boxes and classes give a `Detections`, and label_maps a `LabelMap`.

    A step that mixes examples, or a user_step, cannot be undone. Keypoints get their sides back.

    Args:
        reader: the one that gave the batch.
        batch: its dict, its TORCHVISION pair or targets, or the features of `eval_input`.
        boxes: [B, N, 4], in the output's format. For `eval_input`, that is YXYX in fractions of the
            padded image.
        classes: [B, N], as the output has them. For `eval_input`, from 0, and padded with -1.
        scores: [B, N]. By default, ones.
        masks: [B, N, h, w], of any size, over the whole of the batch's image. They count from 0.5.
        keypoints: [B, N, K, 2], in the output's format.
        masks_in_boxes: whether each mask covers just its box, as Mask R-CNN's do.
        label_maps: class ids [B, h, w] or [B, h, w, 1], of any size, over the whole of the batch's
            image. They come in place of all other predictions.
    """
    output, frames = _frames(reader, batch)
    given = {
        "boxes": boxes,
        "classes": classes,
        "scores": scores,
        "masks": masks,
        "keypoints": keypoints,
        "label_maps": label_maps,
    }
    given = {name: values for name, values in given.items() if values is not None}
    wrong = not given.keys() >= {"boxes", "classes"} or "label_maps" in given
    if wrong and given.keys() != {"label_maps"}:
        raise ConfigError("to_original takes either boxes and classes, or label_maps= alone.")
    if label_maps is None and keys.LABELS in batch and F.groundtruth_boxes not in batch:
        raise ConfigError(
            "These are segmentation records, which have no objects. Pass the predicted class ids "
            "as label_maps=."
        )
    for name, values in given.items():
        if (count := values.shape[0] if hasattr(values, "shape") else len(values)) != len(frames):
            raise DataError(f"The batch has {len(frames)} images, but {name} has {count}.")
    rows = (
        {name: _on_host(values[i]) for name, values in given.items()} for i in range(len(frames))
    )
    if label_maps is not None:
        fill = segmentation_plan.ignore_labels(reader)[0]
        return [_label_map(f, own["label_maps"], fill) for f, own in zip(frames, rows, strict=True)]
    source = source_labels.of_reader(reader)
    return [
        replace(
            _of_image(reader, output, frame, own, masks_in_boxes),
            source_id=frame.source_id if source.has_image_ids else "",
            category_ids=source.category_ids,
            id_is_text=source.image_ids_are_text,
        )
        for frame, own in zip(frames, rows, strict=True)
    ]


@dataclass(frozen=True)
class _Frame:
    source_id: str
    original: np.ndarray  # the stored image's size
    unit: np.ndarray  # the size that fractions are of
    padded: np.ndarray  # that of the batch's images
    corners: np.ndarray

    @property
    def forward(self) -> np.ndarray:
        """[2, 2]: what the steps did to the stored image's y and x."""
        return ((self.corners[[2, 1]] - self.corners[0].astype(float)) / self.original[:, None]).T

    def sampled(self, plane: np.ndarray, start: Any, extent: Any, **options: Any) -> np.ndarray:
        """The stored image's part of a plane that covers extent, from start, of the batch's."""
        steps = plane.shape / np.maximum(extent, 1e-6)
        matrix = self.forward * steps[:, None]
        offset = (self.corners[0] - start) * steps + matrix.sum(axis=1) / 2 - 0.5
        shape = tuple(self.original)
        return ndimage.affine_transform(
            plane, matrix, offset, shape, mode="grid-constant", **options
        )


def _is_target(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() >= set(PLACE_KEYS)


def _frames(reader: Any, batch: Any) -> tuple[OutputBlock, list[_Frame]]:
    for step in source_labels.steps_of(reader, MixingStep, RandomSelfConcatImage):
        raise ConfigError(f"{step.name} joins several images, so there is no way back to one.")
    if isinstance(batch, list | tuple) and len(batch) == 2 and isinstance(batch[1], list | tuple):
        batch = batch[1]  # of TORCHVISION's images and targets
    if isinstance(batch, list | tuple) and all(_is_target(each) for each in batch):
        batch = {key: [each[key] for each in batch] for key in PLACE_KEYS}
        batch[F.source_id] = [
            _on_host(name).astype(np.uint8).tobytes() for name in batch[F.source_id]
        ]
    given = batch.keys() if isinstance(batch, Mapping) else set()
    if F.true_image_shape in given and len(getattr(batch[F.true_image_shape], "shape", ())) == 1:
        raise ConfigError("to_original takes a batch. Give the reader a batch_size, such as 1.")
    if reader.HasField("output") and given >= set(PLACE_KEYS) - {F.source_id}:
        output = output_plan.build(reader)
    elif HASH_KEY in given and not reader.step:
        output = OutputBlock(dense_classes=True, padding_class=-1)
    elif output_plan.changes_examples(reader):
        raise ConfigError(
            "to_original needs the keys that tell where each stored image has gone, and the batch "
            "lacks them. Give the output block form: DICT and no x or y, and pass the whole batch. "
            "A detector's TORCHVISION targets have those keys too."
        )
    else:
        raise ConfigError(
            "to_original needs a reader with an output block: add output {} to it. The features of "
            "eval_input need none, if their reader has no steps."
        )
    frames, start = [], 2 if output.channels_first else 1
    names = batch.get(F.source_id, batch.get(IMAGE_NAME))
    for i, shape in enumerate(batch[F.true_image_shape]):
        true, original = _on_host(shape)[:2], _on_host(batch[F.original_image_spatial_shape][i])
        padded = np.array(batch[F.image].shape[start : start + 2]) if F.image in batch else true
        name = b"" if names is None else np.asarray(names[i]).item()
        if ORIGINAL_CORNERS in batch:
            unit, corners = true, _on_host(batch[ORIGINAL_CORNERS][i])
        else:
            unit, corners = padded, np.array([[0, 0], [0, 1], [1, 0]]) * true
        frames.append(
            _Frame(name.decode(errors="surrogateescape"), original, unit, padded, corners)
        )
    return output, frames


def _real_rows(
    output: OutputBlock, rows: dict[str, np.ndarray], image: str
) -> dict[str, np.ndarray]:
    """Checks one image's predictions, and leaves the padding out."""
    count = len(rows["boxes"])
    rows = {"scores": np.ones(count), **rows}
    for name, values in rows.items():
        if values.shape == (0,):
            values = values.reshape(0, *_SHAPES[name])
        elif name == "masks" and values.ndim == 4 and values.shape[1] == 1:
            values = values[:, 0]
        widths = {"boxes": (4,), "keypoints": (2, 3)}.get(name, values.shape[-1:])
        if values.ndim != len(_SHAPES[name]) + 1 or values.shape[-1] not in widths:
            raise DataError(
                f"{image} has {name} of the shape {list(values.shape)}; see to_original."
            )
        if len(values) != count and name != "masks":
            raise DataError(f"{image} has {count} boxes, but {len(values)} {name}.")
        rows[name] = values
    classes, is_dense = rows["classes"], output.dense_classes
    is_padding = (classes == output.padding_class) & (
        is_dense | (classes < 0) | ~rows["boxes"].any(axis=1)
    )
    real = np.flatnonzero(~is_padding)
    if len(rows.get("masks", classes)) <= real.max(initial=-1):  # A batch pads these less.
        raise DataError(f"{image} has {len(real)} boxes, but {len(rows['masks'])} masks.")
    rows = {name: values[real] for name, values in rows.items()}
    if not all(np.isfinite(rows[name]).all() for name in ("boxes", "classes", "scores")):
        raise DataError(f"{image} has NaN or infinite boxes, classes or scores.")
    classes, stop = rows["classes"].astype(np.int64), len(output.class_ids or ()) or np.inf
    if (classes != rows["classes"]).any() or (
        is_dense and ((classes < 0) | (classes >= stop)).any()
    ):
        raise DataError(
            f"{image} has classes that the reader does not give. They come before the scores."
        )
    return rows | {"classes": classes}


def _of_image(
    reader: InputReader,
    output: OutputBlock,
    frame: _Frame,
    rows: dict[str, np.ndarray],
    in_boxes: bool,
) -> Detections:
    rows = _real_rows(output, rows, f"Image {frame.source_id!r}")
    origin, forward = frame.corners[0].astype(float), frame.forward
    back = np.linalg.inv(forward).T
    boxes = output.plain_boxes(rows["boxes"], frame.unit)
    corners = ((boxes[:, [[0, 1], [0, 3], [2, 1], [2, 3]]] - origin) @ back).clip(0, frame.original)
    masks = points = None
    if "keypoints" in rows:
        points = ((output.plain_points(rows["keypoints"], frame.unit) - origin) @ back)[..., ::-1]
        if len(points):
            points = points[:, source_labels.keypoint_order(reader, forward, points.shape[1])]
    if "masks" in rows:
        masks = np.zeros((len(boxes), *frame.original), bool)
        for result, mask, box in zip(masks, rows["masks"], boxes, strict=True):
            start, extent = (box[:2], box[2:] - box[:2]) if in_boxes else (0, frame.padded)
            result[:] = frame.sampled(mask.astype(np.float32), start, extent, order=1) >= 0.5
    plain = np.hstack([corners.min(axis=1)[:, ::-1], corners.max(axis=1)[:, ::-1]])
    return Detections(
        frame.source_id, plain, output.plain_classes(rows["classes"]), rows["scores"], masks, points
    )


def _label_map(frame: _Frame, labels: np.ndarray, fill: int) -> LabelMap:
    plane = labels[..., 0] if labels.shape[2:] == (1,) else labels
    if plane.ndim != 2 or not plane.size or (plane != plane.astype(np.uint8)).any():
        raise DataError(
            f"Image {frame.source_id!r} has a label map of {labels.dtype} {list(labels.shape)}. "
            "Give [height, width] of class ids from 0 to 255, such as the argmax of the scores."
        )
    moved = frame.sampled(plane.astype(np.uint8), 0, frame.padded, order=0, cval=fill)
    return LabelMap(frame.source_id, moved)


def _on_host(array: Any) -> np.ndarray:
    return move(adopt(array), None)
