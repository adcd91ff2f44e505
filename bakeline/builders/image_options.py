"""A reader's fields for decoding images, and the places where they cannot apply."""

from bakeline.data.layouts.images import Decoding
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader

OPTIONS = ("apply_exif_orientation", "keep_16_bits")

_CLIP_AT_255 = (
    "adjust_gamma",
    "random_adjust_brightness",
    "random_adjust_contrast",
    "random_adjust_hue",
    "random_adjust_saturation",
    "random_distort_color",
    "random_jpeg_quality",
    "random_patch_gaussian",
    "random_pixel_value_scale",
)


def decoding(reader: InputReader) -> Decoding:
    if reader.keep_16_bits:
        _refuse_clipping_steps(reader)
    max_pixels = min(reader.max_image_pixels, 2**62)  # a graph compares it as an int64
    return Decoding(max_pixels, reader.apply_exif_orientation, reader.keep_16_bits)


def refuse(reader: InputReader, where: str, options: tuple[str, ...] = OPTIONS) -> None:
    """Fails if the reader sets one of options. where ends the sentence "... does not apply to"."""
    for name in options:
        if getattr(reader, name):
            raise ConfigError(f"{name} does not apply to {where}. Remove it from the reader.")


def refuse_16_bits_for_models(reader: InputReader) -> None:
    where = "the input functions, whose models expect 0 to 255; dataset_builder.build can keep them"
    refuse(reader, where, ("keep_16_bits",))


def _refuse_clipping_steps(reader: InputReader) -> None:
    for step in reader.step:
        name = step.WhichOneof("preprocessing_step")
        if name == "normalize_image":
            return
        if name in _CLIP_AT_255:
            raise ConfigError(
                f"{name} clips at 255, but keep_16_bits gives values up to 65535. Put this before "
                "it: step { normalize_image { original_maxval: 65535 target_maxval: 255 } }"
            )
