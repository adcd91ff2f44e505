"""Finds and reads the images and MATLAB files of a dataset."""

import logging
import os
import re
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from bakeline.data.people.dataset import Row
from bakeline.data.storage.text_files import names_around
from bakeline.errors import DataError, NoFilesError, did_you_mean

_LOG = logging.getLogger("bakeline")

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".gif")

_STRETCH = "bakeline/stretch"


def first_existing(*paths: str, advice: str) -> str:
    """The first of paths that exists."""
    for path in paths:
        if os.path.exists(path):
            return path
    folder, name = os.path.split(paths[0])
    siblings = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
    raise NoFilesError(
        f"There is no {' or '.join(paths)} (the working directory is {os.getcwd()})."
        f"{did_you_mean(name, names_around(name, siblings))} {advice}"
    )


def image_names(folder: str) -> list[str]:
    """The sorted names of a folder's images, less hidden files such as macOS's `._a.jpg`."""
    names = sorted(os.listdir(folder))
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES) and name[0] != "."]


def with_images(rows: list[Row], place: str, *, skip_missing: bool) -> list[Row]:
    """The rows whose `path` exists. Unless they are to be skipped, any others are an error."""
    missing = {row["path"]: None for row in rows if not os.path.isfile(row["path"])}
    found = [row for row in rows if row["path"] not in missing]
    if not missing:
        return rows
    if not found:
        raise NoFilesError(
            f"None of the images of {place} exists, such as {next(iter(missing))}. Check data_dir."
        )
    problem = f"{len(missing)} image(s) of {place} are missing, such as {next(iter(missing))}."
    if not skip_missing:
        raise NoFilesError(f'{problem} Copy them again, or set "skip_missing_images": true.')
    _LOG.warning("%s Their %d item(s) are skipped.", problem, len(rows) - len(found))
    return found


def read_image(path: str, *, upright: bool = False) -> np.ndarray:
    """uint8 RGB [H, W, 3]. upright applies an EXIF rotation, which annotations do not follow."""
    image = _decoded(path, upright=upright)
    if image.mode.startswith("I;16"):  # convert() would clip at 255
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        values = np.asarray(image)
        is_in_fractions = image.mode == "F" and 0 < values.max() <= 1  # It would come out black.
        if is_in_fractions or not np.isin(np.trunc(values), range(256)).all():
            raise DataError(
                f"{path} has values from {values.min():g} to {values.max():g}, not 0 to 255. Save "
                "it with 8 or 16 bits a value."
            )
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_labels(path: str) -> np.ndarray:
    """uint8 [H, W]: the grey levels or palette indices of a label image."""
    image = _decoded(path)
    if image.mode == "1":
        return np.asarray(image.convert("L")) // np.uint8(255)
    if image.mode not in ("L", "P"):
        raise DataError(f"{path} has mode {image.mode}. Save labels as 8-bit grey or palette PNG.")
    return np.asarray(image) // np.uint8(image.info.get(_STRETCH, 1))


def read_struct(path: str, name: str) -> dict[str, Any]:
    """A MATLAB struct as nested dicts and lists. Arrays of one element are unwrapped."""
    import scipy.io

    try:
        variables = scipy.io.loadmat(path, simplify_cells=True, appendmat=False)
    except Exception as error:  # SciPy raises half a dozen types for a damaged file
        raise DataError(f"{path} is not a MATLAB file of version 7 or older: {error}") from error
    if not isinstance(variables.get(name), dict):
        held = ", ".join(key for key in variables if not key.startswith("__"))
        raise DataError(f"{path} has no struct {name}; it holds: {held}. Check source_file.")
    return variables[name]


def _decoded(path: str, *, upright: bool = False) -> Image.Image:
    try:
        with open(path, "rb") as file:
            image = Image.open(file)
            # Pillow stretches 2 and 4 bits of gray to 0-255, and then forgets how many there were.
            if bits := re.search(r"'L;([24])", str(getattr(image, "tile", ""))):
                image.info[_STRETCH] = 255 // (2 ** int(bits[1]) - 1)
            image.load()
            if upright:
                ImageOps.exif_transpose(image, in_place=True)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(f"{path} cannot be read as an image: {error}") from error
    return image
