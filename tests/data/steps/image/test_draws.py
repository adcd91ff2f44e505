"""Draws follow the stated distributions. They are seeded, so these tests cannot flake."""

import collections
import colorsys

import numpy as np
import pytest
from scipy import stats

from tests.data.steps.image import scenes
from tests.data.steps.image.scenes import BOXES, CLASSES, GRAPH, on_both_forms, on_each_form

COUNT = 400
# Each pixel holds its own row and column, counted from 1.
RULER = np.float32(np.dstack([*np.mgrid[1:41, 1:61], np.ones([40, 60])]))
FLAT = np.full([20, 30, 3], 128, np.float32)


def images(form, text, image=RULER, count=COUNT, **others):
    results = scenes.draws(text, {"image": image, **others}, count, form)
    return [result["image"] for result in results]


def sizes(form, text, **others):
    return np.array([image.shape[:2] for image in images(form, text, **others)])


def assert_uniform(values, low, high):
    assert low - 1e-4 <= np.min(values) and np.max(values) <= high + 1e-4
    assert stats.kstest(np.ravel(values), "uniform", (low, high - low)).pvalue > 1e-3


def assert_even(values, choices):
    counts = collections.Counter(values)
    assert set(counts) == set(choices)
    assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def assert_rate(events, probability):
    assert stats.binomtest(int(np.sum(events)), np.size(events), probability).pvalue > 1e-3


@on_each_form(
    "text, probability",
    [
        ("random_horizontal_flip {}", 0.5),
        ("random_vertical_flip { probability: 0.2 }", 0.2),
        ("random_rotation90 { probability: 0.8 }", 0.8),
        ("random_rgb_to_gray {}", 0.1),
        ("random_self_concat_image {}", 0.19),
        ("random_black_patches { max_black_patches: 2 }", 0.75),
        ("random_jpeg_quality { random_coef: 0.3 max_jpeg_quality: 50 }", 0.7),
        ("random_patch_gaussian { random_coef: 0.3 }", 0.7),
        ("random_crop_image { random_coef: 0.3 min_object_covered: 0 max_area: 0.5 }", 0.7),
        (
            "random_downscale_to_target_pixels "
            "{ random_coef: 0.3 min_target_pixels: 99 max_target_pixels: 999 }",
            0.7,
        ),
    ],
)
def test_how_often_a_step_acts(form, text, probability):
    assert_rate([not np.array_equal(image, RULER) for image in images(form, text)], probability)


@on_both_forms
def test_brightness_and_hue(form):
    brightened = images(form, "random_adjust_brightness {}", FLAT)
    assert_uniform([(image[0, 0, 0] - 128) / 255 for image in brightened], -0.2, 0.2)
    cyan = np.float32([[[0, 200, 200]]])
    shifted = images(form, "random_adjust_hue { max_delta: 0.1 }", cyan)
    assert_uniform([colorsys.rgb_to_hsv(*image[0, 0])[0] for image in shifted], 0.4, 0.6)


@on_both_forms
def test_contrast_and_saturation(form):
    pair = np.float32([[[100] * 3, [140] * 3]])
    assert_uniform(
        [np.ptp(i) / 40 for i in images(form, "random_adjust_contrast {}", pair)], 0.8, 1.25
    )
    pink = np.float32([[[200, 100, 100]]])
    assert_uniform(
        [np.ptp(i) / 100 for i in images(form, "random_adjust_saturation {}", pink)], 0.8, 1.25
    )


@pytest.mark.parametrize("ordering", [0, 1])
@on_both_forms
def test_distort_color_changes_only_the_brightness_of_gray(form, ordering):
    distorted = images(form, f"random_distort_color {{ color_ordering: {ordering} }}", FLAT)
    assert_uniform([image.mean() - 128 for image in distorted], -32, 32)


def test_each_value_has_its_own_factor():
    assert_uniform(images(GRAPH, "random_pixel_value_scale {}", FLAT, 1)[0] / 128, 0.9, 1.1)


@on_both_forms
def test_black_patches_are_squares_anywhere_in_the_image(form):
    settings = "max_black_patches: 1 probability: 1 size_to_image_ratio: 0.25"
    patched = images(form, f"random_black_patches {{ {settings} }}", FLAT)
    places = np.array([np.argwhere((image == 0).all(axis=2)) for image in patched])
    assert places.shape[1] == 25 and (np.ptp(places, axis=1) == 4).all()
    assert_even(places[:, 0, 0], range(15))
    assert_even(places[places[:, 0, 1] < 22, 0, 1], range(22))
    assert places[:, 0, 1].max() == 22  # of 22.5, so it is half as likely


def test_gaussian_patch():
    settings = (
        "min_patch_size: 3 max_patch_size: 6 min_gaussian_stddev: 0.1 max_gaussian_stddev: 0.1"
    )
    noise = np.array(images(GRAPH, f"random_patch_gaussian {{ {settings} }}", FLAT)) - 128
    assert noise[noise != 0].std() == pytest.approx(25.5, rel=0.03)
    inner = [patch for patch in noise.any(3) if patch.sum() == patch[1:-1, 1:-1].sum()]
    assert {patch.sum() for patch in inner} == {9, 16, 25}
    assert noise.any(axis=(0, 3)).all()


@on_both_forms
def test_crop_windows_obey_their_ranges(form):
    settings = "min_aspect_ratio: 1 max_aspect_ratio: 2 min_area: 0.2 max_area: 0.5"
    box = {BOXES: np.float32([[0.4, 0.4, 0.6, 0.6]])}
    for image in images(form, f"random_crop_image {{ {settings} }}", **box):
        height, width, _ = image.shape
        assert 0.95 <= width / height <= 2.05 and 0.2 <= height * width / 2400 <= 0.5
        assert (image[0, 0, :2] <= [17, 25]).all() and (image[-1, -1, :2] >= [24, 36]).all()


@on_both_forms
def test_ssd_operations_are_equally_likely(form):
    operations = [
        f"operations {{ min_aspect_ratio: {ratio} max_aspect_ratio: {ratio} min_area: 0.1 "
        f"max_area: 0.3 random_coef: {skip} }}"
        for ratio, skip in [(1, 0), (2, 0), (2, 1)]
    ]
    drawn = sizes(form, f"ssd_random_crop {{ {' '.join(operations)} }}")
    assert_even(drawn[:, 1] / drawn[:, 0], [1, 2, 1.5])


@pytest.mark.parametrize("name", ["crop", "crop_pad"])
@on_both_forms
def test_fixed_aspect_ratio_without_operations(form, name):
    drawn = sizes(form, f"ssd_random_{name}_fixed_aspect_ratio {{ aspect_ratio: 2 }}")
    assert np.abs(drawn[:, 1] - 2 * drawn[:, 0]).max() <= 1
    assert len(set(drawn[:, 0])) > 5


@on_both_forms
def test_crop_to_aspect_ratio_reaches_both_ends(form):
    cropped = images(form, "random_crop_to_aspect_ratio { aspect_ratio: 1.4 }")
    assert {image.shape for image in cropped} == {(40, 56, 3)}
    assert_even([image[0, 0, 1] for image in cropped], range(1, 6))


@on_both_forms
def test_canvas_sizes_and_offsets(form):
    drawn = sizes(form, "random_pad_image {}", image=RULER[:4, :6])
    assert_even(drawn[:, 0], range(4, 8))
    assert_even(drawn[:, 1], range(6, 12))
    padded = images(
        form, "random_absolute_pad_image { max_height_padding: 4 pad_color: [0, 0, 0] }"
    )
    assert_even([image.shape[:2] for image in padded], [(height, 60) for height in range(40, 44)])
    assert_even([image[:, 0, 2].argmax() for image in padded if len(image) == 43], range(3))


@on_both_forms
def test_padding_after_a_crop_goes_by_the_size_before_it(form):
    drawn = sizes(form, "ssd_random_crop_pad {}", image=RULER[:10, :10])
    assert_even(drawn[:, 0], range(10, 20))


@on_both_forms
def test_each_crop_is_padded_by_its_own_operation(form):
    operations = [
        f"operations {{ min_aspect_ratio: 1 max_aspect_ratio: 1 min_area: {area} "
        f"max_area: {area} min_padded_size_ratio: {ratios} max_padded_size_ratio: {ratios} "
        f"{color}: 7 }}"
        for area, ratios, color in [(0.25, [1, 2], "pad_color_r"), (1, [3, 1], "pad_color_b")]
    ]
    padded = images(form, f"ssd_random_crop_pad {{ {' '.join(operations)} }}", FLAT[:8, :8])
    found = [(i.shape[:2], (i == 128).sum() // 3, (i == 7).sum((0, 1)).argmax()) for i in padded]
    assert_even(found, [((8, 16), 16, 0), ((24, 8), 64, 2)])


@on_both_forms
def test_scales(form):
    assert_even(sizes(form, "random_image_scale {}", image=RULER[:4])[:, 0], range(2, 8))
    text = "random_square_crop_by_scale { scale_min: 0.5 scale_max: 1.5 num_scales: 3 }"
    assert_even(map(tuple, sizes(form, text)), [(30, 30), (60, 60), (90, 90)])
    text = "random_scale_crop_and_pad_to_square { output_size: 10 scale_min: 0.5 scale_max: 1 }"
    assert_even([np.count_nonzero(image[0, :, 2]) for image in images(form, text)], range(5, 10))


@on_both_forms
def test_square_crop_centres(form):
    text = "random_square_crop_by_scale { max_border: 36 scale_min: 0.5 scale_max: 0.5 }"
    centres = np.array([image[15, 15, :2] - 1 for image in images(form, text)])
    assert_even(centres[:, 0], range(18, 23))
    assert_even(centres[:, 1], range(18, 43))


def test_resize_methods_are_equally_likely():
    noise = np.random.default_rng(0).uniform(0, 255, [8, 8, 3]).astype(np.float32)
    resized = images(GRAPH, "random_resize_method { target_height: 5 target_width: 5 }", noise)
    sums = [image.sum() for image in resized]
    assert len(set(sums)) == 4
    assert_even(sums, sums)


@on_both_forms
def test_drop_probability(form):
    text = "drop_label_probabilistically { label: 1 drop_probability: 0.3 }"
    example = {CLASSES: np.tile([1, 2], 500)}
    if form != GRAPH:
        example |= {"image": FLAT, BOXES: np.zeros([1000, 4], np.float32)}
    kept = scenes.once(text, example, form)[CLASSES]
    assert (kept == 2).sum() == 500
    assert_rate(np.arange(500) < (kept == 1).sum(), 0.7)


def jitter(form, mode, box):
    text = f"random_jitter_boxes {{ ratio: 0.2 jitter_mode: {mode} }}"
    image = {} if form == GRAPH else {"image": FLAT}
    return scenes.once(text, {**image, BOXES: np.float32([box] * COUNT)}, form)[BOXES]


@pytest.mark.parametrize(
    ("mode", "low", "high", "independent_edges"),
    [
        ("DEFAULT", 0.8, 1.2, 4),
        ("EXPAND", 1, 1.2, 4),
        ("SHRINK", 0.8, 1, 4),
        ("EXPAND_SYMMETRIC", 1, 1.2, 2),
        ("SHRINK_SYMMETRIC", 0.8, 1, 2),
        ("EXPAND_SYMMETRIC_XY", 1, 1.2, 1),
        ("SHRINK_SYMMETRIC_XY", 0.8, 1, 1),
    ],
)
@on_both_forms
def test_jitter(form, mode, low, high, independent_edges):
    factors = np.abs(jitter(form, mode, [0.3, 0.4, 0.7, 0.6]) - 0.5) / [0.2, 0.1, 0.2, 0.1]
    for edge in factors.T:
        assert_uniform(edge, low, high)
    assert np.linalg.matrix_rank(factors, tol=1e-3) == independent_edges


@on_both_forms
def test_symmetric_jitter_keeps_the_centre_at_the_image_edge(form):
    boxes = jitter(form, "EXPAND_SYMMETRIC", [0.01, 0.5, 0.61, 0.5])
    np.testing.assert_allclose(boxes[:, :2] + boxes[:, 2:], [[0.62, 1]] * COUNT, atol=1e-6)
