"""The part of a reader that `dataset_builder.read_dataset` follows."""

import math

from bakeline.data.core.plan import Order
from bakeline.data.storage import record_files
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader


def order_of(reader: InputReader) -> Order:
    buffers = ("shuffle_buffer_size", "filenames_shuffle_buffer_size") if reader.shuffle else ()
    for name in ("num_readers", "read_block_length", *buffers):
        if not getattr(reader, name):
            raise ConfigError(f"{name} is 0; give 1 or more, or leave it unset.")
    settings = {
        "shuffle_mode: GLOBAL": reader.shuffle_mode == input_reader_pb2.GLOBAL,
        "on_bad_record: SKIP": reader.on_bad_record == input_reader_pb2.SKIP,
        "identity_batches": reader.HasField("identity_batches"),
        "data_service": reader.HasField("data_service"),
    }
    for setting, applies in settings.items():
        if applies:
            raise ConfigError(f"read_dataset cannot follow {setting}. Remove it, or use build.")
    return Order(
        epochs=reader.num_epochs or None,
        shuffle=reader.shuffle,
        record_buffer=reader.shuffle_buffer_size,
        file_buffer=reader.filenames_shuffle_buffer_size,
        readers=reader.num_readers,
        block_length=reader.read_block_length,
    )


def sources(paths: list[str], weights: list[float]) -> list[tuple[list[str], float]]:
    """Each source's files, and its share of the records."""
    if not paths:
        raise ConfigError("input_files is empty. Give at least one path.")
    if not weights:
        return [(record_files.expand_all(paths), 1.0)]
    if len(weights) != len(paths) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise ConfigError(
            f"sample_from_datasets_weights is {weights}. Give one weight for each of the "
            f"{len(paths)} input files, none negative and not all 0."
        )
    weighted = zip(paths, weights, strict=True)
    return [(record_files.expand_all([path]), w / sum(weights)) for path, w in weighted if w]
