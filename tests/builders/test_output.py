"""The output block, grouping by aspect ratio, and the way back."""

import json

import numpy as np
import pycocotools.mask
import pytest
from google.protobuf import text_format
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from bakeline.builders import dataset_builder, inputs, results
from bakeline.errors import ConfigError, DataError
from bakeline.protos import pipeline_pb2
from bakeline.scripts.main import main
from tests import painted
from tests.detection_records import detection_record, pixels, write_label_map
from tests.support import KERNEL_DEVICES, reader, write_records

ONCE = "shuffle: false num_epochs: 1 drop_remainder: false "
BOXES = [[0.1, 0.2, 0.5, 0.8], [0, 0, 1, 1], [0, 0, 0.05, 1]]


@pytest.fixture
def two(tmp_path):
    """A reader of an image of 10 x 20 with three boxes, and one of 12 x 8 with one."""
    first = detection_record(
        pixels(10, 20), BOXES, labels=[7, 3, 3], extra={"o/is_crowd": [0, 1, 0]}
    )
    path = write_records(
        tmp_path / "a", [first, detection_record(pixels(12, 8), BOXES[:1], labels=[3])]
    )
    return lambda text: reader(path, text=ONCE + text)


def first_batch(config):
    return next(dataset_builder.build(config, 2).as_numpy_iterator())


@pytest.mark.parametrize(
    ("text", "box"),
    [
        ("", BOXES[0]),
        ("box_format: XYXY pixel_boxes: true", [4, 1, 16, 5]),
        ("box_format: XYWH pixel_boxes: true", [4, 1, 12, 4]),
        ("box_format: CXCYWH", [0.5, 0.3, 0.6, 0.4]),
    ],
)
def test_box_formats(two, text, box):
    np.testing.assert_allclose(
        first_batch(two(f"output {{ {text} }}"))["groundtruth_boxes"][0, 0], box, 1e-6
    )


def test_dense_classes_go_by_the_label_map_and_its_remapping(two, tmp_path, caplog):
    def classes(text):
        return first_batch(two(text))["groundtruth_classes"].tolist()

    assert classes("output { dense_classes: true }") == [[6, 2, 2], [2, -1, -1]]
    assert classes("output { drop_crowd: true min_box_size: 1 }") == [[7], [3]]
    assert classes("output { max_number_of_boxes: 2 padding_class: -5 }") == [[7, 3], [3, -5]]
    assert "1 box(es) cut at the limit of 2" in caplog.text
    path = write_label_map(
        tmp_path / "map", "a", text="item { name: 'b' id: 7 } item { name: 'c' id: 9 }"
    )
    dense = f"label_map_path: '{path}' output {{ dense_classes: true }}"
    assert classes(dense) == [[1], [-1]] and "label map leaves out (3)" in caplog.text
    remap = "step { remap_classes { rule { original_labels: [1, 3] new_label: 8 } } }"
    assert classes(dense + remap) == [[0, 1, 1], [1, -1, -1]]


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_images_are_normalised_turned_and_masked(two, dtype, device):
    text = f"channels_first: true image_dtype: {dtype.upper()} pixel_mask: true pad_to_multiple: 4"
    batch = first_batch(
        two(f"kernel_device: {device} output {{ {text} mean: [9, 20, 30] stddev: 64 }}")
    )
    wanted, mask = np.zeros((2, 3, 12, 20), dtype), np.zeros((2, 12, 20), np.uint8)
    for i, (height, width) in enumerate([(10, 20), (12, 8)]):
        wanted[i, :, :height, :width] = np.moveaxis(
            (pixels(height, width) - [9.0, 20, 30]) / 64, 2, 0
        )
        mask[i, :height, :width] = 1
    np.testing.assert_array_equal(batch["image"], wanted, strict=True)
    np.testing.assert_array_equal(batch["pixel_mask"], mask, strict=True)
    assert batch["true_image_shape"].tolist() == [[10, 20, 3], [12, 8, 3]]


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_the_pixel_mask_marks_the_padding_of_every_step(tmp_path, device):
    steps = [
        "random_mosaic { height: 80 width: 80 min_scale: 0.3 pad_color: 255 }",
        "random_rotation90 {}",
    ]
    steps += ["letterbox { height: 80 width: 99 pad_color: 255 }"]
    text = f"kernel_device: {device} output {{ pixel_mask: true image_dtype: UINT8 }}"
    batch = first_batch(painted.config(tmp_path, text, *steps))
    assert batch["image"].dtype == batch["groundtruth_instance_masks"].dtype == np.uint8
    np.testing.assert_array_equal(batch["pixel_mask"], batch["image"][..., 0] < 255)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("step", ["random_mixup {}", "random_copy_paste { object_probability: 1 }"])
@pytest.mark.parametrize("size", ["letterbox { height: 64 width: 64 }", "random_affine {}"])
def test_the_pixel_mask_covers_what_is_mixed_in(tmp_path, device, step, size):
    text = f"kernel_device: {device} output {{ pixel_mask: true }}"
    batch = next(
        dataset_builder.build(painted.config(tmp_path, text, size, step), 12).as_numpy_iterator()
    )
    objects = batch["groundtruth_instance_masks"].any(axis=1)
    assert objects.any() and batch["pixel_mask"][objects].all()
    assert batch["pixel_mask"][:, :50, :50].mean() < 0.99


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("text", ["box_format: CXCYWH", "mask_step_padding: false"])
def test_detrs_pixel_mask_is_what_the_boxes_are_fractions_of(two, text, device):
    output = f"output {{ pixel_mask: true pad_to_multiple: 8 {text} }}"
    batch = first_batch(
        two(f"kernel_device: {device} step {{ letterbox {{ height: 13 width: 14 }} }} {output}")
    )
    np.testing.assert_array_equal(
        batch["pixel_mask"], [np.pad(np.ones((13, 14)), [(0, 3), (0, 2)])] * 2
    )


def test_the_keras_form_pads_to_the_batchs_longest(two):
    dataset = dataset_builder.build(
        two("output { form: KERAS } step { letterbox { height: 20 width: 20 } }"), 2
    )
    images, targets = next(iter(dataset))
    assert targets["boxes"].shape == (2, 2, 4) and images.shape == (2, 20, 20, 3)
    assert targets.keys() == {"boxes", "labels"} and targets["labels"].numpy().tolist() == [
        [6, 2],
        [2, -1],
    ]
    np.testing.assert_allclose(targets["boxes"][0, 0], [6, 4, 10, 16], 1e-6)


def test_the_torchvision_form_has_no_padding(two):
    torch = pytest.importorskip("torch")
    config = two("output { form: TORCHVISION }")
    images, targets = next(iter(dataset_builder.build_on_device(config, 2, framework="torch")))
    np.testing.assert_allclose(images[1].permute(1, 2, 0).cpu(), pixels(12, 8) / 255, 1e-6)
    assert [each["labels"].tolist() for each in targets] == [[7], [3]]
    assert targets[0]["labels"].dtype == torch.int64
    places = {"source_id", "true_image_shape", "original_image_spatial_shape", "original_corners"}
    assert targets[0].keys() == {"boxes", "labels", *places}
    boxes, labels = ([each[key] for each in targets] for key in ("boxes", "labels"))
    for found in (boxes[0].cpu(), results.to_original(config, targets, boxes, labels)[0].boxes):
        np.testing.assert_allclose(found, [[4, 1, 16, 5]], 1e-6)
    whole = results.to_original(config, (images, targets), boxes, labels)
    np.testing.assert_allclose(whole[0].boxes, [[4, 1, 16, 5]], 1e-6)
    with pytest.raises(ConfigError, match="build_on_device"):
        dataset_builder.build(config, 2)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("output { image_dtype: UINT8 stddev: 2 }", "give a float type"),
        ("output { stddev: 0 }", "stddev is"),
        ("output { dense_classes: true padding_class: 0 }", "that is a class"),
        ("strict: true output { mean: [0.485, 0.456, 0.406] }", "values from 0 to 255"),
        ("output {} step { scale_boxes_to_pixel_coordinates {} }", "set the output's pixel_boxes"),
        (
            "strict: true output { stddev: 255 } step { normalize_image { original_maxval: 255 } }",
            "The stddev of output is 255",
        ),
        ("engine: GRAPH output {}", "output needs engine: BATCH"),
    ],
)
def test_mistakes(two, text, error):
    with pytest.raises(ConfigError, match=error):
        dataset_builder.build(two(text), 2)


def test_what_would_undo_the_output_is_refused(two):
    with pytest.raises(ConfigError, match="set its max_number_of_boxes"):
        dataset_builder.build(two("output { dense_classes: true }"), 2, max_num_boxes=5)
    with pytest.raises(ConfigError, match="needs the output's form: DICT"):
        dataset_builder.build(two("output { form: KERAS }"), 2, lambda example: example["image"])
    steps = {"mine": lambda example: {"image": example["image"]}}
    with pytest.raises(ConfigError, match="pass on the keys"):
        dataset_builder.build(
            two("output {} step { user_step { name: 'mine' } }"), user_steps=steps
        )


def test_a_form_can_be_exported(two, tmp_path):
    (tmp_path / "a.config").write_text(str(two("output { form: KERAS }")))
    assert main(["export", f"{tmp_path}/a.config", f"--output={tmp_path}/a.npz"]) == 0
    assert np.load(tmp_path / "a.npz")["groundtruth_classes"].tolist() == [[6, 2], [2, -1]]


def test_the_way_back_keeps_class_0_and_refuses_nonsense(two):
    batch = first_batch(config := two("output {}"))
    boxes = [[BOXES[0], [0, 0, 0, 0]], []]
    one, none = results.to_original(
        config, batch, boxes, [[0, 0], []], masks=[np.ones((1, 2, 2)), []]
    )
    assert (one.classes.tolist(), one.masks.shape, none.boxes.shape) == ([0], (1, 10, 20), (0, 4))
    with pytest.raises(DataError, match="come before the scores"):
        results.to_original(config, batch, boxes, [[0.9, 0.1], []], [[1, 1], []])
    with pytest.raises(ConfigError, match="no way back"):
        results.to_original(two("output {} step { random_mixup {} }"), batch, boxes, [[1, 1], []])


def test_grouping_saves_padding_and_keeps_each_epoch(tmp_path):
    sizes = np.random.default_rng(0).choice([12, 16, 24], (60, 2))
    records = [detection_record(pixels(*size), source_id=str(n)) for n, size in enumerate(sizes)]
    path = write_records(tmp_path / "a", records)

    def run(text, **options):
        text += " seed: 2 num_epochs: 2 output { pixel_mask: true }"
        config = reader(path, text=text + "step { resize_shortest_edge { sizes: 12 } }")
        batches = list(dataset_builder.build(config, 4, **options).as_numpy_iterator())
        masks = np.concatenate([batch["pixel_mask"].ravel() for batch in batches])
        return 1 - masks.mean(), [int(name) for batch in batches for name in batch["source_id"]]

    (before, _), (after, order) = run(""), run("group_by_aspect_ratio: true")
    assert after < 0.08 < 0.3 < before
    assert sorted(order[:60]) == sorted(order[60:]) == list(range(60))
    assert run("group_by_aspect_ratio: true", start_step=17)[1] == order[68:]


def truth():
    images, annotations = [], []
    for number in range(10):
        image, masks, boxes, ids = painted.scene(number)
        images.append({"id": number, "height": image.shape[0], "width": image.shape[1]})
        for mask, (top, left, bottom, right), class_id in zip(masks, boxes, ids, strict=True):
            height, width = bottom - top, right - left
            points = [(left + at * width, top + at * height, 2) for at in (0.3, 0.6)]
            annotations.append(
                {
                    **{"id": class_id, "image_id": number, "category_id": class_id, "iscrowd": 0},
                    **{"bbox": [left, top, width, height], "area": mask.sum(), "num_keypoints": 2},
                    "segmentation": pycocotools.mask.encode(np.asfortranarray(mask, np.uint8)),
                    "keypoints": np.ravel(points).tolist(),
                }
            )
    coco, categories = COCO(), [{"id": n} for n in range(1, 21)]
    coco.dataset = {
        "info": {},
        "images": images,
        "annotations": annotations,
        "categories": categories,
    }
    coco.createIndex()
    return coco


def precisions(path, *kinds):
    found = []
    for kind in kinds:
        evaluation = COCOeval(coco := truth(), coco.loadRes(str(path)), kind)
        evaluation.params.kpt_oks_sigmas = np.full(2, 0.01)
        evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
        found.append(evaluation.stats[0])
    return found


@pytest.mark.parametrize(
    ("output", "steps"),
    [
        ("box_format: CXCYWH dense_classes: true", ["resize_shortest_edge { sizes: 200 }"]),
        (
            "box_format: XYWH pixel_boxes: true channels_first: true max_number_of_boxes: 5",
            [
                "random_horizontal_flip { keypoint_flip_permutation: [0, 1] }",
                "random_rotation90 {}",
                "letterbox { height: 250 width: 300 }",
            ],
        ),
    ],
)
def test_the_truth_sent_out_and_back_scores_1(tmp_path, output, steps):
    config, found = painted.config(tmp_path, f"{ONCE} output {{ {output} }}", *steps), []
    for batch in dataset_builder.build(config, 4):
        boxes, classes, masks, points = (
            batch[f"groundtruth_{key}"]
            for key in ("boxes", "classes", "instance_masks", "keypoints")
        )
        found += results.to_original(config, batch, boxes, classes, masks=masks, keypoints=points)
    results.write_coco(tmp_path / "found.json", found)
    assert precisions(tmp_path / "found.json", "bbox", "segm", "keypoints") == pytest.approx(
        [1, 1, 1]
    )


def test_the_way_back_from_eval_input_with_masks_in_boxes(tmp_path):
    text = """model { ssd { num_classes: 20 feature_extractor { type: "ssd_mobilenet_v2_keras" }
      image_resizer { keep_aspect_ratio_resizer {
        min_dimension: 99 max_dimension: 99 pad_to_max_dimension: true } } } }"""
    pipeline = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig())
    config, found = (
        painted.config(tmp_path, ONCE + "include_source_id: true max_number_of_boxes: 2"),
        [],
    )
    for features, labels in inputs.eval_input(pipeline.eval_config, config, pipeline.model):
        one_hot, masks = labels["groundtruth_classes"].numpy(), np.ones((1, 2, 7, 7))
        classes, boxes = (
            np.where(one_hot.any(axis=2), one_hot.argmax(axis=2), -1),
            labels["groundtruth_boxes"],
        )
        found += results.to_original(
            config, features, boxes, classes, masks=masks, masks_in_boxes=True
        )
    results.write_coco(tmp_path / "found.json", found)
    assert precisions(tmp_path / "found.json", "bbox", "segm") == pytest.approx([1, 1])
    assert json.loads((tmp_path / "found.json").read_text())[0]["image_id"] == 0

    with pytest.raises(DataError, match="has 1 images, but boxes has 2"):
        results.to_original(config, features, np.zeros((2, 1, 4)), classes)
    with pytest.raises(ConfigError, match="an output block"):
        results.to_original(config, labels, boxes, classes)
