"""A model's predictions: back in the stored images, out as COCO results, and scored."""

import collections
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pycocotools.mask
from scipy import ndimage

from bakeline.builders import scores as figures
from bakeline.builders import truth
from bakeline.builders.planning import output_plan, segmentation_plan, source_labels
from bakeline.data.core import keys
from bakeline.data.standard_fields import InputDataFields as F
from bakeline.data.steps.detection.model_inputs import HASH_KEY
from bakeline.data.steps.image.pads import RandomSelfConcatImage
from bakeline.data.steps.image_step import MixingStep
from bakeline.data.steps.output import ORIGINAL_CORNERS, PLACE_KEYS, OutputBlock
from bakeline.data.storage.writing import atomic_files
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime.arrays import adopt, move
from bakeline.protos.input_reader_pb2 import InputReader

__all__ = ["Detections", "LabelMap", "evaluate", "to_original", "write_coco"]

_LOG = logging.getLogger("bakeline")

_NO_CATEGORY = -1
_SHAPES = {"boxes": (4,), "classes": (), "scores": (), "masks": (1, 1), "keypoints": (0, 2)}


@dataclass(frozen=True)
class Detections:
    """The objects of one stored image, in its pixels."""

    source_id: str
    boxes: np.ndarray  # float [N, 4]: left, top, right, bottom
    classes: np.ndarray  # int [N]: the label map's ids
    scores: np.ndarray  # float [N]
    masks: np.ndarray | None = None  # bool [N, height, width]
    keypoints: np.ndarray | None = None  # float [N, K, 2]: x and y, or NaN
    # The annotations' own id of each class, if known. None for one that joins several of theirs.
    category_ids: Mapping[int, int | str | None] = field(default_factory=dict, repr=False)
    id_is_text: bool = False  # whether the annotations have source_id as text, even if it is digits


@dataclass(frozen=True)
class LabelMap:
    """The class of each pixel of one stored image."""

    source_id: str  # its image_name
    labels: np.ndarray  # uint8 [height, width]; the ignore label where a crop hid it from the model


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

    Args:
        reader: the one that gave the batch.
        batch: its dict, its TORCHVISION targets, or the features of `eval_input`.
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
        fill = _ignore_labels(reader)[0]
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


def write_coco(
    path: str | os.PathLike[str],
    detections: Iterable[Detections],
    *,
    category_offset: int | None = None,
    masks: bool = True,
    overwrite: bool = False,
) -> None:
    """Writes the JSON that pycocotools' loadRes takes, with the ids of the dataset's annotations.

    If no image has an object, it gets one row of the category -1, since loadRes needs a row.

    Args:
        path: the file.
        detections: those of `to_original`.
        category_offset: if given, category ids are the reader's plus this.
        masks: whether masks are written. They replace the boxes, by whose areas pycocotools would
            size them. To score the boxes too, write a second file without masks.
        overwrite: whether an existing file may be replaced.
    """
    with atomic_files([Path(path).expanduser()], overwrite=overwrite) as (draft,):
        rows, kinds, image = [], dict[frozenset[str], str](), None
        for image in detections:
            own = list(_coco_rows(image, category_offset, masks))
            kinds |= {frozenset(row): image.source_id for row in own[:1]}
            rows += own
        _require_one_kind(kinds)
        if image is None:
            _LOG.warning("%s is empty, as no image was given. pycocotools cannot load it.", path)
        elif not rows:
            nothing = {"category_id": _NO_CATEGORY, "bbox": [0, 0, 0, 0], "score": 0}
            rows = [{"image_id": _image_id(image.source_id, image.id_is_text), **nothing}]
        draft.write_text(json.dumps(rows), "utf-8")


def evaluate(
    reader: Any,
    found: Iterable[Detections | LabelMap],
    *,
    keypoint_sigmas: Sequence[float] | None = None,
) -> dict[str, float]:
    """Scores predictions against all of the reader's records, also those that have none.

    Detections get pycocotools' figures: "AP", "AP50", "AP75", "APs", "APm", "APl", "AR1", "AR10",
    "AR", "ARs", "ARm" and "ARl". If they have masks or keypoints, those get theirs too, after
    "mask_" and "keypoint_". A figure is -1 where the records have no object of its size.

    Label maps get "mIoU", "pixel_accuracy", and "IoU_0" and so on for each class that occurs.
    Pixels whose true label is one of the reader's ignore labels do not count.

    Args:
        reader: the one that gave the batches.
        found: what `to_original` gave, in any order, and at most once for each image.
        keypoint_sigmas: how far off each keypoint may be, as COCO has them for its 17.
    """
    given: list[Any] = list(found)
    if len(kinds := set(map(type, given))) > 1 or not kinds <= {Detections, LabelMap}:
        raise DataError(
            "evaluate takes one flat list of what to_original gives. Collect it with "
            "found += results.to_original(...)."
        )
    if LabelMap in kinds or not isinstance(reader, InputReader):
        return figures.overlaps(_label_pairs(reader, given), _ignore_labels(reader))
    return _coco_figures(reader, given, keypoint_sigmas)


def _coco_figures(
    reader: InputReader, found: list[Detections], sigmas: Sequence[float] | None
) -> dict[str, float]:
    kinds = {
        (
            each.masks is not None,
            0 if each.keypoints is None else each.keypoints.shape[1],
        ): each.source_id
        for each in [each for each in found if len(each.boxes)] or found[:1]
    }
    _require_one_kind(kinds)
    has_masks, points = next(iter(kinds), (False, 0))
    figures.require_sigmas(sigmas, points)
    records = list(truth.objects(reader, masks=has_masks, keypoints=points))
    are_text = source_labels.of_reader(reader).image_ids_are_text
    ids = {name: _image_id(name, are_text) for name, _, _ in records}
    _require_once([name for name, _, _ in records], "The records have", "Give each its own.")
    _require_once([each.source_id for each in found], "found has", "Predict for one epoch.")
    for name in (each.source_id for each in found if each.source_id not in ids):
        raise _unknown_image(name)
    # pycocotools breaks ties between scores by the order of the images' ids.
    order = sorted(ids, key=lambda name: (isinstance(ids[name], str), ids[name]))
    numbers, classes = {name: n for n, name in enumerate(order)}, output_plan.class_ids(reader)
    images = [{"id": numbers[name], **size} for name, size, _ in records]
    stored = [
        row | {"image_id": numbers[name]}
        for name, _, rows in records
        for row in rows
        if classes is None or row["category_id"] in classes
    ]
    result: dict[str, float] = {}
    for kind in ["bbox", *["segm"] * has_masks, *["keypoints"] * bool(points)]:
        rows = [
            row | {"image_id": numbers[each.source_id]}
            for each in found
            for row in _coco_rows(each, 0, masks=kind == "segm")
        ]
        result |= figures.coco(images, stored, rows, kind, sigmas)
    return result


def _require_one_kind(kinds: Mapping[Any, str]) -> None:
    """Takes the source id of one image of each kind."""
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise DataError(
            f"Of the images {first!r} and {second!r}, only one has masks or keypoints. Give them "
            "for all images or for none."
        )


def _require_once(names: list[str], owner: str, cure: str) -> None:
    for name, count in collections.Counter(names).most_common(1):
        if count > 1:
            raise DataError(f"{owner} the source id {name!r} {count} times. {cure}")


def _unknown_image(name: str) -> DataError:
    return DataError(
        f"The reader has no record left for a prediction for the image {name!r}. Pass the reader "
        "that gave the batches, and predict for one epoch."
    )


def _label_pairs(reader: Any, found: list[LabelMap]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Images of one name, as from several folders, are paired in their order."""
    waiting, seen = collections.defaultdict[str, list[np.ndarray]](list), set[str]()
    for each in found[::-1]:
        waiting[each.source_id].append(each.labels)
    for name, true in truth.label_maps(reader):
        if name in seen and reader.shuffle:
            raise ConfigError(
                f"Several records have the name {name!r}, so only their order tells them apart. "
                "Set shuffle: false in the reader."
            )
        seen.add(name)
        labels = waiting[name].pop() if waiting[name] else 0 * true + _ignore_labels(reader)[0]
        if labels.shape != true.shape:
            raise DataError(
                f"Image {name!r} has labels of {list(true.shape)}, but a prediction of "
                f"{list(labels.shape)}. Take the predictions from to_original."
            )
        yield true, labels
    for name in (name for name in waiting if waiting[name]):
        raise _unknown_image(name)


def _ignore_labels(reader: Any) -> list[int]:
    """The one that pads comes first."""
    listed = getattr(reader, "ignore_label", ())
    return [segmentation_plan.padding_label(listed), *listed]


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
    names = batch.get(F.source_id, batch.get(truth.IMAGE_NAME))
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


def _image_id(name: str, is_text: bool) -> int | str:
    if not name:
        raise DataError(
            "An image has no source id, by which COCO results name it. Store image/source_id in "
            "the records, and for eval_input, set include_source_id in the reader."
        )
    return int(name) if re.fullmatch("0|-?[1-9][0-9]*", name) and not is_text else name


def _category_id(image: Detections, class_id: int) -> int | str:
    """A class that the annotations lack keeps its id, unless one of theirs has it."""
    if class_id not in image.category_ids:
        return _NO_CATEGORY if class_id in image.category_ids.values() else class_id
    if (own := image.category_ids[class_id]) is None:
        raise ConfigError(
            f"The class {class_id} joins several of the annotations' categories, so it has no id "
            "there. To write the reader's ids, pass category_offset=0."
        )
    return own


def _coco_rows(image: Detections, offset: int | None, masks: bool) -> Iterable[dict[str, Any]]:
    image_id = _image_id(image.source_id, image.id_is_text)
    if not (np.isfinite(image.boxes).all() and np.isfinite(image.scores).all()):
        raise DataError(f"Image {image.source_id!r} has NaN or infinite boxes or scores.")
    for i, (left, top, right, bottom) in enumerate(image.boxes.tolist()):
        class_id = int(image.classes[i])
        row: dict[str, Any] = {
            "image_id": image_id,
            "category_id": _category_id(image, class_id) if offset is None else class_id + offset,
            "score": float(image.scores[i]),
        }
        if masks and image.masks is not None:
            runs = pycocotools.mask.encode(np.asfortranarray(image.masks[i] >= 0.5, np.uint8))
            row["segmentation"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        else:
            row["bbox"] = [left, top, right - left, bottom - top]
        if image.keypoints is not None:
            visible = ~np.isnan(points := image.keypoints[i]).any(axis=1)
            row["keypoints"] = np.column_stack([np.nan_to_num(points), visible]).ravel().tolist()
        yield row


def _on_host(array: Any) -> np.ndarray:
    return move(adopt(array), None)
