"""COCO-Stuff, from its JSON annotations or its `stuffthingmaps` PNG files."""

import functools
import json
import logging
import os
from typing import Any

import numpy as np

from bakeline.data.codecs.coco_masks import decode_mask
from bakeline.data.core.keys import IGNORE_LABEL
from bakeline.data.people import files
from bakeline.data.people.dataset import Dataset, Row
from bakeline.data.people.items import PATH, Field, Item
from bakeline.data.people.scene import Scene
from bakeline.data.people.transforms import Transform
from bakeline.errors import DataError

_LOG = logging.getLogger("bakeline")

_FIRST_STUFF, _LAST_STUFF = 92, 182


class CocoStuff(Dataset):
    """Items hold `img`, `orig-img` (not normalised), `gt-seg`, `path` and `gt-path`.

    `gt-seg` is int64 [H, W] of train ids: the rank of each raw id, or 255 where unlabelled.
    """

    def __init__(
        self,
        name: str,
        rows: list[Row],
        raw_classes: dict[int, str],
        transform: Transform,
        seed: int | None = None,
    ) -> None:
        self.transform = transform
        self._conversion = np.full(256, IGNORE_LABEL, np.uint8)
        self._conversion[sorted(raw_classes)] = np.arange(len(raw_classes))
        header = {
            "img": transform.image_field,
            "orig-img": transform.image_field,
            "gt-seg": Field(transform.size, IGNORE_LABEL, np.int64),
            "path": PATH,
            "gt-path": PATH,
        }
        info = {
            "raw_classes": raw_classes,
            "conversion": self._conversion.astype(np.int64),
            "num_classes": len(raw_classes),
            "ignore_label": IGNORE_LABEL,
            **transform.info,
        }
        super().__init__(name, rows, header, info, seed)

    def _load(self, row: Row, rng: np.random.Generator) -> Item:
        image = files.read_image(row["path"])
        raw = _paint(row, *image.shape[:2]) if "segments" in row else _read_map(row["gt-path"])
        scene = Scene(image, mask=self._conversion[raw], mask_fill=IGNORE_LABEL)
        scene = self.transform(scene, rng, row["path"])
        return {
            "img": self.transform.pixels(scene),
            "orig-img": Transform().pixels(scene),
            "gt-seg": scene.mask,
        }


def read_annotations(source_file: str, image_dir: str) -> tuple[list[Row], dict[int, str]]:
    """The rows of a COCO JSON file, and its classes' names by raw id."""
    try:
        with open(source_file, "rb") as file:
            document = json.load(file)
        rows, classes = _parse(document, source_file, image_dir)
    except KeyError as error:
        raise DataError(f"{source_file} is not in COCO's format: {error} is missing.") from error
    except (TypeError, ValueError) as error:
        raise DataError(f"{source_file} cannot be read as COCO JSON: {error}") from error
    return rows, classes


def scan_maps(map_dir: str, image_dir: str) -> tuple[list[Row], dict[int, str]]:
    """Pairs each image with the PNG of its name. These files carry no class names."""
    rows, names = [], files.image_names(image_dir)
    maps = {name[:-4] for name in files.image_names(map_dir) if name.endswith(".png")}
    missing = maps - {os.path.splitext(name)[0] for name in names}  # for the builder to report
    for name in [*names, *(f"{stem}.jpg" for stem in sorted(missing))]:
        path = os.path.join(image_dir, name)
        labels = os.path.join(map_dir, f"{os.path.splitext(name)[0]}.png")
        files.first_existing(labels, advice=f"{path} needs its labels.")
        rows.append({"path": path, "gt-path": labels})
    raw_ids = range(1, _LAST_STUFF + 1)
    return rows, {raw: f"{'thing' if raw < _FIRST_STUFF else 'stuff'} {raw}" for raw in raw_ids}


def _parse(document: Any, path: str, image_dir: str) -> tuple[list[Row], dict[int, str]]:
    classes = {category["id"]: category["name"] for category in document["categories"]}
    classes.pop(0, None)  # unlabelled
    if not all(0 < raw < IGNORE_LABEL for raw in classes):
        raise ValueError(f"category ids must be 0 to {IGNORE_LABEL - 1}")
    rows: dict[int, Row] = {
        image["id"]: {
            "path": os.path.join(image_dir, image["file_name"]),
            "gt-path": path,
            "segments": [],
        }
        for image in document["images"]
    }
    for number, annotation in enumerate(document["annotations"]):
        image, raw = annotation["image_id"], annotation["category_id"]
        if image not in rows or (raw and raw not in classes):
            unlisted = f"image {image}" if image not in rows else f"category {raw}"
            raise ValueError(f"annotation {number} has {unlisted}, which the file does not list")
        rows[image]["segments"].append((raw, annotation["segmentation"]))
    return list(rows.values()), dict(sorted(classes.items()))


def _paint(row: Row, height: int, width: int) -> np.ndarray:
    raw = np.zeros((height, width), np.uint8, order="F")  # the order of decoded masks
    for raw_id, segmentation in row["segments"]:
        try:
            mask = decode_mask(segmentation, height, width)
        except DataError as error:
            raise DataError(f"{row['gt-path']}, for {row['path']}: {error}") from error
        raw[mask] = raw_id
        if not mask.any():
            _warn_of_blank_segment(row["gt-path"], row["path"], raw_id)
    return raw


@functools.cache  # so that later epochs do not repeat it
def _warn_of_blank_segment(source: str, image: str, raw_id: int) -> None:
    _LOG.warning("%s, for %s: a segment of category %d covers no pixel.", source, image, raw_id)


def _read_map(path: str) -> np.ndarray:
    """The PNG files hold each raw id less 1, so that unlabelled wraps around to 255."""
    raw = files.read_labels(path) + np.uint8(1)
    if raw.max() > _LAST_STUFF:
        raise DataError(f"{path} holds {raw.max() - 1}, but stuffthingmaps use 0 to 181 and 255.")
    return raw
