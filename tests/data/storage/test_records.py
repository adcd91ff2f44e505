"""Record files that are huge, many or mangled, and ids of any kind."""

import os
import struct

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder, inputs
from bakeline.data.storage import framing
from bakeline.errors import ConfigError, DataError
from tests.data.codecs import pictures
from tests.detection_records import detection_record, feature
from tests.support import (
    numbered_record,
    numbers,
    reader,
    run_python,
    write_numbered,
    write_records,
)

IN_ORDER = "shuffle: false num_readers: 1 num_epochs: 1 "
SKIP = "on_bad_record: SKIP"
LONG = numbered_record(1, shape=(20, 20, 5))


def build(path, text="", key="volume/name"):
    """Reads one key as "name", which starts sooner than a layout. Without a key, reads all."""
    feature = f' feature {{ key: "{key}" name: "name" type: BYTES }}' if key else ""
    return dataset_builder.build(reader(path, text=IN_ORDER + text + feature))


@pytest.mark.parametrize(
    ("compression", "text"), [("", ""), ("GZIP", ""), ("", "shuffle_mode: GLOBAL")]
)
def test_a_record_above_the_readers_limit_is_named(tmp_path, compression, text):
    path = write_records(tmp_path / "data", [numbered_record(0), LONG], compression)
    words = r"data, record 1.*Raise max_record_bytes"
    with pytest.raises((DataError, tf.errors.InvalidArgumentError), match=words):
        list(build(path, f"max_record_bytes: {len(LONG) - 1} {text}"))


def test_a_record_at_the_limit_is_read_and_a_longer_one_can_be_skipped(tmp_path, caplog):
    records = [LONG + LONG, LONG]
    path = write_records(tmp_path / "data", [numbered_record(0), *records])
    assert numbers(build(path, f"max_record_bytes: {len(LONG)} {SKIP}")) == [0, 1]
    assert "max_record_bytes" in caplog.text


@pytest.mark.parametrize("read", [pictures.segmentation_dialect, pictures.background])
def test_other_readers_of_records_have_the_limit(tmp_path, read):
    with pytest.raises(DataError, match="above the limit of 100"):
        list(read(tmp_path, [pictures.tagged("PNG", 1)], "max_record_bytes: 100"))


@pytest.mark.parametrize(
    "text", ["max_record_bytes: 0", "max_record_bytes: 3000000000", "max_image_pixels: 0"]
)
def test_impossible_limits_are_refused(tmp_path, text):
    with pytest.raises(ConfigError, match=text.replace(":", " is")):
        build(write_numbered(tmp_path, [1]), text)


def test_a_huge_length_after_sound_records_is_never_allocated(tmp_path):
    path = write_records(tmp_path / "data", [numbered_record(0)])
    length = struct.pack("<Q", 1 << 50)
    path.write_bytes(path.read_bytes() + length + struct.pack("<I", framing.masked_crc(length)))
    for text in ("", "shuffle_mode: GLOBAL"):
        with pytest.raises(DataError, match=r"record 1 at byte \d+: the record claims"):
            build(path, text)
    assert numbers(build(path, SKIP)) == [0]


def test_a_conversion_of_line_ends_costs_only_the_records_that_it_touched(tmp_path):
    records = [detection_record(source_id=name) for name in ("a", "b\r\n", "c")]
    path = write_records(tmp_path / "data", [r.replace(b"PNG\r\n", b"PNG..") for r in records])
    path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n"))
    key = "image/source_id"
    with pytest.raises(tf.errors.OpError, match=f"record 1 at byte {len(records[0]) + 16}.*binary"):
        list(build(path, key=key))
    assert [example["name"] for example in build(path, SKIP, key)] == [b"a", b"c"]


def test_skip_survives_bad_first_records(tmp_path):
    cut = write_records(tmp_path / "a", [numbered_record(0)])
    cut.write_bytes(cut.read_bytes()[:40])
    write_records(tmp_path / "b", [b"\xff no example", numbered_record(1)])
    assert numbers(build(tmp_path / "?", SKIP, key=None)) == [1]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs a list of the open files")
def test_hundreds_of_files_are_not_all_open_at_once(tmp_path):
    for number in range(500):
        values = {"n": feature(number)}
        record = tf.train.Example(features={"feature": values}).SerializeToString()
        write_records(tmp_path / f"{number}.record", [record])
    text = 'num_epochs: 1 num_readers: 4 feature { key: "n" type: INT64 }'
    config = reader(tmp_path / "*", text=text)
    before, seen = len(os.listdir("/dev/fd")), []
    for batch in dataset_builder.build(config, 100).as_numpy_iterator():
        seen.extend(batch["n"])
        assert len(os.listdir("/dev/fd")) - before <= 3 * config.num_readers + 16
    assert sorted(seen) == list(range(500))


def test_a_buffer_of_gigabytes_warns_with_its_size(tmp_path, caplog):
    path = write_records(tmp_path / "data", [LONG])
    text = 'shuffle_buffer_size: 1000000 feature { key: "volume/name" type: BYTES }'
    dataset_builder.build(reader(path, text=text))
    assert f"about {len(LONG) / 1000:.1f} GB" in caplog.text
    assert "shuffle_mode: GLOBAL" in caplog.text


def test_ids_stay_strings_and_a_missing_one_comes_from_the_records_bytes(tmp_path):
    names = [b"IMG 001.jpg", b"16777217", b"99999999999999999999", b""]
    records = [detection_record(source_id=name) for name in names]
    config = pictures.pipeline_config(tmp_path, records, "include_source_id: true")
    config.model.ssd.feature_extractor.type = "ssd_mobilenet_v2"
    parts = config.train_config, config.train_input_reader, config.model
    features, _ = next(inputs.train_input(*parts, params={"batch_size": 4}).as_numpy_iterator())
    expected = [*names[:3], b"%d" % int(tf.strings.to_hash_bucket_fast(records[3], 2**62))]
    assert features["source_id"].tolist() == expected
    hashes = tf.strings.to_hash_bucket_fast(expected, inputs.HASH_BINS)
    np.testing.assert_array_equal(features["hash"], hashes)


def test_several_datasets_of_many_files_share_few_open_ones(tmp_path):
    code = """
import resource, sys
from bakeline.builders import dataset_builder
from bakeline.errors import ConfigError
from tests.support import reader

def build(text):
    text += ' num_epochs: 1 shuffle_buffer_size: 1 feature { key: "n" type: INT64 }'
    return dataset_builder.build(reader(sys.argv[1], text=text), 300)

resource.setrlimit(resource.RLIMIT_NOFILE, (400, 400))
datasets = map(build, ["read_block_length: 1"] * 2 + ["engine: BATCH num_threads: 8"] * 4)
print({len(batch["n"]) for batches in zip(*datasets) for batch in batches})
resource.setrlimit(resource.RLIMIT_NOFILE, (300, 300))
try:
    build("num_readers: 300")
except ConfigError as error:
    print(error)
"""
    record = tf.train.Example(features={"feature": {"n": feature(1)}}).SerializeToString()
    for number in range(300):
        write_records(tmp_path / f"{number}.record", [record] * 4)
    result = run_python(code, tmp_path / "*.record")
    assert result.stdout.startswith("{300}\nThis reader keeps 300 files open"), result.stderr
