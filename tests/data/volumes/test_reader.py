import collections
import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.data.volumes import stored
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.skeletons import thinning
from bakeline.scripts.main import main
from tests.data.volumes.scenes import batches, crop, examples, numbered, reader, rods, saved, window
from tests.support import KERNEL_DEVICES, run_python

SHAPE = (40, 36, 12)
BAKE = """step { bake_skeleton { anisotropy: [1, 1, 3]
return_distance: true return_offsets: true } }
step { skeleton_to_mask { radius: 4 flank_radius: 2 } }"""


@pytest.fixture
def volume(tmp_path):
    return saved(tmp_path, image=numbered(SHAPE), labels=rods())


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("cache", ["", "cache_gib: 0.1"])
def test_a_baked_crop_is_that_part_of_the_baked_volume(volume, device, cache):
    (whole,) = examples(volume, BAKE, 1, device)
    assert whole["baked_skeleton"].shape == (*SHAPE, 3)
    outside = 0
    for example in examples(volume, cache + crop([9, 7, 3]) + BAKE, 24, device):
        np.testing.assert_array_equal(example["image"][..., 0], window(numbered(SHAPE), example))
        for key in ("instance_labels", "skeleton_mask", "skeleton_distance", "valid_mask"):
            np.testing.assert_array_equal(example[key], window(whole[key], example))
        offsets, inside = window(whole["skeleton_offsets"], example), example["instance_labels"] > 0
        np.testing.assert_allclose(example["skeleton_offsets"], offsets, atol=1e-4)
        points = example["baked_skeleton"][inside]
        np.testing.assert_allclose(points, np.argwhere(inside) + offsets[inside], atol=1e-4)
        outside += ((points < -1) | (points > [9, 7, 3])).any()
    assert outside


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_warps_take_their_voxels_from_around_the_crop_as_they_do_in_records(
    tmp_path, volume, device
):
    """The image tells where each voxel came from, and so which label it should have."""
    ramps = np.moveaxis(np.indices(SHAPE), 0, -1).astype(np.float32)
    volume = saved(tmp_path, 'axes: "CZYX"', image=ramps, labels=rods())
    steps = "step { random_rotation_volume {} } step { random_elastic_volume {} }"
    for example in examples(volume, crop([14, 14, 6]) + steps + BAKE, device=device):
        valid, sources = example["valid_mask"] == 1, example["image"]
        assert valid.any() and not sources[~valid].any()
        clear = valid & (abs(sources % 1 - 0.5) > 0.01).all(axis=-1)
        wanted = rods()[tuple(np.rint(sources[clear]).astype(int).T)]
        np.testing.assert_array_equal(example["instance_labels"][clear], wanted)


def test_only_the_crop_is_read(volume, monkeypatch):
    sizes, read = [], stored.StoredArray.read
    dataset = dataset_builder.build(reader(volume, crop([4, 5, 2])), 2)
    monkeypatch.setattr(
        stored.StoredArray, "read", lambda *a: (sizes.append(read(*a).size), read(*a))[1]
    )
    next(iter(dataset))
    assert set(sizes) == {40}


def test_crops_come_from_all_of_a_region_and_from_nowhere_else(tmp_path):
    volume = saved(tmp_path, "begin: [10, 0, 4] end: [15, 3, 7]", image=numbered(SHAPE))
    found = examples(volume, crop([3, 3, 2]), 100)
    wanted = set(itertools.product((10, 11, 12), [0], (4, 5)))
    assert {tuple(example["crop_begin"]) for example in found} == wanted
    (padded,) = examples(volume, crop([7, 3, 3]), 1)
    np.testing.assert_array_equal(padded["image"][:5, :, :, 0], numbered(SHAPE)[10:15, :3, 4:7])
    assert padded["valid_mask"][:5].all() and not padded["valid_mask"][5:].any()
    assert not padded["image"][5:].any()


def dots(shape, places):
    labels = np.zeros(shape, np.uint8)
    labels[tuple(np.transpose(places))] = np.arange(len(places)) + 1
    return {"image": labels, "labels": labels}


def test_centred_crops_treat_all_instances_of_all_volumes_alike(tmp_path):
    many = saved(tmp_path, prefix="a", **dots((20, 20, 4), [(2, 2, 1), (9, 9, 1), (17, 3, 2)]))
    one = saved(tmp_path, prefix="b", **dots((90, 90, 4), [(70, 50, 2)]))
    none = saved(
        tmp_path, prefix="c", **dict.fromkeys(("image", "labels"), np.zeros((9, 9, 4), "u1"))
    )
    found = examples(many + one + none, crop([3, 3, 3], "instance_probability: 1"), 600)
    counts = collections.Counter((e["name"][-10:], e["instance_labels"].max()) for e in found)
    assert len(counts) == 4 and all(110 < count < 190 for count in counts.values())


def test_uncentred_crops_go_by_voxels_or_by_weights(tmp_path):
    def share_of_first(*weights):
        volumes = [
            saved(tmp_path, weight, str(n), image=np.full((4 + 8 * n, 4, 4), n, np.uint8))
            for n, weight in enumerate(weights)
        ]
        return np.mean(
            [not e["image"].any() for e in examples(" ".join(volumes), crop([2] * 3), 400)]
        )

    assert share_of_first("", "") == pytest.approx(0.25, abs=0.07)
    assert share_of_first("weight: 3", "weight: 1") == pytest.approx(0.75, abs=0.07)
    assert share_of_first("weight: 0", "weight: 1") == 0


@pytest.mark.parametrize(
    ("dtype", "stored_as", "given"),
    [("i2", -1, -1), ("u2", 65535, 65535), ("u2", 65535, -1), ("f4", -1, -1)],
)
def test_an_ignore_label_and_a_mask_give_the_valid_mask(tmp_path, dtype, stored_as, given):
    labels, mask = rods().astype(dtype), np.ones(SHAPE, bool)
    labels[:, :10], mask[30:] = stored_as, False
    volume = saved(
        tmp_path, f"ignore_label: {given}", image=numbered(SHAPE), labels=labels, mask=mask
    )
    mask[:, :10] = False
    for example in examples(volume, crop([16, 16, 4]) + "step { random_flip_volume {} }" + BAKE):
        sources = example["image"][..., 0].astype(int) - 1
        np.testing.assert_array_equal(example["valid_mask"], mask.ravel()[sources])
        assert example["instance_labels"].max() < 100


def test_a_least_valid_fraction_is_met_or_refused(tmp_path):
    mask = np.zeros(SHAPE, np.uint8)
    mask[5:20, 5:20] = 255
    volume = saved(tmp_path, image=numbered(SHAPE), mask=mask)
    steps = crop([10, 10, 4], "min_valid_fraction: 0.8") + "step { random_affine_volume {} }"
    assert min(example["valid_mask"].mean() for example in examples(volume, steps)) >= 0.8
    with pytest.raises(DataError, match="None of 1000 crops has min_valid_fraction"):
        config = reader(volume, "num_threads: 1" + crop([30, 30, 1], "min_valid_fraction: 0.5"))
        next(iter(dataset_builder.build_on_device(config, 1, framework="array")))


def test_an_epoch_resumes_and_divides_among_workers(volume):
    def begins(batches):
        return [tuple(begin) for batch in batches for begin in np.asarray(batch["crop_begin"])]

    config = reader(volume + "crops_per_epoch: 24", "num_epochs: 1" + crop([4, 4, 2]))
    assert len(dataset_builder.build(config, 4)) == 6
    whole = begins(dataset_builder.build(config, 4))
    first = iter(dataset_builder.build_on_device(config, 4, framework="array"))
    next(first)
    state = json.loads(json.dumps(first.state_dict()))
    assert begins(dataset_builder.build(config, 5, state=state)) == whole[4:]
    contexts = [tf.distribute.InputContext(2, index, 2) for index in range(2)]
    parts = [begins(dataset_builder.build(config, 4, input_context=each)) for each in contexts]
    assert sorted(parts[0] + parts[1]) == sorted(whole)
    config.volume_input_reader.volume[0].begin[:] = [1, 0, 0]
    with pytest.raises(ConfigError, match="files"):
        dataset_builder.build(config, 4, state=state)


def test_skeletons_are_computed_once_for_as_long_as_the_labels_stay(tmp_path, volume, monkeypatch):
    calls, thin = [], thinning.skeletonize_instances
    monkeypatch.setattr(
        thinning, "skeletonize_instances", lambda *a, **k: calls.append(1) or thin(*a, **k)
    )

    def ids():
        return set(examples(volume, BAKE, 1)[0]["skeleton_ids"].tolist())

    assert ids() == ids() == set(np.unique(rods())[1:]) and len(calls) == 1
    for entry in tmp_path.glob(".*/*.volume.v1.npz"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert 1 in ids() and len(calls) == 2
    np.save(tmp_path / "labels.npy", rods().T * 2)
    assert 1 not in ids() and len(calls) == 3


def test_skeletons_from_a_file(tmp_path):
    np.savez(tmp_path / "s.npz", points=[[4.0, 6.0, 4.0]], ids=[1])
    more = f'skeletons: "{tmp_path}/s.npz" skeleton_units: PHYSICAL voxel_size: [2, 2, 4]'
    (example,) = examples(saved(tmp_path, more, **dots((5, 5, 3), [(2, 2, 1)])), BAKE, 1)
    assert example["baked_skeleton"][2, 2, 1].tolist() == [2, 3, 1]


@pytest.mark.parametrize(
    ("more", "text", "message"),
    [
        ("end: [41, 36, 12]", "", r"has \[40, 36, 12\] voxels"),
        ("begin: [1, 2]", "", "Give a region"),
        ("weight: -1", "", "weights"),
        ('axes: "YX"', "", "Give axes one letter"),
        ("ignore_label: 70000", "", "^ignore_label is 70000"),
        ("", "engine: GRAPH", "volume_input_reader needs engine: BATCH"),
        ("", "load_instance_masks: true", "load_instance_masks is for records"),
        ("", "step { resample_volume { voxel_size: [1, 1, 900] } }", "one unit"),
    ],
)
def test_mistakes_are_named(tmp_path, more, text, message):
    with pytest.raises(ValueError, match=message):
        examples(saved(tmp_path, more, image=numbered(SHAPE), labels=rods()), text)


def test_volumes_that_do_not_belong_together_are_named(tmp_path, volume):
    with pytest.raises(ConfigError, match=r"bimage\.npy has no labels"):
        examples(volume + saved(tmp_path, prefix="b", image=numbered(SHAPE)))
    with pytest.raises(DataError, match="is 1-channel uint16"):
        examples(volume + saved(tmp_path, prefix="c", image=rods(), labels=rods()))


def test_a_file_that_changes_after_the_build_is_an_error(tmp_path, volume):
    dataset = dataset_builder.build_on_device(reader(volume, crop([2, 2, 2])), 2, framework="array")
    np.save(tmp_path / "labels.npy", rods().T.astype(np.uint32))
    with pytest.raises(DataError, match=r"labels\.npy changed"):
        next(iter(dataset))


def test_without_labels_the_same_steps_run_but_targets_are_refused(tmp_path):
    steps = crop([8, 8, 4], "instance_probability: 1") + "step { normalize_volume {} }"
    unlabelled = saved(tmp_path, image=numbered(SHAPE))
    with pytest.raises(ConfigError, match="bake_skeleton needs volumes with labels"):
        next(batches(unlabelled, steps + BAKE))
    batch = next(batches(unlabelled, steps))
    assert batch["image"].shape == (4, 8, 8, 4, 1) and "instance_labels" not in batch


def test_a_users_step_sees_only_public_keys(volume):
    seen = []
    steps = crop([8, 8, 4]) + 'step { user_step { name: "look" } }' + BAKE
    look = {"look": lambda example, seed: seen.extend(example) or example}
    assert "baked_skeleton" in next(batches(volume, steps, user_steps=look))
    assert "crop_begin" in seen and not any("/" in key for key in seen)


def test_the_commands_take_it(tmp_path, volume, capsys):
    config = tmp_path / "a.config"
    config.write_text(str(reader(volume, crop([8, 8, 4]) + BAKE + "step { affinities {} }")))
    assert main(["check", f"--config={config}", "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)["readers"]
    assert report["objects"]["max"] == 10 and report["outputs"]["affinities"]["shape"] == [
        8,
        8,
        4,
        3,
    ]
    assert (
        main(["preview", f"--config={config}", f"--output={tmp_path}/a.png", "--num_examples=1"])
        == 0
    )
    assert main(["bench", f"--config={config}", "--seconds=0.05", "--batch_size=2"]) == 0
    assert "Affinities" not in capsys.readouterr().out


def test_a_choice_of_warps_may_decide_where_crops_lie(volume):
    """Such steps are part of the saved state."""
    choice = "step { one_of { step { random_flip_volume { %s } } } }"
    config = reader(volume, choice % "" + crop([5, 5, 5], "min_valid_fraction: 1"))
    dataset = dataset_builder.build(config, 2)
    wanted = next(iter(dataset))["image"]
    assert wanted.shape == (2, 5, 5, 5, 1) and np.all(wanted)
    state = json.loads(json.dumps(dataset.state_dict()))
    other = reader(volume, choice % "probability: 1" + crop([5, 5, 5], "min_valid_fraction: 1"))
    with pytest.raises(ConfigError, match="steps that place crops"):
        dataset_builder.build(other, 2, state=state)


ON_TENSORFLOWS_THREADS = """
import sys
from bakeline.builders import dataset_builder
from bakeline.protos.input_reader_pb2 import InputReader
from google.protobuf import text_format

examples = dataset_builder.build(text_format.Parse(sys.argv[1], InputReader())).take(8)
print(sorted({len(example["skeleton_points"]) for example in examples}))
"""


def test_a_skeleton_may_lie_along_a_face_where_tensorflow_flushes_subnormals(tmp_path):
    """A winding line of 53 voxels at x = 0, and one of 19 that leaves it."""
    labels = np.zeros((20, 13, 13), np.uint8)
    labels[0, ::4, 1:-1] = labels[0, 1:4, -1] = labels[0, 5:8, 0] = labels[0, 9:12, -1] = 1
    labels[1:, 0, 0] = 1
    for case in range(3):
        for name in ("image", "labels"):
            np.save(tmp_path / f"{name}_{case}.npy", labels)
    paths = f'image: "{tmp_path}/image_{{case}}.npy" labels: "{tmp_path}/labels_{{case}}.npy"'
    text = f"""volume_input_reader {{ volume {{ {paths} axes: "XYZ" }} }}
        step {{ random_crop_volume {{ shape: [20, 13, 13] }} }} step {{ skeleton_to_mask {{}} }}"""
    result = run_python(ON_TENSORFLOWS_THREADS, text)
    assert (result.returncode, result.stdout) == (0, "[72]\n"), result.stderr
