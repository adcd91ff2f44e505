import gzip
import os
import resource
import signal
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from bakeline.data.storage import writing
from bakeline.errors import ConfigError, DataError
from tests.support import write_records

RECORDS = [bytes([n]) * n for n in range(7)]


def read(path, compression=""):
    return list(tf.data.TFRecordDataset(str(path), compression).as_numpy_iterator())


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_shards_are_even_and_keep_the_order(tmp_path, compression):
    paths = writing.shard_paths(tmp_path / "new" / "a", 3)
    writing.write_records(RECORDS, paths, count=7, compression=compression)
    assert sorted(os.listdir(tmp_path / "new")) == [f"a-0000{n}-of-00003" for n in range(3)]
    assert [read(path, compression) for path in paths] == [RECORDS[:3], RECORDS[3:5], RECORDS[5:]]


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_file_has_the_bytes_that_tensorflow_writes(tmp_path, compression):
    random = np.random.default_rng(0)
    sizes = [0, 1, 2**16 - 17, 2**16 - 1, 2**16, 0, 300_000, *random.integers(0, 3000, 100)]
    for records in ([], [random.integers(0, 9, size, np.uint8).tobytes() for size in sizes]):
        ours, count = tmp_path / str(len(records)), len(records)
        writing.write_records(records, [ours], count=count, compression=compression)
        assert read(ours, compression) == records
        # Two builds of zlib need not compress alike.
        inflate = {"": bytes, "GZIP": gzip.decompress, "ZLIB": zlib.decompress}[compression]
        assert inflate(ours.read_bytes()) == write_records(tmp_path / "tf", records).read_bytes()


def test_an_unknown_compression_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="compression is 'gzip'; give \"GZIP\""):
        writing.write_records(RECORDS, [tmp_path / "a"], count=7, compression="gzip")


def test_an_error_of_the_records_maker_keeps_its_own_file_name(tmp_path):
    records = (Path(name).read_bytes() for name in [tmp_path / "absent"])
    with pytest.raises(FileNotFoundError, match="absent'"):
        writing.write_records(records, [tmp_path / "a"], count=1)


def test_no_final_name_exists_until_the_last_record_is_written(tmp_path):
    def records():
        for record in RECORDS:
            assert all(name.startswith(".") for name in os.listdir(tmp_path))
            yield record

    paths = writing.shard_paths(tmp_path / "a", 2)
    writing.write_records(records(), paths, count=7, companions={tmp_path / "note": "é"})
    assert (tmp_path / "note").read_bytes() == "é".encode()


def test_an_interruption_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    def records():
        yield b"new"
        raise KeyboardInterrupt

    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        writing.write_records(records(), [tmp_path / "a"], count=2, overwrite=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


@pytest.mark.parametrize("size", [2_000, 2_000_000])  # Fails on closing, and on writing.
def test_a_full_disk_names_the_output_and_leaves_nothing(tmp_path, size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            writing.write_records([bytes(size)], [tmp_path / "a"], count=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.filename == str(tmp_path / "a")
    assert os.listdir(tmp_path) == []


def test_an_existing_file_is_replaced_only_on_request(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(ConfigError, match="--overwrite"):
        writing.write_records(RECORDS, [tmp_path / "a"], count=7)
    assert (tmp_path / "a").read_text() == "old"
    writing.write_records(RECORDS, [tmp_path / "a"], count=7, overwrite=True)
    assert read(tmp_path / "a") == RECORDS


def test_a_file_that_appears_meanwhile_is_kept(tmp_path):
    with pytest.raises(ConfigError, match="exists"), writing.atomic_files([tmp_path / "a"]):
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


@pytest.mark.parametrize("count", [6, 8])
def test_a_wrong_count_loses_no_record_in_silence(tmp_path, count):
    with pytest.raises(DataError, match=f"Expected {count} records"):
        writing.write_records(RECORDS, [tmp_path / "a"], count=count)
    assert os.listdir(tmp_path) == []


def test_empty_shards_and_folders_are_refused(tmp_path):
    with pytest.raises(ConfigError, match="--num_shards"):
        writing.write_records(RECORDS, writing.shard_paths(tmp_path / "a", 8), count=7)
    with pytest.raises(ConfigError, match="folder"):
        writing.write_records(RECORDS, [tmp_path], count=7, overwrite=True)


def test_a_whole_set_replaces_those_of_another_count_and_nothing_else(tmp_path):
    others = ["a-notes", "a-00000-of-00002.bak", "ab-00000-of-00001"]
    for name in others:
        (tmp_path / name).touch()
    writing.write_records(RECORDS, writing.shard_paths(tmp_path / "a", 3), count=7)
    with pytest.raises(ConfigError, match=r"a-00000-of-00003 exists.*overwrite=True"):
        writing.write_records(RECORDS, writing.shard_paths(tmp_path / "a", 2), count=7)
    for count in (2, None, 4):
        paths = writing.shard_paths(tmp_path / "a", count)
        writing.write_records(RECORDS, paths, count=7, overwrite=True)
        assert set(os.listdir(tmp_path)) == {*others, *(path.name for path in paths)}
    writing.write_records(RECORDS, paths[:1], count=7, overwrite=True)
    assert all(path.exists() for path in paths)


@pytest.mark.parametrize("stop", range(6))
def test_old_and_new_shards_never_mix_and_an_interruption_restores_the_old(
    tmp_path, monkeypatch, stop
):
    paths, replace, calls = writing.shard_paths(tmp_path / "a", 3), Path.replace, []
    writing.write_records([b"old"] * 3, paths, count=3)

    def interrupted(source, target):
        replace(source, target)
        calls.append(target)
        assert len({path.read_bytes() for path in paths if path.exists()}) <= 1
        if len(calls) == stop + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        writing.write_records([b"new"] * 3, paths, count=3, overwrite=True)
    assert [read(path) for path in sorted(tmp_path.iterdir())] == [[b"old"]] * 3
