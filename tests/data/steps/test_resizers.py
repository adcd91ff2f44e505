import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from hypothesis import given
from hypothesis import strategies as st

from bakeline.builders import image_resizer_builder
from bakeline.builders.planning import model_normalization
from bakeline.data.steps.detection import resizers
from bakeline.data.tf.steps.normalizing import preprocess
from bakeline.data.tf.steps.resizers import GraphResizer
from bakeline.protos.image_resizer_pb2 import ImageResizer
from bakeline.protos.model_pb2 import DetectionModel
from tests.detection_records import pixels

SIDES = st.integers(1, 40)


def build(text):
    return image_resizer_builder.build(text_format.Parse(text, ImageResizer()))


@pytest.mark.parametrize(
    ("text", "size", "true_size", "padded_size"),
    [
        ("identity_resizer {}", (5, 7), (5, 7), (5, 7)),
        ("fixed_shape_resizer { height: 3 width: 9 }", (5, 7), (3, 9), (3, 9)),
        ("keep_aspect_ratio_resizer {min_dimension: 8 max_dimension: 99}", (4, 6), (8, 12), None),
        ("keep_aspect_ratio_resizer {min_dimension: 8 max_dimension: 9}", (6, 4), (9, 6), None),
        # 2.5 rounds to even, and 0.04 must not become an empty image.
        ("keep_aspect_ratio_resizer {min_dimension: 2 max_dimension: 9}", (4, 5), (2, 2), None),
        ("keep_aspect_ratio_resizer {min_dimension: 4 max_dimension: 4}", (1, 99), (1, 4), None),
        (
            "keep_aspect_ratio_resizer {min_dimension: 2 max_dimension: 9 pad_to_max_dimension: 1}",
            (4, 6),
            (2, 3),
            (9, 9),
        ),
        ("conditional_shape_resizer { size_threshold: 4 }", (7, 8), (3, 4), None),
        ("conditional_shape_resizer { size_threshold: 9 }", (7, 8), (7, 8), None),
        ("conditional_shape_resizer {condition: SMALLER size_threshold: 6}", (4, 5), (6, 7), None),
        ("pad_to_multiple_resizer { multiple: 4 }", (5, 8), (5, 8), (8, 8)),
    ],
)
@pytest.mark.parametrize("count", [0, 2])
def test_sizes(text, size, true_size, padded_size, count):
    image, masks, true_shape = build(text)(tf.ones([*size, 3]), tf.ones([count, *size]))
    wanted = np.zeros(padded_size or true_size)
    wanted[: true_size[0], : true_size[1]] = 1
    assert true_shape.numpy().tolist() == [*true_size, 3]
    np.testing.assert_array_equal(image, np.stack([wanted] * 3, axis=2))
    np.testing.assert_array_equal(masks, np.stack([wanted] * 2)[:count])


def test_sampling_has_no_half_pixel_centres():
    image, _ = build("fixed_shape_resizer { height: 1 width: 4 }")([[[0.0], [8.0]]])
    assert image.numpy().ravel().tolist() == [0, 4, 8, 8]


def test_the_conditional_resizer_aligns_corners():
    resize = build("conditional_shape_resizer { condition: SMALLER size_threshold: 2 }")
    image, _ = resize([[[0.0], [9.0]]])
    np.testing.assert_allclose(image[0, :, 0], [0, 3, 6, 9])


def test_gray_comes_after_colored_padding():
    resize = build("""keep_aspect_ratio_resizer { min_dimension: 1 max_dimension: 2
        pad_to_max_dimension: true per_channel_pad_value: [100, 0, 0]
        convert_to_grayscale: true }""")
    image, true_shape = resize([[[0.0, 100.0, 0.0]]])
    np.testing.assert_allclose(image[..., 0], [[58.7, 29.89], [29.89, 29.89]], rtol=1e-6)
    assert true_shape.numpy().tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="3 values, but the image has 4 channels"):
        resize(tf.ones([1, 1, 4]))


@given(SIDES, SIDES, SIDES, SIDES, st.booleans())
def test_masks_match_the_nearest_neighbour_op(height, width, first, second, aligned):
    resize = resizers.FixedShape(height=first, width=second)
    if aligned:
        condition = "GREATER" if second % 2 else "SMALLER"
        resize = resizers.ConditionalShape(condition=condition, size_threshold=first)
    masks = pixels(height, width).transpose(2, 0, 1)
    image, resized, _ = GraphResizer(resize)(tf.zeros([height, width, 3]), masks)
    wanted = tf.compat.v1.image.resize_nearest_neighbor(masks[..., None], image.shape[:2], aligned)
    assert resized.dtype == tf.uint8
    np.testing.assert_array_equal(resized, wanted[..., 0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs one of: keep_aspect"),
        ("keep_aspect_ratio_resizer { min_dimension: 9 max_dimension: 8 }", "9 > 8"),
        ("conditional_shape_resizer { condition: INVALID }", "GREATER or SMALLER"),
        ("pad_to_multiple_resizer { multiple: -1 }", "multiple is -1"),
        ("fixed_shape_resizer { width: 0 }", "In fixed_shape_resizer: width is 0"),
    ],
)
def test_wrong_configs_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        build(text)


def test_other_messages_are_refused():
    with pytest.raises(ValueError, match="Expected an ImageResizer"):
        image_resizer_builder.build("fixed_shape_resizer {}")


RGB = np.array([51.0, 102.0, 255.0])
MEANS = np.array([123.68, 116.779, 103.939])
STEP_A = "bgr_ordering: true channel_means: [1, 2, 3] channel_stds: [2, 4, 8]"


@pytest.mark.parametrize(
    ("model", "extractor", "settings", "formula"),
    [
        ("ssd", "ssd_mobilenet_v2_keras", "", lambda x: x / 127.5 - 1),
        ("ssd", "ssd_resnet50_v1_fpn", "", lambda x: x - MEANS),
        (
            "ssd",
            "ssd_efficientnet-b3_bifpn_keras",
            "",
            lambda x: (x / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225],
        ),
        ("faster_rcnn", "faster_rcnn_resnet101", "", lambda x: x - MEANS),
        ("faster_rcnn", "faster_rcnn_inception_resnet_v2", "", lambda x: x / 127.5 - 1),
        ("center_net", "hourglass_52", "", lambda x: x),
        ("center_net", "hourglass_104", STEP_A, lambda x: (x[::-1] - [1, 2, 3]) / [2, 4, 8]),
        ("center_net", "resnet_v2_50", "bgr_ordering: true", lambda x: x[::-1] / 127.5 - 1),
        ("center_net", "resnet_v1_18_fpn", "", lambda x: (x - MEANS)[::-1]),
        ("center_net", "mobilenet_v2_fpn", STEP_A, lambda x: x / 127.5 - 1),
    ],
)
def test_normalisation_follows_the_feature_extractor(model, extractor, settings, formula):
    text = f'{model} {{ feature_extractor {{ type: "{extractor}" {settings} }} }}'
    config = text_format.Parse(text, DetectionModel())
    normalizing = model_normalization.build(config, resizers.PadToMultiple(multiple=2))
    image, true_shape = preprocess(normalizing, tf.constant(RGB, tf.float32, [1, 1, 3]), [1, 1])
    padding = np.zeros(3) if model == "ssd" else formula(np.zeros(3))
    np.testing.assert_allclose(image[0], [formula(RGB), padding], atol=1e-4)
    assert true_shape.numpy().tolist() == [1, 1, 3]


def test_unknown_feature_extractors_do_not_pass_in_silence():
    config = DetectionModel(ssd={"feature_extractor": {"type": "ssd_resnet_50"}})
    with pytest.raises(ValueError, match='"ssd_resnet_50" is unknown'):
        model_normalization.build(config, resizers.Resizer())
    config = DetectionModel(center_net={"feature_extractor": {"type": "hourglas_104"}})
    with pytest.raises(ValueError, match='Did you mean "hourglass_104"'):
        model_normalization.build(config, resizers.Resizer())


@pytest.mark.parametrize(
    "text",
    [
        "identity_resizer {}",
        "fixed_shape_resizer { height: 3 width: 9 convert_to_grayscale: true }",
        "keep_aspect_ratio_resizer { min_dimension: 2 max_dimension: 9 pad_to_max_dimension: true"
        " per_channel_pad_value: [1, 2, 3] }",
        "conditional_shape_resizer { size_threshold: 4 }",
        "pad_to_multiple_resizer { multiple: 4 }",
    ],
)
def test_a_batch_is_resized_as_its_images_are(text):
    resize, images = build(text), np.stack([pixels(5, 7, seed=seed) for seed in (0, 1)])
    masks = (images > 128).astype(np.uint8).transpose(0, 3, 1, 2)
    first, second = map(resize, images, masks)
    resized, resized_masks, true_shape = resize(images, masks)
    np.testing.assert_allclose(resized, [first[0], second[0]], atol=1e-4)
    np.testing.assert_array_equal(resized_masks, [first[1], second[1]])
    np.testing.assert_array_equal(true_shape, first[2])


def test_a_traced_batch_keeps_its_static_shape():
    resize = tf.function(build("fixed_shape_resizer { height: 3 width: 9 }"), autograph=False)
    specs = tf.TensorSpec([2, None, None, 3], tf.uint8), tf.TensorSpec([2, None, None, None])
    image, masks, _ = resize.get_concrete_function(*specs).structured_outputs
    assert (image.shape.as_list(), masks.shape.as_list()) == ([2, 3, 9, 3], [2, None, 3, 9])
