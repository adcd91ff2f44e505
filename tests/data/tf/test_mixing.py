"""Weighted sources, and each worker's share of an epoch."""

import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader
from tests.support import numbers, reader, write_numbered


def shares(path, text, workers):
    def share(index):
        context = tf.distribute.InputContext(workers, index, workers)
        dataset = dataset_builder.build(reader(path, text=text), workers, None, context)
        return numbers(dataset.unbatch())

    return [share(index) for index in range(workers)]


@pytest.mark.parametrize("counts", [[3, 1, 4, 2], [7, 2], [1, 1]], ids=str)
def test_workers_cover_each_epoch_exactly_even_without_a_seed(tmp_path, counts, engine):
    parts = shares(write_numbered(tmp_path, counts), engine + "num_epochs: 2", workers=3)
    assert sorted(n for part in parts for n in part) == sorted([*range(sum(counts))] * 2)
    if "GRAPH" in engine:  # whose workers keep their records from epoch to epoch
        assert sum(len(set(part)) for part in parts) == sum(counts)


def test_a_worker_without_records_is_an_error_and_no_hang(tmp_path):
    context = tf.distribute.InputContext(3, 2, 3)
    with pytest.raises(ValueError, match="none is left for worker 2"):
        dataset_builder.build(reader(write_numbered(tmp_path, [2])), 3, input_context=context)


def test_sources_are_mixed_by_weight(tmp_path, engine):
    write_numbered(tmp_path, [1, 1, 1])
    paths = [tmp_path / f"part-{index}" for index in range(3)]
    text = "sample_from_datasets_weights: [3, 0, 1] shuffle: false seed: 1" + engine
    seen = numbers(dataset_builder.build(reader(*paths, text=text)).take(600))
    assert set(seen) == {0, 2}
    assert seen.count(0) == pytest.approx(450, abs=35)  # 3.3 standard deviations


def test_a_mix_goes_on_until_every_source_has_ended(tmp_path, engine):
    write_numbered(tmp_path, [2, 6])
    text = "sample_from_datasets_weights: [9, 1] num_epochs: 1" + engine
    dataset = dataset_builder.build(reader(tmp_path / "part-0", tmp_path / "part-1", text=text))
    assert sorted(numbers(dataset)) == [*range(8)]


def test_mistakes_are_value_errors(tmp_path):
    path = write_numbered(tmp_path, [1])
    with pytest.raises(ValueError, match="one weight for each"):
        dataset_builder.build(reader(path, text="sample_from_datasets_weights: [1, 1]"))
    with pytest.raises(ValueError, match="needs batch_size"):
        dataset_builder.build(reader(path), input_context=tf.distribute.InputContext())
    with pytest.raises(ValueError, match="external_input_reader"):
        dataset_builder.build(InputReader(external_input_reader={}))
