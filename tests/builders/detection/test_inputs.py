import types

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from bakeline.builders import decoder_builder, inputs
from bakeline.builders.planning import input_plan
from bakeline.data.steps.detection import resizers
from bakeline.data.tf.example import Context
from bakeline.data.tf.graph import fusing
from bakeline.data.tf.layouts import records
from bakeline.data.tf.steps import fast_path, forms, model_inputs
from bakeline.data.tf.steps import transform as stages
from bakeline.protos.pipeline_pb2 import TrainEvalPipelineConfig
from tests import detection_records
from tests.support import write_records

BOXES = [[0, 0, 0.5, 0.5], [0.25, 0.5, 1, 1], [0.5, 0, 1, 0.25]]
MASKS = "groundtruth_instance_masks"
PNG_MASKS = "load_instance_masks: true mask_type: PNG_MASKS"
CROPS = """data_augmentation_options { random_horizontal_flip {} }
    data_augmentation_options { ssd_random_crop {} }"""


def configs(folder, stored, *, reader="", train="", size=8):
    path = write_records(folder / "records", stored)
    text = f"""
        model {{ ssd {{
          num_classes: 3
          image_resizer {{ fixed_shape_resizer {{ height: {size} width: {size} }} }}
          feature_extractor {{ type: "ssd_mobilenet_v2" }}
        }} }}
        train_config {{ batch_size: {len(stored)} {train} }}
        train_input_reader {{
          tf_record_input_reader {{ input_path: "{path}" }} shuffle: false num_epochs: 1 seed: 3
          {reader}
        }}"""
    return text_format.Merge(text, TrainEvalPipelineConfig())


def first_batch(config, **options):
    dataset = inputs.train_input(
        config.train_config, config.train_input_reader, config.model, **options
    )
    features, labels = next(dataset.as_numpy_iterator())
    return features | labels


def masked_record(count, image=None):
    image = detection_records.pixels(24, 32) if image is None else image
    masks = [
        detection_records.png(detection_records.pixels(24, 32, 1, seed) > 127)
        for seed in range(count)
    ]
    labels = [1, 2, 3][:count]
    return detection_records.detection_record(
        image, BOXES[:count], labels=labels, extra={"o/mask": masks}
    )


def transform(example, **options):
    def preprocess(images):
        return images, tf.shape(images)[None, 1:]

    example = {"image": detection_records.pixels(), **example}
    return inputs.transform_input_data(example, preprocess, resizers.Resizer(), 3, **options)


def test_removed_and_merged_boxes_take_every_row_along():
    boxes = np.float32([[np.nan, 0, 1, 1], BOXES[0], BOXES[1], BOXES[2], BOXES[1]])
    example = {
        "groundtruth_boxes": boxes,
        "groundtruth_classes": [1, -1, 1, 2, 3],
        "groundtruth_track_ids": [10, 11, 12, 13, 14],
        "mine": "kept",
    }
    result = transform(example, merge_multiple_boxes=True)
    assert result["groundtruth_track_ids"].numpy().tolist() == [12, 13]
    assert result["groundtruth_classes"].numpy().tolist() == [[1, 0, 1], [0, 1, 0]]
    assert (result["num_groundtruth_boxes"], result["mine"]) == (2, "kept")


def test_missing_scores_put_class_1_in_column_0():
    example = {
        "groundtruth_boxes": BOXES[:1],
        "groundtruth_classes": [1],
        "multiclass_scores": np.float32([]),
    }
    result = transform(example, use_multiclass_scores=True)
    assert result["groundtruth_classes"].numpy().tolist() == [[1, 0, 0]]


def test_keypoint_weights():
    example = {"groundtruth_keypoints": [[[0.5, 0.5], [np.nan, np.nan], [0.1, 0.1]]]}
    result = transform(example, keypoint_type_weight=[2, 3, 4])
    assert result["groundtruth_keypoint_weights"].numpy().tolist() == [[2, 0, 4]]


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({"groundtruth_image_classes": [4]}, "outside 1 to num_classes"),
        ({"groundtruth_boxes": BOXES, "groundtruth_classes": [1]}, "Each box needs a row"),
        ({"groundtruth_boxes": [[0.5, 0, 0.25, 1]]}, "below its minimum"),
    ],
)
def test_unusable_labels_are_errors(example, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        transform(example)


def test_padding_context_features(caplog):
    example = {"context_features": tf.ones([3, 2]), "mine": 5}
    padded = inputs.pad_input_data_to_static_shapes(example, 4, 3, None, 2, 3)
    assert padded["context_features"].numpy().tolist() == [[1, 1, 0]] * 2
    assert (padded["valid_context_size"], padded["mine"]) == (3, 5)
    assert "1 context feature(s) cut" in caplog.text
    with pytest.raises(ValueError, match="max_num_context_features"):
        inputs.pad_input_data_to_static_shapes(example, 4, 3)


@pytest.mark.parametrize("last", ["", "data_augmentation_options { random_pad_image {} }"])
def test_the_fast_path_matches_the_plain_stages(tmp_path, last):
    record = masked_record(3)
    config = configs(tmp_path, [record], reader=PNG_MASKS, train=CROPS + last)
    reader = config.train_input_reader
    detection = input_plan.for_training(config.train_config, reader, config.model, None)
    plan = detection.to_plan(1, None)
    ((_, fast),) = fusing.fused(plan)
    assert isinstance(fast, fast_path.FastTransform)
    for seed in range(6):
        origin = tf.constant([seed, 0, 0, 0], tf.int64)

        def augment(example, context=Context(origin, 0)):  # noqa: B008
            example = {**example, "image": tf.cast(example["image"], tf.float32)}
            for step in detection.augmentations:
                example = forms.apply(step, example, context)
            return example

        got = forms.apply(fast, records.decode(plan.records.layout, record), Context(origin, 0))
        decoded = decoder_builder.build(reader).decode(record)
        wanted = stages.apply(detection.transform, decoded, augment)
        wanted = model_inputs.pad(plan.form, wanted)
        assert got.keys() == wanted.keys()
        for key in (key for key in wanted if wanted[key].dtype != tf.string):
            np.testing.assert_allclose(got[key], wanted[key], atol=1e-5, err_msg=key)


def test_compact_masks_are_the_same_masks(tmp_path, caplog):
    stored = [masked_record(0), masked_record(3), masked_record(1)]
    full = first_batch(configs(tmp_path, stored, reader=PNG_MASKS, train="max_number_of_boxes: 2"))
    assert "record 1: 1 box(es) cut at the limit of 2" in caplog.text
    compact = first_batch(configs(tmp_path, stored, reader=f"{PNG_MASKS} compact_masks: true"))
    assert (full[MASKS].dtype, full[MASKS].shape) == (np.float32, (3, 2, 8, 8))
    assert (compact[MASKS].dtype, compact[MASKS].shape) == (np.uint8, (3, 3, 8, 8))
    np.testing.assert_array_equal(full[MASKS], compact[MASKS][:, :2])
    np.testing.assert_array_equal(full["hash"], compact["hash"])
    assert len(set(full["hash"])) == 3


def test_approximate_pixels_are_close_and_labels_exact(tmp_path):
    ramps = np.mgrid[:192, :256, :3]
    image = np.uint8(ramps[0] * 0.5 + ramps[1] * 0.3 * ramps[2])
    stored = [masked_record(3, detection_records.jpeg(image))] * 7 + [masked_record(3, image)]
    exact, rough = (
        first_batch(configs(tmp_path, stored, reader=PNG_MASKS + option, train=CROPS, size=48))
        for option in ("", " approximate_pixels: true")
    )
    change = 127.5 * np.abs(exact.pop("image") - rough.pop("image"))
    assert 0 < change.mean() < 2
    assert not change[-1].any()  # the PNG
    np.testing.assert_equal(rough, exact)


def test_training_takes_one_frame_of_a_sequence(tmp_path):
    stored = detection_records.sequence_record(
        [detection_records.pixels()] * 2, [BOXES, BOXES[1:2]], ["aaa", "b"]
    )
    label_map = detection_records.write_label_map(tmp_path / "labels", "a", "b")
    reader = f'label_map_path: "{label_map}" include_source_id: true strict: true'
    batch = first_batch(configs(tmp_path, [stored] * 16, reader=reader))
    drawn = set(zip(batch["source_id"], batch["num_groundtruth_boxes"], strict=True))
    assert drawn == {(b"frame-0", 3), (b"frame-1", 1)}
    with pytest.raises(tf.errors.InvalidArgumentError, match="record 0: frame_index is 2"):
        first_batch(configs(tmp_path, [stored], reader=f"{reader} frame_index: 2"))


def test_a_cached_record_keeps_the_id_that_is_its_hash(tmp_path):
    example = tf.train.Example.FromString(masked_record(1))
    stored = [example.SerializeToString(deterministic=True)]
    config = configs(tmp_path, stored, reader="cache_gib: 1 include_source_id: true")
    dataset = inputs.train_input(config.train_config, config.train_input_reader, config.model)
    first, cached = ([features["source_id"].numpy() for features, _ in dataset] for _ in range(2))
    assert first == cached


def test_a_model_may_rely_on_autograph(tmp_path):
    def preprocess(images):
        if tf.reduce_max(images) > 1:
            images = tf.ones_like(images)
        return images, tf.shape(images)[None, 1:]

    config = configs(tmp_path, [detection_records.detection_record(detection_records.pixels(8, 8))])
    batch = first_batch(config, model=types.SimpleNamespace(preprocess=preprocess))
    assert (batch["image"] == 1).all()


def test_configs_are_checked_and_left_alone(tmp_path):
    config = configs(tmp_path, [masked_record(1)])
    config.eval_config.force_no_resize = True
    before = config.SerializeToString()
    dataset = inputs.eval_input(config.eval_config, config.train_input_reader, config.model)
    assert next(iter(dataset))[0]["image"].shape == (1, 24, 32, 3)
    assert config.SerializeToString() == before
    with pytest.raises(TypeError, match="train_config must be a TrainConfig"):
        inputs.train_input(config.eval_config, config.train_input_reader, config.model)


def test_the_predict_input_fn(tmp_path):
    record = detection_records.detection_record(np.full((3, 5, 3), 255, np.uint8))
    config = configs(tmp_path, [record])
    receiver = inputs.create_predict_input_fn(config.model, config.train_input_reader)()
    fed = receiver.receiver_tensors[inputs.SERVING_FED_EXAMPLE_KEY]
    with tf.compat.v1.Session(graph=fed.graph) as session:
        features = session.run(receiver.features, {fed: record})
    np.testing.assert_allclose(features["image"], np.ones((1, 8, 8, 3)), atol=1e-6)
    assert features["true_image_shape"].tolist() == [[8, 8, 3]]


def test_the_first_bad_record_of_a_batch_is_named(tmp_path):
    stored = [masked_record(1)] * 16
    stored[10] = stored[13] = detection_records.detection_record(b"no image")
    config = configs(tmp_path, stored)
    batches = iter(
        inputs.train_input(
            config.train_config, config.train_input_reader, config.model, params={"batch_size": 8}
        )
    )
    next(batches)
    with pytest.raises(tf.errors.InvalidArgumentError, match="record 10: The image is no JPEG"):
        next(batches)


@pytest.mark.parametrize("by_text", [True, False])
def test_a_box_without_a_class_is_removed_with_one_warning(tmp_path, caplog, by_text):
    label_map = detection_records.write_label_map(tmp_path / "labels", "a", "b")
    extra = {"o/class/text": [b"a", b"dgo", b"b"]} if by_text else {}
    stored = detection_records.detection_record(
        detection_records.pixels(), BOXES, labels=[1, -1, 2], extra=extra
    )
    batch = first_batch(
        configs(tmp_path, [stored], reader=f'label_map_path: "{label_map}" on_bad_annotation: KEEP')
    )
    assert batch["num_groundtruth_boxes"].tolist() == [2]
    (warning,) = (message for message in caplog.messages if "record 0" in message)
    assert ("label map lacks ('dgo')" if by_text else "a class below 0 (-1)") in warning


def test_training_starts_at_a_step_with_the_same_augmentations(tmp_path):
    stored = [masked_record(count) for count in (1, 2, 3)]
    config = configs(tmp_path, stored, reader="shuffle_mode: GLOBAL", train=CROPS)
    config.train_input_reader.shuffle, config.train_input_reader.num_epochs = True, 3
    parts = config.train_config, config.train_input_reader, config.model
    whole = list(inputs.train_input(*parts).as_numpy_iterator())
    resumed = inputs.create_train_input_fn(*parts, start_step=2)()
    np.testing.assert_equal(list(resumed.as_numpy_iterator()), whole[2:])
