"""Painted objects are found again in the pixels, and colours are Pillow's."""

import itertools
import json
import logging

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from PIL import Image, ImageEnhance, ImageOps
from scipy import ndimage

from bakeline.builders import dataset_builder, inputs, preprocessor_builder
from bakeline.builders.planning import build_plan, plan_checks
from bakeline.data.core.column import Column
from bakeline.data.core.specs import Spec
from bakeline.data.core.warning_log import OnBadAnnotation
from bakeline.data.engine.loader import Loader
from bakeline.data.steps import batch_pixels
from bakeline.data.steps.image import policies, policy_ops
from bakeline.errors import ConfigError, DataError
from bakeline.kernels.runtime import streams
from bakeline.protos import pipeline_pb2
from bakeline.protos.preprocessor_pb2 import PreprocessingStep
from tests import painted
from tests.builders.segmentation import scenes
from tests.detection_records import detection_record, feature, pixels, png
from tests.support import KERNEL_DEVICES, reader, write_records

MOSAIC = "random_mosaic { height: 96 width: 112 min_visible: 0 %s }"
AFFINE = "random_affine { max_rotation: 40 max_shear: 15 min_scale: 0.8 min_visible: 0 %s }"
FLIP = "random_horizontal_flip { keypoint_flip_permutation: [1, 0] }"
CHAINS = {
    "letterbox": [FLIP, "letterbox { height: 64 width: 100 }"],
    "shortest edge": ["resize_shortest_edge { sizes: [40, 100] max_size: 120 }", FLIP],
    "centre": ["center_crop { height: 70 width: 41 }"],
    "affine": [FLIP, AFFINE % "", "random_blur { max_sigma: 0.3 }"],
    "twice": [
        AFFINE % "probability: 0.5 height: 90 width: 80",
        "random_rotation90 {}",
        AFFINE % "",
    ],
    "mosaic": [FLIP, MOSAIC % "probability: 0.7", AFFINE % "", FLIP],
    "paste": [AFFINE % "", "random_copy_paste { object_probability: 0.7 }"],
    "nested": [MOSAIC % "", "random_copy_paste { probability: 0.6 }"],
}


def examples(config, count=20):
    plan = plan_checks.checked(build_plan.to_plan(config))
    return list(itertools.islice(Loader(plan, fallback=None), count))


def of_image(tmp_path, image, step, device="CPU"):
    path = write_records(tmp_path / "one", [detection_record(image)])
    text = f"engine: BATCH kernel_device: {device} step {{ {step} }}"
    return examples(reader(path, text=text), 1)[0]["image"]


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize("name", CHAINS)
def test_painted_objects_are_found_again(tmp_path, name, device):
    config = painted.config(tmp_path, f"kernel_device: {device}", *CHAINS[name])
    turns = 1 + (name == "twice")
    assert sum(painted.assert_found(example, turns) for example in examples(config)) >= 20


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_masks_and_keypoints_follow_the_policies_moves(tmp_path, device, monkeypatch):
    monkeypatch.setitem(policies._POLICIES, "v0", "rotate 1 8\n shear_y .5 9\n translate_x 1 1")
    monkeypatch.setitem(policies._POLICIES, "v1", "*shear_x 3 9, *translate_y 2 1")
    monkeypatch.setattr(policies, "_parsed", policies._parsed.__wrapped__)
    config = painted.config(
        tmp_path, f"kernel_device: {device} shuffle: false", "autoaugment_image {}"
    )
    assert sum(map(painted.assert_found, examples(config))) >= 20

    config.step[0].autoaugment_image.policy_name, lost = "v1", 0
    for number, example in enumerate(examples(config, 10)):
        image, masks, boxes, _ = painted.scene(number)
        np.testing.assert_allclose(
            example["groundtruth_boxes"] * (image.shape[:2] * 2), boxes, 1e-5
        )
        moved = example["groundtruth_instance_masks"] > 0
        assert ((example["image"][..., 0] > 200) != moved.any(axis=0)).mean() < 0.01
        for mask, points in zip(moved, example["groundtruth_keypoints"], strict=True):
            places = (points[~np.isnan(points[:, 0])] * image.shape[:2]).astype(int)
            assert ndimage.binary_dilation(mask)[tuple(places.T)].all()
        lost += masks.sum() - moved.sum()
    assert lost > 1000


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_no_value_depends_on_the_batch_and_a_state_resumes(tmp_path, device):
    large = "random_mosaic { height: 400 width: 440 }"  # AutoAugment shifts by up to 250 pixels
    steps = [large, "rand_augment { num_ops: 3 }", "random_mixup { probability: 0.5 }"]
    steps += [f"autoaugment_image {{ policy_name: 'v{n}' }}" for n in range(4)]
    config = painted.config(tmp_path, f"kernel_device: {device}", *steps)
    config.load_instance_masks = False

    def run(size, count, state=None):
        batches = iter(
            dataset_builder.build_on_device(config, size, framework="array", state=state)
        )
        found = [next(batches) for _ in range(count)]
        arrays = [(b["image"], b["groundtruth_boxes"].sum(axis=1)) for b in found]
        on_host = [[a.get() if hasattr(a, "get") else a for a in pair] for pair in arrays]
        return list(map(np.concatenate, zip(*on_host, strict=True))), batches.state_dict()

    (images, boxes), _ = run(24, 1)
    _, state = run(1, 3)
    (later, later_boxes), _ = run(7, 3, json.loads(json.dumps(state)))
    np.testing.assert_array_equal(later, images[3:])
    np.testing.assert_allclose(later_boxes, boxes[3:], 1e-5)
    assert (
        images.min() >= 0 and images.max() < 255.01 and len(np.unique(images.sum((1, 2, 3)))) == 24
    )


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize(
    ("name", "amount", "oracle"),
    [
        ("brightness", 1.4, lambda image: ImageEnhance.Brightness(image).enhance(1.4)),
        ("color", 0.3, lambda image: ImageEnhance.Color(image).enhance(0.3)),
        ("contrast", 1.7, lambda image: ImageEnhance.Contrast(image).enhance(1.7)),
        ("sharpness", 1.9, lambda image: ImageEnhance.Sharpness(image).enhance(1.9)),
        ("posterize", 3, lambda image: ImageOps.posterize(image, 3)),
        ("solarize", 100, lambda image: ImageOps.solarize(image, 100)),
        ("autocontrast", 0, ImageOps.autocontrast),
        ("equalize", 0, ImageOps.equalize),
        ("rotate", 25, lambda image: image.rotate(25, Image.BILINEAR, fillcolor=(128,) * 3)),
        ("shear_x", 0.2, lambda i: i.transform(i.size, Image.AFFINE, (1, -0.2, 0, 0, 1, 0), 2)),
    ],
)
def test_a_policys_operation_is_pillows(name, amount, oracle, device):
    image = 30 + pixels(40, 50) // [2, 3, 4]
    image = image.astype(np.uint8)
    columns, specs = {"image": Column([image, image])}, {"image": Spec(image.shape)}
    batch = batch_pixels.batch_of(columns, specs, np.zeros(2, int), OnBadAnnotation.FAIL)
    policies._apply(batch, np.array(["", name]), np.full(2, amount), policy_ops.whole(batch))

    def job(stream):
        made = batch_pixels.rendered(batch, {}, specs, stream)
        return stream.download(made["image"].rows)

    same, got = (streams.Cpu() if device == "CPU" else streams.gpu(0)).run(job)
    inner = np.s_[10:30, 12:38] if name in policy_ops.MOVES else ...
    np.testing.assert_array_equal(same, image)
    np.testing.assert_allclose(
        got[inner], np.array(oracle(Image.fromarray(image)))[inner], atol=1.5
    )


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_resizing_and_blurring_equal_pillow_and_scipy(tmp_path, device):
    image = pixels(90, 150)
    small = np.array(Image.fromarray(image).resize((40, 24), Image.BILINEAR))
    got = of_image(
        tmp_path, image, "letterbox { height: 31 width: 40 pad_color: [1, 2, 3] }", device
    )
    np.testing.assert_allclose(got[3:27], small, atol=1)
    assert (got[:3] == [1, 2, 3]).all() and (got[27:] == [1, 2, 3]).all()

    got = of_image(tmp_path, image, "resize_shortest_edge { sizes: 200 max_size: 300 }", device)
    np.testing.assert_allclose(
        got, Image.fromarray(image).resize((300, 180), Image.BILINEAR), atol=1.01
    )

    got = of_image(tmp_path, image, "random_blur { min_sigma: 2 probability: 1 }", device)
    blurred = ndimage.gaussian_filter(image.astype(float), (2, 2, 0), truncate=3)
    np.testing.assert_allclose(got[6:-6, 6:-6], blurred[6:-6, 6:-6], atol=0.01)


def test_thin_lines_survive_only_with_antialias(tmp_path):
    image = np.zeros((100, 100, 3), np.uint8)
    image[5::10] = 255
    step = "resize_image { new_height: 10 new_width: 10 antialias: %s }"
    assert of_image(tmp_path, image, step % "false").mean() == 0
    wanted = Image.fromarray(image).resize((10, 10), Image.BILINEAR)
    np.testing.assert_allclose(got := of_image(tmp_path, image, step % "true"), wanted, atol=0.51)
    assert got[1:-1].mean() == pytest.approx(25.5)


def test_a_centre_crop_by_hand(tmp_path):
    image = pixels(3, 9)
    got = of_image(tmp_path, image, "center_crop { height: 6 width: 4 }")
    np.testing.assert_array_equal(got, np.pad(image[:, 2:6], [(1, 2), (0, 0), (0, 0)]), strict=True)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_mixup_blends_by_its_weight_and_gives_both_labels(tmp_path, device):
    def labelled(label):
        values = {"image": png(np.full((6, 6, 3), 50 * label)), "label": [label]}
        features = {key: feature(value) for key, value in values.items()}
        return tf.train.Example(features={"feature": features}).SerializeToString()

    text = f"seed: 1 kernel_device: {device} feature {{ key: 'image' type: IMAGE }}"
    text += (
        "feature { key: 'label' type: INT64 } step { random_mixup { alpha: 1 probability: 0.8 } }"
    )
    config = reader(write_records(tmp_path / "a", map(labelled, range(5))), text=text)
    (batch,) = dataset_builder.build(config, 400).take(1).as_numpy_iterator()
    weights = batch["mixup_weight"]
    wanted = 50 * (weights * batch["label"] + (1 - weights) * batch["mixup_label"])
    np.testing.assert_allclose(batch["image"][:, 2, 3, 0], wanted, atol=1e-3)
    assert (weights == 1).mean() == pytest.approx(0.2, abs=0.06)
    assert weights[weights < 1].std() == pytest.approx(12**-0.5, abs=0.03)
    assert np.bincount(batch["mixup_label"]).min() > 55
    config.output.form = config.output.KERAS
    with pytest.raises(ConfigError, match="no place for mixup_label"):
        dataset_builder.build(config, 2)


@pytest.mark.parametrize("device", KERNEL_DEVICES)
def test_a_label_map_follows_a_mosaic(tmp_path, device):
    images = [np.full((20 + 3 * n, 30, 3), 10 * n, np.uint8) for n in range(5)]
    records = [scenes.embedded("a", image, image[..., 0] // 10) for image in images]
    text = f"kernel_device: {device} step {{ {MOSAIC % 'min_scale: 0.3 pad_color: 2550'} }}"
    text += " on_bad_annotation: KEEP"  # for that colour, which is ten times the ignore label
    for example in examples(reader(write_records(tmp_path / "a", records), text=text), 5):
        np.testing.assert_allclose(
            example["image"][..., :1] / 10, example["labels_class"], atol=1e-3
        )


def test_a_bad_record_is_named_or_counted_once_though_it_is_borrowed(tmp_path, caplog):
    write_records(tmp_path / "painted", [*map(painted.record, range(3)), b"bad"])
    config = painted.config(tmp_path, "num_epochs: 1 shuffle: false", MOSAIC % "")
    with pytest.raises(DataError, match="painted, record 3"):
        list(dataset_builder.build_on_device(config, 1))
    config.MergeFrom(reader(text="on_bad_record: SKIP"))
    with caplog.at_level(logging.WARNING):
        found = examples(config)
    assert [example["source_id"] for example in found] == [b"0", b"1", b"2"]
    assert caplog.text.count("record 3") == 1 and all(map(painted.assert_found, found))


def test_an_object_with_a_blank_mask_is_not_pasted(tmp_path):
    record = painted.record(2, **{"o/mask": [png(0 * painted.scene(2)[1][0])]})
    write_records(tmp_path / "painted", [record])
    config = painted.config(tmp_path, "", "random_copy_paste { object_probability: 1 }")
    assert [example["num_groundtruth_boxes"] for example in examples(config, 3)] == [1, 1, 1]


def test_masks_of_another_size_are_brought_to_the_images(tmp_path):
    small = [png(mask.repeat(2, axis=0)) for mask in painted.scene(0)[1]]
    write_records(tmp_path / "painted", [painted.record(0, **{"o/mask": small}), painted.record(1)])
    for steps in (CHAINS["letterbox"], CHAINS["mosaic"]):
        assert sum(map(painted.assert_found, examples(painted.config(tmp_path, "", *steps), 4))) > 5


def test_an_api_config_and_a_lone_function_take_autoaugment(tmp_path):
    text = """model { ssd { num_classes: 20 feature_extractor { type: "ssd_mobilenet_v2_keras" }
        image_resizer { fixed_shape_resizer { height: 32 width: 32 } } } }
        train_config { batch_size: 4 data_augmentation_options { %s }
          data_augmentation_options { autoaugment_image {} } }"""
    pipeline = text_format.Parse(text % (MOSAIC % ""), pipeline_pb2.TrainEvalPipelineConfig())
    dataset = inputs.train_input(
        pipeline.train_config, painted.config(tmp_path, ""), pipeline.model
    )
    features, labels = next(iter(dataset))
    assert features["image"].shape == (4, 32, 32, 3) and max(labels["num_groundtruth_boxes"]) > 2

    step = PreprocessingStep(autoaugment_image={"policy_name": "test"})
    function, kwargs = preprocessor_builder.build(step)
    example = {"image": pixels(9, 400), "groundtruth_boxes": [[0, 0.25, 1, 0.75]]}
    moved = function(example, **kwargs)["groundtruth_boxes"].numpy().tolist()
    assert moved in ([[0, 0, 1, 0.5]], [[0, 0.5, 1, 1]])


def test_classes_are_remapped_at_once(tmp_path):
    rules = "rule { original_labels: 1 new_label: 2 } rule { original_labels: [2, 3] new_label: 1 }"
    step = f"remap_classes {{ {rules} rule {{ original_labels: 4 }} %s }}"
    for rest, wanted in (("", [[2, 1], [1], [5]]), ("drop_others: true", [[2, 1], [1], []])):
        found = examples(painted.config(tmp_path, "shuffle: false", step % rest), 3)
        assert [example["groundtruth_classes"].tolist() for example in found] == wanted
        assert [len(example["groundtruth_instance_masks"]) for example in found] == list(
            map(len, wanted)
        )


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("step { letterbox { height: 5 } }", "letterbox: width is 0"),
        ("step { resize_shortest_edge { sizes: 9 max_size: 8 } }", "max_size is 8"),
        ("step { random_affine { pad_color: [1, 2] } }", "pad_color is"),
        ("step { random_copy_paste {} }", "Set load_instance_masks"),
        ("step { remap_classes { rule { original_labels: [1, 1] } } }", "1 is listed twice"),
        ("step { random_mixup {} } step { random_mixup {} }", "Keep one random_mixup"),
        ("num_additional_channels: 1 step { random_blur {} }", "need a gray or RGB image"),
        ("step { rgb_to_gray {} } step { random_mixup {} }", "mixes RGB images"),
        ("load_multiclass_scores: true step { random_mixup {} }", 'has "multiclass_scores"'),
        ("load_multiclass_scores: true output {}", "no place for multiclass scores"),
        ("engine: GRAPH step { rand_augment {} }", "rand_augment needs engine: BATCH"),
        (
            "strict: true step { subtract_channel_mean { means: [99, 99, 99] } }"
            "step { rand_augment {} }",
            "rand_augment clips at 255",
        ),
    ],
)
def test_mistakes(tmp_path, text, error):
    with pytest.raises(ConfigError, match=error):
        dataset_builder.build(
            reader(write_records(tmp_path / "a", [detection_record()]), text=text)
        )
