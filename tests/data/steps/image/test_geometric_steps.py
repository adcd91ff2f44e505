"""Whatever a geometric step draws, the annotations stay on their objects."""

import numpy as np
import tensorflow as tf

from bakeline.data.tf.steps import forms, view
from tests.data.steps.image import scenes
from tests.data.steps.image.scenes import (
    BOXES,
    CLASSES,
    GRAPH,
    KEYPOINTS,
    MASKS,
    MORE_CHANNELS,
    VISIBLE,
    on_each_form,
)

SWAP = "keypoint_flip_permutation: [1, 0]"
RANGES = "min_aspect_ratio: 0.5 max_aspect_ratio: 2 min_area: 0.2 max_area: 0.6"
PADDED = "min_padded_size_ratio: [1, 1] max_padded_size_ratio: [1.5, 2]"
MOVING = [
    f"random_horizontal_flip {{ {SWAP} }}",
    f"random_vertical_flip {{ {SWAP} }}",
    "random_rotation90 { keypoint_rot_permutation: [1, 0] }",
    "random_crop_image { min_object_covered: 0.3 random_coef: 0.2 }",
    "random_crop_to_aspect_ratio { aspect_ratio: 0.5 }",
    "ssd_random_crop {}",
    "ssd_random_crop_fixed_aspect_ratio {}",
    "random_pad_image {}",
    "random_absolute_pad_image { max_height_padding: 20 max_width_padding: 9 }",
    "random_crop_pad_image { pad_color: [0, 0, 0] }",
    f"ssd_random_crop_pad {{ operations {{ {RANGES} {PADDED} }} "
    f"operations {{ {RANGES.replace('0.6', '0.9')} {PADDED} pad_color_g: 9 }} }}",
    "ssd_random_crop_pad_fixed_aspect_ratio {}",
    "random_square_crop_by_scale { max_border: 8 scale_min: 0.4 }",
]
RESAMPLING = [
    "random_image_scale { min_scale_ratio: 0.8 }",
    "resize_image { new_height: 60 new_width: 50 }",
    "random_resize_method { target_height: 60 target_width: 50 }",
    "random_downscale_to_target_pixels { min_target_pixels: 1500 max_target_pixels: 4000 }",
    "random_scale_crop_and_pad_to_square { output_size: 56 scale_min: 0.8 }",
]
CONCAT = "random_self_concat_image { concat_vertical_probability: 0.5 concat_horizontal_probability: 0.5 }"  # noqa: E501


def assert_rows_agree(result):
    ids = result[CLASSES]
    assert result["num_groundtruth_boxes"] == len(ids) == len(result[BOXES]) == len(result[MASKS])
    np.testing.assert_array_equal(result["groundtruth_area"], ids)
    np.testing.assert_array_equal(result["groundtruth_track_ids"], ids)
    np.testing.assert_array_equal(result["multiclass_scores"], ids.repeat(2))
    np.testing.assert_array_equal(result["groundtruth_keypoint_depths"][:, 0] // 10, ids)
    assert result["groundtruth_is_crowd"].shape == (0,)
    assert result["unknown"].tolist() == [7, 8, 9]
    shown = ~np.isnan(result[KEYPOINTS]).any(-1)
    np.testing.assert_array_equal(result[VISIBLE], shown)
    np.testing.assert_array_equal(result["groundtruth_keypoint_weights"], shown)


def extent(region):
    ys, xs = np.nonzero(region)
    return [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1]


def assert_on_objects(result, slack):
    size = np.array(result["image"].shape[:2])
    painted = result["image"] > 127
    assert set(np.unique(result[MASKS])) <= {0, 1}
    for row, label in enumerate(result[CLASSES]):
        box, mask = result[BOXES][row] * np.tile(size, 2), result[MASKS][row]
        if min(box[2:] - box[:2]) <= slack:
            continue  # a sliver, which may hold no pixel
        np.testing.assert_allclose(extent(mask), box, atol=slack)
        if label in result[CLASSES][:row] or label in result[CLASSES][row + 1 :]:
            assert painted[..., label - 1][mask > 0].all()
        else:
            np.testing.assert_allclose(extent(painted[..., label - 1]), box, atol=slack)
        for point in result[KEYPOINTS][row][result[VISIBLE][row]]:
            y, x = np.minimum(point * size, size - 1).astype(int)
            assert mask[y, x] and painted[y, x, label - 1]


@on_each_form("text", [*MOVING, CONCAT, *RESAMPLING])
def test_annotations_follow_the_pixels(form, text):
    example = scenes.scene(form=form)
    spec = scenes.step(text).specs(scenes.specs_of(example))
    assert spec["image"].shape[2] == 3
    computes_pixels = text in RESAMPLING or text.startswith(("random_pad", "random_absolute_pad"))
    assert spec["image"].dtype == (np.float32 if computes_pixels else np.uint8)
    assert spec[MASKS].dtype == np.uint8
    assert spec[BOXES].shape[1] == 4 and spec[KEYPOINTS].shape[1:] == (2, 2)
    for result in scenes.draws(text, example, 25, form):
        assert all(spec[k].fits(v.shape) and spec[k].dtype == v.dtype for k, v in result.items())
        if form == GRAPH:
            more = result[MORE_CHANNELS]
            assert more.dtype == np.uint8
            np.testing.assert_array_equal(more[..., 0] > 200, result["image"][..., 0] >= 200.5)
        assert_rows_agree(result)
        assert_on_objects(result, slack=2.5 if text in RESAMPLING else 1e-3)


@on_each_form("text", [*MOVING, CONCAT, *RESAMPLING])
def test_examples_without_objects(form, text):
    empty = scenes.scene(np.float32, form)
    empty = {k: v[:0] if k.startswith(("groundtruth", "multi")) else v for k, v in empty.items()}
    empty[MASKS] = np.zeros([0, 0, 0], np.float32)  # as from a record without size keys
    result = scenes.once(text, {**empty, "num_groundtruth_boxes": np.int32(0)}, form)
    assert result[BOXES].shape == (0, 4) and result["num_groundtruth_boxes"] == 0
    assert result[MASKS].dtype == np.float32 and len(result[MASKS]) == 0
    assert list(scenes.once(text, {"image": np.ones([1, 1, 3], np.uint8)}, form)) == ["image"]


def test_folded_steps_give_the_same_tensors_from_the_same_draws():
    steps = [scenes.step(MOVING[index]) for index in (0, 3, 1, 5, 0, 4)]
    (folded,) = view.fold(steps)

    def both(example, context):
        one_by_one, again = example, type(context)(context._origin, 0)
        for step in steps:
            one_by_one = forms.apply(step, one_by_one, again)
        return forms.apply(folded, example, context), one_by_one

    for together, apart in scenes.draws(both, scenes.scene(), 60):
        np.testing.assert_equal(together, apart)


def test_folded_steps_share_one_count_of_draws():
    """So a step's draws shift with those before it, as docs/architecture.md says."""
    never = scenes.step("random_vertical_flip { probability: 0 }")
    flip = scenes.step("random_horizontal_flip {}")

    def three_ways(example, context):
        def run(step, index):
            return forms.apply(step, example, type(context)(context._origin, index))["image"]

        return run(view.Folded((never, flip)), 0), run(flip, 0), run(flip, 1)

    results = scenes.draws(three_ways, {"image": scenes.scene()["image"]}, 20)
    for other in (1, 2):
        assert not all(np.array_equal(result[0], result[other]) for result in results)


def test_only_neighbours_fold():
    flip, crop, pad = (scenes.step(MOVING[index]) for index in (0, 3, 7))
    assert view.fold([flip, crop, pad, crop]) == (view.Folded((flip, crop)), pad, crop)


def test_a_view_does_not_read_pixels():
    example = {key: tf.constant(value) for key, value in scenes.scene().items()}
    encoded = {**example, "image": tf.constant("jpeg"), MASKS: tf.constant(["1", "2", "3"])}
    crop = scenes.step("random_crop_to_aspect_ratio { aspect_ratio: 0.4 }")
    whole = view.View.of(encoded, (scenes.HEIGHT, scenes.WIDTH))
    pending = view.reframe(crop, whole, scenes.context())
    kept = forms.apply(crop, example, scenes.context())[CLASSES].numpy()
    assert 0 < len(kept) < 3
    assert [int(name) for name in pending.example[MASKS].numpy()] == kept.tolist()


@on_each_form("text", [MOVING[4], MOVING[7], MOVING[9], MOVING[11]])
def test_masks_stored_at_another_size_follow_a_crop_or_pad(form, text):
    example = scenes.scene(form=form)
    halved = {**example, MASKS: example[MASKS][:, ::2, ::2]}
    np.testing.assert_equal(scenes.once(text, halved, form), scenes.once(text, example, form))


def test_steps_run_in_a_tf1_session():
    texts = [MOVING[0], MOVING[2], MOVING[5], MOVING[7], CONCAT, RESAMPLING[4]]

    def run():
        example = {key: tf.constant(value) for key, value in scenes.scene().items()}
        for record, text in enumerate(texts):
            example = forms.apply(scenes.step(text), example, scenes.context(record))
        return example

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        in_session = session.run(run())
    for key, value in run().items():
        np.testing.assert_allclose(in_session[key], value.numpy(), atol=1e-4)
