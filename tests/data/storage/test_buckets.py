"""Records in a bucket give what they give on a disk, for few requests and no writes."""

import gc
import itertools
import os
import signal
import sys
import threading
import time

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.data.layouts import tensor
from bakeline.data.storage import catalogs, files, record_files, remote_records
from bakeline.errors import ConfigError, DataError, MissingExtraError, NoFilesError
from bakeline.scripts import main
from tests.buckets import Bucket
from tests.support import reader, run_python, write_records


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    pytest.importorskip("obstore")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return Bucket()


def record(number, size=2000):
    return tensor.encode({"id": np.array([number]), "x": np.zeros(size + number % 7, np.uint8)})


def write(folder, shards=4, each=10):
    for shard in range(shards):
        numbers = range(shard * each, (shard + 1) * each)
        write_records(folder / f"a-{shard:05}-of-{shards:05}", map(record, numbers))
    return folder


def load(path, text="", **options):
    config = reader(path, text=f"seed: 1 num_epochs: 1 {text}")
    return dataset_builder.build_on_device(config, 8, framework="array", **options)


def ids(batches):
    return [int(number) for batch in batches for number in np.ravel(batch["id"])]


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_files_are_written_found_and_read(bucket, scheme):
    root = f"{scheme}://{bucket.name}"
    for key in ("d/a é#%[1]", "d/empty", "d/e/b", "top"):
        with files.open(f"{root}/{key}", "wb") as file:
            file.write(b"" if "empty" in key else b"0123456")
    with files.open(f"{root}/d/a é#%[1]") as file:
        assert (file.seek(2), file.read(3), file.read(), file.read(1)) == (2, b"234", b"56", b"")
    with files.open(f"{root}/d/empty") as file:
        assert file.read() == b""
    assert sorted(files.listdir(f"{root}/d")) == ["a é#%[1]", "e", "empty"]
    assert record_files.expand(f"{root}/d/*") == [f"{root}/d/a é#%[1]", f"{root}/d/empty"]
    assert record_files.expand(f"{root}/*/*/b") == [f"{root}/d/e/b"]
    assert record_files.expand(f"{root}/t?p") == [f"{root}/top"]
    assert [files.isdir(f"{root}/{key}") for key in ("", "d", "top")] == [True, True, False]
    assert files.state_of(f"{root}/absent") is None


def test_a_wrong_path_is_explained(bucket, tmp_path):
    folder = bucket.upload(write(tmp_path, 9, 1))
    bucket.store.delete("d/a-00003-of-00009")
    for path, message in [
        (folder, "It is a folder"),
        (f"{folder}/a@9", "a-00003-of-00009"),
        (f"{folder}/a-*", "shards that do not exist"),
        (f"{bucket.url}/dd/a-*", f'Did you mean "{folder}/a-'),
    ]:
        with pytest.raises(NoFilesError, match=message):
            load(path)
    with pytest.raises(ConfigError, match=r"cannot be reached.*NoSuchBucket"):
        load("s3://absent/a-*")


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_a_bucket_gives_the_disks_stream_and_state_and_is_not_written(bucket, tmp_path, scheme):
    folder = bucket.upload(write(tmp_path, 9)).replace("s3", scheme, 1)
    local, remote = load(tmp_path / "a@9"), load(f"{folder}/a@9")
    assert {request.method for request in bucket.requests} == {"GET", "HEAD"}
    bucket.gets()
    assert ids(remote) == ids(local)
    assert sum(get.sent for get in bucket.gets()) == sum(
        path.stat().st_size for path in tmp_path.glob("a-*")
    )
    next(started := iter(local))
    assert ids(load(f"{folder}/a-*", state=started.state_dict())) == ids(started)


def test_neighbours_share_a_request_and_a_large_record_takes_several(bucket, tmp_path, monkeypatch):
    batches = load(bucket.upload(write(tmp_path, 2, 100)) + "/a-*", "shuffle: false")
    bucket.gets()
    assert ids(batches) == list(range(200))
    assert len(bucket.gets()) <= 4
    monkeypatch.setattr(remote_records, "_REQUEST_BYTES", 1500)
    assert ids(load(f"{bucket.url}/d/a-00001-*", "sample_1_of_n_examples: 20 shuffle: false")) == [
        *range(100, 200, 20)
    ]


def test_cached_records_are_not_fetched_again(bucket, tmp_path):
    batches = load(bucket.upload(write(tmp_path)) + "/a-*", "cache_gib: 1")
    first = ids(batches)
    bucket.gets()
    assert (sorted(ids(batches)), bucket.gets()) == (sorted(first), [])


@pytest.mark.parametrize("indexed", ["before the upload", "in the bucket", "by an earlier build"])
def test_once_indexed_a_build_looks_at_few_shards(bucket, tmp_path, monkeypatch, indexed):
    monkeypatch.setattr("bakeline.data.storage.sampling._MAX_FILES", 2)
    write(tmp_path, 24, 2)
    if indexed == "before the upload":
        assert main.main(["index", f"--input_path={tmp_path}/a@24"]) == 0
    folder = bucket.upload(tmp_path)
    if indexed == "in the bucket":
        for part in ("a-0000*", "a-000[12]*"):
            assert main.main(["index", f"--input_path={folder}/{part}"]) == 0
        assert not (tmp_path / "cache").exists()
    elif indexed == "by an earlier build":
        load(f"{folder}/a-*")
    bucket.gets()
    batches = load(f"{folder}/a-000[01]*", "shuffle: false")
    assert len(bucket.requests) < 40 and len({get.key for get in bucket.gets()}) <= 6
    assert ids(batches) == list(range(40))


def test_convert_indexes_its_shards(bucket, tmp_path):
    (out := tmp_path / "out").mkdir()
    flags = [f"--input_path={write(tmp_path)}/a-*", f"--output={out}/b", "--num_shards=2"]
    assert main.main(["convert", "--format=records", *flags]) == 0
    paths = record_files.expand(bucket.upload(out) + "/b@2")
    assert catalogs.sound_files(paths, None) == set(paths)


@pytest.mark.parametrize("shard", [0, 1])  # the build looks at only one of them
def test_a_stale_index_beside_the_shards_gives_no_wrong_record(bucket, tmp_path, shard):
    assert main.main(["index", f"--input_path={write(tmp_path, 8, 2)}/a-*"]) == 0
    numbers = [2 * shard + 1, 2 * shard]
    write_records(tmp_path / f"a-0000{shard}-of-00008", map(record, numbers))  # of the same size
    path, expected = bucket.upload(tmp_path) + "/a-*", ids(load(tmp_path / "a-*"))
    if shard:
        with pytest.raises(DataError, match=r"does not fit the record index.*bakeline index"):
            ids(load(path))
    assert ids(load(path)) == expected


def test_a_replaced_object_is_noticed(bucket, tmp_path):
    batches = load(bucket.upload(write(tmp_path)) + "/a-*")
    bucket.upload(write(tmp_path, each=3))
    with pytest.raises(DataError, match="changed after the dataset was built"):
        ids(batches)
    assert sorted(ids(load(f"{bucket.url}/d/a-*"))) == list(range(12))


def test_dropped_connections_lose_nothing(bucket, tmp_path):
    path, faults = bucket.upload(write(tmp_path)) + "/a-*", [None, "head", None, "body", None]
    turns = itertools.cycle(faults)
    bucket.fault = lambda key: next(turns)
    assert ids(load(path)) == ids(load(tmp_path / "a-*"))


def test_ctrl_c_does_not_wait_for_a_stalled_server(bucket, tmp_path):
    batches, is_over = load(bucket.upload(write(tmp_path, 1, 2)) + "/a-*"), threading.Event()
    once = threading.Lock()

    def stall(key):
        if once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        is_over.wait(20)

    bucket.fault, start = stall, time.monotonic()
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ids(batches)
    finally:
        is_over.set()
        signal.signal(signal.SIGINT, handler)
    assert time.monotonic() - start < 8
    assert sorted(ids(batches)) == [0, 1]


@pytest.mark.parametrize(
    "name", ["AWS_SKIP_SIGNATURE", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"]
)
def test_a_setting_that_is_mended_after_a_refusal_is_used(bucket, monkeypatch, name):
    from bakeline.data.storage import buckets

    before = buckets._Object(bucket.url).store
    assert buckets._Object(bucket.url).store is before
    monkeypatch.setenv(name, "true")
    assert buckets._Object(bucket.url).store is not before


def test_skip_passes_damage_but_no_failed_request(bucket, tmp_path):
    path = write(tmp_path, 1) / "a-00000-of-00001"
    path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    batches = load(bucket.upload(tmp_path) + "/a-*", "on_bad_record: SKIP")
    assert sorted(ids(batches)) == list(range(9))
    bucket.fault = lambda key: "deny"
    with pytest.raises(DataError, match=r"a-00000-of-00001 cannot be read.*403.*credentials"):
        ids(batches)


def test_s3_takes_the_batch_engine_and_the_graph_engine_refuses_it(bucket, tmp_path):
    path = bucket.upload(write(tmp_path)) + "/a-*"
    assert sorted(ids(dataset_builder.build(reader(path, text="num_epochs: 1")))) == [*range(40)]
    assert main.main(["check", f"--input_path={path}"]) == 0
    with pytest.raises(ConfigError, match=r"cannot open s3://.*engine: BATCH"):
        dataset_builder.build(reader(path, text="engine: GRAPH"))


def test_without_the_extra_s3_names_it_and_gs_goes_to_tensorflow(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    for name in ("_has_obstore", "_buckets"):
        monkeypatch.setattr(files, name, getattr(files, name).__wrapped__)
    assert files._backend("gs://a/b") is files._backend("ram://a")
    with pytest.raises(MissingExtraError, match="'cloud' extra"):
        load(f"{bucket.url}/a")


def test_tensorflow_is_not_needed_and_a_forked_child_is_refused(bucket, tmp_path):
    code = """
import os, signal, sys
sys.modules["tensorflow"] = None
from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader
config = InputReader(tf_record_input_reader={"input_path": sys.argv[1:]})
batches = dataset_builder.build_on_device(config, 4, framework="array")
print(len(next(running := iter(batches))["id"]), flush=True)
if not os.fork():
    signal.alarm(60)
    try:
        dataset_builder.build_on_device(config, 4, framework="array")
    except ValueError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""
    result = run_python(code, bucket.upload(write(tmp_path)) + "/a-*")
    assert (result.returncode, result.stdout[:2]) == (0, "4\n"), result.stderr
    assert 'Start processes with "spawn"' in result.stdout


def test_another_scheme_keeps_its_files_open_and_its_folder_clean(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    gc.collect()  # The end of an earlier test's dataset closes all kept files.
    batches, opened, plain = load(f"file://{write(tmp_path, 4, 100)}/a-*"), [], tf.io.gfile.GFile
    monkeypatch.setattr(tf.io.gfile, "GFile", lambda *given: opened.append(given) or plain(*given))
    assert sorted(ids(batches)) == list(range(400))
    assert len(opened) <= 8 and not list(tmp_path.glob(".*"))
