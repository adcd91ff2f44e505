"""`convert --split`, and sets that share a photo."""

import os

import pytest
from PIL import Image

from tests.scripts.datasets import box_list, convert, examples, pictures, values, yolo
from tests.scripts.test_convert_folders import put

pytestmark = pytest.mark.usefixtures("in_a_folder")


def test_a_photo_in_two_given_sets_is_not_trained_on():
    path = yolo()
    Image.open("d/images/val/3.png").convert("RGB").save("d/images/train/copy.bmp")
    assert convert("yolo", path) == 0
    assert values("a_train.record") == [b"1.png", b"2.png"]
    assert values("a_val.record") == [b"3.png"]


def test_split_keeps_roboflows_variants_together():
    names = [f"{n // 3}_jpg.rf.{n:032x}.png" for n in range(30)]
    pictures(*(f"d/cat/{name}" for name in names))
    assert convert("folders", "d", "--split=0.2") == 0
    train, val = (values(f"a_{name}.record", "file_name") for name in ("train", "val"))
    assert len(val) == 6 and not {name[:5] for name in train} & {name[:5] for name in val}


def test_split_is_seeded_and_shares_a_label_map(capsys):
    path, drawn = box_list(), []
    for flags in (
        ["--split=0.2"],
        ["--split=0.8,0.2"],
        ["--split=80/20"],
        ["--split=20%", "--seed=1"],
    ):
        assert convert("csv", path, "--overwrite", *flags) == 0
        train, val = (values(f"a_{name}.record", "class/label") for name in ("train", "val"))
        assert (len(val), sorted(train + val)) == (2, list(range(1, 11)))
        drawn.append(val)
    assert drawn[0] == drawn[1] == drawn[2] != drawn[3]
    assert [each["groundtruth_classes"][0] for each in examples("a_val.config")] == val
    assert "2 class(es) without a box in the training set" in capsys.readouterr().err


def test_split_with_shards_writes_all_or_nothing():
    put("a_val.config", "mine")
    assert convert("csv", box_list(), "--split=0.7,0.2,0.1", "--num_shards=3") == 1
    assert [name for name in os.listdir() if name.startswith(("a_", "."))] == ["a_val.config"]
    assert convert("csv", "boxes.csv", "--split=.7,.2,.1", "--num_shards=3", "--overwrite") == 0
    assert [len(examples(f"a_{name}.config")) for name in ("train", "val", "test")] == [7, 2, 1]


@pytest.mark.parametrize("text", ["0.8", "0", "", "train", "0,2", "0.5,0.4", "nan", "1,0"])
def test_unclear_shares_are_refused(text, capsys):
    assert convert("csv", "boxes.csv", f"--split={text}") == 2
    assert "--split=0.8,0.2" in capsys.readouterr().err
