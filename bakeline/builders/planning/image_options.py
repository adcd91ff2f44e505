"""A reader's size limits and image options, and the places where they cannot apply."""

from typing import Any

from bakeline.data.codecs.images import ImageOptions
from bakeline.data.storage.framing import MAX_RECORD_BYTES
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2, segmentation_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

_OPTIONS = ("max_image_pixels", "apply_exif_orientation", "keep_16_bits")


def of_reader(reader: InputReader | segmentation_reader_pb2.InputReader) -> ImageOptions:
    if not reader.max_image_pixels:
        raise ConfigError("max_image_pixels is 0; give 1 or more, or leave it unset.")
    keep_16_bits = isinstance(reader, InputReader) and reader.keep_16_bits
    max_pixels = min(reader.max_image_pixels, 2**62)  # a graph compares it as an int64
    dct_method = input_reader_pb2.DctMethod.Name(reader.dct_method)
    return ImageOptions(max_pixels, reader.apply_exif_orientation, keep_16_bits, dct_method)


def for_models(reader: InputReader) -> ImageOptions:
    if reader.keep_16_bits:
        raise ConfigError(
            "keep_16_bits does not apply to the input functions, whose models expect 0 to 255. "
            "Remove it from the reader, or use dataset_builder.build."
        )
    return of_reader(reader)


def max_record_bytes(reader: InputReader | segmentation_reader_pb2.InputReader) -> int:
    if not 0 < reader.max_record_bytes <= MAX_RECORD_BYTES:
        raise ConfigError(
            f"max_record_bytes is {reader.max_record_bytes}; give from 1 to {MAX_RECORD_BYTES} "
            "(2 GiB, the most that protobuf parses), or leave it unset."
        )
    return reader.max_record_bytes


def step_settings(reader: InputReader) -> dict[str, dict[str, Any]]:
    """What steps take from the reader's own fields, by the step's name."""
    options = of_reader(reader)
    return {
        "composite_background": {"max_record_bytes": max_record_bytes(reader), "options": options},
        "random_jpeg_quality": {"dct_method": options.dct_method},
    }


def refuse(reader: InputReader, where: str) -> None:
    """For records that give no image to decode. where ends "... does not apply to"."""
    if any(step.composite_background.input_path for step in reader.step):
        return  # the backgrounds are decoded
    for field, value in reader.ListFields():
        if field.name in _OPTIONS and value != field.default_value:
            raise ConfigError(f"{field.name} does not apply to {where}. Remove it from the reader.")
