"""Results come back with the annotations' own ids and sides, as pycocotools wants them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from bakeline.builders import dataset_builder, results
from bakeline.errors import ConfigError, DataError
from bakeline.scripts.main import main
from tests.detection_records import detection_record
from tests.support import reader, write_records

POINTS = [[10, 12], [40, 30], [20, 20]]

pytestmark = pytest.mark.usefixtures("in_a_folder")


def convert(*flags, image_id=7, category_ids=(0, 1)):
    Image.new("L", (64, 48)).save("a.png")
    shared = {"image_id": image_id, "iscrowd": 0, "area": 1200, "bbox": [8, 8, 40, 30]}
    shared["keypoints"] = [value for point in POINTS for value in (*point, 2)]
    document = {
        "info": {},
        "images": [{"id": image_id, "file_name": "a.png", "width": 64, "height": 48}],
        "categories": [{"id": n, "name": name} for n, name in zip(category_ids, "ab", strict=True)],
        "annotations": [
            {"id": i + 1, "category_id": n, **shared} for i, n in enumerate(category_ids)
        ],
    }
    Path("a.json").write_text(json.dumps(document))
    assert main(["convert", "--format=coco", "--annotations=a.json", "--output=a.rec", *flags]) == 0


def sent_back(text, epochs=1):
    config = reader("a.rec", text=f"seed: 1 num_epochs: {epochs} {text}")
    batch = next(iter(dataset_builder.build(config, epochs)))
    boxes, classes = batch["groundtruth_boxes"], batch["groundtruth_classes"]
    points = batch.get("groundtruth_keypoints")
    return results.to_original(config, batch, boxes, classes, keypoints=points)


def written(found, **options):
    results.write_coco("found.json", found, overwrite=True, **options)
    return json.loads(Path("found.json").read_text())


def precision(kind="bbox"):
    evaluation = COCOeval(truth := COCO("a.json"), truth.loadRes("found.json"), kind)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


@pytest.mark.parametrize(
    ("image_id", "category_ids", "text"),
    [
        (7, (0, 1), "output { dense_classes: true }"),
        ("007", (5, 2**40), "output {}"),
        ("7", ("n01", "2"), "output {}"),
        (7, (1, 2), 'label_map_path: "mine" output { dense_classes: true }'),
        (7, (1, 2), "step { remap_labels { original_labels: 1 new_label: 9 } } output {}"),
    ],
)
def test_the_annotations_own_ids_come_back(image_id, category_ids, text):
    convert(image_id=image_id, category_ids=category_ids)
    Path("mine").write_text('item { id: 4 name: "b" } item { id: 9 name: "a" }')
    rows = written(sent_back(text))
    assert [(row["image_id"], row["category_id"]) for row in rows] == [
        (image_id, each) for each in category_ids
    ]
    assert precision() == pytest.approx(1)


def test_an_offset_is_added_to_the_readers_ids():
    convert()
    rows = written(sent_back("output {}"), category_offset=-1)
    assert [row["category_id"] for row in rows] == [0, 1]


def test_joined_classes_have_no_id_of_their_own():
    convert()
    found = sent_back("step { remap_labels { original_labels: 2 new_label: 1 } } output {}")
    with pytest.raises(ConfigError, match="category_offset=0"):
        written(found)


def test_records_without_image_ids_are_refused():
    write_records("a.rec", [detection_record(boxes=[[0, 0, 1, 1]], labels=[1])])
    with pytest.raises(DataError, match="no source id"):
        written(sent_back("output {}"))


FLIP = "step { random_horizontal_flip { keypoint_flip_permutation: [1, 0, 2] } }"
VERTICAL = "step { random_vertical_flip { keypoint_flip_permutation: [0, 2, 1] } }"
TURN = "step { random_rotation90 { keypoint_rot_permutation: [1, 2, 0] } }"
TILT = "step { random_affine { max_rotation: 5 min_scale: 1 max_scale: 1 max_translation: 0 } }"


@pytest.mark.parametrize("steps", [FLIP + VERTICAL + TURN, FLIP + TILT], ids=["turns", "tilt"])
def test_keypoints_get_their_sides_back(steps):
    convert()
    for image in sent_back(f"num_keypoints: 3 {steps} output {{}}", epochs=24):
        np.testing.assert_allclose(image.keypoints[0], POINTS, atol=1e-3)


def test_flips_that_cannot_be_told_apart_are_refused():
    convert()
    with pytest.raises(ConfigError, match="which of them were drawn"):
        sent_back(f"num_keypoints: 3 {FLIP} {VERTICAL} {TILT} output {{}}", epochs=4)


def detections(count, **more):
    boxes = np.tile([0.0, 0, 48, 48], (count, 1))
    return results.Detections("7", boxes, np.ones(count, int), np.ones(count), **more)


def test_masks_are_sized_by_their_own_areas():
    convert()
    found = [detections(1, masks=np.eye(48, 64, dtype=bool)[None])]
    for masks, area in ((True, 48), (False, 48 * 48)):
        written(found, masks=masks)
        assert COCO("a.json").loadRes("found.json").anns[1]["area"] == area


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_no_objects_score_0(kind):
    convert()
    document = json.loads(Path("a.json").read_text())
    for each in document["annotations"]:
        each["segmentation"] = [[8, 8, 48, 8, 48, 38]]
    Path("a.json").write_text(json.dumps(document))
    written([detections(0)])
    assert precision(kind) == 0


def test_rows_that_would_crash_pycocotools_are_refused():
    with pytest.raises(DataError, match="only one has masks"):
        written([detections(1, masks=np.ones((1, 48, 64), bool)), detections(1)])
