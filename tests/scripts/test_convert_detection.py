"""`convert --format=coco`, `voc` and `csv`, read back through their starter configs."""

import hashlib
import io
import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import ExifTags, Image, ImageOps

from bakeline.builders import dataset_builder, label_map_util
from bakeline.scripts import main
from tests.support import reader


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (10, 5)).save("a.jpg")
    Image.new("L", (4, 8)).save("b.jpg", "PNG")
    return tmp_path


@pytest.fixture
def convert(folder):
    def run(kind, content, *flags):
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / "list").write_text(text, encoding="utf-8")
        paths = ["--annotations=list", "--output=out.record"]
        return main.main(["convert", f"--format={kind}", *paths, *flags])

    return run


def stored(path="out.record"):
    """Each record's lists, by key less `image/` and `object/`."""
    return [
        {
            key.removeprefix("image/").removeprefix("object/"): list(
                getattr(value, value.WhichOneof("kind")).value
            )
            for key, value in tf.train.Example.FromString(record).features.feature.items()
        }
        for record in tf.data.TFRecordDataset(path).as_numpy_iterator()
    ]


def corners(record):
    return np.transpose([record[f"bbox/{key}"] for key in ("xmin", "ymin", "xmax", "ymax")])


def one_object(size, **annotation):
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 1, "category_id": 1, **annotation}],
    }


def test_coco_through_its_starter_config(convert, folder, capsys):
    square = {"segmentation": [[2, 1, 6, 1, 6, 4, 2, 4]], "keypoints": [5, 1, 2, 0, 0, 0]}
    crowd = {"segmentation": {"size": [5, 10], "counts": [0, 5, 45]}, "iscrowd": 1}
    document = {
        "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
        "categories": [
            {"id": 2, "name": 'the "cat"', "keypoints": ["nose", "tail"]},
            {"id": 5, "name": "café"},
        ],
        "annotations": [
            {"image_id": 7, "category_id": 2, "bbox": [2, 1, 4, 3], "area": 11, **square},
            {"image_id": 7, "category_id": 5, "bbox": [0, 0, 1, 5], **crowd},
            {"image_id": 7, "category_id": 5, "bbox": [5, 0, 5, 5], "segmentation": []},
        ],
    }
    assert convert("coco", document, "--num_shards=2") == 0
    assert "1 box(es) without a segmentation" in capsys.readouterr().err
    config = reader(text=(folder / "out.config").read_text() + "strict: true")
    full, empty = dataset_builder.build(config).as_numpy_iterator()

    masks = np.zeros((3, 5, 10))
    masks[0, 1:4, 2:6] = masks[1, :, 0] = 1
    points = np.full((3, 2, 2), np.nan)
    points[0, 0] = 0.2, 0.5
    expected = {
        "boxes": [[0.2, 0.2, 0.8, 0.6], [0, 0, 1, 0.1], [0, 0.5, 1, 1]],
        "classes": [2, 5, 5],
        "area": [11, 5, 25],
        "is_crowd": [0, 1, 0],
        "instance_masks": masks,
        "instance_mask_weights": [1, 1, 0],
        "keypoints": points,
    }
    for key, value in expected.items():
        np.testing.assert_allclose(full[f"groundtruth_{key}"], value, rtol=1e-6, err_msg=key)
    assert (full["source_id"], empty["source_id"]) == (b"7", b"8")
    assert empty["groundtruth_instance_masks"].shape == (0, 8, 4)
    assert label_map_util.create_categories_from_labelmap("out_label_map.pbtxt") == [
        {"id": 2, "name": 'the "cat"', "keypoints": {"nose": 0, "tail": 1}},
        {"id": 5, "name": "café"},
    ]


def test_voc_keeps_the_bytes_and_the_flags(convert, folder):
    text = (
        "<annotation><filename>b.jpg</filename><object><name>dog</name><pose>Left</pose>"
        "<difficult>1</difficult><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>8</ymax>"
        "</bndbox></object></annotation>"
    )
    assert convert("voc", text) == 0
    [record], image = stored(), (folder / "b.jpg").read_bytes()
    expected = {
        "encoded": [image],
        "key/sha256": [hashlib.sha256(image).hexdigest().encode()],
        "format": [b"png"],
        "width": [4],
        "height": [8],
        "class/label": [1],
        "view": [b"Left"],
        "difficult": [1],
        "truncated": [0],
    }
    assert {key: record[key] for key in expected} == expected
    assert corners(record).tolist() == [[0.25, 0.25, 0.75, 1]]


def test_a_given_label_map_sets_the_ids(convert, folder, capsys):
    (folder / "map").write_text('item { id: 4 name: "/m/1" display_name: "dog" }')
    assert convert("csv", "a.jpg,Dog,1,1,2,2", "--label_map=map") == 1
    assert 'line 1: "Dog". Did you mean "dog"?' in capsys.readouterr().err
    assert convert("csv", "a.jpg,dog,1,1,2,2", "--label_map=map") == 0
    assert stored()[0]["class/label"] == [4]
    assert not (folder / "out_label_map.pbtxt").exists()


def test_every_change_is_counted(convert, folder, capsys):
    text = "a.jpg,c,5,0,12,5\na.jpg,c,1,1,1,2\na.jpg,c,3,1,2,2\nlost.jpg,c,1,1,2,2\nb.jpg,,,,,"
    assert convert("csv", text) == 1
    assert convert("csv", text.splitlines()[0], "--strict") == 1
    assert not list(folder.glob("out*"))
    capsys.readouterr()
    assert convert("csv", text, "--skip_bad") == 0
    log = capsys.readouterr().err
    for words in ("1 box(es) clipped", "1 box(es) of zero", "1 inverted", "1 image(s) not found"):
        assert words in log
    assert [corners(record).tolist() for record in stored()] == [[[0.5, 0, 1, 1]], []]


def test_a_bad_mask_leaves_no_files(convert, folder, capsys):
    short = {"size": [5, 10], "counts": [1, 2]}
    document = one_object((10, 5), id=3, bbox=[0, 0, 2, 2], segmentation=short)
    assert convert("coco", document) == 1
    assert "annotations[0] (id 3): An RLE mask" in capsys.readouterr().err
    assert sorted(path.name for path in folder.iterdir()) == ["a.jpg", "b.jpg", "list"]
    assert convert("coco", document, "--nomasks") == 0


@pytest.mark.parametrize(
    ("row", "flag", "box"),
    [
        ("a.jpg,20,10,c,0,0,5,5", "--wrong_size=rescale", [0, 0, 0.25, 0.5]),
        ("a.jpg,20,10,c,0,0,5,5", "--wrong_size=ignore", [0, 0, 0.5, 1]),
        ("a.jpg,c,0,0,0.25,0.5", "--normalized", [0, 0, 0.25, 0.5]),
    ],
)
def test_doubtful_units_need_a_flag(convert, row, flag, box):
    assert convert("csv", row) == 1
    assert convert("csv", row, flag) == 0
    assert corners(stored()[0]).tolist() == [box]


def test_masks_are_rescaled_too(convert):
    document = one_object((20, 10), segmentation=[[0, 0, 4, 0, 4, 2, 0, 2]])
    assert convert("coco", document, "--wrong_size=rescale") == 0
    mask = np.asarray(Image.open(io.BytesIO(stored()[0]["mask"][0])))
    assert (mask.shape, np.argwhere(mask).tolist()) == ((5, 10), [[0, 0], [0, 1]])


@pytest.mark.parametrize("shown", ["upright", "stored"])
@pytest.mark.parametrize(
    ("kind", "orientation"), [*(("JPEG", n) for n in range(2, 9)), ("PNG", 6), ("TIFF", 8)]
)
def test_a_record_holds_the_image_as_it_was_labelled(convert, kind, orientation, shown):
    pixels = np.zeros((8, 16), np.uint8)
    pixels[1:3, 2:6] = 255
    image, exif = Image.fromarray(pixels), Image.Exif()
    exif[ExifTags.Base.Orientation] = image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save("a.jpg", kind, exif=exif)
    seen = ImageOps.exif_transpose(image) if shown == "upright" else image
    left, top, right, bottom = seen.getbbox()
    document = one_object(
        seen.size,
        segmentation=[[left, top, right, top, right, bottom, left, bottom]],
        keypoints=[(left + right) / 2, (top + bottom) / 2, 2],
    )
    if orientation <= 4:  # The stated size cannot tell.
        assert convert("coco", document) == 1
    assert convert("coco", document, *[f"--exif={shown}"] * (orientation <= 4)) == 0
    [record], expected = stored(), np.asarray(seen) > 127
    assert (corners(record) * (seen.size * 2)).tolist() == [[left, top, right, bottom]]
    assert record["keypoint/x"] == [(left + right) / 2 / seen.width]
    np.testing.assert_array_equal(Image.open(io.BytesIO(record["mask"][0])), expected)
    with Image.open(io.BytesIO(record["encoded"][0])) as written:
        assert ExifTags.Base.Orientation not in written.getexif()
        np.testing.assert_array_equal(np.asarray(written) > 127, expected)


def test_16_bits_reach_the_example(convert, folder):
    ramp = np.arange(50, dtype=np.uint16).reshape(5, 10) * 80
    Image.fromarray(ramp).save("a.jpg", "PNG")
    assert convert("csv", "a.jpg,c,1,1,2,2") == 0
    [example] = dataset_builder.build(reader(text=(folder / "out.config").read_text()))
    np.testing.assert_array_equal(example["image"][..., 0], ramp)


@pytest.mark.parametrize("other", ["Ice cream", "ice\xa0cream", "ice cream.", "\uff49ce cream"])
def test_classes_that_look_alike_need_a_label_map(convert, folder, capsys, other):
    text = f"a.jpg,ice cream,1,1,2,2\na.jpg,{other},1,1,3,3"
    assert convert("csv", text) == 1
    assert "Spell them alike" in capsys.readouterr().err
    items = f'item {{ id: 1 name: "ice cream" }} item {{ id: 1 name: "{other}" }}'
    (folder / "map").write_text(items, "utf-8")
    assert convert("csv", text, "--label_map=map") == 0
    assert stored()[0]["class/label"] == [1, 1]


def test_annotations_under_another_key_are_refused(convert, capsys):
    document = one_object((10, 5), bbox=[1, 1, 2, 2])
    document["annotation"] = document.pop("annotations")
    assert convert("coco", document) == 1
    assert 'objects under "annotation"' in capsys.readouterr().err


def test_names_are_shown_as_plain_text(convert, capsys):
    text = "a.jpg,<b>\x1b[31m,1,1,2,2\n\x1b]0;x\a.jpg,c,1,1,2,2"
    assert (convert("csv", text), convert("csv", text, "--skip_bad")) == (1, 0)
    log = capsys.readouterr().err
    assert all(line.isprintable() for line in log.split("\n"))
    assert "<b>\\x1b[31m 1" in log and log.count("\\x1b]0;x\\x07.jpg") == 2
