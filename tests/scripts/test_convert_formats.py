"""`convert` names the right format when it is given a wrong one."""

import os

import pytest

from tests.scripts.datasets import box_list, coco, convert, cvat, labelme, pictures, voc, yolo

pytestmark = pytest.mark.usefixtures("in_a_folder")


SAMPLES = [
    ("coco", lambda: coco(1)),
    ("voc", voc),
    ("voc", lambda: os.path.dirname(voc())),
    ("csv", box_list),
    ("yolo", yolo),
    ("yolo", lambda: os.path.dirname(yolo())),
    ("yolo", lambda: yolo().replace("data.yaml", "labels/val/3.txt")),
    ("labelme", labelme),
    ("labelme", lambda: f"{labelme()}/1.json"),
    ("cvat", lambda: cvat("")),
    ("folders", lambda: pictures("d/a/1.png", "d/b/1.png") or "d"),
]


@pytest.mark.parametrize(("kind", "make"), SAMPLES)
def test_another_format_is_named(kind, make, capsys):
    location = make()
    for wrong in sorted({name for name, _ in SAMPLES} - {kind}):
        assert convert(wrong, location) == 1, wrong
        assert f"Pass --format={kind}" in capsys.readouterr().err, wrong
