"""Opens image files within the reader's limits, and gives bytes that the reader decodes."""

import contextlib
import io
import os
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from bakeline import parallel
from bakeline.data.codecs import images
from bakeline.data.codecs.png import samples
from bakeline.data.codecs.refusals import JPEG_VALUES, MAX_PIXELS
from bakeline.data.volumes import array_files
from bakeline.errors import BakelineError, DataError
from bakeline.tools import quiet_tensorflow
from bakeline.tools.importers.annotations import Note, Problem

MAX_BYTES = 1 << 30  # A record cannot pass 2 GiB.
MAX_SIDE = 1_000_000  # libpng's limit

UNREADABLE = Problem("unreadable image(s)", "Mend or replace them.", True)
_PARTLY_READ = Problem(
    "TIFF(s)' further pages or bands, which a record has no place for",
    "Save each as an image of its own. For a stack, pass --format=volume.",
    True,
)

_PILLOW_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)
_AT_ONCE = 256  # images queued for inspection
_PNG_DEPTH_OFFSET = 24
_JPEG2000_START, _JPEG2000_DEPTH_OFFSET = b"\xff\x4f\xff\x51", 42
_JPEG_QUALITY = 95  # of a JPEG that is turned. As a PNG, it would be five times the size.
_TAG = ExifTags.Base

# Those that readers decode. An MPO is a JPEG with more pictures after it.
_FORMATS = {"JPEG": "jpeg", "MPO": "jpeg", "PNG": "png", "BMP": "bmp", "GIF": "gif", "WEBP": "webp"}
_OTHER_FORMATS = ("TIFF", "PPM", "AVIF", "JPEG2000", "DIB", "TGA")

_UNKNOWN = {
    "": "it is no gray or colour picture of a known kind",
    ".avif": "it is damaged, or this Pillow is older than 11.3 and reads no AVIF",
    **dict.fromkeys((".heic", ".heif"), "Pillow reads no HEIC"),
}

_UNDO_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


class Header(NamedTuple):
    width: int
    height: int
    format: str  # of the bytes that a record gets
    orientation: int  # EXIF's 1 to 8, where 1 is upright
    needs_png: bool = False  # whether the file's own bytes will not do
    notes: Sequence[Note] = ()  # of what the file holds and a reader will not get
    is_deep: bool = False  # whether it has over 8 bits a channel
    shown: str = ""  # If "upright" or "stored", a record gets the pixels that way, with no tag.

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation > 4 else (self.width, self.height)

    def as_png(self) -> "Header":
        return self._replace(format="png", needs_png=True)

    def as_shown(self, shown: str) -> "Header":
        """For a record whose labels must fit whether or not its reader applies EXIF rotations."""
        if self.orientation == 1:
            return self
        width, height = self.upright_size if shown == "upright" else (self.width, self.height)
        header = self if self.format == "jpeg" else self.as_png()
        return header._replace(width=width, height=height, shown=shown)


class _NoPillowLimit:
    """Lifts Pillow's limit on pixels, a global that is below ours, while any thread is inside."""

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, Image.MAX_IMAGE_PIXELS

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                Image.MAX_IMAGE_PIXELS = self._limit


_NO_PILLOW_LIMIT = _NoPillowLimit()


@contextlib.contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """An image of a size that readers accept, not yet decoded. Errors in the block name it."""
    try:
        if os.path.getsize(path) > MAX_BYTES:
            raise DataError(f"{path} is over the limit of {MAX_BYTES >> 20:,} MiB. Tile it.")
        # Given a name, Pillow maps the file, which garbles a TIFF that has an orientation.
        with _NO_PILLOW_LIMIT, open(path, "rb") as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS or max(image.size) > MAX_SIDE:
                raise DataError(
                    f"{path} is {image.width} x {image.height} pixels, over the limit of "
                    f"{MAX_PIXELS:,} in all and {MAX_SIDE:,} a side. Tile it."
                )
            yield image
    except BakelineError:
        raise
    except UnidentifiedImageError as error:
        raise _unreadable(path, _UNKNOWN.get(Path(path).suffix.lower(), _UNKNOWN[""])) from error
    except _PILLOW_ERRORS as error:
        raise _unreadable(path, str(error)) from error


def is_picture(path: str) -> bool:
    """Whether a file's bytes are those of an image, whatever its name."""
    try:
        with opened(path) as image:
            return image.format in (*_FORMATS, *_OTHER_FORMATS)
    except DataError:
        return False


def outline(path: str, image: Image.Image) -> Header:
    """What the file's header says. The width and height are of the pixels as stored."""
    if image.format not in (*_FORMATS, *_OTHER_FORMATS):
        raise _unreadable(path, f"it is of the format {image.format}")
    width, height = image.size
    if image.format == "TIFF":
        if _TAG.DNGVersion in _tags(image):  # Pillow would give its thumbnail.
            raise _unreadable(path, "it is a camera's raw file")
        width, height = _tags(image)[_TAG.ImageWidth], _tags(image)[_TAG.ImageLength]
    kind, is_deep = _FORMATS.get(image.format, "png"), white_level(path, image) > 255
    return Header(
        width, height, kind, _orientation(image), notes=_unread_notes(path, image), is_deep=is_deep
    )


def whole_outline(path: str) -> Header:
    """As `outline`, for the formats without --skip_bad: further pages and bands are an error."""
    with opened(path) as image:
        header = outline(path, image)
    for problem, place in header.notes:
        raise DataError(f"{place} would be lost. {problem.cure}")
    return header


def inspect(path: str) -> Header:
    """Also decodes the image as a reader will, so that it fails now and not in training."""
    with opened(path) as image:
        header = outline(path, image)
        if _is_decodable(path, image):
            return header
        _stored_pixels(path, image)
        return header.as_png()


def inspect_all(paths: Iterable[str | None]) -> Iterator[Header | str]:
    """Each image's header, or the reason why it has none."""

    def attempt(path: str | None) -> Header | str:
        try:
            return inspect(path) if path else ""
        except DataError as error:
            return str(error)

    # The codecs release the GIL.
    return parallel.ordered_map(attempt, paths, parallel.cores(), ahead=_AT_ONCE)


def encoded(path: str, header: Header) -> bytes:
    """The file's bytes where they will do, and else a new file of its pixels."""
    if not header.needs_png and header.shown != "upright":
        data = Path(path).read_bytes()
        # Without its name, a JPEG's EXIF segment is one that decoders skip.
        return data.replace(b"Exif\0\0", bytes(6)) if header.shown else data
    with opened(path) as image:
        pixels = _stored_pixels(path, image)
    if header.shown == "upright":
        pixels = upright(pixels, header.orientation)
    if not header.needs_png:
        file = io.BytesIO()
        Image.fromarray(pixels).save(file, "JPEG", quality=_JPEG_QUALITY, subsampling=0)
        return file.getvalue()
    quiet_tensorflow.start()  # Another encoder would change the bytes, and the stored SHA-256.
    import tensorflow as tf

    with tf.device("CPU:0"):
        data = tf.io.encode_png(np.atleast_3d(pixels)).numpy()
    if len(data) > MAX_BYTES:
        raise DataError(f"As a PNG, {path} is over the limit of {MAX_BYTES >> 20:,} MiB. Tile it.")
    return data


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Stored [H, W, ...] pixels as a viewer shows them."""
    pixels = pixels.swapaxes(0, 1) if orientation > 4 else pixels
    down, across = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return pixels[:: -1 if down else 1, :: -1 if across else 1]


def how_labelled(image: Header, labels: Header, exif: str | None, place: str) -> str:
    """Whether an image and the picture of its labels fit each other "upright" or as "stored"."""
    if exif or image.orientation == labels.orientation:
        return exif or "upright"
    if (image.width, image.height) != (labels.width, labels.height):
        return "upright"
    if image.upright_size != labels.upright_size:
        return "stored"
    raise DataError(
        f"{place} differ in their EXIF rotation, and their sizes do not show how they fit. Pass "
        "--exif=upright if they fit as a viewer shows them, or else --exif=stored."
    )


def _is_decodable(path: str, image: Image.Image) -> bool:
    """Whether a reader gets the right pixels from the file's own bytes. Damage is an error."""
    kind = _FORMATS.get(image.format or "")
    if kind is None or (kind == "jpeg" and image.width * image.height * 3 >= JPEG_VALUES):
        return False
    channels = 1 if kind == "jpeg" and image.mode != "CMYK" else 3  # Gray reads every byte too.
    try:
        pixels = images.decode_image(Path(path).read_bytes(), images.DEFAULT_OPTIONS, channels)
    except DataError as error:
        if kind in ("jpeg", "png"):  # Pillow overlooks a wrong checksum and a missing end.
            raise DataError(
                f"{path}: the {kind.upper()} cannot be read. It is damaged, truncated or of a rare "
                "kind. Copy it again, or save it anew."
            ) from error
        return False
    # Readers do not take the order of a BMP's channels from its header.
    return kind != "bmp" or np.array_equal(pixels, np.asarray(image.convert("RGB")))


def _orientation(image: Image.Image) -> int:
    """EXIF's 1 to 8. Ask before decoding: Pillow then turns a TIFF upright, and drops its tag."""
    exif = Image.Exif()  # getexif() would decode a PNG, and goes by XMP too, as no reader does.
    exif.load(image.info.get("exif", b""))
    tag = (_tags(image) if image.format == "TIFF" else exif).get(_TAG.Orientation, 1)
    return int(tag) if tag in range(1, 9) else 1


def unturned(image: Image.Image) -> Image.Image:
    """Decodes the pixels as they are stored."""
    turn = _orientation(image) if image.format == "TIFF" else 1
    image.load()
    return image if turn == 1 else image.transpose(_UNDO_ORIENTATION[turn])


def white_level(path: str, image: Image.Image) -> int:
    """The largest value that a channel can store. Ask before decoding, which may rescale it."""
    if image.format == "PNG":
        with open(path, "rb") as file:
            return 2 ** file.read(_PNG_DEPTH_OFFSET + 1)[-1] - 1
    if image.format == "TIFF":
        return 2 ** int(np.max(_tags(image).get(_TAG.BitsPerSample, 1))) - 1
    if image.format == "JPEG2000":
        data = Path(path).read_bytes()
        return 2 ** (data[data.index(_JPEG2000_START) + _JPEG2000_DEPTH_OFFSET] % 128 + 1) - 1
    if image.format == "PPM" and image.mode != "1":
        codec, _, _, arguments = image.tile[0]  # type: ignore[attr-defined]
        if codec != "raw":
            return arguments[-1]
    return 65535 if image.mode.startswith(("I", "F")) else 255


def _unread_notes(path: str, image: Image.Image) -> list[Note]:
    """The pages and bands of a TIFF that Pillow passes over, less masks and previews."""
    if image.format != "TIFF":
        return []
    (width, height), pages = image.size, 0
    for page in range(1, getattr(image, "n_frames", 1)):
        image.seek(page)
        is_marked = _tags(image).get(_TAG.NewSubfileType, 0) & 0b101  # as a mask or a preview
        has_same_shape = abs(image.width * height - image.height * width) <= max(width, height)
        pages += not (is_marked or (has_same_shape and 2 * image.width <= width + 1))
    image.seek(0)
    bands = _tags(image).get(_TAG.SamplesPerPixel, 1) - len(image.getbands())
    counts = {"page": pages, "band": bands}
    return [(_PARTLY_READ, f"{path}: {n} more {name}(s)") for name, n in counts.items() if n > 0]


def png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def deep_png(path: str) -> np.ndarray:
    """uint16 [H, W, 1 to 4], of a PNG of 16 bits."""
    try:
        return samples(memoryview(Path(path).read_bytes()), MAX_PIXELS)
    except DataError as error:
        raise DataError(f"{path} cannot be read. It may be cut off or damaged.") from error


def _stored_pixels(path: str, image: Image.Image) -> np.ndarray:
    """uint8 or uint16 [H, W] or [H, W, 2 to 4], not turned by EXIF."""
    white = white_level(path, image)
    is_tiff = image.format == "TIFF"
    is_signed = is_tiff and np.max(_tags(image).get(_TAG.SampleFormat, 1)) > 1
    if white > 65535 or is_signed or image.mode == "F":
        raise DataError(f"{path} holds floats, signed or 32-bit values. Scale it to 8 or 16 bits.")
    if white > 255 and not image.mode.startswith("I"):  # Pillow would cut colours to 8 bits.
        if image.format == "PNG":
            return deep_png(path)
        if not is_tiff or image.mode not in ("RGB", "RGBA"):
            raise DataError(f"{path} has over 8 bits a channel. Save it as an RGB PNG.")
        with array_files.open_array(path) as stored:
            pixels = stored.read(())
        if _tags(image).get(_TAG.PlanarConfiguration) == 2:
            pixels = np.moveaxis(pixels, -3, -1)
        return pixels.reshape(-1, *pixels.shape[-3:])[0, ..., : len(image.mode)]
    image = unturned(image)
    if white > 255:
        return np.asarray(image).astype(np.uint16)
    if image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return np.asarray(image)


def _tags(image: Any) -> Any:
    return image.tag_v2


def _unreadable(path: str, cause: str) -> DataError:
    return DataError(f"{path} cannot be read: {cause}. Copy it again, or save it as JPEG or PNG.")
