"""From messages to steps: defaults, errors, and the two ways to run a step."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder, preprocessor_builder
from bakeline.builders.planning import image_options, step_builder
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import InputReader
from bakeline.protos.preprocessor_pb2 import PreprocessingStep
from tests import detection_records, support
from tests.data.steps.image import scenes
from tests.data.steps.image.scenes import BOXES


def test_every_message_has_a_step_with_its_fields_and_defaults():
    messages = {field.name: field.message_type for field in PreprocessingStep.DESCRIPTOR.fields}
    assert set(messages) - set(step_builder.STEPS) == {"user_step"}
    for name, step in step_builder.STEPS.items():
        defaults = {field.name: field.default for field in dataclasses.fields(step)}
        inherited = set(image_options.step_settings(InputReader()).get(name, ()))
        assert set(defaults) == set(messages[name].fields_by_name) | inherited
        stated = step_builder.plain_fields(getattr(PreprocessingStep(), name))
        assert {key: defaults[key] for key in stated} == pytest.approx(stated)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "A step is empty"),
        ("autoaugment_image { policy_name: 'v9' }", "policy_name is 'v9'; give one of v0"),
        ("random_mixup {}", "random_mixup needs other examples"),
        ("bake_skeleton {}", "bake_skeleton is a kernel step"),
        ("random_horizontal_flip { probability: 1.1 }", "horizontal_flip: probability is 1.1;"),
        ("random_vertical_flip { keypoint_flip_permutation: [1, 1] }", r"is \[1, 1\]; give each"),
        ("random_crop_image { min_area: 0.9 max_area: 0.1 }", "min_area is 0.9; .* max_area"),
        ("ssd_random_crop { operations {} }", r"operations\[0\], min_aspect_ratio is 0"),
        (
            "ssd_random_crop_pad { operations "
            "{ min_aspect_ratio: 1 max_aspect_ratio: 1 min_area: 1 max_area: 1 } }",
            r"min_padded_size_ratio is \[\]",
        ),
        ("random_pad_image { max_image_width: 0 }", "max_image_width is 0; give both"),
        ("random_crop_pad_image { max_padded_size_ratio: 2 }", r"is \[2\]; give two"),
        ("random_distort_color { color_ordering: 2 }", "color_ordering is 2"),
        (
            "random_jpeg_quality { min_jpeg_quality: 9 max_jpeg_quality: 9 }",
            "max_jpeg_quality is 9",
        ),
        ("resize_image { new_height: 3 }", "new_width is 0"),
        ("normalize_image {}", "original_maxval is 0"),
    ],
)
def test_wrong_settings_fail_while_building(text, error):
    with pytest.raises(ConfigError, match=error):
        preprocessor_builder.build(scenes.message(text))


@pytest.mark.parametrize(
    ("text", "extra", "error"),
    [
        ("random_horizontal_flip {}", {scenes.KEYPOINTS: np.zeros([1, 2, 2], "f")}, "2 keypoints"),
        (
            "random_horizontal_flip {}",
            {"groundtruth_dp_surface_coords": np.zeros([1, 2, 4], "f")},
            "DensePose",
        ),
        ("subtract_channel_mean { means: [1, 2] }", {}, "each of the 3 channels"),
        ("convert_class_logits_to_softmax {}", {}, "load_multiclass_scores"),
        ("random_adjust_hue {}", {"image": np.zeros([2, 2, 1], "f")}, "red, green and blue"),
        ("ssd_random_crop {}", {"image": np.array([b"frame"])}, "one decoded image"),
    ],
)
def test_a_step_that_does_not_suit_the_example_says_why(text, extra, error):
    with pytest.raises(ConfigError, match=error):
        scenes.step(text).specs(scenes.specs_of({"image": np.zeros([2, 2, 3], "f"), **extra}))


def test_function_and_kwargs():
    function, kwargs = preprocessor_builder.build(scenes.message("adjust_gamma { gain: 0.5 }"))
    assert kwargs == {"gamma": 1, "gain": 0.5}
    result = function({"image": np.full([1, 1, 3], 100.0), "note": "kept"}, **kwargs)
    np.testing.assert_allclose(result["image"], 50, rtol=1e-6)
    assert result["note"] == "kept"


def test_a_function_draws_anew_at_each_call():
    function, kwargs = preprocessor_builder.build(scenes.message("random_adjust_brightness {}"))
    dataset = tf.data.Dataset.from_tensors({"image": tf.fill([1, 1, 3], 128.0)}).repeat(5)
    dataset = dataset.map(lambda example: function(example, **kwargs)["image"][0, 0, 0])
    assert len(set(dataset.as_numpy_iterator())) == 5


def test_steps_in_a_reader_follow_its_seed(tmp_path):
    record = detection_records.detection_record(
        detection_records.pixels(20, 30), [[0.2, 0.2, 0.8, 0.9]], labels=[1]
    )
    support.write_records(tmp_path / "a.tfrecord", [record] * 8)

    def read(seed):
        steps = "step { random_horizontal_flip {} } step { ssd_random_crop {} }"
        reader = support.reader(tmp_path / "a.tfrecord", text=f"seed: {seed} num_epochs: 1 {steps}")
        return list(dataset_builder.build(reader).as_numpy_iterator())

    first = read(1)
    np.testing.assert_equal(first, read(1))
    assert [e["image"].shape for e in first] != [e["image"].shape for e in read(2)]
    assert all(e["num_groundtruth_boxes"] == len(e[BOXES]) for e in first)
    assert first[0]["image"].dtype == np.uint8
