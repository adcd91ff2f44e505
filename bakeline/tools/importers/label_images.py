"""Reads an image and its class labels into the fields of a segmentation record."""

import os
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bakeline.data import cityscapes
from bakeline.errors import DataError
from bakeline.tools.importers import image_files
from bakeline.tools.importers.label_pairs import Pair


class Survey(NamedTuple):
    size: tuple[int, int]  # the height and width that both files have
    counts: np.ndarray  # int64 [256]: the pixels of each label


def survey(pair: Pair, *, exif: str | None = None, threshold: int | None = None) -> Survey:
    """Decodes the labels, and reads only the header of the image."""
    _, size, ids = _labels(pair, exif, threshold)
    counts = np.zeros(256) if ids is None else Image.fromarray(ids).histogram()
    return Survey(size, np.array(counts, np.int64))


def read(pair: Pair, *, exif: str | None = None, threshold: int | None = None) -> dict[str, Any]:
    """The arguments of `layouts.segmentation.encode`.

    Args:
        pair: the files.
        exif: whether they fit each other "upright" or as "stored". None goes by their sizes.
        threshold: if given, labels become 1 from this value up, and 0 below it.
    """
    shown, (height, width), ids = _labels(pair, exif, threshold)
    header = image_files.inspect(pair.image).as_shown(shown)
    is_standard = header.format in ("jpeg", "png")  # the two that DeepLab's layout can name
    image = image_files.encoded(pair.image, header if is_standard else header.as_png())
    fields = {"image": image, "name": os.fsencode(pair.name), "height": height, "width": width}
    if ids is not None:
        fields["labels"] = image_files.png(Image.fromarray(ids))
    return fields


def _labels(
    pair: Pair, exif: str | None, threshold: int | None
) -> tuple[str, tuple[int, int], np.ndarray | None]:
    """How the image was shown, its height and width then, and the uint8 [H, W] labels of that."""
    image, shown, ids = image_files.whole_outline(pair.image), exif or "upright", None
    if image.is_deep:
        raise DataError(
            f"{pair.image} has over 8 bits a channel, which segmentation readers cannot give. "
            "Scale it to 0-255 first."
        )
    if pair.labels:
        labels = image_files.whole_outline(pair.labels)
        shown = image_files.how_labelled(image, labels, exif, f"{pair.image} and {pair.labels}")
        ids = _stored_ids(pair.labels, is_mask=threshold is not None)
        ids = image_files.upright(ids, labels.orientation) if shown == "upright" else ids
        if threshold is not None:
            ids = (ids >= threshold).view(np.uint8)
        elif pair.has_label_ids:
            ids = cityscapes.to_train_ids(ids)
    image = image.as_shown(shown)
    if ids is not None and ids.shape != (image.height, image.width):
        raise DataError(
            f"{pair.labels} is {ids.shape[0]} x {ids.shape[1]}, but {pair.image} is {image.height} "
            f"x {image.width}. Labels need their image's size."
        )
    return shown, (image.height, image.width), ids


def _stored_ids(path: str, *, is_mask: bool) -> np.ndarray:
    """uint8 [H, W]. A palette gives its indices, except in a mask, which is read as shades."""
    with image_files.opened(path) as image:
        if image.format in ("JPEG", "MPO", "AVIF") and not is_mask:
            raise DataError(
                f"{path} is a {image.format}, which blurs class ids. Save labels as PNG. For a "
                "white mask on black, pass --threshold=128."
            )
        white = image_files.white_level(path, image)
        decoded = image_files.unturned(image)
        ids = np.asarray(decoded.convert("L") if is_mask and white <= 255 else decoded)
        if is_mask and white <= 255:
            return ids
        if image.mode in ("L", "RGB") and white < 255:  # Pillow stretches numbers as shades.
            ids = np.rint(ids * np.float32(white / 255))
        elif image.format == "PPM" and image.mode.startswith("I"):
            ids = np.rint(ids * np.float32(white / 65535))
        if ids.ndim == 3:
            channels = ids[:, :, : 3 if ids.shape[2] >= 3 else 1]
            if white > 255 or (channels != ids[:, :, :1]).any():
                raise DataError(f"{path} holds colours. Save class ids as a gray or palette PNG.")
            ids = ids[:, :, 0]
    if ids.dtype not in (np.uint8, bool) and not np.isin(ids, np.arange(256)).all():
        raise DataError(
            f"{path} has values from {ids.min()} to {ids.max()}. Class ids must be whole numbers "
            "from 0 to 255."
        )
    return (ids > 0).view(np.uint8) if ids.dtype == bool else ids.astype(np.uint8)
