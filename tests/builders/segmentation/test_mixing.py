import collections

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bakeline.builders.dataset_builder import build
from bakeline.data.tf.graph.readers import quotas
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader
from tests.builders.segmentation.scenes import block, names, reader, steps, write_block


@pytest.fixture(autouse=True)
def blocks(in_an_empty_folder):
    write_block("a", 6)
    write_block("b", 2)


MIX = block("a", "num_examples: 6") + block("b", "num_examples: 2 repetitions: 3")
EPOCH = [f"a{n}" for n in range(6)] + ["b0", "b1"] * 3


@settings(max_examples=5)
@given(st.lists(st.integers(1, 900), min_size=2, max_size=5), st.integers(0, 2**62))
def test_any_seed_gives_each_block_its_count(counts, seed):
    (turns,) = quotas.turns(counts, tf.constant(seed, tf.int64)).batch(5000)
    assert np.bincount(turns).tolist() == counts


def test_unshuffled_blocks_follow_each_other_and_the_reader_counts_epochs(caplog):
    uncounted = MIX.replace("num_examples: 6", "")
    assert names(build(reader(uncounted + "shuffle: false num_epochs: 2"))) == EPOCH * 2
    assert "WARNING" not in caplog.text


def test_interleaving_is_random_seeded_and_keeps_each_blocks_order():
    dataset = build(reader(MIX + "seed: 1 shuffle_buffer: 1 num_epochs: 1"), 0).take(36)
    found = names(dataset)
    epochs = [tuple(found[start : start + 12]) for start in (0, 12, 24)]
    assert [sorted(epoch, key=lambda name: name[0]) for epoch in epochs] == [EPOCH] * 3
    assert len(set(epochs)) == 3
    assert names(dataset) == found


def test_shuffled_epochs_are_exact_and_resume_from_a_checkpoint():
    text = MIX + block("normal.dist", "num_examples: 2 height: 6 width: 8") + "seed: 2"
    dataset = build(reader(text), 2, steps=steps("random_hue {}"))
    iterator = iter(dataset)
    seen = [next(iterator) for _ in range(5)]
    saved = tf.train.Checkpoint(iterator=iterator).save("saved")
    seen += list(iterator)
    for epoch in (seen[:14], seen[14:]):
        counts = collections.Counter(e["image_name"].numpy().decode() for e in epoch)
        assert counts == collections.Counter([*EPOCH, "Normal/rand", "Normal/rand"])
    assert len({e["image"].numpy().tobytes() for e in seen}) == 28  # repetitions draw anew

    resumed = iter(dataset)
    tf.train.Checkpoint(iterator=resumed).restore(saved)
    np.testing.assert_array_equal([e["image"] for e in resumed], [e["image"] for e in seen[5:]])


def test_wrong_counts_are_reported_in_a_graph(caplog):
    text = block("a", "num_examples: 4") + block("b", "num_examples: 5") + "shuffle: false"
    with tf.Graph().as_default():
        dataset = build(reader(text), 1, batch_size=6)
        iterator = tf.compat.v1.data.make_initializable_iterator(dataset)
        with tf.compat.v1.Session() as session:
            batch = iterator.get_next()
            session.run(iterator.initializer)
            assert b" ".join(session.run(batch)["image_name"]) == b"a0 a1 a2 a3 b0 b1"
            with pytest.raises(tf.errors.OutOfRangeError):
                session.run(batch)
    assert "3 record(s) missing: the block of b, whose num_examples is 5" in caplog.text
    assert "block of a, whose num_examples is 4, found more records" in caplog.text


def test_a_lone_block_is_read_in_full_and_a_strict_one_may_not_be_short(caplog):
    assert len(names(build(reader(block("a", "num_examples: 2")), 1))) == 6
    assert "takes them all" in caplog.text
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"1 record\(s\) missing"):
        names(build(reader(block("a", "num_examples: 7") + "strict: true"), 1))


def test_noise_has_its_distribution():
    text = "".join(block(f"{kind}.dist") for kind in ("normal", "uniform", "perlin"))
    text += "num_examples: 1 height: 120 width: 160 shuffle: false seed: 0"
    normal, uniform, perlin = examples = list(build(reader(text), 1).as_numpy_iterator())
    assert [e["image_name"] for e in examples] == [b"Normal/rand", b"Uniform/rand", b"Perlin/rand"]
    for example in examples:
        assert example["image"].shape == (120, 160, 3)
        assert (example["labels_class"] == 19).all()
    for clipped in (0, 255):  # each tail beyond half a sigma
        assert (normal["image"] == clipped).mean() == pytest.approx(0.309, abs=0.01)
    assert np.bincount(uniform["image"].ravel(), minlength=256).min() > 150
    smooth = perlin["image"].astype(float)
    assert smooth.std() > 20 > 5 > np.abs(np.diff(smooth, axis=1)).mean()


def test_a_lone_noise_source_gives_num_examples():
    assert (
        len(names(build(reader(block("uniform.dist", "num_examples: 3 height: 2 width: 2")), 1)))
        == 3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no block"),
        ("tf_record_input_reader {}", "needs an input_path"),
        (block("a.distant/x"), "No file matches"),
        (block("pink.dist"), "perlin.dist"),
        (block("normal.dist", "num_examples: 1"), "needs num_examples, height and width"),
        (block("a", "rheight: 4"), "rheight is 4 but rwidth is unset"),
        (block("a") + "ignore_label: 256", "from 0 to 255"),
        (block("a") + "queue_capacity: 0", "queue_capacity is 0"),
    ],
)
def test_wrong_readers_are_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        build(reader(text), 1)


@pytest.mark.parametrize("seed", ["", "seed: 4"])
def test_workers_divide_each_epoch(seed):
    contexts = [tf.distribute.InputContext(2, index, 2) for index in range(2)]
    parts = [build(reader(MIX + seed), 2, batch_size=6, input_context=c) for c in contexts]
    assert len(next(iter(parts[0]))["image_name"]) == 3
    first, second = (names(part.unbatch()) for part in parts)
    assert sorted(first[:6] + second[:6]) == sorted(first[6:] + second[6:]) == sorted(EPOCH)


def test_no_worker_is_left_without_records():
    context = tf.distribute.InputContext(3, 2, 3)
    with pytest.raises(ConfigError, match=r"2 example.*3 workers"):
        build(reader(block("b", "num_examples: 9")), batch_size=3, input_context=context)
    with pytest.raises(ConfigError, match=r"2 example.*3 workers"):
        build(reader(block("b", "num_examples: 9")), shard=(2, 3))


def test_the_other_dialects_arguments_are_explained():
    with pytest.raises(ConfigError, match="start_step needs engine: BATCH"):
        build(reader(MIX), start_step=2)
    with pytest.raises(TypeError, match="num_examples"):
        build(InputReader(), num_epoch=1)
