import tensorflow as tf

from bakeline.scripts import main
from tests.support import write_records

RECORDS = [bytes([n]) * n for n in range(5)]


def convert(folder, *flags):
    paths = [f"--input_path={folder / 'in*'}", f"--output={folder / 'out'}"]
    return main.main(["convert", "--format=records", *paths, *flags])


def test_records_are_resharded_and_decompressed_in_order(tmp_path):
    write_records(tmp_path / "in-a", RECORDS[:1], "GZIP")
    write_records(tmp_path / "in-b", RECORDS[1:], "ZLIB")
    assert convert(tmp_path, "--num_shards=2") == 0
    shards = [tf.data.TFRecordDataset(f"{tmp_path}/out-0000{n}-of-00002") for n in range(2)]
    assert [list(shard.as_numpy_iterator()) for shard in shards] == [RECORDS[:3], RECORDS[3:]]


def test_a_corrupt_record_is_not_given_a_fresh_checksum(tmp_path, capsys):
    path = write_records(tmp_path / "in", RECORDS)
    path.write_bytes(path.read_bytes().replace(b"\3\3\3", b"\3\0\3"))
    assert convert(tmp_path) == 1
    assert "record 3 at byte 51" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
