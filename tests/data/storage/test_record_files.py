import gzip
import struct

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bakeline.builders import dataset_builder
from bakeline.data.storage import framing, record_files
from bakeline.errors import BakelineError, DataError
from tests.support import numbered_record, numbers, reader, volume_record, write_records

IN_ORDER = "shuffle: false num_readers: 1 num_epochs: 1"


def build(*paths):
    return dataset_builder.build(reader(*paths, text=IN_ORDER))


def test_compression_is_detected_for_each_file(tmp_path):
    for number, compression in enumerate(["GZIP", "", "ZLIB"]):
        write_records(tmp_path / f"{number}.gz", [numbered_record(number)], compression)
    (tmp_path / "3.gz").touch()
    write_records(tmp_path / "4.gz", [], "GZIP")
    assert numbers(build(tmp_path / "*.gz")) == [0, 1, 2]


def test_a_plain_file_may_begin_with_the_gzip_magic(tmp_path):
    path = write_records(tmp_path / "a", [bytes(0x8B1F)])
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    assert framing.identify(str(path)).compression == ""


def test_paths_as_people_write_them(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    names = ["my données-00000-of-00002", "my données-00001-of-00002", "odd[1]@2"]
    for name in names:
        (tmp_path / name).touch()
    paths = [str(tmp_path / name) for name in names]
    assert record_files.expand("~/my données@2") == paths[:2]
    assert record_files.expand("~/my données-?????-of-00002") == paths[:2]
    assert record_files.expand("~/odd[1]@2") == paths[2:]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("data/trian.record", r'working directory is .*Did you mean "data/train.record"'),
        ("dta/train.record", 'Did you mean "data/train.record"'),
        ("data", r'folder.*"data/\*"'),
        ("data/train@2", "train-00000-of-00002"),
        ("C:\\data\train.record", '"C:/data/train.record"'),
        ("PATH_TO_BE_CONFIGURED/train.record", "placeholder"),
    ],
)
def test_each_path_must_match(tmp_path, monkeypatch, path, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    good = write_records(tmp_path / "data/train.record", [numbered_record(0)])
    with pytest.raises(RuntimeError, match=message):
        build(good, path)


def test_the_parent_of_a_link_is_the_systems(tmp_path, engine):
    (tmp_path / "far/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/inner")
    write_records(tmp_path / "a", [numbered_record(0)])
    write_records(tmp_path / "far/a", [numbered_record(1)])
    config = reader(tmp_path / "link/../a", text="num_epochs: 1" + engine)
    assert numbers(dataset_builder.build(config)) == [1]


def test_only_empty_files_are_an_error(tmp_path):
    with pytest.raises(DataError, match="empty"):
        dataset_builder.build(reader(write_records(tmp_path / "a", [])))


def test_a_file_that_holds_no_records_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("these are not records at all")
    with pytest.raises(DataError, match=r"notes\.txt, record 0 at byte 0"):
        build(tmp_path / "*")


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data, at: data[: at + 30], "cut off"),
        (lambda data, at: flip(data, at + 30), "checksum"),
        (lambda data, at: flip(data, at + 1), "length is corrupt"),
        (lambda data, at: gzip.compress(flip(data, at + 30)), "decompressed.*checksum"),
    ],
)
def test_damage_is_reported_with_file_record_and_offset(tmp_path, damage, cause):
    path = write_records(tmp_path / "a.record", [numbered_record(n) for n in range(4)])
    offset = 2 * (len(numbered_record(0)) + 16)
    path.write_bytes(damage(path.read_bytes(), offset))
    iterator = iter(build(path))
    assert numbers([next(iterator), next(iterator)]) == [0, 1]
    with pytest.raises(tf.errors.OpError, match=rf"a\.record, record 2 at byte {offset}.*{cause}"):
        next(iterator)


def test_a_file_that_vanishes_is_an_error_and_no_hang(tmp_path):
    path = write_records(tmp_path / "gone.record", [numbered_record(0)])
    dataset = build(path)
    path.unlink()
    with pytest.raises(tf.errors.NotFoundError, match=r"gone\.record"):
        list(dataset)


def test_a_huge_length_is_refused_before_reading(tmp_path):
    length = struct.pack("<Q", 40 << 30)
    (tmp_path / "a").write_bytes(length + struct.pack("<I", framing.masked_crc(length)))
    with pytest.raises(DataError, match="claims 42,949,672,960 bytes"):
        build(tmp_path / "a")


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b"\xff no example", "Could not parse"),
        (
            volume_record(np.zeros((1, 1, 1), np.int32), {}, image=np.zeros((1, 1, 1, 1), "u2")),
            "This dataset has uint8 images.* uint16 1 int32",
        ),
    ],
    ids=["garbage", "dtype"],
)
def test_a_record_that_does_not_decode_is_named_with_the_cause(tmp_path, record, cause):
    path = write_records(tmp_path / "a.record", [numbered_record(0), record])
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"a\.record, record 1: {cause}"):
        list(build(path))


@given(
    st.lists(st.binary(max_size=40), max_size=4), st.sampled_from(["", "GZIP", "ZLIB"]), st.data()
)
def test_framing_reads_what_tensorflow_wrote_and_survives_damage(
    tmp_path_factory, records, compression, data
):
    path = write_records(tmp_path_factory.mktemp("f") / "a", records, compression)

    def read():
        file = framing.identify(str(path))
        return list(framing.payloads(file)) if file else []

    assert read() == records
    whole = path.read_bytes()
    cut = data.draw(st.integers(0, len(whole)))
    path.write_bytes(whole[:cut] + data.draw(st.binary(max_size=20)))
    try:
        assert len(read()) <= len(records)
    except BakelineError as error:
        assert str(path) in str(error)
