"""Decoders for the Object Detection API's records."""

from bakeline.data.plan import Layout
from bakeline.errors import DataError
from bakeline.protos.input_reader_pb2 import InputReader


def build(input_reader_config: InputReader, *, sequence: bool = False) -> Layout:
    raise DataError("These are no volume records. Write some with `bakeline convert`.")
