import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from tests.detection_records import detection_record
from tests.support import numbered_record, reader, write_records

PIDS = [7] * 5 + [-2] * 3 + [2**40] + [0, 1, 3] * 4  # six identities
PK = 'identity_batches { feature: "pid" p: 3 k: 2 } '


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    def record(number):
        example = tf.train.Example.FromString(numbered_record(number))
        example.features.feature["pid"].int64_list.value.append(PIDS[number])
        return example.SerializeToString()

    return write_records(tmp_path_factory.mktemp("pk") / "a", map(record, range(len(PIDS))))


def records(path, text, **options):
    batches = list(dataset_builder.build(reader(path, text=PK + text), **options))
    numbers = np.array([batch["name"].numpy().astype(int) for batch in batches])
    np.testing.assert_array_equal([batch["pid"] for batch in batches], np.take(PIDS, numbers))
    return numbers


def test_an_epoch_has_each_identity_once_with_k_records(path, engine):
    text = engine + "num_epochs: 3 seed: 1"
    numbers = records(path, text)
    pairs = numbers.reshape(3, 6, 2)
    pids = np.take(PIDS, pairs)
    assert (pids[..., 0] == pids[..., 1]).all()
    assert [sorted(epoch) for epoch in pids[..., 0].tolist()] == [sorted(set(PIDS))] * 3
    np.testing.assert_array_equal(pairs[..., 0] == pairs[..., 1], pids[..., 0] == 2**40)
    assert pairs[0].tolist() != pairs[1].tolist()
    np.testing.assert_array_equal(records(path, text, start_step=3), numbers[3:])


@pytest.mark.parametrize("seed", ["", "seed: 4"])
def test_workers_divide_the_identities(path, seed, engine):
    contexts = [tf.distribute.InputContext(2, worker, 2) for worker in range(2)]
    parts = [
        records(path, f"num_epochs: 1 {seed} {engine}", batch_size=12, input_context=c)
        for c in contexts
    ]
    assert sorted(np.take(PIDS, parts).ravel()[::2]) == sorted(set(PIDS))


@pytest.mark.parametrize("size", [None, 6])
def test_an_output_block_keeps_its_padding_class(tmp_path, size):
    stored = [
        detection_record(None, [[0, 0, 1, 1]] * n, labels=[1] * n, extra={"pid": [n]})
        for n in (1, 2, 3)
    ]
    text = PK + "output { padding_class: -1 }"
    dataset = dataset_builder.build(reader(write_records(tmp_path / "a", stored), text=text), size)
    assert set(next(dataset.as_numpy_iterator())["groundtruth_classes"].flat) == {1, -1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            'identity_batches { feature: "pi" }',
            'record 0: "pi" must be one int64. Did you mean "pid"',
        ),
        ("identity_batches { p: 7 }", "6 distinct values"),
        ("shuffle: false", "cannot be combined with shuffle"),
    ],
)
def test_mistakes_come_from_build(path, text, message, engine):
    with pytest.raises(ValueError, match=message):
        dataset_builder.build(reader(path, text=engine + PK + text))
