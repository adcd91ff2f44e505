import numpy as np
import pytest

from bakeline.builders import dataset_builder, inputs
from bakeline.errors import ConfigError
from tests.detection_records import detection_record, sequence_record, write_label_map
from tests.support import reader, write_records

BOX = [0, 0, 1, 1]


@pytest.fixture
def config(tmp_path):
    """A reader of one sequence, whose frame n has pixels of value n, and n boxes."""
    images = [np.full((2, 3, 3), n, np.uint8) for n in range(3)]
    record = sequence_record(images, [[], [BOX], [BOX, BOX]], [[], ["cat"], ["dog", "cat"]])
    path, names = write_records(tmp_path / "a", [record]), tmp_path / "names"
    base = f'shuffle: false num_epochs: 1 label_map_path: "{write_label_map(names, "cat", "dog")}"'
    return lambda text="": reader(path, text=base + text)


def build(config, is_training):
    reduce = inputs.get_reduce_to_frame_fn(config, is_training)
    return dataset_builder.build(config, reduce_to_frame_fn=reduce)


def frames(dataset):
    return [
        (example["image"][1, 2, 0], example["groundtruth_classes"].tolist())
        for example in dataset.as_numpy_iterator()
    ]


def test_evaluation_gives_every_frame(config, engine):
    assert frames(build(config(engine), False)) == [(0, []), (1, [1]), (2, [2, 1])]


def test_training_draws_by_the_seed_and_anew_in_each_epoch(config, engine):
    drawn, again = (frames(build(config(f"{engine} seed: 3 num_epochs: 20"), True)) for _ in "ab")
    assert len(drawn) == 20 and {value for value, _ in drawn} == {0, 1, 2}
    assert again == drawn


def test_it_can_be_called_on_a_dataset(config):
    fixed = config("frame_index: 1")
    sequences = dataset_builder.build(fixed)
    for is_training, values in [(True, [1]), (False, [0, 1, 2])]:
        reduced = inputs.get_reduce_to_frame_fn(fixed, is_training)(sequences, None, None, fixed)
        assert [value for value, _ in frames(reduced)] == values


def test_a_function_of_ones_own_needs_the_graph_engine(config):
    def reduce(dataset, map_fn, batch_size, reader):
        return map_fn(dataset, lambda sequence: sequence["num_groundtruth_boxes"]).unbatch()

    counts = dataset_builder.build(config(), reduce_to_frame_fn=reduce)
    assert list(counts.as_numpy_iterator()) == [0, 1, 2]
    with pytest.raises(ConfigError, match=r"reduce_to_frame_fn of your own.*set engine: GRAPH"):
        dataset_builder.build(config("engine: BATCH"), reduce_to_frame_fn=reduce)


def test_single_images_pass(tmp_path):
    record = detection_record(np.full((2, 3, 3), 7, np.uint8), [BOX], labels=[4])
    config = reader(write_records(tmp_path / "a", [record]), text="num_epochs: 1")
    dataset = build(config, True)
    assert frames(dataset) == [(7, [4])]
    assert inputs.get_reduce_to_frame_fn(config, True)(dataset, None, None, config) is dataset
