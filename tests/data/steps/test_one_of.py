"""Each example gets one of the steps, as often as it should, or keeps its pixels."""

import contextlib
import itertools

import numpy as np
import pytest
from google.protobuf import text_format

from bakeline.builders import dataset_builder, inputs, results
from bakeline.builders.planning import build_plan, step_builder
from bakeline.data.engine.loader import Loader
from bakeline.data.steps.image_step import ImageStep
from bakeline.data.tf import fallback
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2, pipeline_pb2
from tests import painted
from tests.data.steps.image.scenes import step as step_of
from tests.data.steps.samples import text_of
from tests.detection_records import detection_record, pixels
from tests.support import KERNEL_DEVICES, reader, volume_record, write_records

FLIP = "random_horizontal_flip { probability: 1 keypoint_flip_permutation: [1, 0] }"
TURN = "random_rotation90 { probability: 1 }"


def one_of(*steps, rest=""):
    return f"one_of {{ {rest} {' '.join(f'step {{ {step} }}' for step in steps)} }}"


def examples(config, count):
    config.engine = input_reader_pb2.BATCH
    return list(itertools.islice(Loader(build_plan.to_plan(config), lambda: fallback), count))


def shares(found, *outcomes):
    """Fails unless each of the arrays found is one of the outcomes."""
    matches = np.array([[np.array_equal(a, b) for b in outcomes] for a in found])
    assert matches.sum(axis=1).tolist() == [1] * len(found)
    return matches.mean(axis=0)


@pytest.mark.parametrize(
    "step",
    [
        one_of(FLIP, TURN, rest="weights: [3, 1] probability: 0.8"),
        one_of(FLIP, one_of(TURN, rest="probability: 0.5"), rest="weights: [3, 2]"),
    ],
    ids=["flat", "nested"],
)
def test_alternatives_are_drawn_by_their_weights(tmp_path, engine, step):
    path = write_records(tmp_path / "a", [detection_record(image := pixels(4, 4))] * 600)
    dataset = dataset_builder.build(reader(path, text=f"seed: 1 {engine} step {{ {step} }}"), 600)
    found = next(iter(dataset))["image"].numpy()
    drawn = shares(found, image[:, ::-1], np.rot90(image), image)
    np.testing.assert_allclose(drawn, [0.6, 0.2, 0.2], atol=0.06)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, kind in step_builder.STEPS.items()
        if issubclass(kind, ImageStep)
        and kind.is_random is True
        and name != "random_cutmix"
        and step_of(text_of(name)).has_batch_form({})
    ],
)
def test_a_skipped_step_changes_nothing(tmp_path, name):
    """The step is noted for the whole batch, so it must leave no trace in those that skip it."""
    plain = examples(painted.config(tmp_path, "shuffle: false"), 10)
    step = one_of(text_of(name), rest="probability: 0.3")
    found = examples(painted.config(tmp_path, "shuffle: false", step), 10)
    unchanged = 0
    for before, after in zip(plain, found, strict=True):
        with contextlib.suppress(AssertionError):
            np.testing.assert_equal({key: after[key] for key in before}, before)
            unchanged += 1
    assert unchanged >= 6


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize(
    "steps",
    [
        [
            FLIP,
            "random_resized_crop { height: 70 width: 60 min_visible: 0 }",
            "random_pad_image {}",
        ],
        ["random_affine { min_visible: 0 }", TURN, "letterbox { height: 64 width: 100 }"],
        ["random_mosaic { height: 96 width: 112 min_visible: 0 }", "random_copy_paste {}", FLIP],
    ],
    ids=["crops", "warps", "mixes"],
)
def test_annotations_follow_the_step_that_was_drawn(tmp_path, steps, device):
    both = one_of(*steps, rest="probability: 0.8"), one_of(FLIP, TURN)
    found = examples(painted.config(tmp_path, f"kernel_device: {device}", *both), 40)
    assert sum(painted.assert_found(each, turns=2) for each in found) > 40


def test_a_step_that_needs_tensorflow_can_be_an_alternative(tmp_path):
    path = write_records(tmp_path / "a", [detection_record(image := pixels() // 2)])
    doubled = "random_pixel_value_scale { minval: 2 maxval: 2 }"
    step = one_of(doubled, "center_crop { height: 2 width: 2 }", rest="probability: 0.7")
    found = [
        each["image"] for each in examples(reader(path, text=f"seed: 1 step {{ {step} }}"), 30)
    ]
    assert shares(found, 2 * image, image[2:4, 3:5], image).all()


def test_an_input_function_takes_it(tmp_path, engine):
    record = detection_record(pixels(), [[0, 0, 0.5, 0.25]], labels=[1])
    flip = "random_horizontal_flip { probability: 1 }"
    text = f"""model {{ ssd {{ num_classes: 1 feature_extractor {{ type: "ssd_mobilenet_v2_keras" }}
        image_resizer {{ fixed_shape_resizer {{ height: 8 width: 8 }} }} }} }}
        train_config {{ batch_size: 16
          data_augmentation_options {{ {one_of(flip, "random_adjust_hue {}")} }} }}"""
    config = text_format.Parse(text, pipeline_pb2.TrainEvalPipelineConfig())
    records = reader(write_records(tmp_path / "a", [record]), text=f"seed: 1 {engine}")
    _, labels = next(iter(inputs.train_input(config.train_config, records, config.model)))
    boxes = labels["groundtruth_boxes"].numpy()[:, 0]
    assert shares(boxes, [0, 0, 0.5, 0.25], [0, 0.75, 0.5, 1]).all()


def test_keypoints_come_back_through_an_optional_flip(tmp_path):
    config = painted.config(tmp_path, "output {}", one_of(FLIP, rest="probability: 0.5"), count=1)
    batch = next(iter(dataset_builder.build(config, 12)))
    boxes, ids, points = (batch[f"groundtruth_{key}"] for key in ("boxes", "classes", "keypoints"))
    found = [
        each.keypoints for each in results.to_original(config, batch, boxes, ids, keypoints=points)
    ]
    assert np.ptp(points, axis=0).max() > 0.1 and np.ptp(found, axis=0).max() < 1e-3


def test_a_crop_in_a_one_of_acts_without_boxes(tmp_path):
    record = detection_record(pixels(40, 40))
    text = "feature { key: 'image/encoded' name: 'image' type: IMAGE } seed: 1"
    text += f" step {{ {one_of('random_crop_image { max_area: 0.5 }')} }}"
    found = examples(reader(write_records(tmp_path / "a", [record]), text=text), 9)
    assert max(each["image"].size for each in found) <= 3 * 800


@pytest.mark.parametrize("side", [8, 9])
def test_an_image_that_random_affine_skips_is_not_blurred(tmp_path, side):
    path = write_records(tmp_path / "a", [detection_record(image := pixels(5, 5))])
    step = f"step {{ random_affine {{ probability: 0 height: {side} width: 4 }} }}"
    (found,) = examples(reader(path, text=step), 1)
    np.testing.assert_array_equal(found["image"][(side - 5) // 2 :][:5], image[:, 1:])


VOLUME = np.random.default_rng(0).random((4, 4, 3, 1), np.float32)
CONTRAST = "random_contrast_volume { min_factor: 0 max_factor: 0 }"


@pytest.mark.parametrize("device", KERNEL_DEVICES)
@pytest.mark.parametrize(
    ("steps", "outcomes"),
    [
        (
            [f"random_flip_volume {{ axes: {axis} probability: 1 }}" for axis in "XZ"],
            [VOLUME[::-1], VOLUME[:, :, ::-1]],
        ),
        (
            ["random_invert_volume { probability: 1 }", CONTRAST],
            [1 - VOLUME, 0 * VOLUME + VOLUME.mean()],
        ),
        (
            [
                "random_missing_slices_volume { slice_probability: 1 }",
                CONTRAST,
                "random_blur_volume { probability: 0 }",
            ],
            [0 * VOLUME, 0 * VOLUME + VOLUME.mean()],
        ),
    ],
    ids=["warps", "tones", "filters"],
)
def test_volume_steps(tmp_path, steps, outcomes, device):
    record = volume_record(np.ones((4, 4, 3), np.uint8), {1: [[0, 0, 0]]}, image=VOLUME)
    text = f"seed: 1 kernel_device: {device} step {{ {one_of(*steps, rest='probability: 0.7')} }}"
    dataset = dataset_builder.build(reader(write_records(tmp_path / "a", [record]), text=text), 200)
    found = next(dataset.as_numpy_iterator())["image"]
    errors = abs(found[:, None] - np.array([*outcomes, VOLUME])).max(axis=(2, 3, 4, 5))
    assert errors.min(axis=1).max() < 1e-5
    np.testing.assert_allclose((errors < 1e-5).mean(axis=0)[:2], 0.7 / len(steps), atol=0.1)


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (one_of(), "Give it a step"),
        (one_of(FLIP, rest="weights: [1, 2]"), "one for each of the 1 steps"),
        (one_of(FLIP, rest="probability: 2"), "probability is 2"),
        (one_of("random_blur { max_sigma: 99 }"), "random_blur: max_sigma is 99"),
        (one_of(FLIP, "rgb_to_gray {}"), "fewer channels"),
        (one_of(FLIP, "normalize_image { original_maxval: 255 }"), "different units"),
        (one_of("remap_labels {}"), "remap_labels must act on every example"),
        (one_of("user_step { name: 'a' }"), "cannot be in a one_of"),
        (one_of(FLIP, "random_flip_volume {}"), "of several kinds"),
        (one_of("random_mixup {}", "random_jpeg_quality {}"), "one_of of its own"),
    ],
)
def test_mistakes(tmp_path, step, error):
    with pytest.raises(ConfigError, match=error):
        dataset_builder.build(painted.config(tmp_path, "", step, count=1))
