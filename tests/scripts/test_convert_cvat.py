"""`convert --format=cvat`."""

from pathlib import Path

import numpy as np
import pytest

from tests.scripts.datasets import block, convert, cvat, examples, masks, pictures, values
from tests.scripts.test_convert_detection import corners, stored
from tests.scripts.test_convert_folders import put

pytestmark = [
    pytest.mark.usefixtures("in_a_folder"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]


def test_cvat_shapes(capsys):
    path = cvat("""
        <box label="cat" xtl="8" ytl="4" xbr="12" ybr="6" rotation="90" occluded="1">
          <attribute name="difficult">true</attribute><attribute name="coat">red</attribute></box>
        <polygon label="dog" points="2,1;6,1;6,4;2,4" group_id="0"/>
        <mask label="dog" rle="1, 2, 2, 1" left="4" top="7" width="3" height="2" group_id="0"/>
        <ellipse label="cat" cx="10" cy="5" rx="6" ry="1" rotation="45"/>
        <tag label="night"/>""")
    assert convert("cvat", path) == 0
    said = capsys.readouterr().err
    assert "line 8: <tag> night" in said and "Not read from the annotations: coat." in said
    assert examples()[0]["groundtruth_classes"].tolist() == [2, 1, 1, 2]
    [record], half = stored("a.record"), (37 / 2) ** 0.5
    boxes = [[9, 3, 11, 7], [2, 1, 6, 4], [5, 7, 7, 9], [10 - half, 5 - half, 10 + half, 5 + half]]
    np.testing.assert_allclose(corners(record) * [20, 10, 20, 10], boxes, rtol=1e-5)
    assert record["occluded"] == record["difficult"] == [1, 0, 0, 0]
    _, square, runs, ellipse = masks()
    np.testing.assert_array_equal(square, block(1, 4, 2, 6))
    assert np.argwhere(runs).tolist() == [[7, 5], [7, 6], [8, 6]]
    assert (ellipse[7, 12], ellipse[2, 12]) == (1, 0)  # clockwise


def test_older_cvat_files():
    path = cvat('<mask label="dog" rle="1, 2, 2, 1" left="4" top="7" width="2" height="1"/>')
    put(path, Path(path).read_text().replace("1.png", "1.jpg"))
    assert convert("cvat", path, "--strict") == 0
    assert np.argwhere(masks()[0]).tolist() == [[7, 5], [7, 6], [8, 6]]


def test_cvat_subsets_become_sets():
    pictures("d/images/Train/1.png", "d/images/Validation/1.png")
    images = '<image name="1.png" subset="Validation"/><image name="1.png" subset="Train"/>'
    put("d/annotations.xml", f"<annotations>{images}</annotations>")
    assert convert("cvat", "d", "--strict") == 0
    for split, folder in (("train", "Train"), ("val", "Validation")):
        expected = Path("d/images", folder, "1.png").read_bytes()
        assert values(f"a_{split}.record", "encoded") == [expected]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('</image><track id="0"/><image>', "CVAT for video"),
        ('<mask rle="1, 2" left="0" top="0" width="2" height="2"/>', "add up to"),
        ('<mask rle="1e12" left="0" top="0" width="1e6" height="1e6"/>', "268,435,456 pixels"),
        ('<polygon points="1,2;3"/>', "x,y;x,y"),
    ],
)
def test_cvat_errors(body, message, capsys):
    assert convert("cvat", cvat(body)) == 1
    said = capsys.readouterr().err
    assert message in said and "annotations.xml, line 2" in said
