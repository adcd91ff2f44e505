"""Semantic targets, and the values that targets and intensities have with nothing set."""

import collections

import numpy as np
import pytest
from scipy import ndimage
from skimage import transform

import bakeline
from bakeline import kernels
from bakeline.data import prediction
from bakeline.data.layouts import tensor
from bakeline.errors import ConfigError, DataError
from benchmarks import workloads
from tests import oracle
from tests.data.steps.volume.test_batch_steps import DOT, IMAGE, LABELS, of_records, on_both
from tests.data.volumes.scenes import crop, examples, first, loader, saved, step, window
from tests.support import volume_record

TARGETS = step("bake_skeleton", "return_offsets: true") + step("skeleton_to_mask")
CT = (IMAGE.astype(np.int16) - 250) * 8


def f1(example):
    truth = example["instance_labels"]
    found = prediction.to_instances(
        example["skeleton_offsets"], example["skeleton_mask"], truth > 0
    )
    return prediction.f1_score(found, truth)


def cells():
    seeds = np.zeros((48, 48, 24), np.int32)
    seeds[tuple(np.random.default_rng(0).integers(0, seeds.shape, (40, 3)).T)] = np.arange(1, 41)
    return seeds[tuple(ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1])]


@on_both
@pytest.mark.parametrize(
    ("depth", "steps", "least"),
    [
        (0, "", 0.97),
        (1, "", 0.9),
        (4, "", 0.9),
        (4, step("resample_volume", "voxel_size: [1, 1, 1]"), 0.9),
    ],
)
def test_perfect_targets_decode_to_the_labels(tmp_path, device, depth, steps, least):
    labels = workloads.neurites((48, 48, 32 // depth), 50 - 7 * depth, depth) if depth else cells()
    volume = saved(tmp_path, f"voxel_size: [1, 1, {depth or 1}]", image=labels, labels=labels)
    assert f1(examples(volume, steps + TARGETS, 1, device)[0]) >= least


def test_the_restoring_line_gives_the_thinned_skeletons_and_their_whole_disks(tmp_path):
    labels = workloads.neurites((24, 24, 6), 9, 3)
    old = step("skeleton_to_mask", "radius: 7 flank_radius: 3 keep_apart: false")
    found, skeletons = (
        first(saved(tmp_path, image=labels, labels=labels), old),
        kernels.skeletonize(labels),
    )
    np.testing.assert_array_equal(found["skeleton_points"], np.concatenate([*skeletons.values()]))
    np.testing.assert_array_equal(
        found["skeleton_mask"][..., 0], oracle.skeleton_to_mask(skeletons, labels.shape)
    )


@on_both
def test_a_magnified_skeleton_stays_connected(tmp_path, device, engine):
    record = volume_record(np.ones((31, 31, 3), "u1"), {1: [[x, 15, 1] for x in range(31)]})
    steps = step("random_affine_volume", "min_scale: 4 max_scale: 4") + step("normalize_volume")
    steps += step("random_flip_volume") + step("skeleton_to_mask", "radius: 0 flank_radius: 0")
    for example in of_records(tmp_path, [record], f"{engine} kernel_device: {device} {steps}"):
        assert ndimage.label(example["skeleton_mask"][..., 0], np.ones((3, 3, 3)))[1] == 1
        assert not any("/" in key for key in example)


@pytest.mark.parametrize(
    ("line", "wanted"), [("", [2, 0, 0]), ("anisotropy: [1, 1, 1]", [0, 0, 1])]
)
def test_anisotropy_comes_from_the_voxel_size(tmp_path, engine, line, wanted):
    skeletons = {1: [[2, 0, 0], [0, 0, 1]]}
    record = volume_record(np.ones((3, 1, 3), "u1"), skeletons, voxel_size=(2, 2, 6))
    (found,) = of_records(
        tmp_path, [record], engine + step("bake_skeleton", f"smoothing: NONE {line}"), 1
    )
    assert found["baked_skeleton"][0, 0, 0].tolist() == wanted


@on_both
@pytest.mark.parametrize("is_tensor", [False, True])
def test_on_batch_padding_is_marked_and_is_no_boundary(tmp_path, device, is_tensor):
    ones = np.ones((3, 2, 1), np.uint8)
    record = volume_record(ones, DOT)
    if is_tensor:
        record = tensor.encode({"image": ones[..., None], "instance_labels": ones})

    def found(text="", fields=""):
        steps = crop([4, 2, 1]) + step("boundary_distance", f"max_distance: 3 {fields}")
        return of_records(tmp_path, [record], f"kernel_device: {device} {text} {steps}", 1)[0]

    assert found()["valid_mask"][:, 0, 0].tolist() == [1, 1, 1, 0]
    assert found()["boundary_distance"][:, 0, 0, 0].tolist() == [3, 3, 3, 0]
    assert found(fields="use_valid_mask: false")["boundary_distance"][:, 0, 0, 0].tolist() == [
        3,
        2,
        1,
        0,
    ]
    assert "valid_mask" not in found("include_valid_mask: false")


def test_marking_padding_changes_no_draw(tmp_path):
    record = tensor.encode({"image": IMAGE[..., None]})
    steps = "engine: BATCH" + crop([4, 4, 4]) + step("random_noise_volume", "max_stddev: 1e-4")
    new, old = (
        of_records(tmp_path, [record], steps + line) for line in ("", "include_valid_mask: false")
    )
    np.testing.assert_array_equal([e["image"] for e in new], [e["image"] for e in old])


def test_a_transform_uses_the_valid_mask_and_stored_units():
    steps = step("random_affine_volume", "probability: 0") + step(
        "one_hot_labels", "num_classes: 3"
    )
    apply = bakeline.transform(steps + step("normalize_volume", "window: [-160, 240]"))
    valid = (LABELS != 3).view("u1")
    found = apply({"image": CT[..., None], "instance_labels": LABELS, "valid_mask": valid})
    np.testing.assert_array_equal(found["one_hot_labels"], np.eye(4)[LABELS][..., :3])
    np.testing.assert_allclose(found["image"][..., 0], (CT.clip(-160, 240) + 160) / 400, atol=1e-5)


@pytest.mark.parametrize("in_records", [False, True])
def test_centred_crops_treat_all_classes_alike(tmp_path, in_records):
    labels = np.zeros((30, 20, 10), np.uint8)
    labels[2:14, 2:18, 2:8], labels[25, 9, 5] = 1, 7
    steps = crop([3, 3, 3], "class_probability: 1")
    if in_records:
        found = of_records(tmp_path, [volume_record(labels, DOT)], steps, 100)
    else:
        found = examples(
            saved(tmp_path, "begin: [1, 0, 0]", image=labels, labels=labels), steps, 100
        )
    counts = collections.Counter(example["instance_labels"][1, 1, 1] for example in found)
    assert counts.keys() == {1, 7} and min(counts.values()) > 35


@on_both
@pytest.mark.parametrize("cache", ["", "cache_gib: 1"])
@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ("fill_value: -1024", {"mode": "constant", "cval": -1024}),
        ("reflect: true", {"mode": "reflect"}),
    ],
)
def test_padding_and_a_window_are_in_stored_units(tmp_path, device, cache, fields, options):
    volume, steps = saved(tmp_path, image=CT, labels=LABELS), cache + crop([4, 14, 6], fields)
    zoom = step("random_rotation_volume", "max_rotation: 0 min_scale: 0.5 max_scale: 0.5")
    zoom += step("normalize_volume", "window: [-1100, 900]")
    for scale, more in ((1, ""), (2, zoom)):
        for found in examples(volume, steps + more, 4, device):
            middle = np.array([1.5, 6.5, 2.5])
            places = (np.indices((4, 14, 6)).T - middle) * scale + middle + found["crop_begin"]
            wanted = ndimage.map_coordinates(CT, places.T, float, order=1, **options)
            inside = ((places >= -0.5) & (places < np.subtract(CT.shape, 0.5))).all(axis=-1).T
            is_clear = (abs(places + 0.5) > 0.1).all(axis=-1).T
            wanted = ((wanted + 1100) / 2000).clip(0, 1) if more else wanted
            np.testing.assert_allclose(
                found["image"][..., 0][is_clear], wanted[is_clear], atol=1e-4
            )
            np.testing.assert_array_equal(found["valid_mask"], inside)


@on_both
@pytest.mark.parametrize("cache", ["", "cache_gib: 1"])
def test_shrinking_is_antialiased_as_in_scikit_image_also_in_crops(tmp_path, device, cache):
    image = np.random.default_rng(0).integers(0, 256, (36, 20, 4), np.uint8)
    wanted = transform.resize(image, (12, 10, 8), order=1, mode="symmetric", anti_aliasing=True)
    steps = cache + step("resample_volume", "voxel_size: [3, 2, 0.5]") + crop([3, 3, 3])
    for found in examples(saved(tmp_path, image=image), steps, 12, device):
        np.testing.assert_allclose(found["image"][..., 0], window(wanted, found), atol=1e-5)


@on_both
@pytest.mark.parametrize(
    "name",
    ["normalize_volume", "random_contrast_volume", "random_blur_volume", "random_affine_volume"],
)
def test_a_nan_that_would_spread_is_refused_or_replaced(tmp_path, device, name):
    image = IMAGE.astype("f4")
    image[6, 5, 3] = np.nan
    with pytest.raises(Exception, match="NaN or infinite"):
        examples(saved(tmp_path, image=image), step(name), 1, device)
    (found,) = examples(saved(tmp_path, "replace_nan: 0", image=image), step(name), 1, device)
    assert np.isfinite(found["image"]).all()


@pytest.mark.parametrize("whole", [False, True])
def test_a_sparse_volume_is_normalised_by_its_whole_range(tmp_path, whole):
    image = np.zeros((12, 12, 12), np.uint16)
    image[1, 2, 3:5] = 40, 80
    steps = step("normalize_volume", f"percentiles: [1, 99] whole_volume: {whole}")
    np.testing.assert_allclose(
        first(saved(tmp_path, image=image), steps)["image"][..., 0], image / 80, 1e-6
    )
    old = first(saved(tmp_path, image=image), step("normalize_volume", "mean: 0 stddev: 1"))
    np.testing.assert_allclose(old["image"][..., 0], image / 65535, 1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            step("normalize_volume")
            + step("random_flip_volume")
            + step("normalize_volume", "window: [0, 9]"),
            "window of",
        ),
        (
            step("random_gamma_volume") + step("normalize_volume", "whole_volume: true"),
            "before random_gamma",
        ),
        (step("normalize_volume", "window: [9, 0]"), "a lower and a higher"),
        (step("normalize_volume", "window: [0, 1, 2, 3]"), "2 windows"),
        (crop([2, 2, 2], "fill_value: -1"), "the image is uint16"),
        (crop([2, 2, 2], "class_probability: 1 instance_probability: 1"), "leave out"),
        (step("one_hot_labels"), "num_classes is 0"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        loader(saved(tmp_path, image=IMAGE, labels=LABELS), text)


def test_what_was_a_warning_or_silent_can_be_kept(tmp_path):
    labels = np.ones((8, 2, 2), np.uint8)
    labels[1:7] = 2
    np.savez(tmp_path / "s.npz", points=[[3, 0, 0], [4, 0, 0]], ids=[1, 2])
    volume = saved(tmp_path, f'skeletons: "{tmp_path}/s.npz"', image=labels, labels=labels)
    with pytest.raises(DataError, match="inside other instances"):
        loader(volume, TARGETS)
    late = step("random_gamma_volume") + step("normalize_volume", "whole_volume: true")
    assert first(volume, "on_bad_annotation: KEEP" + late + TARGETS)
