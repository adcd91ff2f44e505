"""Reads an image and its alpha matte, however the two are stored."""

import logging
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from bakeline.data.volumes import array_files
from bakeline.errors import DataError
from bakeline.tools.importers import image_files
from bakeline.tools.importers.annotations import Problem, Problems

_GRAY_TOLERANCE = 4 / 255  # lossy codecs tint a grey matte a little

_BLANK = Problem(
    "matte(s) that cover no pixel", "They are kept, and composite to a bare background."
)

_LOG = logging.getLogger("bakeline")


def read(
    image_path: str,
    alpha_path: str | None,
    *,
    as_float: bool,
    exif: str | None = None,
    problems: Problems | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the image, [H, W, 3] from 0 to 255, and its alpha, float32 [H, W, 1] from 0 to 1.

    Args:
        image_path: a grey or colour image. Without alpha_path it needs an alpha channel.
        alpha_path: a grey image, even if stored as RGB, or one with transparent pixels.
        as_float: whether the image is float32 and not uint8, as it must be if it `is_deep`.
        exif: whether the two fit each other "upright" or as "stored". None goes by their sizes.
        problems: where to count what is odd about the files.
    """
    problems = problems or Problems()
    paths = [image_path, alpha_path] if alpha_path else [image_path]
    color, alpha = _split(_fractions(image_path))
    if alpha_path is not None:
        if alpha is not None and alpha.min() < 1:
            _LOG.warning("%s has transparent pixels, but its alpha is %s.", image_path, alpha_path)
        alpha = _matte(alpha_path)
    if alpha is None:
        raise DataError(f"{image_path} has no alpha channel. Give the mattes with --alphas.")
    headers = _header(image_path, color), _header(paths[-1], alpha)
    if image_files.how_labelled(*headers, exif, " and ".join(paths)) == "upright":
        color = image_files.upright(color, headers[0].orientation)
        alpha = image_files.upright(alpha, headers[1].orientation)
    if alpha.shape[:2] != color.shape[:2]:
        raise DataError(
            f"{image_path} is {color.shape[1]}x{color.shape[0]} pixels, but {alpha_path} is "
            f"{alpha.shape[1]}x{alpha.shape[0]}. Resize or turn one."
        )
    if not alpha.any():
        problems.add(_BLANK, paths[-1])
    image = np.broadcast_to(color * 255, (*color.shape[:2], 3))
    return (image if as_float else np.rint(image).astype(np.uint8)), alpha


def is_deep(path: str) -> bool:
    """Whether a file may hold more than 8 bits a value. Pillow would cut its colours to 8."""
    if Path(path).suffix.lower() == ".npy":
        with array_files.open_array(path) as stored:
            return stored.data.dtype.itemsize > 1
    try:
        with image_files.opened(path) as image:
            return image.format in ("PNG", "TIFF") and image_files.white_level(path, image) > 255
    except DataError as error:
        if isinstance(error.__cause__, UnidentifiedImageError) and _is_tiff(path):
            return True  # Pillow opens no colour TIFF of floats
        raise


def _is_tiff(path: str) -> bool:
    return ".tif" in Path(path).suffix.lower()


def _is_array(path: str) -> bool:
    return Path(path).suffix.lower() == ".npy" or (_is_tiff(path) and is_deep(path))


def _header(path: str, pixels: np.ndarray) -> image_files.Header:
    try:
        if Path(path).suffix.lower() != ".npy":
            return image_files.whole_outline(path)
    except DataError as error:
        if not isinstance(error.__cause__, UnidentifiedImageError):  # a colour TIFF of floats
            raise
    return image_files.Header(pixels.shape[1], pixels.shape[0], "", orientation=1)


def _pixels(path: str) -> np.ndarray:
    if _is_array(path):
        with array_files.open_array(path) as stored:
            pixels = stored.read(())
            return np.moveaxis(pixels, 0, -1) if stored.axes in ("CYX", "SYX") else np.array(pixels)
    if is_deep(path):
        return image_files.deep_png(path)
    with image_files.opened(path) as file:
        is_gray = file.mode in ("L", "F") or file.mode.startswith("I")
        if image_files.white_level(path, file) > 255 and not is_gray:
            raise DataError(f"{path} has over 8 bits a channel. Save it as PNG or TIFF.")
        image = image_files.unturned(file)
        if image.has_transparency_data:
            return np.asarray(image.convert("RGBA"))
        return np.asarray(image if is_gray else image.convert("RGB"))


def _fractions(path: str) -> np.ndarray:
    """Float32 [H, W, 1 to 4], from 0 to 1."""
    pixels = _pixels(path)
    if pixels.ndim not in (2, 3) or np.atleast_3d(pixels).shape[2] > 4:
        raise DataError(f"{path} is {list(pixels.shape)}; give [H, W] or [H, W, 1 to 4].")
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "u" and pixels.dtype.itemsize <= 2:
        white = np.iinfo(pixels.dtype).max
    elif 0 <= low <= high <= 255:  # false for NaN
        white = 1 if high <= 1 else 255
    else:
        raise DataError(
            f"{path} holds {pixels.dtype} values from {low} to {high}. Save it as uint8 or "
            "uint16, or as floats from 0 to 1."
        )
    return np.atleast_3d(pixels).astype(np.float32) / np.float32(white)


def _split(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The colour channels, and the alpha channel if there is one."""
    return (pixels[..., :-1], pixels[..., -1:]) if pixels.shape[2] in (2, 4) else (pixels, None)


def _matte(path: str) -> np.ndarray:
    color, alpha = _split(_fractions(path))
    if alpha is not None and alpha.min() < 1:
        return alpha
    if np.ptp(color, axis=2).max() > _GRAY_TOLERANCE:
        raise DataError(
            f"{path} is in colour, so it is no alpha matte. Are --images and --alphas swapped?"
        )
    gray = np.median(color, axis=2, keepdims=True)
    for top, white in ((1, 255), (1, 65535), (255, 65535)):
        if gray.max() == np.float32(top) / np.float32(white):
            _LOG.warning(
                f"{path} reaches only {top} of {white}. It is read as a mask: {top} is opaque."
            )
            return gray / gray.max()
    return gray
