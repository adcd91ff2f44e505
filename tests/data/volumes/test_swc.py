import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bakeline.data.volumes import swc
from bakeline.errors import DataError

CLEAN = "# µm\n1 0 1 2 3 1.5 -1\n2 0 4 2 6 1.5 1\n3 0 4 3 6 1.5 2\n"
POINTS = [[1, 2, 3], [4, 2, 6], [4, 3, 6], [3, 2, 5], [2, 2, 4]]


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace("\n", end).encode() for end in ("\r\n", "\r", " # note\n\n", " 9\n")),
        *(CLEAN.replace(" ", gap).encode() for gap in ("\t", ",", ", ", ";", "\xa0")),
        ("n type x y z radius parent\n" + CLEAN).encode(),
        CLEAN.replace("\n2 ", "\n2.000e+00 ").encode(),
    ],
)
def test_however_it_was_saved_the_nodes_and_filled_edges_are_the_same(content):
    assert swc.parse(content, name="a").tolist() == POINTS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "no nodes"),
        ("1 0 1 2 3 1 -1\n2 0 nan 2 3 1 1", "line 2.*NaN"),
        ("1 0 1 2 3", "line 1: expected seven"),
        ("1 0 1,5 2,5 3,5 1 -1", "decimal points"),
        ("1 0 1 2 3 1 7", "no node 7"),
        ("1 0 1 2 3 1 -1\n1 0 1 2 3 1 -1", "line 1 too"),
        ("1 0 1e300 2 3 1 -1", "far outside"),
        ("1 0 0 0 0 1 -1\n2 0 16000000 0 0 1 1", "voxels long"),
    ],
)
def test_bad_files_are_explained(text, message):
    with pytest.raises(DataError, match=message):
        swc.parse(text.encode(), name="a")


FIELDS = st.sampled_from(["1", "2", "3", "-1", "0", "2.5", "1e999", "nan", "²", "9" * 30, "#", ""])
NEARLY_SWC = st.lists(st.lists(FIELDS, min_size=7, max_size=8).map(" ".join), max_size=3)


@settings(max_examples=300)
@given(st.binary() | NEARLY_SWC.map(lambda lines: "\n".join(lines).encode()))
def test_any_bytes_give_points_or_our_error(content):
    with contextlib.suppress(DataError):
        points = swc.parse(content, name="a")
        assert points.shape[1:] == (3,) and len(points) and np.isfinite(points).all()


def read(tmp_path, texts, **options):
    labels = np.zeros((40, 40, 9), np.uint8)
    labels[20:30, 30:35, 3:6] = 7
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return swc.read_skeletons([tmp_path / n for n in texts], labels, location="a.tif", **options)


def test_physical_units_are_refused_until_they_are_declared(tmp_path):
    texts = {"v2_cell_007.swc": "1 0 2.1 3.2 8 1 -1\n2 0 2.3 3.2 8 1 1"}
    with pytest.raises(DataError, match=r"label 7.*--skeleton_units=physical"):
        read(tmp_path, texts)
    points = read(tmp_path, texts, scale=(0.1, 0.1, 2))[7]
    assert points.tolist() == [[21, 32, 4], [23, 32, 4], [22, 32, 4]]


def test_missing_spare_and_rival_skeletons_are_reported(tmp_path, caplog):
    node = "1 0 25 32 4 1 -1"
    with pytest.raises(DataError, match=r"Label 7 of a\.tif has no skeleton"):
        read(tmp_path, {"8.swc": node})
    with pytest.raises(DataError, match="both claim label 7"):
        read(tmp_path, {"a7.swc": node, "b7.swc": node})
    assert list(read(tmp_path, {"7.swc": node, "8.swc": node})) == [7]
    assert "8.swc" in caplog.text
