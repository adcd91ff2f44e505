"""Finds, in an image file's header, what decoding would silently ignore."""

from collections.abc import Iterator

from bakeline.data.codecs import images
from bakeline.data.codecs.images import ImageOptions
from bakeline.data.core.warning_log import Finding
from bakeline.protos import record_pb2
from bakeline.tools.checking.findings import Advice

_ROTATED = Advice(
    "image(s) with an EXIF rotation, which decoding ignores",
    "If the labels describe the upright image, they miss: set apply_exif_orientation: true. Boxes "
    "that `bakeline convert` wrote fit the pixels as stored, and need nothing.",
)
_DEEP = Advice(
    "image(s) with 16-bit pixels, of which decoding keeps the upper 8",
    "An image that uses only the lower bits turns black. Set keep_16_bits: true or, for the input "
    "functions, rescale them to 8 bits.",
)
_OTHER_SIZE = Advice(
    "image(s) whose stored size differs from their pixels",
    "Labels that were scaled by it miss. Correct image/height and image/width, and look at them.",
)

_PNG_DEPTH = slice(24, 25)


def header_findings(encoded: bytes) -> Iterator[Finding]:
    if encoded.startswith(b"\x89PNG") and encoded[_PNG_DEPTH] == b"\x10":
        yield Finding(_DEEP, 1)
    if (orientation := (images.header(encoded) or (None, None))[1]) in range(2, 9):
        yield Finding(_ROTATED, 1, [f"orientation {orientation}"])


def is_handled(finding: Finding, options: ImageOptions) -> bool:
    """Whether the reader's options deal with it."""
    handled = {_ROTATED: options.apply_exif_orientation, _DEEP: options.keep_16_bits}
    return any(is_set and finding.kind is kind for kind, is_set in handled.items())


def size_findings(stored: record_pb2.Features, size: tuple[int, ...]) -> Iterator[Finding]:
    """Compares the record's image/height and image/width, if it has them, with size."""
    sides = [stored.feature.get(key) for key in ("image/height", "image/width")]
    claimed = tuple(value for side in sides if side for value in side.int64_list.value)
    if len(claimed) == 2 and claimed != size:
        shown = "stored {} x {}, pixels {} x {}".format(*claimed, *size)
        yield Finding(_OTHER_SIZE, 1, [shown])
