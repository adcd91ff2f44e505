import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from bakeline.builders import config_util, dataset_builder
from bakeline.data import cityscapes
from bakeline.errors import DataError
from bakeline.scripts.main import main
from bakeline.tools.importers import label_images, label_pairs
from tests.builders.segmentation.scenes import png, scene, shallow_gray_png
from tests.support import ROOT

IMAGE, LABELS = scene()


def put(path, data=b""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def convert(*flags):
    return main(["convert", "--format=segmentation", "--output=out.tfrecord", *flags])


def converted(*flags):
    assert convert(*flags) == 0
    reader = config_util.read_input_reader("out.config")
    examples = list(dataset_builder.build(reader).as_numpy_iterator())
    assert reader.tf_record_input_reader[0].num_examples == len(examples)
    return {example["image_name"].decode(): example for example in examples}


def test_folders_are_paired_by_name_across_a_gap(capsys):
    for n in range(3):
        put(f"images/{n}.png", png(scene(5 + n, 4, n)[0]))
    Image.open("images/2.png").save("images/2.bmp")
    Path("images/2.png").unlink()
    for n in (0, 2):
        put(f"labels/{n}.png", png(scene(5 + n, 4, n)[1], palette=True))
    assert convert("--images=images", "--labels=labels") == 1
    assert "images/1.png" in capsys.readouterr().err
    examples = converted("--images=images", "--labels=labels", "--skip_unpaired")
    assert list(examples) == ["0", "2"]
    for name, example in examples.items():
        np.testing.assert_array_equal(example["image"], scene(5 + int(name), 4, int(name))[0])
        np.testing.assert_array_equal(example["labels_class"], example["image"][..., :1])


def test_a_split_divides_the_pairs_and_keeps_copies_together(capsys):
    for n in range(10):
        image = np.random.default_rng(n // 2).integers(0, 200, (16, 16, 3), np.uint8)
        put(f"images/{n}.png", png(image))
        put(f"labels/{n}.png", png(image[..., 0]))
    assert convert("--images=images", "--labels=labels", "--split=0.2") == 0
    numbers = {}
    for name, count in (("train", 8), ("val", 2)):
        reader = config_util.read_input_reader(f"out_{name}.config")
        examples = list(dataset_builder.build(reader).as_numpy_iterator())
        assert reader.tf_record_input_reader[0].num_examples == len(examples) == count
        for example in examples:
            np.testing.assert_array_equal(example["labels_class"], example["image"][..., :1])
        numbers[name] = [int(example["image_name"]) for example in examples]
    assert sorted(numbers["train"] + numbers["val"]) == list(range(10))
    assert len({n // 2 for n in numbers["val"]}) == 1
    assert convert("--images=images", "--labels=labels", "--split=val") == 1
    assert "--split=0.2" in capsys.readouterr().err


def test_cityscapes_label_ids_become_train_ids(capsys):
    for split in ("train", "val"):
        put(f"city/leftImg8bit/{split}/ulm/ulm_0_19_leftImg8bit.png", png(IMAGE[:1, :5]))
        stem = f"city/gtFine/{split}/ulm/ulm_0_19_gtFine"
        put(f"{stem}_labelIds.png", png(np.uint8([[7, 33, 26, 0, 29]])))
        for other in ("color.png", "instanceIds.png", "polygons.json"):
            put(f"{stem}_{other}")
    assert convert("--images=city") == 1
    assert "train, val" in capsys.readouterr().err
    (example,) = converted("--images=city", "--split=val", "--compression=GZIP").values()
    assert example["labels_class"].ravel().tolist() == [0, 18, 13, 255, 255]
    assert "height: 1 width: 5" in Path("out.config").read_text()


def test_unlabelled_images_get_the_label_value():
    put("a.png", png(IMAGE))
    assert (converted("--images=a.png", "--label_value=19")["a"]["labels_class"] == 19).all()


@pytest.mark.parametrize(
    "pairs",
    [
        [("i/a/0.jpg", "l/a/0.png"), ("i/b/0.jpg", "l/b/0.png")],
        [("i/img_10.jpg", "l/mask_10.png"), ("i/img_9.jpg", "l/mask_09.png")],
    ],
)
def test_names_may_repeat_across_folders_or_differ_in_a_prefix(pairs):
    for image, labels in pairs:
        put(image)
        put(labels)
    assert [(pair.image, pair.labels) for pair in label_pairs.find(["i"], ["l"])] == pairs


@pytest.mark.parametrize(
    ("image", "labels", "message"),
    [
        (png(IMAGE), png(IMAGE), "holds colours"),
        (png(IMAGE), png(LABELS[1:]), "is 5 x 8"),
        (png(IMAGE), png(LABELS.astype(np.uint16) + 255), "from 0 to 255"),
        (png(IMAGE)[:-40], png(LABELS), "cannot be read"),
        (png(LABELS.astype(np.uint16)), png(LABELS), "over 8 bits"),
    ],
    ids=range(5),
)
def test_files_that_would_be_misread_are_refused(image, labels, message):
    put("i.png", image)
    put("l.png", labels)
    with pytest.raises(DataError, match=message):
        label_images.read(label_pairs.Pair("i", "i.png", "l.png"))


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_shallow_labels_keep_their_numbers(bits):
    put("i.png", png(IMAGE))
    put("l.png", shallow_gray_png(LABELS % 2**bits, bits))
    put("out.png", label_images.read(label_pairs.Pair("i", "i.png", "l.png"))["labels"])
    np.testing.assert_array_equal(Image.open("out.png"), LABELS % 2**bits)


def test_the_cityscapes_tables():
    assert [7, 8, 11, 12, 13, 17, *range(19, 29), 31, 32, 33] == cityscapes.CITYSCAPES_LABEL_IDS
    colors = cityscapes.to_colors([8, 18, 19, 255]).tolist()
    assert colors == [[107, 142, 35], [119, 11, 32], [255, 255, 0], [0, 0, 0]]
    assert cityscapes.to_label_ids([0, 18, 255]).tolist() == [7, 33, 0]
    with pytest.raises(DataError):
        cityscapes.to_train_ids([-1])


def test_the_example_runs(capsys):
    runpy.run_path(str(ROOT / "examples/segmentation.py"), run_name="__main__")
    assert "2 batches of (5, 48, 48, 3): 8 streets and 2 of noise" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("row", "flags", "ignored", "warning"),
    [
        ([0, 255], [], 254, "255 is a class"),
        ([0, 255], [], 254, "--threshold=128"),
        ([0, 128, 255], [], 254, "255 is a class"),
        ([0, 255], ["--ignore_label=255"], 255, "leaves one class"),
        ([255], [], 255, "only the ignore label"),
        ([0, 1, 255], [], 255, None),
    ],
)
def test_white_is_not_ignored_in_silence(capsys, row, flags, ignored, warning):
    put("i.png", png(IMAGE[:1, : len(row)]))
    put("l.png", png(np.uint8([row])))
    assert convert("--images=i.png", "--labels=l.png", *flags) == 0
    assert config_util.read_input_reader("out.config").ignore_label == [ignored]
    log = capsys.readouterr().err
    assert warning in log if warning else "Warning" not in log


@pytest.mark.parametrize(
    ("row", "cure"), [([0, 0, 40, 200, 255], "--threshold=128"), ([3, 255], "--ignore_label=255")]
)
def test_a_foreground_that_would_be_ignored_is_refused(capsys, row, cure):
    put("i.png", png(IMAGE[:1, : len(row)]))
    put("l.png", png(np.uint8([row])))
    assert convert("--images=i.png", "--labels=l.png") == 1
    assert cure in capsys.readouterr().err
    example = converted("--images=i.png", "--labels=l.png", "--threshold=128")["i"]
    assert example["labels_class"].ravel().tolist() == [value > 127 for value in row]


@pytest.mark.parametrize(
    ("orientation", "turns", "flags"), [(6, -1, []), (3, 2, ["--exif=upright"])]
)
def test_an_image_is_turned_to_fit_its_labels(capsys, orientation, turns, flags):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(IMAGE).save("i.png", exif=exif)
    put("l.png", png(np.rot90(LABELS, turns)))
    if flags:
        assert convert("--images=i.png", "--labels=l.png") == 1
        assert "--exif=upright" in capsys.readouterr().err
    example = converted("--images=i.png", "--labels=l.png", *flags)["i"]
    np.testing.assert_array_equal(example["image"], np.rot90(IMAGE, turns))
    np.testing.assert_array_equal(example["labels_class"], example["image"][..., :1])


def test_further_pages_are_refused(capsys):
    page = Image.fromarray(IMAGE)
    page.save("i.tif", save_all=True, append_images=[page])
    assert convert("--images=i.tif") == 1
    assert "i.tif: 1 more page(s) would be lost" in capsys.readouterr().err
