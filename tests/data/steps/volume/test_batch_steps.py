"""The volume steps that only the batch engine has, and the valid mask of records."""

import itertools
import logging

import numpy as np
import pytest
import tensorflow as tf
from scipy import ndimage

from bakeline.builders import config_util, dataset_builder
from bakeline.data.layouts import volume as layout
from bakeline.errors import ConfigError
from bakeline.scripts.main import main
from tests import support
from tests.data.volumes.scenes import crop, examples, numbered, rods, saved, step, window
from tests.support import KERNEL_DEVICES, ROOT, volume_record, write_records

IMAGE = np.random.default_rng(0).integers(100, 400, (12, 10, 6)).astype(np.uint16)
LABELS = (IMAGE // 100).astype(np.uint8)
DOT = {1: [[0, 0, 0]]}
on_both = pytest.mark.parametrize("device", KERNEL_DEVICES)


def of_records(folder, records, text, count=8, size=4):
    path = write_records(folder / "a.tfrecord", records)
    dataset = dataset_builder.build(support.reader(path, text=f"seed: 1 {text}"), size).unbatch()
    return list(dataset.take(count).as_numpy_iterator())


@on_both
@pytest.mark.parametrize("percentiles", [[], [1, 99.8]])
@pytest.mark.parametrize("whole", [False, True])
def test_normalisation(tmp_path, device, percentiles, whole):
    steps = crop([5, 5, 3]) + step(
        "normalize_volume", f"percentiles: {percentiles} whole_volume: {whole}"
    )
    for example in examples(saved(tmp_path, image=IMAGE), steps, 4, device):
        part = window(IMAGE, example)
        values = IMAGE if whole else part
        low, high = (
            np.percentile(values, percentiles)
            if percentiles
            else values.mean() + values.std() * np.arange(2)
        )
        np.testing.assert_allclose(example["image"][..., 0], (part - low) / (high - low), atol=1e-4)


@on_both
def test_resampling_records_of_several_voxel_sizes(tmp_path, device):
    image, skeletons = IMAGE[..., None].astype("f4"), {1: [[1, 2, 3]]}
    sizes = [(1, 1, 3), (3, 1, 1)]
    records = [volume_record(LABELS, skeletons, image=image, voxel_size=size) for size in sizes]
    text = f"shuffle: false kernel_device: {device}" + step(
        "resample_volume", "voxel_size: [1, 1, 1]"
    )
    for example, size in zip(of_records(tmp_path, records, text, 2, 1), sizes, strict=True):
        options = {"grid_mode": True, "mode": "nearest"}
        wanted = ndimage.zoom(image, (*size, 1), order=1, **options)
        np.testing.assert_allclose(example["image"], wanted, atol=1e-3)
        np.testing.assert_array_equal(
            example["instance_labels"], ndimage.zoom(LABELS, size, order=0, **options)
        )
        np.testing.assert_allclose(
            example["skeleton_points"], [np.multiply([1.5, 2.5, 3.5], size) - 0.5], 1e-6
        )
        assert example["voxel_size"].tolist() == [1, 1, 1]


@on_both
def test_each_record_is_baked_and_measured_with_its_own_anisotropy(tmp_path, device):
    labels, skeletons = np.ones((3, 1, 3), np.uint8), {1: [[2, 0, 0], [0, 0, 1]]}
    labels[2, 0, 2] = 0
    records = [volume_record(labels, skeletons, voxel_size=size) for size in [(1, 1, 1), (2, 2, 6)]]
    text = f"shuffle: false kernel_device: {device}" + step("boundary_distance")
    text += step("bake_skeleton", "anisotropy_from_voxel_size: true smoothing: NONE")
    found = of_records(tmp_path, records, text, 4)
    assert [e["baked_skeleton"][0, 0, 0].tolist() for e in found] == [[0, 0, 1], [2, 0, 0]] * 2
    assert [e["boundary_distance"][2, 0, 0, 0] for e in found] == [2, 6] * 2


@on_both
def test_quarter_turns_are_exact_and_take_their_points_along(tmp_path, device):
    record = volume_record(LABELS, {1: [[1, 2, 3]]}, image=IMAGE[..., None])
    text = f"kernel_device: {device}" + step("random_quarter_turns_volume", "axes: X")
    turns, seen = [np.rot90(IMAGE, k, (1, 2)) for k in range(4)], set()
    for example in of_records(tmp_path, [record], text, 24, 1):
        image = example["image"][..., 0]
        (k,) = (k for k, turned in enumerate(turns) if np.array_equal(turned, image))
        np.testing.assert_array_equal(example["instance_labels"], image // 100)
        assert image[tuple(example["skeleton_points"][0].astype(int))] == IMAGE[1, 2, 3]
        seen.add(k)
    assert len(seen) == 4


def test_a_quarter_turn_that_would_distort_is_refused(tmp_path):
    volume = saved(tmp_path, "voxel_size: [1, 1, 3]", image=IMAGE)
    assert examples(volume, crop([4, 4, 2]) + step("random_quarter_turns_volume"))
    with pytest.raises(tf.errors.InvalidArgumentError, match="swapping Y and Z"):
        examples(volume, step("random_quarter_turns_volume", "axes: X"))


@pytest.mark.parametrize("axis", [[], [1, 2, 0]])
def test_a_rotation_is_rigid_in_physical_space_and_is_scipys(tmp_path, axis):
    size, centre = np.array([1, 1, 2]), np.array([5.5, 4.5, 2.5])
    image = IMAGE[..., None].astype("f4")
    record = volume_record(LABELS, {1: centre + np.eye(3)}, image=image, voxel_size=size)
    for example in of_records(tmp_path, [record], step("random_rotation_volume", f"axis: {axis}")):
        forward = (example["skeleton_points"] - centre).T
        rotation = forward * size[:, None] / size
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-5)
        assert np.linalg.det(rotation) > 0 and rotation.trace() < 3
        assert not axis or np.allclose(rotation @ axis, axis, atol=1e-5)
        back = np.linalg.inv(forward)
        wanted = ndimage.affine_transform(image[..., 0], back, centre - back @ centre, order=1)
        inside = wanted > 0
        np.testing.assert_allclose(example["image"][..., 0][inside], wanted[inside], atol=0.02)


@on_both
def test_gamma_and_blur_run_in_the_order_written(tmp_path, device):
    steps = step("random_gamma_volume", "min_gamma: 0.5 max_gamma: 0.5")
    steps += step("random_blur_volume", "min_sigma: 1.5 max_sigma: 1.5") + step("normalize_volume")
    (example,) = examples(saved(tmp_path, "voxel_size: [2, 2, 6]", image=IMAGE), steps, 1, device)
    blurred = ndimage.gaussian_filter(np.sqrt(IMAGE / 65535), (1.5, 1.5, 0.5))
    wanted = (blurred - blurred.mean()) / blurred.std()
    np.testing.assert_allclose(example["image"][..., 0], wanted, atol=1e-3)


@on_both
def test_missing_slices_keep_their_labels(tmp_path, device):
    steps = step("random_missing_slices_volume", "slice_probability: 0.25 value: -1")
    found = examples(saved(tmp_path, image=numbered(IMAGE.shape), labels=LABELS), steps, 60, device)
    blank = np.array([example["image"][0, 0, :, 0] == -1 for example in found])
    assert 0.18 < blank.mean() < 0.32
    for example, own in zip(found, blank, strict=True):
        np.testing.assert_array_equal(
            example["image"][..., 0], np.where(own, -1, numbered(IMAGE.shape))
        )
        np.testing.assert_array_equal(example["instance_labels"], LABELS)


@on_both
def test_padding_makes_no_boundary_and_masks_affinities(tmp_path, device):
    ones = np.ones((3, 2, 1), np.uint8)
    steps = (
        crop([4, 2, 1]) + step("boundary_mask") + step("foreground_mask", "channels_first: true")
    )
    steps += step("affinities", "offsets: [1, 0, 0]")
    (example,) = examples(saved(tmp_path, image=ones, labels=ones), steps, 1, device)
    assert not example["boundary_mask"].any()
    assert example["foreground_mask"][0, :, 0, 0].tolist() == [1, 1, 1, 0]
    for key in ("affinities", "affinity_mask"):
        assert example[key][:, 0, 0, 0].tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("engine: GRAPH" + step("affinities"), "step affinities needs engine: BATCH"),
        (
            "engine: GRAPH" + step("normalize_volume", "percentiles: [1, 99]"),
            "percentiles of normalize_volume",
        ),
        (step("normalize_volume", "percentiles: [99, 1]"), "a lower and a higher"),
        (step("normalize_volume", "whole_volume: true"), "needs a volume_input_reader"),
        (step("affinities", "offsets: [1, 0]"), "three numbers"),
        (step("affinities") + step("random_flip_volume"), 'away from "affinities"'),
        (step("random_rotation_volume", "axis: [0, 0, 0]"), "a direction"),
        (step("bake_skeleton", "anisotropy: [1, 1, 1] anisotropy_from_voxel_size: true"), "either"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(ConfigError, match=message):
        of_records(tmp_path, [volume_record(LABELS, DOT)], text)


def test_a_records_mask_follows_the_steps_and_older_records_are_valid_everywhere(tmp_path, engine):
    masked = volume_record(LABELS, DOT, valid_mask=LABELS != 2, name="masked")
    plain = volume_record(LABELS, DOT, name="plain")
    versions = [
        tf.train.Example.FromString(r).features.feature[layout.VERSION_KEY] for r in (masked, plain)
    ]
    assert [version.int64_list.value for version in versions] == [[2], [1]]
    for example in of_records(tmp_path, [masked, plain], engine + step("random_affine_volume")):
        labels = example["instance_labels"]
        wanted = (labels != 0) & ((labels != 2) | (example["name"] == b"plain"))
        np.testing.assert_array_equal(example["valid_mask"], wanted)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Set include_valid_mask"):
        of_records(tmp_path, [plain, masked], engine + "include_valid_mask: false")


def test_crops_of_records_that_are_not_valid_enough_are_dropped(tmp_path):
    record = volume_record(LABELS, DOT, valid_mask=np.indices(LABELS.shape)[0] < 5)
    found = of_records(tmp_path, [record], crop([4, 4, 4], "min_valid_fraction: 0.75"), 40)
    assert {example["valid_mask"].mean() for example in found} == {0.75, 1}


def test_convert_stores_the_mask_and_its_config_keeps_instances_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = rods().astype(np.int16)
    labels[:, :, -1] = -1
    saved(tmp_path, image=rods(), labels=labels)
    flags = [
        "--images=image.npy",
        "--labels=labels.npy",
        "--ignore_label=-1",
        "--output=a.tfrecord",
    ]
    assert main(["convert", "--format=volume", *flags]) == 0
    (example,) = dataset_builder.build(
        config_util.read_input_reader("a.config")
    ).as_numpy_iterator()
    np.testing.assert_array_equal(example["valid_mask"], labels != -1)
    assert ndimage.label(example["skeleton_mask"][..., 0], np.ones((3, 3, 3)))[1] == 10


def test_padded_and_empty_crops_are_announced(tmp_path, engine, caplog):
    record = volume_record(LABELS * 0, {1: [[-20, 0, 0]]})
    with caplog.at_level(logging.WARNING):
        of_records(
            tmp_path,
            [record],
            engine + "strict: true" + crop([24, 5, 6], "instance_probability: 1"),
        )
    assert "[12, 10, 6] fills 50% of [24, 5, 6]" in caplog.text
    assert "a.tfrecord, record 0: 1 crop(s) from a volume with no instance" in caplog.text


@pytest.mark.parametrize(
    ("image", "harmful"),
    [
        (IMAGE, step("random_noise_volume")),
        (IMAGE, step("random_brightness_volume", "clip: true")),
        (IMAGE.astype("f4"), step("random_contrast_volume", "clip: true")),
    ],
)
def test_a_step_that_would_erase_the_image_is_reported(tmp_path, image, harmful):
    records = [volume_record(LABELS, DOT, image=image[..., None])]
    with pytest.raises(ConfigError, match="would erase the image"):
        of_records(tmp_path, records, "strict: true" + harmful)
    assert of_records(
        tmp_path,
        records,
        "strict: true" + step("normalize_volume", "percentiles: [1, 99]") + harmful,
    )


def test_the_shipped_config_keeps_a_dim_image(tmp_path):
    labels = np.kron(np.eye(2, dtype=np.uint16), np.ones((24, 24), np.uint16))[..., None].repeat(
        4, 2
    )
    record = volume_record(labels, {1: [[9, 9, 1]]}, image=(100 + 300 * labels)[..., None])
    config = config_util.read_input_reader(ROOT / "examples/skoots.config")
    config.tf_record_input_reader.input_path[:] = [str(write_records(tmp_path / "a", [record]))]
    config.step[0].random_crop_volume.shape[:], config.strict = [24, 24, 4], True
    config.step[0].random_crop_volume.instance_probability = 0
    found = itertools.islice(dataset_builder.build(config).as_numpy_iterator(), 12)
    pairs = [(e["image"].ravel(), e["instance_labels"].ravel()) for e in found]
    assert np.median([abs(np.corrcoef(*pair)[0, 1]) for pair in pairs if pair[1].std()]) > 0.8
