"""Both historical forms of dataset_builder.build, and what it reports."""

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from bakeline.builders import dataset_builder, inputs
from bakeline.data import dataset_util as util
from bakeline.protos import input_reader_pb2
from bakeline.protos.model_pb2 import DetectionModel
from bakeline.protos.train_pb2 import TrainConfig
from tests.support import reader, write_records

ONCE = "shuffle: false num_epochs: 1 "

FULL = ONCE + "drop_remainder: true "


def record(boxes):
    features = {
        "image/encoded": util.bytes_feature(tf.io.encode_png(np.full((4, 5, 3), 9, "u1")).numpy()),
        "image/object/class/label": util.int64_list_feature(range(1, boxes + 1)),
    }
    for name, value in {"ymin": 0, "xmin": 0, "ymax": 1, "xmax": 0.5}.items():
        features[f"image/object/bbox/{name}"] = util.float_list_feature([value] * boxes)
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("d") / "a.record", map(record, [1, 3, 2]))


def one_hot(example):
    classes = example["groundtruth_classes"]
    return {**example, "groundtruth_classes": tf.one_hot(classes - 1, 3), "mine": classes * 10}


def test_the_2018_form_pads_cuts_and_warns(path, caplog):
    (batch,) = dataset_builder.build(reader(path, text=FULL), one_hot, 2, 2, 3, [4, 6])
    assert batch["groundtruth_classes"].numpy().tolist() == [
        [[1, 0, 0], [0, 0, 0]],
        [[1, 0, 0], [0, 1, 0]],
    ]
    assert batch["num_groundtruth_boxes"].numpy().tolist() == [1, 2]
    assert batch["mine"].numpy().tolist() == [[10, 0, 0], [10, 20, 30]]
    assert batch["image"][0, 0, :, 0].numpy().tolist() == [9, 9, 9, 9, 9, 0]
    assert "a.record, record 1: 1 box(es) cut at the limit of 2" in caplog.text
    assert "1 example(s) dropped with the last, short batch" in caplog.text


def test_sizes_are_static_in_a_batch_and_ignored_without_one(path):
    sizes = {"max_num_boxes": 4, "spatial_image_shape": [4, 5]}
    specs = dataset_builder.build(reader(path, text=FULL), None, 3, **sizes).element_spec
    assert specs["image"].shape == [3, 4, 5, 3]
    assert specs["groundtruth_boxes"].shape == [3, 4, 4]
    single = dataset_builder.build(reader(path, text=ONCE), **sizes)
    assert [len(example["groundtruth_boxes"]) for example in single] == [1, 3, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [({"batch_size": 3, "max_num_boxes": 2}, "record 1: 1 box"), ({"batch_size": 2}, "dropped")],
)
def test_strict_makes_each_loss_an_error(path, options, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"{message}.*strict"):
        list(dataset_builder.build(reader(path, text=FULL + "strict: true"), **options))


def test_warnings_thin_out_and_keep_count(path, caplog):
    config = reader(path, text="shuffle: false num_epochs: 12")
    list(dataset_builder.build(config, batch_size=3, max_num_boxes=2))
    assert caplog.text.count("cut at the limit of 2. Raise") == 2
    assert "That makes 10 so far" in caplog.text


def test_a_transform_gets_autograph(path):
    def count(example):
        if example["num_groundtruth_boxes"] > 1:
            return 1
        return 0

    dataset = dataset_builder.build(reader(path, text=ONCE), transform_input_data_fn=count)
    assert list(dataset.as_numpy_iterator()) == [0, 1, 1]


def test_reduce_to_frame_fn_runs_before_the_transform(path):
    def doubled(dataset, map_fn, batch_size, config):
        twice = dataset.flat_map(lambda example: tf.data.Dataset.from_tensors(example).repeat(2))
        return map_fn(twice, lambda e: {"n": e["num_groundtruth_boxes"]}, batch_size, config)

    dataset = dataset_builder.build(reader(path, text=ONCE), 6, lambda e: -e["n"], None, doubled)
    assert next(iter(dataset)).numpy().tolist() == [-1, -1, -3, -3, -2, -2]


def test_a_supervisor_starts_the_iterator(path):
    with tf.Graph().as_default():
        dataset = dataset_builder.build(reader(path, text=ONCE), batch_size=3)
        batch = util.make_initializable_iterator(dataset).get_next()
        with tf.compat.v1.train.Supervisor().prepare_or_wait_for_session() as session:
            assert session.run(batch)["num_groundtruth_boxes"].tolist() == [1, 3, 2]


def test_a_reader_of_the_object_detection_package_is_accepted(path):
    schema = descriptor_pb2.FileDescriptorProto(name="od.proto", package="object_detection.protos")
    fields = schema.message_type.add(name="InputReader").field
    fields.add(name="tf_record_input_reader", number=8, type="TYPE_BYTES")
    fields.add(name="num_epochs", number=5, type="TYPE_UINT32")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(schema)
    descriptor = pool.FindMessageTypeByName("object_detection.protos.InputReader")
    paths = input_reader_pb2.TFRecordInputReader(input_path=[str(path)]).SerializeToString()
    theirs = message_factory.GetMessageClass(descriptor)(tf_record_input_reader=paths, num_epochs=2)
    assert len(list(dataset_builder.build(theirs))) == 6


def test_datasets_have_the_tf1_methods(path, engine):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = dataset_builder.build(reader(path, text=ONCE + engine))
        counts = dataset.map(lambda example: example["num_groundtruth_boxes"]).batch(3)
        iterator = counts.make_initializable_iterator()
        session.run(iterator.initializer)
        for each in (iterator, counts.make_one_shot_iterator()):
            assert session.run(each.get_next()).tolist() == [1, 3, 2]
    assert hasattr(dataset, "state_dict") == ("BATCH" in engine)


def test_so_have_the_input_functions_datasets(path, engine):
    ssd = {
        "num_classes": 3,
        "image_resizer": {"fixed_shape_resizer": {"height": 2, "width": 2}},
        "feature_extractor": {"type": "ssd_mobilenet_v2"},
    }
    configs = TrainConfig(batch_size=3), reader(path, text=ONCE + engine), DetectionModel(ssd=ssd)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = inputs.train_input(*configs).make_initializable_iterator()
        session.run(iterator.initializer)
        assert session.run(iterator.get_next())[1]["num_groundtruth_boxes"].tolist() == [1, 3, 2]
