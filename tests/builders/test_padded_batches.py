"""Boxes and points can be located in a batch that pads its images."""

import types

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from numpy.testing import assert_allclose, assert_array_equal

import bakeline
from bakeline.builders import dataset_builder, image_resizer_builder, inputs
from bakeline.data.layouts import tensor
from bakeline.errors import ConfigError
from bakeline.protos.image_resizer_pb2 import ImageResizer
from bakeline.protos.pipeline_pb2 import TrainEvalPipelineConfig
from tests.detection_records import detection_record, pixels
from tests.support import reader, write_records

SIZES = np.array([[4, 12], [10, 6]])
BOX = [0.25, 0.5, 0.75, 1.0]
POINTS = {
    "o/keypoint/y": [0.25],
    "o/keypoint/x": [0.5],
    "o/densepose/num": [1],
    "o/densepose/part_index": [1],
    **{f"o/densepose/{name}": [value] for name, value in zip("yxvu", BOX, strict=True)},
}
IN_ORDER = "shuffle: false num_epochs: 1 kernel_device: CPU "
TURN = "step { random_rotation90 { probability: 1 } } "
WANTED = "include_true_image_shape: true "
UNWANTED = "include_true_image_shape: false "
RESIZE = "step { resize_image { new_height: 2 new_width: 2 } } "


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    records = [detection_record(pixels(*size), [BOX], labels=[1], extra=POINTS) for size in SIZES]
    return write_records(tmp_path_factory.mktemp("boxes") / "a", records)


@pytest.fixture(scope="module")
def tensors(tmp_path_factory):
    """These are much quicker to trace."""
    records = [
        tensor.encode({"image": pixels(*size), "groundtruth_boxes": np.float32([BOX])})
        for size in SIZES
    ]
    return write_records(tmp_path_factory.mktemp("tensors") / "a", records)


def model_batch(path, resizer, function=inputs.train_input, model=None, text=""):
    config = text_format.Merge(
        f"""model {{ ssd {{ num_classes: 1 image_resizer {{ {resizer} }}
            feature_extractor {{ type: "ssd_mobilenet_v2" }} }} }}""",
        TrainEvalPipelineConfig(),
    )
    records = reader(path, text=f"{IN_ORDER} num_keypoints: 1 load_dense_pose: true {text}")
    settings = config.train_config if function is inputs.train_input else config.eval_config
    dataset = function(settings, records, config.model, model, {"batch_size": 2})
    features, labels = next(dataset.as_numpy_iterator())
    return features | labels


def with_margin(images):
    return tf.pad(images, [[0, 0], [0, 3], [0, 1], [0, 0]]), tf.shape(images)[None, 1:]


PADDING_MODEL = types.SimpleNamespace(preprocess=with_margin)


@pytest.mark.parametrize(
    ("resizer", "options", "true_sizes", "padded"),
    [
        (
            "keep_aspect_ratio_resizer { min_dimension: 12 max_dimension: 24 }",
            {},
            [[8, 24], [20, 12]],
            (20, 24),
        ),
        (
            "pad_to_multiple_resizer { multiple: 8 }",
            {"function": inputs.eval_input},
            SIZES,
            (16, 16),
        ),
        ("pad_to_multiple_resizer { multiple: 8 }", {"model": PADDING_MODEL}, SIZES, (13, 13)),
    ],
)
def test_coordinates_are_fractions_of_the_batch(boxes, resizer, options, true_sizes, padded):
    batch = model_batch(boxes, resizer, **options)
    assert batch["image"].shape[1:3] == padded
    expected = np.tile(true_sizes, 2) * BOX / np.tile(padded, 2)
    assert_allclose(batch["groundtruth_boxes"][:, 0], expected, rtol=1e-6)
    assert_allclose(batch["groundtruth_keypoints"][:, 0, 0], expected[:, :2], rtol=1e-6)
    expected[:, 2:] = BOX[2:]  # v and u
    assert_allclose(batch["groundtruth_dp_surface_coords"][:, 0, 0], expected, rtol=1e-6)


def test_boxes_in_pixels_stay(boxes):
    step = "step { scale_boxes_to_pixel_coordinates {} }"
    batch = model_batch(boxes, "identity_resizer {}", text=step)
    assert_allclose(batch["groundtruth_boxes"][:, 0], np.tile(SIZES, 2) * BOX)


def test_a_model_whose_images_are_smaller_than_the_resizers_is_refused(boxes):
    with pytest.raises(tf.errors.InvalidArgumentError, match="would misplace their boxes"):
        model_batch(boxes, "fixed_shape_resizer { height: 16 width: 16 }", model=PADDING_MODEL)


def test_masks_of_another_size_are_scaled_before_they_are_padded():
    resize = image_resizer_builder.build(ImageResizer(pad_to_multiple_resizer={"multiple": 8}))
    _, masks, _ = resize(pixels(4, 6), tf.ones([1, 2, 3]))
    assert_array_equal(masks[0], np.pad(np.ones((4, 6)), [(0, 4), (0, 2)]))


@bakeline.kernel_step
def first_rows(image):
    return image[:8]


def top_rows(example):
    return {**example, "image": example["image"][:8]}


def test_the_true_shape_is_that_after_the_steps_and_before_padding(tensors, caplog):
    config = reader(tensors, text=IN_ORDER + TURN + WANTED)
    (batch,) = dataset_builder.build(config, 2, first_rows, spatial_image_shape=[16, 16])
    assert batch["true_image_shape"].dtype == tf.int32
    assert_array_equal(batch["true_image_shape"], [[8, 4, 3], [6, 10, 3]])
    assert not caplog.messages


@pytest.mark.parametrize("text", ["", WANTED])
def test_batches_on_the_device_have_the_true_shape(tensors, caplog, text):
    config = reader(tensors, text=IN_ORDER + TURN + text)
    (batch,) = dataset_builder.build_on_device(config, 2, first_rows, framework="array")
    assert_array_equal(batch["true_image_shape"], [[8, 4, 3], [6, 10, 3]])
    assert not caplog.messages


@pytest.mark.parametrize(
    ("records", "text", "options", "sizes"),
    [
        ("boxes", TURN, {}, SIZES[:, ::-1]),
        ("boxes", "step { random_horizontal_flip {} }", {}, SIZES),
        ("tensors", "", {"spatial_image_shape": [16, -1]}, SIZES),
        ("tensors", "", {"batch_size": 1, "spatial_image_shape": [16, 16]}, SIZES[:1]),
        ("tensors", "", {"batch_size": 1}, SIZES[:1]),
        ("tensors", "step { scale_boxes_to_pixel_coordinates {} }", {}, SIZES),
        ("tensors", RESIZE, {"spatial_image_shape": [16, 16]}, [[2, 2]] * 2),
        ("tensors", "", {"transform_input_data_fn": top_rows}, [[4, 12], [8, 6]]),
    ],
)
def test_a_padded_batch_has_the_true_shape(request, engine, caplog, records, text, options, sizes):
    config = reader(request.getfixturevalue(records), text=engine + IN_ORDER + text)
    batch = next(iter(dataset_builder.build(config, **{"batch_size": 2, **options})))
    assert_array_equal(batch["true_image_shape"], [[*size, 3] for size in sizes])
    assert not caplog.messages


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (RESIZE, {"batch_size": 2}),
        ("", {}),
        (UNWANTED, {"batch_size": 2}),
        (UNWANTED, {"batch_size": 2, "spatial_image_shape": [16, 16]}),
        (UNWANTED, {"batch_size": 2, "transform_input_data_fn": top_rows}),
    ],
)
def test_the_true_shape_is_left_out_if_needless_or_unwanted(tensors, engine, caplog, text, options):
    config = reader(tensors, text=engine + IN_ORDER + text)
    assert "true_image_shape" not in dataset_builder.build(config, **options).element_spec
    assert not caplog.messages


def test_batches_on_the_device_can_do_without_the_true_shape(tensors):
    config = reader(tensors, text=IN_ORDER + UNWANTED)
    (batch,) = dataset_builder.build_on_device(config, 2, framework="array")
    assert batch.keys() == {"image", "groundtruth_boxes"}


def test_the_true_shape_needs_an_image(tmp_path):
    path = write_records(tmp_path / "a", [tensor.encode({"x": [1]})])
    with pytest.raises(ConfigError, match="include_true_image_shape needs one decoded image"):
        dataset_builder.build(reader(path, text=WANTED))
