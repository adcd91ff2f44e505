"""The quicker ways to stack a batch give what TensorFlow's plain ones do."""

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from tests.support import numbered_record, reader, write_records


def records(count):
    return [numbered_record(n, (2 + n % 3, 2, 1 + n % 2)) for n in range(count)]


@pytest.mark.parametrize("mode", ["BUFFER", "GLOBAL"])
def test_endless_batches_of_8_are_the_padded_batches_of_the_same_stream(tmp_path, mode):
    config = reader(
        write_records(tmp_path / "a", records(21)), text=f"seed: 3 shuffle_mode: {mode}"
    )
    batches = dataset_builder.build(config, 8)
    expected = dataset_builder.build(config).padded_batch(8, drop_remainder=True)
    assert batches.element_spec == expected.element_spec
    for batch, wanted in zip(batches.take(12), expected.take(12), strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, batch, wanted)


@pytest.mark.parametrize("bad", [8, 11, 15])
def test_a_bad_record_is_named_in_place_of_its_batch(tmp_path, bad):
    written = records(24)
    written[bad] = b"junk"
    config = reader(write_records(tmp_path / "a.record", written), text="shuffle: false")
    config.num_readers = 1
    batches = iter(dataset_builder.build(config, 8))
    assert list(map(int, next(batches)["name"].numpy())) == list(range(8))
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"a\.record, record {bad}: "):
        next(batches)
    assert list(map(int, next(batches)["name"].numpy())) == list(range(16, 24))


@pytest.mark.parametrize(
    "transform",
    [None, lambda e: e["image"], lambda e: (e["name"], {"labels": (e["instance_labels"],)})],
)
def test_a_batch_of_one_is_tensorflows(tmp_path, transform):
    config = reader(write_records(tmp_path / "a", records(5)), text="seed: 3 num_epochs: 1")
    batches = dataset_builder.build(config, 1, transform)
    expected = dataset_builder.build(config, None, transform).batch(1, drop_remainder=True)
    assert batches.element_spec == expected.element_spec
    for batch, wanted in zip(batches, expected, strict=True):
        tf.nest.map_structure(np.testing.assert_array_equal, batch, wanted)
