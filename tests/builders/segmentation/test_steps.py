import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import preprocessor_builder
from bakeline.builders.dataset_builder import build
from bakeline.data.tf.steps.label_maps import spread_spots
from bakeline.errors import ConfigError
from tests.builders.segmentation.scenes import block, reader, scene, steps, write_block

IMAGE, LABELS = scene()


def applied(*texts, image=IMAGE, labels=LABELS, **options):
    function = preprocessor_builder.build(steps(*texts), **options)
    result = function({"image": image, "labels_class": labels[..., None], "other": 5})
    assert (result["image"].dtype, result["labels_class"].dtype) == (tf.float32, tf.uint8)
    assert result["other"] == 5
    return result["image"].numpy(), result["labels_class"].numpy()[..., 0]


@pytest.fixture(autouse=True)
def seeded():
    tf.random.set_seed(0)
    yield
    tf.random.set_seed(None)


def test_crops_reach_every_offset_and_flips_take_the_labels_along():
    windows = [LABELS[y : y + 5, x : x + 7] for y in (0, 1) for x in (0, 1)]
    possible = {w.tobytes() for window in windows for w in (window, window[:, ::-1])}
    seen = set()
    for _ in range(50):
        crop = "random_image_crop { crop_height: 5 crop_width: 7 }"
        image, labels = applied(crop, "random_horizontal_flip {}")
        np.testing.assert_array_equal(image[..., 0], labels)
        seen.add(labels.tobytes())
    assert seen == possible


def test_a_shrunken_example_is_padded_to_the_crop_with_the_ignore_label():
    image, labels = applied(
        "random_image_scale { min_scale_ratio: 0.4 max_scale_ratio: 0.4 }",  # 5 x 9 to 2 x 3
        "random_image_crop { crop_height: 3 crop_width: 4 }",
        image=scene(5, 9)[0],
        labels=scene(5, 9)[1],
        ignore_label=77,
    )
    kept = scene(5, 9)[1][::4, ::4]  # corners are aligned
    np.testing.assert_array_equal(labels, np.pad(kept, (0, 1), constant_values=77))
    np.testing.assert_array_equal(image[..., 0], np.pad(kept, (0, 1)))


def test_jitter_trades_height_for_width():
    step = "random_image_scale { min_scale_ratio: 1 max_scale_ratio: 1 aspect_jitter: 0.1 }"
    image, labels = scene(100, 100)
    sizes = {applied(step, image=image, labels=labels)[1].shape for _ in range(5)}
    assert len(sizes) > 1
    assert all(90 <= height < 110 and height + width in (199, 200) for height, width in sizes)


@pytest.mark.parametrize(("most", "size"), [(20, (12, 16)), (12, (9, 12))])
def test_the_aspect_ratio_is_kept(most, size):
    settings = f"min_dimension: 12 max_dimension: {most} resize_method: NEAREST_NEIGHBOR"
    image, labels = applied(
        f"aspect_ratio_image_resize {{ {settings} pad_to_max_dimension: true }}"
    )
    assert labels.shape == (most, most)
    assert (labels != 255).sum() == (labels[: size[0], : size[1]] != 255).sum() == np.prod(size)
    np.testing.assert_array_equal(np.where(image[..., 0], image[..., 0], 255), labels)


def test_color_steps_leave_the_labels_alone():
    gray, labels = applied("random_sat { min_scale: 0 max_scale: 0 }")
    np.testing.assert_allclose(gray, np.dstack([IMAGE.max(axis=2)] * 3), atol=1e-3)
    shifted, _ = applied("random_hue {}")
    np.testing.assert_allclose(shifted.max(axis=2), IMAGE.max(axis=2), atol=1e-3)
    assert np.abs(shifted - IMAGE).max() > 1
    np.testing.assert_array_equal(labels, LABELS)


def test_spots_are_cones_at_the_asked_rate():
    spot = spread_spots(tf.constant(np.pad([[1.0]], 2), tf.float32), 3).numpy()
    np.testing.assert_allclose(spot[2], [0, 0.1, 0.2, 0.1, 0], atol=1e-6)
    flat = np.full((100, 100, 3), 100, np.uint8)
    step = "salt_and_pepper { corrupt_ratio: 0.1 kern_size: 1 }"
    values, counts = np.unique(
        applied(step, image=flat, labels=flat[..., 0])[0].round(), return_counts=True
    )
    assert values.tolist() == [80, 100, 120]
    np.testing.assert_allclose(counts / flat.size, [0.0475, 0.905, 0.0475], atol=0.01)


def test_one_step_gives_a_function_and_kwargs_and_takes_the_other_key_names(caplog):
    (step,) = steps("random_image_crop { crop_height: 2 crop_width: 3 int_seed: 4 }")
    function, kwargs = preprocessor_builder.build(step)
    result = function({"input_image": IMAGE, "label_mask": LABELS[..., None]}, **kwargs)
    np.testing.assert_array_equal(result["input_image"][..., :1], result["label_mask"])
    assert result["label_mask"].shape == (2, 3, 1)
    assert "int_seed has no effect" in caplog.text


def test_sizes_become_static_and_padding_follows_the_reader(engine):
    config = reader(block(write_block("a", 1)) + engine + "ignore_label: [0]")
    fixed = steps("set_fixed_image_size { fixed_height: 6 fixed_width: 8 }")
    dataset = build(config, 1, steps=fixed, pad_to_shape="9,-1")
    assert dataset.element_spec["labels_class"].shape == (9, 8, 1)
    (example,) = dataset.as_numpy_iterator()
    np.testing.assert_array_equal(example["image"], np.pad(IMAGE, [(0, 3), (0, 0), (0, 0)]))
    np.testing.assert_array_equal(example["labels_class"], example["image"][..., :1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad_to_shape": (5, 8)}, "exceeds the 5 x 8 of pad_to_shape"),
        ({"steps": steps("random_image_crop { crop_height: 7 crop_width: 2 }")}, "too small"),
        ({"steps": steps("set_fixed_image_size { fixed_height: 7 fixed_width: 8 }")}, "promises 7"),
    ],
)
def test_an_image_that_does_not_fit_is_named(options, message, engine):
    config = reader(block(write_block("a", 1)) + engine)
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"a, record 0: .*6 x 8 .*{message}"):
        list(build(config, 1, **options))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("random_image_crop { crop_height: 2 }", "crop_width is 0"),
        ("random_image_crop { crop_height: 2 crop_width: 2 images_channel_dim: 1 }", "has 3 chan"),
        ("random_image_scale { min_scale_ratio: 3 }", "min_scale_ratio is 3"),
    ],
)
def test_wrong_steps_are_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        applied(text)


def test_a_size_that_is_known_not_to_fit_is_refused_while_building():
    config = reader(block(write_block("a", 1), "height: 6 width: 8"))
    with pytest.raises(ConfigError, match="pad_to_shape cannot cut the image's 6"):
        build(config, 1, pad_to_shape="5,8")


@pytest.mark.parametrize("shape", ["9", "a,b", "0,4", (1, 2, 3), (1.5, 2), 7])
def test_wrong_shapes_are_refused(shape):
    with pytest.raises(ConfigError, match="pad_to_shape is"):
        build(reader(block("a")), 1, pad_to_shape=shape)
