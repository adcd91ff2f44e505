import gc
import re
import sys

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from tests.support import numbered_record, numbers, reader, write_numbered, write_records


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("parts"), [4, 2, 5, 9])


def build(path, text, **options):
    return dataset_builder.build(reader(path, text=text), **options)


def test_one_reader_reads_files_in_sorted_order_for_each_epoch(parts, engine):
    text = engine + "shuffle: false num_readers: 1 num_epochs: 2"
    assert numbers(build(parts, text)) == [*range(20)] * 2


@pytest.mark.parametrize(("readers", "block"), [(2, 2), (3, 1), (64, 3)])
def test_interleaving_is_that_of_tf_data(parts, readers, block):
    files = tf.data.Dataset.from_tensor_slices(([0, 4, 6, 11], [4, 6, 11, 20])).repeat(2)
    expected = files.interleave(
        lambda start, stop: tf.data.Dataset.from_tensor_slices(tf.range(start, stop)),
        cycle_length=min(readers, 4),
        block_length=block,
    )
    text = f"shuffle: false num_epochs: 2 num_readers: {readers} read_block_length: {block}"
    assert numbers(build(parts, text)) == list(expected.as_numpy_iterator())


def test_sampling_counts_across_endless_epochs(parts, engine):
    dataset = build(parts, engine + "shuffle: false num_readers: 1 sample_1_of_n_examples: 7")
    assert numbers(dataset.take(8)) == [0, 7, 14, 1, 8, 15, 2, 9]


def test_a_seed_fixes_the_shuffle_whatever_the_global_seed(parts, engine):
    dataset = build(parts, engine + "num_epochs: 2 seed: 0")
    first = numbers(dataset)
    assert sorted(first) == sorted([*range(20)] * 2)
    assert first[:20] != first[20:]
    tf.random.set_seed(5)
    try:
        assert (
            numbers(build(parts, engine + "num_epochs: 2 seed: 0 num_parallel_map_calls: 1"))
            == first
        )
    finally:
        tf.random.set_seed(None)
    assert numbers(build(parts, engine + "num_epochs: 2 seed: 1")) != first


def test_without_a_seed_iterations_differ_and_the_log_gives_the_first_again(
    parts, capfd, caplog, monkeypatch, engine
):
    monkeypatch.setattr(tf.compat.v1.logging, "info", sys.stderr)  # the tests silence INFO
    caplog.set_level("INFO", "bakeline")
    dataset = build(parts, engine + "num_epochs: 1")
    first, second = numbers(dataset), numbers(dataset)
    assert first != second
    logged = re.search(r"`(seed: \d+)`", capfd.readouterr().err + caplog.text)[1]
    assert numbers(build(parts, f"num_epochs: 1 {logged} {engine}")) == first


def test_files_are_shuffled_anew_each_epoch(tmp_path):
    path = write_numbered(tmp_path, [1] * 12)
    seen = numbers(build(path, "num_epochs: 2 num_readers: 1 shuffle_buffer_size: 1 seed: 3"))
    assert sorted(seen[:12]) == sorted(seen[12:]) == [*range(12)]
    assert seen[:12] != seen[12:]


def test_batches_are_padded_to_their_largest(tmp_path, engine):
    shapes = [(2, 3, 1), (3, 1, 2), (1, 1, 1)]
    path = write_records(tmp_path / "a", [numbered_record(0, shape) for shape in shapes])
    dataset = build(
        path, engine + "shuffle: false num_epochs: 1 drop_remainder: true", batch_size=2
    )
    assert dataset.element_spec["image"].shape.as_list() == [2, None, None, None, 1]
    (batch,) = dataset
    expected = np.zeros((2, 3, 3, 2), np.int32)
    expected[0, :2, :3, :1] = expected[1, :3, :1, :2] = 1
    np.testing.assert_array_equal(batch["instance_labels"], expected)

    kept = build(path, engine + "shuffle: false num_epochs: 1 drop_remainder: false", batch_size=2)
    assert [len(batch["name"]) for batch in kept] == [2, 1]


def test_the_transform_may_return_any_structure_and_come_in_either_position(parts, engine):
    def split(example):
        return {"n": tf.strings.to_number(example["name"], tf.int32)}, example["origin"]

    config = reader(parts, text=engine + "shuffle: false num_readers: 1")
    for arguments in [(split, 3), (3, split)]:
        features, origins = next(iter(dataset_builder.build(config, *arguments)))
        assert features["n"].numpy().tolist() == [0, 1, 2]
        assert origins.shape == (3, 3)


@pytest.mark.parametrize("kind", ["one_shot", "initializable"])
def test_graph_mode_gives_the_eager_stream(parts, kind, engine):
    text = "num_epochs: 1 seed: 4 kernel_device: CPU step { bake_skeleton {} }" + engine
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = getattr(tf.compat.v1.data, f"make_{kind}_iterator")(build(parts, text))
        example = iterator.get_next()
        gc.collect()  # the callbacks must outlive the dataset object
        if kind == "initializable":
            session.run(iterator.initializer)
        seen = [session.run(example) for _ in range(20)]
        with pytest.raises(tf.errors.OutOfRangeError):
            session.run(example)
    assert [int(example["name"]) for example in seen] == numbers(build(parts, text))
    np.testing.assert_array_equal(seen[0]["baked_skeleton"][1, 0, 0], [0, 1, 0])


@pytest.mark.parametrize("text", ["", "tf_record_input_reader {}"])
def test_a_reader_without_a_path_is_a_value_error(text):
    with pytest.raises(ValueError, match="no input path"):
        dataset_builder.build(reader(text=text))


def test_a_zero_that_would_hang_is_refused_by_name(parts):
    with pytest.raises(ValueError, match="num_readers is 0"):
        build(parts, "num_readers: 0")


def test_without_a_seed_each_initializer_run_reshuffles(parts, engine):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = build(parts, engine + "num_epochs: 1", batch_size=20)
        iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
        names = iterator.get_next()["name"]
        passes = []
        for _ in range(2):
            session.run(iterator.initializer)
            passes.append(session.run(names).tolist())
    assert passes[0] != passes[1]
    assert sorted(passes[0]) == sorted(passes[1])
