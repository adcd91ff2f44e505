"""Steps with their draws pinned, against NumPy or cases worked by hand."""

import colorsys

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

from bakeline.data.tf.steps import scales
from bakeline.data.tf.steps.view import View
from tests.data.steps.image import scenes
from tests.data.steps.image.scenes import (
    BOXES,
    CLASSES,
    GRAPH,
    KEYPOINTS,
    MASKS,
    SCORES,
    VISIBLE,
    on_both_forms,
    on_each_form,
    once,
)

NAN = np.nan
IMAGE = np.random.default_rng(0).integers(0, 256, [6, 8, 4], np.uint8)
RGB = IMAGE[..., :3].astype(np.float32)
GRAY = RGB @ np.float32([[0.2989], [0.587], [0.114]])
MEAN = RGB.mean((0, 1))


def image_for(form):
    """Only graph forms take a fourth channel."""
    return IMAGE if form == GRAPH else IMAGE[..., :3]


@pytest.mark.parametrize(
    ("text", "pixels", "box", "point"),
    [
        ("random_horizontal_flip", np.fliplr, [0.1, 0.4, 0.5, 0.8], [0.2, 0.7]),
        ("random_vertical_flip", np.flipud, [0.5, 0.2, 0.9, 0.6], [0.8, 0.3]),
        ("random_rotation90", np.rot90, [0.4, 0.1, 0.8, 0.5], [0.7, 0.2]),
    ],
)
@on_both_forms
def test_flips_and_turns(form, text, pixels, box, point):
    example = {
        "image": image_for(form),
        BOXES: np.float32([[0.1, 0.2, 0.5, 0.6]]),
        KEYPOINTS: np.float32([[[0.2, 0.3], [NAN, NAN], [NAN, NAN]]]),
        VISIBLE: np.array([[True, False, False]]),
    }
    order = f"keypoint_{'rot' if 'rot' in text else 'flip'}_permutation: [1, 2, 0]"
    result = once(f"{text} {{ probability: 1 {order} }}", example, form)
    assert_array_equal(result["image"], pixels(image_for(form)))
    assert_allclose(result[BOXES], [box], atol=1e-6)
    assert_allclose(result[KEYPOINTS], [[[NAN, NAN], [NAN, NAN], point]], atol=1e-6)
    assert result[VISIBLE].tolist() == [[False, False, True]]
    np.testing.assert_equal(once(f"{text} {{ probability: 0 {order} }}", example, form), example)


def crop_right_half(example, **settings):
    view = View.of({key: tf.constant(value) for key, value in {"image": IMAGE, **example}.items()})
    return view.crop(tf.constant([0, 4]), tf.constant([6, 4]), **settings).render()


def test_crop_rule():
    example = {
        BOXES: np.float32([[0, 0, 1, 0.5], [0, 0.25, 1, 0.75], [0, 0, 1, 0.625]]),
        KEYPOINTS: np.float32([[[0.5, 0.25]]] * 3),
    }
    clipped = crop_right_half(example, overlap=0.5, clip=True)
    assert_array_equal(clipped["image"], IMAGE[:, 4:])
    assert_array_equal(clipped[BOXES], [[0, 0, 1, 0.5]])
    assert_array_equal(clipped[KEYPOINTS], [[[NAN, NAN]]])
    loose = crop_right_half(example, overlap=0.0, clip=False)
    assert_array_equal(loose[BOXES], [[0, -0.5, 1, 0.5], [0, -1, 1, 0.25]])
    assert_array_equal(loose[KEYPOINTS], [[[0.5, -0.5]]] * 2)


@on_both_forms
def test_a_skipped_crop_changes_nothing(form):
    boxes = np.float32([[-1, 0, 2, 1], [2, 2, 3, 3], [0.5] * 4])
    example = {"image": image_for(form), BOXES: boxes}
    np.testing.assert_equal(once("random_crop_image { random_coef: 1 }", example, form), example)


def test_a_crop_drops_the_surface_points_outside():
    points = np.float32([[[0.5, 0.25, 1, 2], [0.5, 0.75, 3, 4], [0, 0, 0, 0]]])
    example = {
        BOXES: np.float32([[0, 0, 1, 1]]),
        "groundtruth_dp_num_points": np.int32([2]),
        "groundtruth_dp_part_ids": np.int32([[5, 6, 0]]),
        "groundtruth_dp_surface_coords": points,
    }
    result = crop_right_half(example, overlap=0.0, clip=True)
    assert_array_equal(result["groundtruth_dp_num_points"], [1])
    assert_array_equal(result["groundtruth_dp_part_ids"], [[6, 0, 0]])
    assert_array_equal(
        result["groundtruth_dp_surface_coords"], [[[0.5, 0.5, 3, 4], [0] * 4, [0] * 4]]
    )


@pytest.mark.parametrize(
    ("color", "fill"),
    [("", MEAN), ("pad_color: [1, 2, 3]", [1, 2, 3]), ("pad_color: [-1, 0.5, 3]", [-1, 0.5, 3])],
)
@on_both_forms
def test_pad_fill(form, color, fill):
    sizes = "min_image_height: 7 min_image_width: 2 max_image_height: 7 max_image_width: 2"
    image = once(f"random_pad_image {{ {sizes} {color} }}", {"image": IMAGE[..., :3]}, form)[
        "image"
    ]
    assert_array_equal(image[:6], RGB)
    assert_allclose(image[6:], np.broadcast_to(fill, [1, 8, 3]), rtol=1e-6)


@on_both_forms
def test_a_square_crop_copies_the_last_row_and_column(form):
    text = "random_square_crop_by_scale { scale_min: 3 scale_max: 3 }"
    image = once(text, {"image": RGB}, form)["image"]
    assert image.shape == (24, 24, 3) and image.sum() == RGB.sum()


def test_square_crop_borders():
    step = scenes.step("random_square_crop_by_scale {}")
    assert_array_equal(
        scales._border(step, tf.constant([640, 256, 255, 128, 100, 2])), [128, 128, 64, 64, 32, 1]
    )


@on_each_form(
    "text, method",
    [
        (f"resize_image {{ new_height: 11 new_width: 5 method: {method} }}", method)
        for method in ("AREA", "BICUBIC", "BILINEAR", "NEAREST_NEIGHBOR")
    ],
)
def test_resize_samples_as_tf1(form, text, method):
    objects = {BOXES: np.zeros([3, 4], np.float32), MASKS: RGB.transpose(2, 0, 1)}
    result = once(text, {"image": IMAGE[..., :3], **objects}, form)
    resize, methods = tf.compat.v1.image.resize, tf.compat.v1.image.ResizeMethod
    assert_allclose(result["image"], resize(RGB, [11, 5], getattr(methods, method)), atol=1e-4)
    nearest = resize(RGB, [11, 5], methods.NEAREST_NEIGHBOR)
    assert_array_equal(result[MASKS].transpose(1, 2, 0), nearest)


def desaturated(pixel):
    hue, saturation, value = colorsys.rgb_to_hsv(*pixel)
    return colorsys.hsv_to_rgb(hue, saturation / 2, value)


@on_each_form(
    "text, expected",
    [
        ("random_adjust_contrast { min_delta: 2 max_delta: 2 }", MEAN + 2 * (RGB - MEAN)),
        (
            "random_adjust_saturation { min_delta: 0.5 max_delta: 0.5 }",
            np.apply_along_axis(desaturated, 2, RGB),
        ),
        ("adjust_gamma { gamma: 2 gain: 1.5 }", 1.5 * RGB**2 / 255),
        ("random_rgb_to_gray { probability: 1 }", GRAY.repeat(3, 2)),
        ("random_rgb_to_gray { probability: 0 }", RGB),
        ("rgb_to_gray {}", GRAY),
        ("random_jpeg_quality { random_coef: 1 }", RGB),
    ],
)
def test_color_steps_leave_further_channels_alone(form, text, expected):
    image = once(text, {"image": image_for(form)}, form)["image"]
    colors, further = np.split(image, [expected.shape[2]], axis=2)
    assert image.dtype == np.float32
    assert_allclose(colors, expected.clip(0, 255), atol=1e-2)
    assert_array_equal(further, image_for(form)[..., 3:])


@on_each_form(
    "text, expected",
    [
        ("normalize_image { original_maxval: 255 }", RGB / 255),
        (
            "normalize_image { original_minval: 10 original_maxval: 20 target_minval: -1 }",
            RGB / 5 - 3,
        ),
        ("subtract_channel_mean { means: [1, 2, 3] }", RGB - [1, 2, 3]),
        ("random_pixel_value_scale { minval: 2 maxval: 2 }", np.minimum(2 * RGB, 255)),
        (
            "random_black_patches { probability: 1 size_to_image_ratio: 1 }",
            RGB * (np.arange(8) > 5)[:, None],
        ),
        ("random_black_patches { max_black_patches: 0 }", RGB),
        ("random_patch_gaussian { random_coef: 1 }", RGB),
        ("random_downscale_to_target_pixels {}", RGB),
    ],
)
def test_value_steps(form, text, expected):
    assert_allclose(once(text, {"image": IMAGE[..., :3]}, form)["image"], expected, atol=1e-5)


@on_both_forms
def test_label_steps(form):
    scene = scenes.scene(form=form)
    remapped = once("remap_labels { original_labels: [1, 3] new_label: 9 }", scene, form)
    assert remapped[CLASSES].tolist() == [9, 2, 9]
    dropped = once("drop_label_probabilistically { label: 2 }", scene, form)
    assert dropped["groundtruth_track_ids"].tolist() == [1, 3]
    assert dropped["num_groundtruth_boxes"] == 2
    unlabelled = {**scene, CLASSES: scene[CLASSES][:0]}
    assert len(once("drop_label_probabilistically { label: 2 }", unlabelled, form)[BOXES]) == 3
    in_pixels = once("scale_boxes_to_pixel_coordinates {}", scene, form)
    assert_allclose(in_pixels[BOXES], scenes.OBJECTS, rtol=1e-6)
    assert_allclose(in_pixels[KEYPOINTS], scene[KEYPOINTS] * [48, 64], rtol=1e-6)


@pytest.mark.parametrize("shape", [[2, 2], [4]])
@on_both_forms
def test_softmax_is_taken_for_each_box(form, shape):
    logits = np.float32(2 * np.log([1, 3, 1, 1])).reshape(shape)
    example = {"image": RGB, BOXES: np.zeros([2, 4], np.float32), SCORES: logits}
    result = once("convert_class_logits_to_softmax { temperature: 2 }", example, form)
    assert_allclose(result[SCORES], np.reshape([0.25, 0.75, 0.5, 0.5], shape), 1e-6)
