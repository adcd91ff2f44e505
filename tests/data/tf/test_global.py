"""shuffle_mode GLOBAL, its index, and start_step."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bakeline.builders import dataset_builder
from bakeline.data.core.records import RecordFile
from bakeline.data.storage import cache_files, index
from bakeline.data.tf.graph.readers import schedule
from bakeline.errors import ConfigError, DataError
from tests.support import ROOT, numbered_record, numbers, reader, write_numbered, write_records


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("global"), [9, 1, 13])


def build_global(paths, text, **options):
    paths = paths if isinstance(paths, list) else [paths]
    return dataset_builder.build(reader(*paths, text=f"shuffle_mode: GLOBAL {text}"), **options)


@pytest.fixture
def build(engine):
    return lambda paths, text, **options: build_global(paths, engine + text, **options)


@pytest.mark.parametrize("size", [1, 2, 7, 1024, 65537])
def test_a_permutation_is_exact(size):
    places = schedule.permute(tf.range(size, dtype=tf.int64), size, 5, 0)
    np.testing.assert_array_equal(np.sort(places), np.arange(size))


def test_permutations_are_uniform():
    epochs = np.repeat(np.arange(4800), 4)
    orders = schedule.permute(tf.constant(np.tile(np.arange(4), 4800)), 4, 1, epochs)
    _, counts = np.unique(orders.numpy().reshape(-1, 4), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_each_epoch_is_another_exact_permutation(parts, build):
    epochs = np.reshape(numbers(build(parts, "num_epochs: 3 seed: 1")), (3, 23))
    np.testing.assert_array_equal(np.sort(epochs), [range(23)] * 3)
    assert len({tuple(epoch) for epoch in epochs}) == 3
    assert numbers(build(parts, "num_epochs: 1 shuffle: false")) == [*range(23)]


def test_a_step_number_means_the_same_records_in_every_release(parts):
    assert numbers(build_global(parts, "seed: 7").take(8)) == [4, 13, 16, 8, 11, 1, 7, 3]


@pytest.mark.parametrize("seed", ["", "seed: 2"])
def test_workers_cover_each_epoch_exactly(parts, seed, build, engine):
    def share(worker):
        context = tf.distribute.InputContext(4, worker, 4)
        dataset = build(parts, f"num_epochs: 2 {seed}", batch_size=4, input_context=context)
        return numbers(dataset.unbatch())

    shares = list(map(share, range(4)))
    if "GRAPH" in engine:
        epochs = np.concatenate([np.reshape(own, (2, -1)) for own in shares], axis=1)
    else:  # The turns go on across the end of an epoch.
        epochs = np.reshape([shares[n % 4][n // 4] for n in range(46)], (2, -1))
    np.testing.assert_array_equal(np.sort(epochs), [range(23)] * 2)


@pytest.mark.parametrize(
    "text", ["", "sample_1_of_n_examples: 2", "sample_from_datasets_weights: [1, 1, 3]"]
)
def test_start_step_continues_the_stream(parts, text, build):
    paths = [parts.with_name(f"part-{number}") for number in range(3)]

    def batches(**options):
        text_ = f"seed: 3 num_epochs: 3 drop_remainder: false {text}"
        return [b["name"].numpy().tolist() for b in build(paths, text_, batch_size=4, **options)]

    whole = batches()
    assert sum(map(len, whole)) == (35 if "sample_1" in text else 69)
    assert batches(start_step=7) == whole[7:]
    assert batches(start_step=99) == []


def test_a_far_step_needs_no_reading(parts, build):
    epoch = numbers(build(parts, "seed: 3", start_step=23 * 10**9).take(23))
    assert sorted(epoch) == [*range(23)]


def test_sources_take_turns_in_exact_proportion(parts, build):
    paths = [parts.with_name("part-1"), parts.with_name("part-2")]
    seen = numbers(build(paths, "seed: 0 sample_from_datasets_weights: [1, 3]").take(52))
    assert sorted(seen) == sorted([9] * 13 + [*range(10, 23)] * 3)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "without a seed"),
        ("seed: 1 on_bad_record: SKIP", "SKIP"),
        ("shuffle_mode: BUFFER", "GLOBAL"),
    ],
)
def test_start_step_says_when_it_cannot_work(parts, text, reason):
    with pytest.raises(ConfigError, match=reason):
        build_global(parts, text, start_step=1)


def test_compressed_files_get_the_command_that_rewrites_them(tmp_path, build):
    with pytest.raises(ConfigError, match="bakeline convert --format=records"):
        build(write_records(tmp_path / "a", [numbered_record(0)], "GZIP"), "")


def test_the_index_is_no_graph_constant(tmp_path, build):
    def graph_bytes(count):
        path = write_records(tmp_path / f"{count:05}", [numbered_record(0)] * count)
        with tf.Graph().as_default() as graph:
            build(path, "seed: 1")
        return graph.as_graph_def().ByteSize()

    assert graph_bytes(20_000) < graph_bytes(2) + 5_000


def offsets(path, folder=None):
    return index.open_index([RecordFile(str(path))], folder).offsets().tolist()


def test_the_index_is_reused_until_a_file_changes(tmp_path):
    path = write_records(tmp_path / "a", [b"x", b"yyy"])
    assert offsets(path) == [0, 17]
    (cached,) = (tmp_path / cache_files.FOLDER).iterdir()
    written = cached.stat().st_ino
    assert (offsets(path), cached.stat().st_ino) == ([0, 17], written)

    later = path.stat().st_mtime_ns + 1000
    write_records(path, [b"yyy", b"x"])  # the same size, in the same second
    os.utime(path, ns=(later, later))
    assert offsets(path) == [0, 19]
    (cached,) = (tmp_path / cache_files.FOLDER).iterdir()
    cached.write_bytes(cached.read_bytes()[:-3])
    assert offsets(path) == [0, 19]


def test_an_unwritable_data_folder_sends_the_index_to_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (tmp_path / cache_files.FOLDER).touch()  # permissions would not stop root
    assert offsets(write_records(tmp_path / "a", [b"", b""])) == [0, 16]
    assert len(list((tmp_path / "cache/bakeline").iterdir())) == 1


def test_writers_may_race(tmp_path):
    path = write_records(tmp_path / "a", [b"1234"] * 3000)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(offsets, [path] * 6)) == [[*range(0, 60_000, 20)]] * 6
    assert len(list((tmp_path / cache_files.FOLDER).iterdir())) == 1


def test_paths_go_through_gfile(build):
    path = write_records("ram://global/a", [numbered_record(n) for n in range(3)])
    assert sorted(numbers(build(path, "num_epochs: 1"))) == [0, 1, 2]


def test_a_stored_version_1_index_still_reads():
    stored = index.read(str(ROOT / "tests/fixtures/index.v1"))
    assert (stored.starts, stored.offsets().tolist()) == ([0, 2], [0, 17])


@settings(max_examples=100)
@given(st.data())
def test_a_damaged_index_gives_a_result_or_our_error(tmp_path_factory, data):
    whole = (ROOT / "tests/fixtures/index.v1").read_bytes()
    at, noise = data.draw(st.integers(0, len(whole))), data.draw(st.binary(max_size=4))
    path = tmp_path_factory.getbasetemp() / "damaged.v1"
    path.write_bytes(whole[:at] + noise + whole[at + data.draw(st.integers(0, 4)) :])
    try:
        assert index.read(str(path)).starts == [0, 2]
    except DataError as error:
        assert "damaged.v1" in str(error)
