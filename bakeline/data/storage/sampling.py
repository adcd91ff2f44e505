"""Looks at the first records of a dataset, to learn their layout and size."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from tqdm import tqdm

from bakeline import parallel
from bakeline.data.core.records import RecordFile
from bakeline.data.storage import files as file_system
from bakeline.data.storage import framing, scanning
from bakeline.errors import DataError
from bakeline.protos.record_pb2 import Features, SequenceExample

_MAX_FILES = 32
_MAX_TRIES = 8
_MAX_BYTES = 256 << 20
_HEAD, _HEAD_BYTES = 256, 32 << 20  # of all files together

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Sample:
    """The first record of each of a few files, spread over the dataset."""

    features: tuple[Features, ...]  # empty for a record that is no tf.train.Example
    record_bytes: int
    is_sequence: bool  # whether the first is a tf.train.SequenceExample

    def has(self, key: str) -> bool:
        return key in self.features[0].feature


def sample(files: Sequence[RecordFile], *, skip_bad_records: bool = False) -> Sample:
    """A bad first record gives way to a later one, so that it cannot pass for a wrong config."""
    spread = files[:: -(-len(files) // _MAX_FILES)]
    sound = _in_turn(functools.partial(_first_sound_record, skips=skip_bad_records), spread)
    records = itertools.chain([next(sound, None) or _example_without_keys(files[0])], sound)
    examples, sizes = [], []
    for record in records:
        sizes.append(len(record))
        examples.append(_parsed(record))
        if sum(sizes) > _MAX_BYTES:
            break
    return Sample(
        features=tuple(example.context for example in examples),
        record_bytes=sum(sizes) // len(sizes),
        is_sequence=bool(examples[0].feature_lists.feature_list),
    )


def _in_turn(
    look: Callable[[RecordFile], Iterator[_Found]], files: Sequence[RecordFile]
) -> Iterator[_Found]:
    """What look finds in each file. If the first is not enough, those at URLs are read at once."""
    yield from look(files[0])
    if file_system.is_local(files[0].path):
        yield from itertools.chain.from_iterable(map(look, files[1:]))
        return
    size = framing.end_of_record(files[0].path, 0) or 1
    threads = min(max(_MAX_BYTES // size, 1), file_system.AT_ONCE)
    for found in parallel.ordered_map(lambda file: list(look(file)), files[1:], threads):
        yield from found


def _first_sound_record(file: RecordFile, *, skips: bool) -> Iterator[bytes]:
    """One or none. Damage to the first's framing is an error now: a reader finds any other."""
    for number, record in itertools.islice(scanning.records_past_damage(file), _MAX_TRIES):
        if isinstance(record, bytes):
            example = _parsed(record)
            if example.context.feature or example.feature_lists.feature_list:
                yield record
                return
        elif not (number or skips):
            next(framing.payloads(file))


def _example_without_keys(file: RecordFile) -> bytes:
    """For files in which no sound record was found. Raises, unless the first is merely empty."""
    record = next(framing.payloads(file, verify=True))
    try:
        SequenceExample.FromString(record)
    except DecodeError:
        raise DataError(
            f"{file.path}, record 0 is no tf.train.Example. Check input_path, or write the file "
            "anew with each example's SerializeToString()."
        ) from None
    return record


def _parsed(record: bytes) -> SequenceExample:
    try:
        # An Example's features have the field number of a SequenceExample's context.
        return SequenceExample.FromString(record)
    except DecodeError:
        return SequenceExample()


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


def head(files: Sequence[RecordFile]) -> Iterator[tuple[str, Any]]:
    """The first few records of a few files: each one's name, and its features by key."""
    spread = files[:: -(-len(files) // _MAX_FILES)]

    def look(file: RecordFile) -> Iterator[tuple[str, Any]]:
        size = 0
        for number, record in enumerate(itertools.islice(_intact(file), _HEAD // len(spread))):
            yield f"{file.path}, record {number}", _parsed(record).context.feature
            if (size := size + len(record)) > _HEAD_BYTES // len(spread):
                break

    return _in_turn(look, spread)


def any_record(files: Sequence[RecordFile], test: Callable[[Any], bool], wanted: str) -> bool:
    """Whether some record's features pass the test. It stops at the first that do."""
    if any(test(features) for _, features in head(files)):
        return True
    records = itertools.chain.from_iterable(map(_intact, files))
    with tqdm(records, f"Looking for {wanted}", unit=" records", delay=1, leave=False) as shown:
        return any(test(_parsed(record).context.feature) for record in shown)


def _intact(file: RecordFile) -> Iterator[bytes]:
    """The records before any damage, which the pipeline reports when it gets there."""
    with contextlib.suppress(DataError):
        yield from framing.payloads(file)
