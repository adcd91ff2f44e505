"""By default, an annotation that reaches a model is right. The values are worked by hand."""

import io
import itertools
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from PIL import Image

from bakeline.builders import dataset_builder, inputs
from bakeline.builders.decoder_builder import TfExampleDecoder
from bakeline.data.layouts import tensor
from bakeline.data.layouts.vocabulary import Vocabulary
from bakeline.errors import ConfigError, DataError
from bakeline.protos import pipeline_pb2
from tests.detection_records import (
    detection_record,
    feature,
    pixels,
    png,
    sequence_record,
    write_label_map,
)

GOOD, OTHER = [0.25, 0.25, 0.5, 0.75], [0.5, 0.5, 1.0, 1.0]
REFUSED = (DataError, tf.errors.InvalidArgumentError)
SMALL_CROP = "step { random_crop_image { min_object_covered: 0 max_area: 0.2 overlap_thresh: 0 } }"
MASKS = " load_instance_masks: true mask_type: PNG_MASKS "


@pytest.fixture
def pets(tmp_path):
    return f' label_map_path: "{write_label_map(tmp_path / "map.pbtxt", "cat", "dog")}" '


def boxes_of(config):
    return [each["groundtruth_boxes"].numpy().tolist() for each in dataset_builder.build(config)]


def train_input(config, train="", model=None):
    text = f"""model {{ ssd {{ num_classes: 2 feature_extractor {{ type: "ssd_mobilenet_v2" }}
      image_resizer {{ fixed_shape_resizer {{ height: 8 width: 8 }} }} }} }}
      train_config {{ batch_size: 1 {train} }}"""
    pipeline = text_format.Merge(text, pipeline_pb2.TrainEvalPipelineConfig())
    return inputs.train_input(pipeline.train_config, config, pipeline.model, model)


def points(*values):
    return {"o/keypoint/y": list(values), "o/keypoint/x": list(values)}


BAD_OBJECTS = {
    "seem to be in pixels": {"boxes": [GOOD, [4, 4, 20, 20]]},
    "maximum below the minimum": {"boxes": [GOOD, [0.75, 0.75, 0.25, 0.25]]},
    "NaN or infinite": {"boxes": [GOOD, [0, 0, np.nan, 1]]},
    "class below 0": {"labels": [1, -3]},
    "nearly matches.*Did you mean .{1,2}dog": {"text": ["cat", "Dog"]},
    "keypoints seem to be in pixels": {"extra": points(0.3, 17.0)},
}


def bad_record(cause):
    usual = {"boxes": [GOOD, OTHER], "labels": [1, 2], "extra": points(0.3, 0.6)}
    return detection_record(**usual | BAD_OBJECTS[cause])


def test_a_bad_object_is_an_error_that_names_its_record(config, engine, pets):
    text = engine + pets + "num_keypoints: 1 on_bad_record: SKIP"
    records = [*map(bad_record, BAD_OBJECTS), detection_record(boxes=[OTHER], labels=[1])]
    assert boxes_of(config(records, text)) == [[OTHER]]
    for cause in ("seem to be in pixels", "nearly matches.*Did you mean .{1,2}dog"):
        with pytest.raises(REFUSED, match=f"record 0: 1 .*{cause}.*on_bad_annotation: DROP"):
            boxes_of(config([bad_record(cause)], engine + pets))


def test_drop_leaves_out_just_that_object_and_counts_it(config, engine, pets, caplog):
    text = engine + pets + "num_keypoints: 1 on_bad_annotation: DROP"
    for example in dataset_builder.build(config(list(map(bad_record, BAD_OBJECTS)), text)):
        assert example["groundtruth_boxes"].numpy().tolist() == [GOOD]
        assert example["groundtruth_classes"].numpy().tolist() == [1]
        assert example["groundtruth_keypoints"].numpy() == pytest.approx(np.full((1, 1, 2), 0.3))
        assert example["num_groundtruth_boxes"] == 1
    assert caplog.text.count("They are dropped.") == len(BAD_OBJECTS)


def test_real_datas_flaws_are_mended_by_default(config, engine, pets):
    boxes = [GOOD, [0.5, 0.5, 0.5, 0.75], [-0.25, 0.5, 1.125, 1], [1, 0, 1.5, 1], OTHER]
    record = detection_record(boxes=boxes, text=["cat", "cat", "dog", "dog", "car"])
    assert boxes_of(config([record], engine + pets)) == [[GOOD, [0, 0.5, 1, 1]]]
    assert boxes_of(config([record], engine + pets + "on_bad_annotation: KEEP")) == [boxes]
    decoded = TfExampleDecoder().decode(tf.constant(record))
    assert decoded["groundtruth_boxes"].numpy().tolist() == boxes


@pytest.mark.parametrize("policy", ["FAIL", "DROP"])
def test_an_uneven_list_has_no_object_to_drop(config, engine, policy):
    record = detection_record(boxes=[GOOD, OTHER, GOOD], labels=[1, 2])
    with pytest.raises(REFUSED, match="groundtruth_classes: 2 for 3"):
        boxes_of(config([record], f"{engine} on_bad_annotation: {policy}"))


def test_boxes_under_the_users_own_keys_are_checked_too(config, engine):
    def record(box):
        return tensor.encode({"image": pixels(), "groundtruth_boxes": np.float32([GOOD, box])})

    assert boxes_of(config([record([0, 0, 0, 0])], engine)) == [[GOOD]]
    with pytest.raises(REFUSED, match="in pixels"):
        boxes_of(config([record([1, 1, 5, 5])], engine))


def test_a_frame_of_a_sequence_is_mended_as_an_image_is(config, pets):
    record = sequence_record([pixels()], [[[0, 0, 0, 1], [0, 0, 1.5, 1]]], [["cat", "dog"]])
    ((_, labels),) = train_input(config([record], pets))
    assert labels["num_groundtruth_boxes"] == 1
    assert labels["groundtruth_boxes"][0, 0].numpy().tolist() == [0, 0, 1, 1]


@pytest.mark.parametrize(
    ("name", "slips", "others"),
    [
        ("dog", ["Dog", " dog\r", "dogs", "dgo", "dogg", "'dog'"], ["hog", "do", "hot dog", ""]),
        ("car", ["CAR"], ["cat", "cart", "carrot"]),
        ("horse", ["hrose", "hors"], ["house", "mouse"]),
        ("traffic light", ["traffic_light", "TrafficLight", "trafic light"], ["traffic sign"]),
        ("person", ["persan", "persons"], ["person 2"]),
        ("café", ["cafe"], ["cake"]),
        ("class_10", ["Class 10"], ["class_1", "class_11", "class_01"]),
        ("A+", ["a+"], ["A-", "B+"]),
    ],
)
def test_a_slip_is_told_from_another_class(name, slips, others):
    meant = [Vocabulary.of({name: 1}).meant_by(text.encode()) for text in slips + others]
    assert meant == [name] * len(slips) + [""] * len(others)


def test_a_label_map_must_match_some_record_however_late(config, pets):
    birds, pets = [detection_record(boxes=[GOOD], text=["bird"])] * 300, pets + "engine: BATCH"
    with pytest.raises(ConfigError, match='such as "bird", is in the label map'):
        dataset_builder.build(config(birds, pets))
    dataset_builder.build(config([*birds, detection_record(boxes=[GOOD], text=["dog"])], pets))


@pytest.mark.parametrize("stray", [0, 3])
def test_an_id_without_a_column_is_refused_or_dropped(config, engine, stray):
    records = [detection_record(boxes=[OTHER, GOOD], labels=[stray, 2])]
    with pytest.raises(REFUSED, match=f"outside 1 to 2 .{stray}"):
        list(train_input(config(records, engine)))
    ((_, labels),) = train_input(config(records, engine + "on_bad_annotation: DROP"))
    assert labels["num_groundtruth_boxes"] == 1
    assert labels["groundtruth_boxes"][0, 0].numpy().tolist() == GOOD
    assert labels["groundtruth_classes"][0, 0].numpy().tolist() == [0, 1]


def test_dense_classes_take_a_subset_but_no_id_beyond_it(config, tmp_path):
    path = write_label_map(tmp_path / "map.pbtxt", "cat", text='item { name: "dog" id: 3 }')
    text = f'label_map_path: "{path}" output {{ form: KERAS }}'

    def classes(ids):
        records = [detection_record(boxes=[GOOD] * len(ids), labels=ids)]
        ((_, targets),) = dataset_builder.build(config(records, text), 1)
        return targets["labels"].numpy().tolist()

    assert classes([3, 2, 1] * 50) == [[1, 0] * 50]
    assert classes([1] * 150) == [[0] * 150]
    for stray in (0, 4):
        with pytest.raises(REFUSED, match="dense_classes has no place"):
            classes([1, stray])


def test_the_default_limit_of_boxes_cuts_nothing(config, engine):
    few, many = (detection_record(boxes=[GOOD] * n, labels=[1] * n) for n in (1, 101))
    with pytest.raises(DataError, match=r"record 1: 1 box.*Set max_number_of_boxes"):
        train_input(config([few, many], engine))
    doubled = (
        "data_augmentation_options { random_self_concat_image { concat_vertical_probability: 1 } }"
    )
    half = detection_record(boxes=[GOOD] * 51, labels=[1] * 51)
    with pytest.raises(REFUSED, match=r"record 0: .*Set max_number_of_boxes"):
        list(train_input(config([half], engine), doubled))
    ((_, labels),) = train_input(config([many], engine), "max_number_of_boxes: 100")
    assert labels["num_groundtruth_boxes"] == 100


def test_a_form_without_weights_has_no_ignored_object(config):
    extra = {
        "o/weight": [1.0, 0, 1],
        "o/mask/weight": [1.0, 1, 0],
        "o/mask": [png(np.ones((6, 8)))] * 3,
    }
    records = [detection_record(boxes=[GOOD] * 3, labels=[1, 2, 3], extra=extra)]
    ((_, targets),) = dataset_builder.build(config(records, MASKS + "output { form: KERAS }"), 1)
    assert targets["labels"].numpy().tolist() == [[0]]
    (batch,) = dataset_builder.build(config(records, MASKS + "output {}"), 1)
    assert batch["groundtruth_weights"].numpy().tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    "text",
    [
        f"engine: GRAPH {SMALL_CROP}",
        "engine: GRAPH step { random_square_crop_by_scale { scale_min: 0.3 scale_max: 0.3 } }",
        f"engine: BATCH {SMALL_CROP}",
        "step { random_affine { min_scale: 3 max_scale: 3 min_visible: 0 } }",
        "step { random_mosaic { height: 32 width: 32 min_scale: 4 max_scale: 4 min_visible: 0 } }",
    ],
)
def test_a_crop_drops_just_the_objects_whose_masks_it_empties(config, text):
    corner, whole = np.zeros((32, 32)), np.ones((32, 32))
    corner[:2, :2] = 1
    masks = {"o/mask": [png(corner), png(whole), png(0 * whole)]}
    records = [detection_record(pixels(32, 32), [[0, 0, 1, 1]] * 3, labels=[1, 2, 3], extra=masks)]

    def objects(policy):
        both = config(records * 6, f"{MASKS} {text} seed: 1 on_bad_annotation: {policy}")
        for example in dataset_builder.build(both):
            areas = example["groundtruth_instance_masks"].numpy().sum(axis=(1, 2))
            yield from zip(example["groundtruth_classes"].numpy().tolist(), areas, strict=True)

    kept = list(objects("KEEP"))
    assert (1, 0) in kept
    assert list(objects("FAIL")) == [each for each in kept if each != (1, 0)]


def turned(array, kind):
    """A file that a viewer shows a quarter turn clockwise."""
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(array).convert("P" if array.ndim == 2 else "RGB").save(file, kind, exif=exif)
    return file.getvalue()


def test_an_exif_turn_leaves_no_mask_behind(config, engine):
    mask, text = np.uint8(np.arange(48).reshape(6, 8) < 11), engine + "apply_exif_orientation: true"
    record = detection_record(
        turned(pixels(), "JPEG"), [GOOD], labels=[1], extra={"o/mask": [png(mask)]}
    )
    with pytest.raises(REFUSED, match="height and width swapped"):
        boxes_of(config([record], text + MASKS))
    text += ' feature { key: "image" type: IMAGE } feature { key: "mask" type: IMAGE channels: 1 }'

    def mask_of(file):
        both = {"image": feature(turned(pixels(), "JPEG")), "mask": feature(file)}
        record = tf.train.Example(features={"feature": both}).SerializeToString()
        (example,) = dataset_builder.build(config([record], text))
        return example["mask"].numpy()[..., 0]

    np.testing.assert_array_equal(mask_of(turned(mask, "PNG")), np.rot90(mask, -1))
    with pytest.raises(REFUSED, match="height and width swapped"):
        mask_of(png(mask))


@pytest.mark.parametrize("side", [4, 16])
def test_a_preprocess_of_another_size_than_the_resizers_is_refused(config, side):
    def preprocess(images):
        return tf.image.resize(images, [side, side]), tf.constant([[side, side, 3]])

    records = [detection_record(boxes=[GOOD], labels=[1])]
    with pytest.raises(REFUSED, match=r"misplace their boxes|of pixels cut"):
        list(
            itertools.islice(
                train_input(config(records), "", SimpleNamespace(preprocess=preprocess)), 1
            )
        )
