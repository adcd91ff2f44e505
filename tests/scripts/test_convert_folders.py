"""One frame name in several folders: each annotation gets the pixels of its own."""

import json
from pathlib import Path

import pytest
from PIL import Image

from bakeline.errors import ConfigError
from bakeline.scripts.main import main
from bakeline.tools.importers import input_files, label_pairs
from tests.scripts.test_convert_detection import stored

BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>"

pytestmark = pytest.mark.usefixtures("in_a_folder")


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def pictures(paths):
    for shade, path in enumerate(paths.split()):
        put(path)
        Image.new("L", (4, 4), shade).save(path)


def annotate(path, name, folder=""):
    image = {"id": 1, "file_name": name, "folder": folder}
    texts = {
        ".csv": f"filename,folder,class,xmin,ymin,xmax,ymax\n{name},{folder},c,1,1,2,2",
        ".json": json.dumps({"images": [image], "annotations": []}),
        ".xml": f"<annotation><folder>{folder}</folder><filename>{name}</filename>"
        f"<object><name>c</name>{BOX}</object></annotation>",
    }
    put(path, texts[Path(path).suffix])


def convert(annotations, images="", *flags):
    kind = {".csv": "csv", ".json": "coco"}.get(Path(annotations).suffix, "voc")
    flags = [*flags, *(f"--images={folder}" for folder in images.split()), "--output=out.record"]
    return main(["convert", f"--format={kind}", f"--annotations={annotations}", *flags])


def used():
    files = {path.read_bytes(): path.as_posix() for path in Path().rglob("*.[pP]*[gG]")}
    return [files[record["encoded"][0]] for record in stored()]


@pytest.mark.parametrize("ending", ["csv", "json", "xml"])
@pytest.mark.parametrize(
    ("files", "where", "name", "hint", "images"),
    [
        ("a/1.png b/1.png", ".", "b/1.png", "", "a b"),
        ("a/1.png b/1.png", ".", "C:\\old\\B\\1.png", "", "a b"),
        ("1.png b/1.PNG", ".", "/old/b/1.png", "", ""),
        ("a/img/1.png b/img/1.png", ".", "b/img/1.png", "", "*/img"),
        ("a/1.png b/1.png", ".", "1.png", "b", "a b"),
        ("a/1.png b/1.png", "b", "1.png", "a", "a b"),
        ("i/1.png i/a/1.png i/b/1.png", "notes/b", "1.png", "", "i"),
        ("a/img/1.png b/img/1.png", "b/notes", "1.png", "", "*/img"),
        ("images/a/1.png images/b/1.png", "notes/b", "1.png", "", ""),
        ("annotations/1.png 1.png", "annotations", "1.png", "", "."),
        ("i/1.png", ".", "D:/elsewhere/1.png", "Desktop", "i"),
    ],
)
def test_the_last_file_is_the_one_meant(ending, files, where, name, hint, images):
    pictures(files)
    annotate(f"{where}/1.{ending}", name, hint)
    assert convert(f"{where}/1.{ending}", images, "--strict") == 0
    assert used() == files.split()[-1:]


@pytest.mark.parametrize("ending", ["csv", "json", "xml"])
@pytest.mark.parametrize(
    ("files", "where", "name", "images", "message"),
    [
        ("1.png b/2.png", ".", "b/1.png", "", "b/1.png is not in b"),
        ("a/1.png b/1.png", ".", "1.png", "a b", "may be a/1.png or b/1.png"),
        ("a/1.png b/1.png", ".", "b/1.png", "a", "wrong folder"),
        ("i/1.png i/b/2.png", "notes/b", "1.png", "i", "wrong folder"),
        ("i/a/1.png i/b/1.png", "notes/b", "1.png", "i/a", "wrong folder"),
    ],
)
def test_doubt_is_refused(capsys, ending, files, where, name, images, message):
    pictures(files)
    annotate(f"{where}/1.{ending}", name)
    assert convert(f"{where}/1.{ending}", images) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("ending", ["csv", "json"])
def test_two_usual_places_with_different_files_are_refused(capsys, ending):
    pictures("1.png images/1.png")
    annotate(f"1.{ending}", "1.png")
    assert convert(f"1.{ending}") == 1
    assert "fit several files" in capsys.readouterr().err
    assert convert(f"1.{ending}", "images") == 0
    assert used() == ["images/1.png"]


def test_a_folder_that_other_rows_name_is_not_borrowed_in_silence(capsys):
    pictures("a/1.png a/2.png")
    put("list.csv", "b/1.png,c,1,1,2,2\na/2.png,c,1,1,2,2")
    assert convert("list.csv", "a") == 1
    assert "a/1.png was found for b/1.png" in capsys.readouterr().err
    assert convert("list.csv", "a", "--skip_bad") == 0
    assert used() == ["a/2.png"]
    assert convert("list.csv", "a", "--ignore_stated_paths", "--overwrite") == 0
    assert used() == ["a/1.png", "a/2.png"]


def test_a_file_that_is_named_after_one_image_and_states_another(capsys):
    pictures("1.png 2.png")
    annotate("1.xml", "2.png")
    assert convert("1.xml") == 1
    assert "1.png and 2.png" in capsys.readouterr().err
    assert convert("1.xml", "", "--ignore_stated_paths") == 0
    assert used() == ["1.png"]


def test_voc_folders_of_sets_stay_apart():
    pictures("d/train/1.png d/valid/2.png")
    annotate("d/train/1.xml", "1.png")
    annotate("d/valid/2.xml", "2.png")
    assert convert("d") == 0
    assert [each["filename"] for each in stored("out_val.record")] == [[b"2.png"]]


def test_mirrored_voc_trees_keep_their_ids_and_image_sets_apart():
    pictures("JPEGImages/a/1.png JPEGImages/b/1.png")
    for folder in "ab":
        annotate(f"Annotations/{folder}/1.xml", "1.png")
    assert convert(".", "", "--strict") == 0
    assert used() == ["JPEGImages/a/1.png", "JPEGImages/b/1.png"]
    assert [record["source_id"] for record in stored()] == [[b"a/1.png"], [b"b/1.png"]]
    put("set.txt", "b/1 -1")
    assert convert(".", "", "--image_set=set.txt", "--overwrite") == 0
    assert used() == ["JPEGImages/b/1.png"]


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        ("i/a/1 i/b/2", "l/b/1 l/b/2", "i/b/2:l/b/2"),
        ("i/1 i/b/1", "l/b/1", "i/b/1:l/b/1"),
        ("i/a/1 i/b/1", "l/a/1 l/c/1", "i/a/1:l/a/1"),
        ("i/a/1 i/b/2", "l/1 l/2", "i/a/1:l/1 i/b/2:l/2"),
        ("i/a/x/1 i/b/x/1", "l/a/y/1 l/b/y/1", "i/a/x/1:l/a/y/1 i/b/x/1:l/b/y/1"),
    ],
)
def test_label_maps_stay_with_their_folder(images, labels, expected):
    for path in f"{images} {labels}".split():
        put(f"{path}.png")
    pairs = label_pairs.find(["i"], ["l"], skip_unpaired=True)
    assert " ".join(f"{p.image}:{p.labels}" for p in pairs).replace(".png", "") == expected


def test_arrays_and_mattes_stay_with_their_folder():
    flags = ("--images", "--alphas")
    images, alphas = ["c1/img/5.png", "c2/img/6.png"], ["c2/alpha/6.png", "c1/alpha/5.png"]
    assert input_files.pair(images, alphas, listed=False, flags=flags) == alphas[::-1]
    with pytest.raises(ConfigError, match="same order"):
        input_files.pair(images, alphas, listed=True, flags=flags)
    pictures("i/a/1.png m/a/1.png m/b/1.png")
    assert input_files.pair(["i/a/1.png"], ["m/a/1.png"], listed=False, flags=flags)
    with pytest.raises(ConfigError, match=r"m/a/1\.png is a closer match"):
        input_files.pair(["i/a/1.png"], ["m/b/1.png"], listed=False, flags=flags)
