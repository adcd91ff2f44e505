"""Detections as the rows of COCO's results, with the annotations' own ids."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pycocotools.mask

from bakeline.builders.predictions.found import Detections
from bakeline.data.storage.writing import atomic_files
from bakeline.errors import ConfigError, DataError

_LOG = logging.getLogger("bakeline")


_NO_CATEGORY = -1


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
            own = list(rows_of(image, category_offset, masks))
            kinds |= {frozenset(row): image.source_id for row in own[:1]}
            rows += own
        require_one_kind(kinds)
        if image is None:
            _LOG.warning("%s is empty, as no image was given. pycocotools cannot load it.", path)
        elif not rows:
            nothing = {"category_id": _NO_CATEGORY, "bbox": [0, 0, 0, 0], "score": 0}
            rows = [{"image_id": id_of_image(image.source_id, image.id_is_text), **nothing}]
        draft.write_text(json.dumps(rows), "utf-8")


def require_one_kind(kinds: Mapping[Any, str]) -> None:
    """Takes the source id of one image of each kind."""
    if len(kinds) > 1:
        first, second, *_ = kinds.values()
        raise DataError(
            f"Of the images {first!r} and {second!r}, only one has masks or keypoints. Give them "
            "for all images or for none."
        )


def id_of_image(name: str, is_text: bool) -> int | str:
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


def rows_of(image: Detections, offset: int | None, masks: bool) -> Iterable[dict[str, Any]]:
    image_id = id_of_image(image.source_id, image.id_is_text)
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
