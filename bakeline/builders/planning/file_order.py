"""A reader's order of files, which is all that `dataset_builder.read_dataset` follows."""

import math
from collections.abc import Sequence

from bakeline.data.core.plan import Order
from bakeline.data.storage import record_files
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2
from bakeline.protos.input_reader_pb2 import InputReader


def require_positive(reader: InputReader, *further: str) -> None:
    """Checks the sizes of the interleave and the shuffles, and further fields."""
    buffers = ("shuffle_buffer_size", "filenames_shuffle_buffer_size") if reader.shuffle else ()
    for name in (*buffers, "num_readers", "read_block_length", *further):
        if not getattr(reader, name):
            raise ConfigError(f"{name} is 0; give 1 or more, or leave it unset.")


def order_of(reader: InputReader) -> Order:
    require_positive(reader)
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
    found = weighted(paths, weights, "input files")
    total = sum(weight for _, weight in found)
    return [(record_files.expand_all(own), weight / total) for own, weight in found]


def weighted(
    paths: Sequence[str], weights: Sequence[float], noun: str
) -> list[tuple[Sequence[str], float]]:
    """Each source's paths and weight, if that is not 0. Without weights, all are one source."""
    if not weights:
        return [(paths, 1.0)]
    if len(weights) != len(paths) or min(weights) < 0 or not 0 < sum(weights) < math.inf:
        raise ConfigError(
            f"sample_from_datasets_weights is {list(weights)}. Give one weight for each of the "
            f"{len(paths)} {noun}, none negative and not all 0."
        )
    return [([path], weight) for path, weight in zip(paths, weights, strict=True) if weight]
