"""`convert --format=labelme`."""

import base64
import io
import os

import numpy as np
import pytest
from PIL import Image

from tests.scripts.datasets import (
    block,
    class_ids,
    convert,
    examples,
    labelme,
    pictures,
    values,
)
from tests.scripts.test_convert_detection import corners, stored

pytestmark = [
    pytest.mark.usefixtures("in_a_folder"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]


def as_base64(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def shape(kind, points, label="cat", **more):
    return {"label": label, "shape_type": kind, "points": points, "group_id": None, **more}


def test_labelme_shapes(capsys):
    pictures("d/1.png", "d/unlabelled.png")
    folder = labelme(
        shape("rectangle", [[15, 4], [5, 6]], "dog", flags={"occluded": True}),
        shape("circle", [[10, 5], [10, 9]]),
        shape("polygon", [[0, 0], [2, 0], [2, 3], [0, 3]], group_id=0),
        shape("mask", [[17, 8], [18, 9]], mask=as_base64(np.uint8([[0, 1], [0, 1]])), group_id=0),
        shape("point", [[1, 1]]),
        shape("polygon", [[0, 0], [2, 0], [2, 3]], "__ignore__"),
        shape("polygon", []),
        shape("rectangle", [[1, 1]]),
    )
    assert convert("labelme", folder) == 1
    assert "unlabelled.png" in capsys.readouterr().err
    os.remove("d/unlabelled.png")
    assert convert("labelme", folder) == 0
    said = capsys.readouterr().err
    assert all(text in said for text in ("shapes[4]: point", "shapes[5]", "shapes[7]"))
    [example] = examples()
    boxes = [[0.4, 0.25, 0.6, 0.75], [0.1, 0.3, 0.9, 0.7], [0, 0, 1, 0.95]]
    np.testing.assert_allclose(example["groundtruth_boxes"], boxes, rtol=1e-6)
    assert example["groundtruth_classes"].tolist() == [2, 1, 1]
    assert stored("a.record")[0]["occluded"] == [1, 0, 0]
    _, disc, parts = example["groundtruth_instance_masks"]
    y, x = np.mgrid[:10, :20] + 0.5
    np.testing.assert_array_equal(disc, np.hypot(x - 10, y - 5) < 4)
    np.testing.assert_array_equal(parts, block(0, 3, 0, 2) + block(8, 10, 18, 19))


@pytest.mark.parametrize(("flags", "shade"), [((), 1), (("--images=photos",), 0)])
def test_labelme_embedded_images(flags, shade):
    pictures("photos/1.png")
    folder = labelme(imageData=as_base64(block(0, 10, 0, 20)), imagePath="..\\photos\\1.png")
    assert convert("labelme", folder, *flags) == 0
    [example] = examples()
    assert (example["image"] == shade).all()
    assert example["source_id"] == b"1.png"


def test_labelme_follows_renamed_files():
    pictures("d/new.png")
    assert convert("labelme", labelme(path="d/new.json"), "--strict") == 0
    assert values("a.record") == [b"new.png"]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (shape("circle", [[1, 1], [2, 2], [3, 3]]), "do not fit their shape_type"),
        (shape("cuboid", [[1, 1], [2, 2]]), "would pass for background"),
        (shape("polygon", [1, 2, 3]), "[x, y] pairs"),
        (shape("mask", [[1, 1], [2, 2]], mask="AAAA"), "no PNG"),
        (shape("circle", [[1, 1], [None, 2]]), "NaN"),
    ],
)
def test_labelme_errors(bad, message, capsys):
    pictures("d/1.png")
    assert convert("labelme", labelme(bad)) == 1
    said = capsys.readouterr().err
    assert message in said and "1.json, shapes[0]" in said


def test_labelme_numbered_objects_of_older_versions(capsys):
    pictures("d/1.png")
    parts = [("cat-1", 0), ("cat-2", 4), ("cat-1", 8)]
    drawn = [{"label": name, "points": [[x, 0], [x + 2, 0], [x, 5]]} for name, x in parts]
    folder = labelme(*drawn, lineColor=[0, 255, 0, 128], imageWidth=None, imageHeight=None)
    assert convert("labelme", folder) == 1
    assert "--numbered_labels=objects" in capsys.readouterr().err
    assert convert("labelme", folder, "--numbered_labels=objects") == 0
    assert class_ids() == {"cat": 1}
    np.testing.assert_allclose(
        corners(stored("a.record")[0]), [[0, 0, 0.5, 0.5], [0.2, 0, 0.3, 0.5]]
    )
