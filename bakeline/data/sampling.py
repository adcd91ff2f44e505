"""Looks at the first records of a dataset, to learn their layout and size."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import tensorflow as tf
from google.protobuf.message import DecodeError

from bakeline.data import framing
from bakeline.data.framing import RecordFile
from bakeline.errors import DataError

_MAX_FILES = 32
_MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class Sample:
    """The first record of each of a few files, spread over the dataset."""

    features: tuple[tf.train.Features, ...]  # empty for a record that is no tf.train.Example
    record_bytes: int
    is_sequence: bool  # whether the first is a tf.train.SequenceExample

    def has(self, key: str) -> bool:
        return key in self.features[0].feature


def sample(files: Sequence[RecordFile]) -> Sample:
    examples, sizes = [], []
    for file in files[:: -(-len(files) // _MAX_FILES)]:
        record = next(framing.payloads(file))
        sizes.append(len(record))
        try:
            # An Example's features have the field number of a SequenceExample's context.
            examples.append(tf.train.SequenceExample.FromString(record))
        except DecodeError:
            examples.append(tf.train.SequenceExample())
        if sum(sizes) > _MAX_BYTES:
            break
    return Sample(
        features=tuple(example.context for example in examples),
        record_bytes=sum(sizes) // len(sizes),
        is_sequence=bool(examples[0].feature_lists.feature_list),
    )


def count_if_few(files: Sequence[RecordFile], most: int) -> int | None:
    """The number of records, or None if there are more than most, or counting would take long."""
    if len(files) > most:
        return None
    count = size = 0
    try:
        for record in itertools.chain.from_iterable(map(framing.payloads, files)):
            count, size = count + 1, size + len(record)
            if count > most or size > _MAX_BYTES // 8:
                return None
    except DataError:  # the pipeline reports damage when it gets there
        return None
    return count
