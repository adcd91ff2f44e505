"""What each volume step does, on one example at a time."""

import numpy as np
import pytest

from bakeline.data.core import kernel_step
from bakeline.data.core.records import Origin
from bakeline.data.core.specs import Spec
from bakeline.data.core.step import Numbered
from bakeline.data.core.warning_log import WarningLog
from bakeline.data.steps.volume import volume_pass
from bakeline.data.tf.bridge.kernel_group import KernelGroup
from bakeline.errors import DataError
from tests.data.steps.image import scenes
from tests.support import KERNEL_DEVICES

GEOMETRY = [
    "random_crop_volume { shape: [40, 36, 10] instance_probability: 0.5 }",
    "random_affine_volume {}",
    "random_elastic_volume { spacing: [24, 24, 16] max_displacement: [4, 4, 1.5] }",
    "random_flip_volume {}",
]


@pytest.fixture(params=KERNEL_DEVICES)
def results(request):
    """Returns a function that yields an example after some steps, under one seed after another."""

    def generate(example, *texts, count=1):
        folded = volume_pass.fold(Numbered(0, scenes.step(text)) for text in texts)
        steps = [each.step for each in folded]
        device = kernel_step.KernelDevice(request.param)
        kernel_group = KernelGroup(list(enumerate(steps)), device, WarningLog())
        specs = {key: Spec(array.shape, array.dtype) for key, array in example.items()}
        _, writes = kernel_step.signature(steps, specs)
        for seed in range(count):

            def job(stream, seed=seed):
                work = kernel_group._work(example, Origin(seed, 0, 0, 0), writes, stream)
                return {key: work.on_host(key) for key in example}

            yield kernel_group.executor.run(job)

    return generate


def scene(image=None, *, points=(), ids=None, labels=None, voxel_size=(1, 1, 1)):
    image = np.zeros((9, 9, 3, 1), np.uint8) if image is None else image
    return {
        "image": image,
        "instance_labels": np.zeros(image.shape[:3], np.uint64) if labels is None else labels,
        "skeleton_points": np.array(points, np.float32).reshape(-1, 3),
        "skeleton_ids": np.array([1] * len(points) if ids is None else ids, np.uint64),
        "voxel_size": np.array(voxel_size, np.float32),
    }


def cubes():
    """Bright cubes of 5 voxels with huge ids, and a point at the centre of each."""
    labels = np.zeros((56, 49, 14), np.uint64)
    points = np.mgrid[3:56:7, 3:49:7, 3:14:7].reshape(3, -1).T
    ids = [2**64 - 1 - index for index in range(len(points))]
    for label, point in zip(ids, points, strict=True):
        labels[tuple(slice(middle - 2, middle + 3) for middle in point)] = label
    image = (labels != 0)[..., None] * np.uint8(255)
    return scene(image, points=points, ids=ids, labels=labels, voxel_size=(1, 1.2, 3))


def fills(values, low, high):
    """Whether values stay in the range, and come near both of its ends."""
    slack, near = 1e-4 * (high - low), 0.1 * (high - low)
    return low - slack <= min(values) < low + near and high - near < max(values) <= high + slack


@pytest.mark.parametrize(
    "texts",
    [
        *([text] for text in GEOMETRY),
        GEOMETRY,
        GEOMETRY[::-1],
        [*GEOMETRY, "random_brightness_volume { max_delta: 0 }", GEOMETRY[0], GEOMETRY[3]],
    ],
)
def test_points_stay_inside_their_instance(results, texts):
    for result in results(cubes(), *texts, count=6):
        labels, voxels = result["instance_labels"], np.rint(result["skeleton_points"]).astype(int)
        inside = ((voxels >= 0) & (voxels < labels.shape)).all(1)
        where = tuple(voxels[inside].T)
        assert inside.sum() > 10
        np.testing.assert_array_equal(labels[where], result["skeleton_ids"][inside], strict=True)
        assert result["image"][where].min() > 0.5


def test_crops_take_every_window_and_pad_short_axes(results):
    image = np.arange(1, 41, dtype=np.uint8).reshape(5, 4, 2, 1)
    padded, corners = np.pad(image, [(0, 0), (0, 0), (0, 1), (0, 0)]), set()
    step = "random_crop_volume { shape: [3, 3, 3] }"
    for result in results(scene(image, points=[0, 0, 0], ids=[1]), step, count=60):
        x, y, z = -result["skeleton_points"][0].astype(int)
        np.testing.assert_array_equal(result["image"], padded[x : x + 3, y : y + 3], strict=True)
        corners.add((x, y, z))
    assert corners == {(x, y, 0) for x in range(3) for y in range(2)}


def test_centred_crops_favour_no_instance(results):
    points = [[4, 4, 1]] + [[8, 0, 1]] * 20 + [[50, 4, 1], [2, 6, 1]]  # the last is padding
    example = scene(points=points, ids=[1] + [2] * 20 + [3, 0])
    step = "random_crop_volume { shape: [3, 3, 1] instance_probability: 1 }"
    firsts = [tuple(r["skeleton_points"][0]) for r in results(example, step, count=100)]
    assert set(firsts) == {(1, 1, 0), (-2, 4, 0)}
    assert 35 < firsts.count((1, 1, 0)) < 65
    assert next(results(scene(), step))["image"].shape == (3, 3, 1, 1)


def test_flips_follow_their_axes_and_probability(results):
    step = "random_flip_volume { axes: [X, Z] probability: 0.25 }"
    points = np.array(
        [r["skeleton_points"][0] for r in results(scene(points=[[0, 0, 0]]), step, count=200)]
    )
    assert set(map(tuple, points)) == {(0, 0, 0), (8, 0, 0), (0, 0, 2), (8, 0, 2)}
    np.testing.assert_allclose((points > 0).mean(0), [0.25, 0, 0.25], atol=0.08)


def test_affine_draws_are_physical_and_fill_their_ranges(results):
    example = scene(points=[[5, 4, 0], [4, 4.5, 0]], voxel_size=(1, 2, 5))  # unit lengths
    step = "random_affine_volume { max_rotation: 30 min_scale: 0.5 max_scale: 2 max_shear: 10 }"
    points = np.array([r["skeleton_points"] for r in results(example, step, count=100)])
    assert not points[..., 2].any()
    along_x, along_y = (points[..., 0] - 4 + 2j * (points[..., 1] - 4)).T
    assert fills(np.angle(along_x, deg=True), -30, 30) and fills(abs(along_x), 0.5, 2)
    np.testing.assert_allclose((along_y / along_x).imag, 1, atol=1e-4)
    assert fills(np.degrees(np.arctan((along_y / along_x).real)), -10, 10)
    with pytest.raises(DataError, match=r"voxel_size is \[0.0, 1.0, 1.0\]"):
        next(results(scene(voxel_size=(0, 1, 1)), step))


def test_elastic_displacements_fill_their_range(results):
    example = cubes()
    moved = np.concatenate(
        [
            r["skeleton_points"] - example["skeleton_points"]
            for r in results(example, GEOMETRY[2], count=30)
        ]
    )
    assert (abs(moved).max(0) <= [4, 4, 1.5]).all() and (abs(moved).max(0) > [3, 3, 1]).all()


def test_intensity_draws_fill_their_ranges(results):
    example = scene(np.array([0.25, 0.75], np.float32).repeat(4000).reshape(20, 20, 20, 1))

    def images(step):
        return np.array([r["image"].ravel() for r in results(example, step, count=60)], float)

    assert fills(images("random_brightness_volume { max_delta: 0.2 }").mean(1), 0.3, 0.7)
    contrasted = images("random_contrast_volume { min_factor: 0.5 max_factor: 3 }")
    assert fills(contrasted.std(1) * 4, 0.5, 3)
    np.testing.assert_allclose(contrasted.mean(1), 0.5, atol=1e-6)
    noise = images("random_noise_volume { min_stddev: 0.1 max_stddev: 0.3 }")
    assert fills((noise - example["image"].ravel()).std(1), 0.1 * 0.97, 0.3 * 1.03)
    assert fills(images("random_brightness_volume { max_delta: 1 clip: true }").ravel(), 0, 1)
    assert 20 < (images("random_invert_volume {}")[:, 0] == 0.75).sum() < 40


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535), ("float32", 1)])
def test_intensities_by_hand(results, dtype, white):
    image = (np.array([[0, 0.2], [1, 0.6]]) * white).astype(dtype).reshape(2, 1, 1, 2)
    steps = (
        "random_invert_volume { probability: 1 }",
        "normalize_volume { mean: [0, 0.5] stddev: 2 }",
    )
    result = next(results(scene(image), *steps))["image"]
    np.testing.assert_allclose(result.ravel(), [0.5, 0.15, 0, -0.05], atol=1e-6)


def test_steps_act_in_the_order_written(results):
    example = scene(np.array([0, 255], np.uint8).reshape(2, 1, 1, 1))
    steps = "normalize_volume {}", "random_crop_volume { shape: [3, 1, 1] }"
    np.testing.assert_allclose(next(results(example, *steps))["image"].ravel(), [-1, 1, 0])
    padded_first = next(results(example, *steps[::-1]))["image"].ravel()
    np.testing.assert_allclose(padded_first, np.array([-1, 2, -1]) / 2**0.5, atol=1e-6)


def test_a_rotation_fills_a_crops_corners_from_the_source(results):
    example = scene(np.ones((30, 30, 1, 1), np.float32), points=[[15, 15, 0]])
    crop = "random_crop_volume { shape: [9, 9, 1] instance_probability: 1 }"
    assert all(r["image"].min() == 1 for r in results(example, crop, GEOMETRY[1], count=5))
