"""Reads every record that can be read, and says which cannot. It writes no index."""

import array
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf
from tqdm import tqdm

from bakeline.data import framing, scanning
from bakeline.data.checking.findings import Findings, Place
from bakeline.data.framing import FOOTER_BYTES, HEADER_BYTES, RecordFile
from bakeline.data.losses import Finding, Loss
from bakeline.data.plan import Source
from bakeline.errors import DataError

_DAMAGED = Loss(
    "damaged record(s)", "Training fails there, or with on_bad_record: SKIP loses them."
)
_REST_LOST = Loss(
    "damaged record(s) in compressed files", "The records after them cannot be read either."
)


class Record(NamedTuple):
    file: int
    number: int
    payload: bytes


def walk(sources: Sequence[Source], findings: Findings, *, title: str) -> Iterator[Record]:
    """Yields the intact records, numbered as training numbers them, and shows progress."""
    listed = [(source, file) for source in sources for file in source.files]
    files = [file for source, file in listed if not source.generated]
    # The size of a compressed file says nothing of its records'.
    compressed = any(file.compression for file in files)
    total = None if compressed else sum(tf.io.gfile.stat(file.path).length for file in files)
    with tqdm(
        desc=title, total=total, unit="B", unit_scale=True, leave=False, delay=1, disable=None
    ) as progress:
        for index, (source, file) in enumerate(listed):
            records = [(0, source.generated)] if source.generated else _intact(file, findings)
            for number, payload in records:
                progress.update(HEADER_BYTES + len(payload) + FOOTER_BYTES)
                yield Record(index, number, payload)


def _intact(file: RecordFile, findings: Findings) -> Iterator[tuple[int, bytes]]:
    number = offset = 0
    offsets = array.array("q")  # found only once there is damage to get past
    while True:
        try:
            for payload in _verified(file, number, offset):
                yield number, payload
                number += 1
            return
        except DataError as error:
            loss = _REST_LOST if file.compression else _DAMAGED
            findings.add(Finding(loss, 1, hint=str(error)), Place(file.path, number))
        if not (offsets or file.compression):
            scanning.scan(file, offsets.append, lambda _: None)
        number += 1
        if number >= len(offsets):
            return
        offset = offsets[number]


def _verified(file: RecordFile, first: int, offset: int) -> Iterator[bytes]:
    """Our reader refuses a huge length, and TensorFlow's, a step behind, checks the checksum."""
    checksums = iter(_tensorflow_records(file, offset))
    for number, payload in enumerate(framing.payloads(file, number=first, offset=offset), first):
        try:
            next(checksums)
        except (tf.errors.OpError, StopIteration):
            start = None if file.compression else offset
            raise DataError(framing.explain_damage(file, number, start)) from None
        offset += HEADER_BYTES + len(payload) + FOOTER_BYTES
        yield payload


def _tensorflow_records(file: RecordFile, offset: int) -> tf.data.Dataset:
    """From raw ops, because tf.data.TFRecordDataset traces a function for each file."""

    def opened(op: Any, **options: Any) -> tf.data.Dataset:
        variant = op(
            filenames=file.path, compression_type=file.compression, buffer_size=256 << 10, **options
        )
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))

    if not offset:
        return opened(tf.raw_ops.TFRecordDataset)
    # Outside a function, this op fails when tf.data optimises the dataset.
    seek = tf.raw_ops.TFRecordDatasetV2
    return tf.data.Dataset.range(offset, offset + 1).flat_map(
        tf.autograph.experimental.do_not_convert(lambda start: opened(seek, byte_offsets=start))
    )
