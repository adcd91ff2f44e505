import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from scipy import ndimage

from bakeline import kernels
from bakeline.errors import DataError
from bakeline.kernels.skeletons import thinning
from bakeline.kernels.volumes import instances
from tests.support import run_python

LABELS = hnp.arrays(
    np.uint64,
    hnp.array_shapes(min_dims=3, max_dims=3, max_side=8),
    elements=st.sampled_from([0, 1, 2**24 + 1, 2**64 - 2, 2**64 - 1]),
)


@given(LABELS)
def test_every_piece_has_a_point_and_every_point_is_on_its_instance(labels):
    skeletons = thinning.skeletonize_instances(labels)
    assert set(skeletons) == set(labels.ravel().tolist()) - {0}
    for label, points in skeletons.items():
        pieces, count = ndimage.label(labels == np.uint64(label), np.ones((3, 3, 3)))
        assert set(pieces[tuple(points.astype(int).T)]) == set(range(1, count + 1))


@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 6])
def test_a_bar_of_any_width_thins_to_a_line_along_its_middle(width):
    labels = np.pad(np.ones((40, width, width), np.uint8), 2)
    points = thinning.skeletonize_instances(labels)[1]
    assert np.ptp(points[:, 0]) >= 38 - width
    assert np.median(np.abs(points[:, 1:] - (width + 3) / 2)) <= 0.5


@given(LABELS)
def test_boxes_found_block_by_block_match_brute_force(labels):
    expected = {
        label: tuple(slice(a.min(), a.max() + 1) for a in np.nonzero(labels == np.uint64(label)))
        for label in set(labels.ravel().tolist()) - {0}
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(instances, "CELL", 2)
        patch.setattr(instances, "BLOCK", (4, 6, 2))
        assert instances.bounding_boxes(labels) == expected


def test_the_public_function_gives_what_a_bake_takes():
    labels = np.zeros((9, 5, 12), np.int64)
    labels[1:4, 1:4], labels[5:8, 1:4] = 7, 2**40
    skeletons = kernels.skeletonize(labels)
    assert {n: np.unique(p[:, :2], axis=0).tolist() for n, p in skeletons.items()} == {
        7: [[2, 2]],
        2**40: [[6, 2]],
    }
    assert kernels.bake_skeleton(labels, skeletons, average=False)[:, 1, 1, 6].tolist() == [2, 2, 6]
    assert kernels.skeletonize(0 * labels) == {}
    with pytest.raises(DataError, match="X, Y, Z"):
        kernels.skeletonize(labels[0])


def test_an_instance_that_is_thinned_in_parts_keeps_one_skeleton(monkeypatch):
    for name, value in (
        ("_SMALL_SIDE", 8),
        ("_MOST_VOXELS", 99),
        ("_PART_SIDE", 14),
        ("_PART_MARGIN", 7),
    ):
        monkeypatch.setattr(thinning, name, value)
    x, y, z = np.indices((60, 40, 12))
    labels = (np.hypot(y - 20 - 9 * np.sin(x / 7), z - 5.5) < 5.7).astype(np.uint8)
    drawn = np.zeros_like(labels)
    drawn[tuple(thinning.skeletonize(labels)[1].astype(int).T)] = 1
    assert ndimage.label(drawn, np.ones((3, 3, 3)))[1] == 1 and labels[drawn > 0].all()


FIRST_USE_ON_THREADS = """
import time
from concurrent.futures import ThreadPoolExecutor
import numpy as np
from bakeline.kernels.skeletons import thinning

def thin(turn):
    time.sleep(turn / 100)
    return thinning._thinned(np.ones((9, 1, 1), bool)).tolist()

with ThreadPoolExecutor(60) as pool:
    for points in pool.map(thin, range(60)):
        assert points == [[x, 0, 0] for x in range(9)], points
"""


def test_threads_may_arrive_while_the_first_imports_scikit_image():
    result = run_python(FIRST_USE_ON_THREADS)
    assert result.returncode == 0, result.stderr
