"""`convert --format=yolo`."""

import os

import numpy as np
import pytest
from PIL import ExifTags, Image, features

from tests.scripts.datasets import BOX, ROW, YAML, block, class_ids, convert, examples, values, yolo
from tests.scripts.test_convert_detection import corners, stored
from tests.scripts.test_convert_folders import put

pytestmark = [
    pytest.mark.usefixtures("in_a_folder"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools"),
]


def test_yolo_gives_a_file_for_each_set_and_one_label_map():
    assert convert("yolo", yolo(f"{ROW}\n0 0.1 0.1 0.3 0.1 0.3 0.4 0.1 0.4\n")) == 0
    (full, background), [val] = examples("a_train.config"), examples("a_val.config")
    for each in (full, val):
        expected = [[0.4, 0.25, 0.6, 0.75], [0.1, 0.1, 0.4, 0.3]]
        np.testing.assert_allclose(each["groundtruth_boxes"], expected, rtol=1e-6)
        assert each["groundtruth_classes"].tolist() == [2, 1]
        assert each["groundtruth_instance_mask_weights"].tolist() == [0, 1]
        np.testing.assert_array_equal(each["groundtruth_instance_masks"][1], block(1, 4, 2, 6))
    assert background["groundtruth_boxes"].size == 0
    assert class_ids() == {"cat": 1, "dog": 2}


@pytest.mark.parametrize(
    "config",
    [
        "train: ../images/train\nvalid: ../images/val\ntest: ../images/test\nnc: 2",
        "path: ../datasets/d\ntrain: images/train\nval: [images/val]\ntest:",
        "path: images\ntrain: train\nval: val",
        "train: C:\\me\\d\\images\\train\nval: /content/d/images/val/",
        "train: Pets-4/images/train\nval: datasets/Pets-4/images/val",
        "Train: train.txt\nValidation: [val.txt]",
    ],
)
def test_yolo_sets_are_found(config):
    put("d/train.txt", "./images/train/1.png\r\n\r\ndata/images/train/2.png\r\n")
    put("d/val.txt", "images\\val\\3.png")
    assert convert("yolo", yolo(config=f"{config}\nnames: {{1: dog, 0: cat}}")) == 0
    assert values("a_train.record") == [b"1.png", b"2.png"]
    [val] = stored("a_val.record")
    assert val["class/text"] == [b"dog"]
    np.testing.assert_allclose(corners(val), [BOX])


@pytest.mark.parametrize(
    "rows",
    [
        "1.0\t.5\t.5\t.5\t2e-1 \r\n\r\n",
        "1 0,5 0,5 0,5 0,2",
        "1, 0.5, 0.5, 0.5, 0.2",
        "# a\n1,.5,.5,.5,.2",
    ],
)
def test_yolo_rows_as_people_save_them(rows):
    assert convert("yolo", yolo(rows), "--strict") == 0
    np.testing.assert_allclose(corners(stored("a_val.record")[0]), [BOX])


def test_yolo_names_stay_text_and_rounding_is_no_clipping():
    config = YAML.replace("cat, dog", "no, 010, 1.50, null")
    assert convert("yolo", yolo("1 0.833334 0.5 0.333333 1", config), "--strict") == 0
    assert class_ids() == {"no": 1, "010": 2, "1.50": 3, "null": 4}


@pytest.mark.parametrize(("each", "points"), [(3, "0.3 0.5 2 0 0 0"), (2, "0.3 0.5 0 0")])
def test_yolo_keypoints(each, points):
    config = f"{YAML}kpt_shape: [2, {each}]\nkpt_names: {{1: [nose, tail]}}"
    assert convert("yolo", yolo(f"{ROW} {points}", config)) == 0
    [example] = examples("a_val.config")
    np.testing.assert_allclose(example["groundtruth_keypoints"], [[[0.5, 0.3], [np.nan] * 2]])
    assert stored("a_val.record")[0]["keypoint/text"] == [b"nose", b"tail"]


def test_yolo_labels_are_of_the_upright_image():
    path, exif = yolo("0 0.25 0.1 0.5 0.2"), Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(block(8, 10, 10, 20)).save("d/images/val/3.png", exif=exif)
    assert convert("yolo", path) == 0
    np.testing.assert_array_equal(examples("a_val.config")[0]["image"][..., 0], block(0, 2, 0, 10))
    np.testing.assert_allclose(corners(stored("a_val.record")[0]), [[0, 0, 0.5, 0.2]])


def test_yolo_reports_what_it_does_not_keep(capsys):
    config = YAML.replace("images/val", "images/train")
    assert convert("yolo", yolo("0 0.5 0.1 0.9 0.5 0.5 0.9 0.1 0.5", config)) == 0
    said = capsys.readouterr().err
    assert all(text in said for text in ("1 rotated box", "2 image(s) left out"))
    assert values("a.record") == [b"1.png", b"2.png"]


@pytest.mark.parametrize(
    ("rows", "config", "flags"),
    [
        (f"{ROW} 0.83 1", YAML, []),
        (f"{ROW} 0.83 12", YAML, []),
        (f"{ROW} 7", YAML, []),
        ("1 .25 .4 .75 .4 .75 .6 .25 .6 0.83 2", YAML, []),
        ("1 .25 .4 .75 .4 .75 .6 .25 .6 0.83", YAML, ["--extra_columns=1"]),
        ("1 .25 .4 .75 .4 .5 .6", YAML, []),
        (f"{ROW} .5 .5 .97 0.83 3", f"{YAML}kpt_shape: [1, 3]", []),
    ],
)
def test_yolo_predictions_and_tracks_give_their_boxes(rows, config, flags):
    assert convert("yolo", yolo(rows, config), *flags) == 0
    np.testing.assert_allclose(corners(stored("a_val.record")[0]), [BOX])


def test_yolo_triangles_may_end_at_the_bottom_edge():
    assert convert("yolo", yolo("0 0.2 0.2 0.8 0.2 0.5 1")) == 0
    np.testing.assert_allclose(corners(stored("a_val.record")[0]), [[0.2, 0.2, 0.8, 1]])


@pytest.mark.skipif(not features.check("avif"), reason="needs a Pillow that reads AVIF")
def test_yolo_avif():
    path = yolo()
    os.remove("d/images/val/3.png")
    Image.new("L", (20, 10), 99).save("d/images/val/3.avif")
    assert convert("yolo", path, "--strict") == 0
    np.testing.assert_allclose(
        examples("a_val.config")[0]["image"], np.full((10, 20, 3), 99), atol=2
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("labels/val", "labels/valid", "val, of val: nothing in"),
        ("labels/train/1.txt", "labels/train/I.txt", "I.txt"),
        ("images/train/2.png", "images/train/more/2.png", "train/more, of train"),
        ("images/train/2.png", "images/train/2.heic", "Pillow reads no HEIC"),
        ("images/train/2.png", "images/testing/2.png", "test is images/test"),
    ],
)
def test_yolo_files_that_went_missing(old, new, message, capsys):
    path = yolo(config=f"{YAML}test: images/test")
    os.renames(f"d/{old}", f"d/{new}")
    if new.endswith("heic"):
        put(f"d/{new}", "ftypheic")
    assert convert("yolo", path) == 1
    assert message in capsys.readouterr().err
    assert convert("yolo", path, "--skip_bad") == 0


@pytest.mark.parametrize(
    ("rows", "config", "message"),
    [
        ("2 .5 .5 .1 .1", YAML, "1.txt, line 1: 2"),
        ("0 10 5 4 4", YAML, "in pixels"),
        ("0 .5 .5 .1", YAML, "line 1 has 3 number(s)"),
        (f"{ROW} .1 .1 2", YAML, "need kpt_shape"),
        (f"{ROW} .4 .5 2 .6 .5 1", YAML, "Add kpt_shape"),
        (f"{ROW} .4 .5 .6 .5", YAML, "Add kpt_shape"),
        (f"{ROW} 8 5 2", f"{YAML}kpt_shape: [1, 3]", "in pixels"),
        (f"{ROW} .4 .5 2", f"{YAML}kpt_shape: [1, 2]", "2 for kpt_shape"),
        (f"{ROW} .8 2\n0 .1 .1 .3 .1 .3 .4", YAML, "line 1 ends with a confidence and a track id"),
        ("cat .5 .5 .1 .1", YAML, "the class is 'cat'"),
        (ROW, YAML + "nc: 3", "2 names for 3 classes"),
        (ROW, YAML + "nc: 1e12", "nc must be a whole number"),
        (ROW, YAML + "val: images/train", "line 4: val is given twice"),
        (ROW, YAML + "\ttest: a", "line 4: bad YAML"),
        (ROW, YAML.replace("[cat, dog]", "cat, dog"), "line 3: write a list"),
        (ROW, YAML.replace("images/val", "val"), "val is val"),
        (ROW, YAML + "#" * 2**20, "over the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_yolo_errors(rows, config, message, capsys):
    assert convert("yolo", yolo(rows, config)) == 1
    assert message in capsys.readouterr().err
    assert os.listdir() == ["d"]
