"""`convert --format=yolo`, `labelme`, `cvat` and `folders`, `--split` and `--keep_ids`."""

import base64
import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, features

from bakeline.builders import dataset_builder, label_map_util
from bakeline.scripts.main import main
from tests.scripts.test_convert_detection import corners, stored
from tests.scripts.test_convert_folders import put
from tests.support import reader

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

YAML = "train: images/train\nval: images/val\nnames: [cat, dog]\n"
ROW = "1 0.5 0.5 0.5 0.2"
BOX = [0.25, 0.4, 0.75, 0.6]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(*paths, first_shade=0):
    for shade, path in enumerate(paths, first_shade):
        put(path)
        Image.new("L", (20, 10), shade).save(path, "PNG")


def convert(kind, location, *flags):
    source = f"--{'images' if kind == 'folders' else 'annotations'}={location}"
    return main(["convert", f"--format={kind}", source, "--output=a.record", *flags])


def examples(config="a.config"):
    text = Path(config).read_text()
    assert "engine: BATCH" in text
    return list(dataset_builder.build(reader(text=text)).as_numpy_iterator())


def class_ids():
    return label_map_util.get_label_map_dict("a_label_map.pbtxt")


def values(path, key="filename"):
    return [record[key][0] for record in stored(path)]


def masks(path="a.record"):
    return [np.asarray(Image.open(io.BytesIO(png))) for png in stored(path)[0]["mask"]]


def block(top, bottom, left, right):
    mask = np.zeros((10, 20), np.uint8)
    mask[top:bottom, left:right] = 1
    return mask


def yolo(rows=ROW, config=YAML):
    pictures("d/images/train/1.png", "d/images/train/2.png", "d/images/val/3.png")
    put("d/labels/train/1.txt", rows)
    put("d/labels/val/3.txt", rows)
    put("d/data.yaml", config)
    return "d/data.yaml"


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


def as_base64(pixels):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def shape(kind, points, label="cat", **more):
    return {"label": label, "shape_type": kind, "points": points, "group_id": None, **more}


def labelme(*shapes, path="d/1.json", **more):
    document = {"shapes": shapes, "imagePath": "1.png", "imageWidth": 20, "imageHeight": 10}
    put(path, json.dumps(document | more))
    return "d"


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


def cvat(body):
    pictures("d/images/1.png")
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    image = f'<image id="0" name="1.png" width="20" height="10">{body}</image>'
    meta = f"<meta><job><labels>{labels}</labels></job></meta>"
    put("d/annotations.xml", f"<annotations>{meta}\n{image}</annotations>")
    return "d/annotations.xml"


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


def box_list():
    pictures(*(f"{n}.png" for n in range(10)))
    rows = [f"{n}.png,class{n},1,1,5,5" for n in range(10)]
    put("boxes.csv", "\n".join(["filename,class,xmin,ymin,xmax,ymax", *rows]))
    return "boxes.csv"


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


def coco(category):
    pictures("d/1.png")
    document = {
        "images": [{"id": 0, "file_name": "1.png"}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["dog", "cat", "dog"])],
        "annotations": [{"image_id": 0, "category_id": category, "bbox": [1, 1, 4, 4]}],
    }
    put("d/coco.json", json.dumps(document))
    return "d/coco.json"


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


def voc():
    put("d/1.xml", '<?xml version="1.0"?>\n<annotation><filename>1.png</filename></annotation>')
    return "d/1.xml"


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
