"""`convert --format=folders`."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from tests.scripts.datasets import YAML, convert, cvat, examples, pictures, values, yolo
from tests.scripts.test_convert_folders import put

pytestmark = pytest.mark.usefixtures("in_a_folder")


def test_folders_through_the_starter_config(capsys):
    pictures("d/tulip/1.png", "d/rose/deep/2.PNG", "d/cafe\u0301/3", "d/.cache/4.png")
    put("d/rose/Thumbs.db")
    put("d/rose/notes.txt")
    put("d/rose/5.dcm")
    os.symlink("..", "d/rose/deep/loop")
    assert convert("folders", "d") == 1
    assert "1 file(s) that are not named like images" in capsys.readouterr().err
    assert convert("folders", "d", "--skip_bad") == 0
    assert [(e["label"], e["image"][0, 0, 0]) for e in examples()] == [(0, 2), (1, 1), (2, 0)]
    assert Path("a_classes.txt").read_text("utf-8") == "café\nrose\ntulip\n"


def test_folders_are_turned_upright():
    pictures("d/a/1.jpg", "d/b/1.jpg")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("L", (20, 10)).save("d/a/1.jpg", exif=exif)
    assert convert("folders", "d") == 0
    assert [each["image"].shape for each in examples()] == [(20, 10, 3), (10, 20, 3)]


def test_folders_keep_a_tiffs_turn_and_its_16_bits():
    pictures("d/b/1.png")
    put("d/a/1.tif")
    ramp = np.arange(6, dtype=np.uint16).reshape(2, 3) * 700
    Image.fromarray(ramp).save("d/a/1.tif", tiffinfo={ExifTags.Base.Orientation: 6})
    assert convert("folders", "d", "--strict") == 0
    np.testing.assert_array_equal(examples()[0]["image"][..., 0], np.rot90(ramp, -1))


@pytest.mark.parametrize(
    "layout",
    [
        "{set}ing_set/{name}",
        "seg_{set}/seg_{set}/{name}",
        "archive/birds/{set}/{name}",
        "{name}/{set}",
        "{set}/{name}/images",
    ],
)
def test_folders_of_sets_as_people_nest_them(layout):
    cells = [(each, name) for each in ("train", "test") for name in ("gull", "tern")]
    pictures(*(f"d/{layout.format(set=each, name=name)}/1.png" for each, name in cells))
    assert convert("folders", "d", "--strict") == 0
    assert Path("a_classes.txt").read_text() == "gull\ntern\n"
    assert [(e["label"], e["image"][0, 0, 0]) for e in examples("a_test.config")] == [
        (0, 2),
        (1, 3),
    ]


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        ("gull tern birds/gull birds/tern", "second copy"),
        ("north/gull north/tern south/gull south/tern", "either level may be the classes"),
        ("train/gull train/tern val/gulls val/tern", 'Did you mean "gull"'),
    ],
)
def test_folders_whose_classes_are_in_doubt(folders, message, capsys):
    pictures(*(f"d/{folder}/1.png" for folder in folders.split()))
    assert convert("folders", "d") == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("names", "path"), [("a\nb", "a.record"), ("x\ny", "a_b.record")])
def test_a_class_list_says_which_level_is_the_classes(names, path):
    pictures("d/a/x/1.png", "d/a/y/1.png", "d/b/x/1.png", "d/b/y/1.png")
    put("classes.txt", names)
    assert convert("folders", "d", "--classes=classes.txt") == 0
    assert values(path, "label") == ([0, 0, 1, 1] if path == "a.record" else [0, 1])


def test_folders_of_sets_share_their_labels(capsys):
    pictures("d/train/a/1.png", "d/train/b/1.png", "d/valid/b/1.png")
    assert convert("folders", "d") == 0
    assert values("a_val.record", "label") == [1]
    put("classes.txt", "b\r\nunused\r\n")
    assert convert("folders", "d", "--classes=classes.txt", "--overwrite") == 1
    assert "d/train/a" in capsys.readouterr().err
    put("classes.txt", "b\r\nunused\r\na\r\n")
    assert convert("folders", "d", "--classes=classes.txt", "--overwrite") == 0
    assert values("a_train.record", "label") == [2, 0]


def test_a_class_spelt_in_two_ways_is_reported(capsys):
    pictures("f/train/cat/1.png", "f/val/Cat/1.png")
    assert convert("folders", "f", "--strict") == 1
    assert convert("yolo", yolo(config=YAML.replace("dog", "Cat")), "--strict") == 1
    assert convert("cvat", cvat('<polygon label="Cat" points="1,1;9,1;9,9"/>'), "--strict") == 1
    assert capsys.readouterr().err.count("1 class name(s) like another") == 3


def test_folders_with_a_damaged_or_a_loose_image(capsys):
    pictures("d/a/1.png", "d/b/1.png", "d/loose.png")
    put("d/a/bad.jpg", "text")
    assert convert("folders", "d") == 1
    said = capsys.readouterr().err
    assert "bad.jpg" in said and "loose.png" in said
    assert convert("folders", "d", "--skip_bad") == 0
    assert values("a.record", "file_name") == [b"a/1.png", b"b/1.png"]
