"""No record is lost or doubled in silence, whatever happens to its file or its index."""

import itertools
import os
import struct

import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, framing, index, record_files
from bakeline.errors import DataError
from tests.detection_records import feature
from tests.support import reader, run_python, write_records

RECORD_BYTES = 32  # with its framing, for numbers from 1000 up
FAILURES = (DataError, tf.errors.InvalidArgumentError)


def record(number):
    return tf.train.Example(features={"feature": {"id": feature(number)}}).SerializeToString()


def write(path, count, compression="", first=1000):
    """Replaces the file, as a careful writer does."""
    write_records(f"{path}.new", map(record, range(first, first + count)), compression)
    os.replace(f"{path}.new", path)
    return path


def build(*paths, text=""):
    once = 'num_epochs: 1 shuffle: false num_readers: 1 feature { key: "id" type: INT64 } '
    return dataset_builder.build(reader(*paths, text=once + text))


def ids(dataset):
    return [int(example["id"]) for example in dataset]


def patch(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flushed_at(path, compression, count, extra):
    """A file of 9 records, whose writer was killed extra bytes after it had flushed count."""
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for number in range(9):
            writer.write(record(1000 + number))
            if number == count - 1:
                writer.flush()
                size = path.stat().st_size
    os.truncate(path, size + extra)
    return path


@pytest.mark.parametrize(("compression", "extra"), [("GZIP", 0), ("ZLIB", 0), ("", 1), ("", 11)])
def test_a_file_cut_between_records_fails_after_its_whole_ones(tmp_path, compression, extra):
    examples = iter(build(flushed_at(tmp_path / "a", compression, 6, extra)))
    assert ids(itertools.islice(examples, 6)) == list(range(1000, 1006))
    with pytest.raises(FAILURES, match=r"a, record 6 at byte 192.*(cut off|ends early)"):
        next(examples)


def test_a_remote_file_cut_inside_a_header_fails(tmp_path):
    path = f"ram://{tmp_path.name}"
    tf.io.gfile.copy(flushed_at(tmp_path / "a", "", 6, 5), path)
    with pytest.raises(FAILURES, match=r"record 6 at byte 192: the file is cut off"):
        ids(build(path))


def test_skip_counts_the_cut_end_of_a_compressed_file(tmp_path, caplog):
    path = flushed_at(tmp_path / "a", "GZIP", 6, 0)
    assert ids(build(path, text="on_bad_record: SKIP")) == list(range(1000, 1006))
    assert "a, record 6: 1 bad record(s) skipped" in caplog.text


def test_a_huge_length_late_in_a_file_is_refused_unread(tmp_path):
    path, length = write(tmp_path / "a", 2100), struct.pack("<Q", 2**60)
    dataset = build(path)  # so that only the running reader can find it
    patch(path, 2099 * RECORD_BYTES, length + struct.pack("<I", framing.masked_crc(length)))
    with pytest.raises(FAILURES, match=r"record 2099 .*claims 1,152,921,504,606,846,976 bytes"):
        ids(dataset)


@pytest.mark.parametrize("text", ["shuffle_mode: GLOBAL", "on_bad_record: SKIP"])
def test_a_reader_that_seeks_refuses_a_file_of_a_new_size(tmp_path, text):
    dataset = build(write(tmp_path / "a", 4), text=text)
    for count in (8, 2):
        write(tmp_path / "a", count)
        with pytest.raises(FAILURES, match=rf"a changed .* 128 bytes, and now has {32 * count}"):
            ids(dataset)


def test_any_reader_refuses_a_file_that_shrinks(tmp_path):
    dataset = build(write(tmp_path / "a", 4))
    write(tmp_path / "a", 2)
    with pytest.raises(FAILURES, match=r"a changed .* 128 bytes, and now has 64"):
        ids(dataset)


@pytest.mark.parametrize("text", ["", "shuffle_mode: GLOBAL"])
def test_a_file_replaced_in_mid_epoch_is_reported(tmp_path, caplog, text):
    examples = iter(build(write(tmp_path / "a", 300), text=f"read_block_length: 1 {text}"))
    next(examples)
    write(tmp_path / "a", 300, first=2000)
    assert len(ids(examples)) == 299
    assert "1 file(s) modified while in use" in caplog.text


def test_an_index_that_is_damaged_or_deleted_is_made_again(tmp_path):
    dataset = build(write(tmp_path / "a", 12), text="shuffle_mode: GLOBAL")
    (path,) = (tmp_path / cache_files.FOLDER).iterdir()
    patch(path, path.stat().st_size - 40, bytes(16))
    assert ids(dataset) == list(range(1000, 1012))
    path.unlink()
    assert ids(dataset) == list(range(1000, 1012))


def test_an_index_without_checksums_is_judged_by_its_offsets(tmp_path):
    files = [RecordFile(str(write(tmp_path / "a", 12)))]
    path = tmp_path / index.open_index(files).path
    path.write_bytes(released := path.read_bytes().replace(b"crc32", b"other"))
    assert index.open_index(files).offsets().tolist() == list(range(0, 384, RECORD_BYTES))
    assert path.read_bytes() == released
    patch(path, len(released) - 40, bytes(8))
    assert index.open_index(files).offsets().tolist() == list(range(0, 384, RECORD_BYTES))


@pytest.mark.parametrize("text", ["shuffle_mode: GLOBAL", "on_bad_record: SKIP"])
def test_a_stale_index_is_blamed_in_place_of_the_records(tmp_path, text):
    path = write_records(tmp_path / "a", map(record, [1, 1000, 2]))
    dataset, state = build(path, text=text), path.stat()
    write_records(path, map(record, [1000, 1, 2]))
    os.utime(path, ns=(state.st_atime_ns, state.st_mtime_ns))
    with pytest.raises(FAILURES, match="does not fit the record index"):
        ids(dataset)
    assert ids(build(path, text=text)) == [1000, 1, 2]


def test_skip_gives_the_size_of_a_damaged_stretch_and_passes_a_first_header(tmp_path, caplog):
    first, second = write(tmp_path / "a", 3), write(tmp_path / "b", 40, first=2000)
    patch(first, 1, b"\x41")
    patch(second, 4 * RECORD_BYTES, bytes(30 * RECORD_BYTES))
    kept = [1001, 1002, *range(2000, 2004), *range(2034, 2040)]
    assert ids(build(first, second, text="on_bad_record: SKIP")) == kept
    assert "b has 960 bytes in which no record can be found: about 30 of" in caplog.text


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("offset", [12, 18])  # the message's first tag, and the key's name
def test_damage_in_the_first_record_is_no_config_error(tmp_path, count, offset):
    patch(write(tmp_path / "a", count), offset, b"\x7f")
    with pytest.raises(FAILURES, match=r"a, record 0 at byte 0: the record is corrupt"):
        ids(build(tmp_path / "a"))


@pytest.mark.parametrize(
    ("names", "patterns", "words"),
    [
        (["a", "empty"], ["*"], "1 of 2 record files are empty"),
        (["a", "b"], ["a", "b", "a"], r"1 file\(s\) are listed more than once, such as \S*a,"),
    ],
)
def test_a_doubtful_list_of_files_warns_or_fails_if_strict(
    tmp_path, caplog, names, patterns, words
):
    for name in names:
        write(tmp_path / name, 0 if name == "empty" else 1)
    paths = [str(tmp_path / pattern) for pattern in patterns]
    record_files.find_record_files(paths)
    assert len(caplog.records) == 1
    with pytest.raises(DataError, match=f"{words}.*strict"):
        build(*paths, text="strict: true")


def test_the_checks_do_not_tie_a_graph_to_its_process(tmp_path):
    path = write(tmp_path / "a", 3)
    both = build(path).concatenate(build(path, text="shuffle_mode: GLOBAL"))
    (tmp_path / "graph").write_bytes(both._as_serialized_graph().numpy())
    code = """import sys, tensorflow as tf
variant = tf.raw_ops.DatasetFromGraph(graph_def=open(sys.argv[1], "rb").read())
dataset = tf.data.experimental.from_variant(variant, {"id": tf.TensorSpec([], tf.int64)})
print(*(int(example["id"]) for example in dataset))"""
    assert run_python(code, tmp_path / "graph").stdout.split() == ["1000", "1001", "1002"] * 2
