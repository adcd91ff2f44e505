"""What an annotation says besides its class and its box is kept or reported."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bakeline.scripts.main import main
from tests.scripts.test_convert_detection import corners, stored

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

BOX = "<bndbox><xmin>12</xmin><ymin>21</ymin><xmax>52</xmax><ymax>27</ymax></bndbox>"


@pytest.fixture(autouse=True)
def _inputs(in_a_folder):
    Image.new("L", (64, 64)).save("a.png")


def coco(image=(), **said):
    annotation = {"image_id": 1, "category_id": 1, "bbox": [12, 21, 40, 6], **said}
    return "coco", json.dumps(
        {
            "images": [{"id": 1, "file_name": "a.png", **dict(image)}],
            "categories": [{"id": 1, "name": "pen"}, {"id": 7, "name": "cup"}],
            "annotations": [annotation],
        }
    )


def voc(inner):
    body = f"<filename>a.png</filename><object><name>pen</name>{inner}</object>"
    return "voc", f"<annotation>{body}</annotation>"


def cvat(name, value):
    attribute = f"<attribute><name>{name}</name><value>{value}</value></attribute>"
    return voc(f"{BOX}<attributes>{attribute}</attributes>")


def csv(name, value):
    return "csv", f"image,label,xmin,ymin,xmax,ymax,{name}\na.png,pen,12,21,52,27,{value}"


def everywhere(name, value):
    return [
        coco(**{name: value}),
        coco(attributes={name: value}),
        voc(f"{BOX}<{name}>{value}</{name}>"),
        cvat(name, value),
        csv(name, value),
    ]


def convert(given, *flags):
    Path("list").write_text(given[1])
    paths = ["--annotations=list", "--output=out.record", "--overwrite"]
    return main(["convert", f"--format={given[0]}", *paths, *flags])


@pytest.mark.parametrize(
    "given",
    [
        coco(attributes={"rotation": 90.0}),
        cvat("rotation", -270),
        voc("<robndbox><cx>32</cx><cy>24</cy><w>40</w><h>6</h><angle>1.570796</angle></robndbox>"),
        ("csv", "image,label,x1,y1,x2,y2,x3,y3,x4,y4\na.png,pen,29,4,35,4,35,44,29,44"),
    ],
    ids=range(4),
)
def test_a_quarter_turn_is_exact(given):
    assert convert(given, "--strict") == 0
    assert (corners(stored()[0]) * 64).tolist() == [[29, 4, 35, 44]]


def test_other_turns_give_the_enclosing_box(capsys):
    assert convert(coco(attributes={"rotation": 45})) == 0
    assert "1 rotated box(es)" in capsys.readouterr().err
    reach = 23 / 2**0.5
    expected = [[32 - reach, 24 - reach, 32 + reach, 24 + reach]]
    np.testing.assert_allclose(corners(stored()[0]) * 64, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "key"),
    [("IsGroupOf", "group_of"), ("iscrowd", "is_crowd"), ("is_depiction", "depiction")],
)
def test_flags_are_kept_in_every_format(name, key):
    for given in everywhere(name, 1):
        assert convert(given, "--strict") == 0
        assert stored()[0][key] == [1]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("truncated", -1, "neither yes nor no"),
        ("difficult", "unknown", "neither yes nor no"),
        ("angle", "front", "Not read from the annotations: angle"),
        ("Confidence", 0.4, "no key for"),
        ("score", 0, "weight 0"),
        ("ignore", True, "weight 0"),
    ],
)
def test_what_is_not_kept_as_written_is_reported(capsys, name, value, message):
    for given in everywhere(name, value):
        assert convert(given) == 0
        assert message in capsys.readouterr().err
        record = stored()[0]
        assert record["truncated"] == record["difficult"] == [0]
        assert record.get("weight") == ([0] if message == "weight 0" else None)


def test_a_degree_of_occlusion_is_a_yes():
    assert convert(csv("occluded", 2), "--strict") == 0
    assert stored()[0]["occluded"] == [1]


def test_an_angle_of_unknown_meaning_is_refused(capsys):
    for given in everywhere("angle", 30):
        assert convert(given) == 1
        assert "angle is 30" in capsys.readouterr().err
    assert convert(given, "--skip_bad") == 0
    assert stored()[0]["class/text"] == []


def test_an_outline_settles_an_angle():
    assert convert(coco(angle=0.8, segmentation=[[32, 4, 52, 24, 32, 44, 12, 24]])) == 0
    assert (corners(stored()[0]) * 64).tolist() == [[12, 4, 52, 44]]
    assert convert(coco(angle=0.8, segmentation=[[12, 21, 52, 21, 52, 27, 12, 27]])) == 1


def test_an_object_that_is_outside_gives_no_box():
    for given in everywhere("outside", 1):
        assert convert(given) == 0
        assert stored()[0]["class/text"] == []


@pytest.mark.parametrize(
    ("mode", "bbox"),
    [
        (0, [8, 16, 24, 48]),
        ("BoxMode.XYXY_ABS", [8, 16, 24, 48]),
        (1, [8, 16, 16, 32]),
        (2, [0.125, 0.25, 0.375, 0.75]),
        (3, [0.125, 0.25, 0.25, 0.5]),
        (4, [16, 32, 32, 16, -90]),
        ("cxcywh", [16, 32, 16, 32]),
    ],
)
def test_coco_box_modes(mode, bbox):
    assert convert(coco({"width": 64, "height": 64}, bbox=bbox, bbox_mode=mode), "--strict") == 0
    assert (corners(stored()[0]) * 64).tolist() == [[8, 16, 24, 48]]


def test_a_mode_that_is_unknown_or_unstated_is_refused(capsys):
    assert convert(coco(bbox_mode=7)) == convert(csv("bbox_mode", 0)) == 1
    given = coco({"width": 64, "height": 64}, bbox=[8, 16, 24, 48], area=16 * 32)
    assert convert(given) == 1
    assert "--box_mode=xyxy" in capsys.readouterr().err
    assert convert(given, "--box_mode=xyxy") == 0
    assert (corners(stored()[0]) * 64).tolist() == [[8, 16, 24, 48]]


def test_pascals_own_files_count_from_1():
    kind, text = voc(BOX)
    source = "<annotation><source><annotation>PASCAL VOC2007</annotation></source>"
    assert convert((kind, text.replace("<annotation>", source))) == 0
    assert (corners(stored()[0]) * 64).tolist() == [[11, 20, 52, 27]]


def test_values_that_change_nothing_pass_strict(capsys):
    said = {"rotation": 0.0, "occluded": False, "score": 1.0, "color": "red"}
    assert convert(coco(attributes=said, ignore=0), "--strict") == 0
    assert "Not read from the annotations: color." in capsys.readouterr().err
    assert not {"occluded", "group_of", "weight"} & set(stored()[0])


def test_nonsense_in_a_formats_own_flag_is_an_error(capsys):
    assert convert(csv("difficult", "car")) == 1
    assert "line 2: difficult is 'car'" in capsys.readouterr().err


def test_lvis_class_lists_are_kept():
    assert convert(coco({"neg_category_ids": [7], "not_exhaustive_category_ids": [1]})) == 0
    [record] = stored()
    assert (record["neg_category_ids"], record["not_exhaustive_category_ids"]) == ([7], [1])


@pytest.mark.parametrize(
    ("size", "segmentation"),
    [
        (64, [[12, 21, 52, 27]]),
        (64, [[70, 70, 80, 70, 80, 80]]),
        (64, {"size": [64, 64], "counts": [4096]}),
        (640, [[20, 20, 22, 20, 22, 22, 20, 22]]),
    ],
)
def test_a_mask_that_covers_no_pixel_has_no_weight(capsys, size, segmentation):
    given = coco({"width": size, "height": size}, segmentation=segmentation)
    assert convert(given, "--wrong_size=rescale") == 0
    assert "1 segmentation(s) that cover no pixel" in capsys.readouterr().err
    assert stored()[0]["mask/weight"] == [0]
