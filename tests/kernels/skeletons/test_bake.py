from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from bakeline.errors import ConfigError, DataError
from bakeline.kernels import average_baked_skeletons, bake_points, bake_skeleton, pack_skeletons
from tests import oracle
from tests.kernels.cases import blocks, first_nearest, table


def bake(device, labels, skeletons, anisotropy=(1, 1, 1), smoothing="NONE"):
    return device.get(bake_skeleton(device.put(labels), skeletons, anisotropy, smoothing=smoothing))


def test_a_case_worked_by_hand(device):
    labels = device.put(np.array([7, 7, 7, 0, 9], np.int32).reshape(5, 1, 1))
    skeletons = {7: [[2, 0, 0], [0, 0, 0]], 9: [[4, 3, 2]]}
    baked, distance = bake_skeleton(labels, skeletons, (1, 1, 2), False, return_distance=True)
    assert baked.dtype == distance.dtype == np.float32
    assert (baked.shape, distance.shape) == ((3, 5, 1, 1), (1, 5, 1, 1))
    expected = [[0, 0, 0], [2, 0, 0], [2, 0, 0], [0, 0, 0], [4, 3, 2]]  # The second is a tie.
    assert device.get(baked).reshape(3, 5).T.tolist() == expected
    assert device.get(distance).ravel().tolist() == [0, 1, 0, 0, 5]


@pytest.mark.parametrize("anisotropy", [(1, 1, 1), (1, 1, 3), (0.235, 0.075, 40)])
@pytest.mark.parametrize("shape", [(13, 10, 7), (21, 18, 1), (1, 1, 40), (70, 66, 61)])
def test_matches_the_oracle(device, shape, anisotropy):
    labels, skeletons = blocks(shape)
    result = bake_skeleton(device.put(labels), skeletons, anisotropy, False, return_distance=True)
    baked, distance = map(device.get, result)
    assert oracle.count_wrong_voxels(baked, labels, skeletons, anisotropy) == 0
    assert_allclose(distance[0], oracle.bake(labels, skeletons, anisotropy)[1], rtol=1e-5)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("count", [1, 32, 33, 1024, 1025, 32769, 100_000])
def test_the_first_nearest_point_wins_at_every_tree_height(device, count, whole):
    labels, skeletons = blocks((7, 6, 5), (count, 2), seed=count, whole=whole)
    expected = first_nearest(labels, skeletons, (1, 1, 3))
    assert_array_equal(bake(device, labels, skeletons, (1, 1, 3)), expected)


def test_large_skeletons_among_small_ones(device):
    labels, skeletons = blocks(counts=(9000, 40, 4096, 4095, 1, 20_000))
    assert_array_equal(bake(device, labels, skeletons), first_nearest(labels, skeletons))


def test_a_skeleton_with_more_than_one_full_tree_of_points(device):
    points = np.random.default_rng(0).uniform(-60, 5, (32**4 + 40_000, 3)).astype(np.float32)
    labels = np.ones((3, 2, 2), np.int32)
    assert_array_equal(bake(device, labels, {1: points}), first_nearest(labels, {1: points}))


@given(
    shape=st.tuples(*[st.integers(1, 9)] * 3),
    counts=st.lists(st.integers(1, 150), min_size=1, max_size=5),
    anisotropy=st.tuples(*[st.sampled_from([1e-3, 0.3, 1, 3, 1e4])] * 3),
    offset=st.sampled_from([0, 0.5, -300, 1e7]),
    seed=st.integers(0, 1000),
    whole=st.booleans(),
)
def test_pruning_never_changes_the_answer(device, shape, counts, anisotropy, offset, seed, whole):
    labels, skeletons = blocks(shape, counts, seed, whole)
    skeletons = {label: points + np.float32(offset) for label, points in skeletons.items()}
    expected = first_nearest(labels, skeletons, anisotropy)
    assert_array_equal(bake(device, labels, skeletons, anisotropy), expected)


def test_a_traced_path_and_repeated_points(device):
    path = np.random.default_rng(0).integers(-1, 2, (500, 3)).cumsum(0) / 2 + 5
    skeletons = {1: path.astype(np.float32), 2: np.full((2000, 3), 4, np.float32)}
    labels, _ = blocks(counts=(1, 1))
    assert_array_equal(bake(device, labels, skeletons), first_nearest(labels, skeletons))


@pytest.mark.parametrize("shape", [(13, 10, 7), (6, 9, 1), (1, 2, 35), (3, 70, 130), (2, 3, 4100)])
def test_smoothings_match_the_oracle(device, shape):
    labels, skeletons = blocks(shape)
    plain = bake(device, labels, skeletons)
    instance = bake(device, labels, skeletons, smoothing="instance")
    window = bake(device, labels, skeletons, smoothing="Window")
    assert_allclose(instance, oracle.average_instance(plain, labels), rtol=1e-5, atol=1e-5)
    assert_allclose(window, oracle.average_window(plain), rtol=1e-5, atol=1e-5)
    assert_array_equal(device.get(bake_skeleton(device.put(labels), skeletons)), window)
    assert_array_equal(device.get(average_baked_skeletons(device.put(plain[None])))[0], window)


@pytest.mark.parametrize(
    ("dtype", "ids"),
    [
        (np.uint8, [255, 1]),
        (np.int8, [-128, 127]),
        (np.uint16, [65535, 256]),
        (np.int16, [-2, 32767]),
        (np.int32, [2**24 + 1, 2**24]),
        (np.uint32, [2**32 - 1, 2**31]),
        (np.int64, [2**53 + 1, 2**53]),
        (np.uint64, [2**64 - 1, 2**63 + 1]),
        (np.float32, [3, 2**24]),
        (np.float64, [2**40 + 1, 2**40]),
    ],
)
def test_ids_are_exact_in_every_dtype(device, dtype, ids):
    labels = np.array([*ids, 0], dtype).reshape(3, 1, 1)
    points = np.array([[1, 2, 3], [4, 5, 6]], np.float32)
    expected = [[1, 2, 3], [4, 5, 6], [0, 0, 0]]
    baked = bake(device, labels, {ids[0]: points[:1], ids[1]: points[1:]})
    assert baked.reshape(3, 3).T.tolist() == expected
    result = bake_points(device.put(labels), points, np.array(ids, dtype))
    assert device.get(result.baked).reshape(3, 3).tolist() == expected


def test_memory_layout_does_not_matter(device):
    labels, skeletons = blocks()
    expected = bake(device, labels, skeletons)
    awkward = {k: device.put(np.asfortranarray(v, np.float64)) for k, v in skeletons.items()}
    on_device = device.put(labels)
    views = [
        on_device.T.copy().T,  # CuPy's asfortranarray needs cuBLAS, which the extras lack
        on_device.repeat(2, 1)[:, ::2],
        on_device[None],
    ]
    for view in views:
        assert_array_equal(device.get(bake_skeleton(view, awkward, average=False)), expected)
    big_endian = bake_skeleton(labels.astype(">i4"), skeletons, average=False, device=device.name)
    assert_array_equal(big_endian, expected)


@pytest.mark.parametrize("smoothing", ["NONE", "WINDOW", "INSTANCE"])
def test_a_batch_equals_its_volumes(device, smoothing):
    volumes, skeletons = zip(*(blocks(seed=seed) for seed in range(3)), strict=True)
    skeletons = [skeletons[0], {-1: np.zeros((1, 3))}, skeletons[2]]
    stack = device.put(np.stack(volumes))
    baked, distance = bake_skeleton(stack, skeletons, return_distance=True, smoothing=smoothing)
    assert distance.shape == (3, 1, *volumes[0].shape)
    assert not baked[1].any()
    for one, labels, own in zip(device.get(baked), volumes, skeletons, strict=True):
        assert_array_equal(one, bake(device, labels, own, smoothing=smoothing))


def test_packed_skeletons_keep_their_anisotropy(device):
    labels, skeletons = blocks()
    packed = pack_skeletons(skeletons, (1, 1, 3), device.name)
    expected = bake(device, labels, skeletons, (1, 1, 3))
    assert_array_equal(bake(device, labels, packed, [1, 1, 3]), expected)
    assert_array_equal(bake_skeleton(labels, packed, average=False), expected)
    with pytest.raises(ConfigError, match="packed for"):
        bake(device, labels, packed, (1, 1, 1))


def test_nothing_to_bake(device):
    background = np.zeros((3, 4, 5), np.int32)
    assert not bake(device, background, {}).any()
    assert not bake(device, background, {4: [], 5: [[1, 1, 1]], 0: [[np.nan] * 3]}).any()
    assert bake(device, background[:0], {}).shape == (3, 0, 4, 5)
    assert bake(device, background[None][:0], []).shape == (0, 3, 3, 4, 5)
    no_points = np.empty((0, 3), np.float32), np.empty(0, np.int64)
    assert not bake_points(device.put(background), *no_points).baked.any()


@pytest.mark.parametrize("smoothing", ["NONE", "WINDOW", "INSTANCE"])
def test_a_table_may_be_shuffled_padded_and_batched(device, smoothing):
    labels, skeletons = blocks()
    expected = bake(device, labels, skeletons, smoothing=smoothing)
    points, ids = table({**skeletons, 0: np.full((9, 3), np.nan, np.float32)})
    orders = np.stack([np.random.default_rng(seed).permutation(len(ids)) for seed in range(2)])
    points, ids, stack = points[orders], ids[orders], device.put(np.stack([labels, labels]))
    points.flags.writeable = ids.flags.writeable = False

    last = bake_points(stack, points, ids, smoothing=smoothing, with_distance=True)
    first = bake_points(stack[1], points[1], ids[1], smoothing=smoothing, channels_first=True)
    assert last.baked.flags.c_contiguous and first.baked.flags.c_contiguous
    assert_array_equal(device.get(last.baked), [np.moveaxis(expected, 0, -1)] * 2)
    assert_allclose(device.get(last.distance), [oracle.bake(labels, skeletons)[1]] * 2, rtol=1e-5)
    assert_array_equal(device.get(first.baked), expected)
    assert first.distance is None


def test_a_label_without_a_skeleton(device):
    labels, skeletons = blocks()
    complete = dict(skeletons)
    skeletons[3] = np.empty((0, 3), np.float32)
    with pytest.raises(DataError, match=r"no skeleton for label 3\. .*renumbered"):
        bake(device, labels, skeletons)
    with pytest.raises(DataError, match="label 3 in volume 1"):
        bake(device, np.stack([labels, labels]), [complete, skeletons])
    with pytest.raises(DataError, match=f"label {2**64 - 1}"):
        bake(device, np.full((1, 1, 1), 2**64 - 1, np.uint64), skeletons)
    points, ids = table(skeletons)
    excused = bake_points(device.put(labels), points, ids, missing_as_background=True)
    erased = bake_points(device.put(labels * (labels != 3)), points, ids)
    assert_array_equal(device.get(excused.baked), device.get(erased.baked))


ONE = np.ones((2, 2, 2), np.int32)
POINT = np.zeros((1, 3))


@pytest.mark.parametrize(
    ("labels", "skeletons", "message"),
    [
        (ONE, {1: POINT, 8: [[0, np.nan, 0]]}, "label 8 has the point .*nan"),
        (ONE, {1: [[0, 0, -np.inf]]}, "label 1 has the point .*inf"),
        (ONE, {1: POINT, 2: np.zeros((3, 5))}, r"label 2 .*shape \(3, 5\)"),
        (ONE, {1: np.zeros(3)}, r"label 1 .*shape \(3,\)"),
        (ONE, {"1": POINT}, "key '1'"),
        (ONE, {2**64: POINT}, "64 bits"),
        (ONE, POINT, "give a dict"),
        (ONE * 1.5, {1: POINT}, "holds 1.5.*nearest neighbour"),
        (ONE * np.nan, {1: POINT}, "holds nan"),
        (ONE[0], {1: POINT}, r"2D image is \[X, Y, 1\]"),
        (np.stack([ONE, ONE]), {1: POINT}, "masks has shape"),
        (np.stack([ONE, ONE]), [{1: POINT}] * 3, r"\[3, X, Y, Z\]"),
    ],
)
def test_bad_data_is_explained(device, labels, skeletons, message):
    with pytest.raises(DataError, match=message):
        bake(device, labels, skeletons)


@pytest.mark.parametrize(
    "option",
    [
        {"anisotropy": (1, 1)},
        {"anisotropy": (1, 0, 1)},
        {"anisotropy": (1, np.nan, 1)},
        {"smoothing": "gaussian"},
        {"device": "tpu"},
    ],
)
def test_bad_options_are_named(option):
    with pytest.raises(ConfigError, match=f"{next(iter(option))} is"):
        bake_skeleton(ONE, {1: POINT}, **option)


def test_points_and_ids_must_pair_up():
    with pytest.raises(DataError, match=r"\[P, 3\] and \[P\]"):
        bake_points(ONE, POINT, np.ones(2, int))


def test_threads_may_bake_at_once():
    cases = [blocks((70, 66, 61), seed=seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda case: bake_skeleton(*case), cases))
    for result, case in zip(results, cases, strict=True):
        assert_array_equal(result, bake_skeleton(*case))
