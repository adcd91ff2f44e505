"""The tf.Example decoder's annotations, on cases worked by hand."""

import dataclasses
import re

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from bakeline.builders import dataset_builder, decoder_builder
from bakeline.builders.decoder_builder import TfExampleDecoder
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.data.tf.layouts import detection
from bakeline.data.tf.layouts.vocabulary import lookup
from bakeline.errors import ConfigError
from bakeline.protos.input_reader_pb2 import PNG_MASKS
from tests.detection_records import detection_record, pixels, png, write_label_map
from tests.support import reader, write_records

BOXES = [[0, 0, 0.5, 0.5], [0.25, 0.5, 1, 1]]
NAN = float("nan")
TREE = """
item { name: "pet" id: 7 descendant_ids: [2, 9] keypoints { id: 1 label: "nose" } }
item { name: "cat" id: 2 ancestor_ids: 7 keypoints { id: 0 label: "tail" } }
item { name: "dog" id: 9 ancestor_ids: 7 }
item { name: "rock" id: 3 }
"""


def decode(record, **options):
    return {k: v.numpy() for k, v in TfExampleDecoder(**options).decode(record).items()}


@pytest.fixture
def tree(tmp_path):
    return write_label_map(tmp_path / "tree.pbtxt", text=TREE)


def test_missing_lists_are_empty_but_weights_are_ones(caplog):
    example = decode(detection_record(boxes=BOXES, labels=[3, 1], text=["ignored", "too"]))
    assert_array_equal(example["groundtruth_boxes"], BOXES)
    assert example["groundtruth_classes"].tolist() == [3, 1]
    assert example["groundtruth_weights"].tolist() == [1, 1]
    assert example["groundtruth_area"].shape == example["groundtruth_is_crowd"].shape == (0,)
    assert example["num_groundtruth_boxes"] == 2
    assert example["original_image_spatial_shape"].tolist() == [6, 8]
    assert not caplog.records


@pytest.mark.parametrize(
    ("use_display_name", "ids"), [(False, [2, 3, 3, -1, -1]), (True, [1, 3, 3, -1, -1])]
)
def test_text_matches_names_and_display_names(tmp_path, use_display_name, ids):
    items = """item { name: "a" id: 1 display_name: "b" } item { name: "b" id: 2 }
               item { name: "c" id: 3 display_name: "a" }"""
    example = decode(
        detection_record(boxes=BOXES[:1] * 5, labels=[1] * 5, text=["b", "a", "c", "C", ""]),
        label_map_proto_file=write_label_map(tmp_path / "map", text=items),
        use_display_name=use_display_name,
    )
    assert example["groundtruth_classes"].tolist() == ids


def test_labels_pass_where_there_is_no_text(tree):
    example = decode(detection_record(boxes=BOXES, labels=[99, 0]), label_map_proto_file=tree)
    assert example["groundtruth_classes"].tolist() == [99, 0]


@given(st.dictionaries(st.text("ab\0é", max_size=4), st.integers(0, 99)), st.data())
def test_a_vocabulary_agrees_with_a_dict(ids, data):
    text = data.draw(st.lists(st.text("ab\0é", max_size=9) | st.sampled_from([*ids, ""])))
    found = lookup(Vocabulary.of(ids), tf.constant(text, tf.string))
    assert found.numpy().tolist() == [ids.get(name, -1) if name else -1 for name in text]


def test_a_large_vocabulary():
    names = [f"/m/{number:05}" for number in range(20_000)]
    vocabulary = Vocabulary(tuple(names), tuple(range(20_000)))
    assert_array_equal(lookup(vocabulary, tf.constant(names)), range(20_000))


def test_the_hierarchy_repeats_every_key_of_a_box(tree):
    masks = np.eye(2, dtype=np.float32).reshape(2, 1, 2)
    extra = {
        "o/mask": masks,
        "o/area": [5.0, 6.0],
        "o/track/label": [10, 11],
        "o/keypoint/y": [0.25, 0.5],
        "o/keypoint/x": [0.5, 0.75],
        "o/class/multiclass_scores": [1.0, 2.0, 3.0, 4.0],
    }
    example = decode(
        detection_record(pixels(1, 2), BOXES, text=["dog", "rock"], extra=extra),
        label_map_proto_file=tree,
        expand_hierarchy_labels=True,
        load_instance_masks=True,
        load_track_id=True,
        load_multiclass_scores=True,
        num_keypoints=1,
    )
    assert example["groundtruth_classes"].tolist() == [7, 9, 3]
    assert example["num_groundtruth_boxes"] == 3
    assert_array_equal(example["groundtruth_boxes"], np.array(BOXES)[[0, 0, 1]])
    assert_array_equal(example["groundtruth_instance_masks"], masks[[0, 0, 1]])
    assert example["groundtruth_area"].tolist() == [5, 5, 6]
    assert example["groundtruth_track_ids"].tolist() == [10, 10, 11]
    assert example["groundtruth_keypoints"][:, 0, 0].tolist() == [0.25, 0.25, 0.5]
    assert example["multiclass_scores"].tolist() == [1, 2, 1, 2, 3, 4]
    assert example["groundtruth_difficult"].shape == (0,)


@pytest.mark.parametrize(
    ("labels", "confidences", "expected"),
    [
        ([9, 3, 2], [1.0, 0.5, 1.0], ([3, 2, 7, 9], [0.5, 1, 1, 1])),
        ([7, 50], [0.0, 1.0], ([50, 2, 7, 9], [1, 0, 0, 0])),
        ([9, 2], [], ([9, 2], [])),
    ],
)
def test_the_hierarchy_expands_image_labels(tree, labels, confidences, expected):
    record = detection_record(
        extra={"image/class/label": labels, "image/class/confidence": confidences}
    )
    example = decode(record, label_map_proto_file=tree, expand_hierarchy_labels=True)
    assert example["groundtruth_image_classes"].tolist() == expected[0]
    assert example["groundtruth_image_confidences"].tolist() == expected[1]


@pytest.mark.parametrize(
    ("visibility", "visible"),
    [([0, 1, 2, 0], [0, 1, 1, 0]), ([], [1, 1, 1, 0]), ([0], [1, 1, 1, 0])],
)
def test_hidden_keypoints_are_nan(visibility, visible):
    extra = {
        "o/keypoint/y": [0.5] * 4,
        "o/keypoint/x": [0.25, 0.25, 0.25, NAN],
        "o/keypoint/visibility": visibility,
        "o/keypoint/z": [1.0, 2.0, 3.0, 4.0],
    }
    record = detection_record(boxes=BOXES, extra=extra)
    example = decode(record, num_keypoints=2, load_keypoint_depth_features=True)
    visible = np.reshape(visible, (2, 2)).astype(bool)
    assert_array_equal(example["groundtruth_keypoint_visibilities"], visible)
    points = np.where(visible[..., None], [0.5, 0.25], NAN)
    assert_array_equal(example["groundtruth_keypoints"], points)
    assert example["groundtruth_keypoint_depths"].tolist() == [[1, 2], [3, 4]]
    assert example["groundtruth_keypoint_depth_weights"].tolist() == [[0, 0], [0, 0]]


def test_named_keypoints_move_to_their_slots_with_their_depths(tree, caplog):
    extra = {
        "o/keypoint/text": ["nose", "tail", "Tail", "nose"],
        **dict.fromkeys(["o/keypoint/y", "o/keypoint/x", "o/keypoint/z"], (0.25, 0.5, 0.75, 1.0)),
    }
    example = decode(
        detection_record(boxes=BOXES, extra=extra),
        label_map_proto_file=tree,
        num_keypoints=3,
        use_keypoint_label_map=True,
        load_keypoint_depth_features=True,
    )
    assert_array_equal(example["groundtruth_keypoints"][..., 0], [[0.5, 0.25, NAN], [NAN, 1, NAN]])
    assert example["groundtruth_keypoint_depths"].tolist() == [[0.5, 0.25, 0], [0, 1, 0]]
    assert """('Tail'). Did you mean "tail"?""" in caplog.text


def test_dense_pose_is_split_by_box_and_may_be_absent():
    extra = {"o/densepose/num": [1, 2], "o/densepose/part_index": [5, 6, 7]}
    extra |= {f"o/densepose/{name}": np.arange(3.0) + 10 * i for i, name in enumerate("yxvu")}
    example = decode(detection_record(boxes=BOXES, extra=extra), load_dense_pose=True)
    assert example["groundtruth_dp_part_ids"].tolist() == [[5, 0], [6, 7]]
    assert example["groundtruth_dp_surface_coords"][0].tolist() == [[0, 10, 20, 30], [0] * 4]
    example = decode(detection_record(boxes=BOXES), load_dense_pose=True)
    assert example["groundtruth_dp_surface_coords"].shape == (0, 0, 4)


def test_for_a_model_all_is_decoded_but_the_pixels():
    masks = [png(np.eye(6, 8) * 7), png(np.zeros((6, 8)))]
    record = detection_record(boxes=BOXES, labels=[1, 2], extra={"o/mask": masks})
    layout = TfExampleDecoder(load_instance_masks=True, instance_mask_type=PNG_MASKS).layout
    parsed = detection.decode(dataclasses.replace(layout, for_model=True), record)
    decoded = detection.decode(layout, record)
    assert parsed.pop("image") == png(decoded["image"])
    assert parsed.pop("groundtruth_instance_masks").numpy().tolist() == masks
    assert_array_equal(decoded["groundtruth_instance_masks"], [np.eye(6, 8), np.zeros((6, 8))])
    assert len(decoded) == len(parsed) + 3
    for key, value in parsed.items():
        assert_array_equal(value, decoded[key])


@pytest.mark.parametrize(
    ("box", "words"),
    [
        ([10, 20, 30, 40], "in pixels ([10.0, 20.0, 30.0, 40.0])"),
        ([0, -0.1, 1, 1], "beyond [0, 1]"),
        ([0.5, 0, 0.25, 1], "maximum below the minimum"),
        ([0.5, 0, 0.5, 1], "zero area"),
        ([0, NAN, 1, 1], "NaN"),
    ],
)
def test_suspect_boxes_are_kept_and_reported_once(box, words, caplog):
    example = decode(detection_record(boxes=[box, [0, 0, 1.0000001, 1], box]))
    assert_array_equal(example["groundtruth_boxes"][0], np.float32(box))
    (message,) = caplog.messages
    assert message.startswith("2 box(es)")
    assert words in message


def test_unknown_text_warns_or_fails_with_its_record(tmp_path, tree, caplog):
    records = [detection_record(boxes=BOXES, text=["cat", name]) for name in ("dog", "Dog")]
    config = reader(write_records(tmp_path / "data", records), text="num_epochs: 1 shuffle: false")
    config.label_map_path, config.on_bad_annotation = tree, config.KEEP
    classes = [e["groundtruth_classes"].numpy().tolist() for e in dataset_builder.build(config)]
    assert classes == [[2, 9], [2, -1]]
    # TensorFlow puts a backslash before the quotes in an error.
    finding = r"""data, record 1: 1 box\(es\) with text .*Dog.*Did you mean \\?"dog"""
    assert re.search(finding, caplog.text)
    config.strict = True
    with pytest.raises(tf.errors.InvalidArgumentError, match=finding):
        list(dataset_builder.build(config))


def test_an_iterator_with_a_label_map_checkpoints(tmp_path, tree):
    records = [detection_record(boxes=BOXES[:1], text=[name]) for name in ("cat", "yak", "dog")]
    config = reader(write_records(tmp_path / "data", records), text="num_epochs: 1 shuffle: false")
    config.label_map_path = tree
    iterator = iter(dataset_builder.build(config))
    next(iterator)
    checkpoint = tf.train.Checkpoint(iterator=iterator)
    path = checkpoint.write(str(tmp_path / "checkpoint"))
    list(iterator)
    checkpoint.read(path)
    assert [example["groundtruth_classes"].numpy().tolist() for example in iterator] == [[], [9]]


def test_uneven_lists_are_reported(tmp_path):
    record = detection_record(boxes=BOXES, labels=[1, 2], extra={"o/area": [1.0]})
    config = reader(write_records(tmp_path / "data", [record]), text="strict: true num_epochs: 1")
    with pytest.raises(tf.errors.InvalidArgumentError, match="groundtruth_area: 1 for 2"):
        next(iter(dataset_builder.build(config)))


@pytest.mark.parametrize(
    ("extra", "options", "words"),
    [
        ({"o/bbox/xmin": [0.5]}, {}, "unequal lengths"),
        ({"o/class/label": [1.5, 2.5]}, {}, "image/object/class/label"),
        ({"o/mask": [1.0] * 5}, {"load_instance_masks": True}, "image/height times image/width"),
        ({"o/keypoint/y": [0.5], "o/keypoint/x": [0.5]}, {"num_keypoints": 2}, "num_keypoints"),
        ({}, {"num_additional_channels": 2}, "num_additional_channels is 2"),
        ({}, {"load_context_features": True}, "image/context_feature_length"),
        ({"o/densepose/num": [1, 0]}, {"load_dense_pose": True}, "must add up"),
        ({"o/class/text": ["cat", "yak"]}, {"expand_hierarchy_labels": True}, "not in the label"),
    ],
)
def test_broken_annotations_are_explained(tree, extra, options, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        decode(detection_record(boxes=BOXES, extra=extra), label_map_proto_file=tree, **options)


@pytest.mark.parametrize(
    "text",
    [
        "expand_labels_hierarchy: true",
        "use_keypoint_label_map: true num_keypoints: 1",
        "input_type: TF_SEQUENCE_EXAMPLE",
    ],
)
def test_options_that_need_a_label_map(text):
    with pytest.raises(ConfigError, match="needs a label map"):
        decoder_builder.build(reader(text=text))


def test_a_repeated_keypoint_is_refused(tmp_path):
    item = 'item { name: "a" id: 1 keypoints { id: 0 label: "x" } keypoints { id: 0 label: "y" } }'
    path = write_label_map(tmp_path / "map", text=item)
    with pytest.raises(ConfigError, match="repeats"):
        TfExampleDecoder(label_map_proto_file=path, num_keypoints=2, use_keypoint_label_map=True)


def test_every_option_runs_in_a_one_shot_iterator_without_initializers(tree):
    config = reader(
        text=f"""input_type: INPUT_DEFAULT label_map_path: "{tree}" expand_labels_hierarchy: true
        load_instance_masks: true mask_type: PNG_MASKS num_keypoints: 2 use_keypoint_label_map: true
        load_keypoint_depth_features: true load_multiclass_scores: true load_dense_pose: true
        load_track_id: true num_additional_channels: 1 load_context_features: true"""
    )
    extra = {
        "image/additional_channels/encoded": png(np.full((6, 8), 9)),
        "image/context_feature_length": 2,
    }
    masks = {"o/mask": [png(np.eye(6, 8))] * 2}
    records = [
        detection_record(boxes=BOXES, text=["cat", "rock"], extra=extra | masks),
        detection_record(extra=extra),
    ]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = tf.data.Dataset.from_tensor_slices(records)
        dataset = dataset.map(decoder_builder.build(config).decode)
        example = tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()
        full, empty = session.run(example), session.run(example)
    assert example["groundtruth_keypoints"].shape.as_list() == [None, 2, 2]
    assert example["groundtruth_boxes"].shape.as_list() == [None, 4]
    assert example["image_additional_channels"].shape.as_list() == [None, None, 1]
    assert full["groundtruth_classes"].tolist() == [2, 7, 3]
    assert_array_equal(full["groundtruth_instance_masks"], [np.eye(6, 8)] * 3)
    assert (full["image_additional_channels"] == 9).all()
    assert empty["groundtruth_instance_masks"].shape == (0, 6, 8)
    assert empty["context_features"].shape == (0, 2)
