import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bakeline.builders import dataloader_builder, sampler_builder
from bakeline.data import people
from bakeline.data.order.identities import pk_epoch
from bakeline.data.people.items import INTEGER
from bakeline.errors import ConfigError, DataError
from tests.data.people import samples


def counting(name, count):
    return people.Dataset(name, [{name: n} for n in range(count)], {name: INTEGER}, {})


def sequential(dataset, batch_size=1, **options):
    return {"type": "sequential", "dataset": dataset, "batch_size": batch_size, **options}


def mixed(kind, counts, seed=0, **options):
    samplers = {name: sequential(counting(name, n)) for name, n in zip("ab", counts, strict=True)}
    return sampler_builder.build({"type": kind, "samplers": samplers, "seed": seed, **options})[0]


@given(st.lists(st.integers(-1, 9)), st.integers(1, 4), st.integers(1, 4), st.booleans())
def test_pk(labels, p, k, drop_last):
    labels = np.array(labels, int)
    batches = pk_epoch(labels, p, k, np.random.default_rng(0), drop_last=drop_last)
    groups = [group for batch in batches for group in batch.reshape(-1, k)]
    identities = len(set(labels))
    assert len({labels[group[0]] for group in groups}) == len(groups)
    assert len(groups) == identities - identities % p * drop_last
    assert all(len(batch) == p * k for batch in batches[: identities // p])
    for group in groups:
        (label,) = set(labels[group])
        assert len(set(group)) == min(k, (labels == label).sum())


def test_epochs_differ_and_a_seed_repeats_them():
    config = {"type": "random_sampler", "dataset": counting("a", 21), "batch_size": 5, "seed": 1}
    sampler, _ = sampler_builder.build(config)
    first, second = list(sampler), list(sampler)
    assert first != second and sorted(np.concatenate(first)) == list(range(21))
    again, _ = sampler_builder.build(config)
    again.set_epoch(1)
    assert list(again) == second


@pytest.mark.parametrize(
    ("kind", "batches"),
    [
        ("switching_sampler_shortest", [[0], [4], [1], [5], [2]]),
        ("switching_sampler_longest", [[0], [4], [1], [5], [2], [3]]),
        ("concatenated_shortest", [[0, 4], [1, 5]]),
        ("concatenated_longest_sampler", [[0, 4], [1, 5], [2, 4], [3, 5]]),
    ],
)
def test_fixed_turns(kind, batches):
    assert list(mixed(kind, (4, 2))) == batches


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_random_turns(a, b, seed):
    def epoch(ending):
        sampler = mixed(f"random_sampler_{ending}", (a, b), seed)
        length, indices = len(sampler), [index for (index,) in sampler]
        assert length == len(indices)
        return indices

    assert sorted(epoch("longest")) == list(range(a + b))
    shortest = epoch("shortest")
    assert len(set(shortest)) == len(shortest) and {a - 1, a + b - 1} & set(shortest)
    for indices in (epoch("longest_keep"), epoch("length_weighted")):
        assert len(set(indices)) == a + b > len(set(indices[:-1]))


@pytest.mark.parametrize(("weights", "share"), [(None, 0.75), ("equal", 0.5), ([1, 9], 0.25)])
def test_weights(weights, share):
    indices = np.ravel(list(mixed("random_sampler_length_weighted", (900, 300), weights=weights)))
    assert np.mean(indices < 900) == pytest.approx(share, abs=0.04)


def test_short_batches_are_kept_under_a_multi_sampler():
    samplers = {name: sequential(counting(name, 3), 2) for name in "ab"}
    sampler, _ = sampler_builder.build({"type": "switching_sampler_longest", "samplers": samplers})
    assert list(sampler) == [[0, 1], [3, 4], [2], [5]]


def test_wrong_samplers(mpii):
    a = sequential(counting("a", 3))
    for config, message in [
        ({**a, "type": "sequencial"}, 'Did you mean "sequential"'),
        ({**a, "batch_size": 4, "drop_last": True}, "no batch"),
        ({"type": "pk", "P": 1, "K": 1, "dataset": mpii}, "needs identities"),
        ({"type": "concatenated_longest", "samplers": {"x": a, "y": a}}, "names must differ"),
        ({"type": "random_sampler_length_weighted", "samplers": {"x": a}, "weights": [0]}, "above"),
    ]:
        with pytest.raises(ConfigError, match=message):
            sampler_builder.build(config)


def test_mixed_batches_are_filled(market, mpii):
    resize = {"transform": {"resize": {"height": 6, "width": 5}}}
    samplers = {
        "reid": {"type": "pk", "P": 2, "K": 2, "dataset": market | resize},
        "pose": sequential(mpii | resize),
        "table": sequential(counting("a", 1)),
    }
    config = {"sampler": {"type": "concatenated_shortest", "samplers": samplers}}
    ((batch,),) = dataloader_builder.build(config)
    assert batch["split_info"] == {"market1501": [0, 1, 2, 3], "mpii": [4], "a": [5]}
    assert batch["img"].numpy().shape == (6, 3, 6, 5) and not batch["img"][5].any()
    assert (batch["pid"][4], batch["head_size"][0], batch["path"][5]) == (-1, -1, "")
    assert batch["a"].tolist() == [-1] * 5 + [0]
    assert np.isnan(batch["coords"][:4]).all() and np.isnan(batch["bbox"][:4]).all()
    samplers["pose"] = sequential(mpii)
    with pytest.raises(DataError, match="img has the shapes"):
        list(dataloader_builder.build(config)[0])


def test_keys_beyond_the_header_are_kept():
    batch = dataloader_builder.build_collate_fn({})([{"a": 1, "b": "x"}, {"a": 2, "c": 0.5}])
    np.testing.assert_equal(batch, {"a": [1, 2], "b": ["x", ""], "c": np.array([np.nan, 0.5])})


def test_threads_do_not_change_a_seeded_loader(market):
    config = {"dataset": {**market, "transform": samples.JITTER}, "batch_size": 4, "seed": 3}
    loaders = dataloader_builder.build([{**config, "num_workers": n} for n in (0, 3)])
    serial, threaded = ([batch["img"] for _ in range(2) for batch in loader] for loader in loaders)
    assert [len(images) for images in serial] == [4, 2, 4, 2]
    np.testing.assert_equal(serial, threaded)
    assert not np.array_equal(serial[0], serial[2])
