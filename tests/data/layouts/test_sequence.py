"""The tf.SequenceExample decoder."""

import numpy as np
import pytest
import tensorflow as tf

from bakeline.builders import dataset_builder
from bakeline.builders.decoder_builder import TfSequenceExampleDecoder
from tests.detection_records import pixels, png, sequence_record, write_label_map
from tests.support import reader, write_records

A, B, NONE = [0, 0, 0.5, 0.5], [0.25, 0.5, 1, 1], [0, 0, 0, 0]
FRAMES = [pixels(seed=seed) for seed in range(3)]


def record(text=(["dog"], ["cat", "Dog"], []), **changes):
    return sequence_record(FRAMES, [[A], [B, A], []], text, **changes)


@pytest.fixture
def label_map(tmp_path):
    dog = 'item { name: "dog" id: 2 display_name: "Dog" }'
    return write_label_map(tmp_path / "map", "cat", text=dog)


@pytest.fixture
def decode(label_map):
    def decode(record, **options):
        example = TfSequenceExampleDecoder(label_map, **options).decode(record)
        return {key: value.numpy().tolist() for key, value in example.items()}

    return decode


def test_frames_are_padded_to_the_most_boxes(decode):
    assert decode(record(lists={"region/is_annotated": [1, 1, 0]})) == {
        "image": [png(frame) for frame in FRAMES],
        "source_id": [b"frame-0", b"frame-1", b"frame-2"],
        "original_image_spatial_shape": [6, 8],
        "is_annotated": [True, True, False],
        "num_groundtruth_boxes": [1, 2, 0],
        "groundtruth_boxes": [[A, NONE], [B, A], [NONE, NONE]],
        "groundtruth_classes": [[2, -1], [1, -1], [-1, -1]],
        "groundtruth_weights": [[1, 0], [1, 1], [0, 0]],
    }


def test_options(decode):
    context = {
        "image/context_features": np.arange(4.0),
        "image/context_feature_length": 2,
        "image/context_features_image_id_list": ["a", "b"],
    }
    lists = {"region/label/confidence": [[0.5], [0.25, 1.0], []], "region/is_annotated": None}
    example = decode(
        record(context=context, lists=lists),
        load_context_features=True,
        load_context_image_ids=True,
        use_display_name=True,
        fully_annotated=True,
    )
    assert example["groundtruth_classes"] == [[2, -1], [1, 2], [-1, -1]]
    assert example["groundtruth_weights"] == [[0.5, 0], [0.25, 1], [0, 0]]
    assert example["is_annotated"] == [True] * 3
    assert example["context_features"] == [[0, 1], [2, 3]]
    assert example["context_features_image_id_list"] == [b"a", b"b"]


def test_a_sequence_without_boxes(decode):
    example = decode(sequence_record(FRAMES, [], []))
    assert example["groundtruth_boxes"] == example["groundtruth_classes"] == [[], [], []]
    assert example["num_groundtruth_boxes"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"lists": {"region/is_annotated": None}}, "region/is_annotated has"),
        ({"lists": {"image/source_id": ["a"]}}, "image/source_id has"),
        ({"lists": {"image/encoded": None}}, "no frames"),
        ({"lists": {"region/bbox/xmax": [[1.0, 1.0], [1.0], []]}}, "unequal lengths"),
        ({"context": {"image/height": None}}, "image/height"),
    ],
)
def test_broken_sequences_are_explained(decode, changes, words):
    with pytest.raises(tf.errors.InvalidArgumentError, match=words):
        decode(record(**changes))


def test_a_pipeline_reports_by_record(tmp_path, label_map, caplog):
    path = write_records(tmp_path / "data", [record([["dgo", "cat", "cat"], ["cat", "cat"], []])])
    config = reader(
        path, text=f'num_epochs: 1 label_map_path: "{label_map}" on_bad_annotation: KEEP'
    )
    dataset = dataset_builder.build(config)
    (example,) = dataset
    assert dataset.element_spec["groundtruth_boxes"].shape.as_list() == [None, None, 4]
    assert dataset.element_spec["original_image_spatial_shape"].shape.as_list() == [2]
    assert example["groundtruth_classes"].numpy().tolist() == [[-1, 1], [1, 1], [-1, -1]]
    near_miss = "record 0: 1 box(es) with text that nearly matches a name in the label map ('dgo')"
    assert near_miss in caplog.text
    assert "region/label/string: 3 for 1 in frame 0" in caplog.text
