"""A position continues the stream, or is refused by name."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bakeline.builders import dataset_builder
from bakeline.data.layouts import tensor
from bakeline.data.order import draws
from bakeline.errors import ConfigError
from tests.support import ROOT, reader, write_records

FIXTURES = ROOT / "tests/fixtures"
FILTER = "step { compute_entropy {} } step { filter_by_entropy { minimum: 0.1 } } "
COUNT, BLANK, BAD = 23, {0, 5, 6, 7, 20}, {3, 22}


def record(number):
    image = np.zeros((2, 2, 1), np.float32)
    image[0, 0] = 1
    image[1] = number not in BLANK
    return tensor.encode({"image": image, "n": np.int64(number)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    write_records(folder / "whole", map(record, range(COUNT)))
    write_records(folder / "holed", [b"junk" if n in BAD else record(n) for n in range(COUNT)])
    return folder


def batches(path, text="", size=1, worker=0, workers=1, **options):
    text = f"engine: BATCH kernel_device: CPU seed: 5 num_epochs: 2 drop_remainder: false {text}"
    context = tf.distribute.InputContext(workers, worker, workers)
    config = reader(path, text=text)
    return dataset_builder.build_on_device(
        config, size * workers, None, context, framework="array", **options
    )


def numbers(elements, count=None):
    return [n for batch in itertools.islice(elements, count) for n in batch["n"].tolist()]


def state_after(count, *arguments, **options):
    iterator = iter(batches(*arguments, **options))
    return numbers(iterator, count), json.loads(json.dumps(iterator.state_dict()))


def test_a_state_continues_after_filters_and_skips_at_any_batch_size(folder):
    path, text = folder / "holed", FILTER + "on_bad_record: SKIP "
    whole = numbers(batches(path, text))
    assert sorted(whole) == sorted([*set(range(COUNT)) - BLANK - BAD] * 2)
    for count, size, threads in [(0, 3, 1), (2, 5, 3), (5, 1, 2), (11, 2, 1)]:
        before, state = state_after(count, path, text, 3)
        rest = batches(path, f"{text} num_threads: {threads}", size, state=state)
        assert before + numbers(rest) == whole
    assert numbers(batches(path, text, 3, start_step=4)) == whole[12:]


def test_a_dataset_has_the_state_after_its_last_element(folder):
    config = reader(folder / "whole", text="engine: BATCH num_epochs: 1")  # the seed is drawn
    dataset = dataset_builder.build(config)
    iterator = iter(dataset)
    seen = [int(next(iterator)["n"]) for _ in range(9)]
    rest = dataset_builder.build(config, state=dataset.state_dict())
    assert len(rest) == COUNT - 9
    assert sorted(seen + [int(example["n"]) for example in rest]) == [*range(COUNT)]


def test_a_checkpoint_continues_after_filters_and_skips(folder, tmp_path):
    text = f"engine: BATCH kernel_device: CPU on_bad_record: SKIP {FILTER}"
    first, second = (
        iter(dataset_builder.build(reader(folder / "holed", text=text), 3)) for _ in "12"
    )
    list(itertools.islice(first, 4))
    tf.train.Checkpoint(iterator=first).write(str(tmp_path / "saved"))
    tf.train.Checkpoint(iterator=second).read(str(tmp_path / "saved"))
    for _ in range(12):
        np.testing.assert_array_equal(next(first)["n"], next(second)["n"])


@settings(max_examples=12)
@given(st.lists(st.integers(1, 4), min_size=2, max_size=3), st.integers(0, 3), st.booleans())
def test_other_numbers_of_workers_lose_and_double_nothing(folder, counts, steps, filters):
    path, text, seen, states = folder / "whole", FILTER * filters, [], None
    for phase, workers in enumerate(counts, 1):
        count = steps if phase < len(counts) else None
        ends = [state_after(count, path, text, 2, w, workers, state=states) for w in range(workers)]
        seen += [n for part, _ in ends for n in part]
        states = [state for _, state in ends] if filters else ends[0][1]
    assert sorted(seen) == sorted([*set(range(COUNT)) - (BLANK if filters else set())] * 2)


@pytest.mark.parametrize(
    ("name", "text", "change", "message"),
    [
        ("holed", "", {}, "does not fit the files"),
        ("whole", "seed: 6", {}, "its seed is 5, and the reader's is 6"),
        ("whole", "shuffle: false", {}, "its shuffle is True"),
        ("whole", "sample_1_of_n_examples: 2", {}, "sample_1_of_n_examples"),
        ("whole", "", {"version": 3}, "Upgrade bakeline"),
        ("whole", "", {"draws": 2}, "Upgrade bakeline"),
        ("whole", "", {"taken": -1}, "damaged"),
        ("whole", FILTER, {"workers": 2}, "states of all 2 as a list"),
        ("whole", "engine: GRAPH", {}, "state needs engine: BATCH"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(folder, name, text, change, message):
    _, state = state_after(2, folder / "whole")
    with pytest.raises(ConfigError, match=message):
        batches(folder / name, text, state=state | change)


def test_a_stored_version_1_state_and_checkpoint_continue(tmp_path):
    stored = json.loads((FIXTURES / "batch_state.v1.json").read_text("utf-8"))
    text = f"engine: BATCH seed: 5 index_dir: '{tmp_path}'"
    config = reader(FIXTURES / "batch_state.tfrecord", text=text)
    restored = iter(dataset_builder.build(config))
    tf.train.Checkpoint(iterator=restored).read(str(FIXTURES / "batch_state.v1")).assert_consumed()
    for examples in (dataset_builder.build(config, state=stored["state"]), restored):
        assert [int(e["n"]) for e in itertools.islice(examples, 12)] == stored["next"]


def test_version_1_draws_do_not_change():
    stored = json.loads((FIXTURES / "batch_draws.v1.json").read_text("utf-8"))
    origins = np.array(stored["origins"])
    each, together = draws.Draws(origins, 3), draws.BatchDraws(origins, 3)
    assert np.hstack([each.fractions(3), each.fractions(5)]).tolist() == stored["step 3"]
    assert np.column_stack([together.random() for _ in range(8)]).tolist() == stored["step 3"]


def test_integers_are_exact_and_only_active_examples_use_up_draws():
    origins, stops = np.arange(400).reshape(100, 4), [1, 7, 2**24 + 1, 2**36 - 1]
    fractions, own = draws.Draws(origins, 0).fractions(5), draws.Draws(origins, 0)
    chosen = np.arange(100) % 3 == 0
    wanted = [
        [int(f * 2**53) * n >> 53 for f, n in zip(row, stops, strict=False)] for row in fractions
    ]
    np.testing.assert_array_equal(own.only(chosen).integers(stops), wanted * chosen[:, None])
    np.testing.assert_array_equal(own.random(), np.where(chosen, fractions[:, 4], fractions[:, 0]))


def test_draws_are_uniform_and_independent():
    origins = np.zeros((4000, 4), np.int64)
    origins[:, 1], origins[:, 3] = np.divmod(np.arange(4000), 50)
    steps = [draws.BatchDraws(origins, index) for index in (0, 1)]
    table = np.array([step.random() for step in steps for _ in range(8)])
    assert min(stats.kstest(row, "uniform").pvalue for row in table) > 1e-3
    assert abs(np.corrcoef([*table, np.roll(table[0], 1)]) - np.eye(17)).max() < 0.06
