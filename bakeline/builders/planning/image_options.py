"""A reader's size limits and image options, and the places where they cannot apply."""

from typing import Any

from bakeline.data.storage.framing import MAX_RECORD_BYTES
from bakeline.data.tf.codecs.images import Decoding
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2, segmentation_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader

_OPTIONS = ("max_image_pixels", "apply_exif_orientation", "keep_16_bits")


def decoding(reader: InputReader | segmentation_reader_pb2.InputReader) -> Decoding:
    if not reader.max_image_pixels:
        raise ConfigError("max_image_pixels is 0; give 1 or more, or leave it unset.")
    keep_16_bits = isinstance(reader, InputReader) and reader.keep_16_bits
    max_pixels = min(reader.max_image_pixels, 2**62)  # a graph compares it as an int64
    dct_method = input_reader_pb2.DctMethod.Name(reader.dct_method)
    return Decoding(max_pixels, reader.apply_exif_orientation, keep_16_bits, dct_method)


def decoding_for_models(reader: InputReader) -> Decoding:
    if reader.keep_16_bits:
        raise ConfigError(
            "keep_16_bits does not apply to the input functions, whose models expect 0 to 255. "
            "Remove it from the reader, or use dataset_builder.build."
        )
    return decoding(reader)


def max_record_bytes(reader: InputReader | segmentation_reader_pb2.InputReader) -> int:
    if not 0 < reader.max_record_bytes <= MAX_RECORD_BYTES:
        raise ConfigError(
            f"max_record_bytes is {reader.max_record_bytes}; give from 1 to {MAX_RECORD_BYTES} "
            "(2 GiB, the most that protobuf parses), or leave it unset."
        )
    return reader.max_record_bytes


def step_settings(reader: InputReader) -> dict[str, dict[str, Any]]:
    """What steps take from the reader's own fields, by the step's name."""
    options = decoding(reader)
    return {
        "composite_background": {"max_record_bytes": max_record_bytes(reader), "decoding": options},
        "random_jpeg_quality": {"dct_method": options.dct_method},
    }


def refuse(reader: InputReader, where: str) -> None:
    """For records that give no image to decode. where ends "... does not apply to"."""
    if any(step.composite_background.input_path for step in reader.step):
        return  # the backgrounds are decoded
    for field, value in reader.ListFields():
        if field.name in _OPTIONS and value != field.default_value:
            raise ConfigError(f"{field.name} does not apply to {where}. Remove it from the reader.")
