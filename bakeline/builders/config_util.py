"""Loads config files."""

import os

from bakeline.builders.text_proto import TextProto
from bakeline.protos.input_reader_pb2 import InputReader


def read_input_reader(path: str | os.PathLike[str]) -> InputReader:
    """Loads a file that holds one bare InputReader. Its paths are not looked at until `build`."""
    return TextProto.from_file(path).merge_into(InputReader())
