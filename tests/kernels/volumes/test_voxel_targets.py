"""The kernels of the voxel targets, the filters and the newer tones, against SciPy."""

import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import find_boundaries

from bakeline.errors import DataError
from bakeline.kernels import Tone, Warp, resample_volume
from bakeline.kernels.volumes import resample, volume_filters, voxel_targets
from bakeline.kernels.volumes.warps import Warps


def blobs(seed, shape=(2, 13, 11, 7), dtype=np.uint16):
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), (0, 2, 2, 1.5))
    return np.digitize(smooth, np.quantile(smooth, [0.2, 0.5, 0.8])).astype(dtype)


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_affinities_match_brute_force(device, channels_first, dtype):
    labels, offsets = blobs(0, dtype=dtype), [(-1, 0, 0), (0, 3, -2), (0, 0, 0), (40, 0, 0)]
    valid = (np.random.default_rng(1).random(labels.shape) < 0.8).astype(np.uint8)
    wanted = np.zeros((2, *labels.shape, len(offsets)))
    for b, *voxel in np.ndindex(labels.shape):
        for k, other in enumerate(np.add(voxel, offsets)):
            if (other >= 0).all() and (other < labels.shape[1:]).all():
                known = valid[(b, *voxel)] and valid[(b, *other)]
                wanted[(..., b, *voxel, k)] = (
                    known and 0 != labels[(b, *voxel)] == labels[(b, *other)],
                    known,
                )
    found = voxel_targets.affinities(device.put(labels), device.put(valid), offsets, channels_first)
    found = np.array([device.get(array) for array in found])
    np.testing.assert_array_equal(np.moveaxis(found, 2, -1) if channels_first else found, wanted)


def test_boundaries_are_scikit_images(device):
    labels = blobs(2)
    found = device.get(voxel_targets.boundaries(device.put(labels), None))
    np.testing.assert_array_equal(found, [find_boundaries(each, mode="thick") for each in labels])


def test_an_invalid_voxel_makes_no_boundary(device):
    labels, valid = np.uint8([1, 1, 0, 2, 3]), np.uint8([1, 1, 0, 1, 1])
    found = voxel_targets.boundaries(*(device.put(a.reshape(1, 1, 5, 1)) for a in (labels, valid)))
    assert device.get(found).ravel().tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize("seed", range(4))
def test_boundary_distance_is_scipys_for_each_instance(device, seed):
    labels, sides = blobs(seed), np.array([[1, 1, 3], [2.5, 1, 0.5]])
    wanted = np.array(
        [
            sum(ndimage.distance_transform_edt(each == label, own) for label in (1, 2, 3))
            for each, own in zip(labels, sides, strict=True)
        ]
    )
    for most in (np.inf, 2.2):
        found = device.get(voxel_targets.boundary_distance(device.put(labels), sides, most))
        np.testing.assert_allclose(found, wanted.clip(max=most), rtol=1e-6)


def test_an_instance_that_fills_the_crop_gets_its_diagonal(device):
    labels = device.put(np.ones((1, 2, 3, 6), np.uint8))
    assert (device.get(voxel_targets.boundary_distance(labels, np.ones((1, 3)))) == 7).all()


@pytest.mark.parametrize("channels_first", [False, True])
@pytest.mark.parametrize("margin", [0, 1])
def test_finishing_a_bake(device, channels_first, margin):
    labels = blobs(3)
    inside = (labels != 0)[..., None]
    points = np.random.default_rng(0).integers(0, 50, (*labels.shape, 3)).astype("f4") * inside
    baked = np.pad(points + margin * inside, [(0, 0), *[(margin, margin)] * 3, (0, 0)]).astype("f4")
    baked = device.put(np.moveaxis(baked, -1, 1).copy() if channels_first else baked)
    found = voxel_targets.finish_bake(
        device.put(labels), baked, channels_first=channels_first, with_offsets=True
    )
    found = [np.moveaxis(device.get(a), 1, -1 if channels_first else 1) for a in found]
    voxels = np.moveaxis(np.indices(labels.shape[1:]), 0, -1)
    np.testing.assert_array_equal(found, [points, (points - voxels) * inside])


def test_blur_is_scipys(device):
    images = np.random.default_rng(0).random((3, 9, 14, 2, 2), np.float32)
    sigmas = np.array([[1.3, 0.6, 2.0], [0, 0, 0], [0.1, 3.0, 0]])
    found = device.get(volume_filters.blur(device.put(images), sigmas))
    wanted = [ndimage.gaussian_filter(a, (*s, 0)) for a, s in zip(images, sigmas, strict=True)]
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    np.testing.assert_array_equal(found[1], images[1])


def test_blank_slices(device):
    images, wanted = device.put(np.ones((2, 3, 4, 3, 2), "f4")), np.ones((2, 3, 4, 3, 2))
    volume_filters.blank_slices(images, np.float32([[np.nan, 0, np.nan], [5, np.nan, np.nan]]))
    wanted[0, :, :, 1], wanted[1, :, :, 0] = 0, 5
    np.testing.assert_array_equal(device.get(images), wanted)


def toned(device, image, *tones):
    labels, warp = device.put(np.zeros(image.shape[:3], np.uint8)), Warp.identity(image.shape[:3])
    return device.get(resample_volume(device.put(image), labels, warp, tones)[0])


@pytest.mark.parametrize("percentiles", [(1.0, 99.8), (0.0, 100.0), (50.0, 62.5)])
def test_percentiles_are_numpys(device, percentiles):
    image = np.random.default_rng(0).normal(size=(50, 41, 13, 3)).astype(np.float32)
    image[..., 1], image[..., 2] = np.rint(image[..., 1] * 3 + 100), 7  # ties, and a constant
    low, high = np.percentile(image.astype(float), percentiles, axis=(0, 1, 2))
    found = toned(device, image, Tone(statistics=percentiles))
    np.testing.assert_allclose(
        found, (image - low) / np.where(high > low, high - low, 1), 1e-5, 1e-5
    )


def test_a_power_keeps_signs(device):
    found = toned(device, np.float32([-4, 0, 0.25, 1, 9]).reshape(5, 1, 1, 1), Tone(power=0.5))
    np.testing.assert_allclose(found.ravel(), [-2, 0, 0.5, 1, 3], rtol=1e-6)


@pytest.mark.parametrize("share", [0.1, 0.6, 1])
def test_voxels_that_are_not_valid_are_no_boundary(device, share):
    labels, sides = blobs(5), np.array([[1, 1, 3], [2, 1, 1.5]])
    valid = np.random.default_rng(0).random(labels.shape) < share
    found = voxel_targets.boundary_distance(
        device.put(labels), sides, 9, device.put(valid.view("u1"))
    )
    wanted = np.zeros(labels.shape)
    for b, label in np.ndindex(2, 4):
        others = valid[b] & (labels[b] != label)
        own = valid[b] & (labels[b] == label) & (label > 0)
        wanted[b][own] = ndimage.distance_transform_edt(~others, sides[b])[own].clip(max=9)
    np.testing.assert_allclose(device.get(found), wanted, rtol=1e-5)


@pytest.mark.parametrize("channels_first", [False, True])
def test_one_hot(device, channels_first):
    labels = blobs(6, dtype=np.int64)
    valid, on_device = (labels != 3).view("u1"), device.put(labels)
    found = device.get(voxel_targets.one_hot(on_device, device.put(valid), 3, channels_first))
    found = np.moveaxis(found, 1, -1) if channels_first else found
    np.testing.assert_array_equal(found, np.eye(4)[labels][..., :3])
    with pytest.raises(DataError, match="from 0 to 3, but num_classes is 3"):
        voxel_targets.one_hot(on_device, None, 3, channels_first)


@pytest.mark.parametrize("value", [0, np.nan, -np.inf])
def test_one_value_that_is_not_finite_is_found(device, value):
    images = np.ones((2, 9, 8, 7, 1), np.float32)
    images[-1, -1, -1, -1] = value
    assert volume_filters.are_finite(device.put(images)) == (value == 0)


def test_percentiles_that_coincide_go_by_the_whole_range(device):
    image = np.full((10, 10, 10, 3), 5, np.float32)
    image[0, 0, 0, 0], image[1, 1, 1, 1] = 405, -3
    tone, labels = Tone(statistics=(1, 99)), device.put(np.zeros((10, 10, 10), np.uint8))
    found, _ = resample_volume(device.put(image), labels, Warp.identity((10, 10, 10)), [tone])
    np.testing.assert_allclose(device.get(found), (image - 5) / [400, 8, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("padding", "options"),
    [({"mirrors": True}, {"mode": "symmetric"}), ({"fill": -7.0}, {"constant_values": -7})],
)
def test_an_images_padding_is_numpys_and_leaves_the_labels_alone(device, padding, options):
    labels = blobs(7)[0] + 1
    image, widths = np.stack([labels, -labels], -1).astype(np.int16), [(30, 2), (0, 5), (1, 0)]
    warp = Warps.identity(labels.shape).crop((-30, 0, -1), (45, 16, 8)).padded(**padding)
    wanted = np.pad(image, [*widths, (0, 0)], **options)
    (smooth,), (moved,) = resample.resample_batch(
        [device.put(image)], [device.put(labels)], warp, []
    )
    exact = resample.resample_nearest_batch([device.put(image)], warp, warp.padding)
    np.testing.assert_array_equal([device.get(smooth), device.get(exact)[0]], [wanted] * 2)
    np.testing.assert_array_equal(device.get(moved), np.pad(labels, widths))
