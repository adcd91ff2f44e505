import json

import numpy as np
import pytest
import scipy.io
from PIL import Image

from bakeline.builders.dataset_builder import build
from bakeline.data.people import files, mpii
from bakeline.errors import DataError
from tests.builders.segmentation.scenes import shallow_gray_png
from tests.data.people import samples


def test_mpii_holds_out_a_frame_of_one_folder_only(tmp_path):
    person = {"scale": 1, "objpos": {"x": 1, "y": 1}}
    entries = [{"image": {"name": name}, "annorect": person} for name in ("a/1.jpg", "b/1.jpg")]
    for entry in entries:
        samples.save(tmp_path / entry["image"]["name"], samples.noise(2, 2))
    scipy.io.savemat(source := tmp_path / "a.mat", {"RELEASE": {"annolist": entries}})
    (valid := tmp_path / "valid.txt").write_text("images\\b\\1.jpg")
    rows = mpii.read_rows(str(source), str(tmp_path), "val", str(valid))
    assert [row["anno_id"] for row in rows] == [1]


@pytest.mark.parametrize("bits", [2, 4])
def test_shallow_labels_keep_their_numbers(tmp_path, bits):
    (tmp_path / "a.png").write_bytes(shallow_gray_png(np.uint8([[0, 1, 2, 3]]), bits))
    assert files.read_labels(str(tmp_path / "a.png")).tolist() == [[0, 1, 2, 3]]


def test_one_bit_labels_are_0_and_1(tmp_path):
    Image.fromarray(np.array([[False, True]])).save(tmp_path / "a.png")
    assert files.read_labels(str(tmp_path / "a.png")).tolist() == [[0, 1]]


def test_a_crop_follows_its_exif_rotation(market):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(market["data_dir"] / "query/0003_c3s1_0.jpg", exif=exif)
    assert build({**market, "split": "query"})[0]["img"].shape == (3, 8, 4)


@pytest.mark.parametrize("values", [np.int32([[0, 300]]), np.float32([[0, 0.5]])])
def test_values_of_another_range_are_not_clipped_or_made_black(tmp_path, values):
    Image.fromarray(values).save(tmp_path / "a.tif")
    with pytest.raises(DataError, match="not 0 to 255"):
        files.read_image(str(tmp_path / "a.tif"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
def test_a_segment_that_covers_no_pixel_is_reported_once(tmp_path, caplog):
    samples.save(tmp_path / "a.jpg", samples.noise(4, 4))
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 92, "name": "sky"}],
        "annotations": [{"image_id": 1, "category_id": 92, "segmentation": [[0, 0, 3, 3]]}],
    }
    (source := tmp_path / "a.json").write_text(json.dumps(document))
    dataset = build({"name": "coco_stuff", "data_dir": tmp_path, "source_file": source})
    assert (dataset[0]["gt-seg"] == dataset[0]["gt-seg"]).all()
    assert caplog.text.count("covers no pixel") == 1
