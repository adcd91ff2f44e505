"""Steps that are given the wrong units, or leave a key behind, are reported while building."""

import json

import numpy as np
import pytest
from google.protobuf import text_format

from bakeline.builders import dataset_builder
from bakeline.builders.planning import input_plan, plan_checks, reader_plan, step_builder
from bakeline.data.layouts import tensor
from bakeline.errors import ConfigError
from bakeline.protos.pipeline_pb2 import TrainEvalPipelineConfig
from bakeline.scripts.main import main
from tests.detection_records import detection_record, pixels
from tests.support import reader, volume_record, write_records

TO_1 = "normalize_image { original_maxval: 255 }"
TO_255 = "normalize_image { original_maxval: 1 target_maxval: 255 }"
MEANS = "subtract_channel_mean { means: [124, 117, 104] }"
FRACTIONS = "subtract_channel_mean { means: [0.49, 0.46, 0.41] }"
BRIGHTER = "random_adjust_brightness {}"
PIXELS = "scale_boxes_to_pixel_coordinates {}"
SOFTMAX = "convert_class_logits_to_softmax {}"
FLIP = "random_horizontal_flip {}"
STANDARD = "normalize_volume {}"
CLIPPED = "random_noise_volume { clip: true }"
GREEN = "composite_background { color: [0, 1, 0] white_level: 1 }"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    def volume(dtype):
        return volume_record(np.ones((2, 2, 2), np.uint8), {}, image=np.ones((2, 2, 2, 1), dtype))

    def subject(dtype):
        return tensor.encode({"image": pixels().astype(dtype), "alpha": pixels(channels=1)})

    flat, deep = np.zeros((6, 8)), np.zeros((6, 8, 2))
    records = {
        "boxes": detection_record(),
        **{name: subject(name) for name in ("u1", "u2", "f4")},
        **{f"volume {name}": volume(name) for name in ("u1", "u2", "f4")},
        "2d": tensor.encode(
            {"image": deep, "depth": flat, "mask": flat, "instance_labels": deep, "pose": [1, 2]}
        ),
        "3d": tensor.encode(
            {"image": deep[..., None], "instance_labels": deep, "alpha": deep, "mask": flat}
            | {"weights": deep, "groundtruth_boxes": np.zeros((1, 4))}
            | {"skeleton_points": np.zeros((1, 3))}
        ),
    }
    folder = tmp_path_factory.mktemp("records")
    return {name: write_records(folder / name, [record]) for name, record in records.items()}


def listed(steps, field="step"):
    return " ".join(f"{field} {{ {step} }}" for step in steps)


def problems(path, steps, text=""):
    return plan_checks.problems(reader_plan.to_plan(reader(path, text=text + listed(steps))))


def assert_only(found, words):
    assert len(found) == bool(words), found
    assert words in "".join(found)


@pytest.mark.parametrize(
    ("records", "steps", "words"),
    [
        ("boxes", [TO_1, FLIP, FLIP, BRIGHTER], "from 0 to 1. Put it before normalize_image."),
        ("boxes", [MEANS, "random_jpeg_quality {}"], "Put it before subtract_channel_mean."),
        ("boxes", [TO_1, TO_1], "takes values from 0 to 255, but normalize_image gives"),
        ("boxes", [TO_1, MEANS], "subtracts is [124, 117, 104]"),
        ("boxes", [FRACTIONS], "subtracts is [0.49, 0.46, 0.41]"),
        ("boxes", [MEANS, MEANS], "Keep one"),
        ("boxes", [TO_1, "random_pad_image { pad_color: [128, 128, 128] }"], "pad_color"),
        ("boxes", ["random_crop_pad_image { pad_color: [0.5, 0.5, 0.5] }"], "pad_color"),
        ("boxes", [BRIGHTER, TO_1, FRACTIONS, "random_black_patches {}", "rgb_to_gray {}"], ""),
        ("boxes", [TO_1, "random_pad_image { pad_color: [0.5, 0.5, 0.5] }", TO_255, BRIGHTER], ""),
        ("boxes", [MEANS, "normalize_image { original_maxval: 58 }"], ""),
        ("boxes", [PIXELS, FLIP], "random_horizontal_flip needs boxes and keypoints as fractions"),
        ("boxes", [PIXELS, "random_image_scale {}"], "as fractions"),
        ("boxes", [PIXELS, "random_jitter_boxes {}"], "as fractions"),
        ("boxes", [PIXELS, PIXELS], "only once"),
        ("boxes", [FLIP, PIXELS, BRIGHTER, SOFTMAX], ""),
        ("boxes", [SOFTMAX, SOFTMAX], "needs logits"),
        ("u2", [BRIGHTER], "normalize_image { original_maxval: 65535 target_maxval: 255 }"),
        ("u2", ["normalize_image { original_maxval: 4095 target_maxval: 255 }", BRIGHTER], ""),
        ("f4", [BRIGHTER, FRACTIONS, "random_pad_image { pad_color: 999 }"], ""),
        ("f4", [FRACTIONS, BRIGHTER], "around 0"),
        ("f4", [TO_1, BRIGHTER], "Put it before normalize_image"),
        ("u1", [TO_1, "estimate_foreground {}"], "takes 255 for white"),
        ("u1", ["estimate_foreground {}", TO_1, GREEN], "Give both one white_level"),
        ("u1", [TO_1, "estimate_foreground { white_level: 1 }", GREEN], ""),
        ("u2", ["estimate_foreground {}"], ""),
        ("volume f4", [STANDARD, CLIPPED], "Put it before normalize_volume, or unset clip"),
        ("volume u1", ["normalize_volume { mean: 0.5 stddev: 0.2 }", CLIPPED], "clips to 0-1"),
        ("volume u1", [STANDARD, "random_invert_volume {}"], "Set white: 0."),
        ("volume u1", ["random_invert_volume { white: 255 }"], "Set white: 1."),
        ("volume u2", ["normalize_volume { mean: 300 stddev: 50 }"], "mean of normalize_volume"),
        ("volume u1", ["normalize_volume { mean: 0 stddev: 255 }"], "stddev of normalize_volume"),
        ("volume u1", ["random_brightness_volume { max_delta: 25 }"], "max_delta"),
        ("volume u1", [CLIPPED, STANDARD, "random_invert_volume { white: 0 }"], ""),
        ("volume u2", ["normalize_volume { mean: 0 stddev: 0.0625 }", CLIPPED], ""),
        ("volume u2", ["random_invert_volume { white: 0.0625 }"], ""),
        ("volume f4", ["random_invert_volume { white: 255 }", CLIPPED], ""),
    ],
)
def test_a_step_that_gets_the_wrong_units_is_named(paths, records, steps, words):
    text = "load_multiclass_scores: true " * (SOFTMAX in steps)
    assert_only(problems(paths[records], steps, text), words)


def test_16_bits_need_their_own_normalisation(paths):
    assert_only(problems(paths["boxes"], [TO_1], "keep_16_bits: true "), "from 0 to 65535")
    with pytest.raises(ConfigError, match="clips at 255"):
        problems(paths["boxes"], [MEANS, BRIGHTER], "keep_16_bits: true ")


SSD = 'ssd { num_classes: 1 feature_extractor { type: "ssd_mobilenet_v2" } image_resizer { %s } }'
RCNN = SSD.replace("ssd_mobilenet_v2", "faster_rcnn_resnet50").replace("ssd", "faster_rcnn")
HOURGLASS = """center_net { num_classes: 1 image_resizer { fixed_shape_resizer {} }
    feature_extractor { type: "hourglass_104" %s } }"""
FIXED = "fixed_shape_resizer {}"
GRAY_PADDING = (
    "keep_aspect_ratio_resizer { pad_to_max_dimension: true per_channel_pad_value: [99, 99, 99] }"
)


@pytest.mark.parametrize(
    ("model", "steps", "augmentations", "words"),
    [
        (SSD % FIXED, [], [TO_1], "The model normalises values from 0 to 255"),
        (RCNN % FIXED, [MEANS], [], "The model normalises values from 0 to 255"),
        (RCNN % FIXED, [MEANS], ["rgb_to_gray {}"], ""),  # it subtracts nothing from gray
        (HOURGLASS % "", [TO_1], [BRIGHTER], "Put it before normalize_image"),
        (HOURGLASS % "channel_means: [104, 114, 120]", [], [TO_1], "feature_extractor subtracts"),
        (HOURGLASS % "channel_means: [0.4, 0.4, 0.5]", [], [TO_1], ""),
        (SSD % FIXED, [], [PIXELS], "The image_resizer needs boxes"),
        (SSD % "identity_resizer {}", [], [PIXELS], ""),
        (SSD % GRAY_PADDING, [], [], "per_channel_pad_value is [99, 99, 99]"),
        (RCNN % GRAY_PADDING, [], [], ""),
    ],
)
def test_units_are_followed_into_the_model(paths, model, steps, augmentations, words):
    train = listed(augmentations, "data_augmentation_options")
    text = f"model {{ {model} }} train_config {{ {train} }}"
    config = text_format.Merge(text, TrainEvalPipelineConfig())
    records = reader(paths["boxes"], text=listed(steps))
    plan = input_plan.for_training(config.train_config, records, config.model, None)
    assert_only(plan_checks.problems(plan.to_plan(2, None)), words)


def test_a_models_own_preprocess_may_take_any_units_but_the_original_image_not(paths):
    text = f"model {{ {SSD % FIXED} }} train_config {{ retain_original_images: true }}"
    config = text_format.Merge(text, TrainEvalPipelineConfig())
    records = reader(paths["boxes"], text=listed([TO_1]))
    plan = input_plan.for_training(config.train_config, records, config.model, object())
    assert_only(plan_checks.problems(plan.to_plan(2, None)), "retain_original_images")


def test_each_step_that_moves_or_resizes_says_so():
    for step in step_builder.STEPS.values():
        if step.__module__.endswith(("flips", "crops", "pads", "scales")):
            assert step.moves_pixels or step.changes_size


@pytest.mark.parametrize(
    ("records", "step", "names"),
    [
        ("2d", FLIP, ["depth", "instance_labels"]),
        ("2d", "random_image_scale {}", []),
        ("3d", "random_flip_volume {}", ["groundtruth_boxes", "mask", "weights"]),
        ("3d", STANDARD, []),
    ],
)
def test_a_key_that_cannot_follow_is_named(paths, records, step, names):
    assert [problem.split('"')[1] for problem in problems(paths[records], [step])] == names


@pytest.mark.parametrize(("name", "words"), [("labels", 'not "labels"'), ("mask", "")])
def test_a_second_declared_image_needs_a_name_that_follows(paths, name, words):
    declared = 'feature { key: "image/encoded" type: IMAGE name: "%s" } '
    text = declared % "image" + declared % name
    assert_only(problems(paths["boxes"], [FLIP], text), words)


def test_a_problem_is_an_error_unless_the_reader_keeps_all(paths, tmp_path, caplog, capsys):
    config = reader(paths["u1"], text=listed([TO_1, BRIGHTER]))
    with pytest.raises(ConfigError, match="Put it before normalize_image"):
        dataset_builder.build(config)
    config.on_bad_annotation = config.KEEP
    dataset_builder.build(config)
    (warning,) = caplog.messages

    (tmp_path / "a.config").write_text(str(config))
    assert main(["check", f"--config={tmp_path / 'a.config'}", "--json"]) == 1
    (finding,) = json.loads(capsys.readouterr().out)["readers"][0]["findings"]
    assert (finding["severity"], finding["message"]) == ("error", warning)

    config.strict = True
    with pytest.raises(ConfigError, match="Put it before normalize_image"):
        dataset_builder.build(config)
