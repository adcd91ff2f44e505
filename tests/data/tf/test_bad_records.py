"""Damage under each on_bad_record and shuffle_mode."""

import gzip

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bakeline.builders import dataset_builder
from bakeline.data.core import drops
from bakeline.data.core.records import RecordFile
from bakeline.data.storage import scanning
from bakeline.errors import DataError
from tests.detection_records import detection_record
from tests.support import numbered_record, numbers, reader, write_records

SIZE = len(numbered_record(0)) + 16
ONCE = "shuffle: false num_readers: 1 num_epochs: 1 "


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "payload": lambda data: flip(data, 2 * SIZE + 40),
    "length": lambda data: flip(data, 2 * SIZE + 1),
    "lost byte": lambda data: data[: 2 * SIZE + 40] + data[2 * SIZE + 41 :],
    "cut off": lambda data: data[: 2 * SIZE + 40],
}


def damaged(path, kind):
    write_records(path, [numbered_record(n) for n in range(5)])
    path.write_bytes(DAMAGE[kind](path.read_bytes()))
    return path


@pytest.mark.parametrize("mode", ["shuffle_mode: BUFFER", "shuffle_mode: GLOBAL", "engine: BATCH"])
def test_skip_loses_only_the_bad_records_and_counts_them(tmp_path, mode, caplog):
    paths = [damaged(tmp_path / kind, kind) for kind in DAMAGE]
    paths.append(write_records(tmp_path / "odd", [numbered_record(7), *[b"junk"] * 6]))
    config = reader(*paths, text=f"{ONCE} on_bad_record: SKIP {mode}")
    assert numbers(dataset_builder.build(config)) == [0, 1, 3, 4] * 3 + [0, 1] + [7]
    assert "That makes 10 so far" in caplog.text


def test_skip_says_that_the_rest_of_a_compressed_file_is_lost(tmp_path, caplog):
    plain = damaged(tmp_path / "plain", "payload")
    (tmp_path / "zipped").write_bytes(gzip.compress(plain.read_bytes()))
    config = reader(tmp_path / "zipped", plain, text=f"{ONCE} on_bad_record: SKIP")
    assert numbers(dataset_builder.build(config)) == [0, 1, 0, 1, 3, 4]
    assert "record 2: 1 bad record(s) skipped. The cause: it is corrupt or cut off" in caplog.text
    assert "records after it are lost" in caplog.text


def test_skip_does_not_spin_when_every_record_is_bad(tmp_path, monkeypatch, engine):
    monkeypatch.setattr(drops, "MOST_SKIPPED_IN_A_ROW", 20)
    path = write_records(tmp_path / "a", [detection_record(b"no image")])
    config = reader(path, text="on_bad_record: SKIP shuffle: false" + engine)
    with pytest.raises(tf.errors.InvalidArgumentError, match="20 records in a row were bad"):
        next(iter(dataset_builder.build(config)))


@pytest.mark.parametrize("kind", DAMAGE)
def test_global_order_names_the_damaged_record(tmp_path, kind, engine):
    config = reader(
        damaged(tmp_path / "a.record", kind), text=f"{ONCE} shuffle_mode: GLOBAL {engine}"
    )
    place = rf"a\.record, record 2 at byte {2 * SIZE}"
    with pytest.raises((DataError, tf.errors.InvalidArgumentError), match=place):
        list(dataset_builder.build(config))


@settings(max_examples=100)
@given(st.integers(0, 150), st.integers(0, 40), st.binary(max_size=20))
def test_a_scan_finds_every_untouched_record(tmp_path_factory, at, removed, added):
    path = write_records(
        tmp_path_factory.getbasetemp() / "scan", [bytes([n]) * 9 for n in range(6)]
    )
    whole = path.read_bytes()
    path.write_bytes(whole[:at] + added + whole[at + removed :])
    found = []
    scanning.scan(RecordFile(str(path)), found.append, lambda _: None)
    before = {start for start in range(0, 150, 25) if start + 25 <= at}
    after = {start + len(added) - removed for start in range(0, 150, 25) if start >= at + removed}
    assert found == sorted(set(found))
    assert before | after <= set(found)
