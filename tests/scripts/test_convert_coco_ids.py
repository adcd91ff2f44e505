"""`convert --format=coco`: the categories' ids, and `--keep_ids`."""

import pytest

from tests.scripts.datasets import class_ids, coco, convert, examples, values

pytestmark = pytest.mark.usefixtures("in_a_folder")


def test_an_unused_category_0_shifts_the_ids_unless_they_are_kept(capsys):
    assert convert("coco", coco(1)) == 0
    assert "--keep_ids" in capsys.readouterr().err
    assert values("a.record", "class/label") == [2]
    assert convert("coco", coco(2), "--keep_ids", "--overwrite", "--strict") == 0
    assert values("a.record", "class/label") == [2]
    assert class_ids() == {"cat": 1, "dog": 2}


def test_categories_of_one_name_stay_apart():
    assert convert("coco", coco(2)) == 0
    assert class_ids() == {"dog (0)": 1, "cat": 2, "dog": 3}
    assert examples()[0]["groundtruth_classes"].tolist() == [3]


def test_a_used_category_0_cannot_be_kept(capsys):
    assert convert("coco", coco(0)) == 0
    assert "--keep_ids" not in capsys.readouterr().err
    assert convert("coco", coco(0), "--keep_ids", "--overwrite") == 1
    assert "annotations[0] is of category 0" in capsys.readouterr().err
