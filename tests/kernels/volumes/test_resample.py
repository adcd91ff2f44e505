import numpy as np
import pytest
from scipy import ndimage, stats

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import Tone, Warp, resample_nearest, resample_volume

SHAPE = (23, 19, 7)
LINEAR = np.array([[0.8, -0.5, 0.1], [0.6, 0.9, 0], [0, 0.05, 1.1]])
NODES = np.random.default_rng(0).uniform(-1, 1, (2, 3, 4, 2, 3)) * (1.2, 1, 0.4)
SPACING = np.array([8, 6, 4])
WARP = (
    Warp.identity(SHAPE)
    .displace(NODES[0], SPACING)
    .crop((3, -2, 1), (17, 21, 5))
    .transform(LINEAR)
    .displace(NODES[1], SPACING)
    .flip((True, False, True))
)
TONES = [
    Tone(gain=1 / 255),
    Tone(noise=0.1, seed=2**63 + 5),
    Tone(gain=1.5, limits=(0, 1), statistics="contrast"),
    Tone(gain=-1, offset=1),
    Tone(statistics="standardize"),
]


def to_source(points):
    """WARP, one step at a time and last step first, for points [N, 3]."""

    def displaced(p, nodes):
        axes = np.moveaxis(nodes, -1, 0)
        return p + np.stack([linear(axis, p / SPACING) for axis in axes], 1)

    centre = np.array([8, 10, 2])
    points = displaced(points * (-1, 1, -1) + (16, 0, 4), NODES[1])
    points = (points - centre) @ np.linalg.inv(LINEAR).T + centre
    return displaced(points + np.array([3, -2, 1]), NODES[0])


def linear(volume, points):
    return ndimage.map_coordinates(volume.astype(float), points.T, order=1, mode="nearest")


def volumes(dtype=np.uint8, channels=2, shape=SHAPE):
    random = np.random.default_rng(1)
    image = random.uniform(0, 255, (*shape, channels)).astype(dtype)
    return image, random.integers(2**63, 2**64, shape, np.uint64)


def run(device, image, labels, *arguments):
    results = resample_volume(device.put(image), device.put(labels), *arguments)
    return tuple(map(device.get, results))


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 2), ("uint16", 1), ("float16", 2)])
def test_a_composed_warp_matches_scipy(device, dtype, channels):
    image, labels = volumes(dtype, channels)
    new_image, new_labels = run(device, image, labels, WARP)
    source = to_source(np.indices(WARP.shape).reshape(3, -1).T)
    inside = ((source >= -0.5) & (source < np.array(SHAPE) - 0.5)).all(1)
    clear = (abs(source % 1 - 0.5) > 1e-4).all(1)  # of a tie, which float32 may break either way
    assert 0.3 < inside.mean() < 0.95 and clear.mean() > 0.99
    for c in range(channels):
        expected = linear(image[..., c], source) * inside
        np.testing.assert_allclose(new_image[..., c].ravel()[clear], expected[clear], atol=5e-3)
    nearest = np.clip(np.rint(source).astype(int), 0, np.array(SHAPE) - 1)
    expected = labels[tuple(nearest.T)] * inside
    np.testing.assert_array_equal(new_labels.ravel()[clear], expected[clear], strict=True)
    alone = device.get(resample_nearest(device.put(labels), WARP))
    np.testing.assert_array_equal(alone, new_labels, strict=True)


def test_points_move_by_the_inverse():
    points = np.random.default_rng(2).uniform(-20, 40, (500, 3))
    np.testing.assert_allclose(to_source(WARP.move_points(points)), points, atol=1e-3)


def test_the_narrowed_source_gives_the_same_volume(device):
    image, labels = volumes(shape=(50, 50, 12))
    warp = Warp.identity(labels.shape).crop((20, 15, 4), (12, 9, 3)).transform(LINEAR)
    warp = warp.displace(NODES[0], SPACING)
    region, narrowed = warp.narrow(labels.shape)
    assert labels[region].size < labels.size / 5
    whole = run(device, image, labels, warp)
    part = run(device, image[region], labels[region], narrowed)
    np.testing.assert_allclose(part[0], whole[0], atol=5e-3)
    np.testing.assert_array_equal(part[1], whole[1])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float64"])
def test_crops_and_flips_copy_exactly_and_pad_with_zeros(device, dtype):
    image = (volumes(float, 3)[0] - 128).astype(dtype)
    warp = Warp.identity(SHAPE).crop((20, -1, 2), (5, 4, 3)).flip((True, False, True))
    expected = np.pad(image[20:, :3, 2:5], [(0, 2), (1, 0), (0, 0), (0, 0)])[::-1, :, ::-1]
    result = device.get(resample_nearest(device.put(image), warp))
    np.testing.assert_array_equal(result, expected, strict=True)


def test_a_quarter_turn_by_hand(device):
    image, labels = volumes(shape=(4, 4, 1))
    warp = Warp.identity(labels.shape).transform([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    new_image, new_labels = run(device, image, labels, warp)
    np.testing.assert_array_equal(new_image, np.rot90(image))
    np.testing.assert_array_equal(new_labels, np.rot90(labels))
    assert warp.move_points([[3, 0, 0]]).tolist() == [[3, 3, 0]]


def test_empty_sources_and_results(device):
    image, labels = run(device, *volumes(shape=(0, 3, 2)), Warp.identity((2, 2, 2)), TONES[2:])
    assert not image.any() and not labels.any()
    assert run(device, *volumes(), Warp.identity((2, 0, 2)), TONES)[0].shape == (2, 0, 2, 2)


def test_tones_apply_in_order_with_each_channels_statistics(device):
    image, labels = volumes(shape=(70, 61, 9))
    image[..., 1] //= 3
    tones = [Tone(centre=(10, 0), gain=(1 / 255, 1 / 100)), *TONES[2:]]
    expected = (image - np.array([10, 0])) / (255, 100)
    mean = expected.mean((0, 1, 2))
    expected = 1 - np.clip((expected - mean) * 1.5 + mean, 0, 1)
    expected = (expected - expected.mean((0, 1, 2))) / expected.std((0, 1, 2))
    result, _ = run(device, image, labels, Warp.identity(labels.shape), tones)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_a_small_variance_survives_a_large_mean(device):
    image, labels = volumes(np.uint16, 1, (4, 4, 4))
    image[:2], image[2:] = 65534, 65535
    result, _ = run(device, image, labels, Warp.identity(labels.shape), TONES[-1:])
    np.testing.assert_array_equal(result, np.where(image == 65535, 1, -1))


def test_noise_is_nearly_normal_and_uncorrelated(device):
    image, labels = volumes(shape=(64, 64, 16))
    warp = Warp.identity(labels.shape)
    a, b = (run(device, image * 0, labels, warp, [Tone(noise=2, seed=s)])[0] for s in (1, 2))
    assert a.std() == pytest.approx(2, rel=0.01)
    assert stats.kstest(a.ravel() / 2, "norm").statistic < 0.01
    for other in (b, *(np.roll(a, 1, axis) for axis in range(4))):
        assert abs(np.corrcoef(a.ravel(), other.ravel())[0, 1]) < 0.015


@pytest.mark.gpu
def test_the_devices_agree_and_the_gpu_repeats_itself():
    image, labels = volumes()
    cpu, gpu = (resample_volume(image, labels, WARP, TONES[:2], device=d) for d in ("cpu", "cuda"))
    np.testing.assert_array_equal(gpu[0], cpu[0])
    np.testing.assert_array_equal(gpu[1], cpu[1])
    cpu, gpu, again = (
        resample_volume(image, labels, WARP, TONES, device=d)[0] for d in ("cpu", "cuda", "cuda")
    )
    np.testing.assert_allclose(gpu, cpu, atol=1e-5)
    np.testing.assert_array_equal(gpu, again)


def test_bad_arguments_are_named():
    image, labels = volumes()
    with pytest.raises(DataError, match=r"labels \(22, 19, 7\)"):
        resample_volume(image, labels[1:], WARP)
    with pytest.raises(DataError, match="image is complex64"):
        resample_volume(image.astype(np.complex64), labels, WARP)
    with pytest.raises(ConfigError, match=r"gain is \[1, 2, 3\]"):
        resample_volume(image, labels, WARP, [Tone(gain=(1, 2, 3))])
    with pytest.raises(ConfigError, match="invertible"):
        WARP.transform(np.zeros((3, 3)))
    with pytest.raises(ConfigError, match="invertible"):
        WARP.transform([[0.1, 0.2, 0.3], [0.2, 0.4, 0.6], [0.7, 0.8, 1]])  # but for rounding
    with pytest.raises(ConfigError, match="fold over"):
        WARP.displace(NODES[0], (1, 1, 1))
