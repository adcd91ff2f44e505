"""COCO, VOC and CSV files as users bring them, up to the checked boxes."""

import contextlib
import json
import os

import numpy as np
import pycocotools.mask
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from bakeline.data.codecs import coco_masks
from bakeline.errors import BakelineError, DataError
from bakeline.tools.importers import box_lists, coco, fitting, voc
from bakeline.tools.importers.annotations import Problems

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

HEADER = "filename,width,height,class,xmin,ymin,xmax,ymax\n"
ROW = "a.jpg,2000,20,café,1.5,2,1234,10\n"
BOXES = [("café", (1.5, 2, 1234, 10))]
OBJECT = (
    "<object><name>café</name>"
    "<bndbox><xmin>1.5</xmin><ymin>2</ymin><xmax>1234</xmax><ymax>10</ymax></bndbox></object>"
)
XML = f"<annotation>\n<filename>a.jpg</filename>\n{OBJECT}\n</annotation>"
ANNOTATION = {"id": 9, "image_id": 1, "category_id": 3, "bbox": [1.5, 2, 1232.5, 8]}


def coco_text(annotation=(), **parts):
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 3, "name": "café"}],
        "annotations": [ANNOTATION | dict(annotation)],
    }
    return json.dumps(document | parts, ensure_ascii=False)


CLEAN = {"csv": HEADER + ROW, "xml": XML, "json": coco_text()}


@pytest.fixture
def folder(tmp_path):
    Image.new("L", (2000, 20)).save(tmp_path / "a.jpg")
    return tmp_path


def load(folder, kind, content, **options):
    path, problems = folder / f"list.{kind}", Problems()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    found = {
        "csv": lambda: box_lists.read([str(path)], [], **options),
        "xml": lambda: voc.read([str(path)], [], problems, **options),
        "json": lambda: coco.read(str(path), [], problems, **options),
    }[kind]()
    images = list(fitting.fit(found.images, problems))
    problems.report()
    return found, images


def boxes(*arguments, **options):
    _, images = load(*arguments, **options)
    return [(each.name, each.box) for image in images for each in image.instances]


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encodings(folder, kind, encoding):
    assert boxes(folder, kind, CLEAN[kind].replace("\n", "\r\n").encode(encoding)) == BOXES


@pytest.mark.parametrize("kind", CLEAN)
@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "cp1252", "gbk"])
def test_an_encoding_that_the_file_does_not_state_is_never_guessed(folder, kind, encoding):
    with pytest.raises(DataError, match=r"list\..* not a text file in UTF-8.*--encoding"):
        load(folder, kind, CLEAN[kind].encode(encoding))
    assert boxes(folder, kind, CLEAN[kind].encode(encoding), encoding=encoding) == BOXES


def test_declared_and_given_encodings(folder):
    declared = '\n<?xml version="1.0" encoding="gbk"?>' + XML.replace("café", "猫")
    assert boxes(folder, "xml", declared.encode("gbk"))[0][0] == "猫"
    assert boxes(folder, "xml", declared.replace("gbk", "utf-16"))[0][0] == "猫"
    row = ROW.replace("café", "кот").encode("cp1251")
    assert boxes(folder, "csv", row, encoding="cp1251")[0][0] == "кот"


@pytest.mark.parametrize(
    "text",
    [
        ROW,
        f"Boxes, checked\n\n{HEADER},,,\n# a note\n{ROW}{HEADER}\n",
        f"```csv\n{HEADER},px,px,,px,px,px,px\n{ROW}Total,2000,20,,1.5,2,1234,10\n```",
        "sep=;\n" + (HEADER + ROW).replace(",", ";").replace("1.5", "1,5"),
        "a.jpg;2.000;20;café;1,5;2;1.234;10",
        "a.jpg\t2 000\t20\tcafé\t1,50\t2,00\t1 234,00\t10,00",
        '"a.jpg", "2,000", "20", "café", "1.5", "2", "1,234", "10"',
        "a.jpg,café,2000,20,1.5,2,1234,10",
        "a.jpg,1.5,2,1234,10,café",
        "a.jpg café 1.5 2 1234 10",
        ",Label,X Min,Y Min,X Max,Y Max,Image Path,note\n0,café,1.5,2,1234,10,C:\\old\\A.JPG,ok",
        "image,x,y,width,height,label\na,1.5,2,1232.5,8,café",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "café,1.5,2,1232.5,8,a.jpg,2000,20",
    ],
)
def test_csv_variants(folder, text):
    assert boxes(folder, "csv", text) == BOXES


def test_csv_options_settle_doubt(folder):
    assert boxes(folder, "csv", "a.jpg;c;1;2;1,234;10", decimal=".")[0][1][2] == 1234
    assert boxes(folder, "csv", "a.jpg;c;1;2;1,234;10", decimal=",")[0][1][2] == 1.234
    columns = ["filename", "class", "ymin", "xmin", "ymax", "xmax"]
    assert boxes(folder, "csv", "a.jpg,7,1,2,3,4", columns=columns) == [("7", (2, 1, 4, 3))]


def test_voc_parts_stale_names_and_image_sets(folder):
    part = "<part><name>ear</name><bndbox><xmin>0</xmin></bndbox></part>"
    text = XML.replace("<object>", f"<object>{part}").replace("1.5", "1,5")
    assert boxes(folder, "xml", text) == BOXES
    (folder / "a.xml").write_text(XML.replace("a.jpg", "old.jpg"), encoding="utf-8")
    (folder / "train.txt").write_text("a -1\n\nlost\n")
    problems = Problems()
    [image] = voc.read([str(folder)], [], problems, image_set=str(folder / "train.txt")).images
    assert (image.name, image.path) == ("a.jpg", str(folder / "a.jpg"))
    with pytest.raises(DataError, match=r"train\.txt, line 3: lost"):
        problems.report()


def test_coco_optional_parts_and_ids(folder, caplog):
    assert boxes(folder, "json", coco_text({"image_id": "1", "category_id": 3.0})) == BOXES
    assert boxes(folder, "json", coco_text(categories=None))[0][0] == "3"
    outline = {"bbox": [], "segmentation": [2, 1, 6, 1, 6, 4, 2, 4]}
    assert boxes(folder, "json", coco_text(outline)) == [("café", (2, 1, 6, 4))]
    assert not caplog.text
    assert boxes(folder, "json", coco_text(annotations=None)) == []
    categories = [{"id": 0, "name": "all"}, {"id": 3, "name": "café"}]
    found, _ = load(folder, "json", coco_text(categories=categories))
    assert found.class_ids == {"all": 1, "café": 4}
    assert 'without "annotations"' in caplog.text
    assert "one higher" in caplog.text


@pytest.mark.parametrize(
    ("kind", "text", "message"),
    [
        ("csv", ROW + "a.jpg,2000,20,c,9,1,3,4", r"1 inverted box.*\n.*line 2: x 9 to 3"),
        ("csv", ROW + "a.jpg,2000,20,c,nan,1,3,4", r"NaN.*\n.*line 2"),
        ("csv", ROW + "a.jpg,2000,20,c,1,1,3", r"missing.*\n.*line 2"),
        ("csv", ROW + "a.jpg,2000,20,c,1,21,3,24", r"wholly outside.*\n.*line 2"),
        ("csv", ROW + "a.jpg,2000,20,,1,1,3,4", r"without a class.*\n.*line 2"),
        ("csv", ROW + "b.jpg,2000,20,c,1,1,3,4", r"not found.*\n.*line 2: b.jpg"),
        ("csv", ROW + "x/" + ROW, r"repeat.*\n.*line 2"),
        ("csv", ROW + "a.jpg,2000,20,c,1,one,3,4", "line 2: ymin is 'one'"),
        ("csv", ROW + "a.jpg,2000,20,c,1,5,1,3,4", "line 2 does not split into 8"),
        ("csv", ROW + 'a.jpg,2000,20,"c,1,1,3,4\n' + ROW, "line 2 does not split"),
        ("csv", "a.jpg,100,20,c,1,1,3,4", r"--wrong_size.*\n.*says 100 x 20"),
        ("csv", "a.jpg,c,.1,.1,.5,.5", "line 1: .* --normalized"),
        ("csv", "a.jpg;c;1;2;1,234;10", "line 1: 1,234 .* --decimal"),
        ("csv", "image,xmin,ymin,xmax,ymax\na.jpg,1,2,3,4", "line 1: no column is named class"),
        ("csv", ROW + ",2000,20,c,1,1,3,4", "line 2 has no file name"),
        ("csv", "a.jpg,1,2,3,4,5", "line 1: cannot tell .* --columns"),
        ("csv", "file,class,cx,cy,w,h\na.jpg,c,5,5,8,8", "line 1: cannot tell"),
        ("xml", "\n" + XML.replace("café", "R&D"), "line 4: bad XML"),
        ("xml", '<!DOCTYPE a [<!ENTITY x "y">]>' + XML, "line 1: entities are refused"),
        ("xml", "<a>" * 100, "nest more than 64"),
        ("xml", "<annotations/>", "holds <annotations>"),
        ("xml", XML.replace(OBJECT, f"<objects>{OBJECT}</objects>"), r"nested.*\n.*line 3"),
        ("json", coco_text()[:-5], "line 1, column"),
        ("json", "[" * 100_000, "cannot be read as JSON"),
        ("json", coco_text({"image_id": 2}), r"annotations\[0\] \(id 9\): image_id 2"),
        ("json", coco_text({"category_id": 2}), r"\(id 9\): category_id 2"),
        ("json", coco_text({"keypoints": [1, 1, 0.9]}), "bad keypoints"),
        ("json", coco_text({"bbox": [], "segmentation": [[0, 0, 1e9, 0, 5, 5]]}), "far outside"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_place(folder, kind, text, message):
    with pytest.raises(BakelineError, match=message):
        load(folder, kind, text)


@pytest.mark.parametrize("spell", [int, float, str])
def test_runs_are_read_however_numbers_are_spelt(spell):
    rle = {"size": [spell(2), spell(3)], "counts": [spell(run) for run in (1, 3, 2)]}
    assert coco_masks.decode_mask(rle, 2, 3).tolist() == [[0, 1, 0], [1, 1, 0]]


@pytest.mark.parametrize("share", [0, 0.002, 0.5, 1])
def test_compressed_runs_give_back_what_pycocotools_packed(share):
    mask = np.random.default_rng(0).random((70, 90)) < share
    rle = pycocotools.mask.encode(np.asfortranarray(mask, np.uint8))
    np.testing.assert_array_equal(coco_masks.decode_mask(rle, 70, 90), mask)


@pytest.mark.parametrize(
    "counts",
    ["", "13", "133", "132P", "132\0", "13é", "7O", "PPPPPPPP6", [], [1, 3], [7, -1], [1.5, 4.5]],
    ids=repr,
)
def test_runs_that_do_not_cover_the_image_exactly_are_refused(counts):
    with pytest.raises(DataError):
        coco_masks.decode_mask({"size": [2, 3], "counts": counts}, 2, 3)


def test_a_cut_off_image_is_found(folder):
    Image.effect_noise((2000, 20), 50).save(folder / "a.jpg")
    os.truncate(folder / "a.jpg", 5000)
    with pytest.raises(DataError, match=r"unreadable.*\n.*a\.jpg: .*truncated"):
        load(folder, "csv", ROW)


def test_a_file_past_the_limit_is_refused(folder):
    (path := folder / "big.json").touch()
    os.truncate(path, coco.MAX_BYTES + 1)  # sparse
    with pytest.raises(DataError, match="limit of 4,096 MiB"):
        coco.read(str(path), [], Problems())


quick = settings(
    max_examples=100, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=6) | st.dictionaries(st.sampled_from(["size", "counts"]), inner)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize("kind", CLEAN)
@quick
@given(start=st.integers(0, 200), cut=st.integers(0, 200), junk=st.binary(max_size=8))
def test_any_bytes_give_a_result_or_our_error(folder, kind, start, cut, junk):
    clean = CLEAN[kind].encode()
    start %= len(clean)
    with contextlib.suppress(BakelineError):
        load(folder, kind, clean[:start] + junk + clean[start + cut :])


@quick
@given(
    key=st.sampled_from([*ANNOTATION, "segmentation", "keypoints", "area", "iscrowd"]),
    value=JSON_VALUES,
)
def test_any_json_value_gives_a_result_or_our_error(folder, key, value):
    with contextlib.suppress(BakelineError):
        load(folder, "json", coco_text({"bbox": [], "segmentation": [[0] * 6]} | {key: value}))
