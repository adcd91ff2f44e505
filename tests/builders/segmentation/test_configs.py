from pathlib import Path

import pytest

from bakeline.builders import config_util
from bakeline.builders.dataset_builder import build
from bakeline.builders.planning import segmentation_plan
from bakeline.errors import ConfigError
from bakeline.protos import input_reader_pb2, segmentation_reader_pb2
from tests.builders.segmentation.scenes import CONFIGS, block, reader, write_block


def saved(text):
    Path("a.config").write_text(text)
    return "a.config"


@pytest.fixture
def records():
    Path("records").mkdir()
    write_block("records/town_train.record", 12, (32, 64))
    write_block("records/dashcam_train.record", 8, (10, 12))
    write_block("records/fog_train.record", 2, (40, 70))


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        (block("a") + "shuffle: false queue_capacity: 5", input_reader_pb2),
        (block("a") + block("b") + 'label_map_path: "x"', input_reader_pb2),
        (block("a") + block("b"), segmentation_reader_pb2),
        (block("a", "repetitions: 2"), segmentation_reader_pb2),
        (block("a") + "ignore_label: 0", segmentation_reader_pb2),
    ],
)
def test_the_dialect_is_picked_before_merging(text, dialect):
    assert isinstance(config_util.read_input_reader(saved(text)), dialect.InputReader)


def test_scripts_edit_the_reader_of_a_data_file(records):
    model = saved("model { icnet { depth: 3 } } train_config { batch_size: 4 optimizer {} }")
    config = config_util.read_config(model, CONFIGS / "mixed_sources.config").input_reader
    assert sum(s.quota.per_epoch for s in segmentation_plan.to_plan(config).records.sets) == 28
    config.shuffle = False
    config.tf_record_input_reader.pop()
    count = sum(source.num_examples for source in config.tf_record_input_reader)
    (batch,) = build(config, num_epoch=1, batch_size=count)
    assert batch["image"].shape == (20, 32, 64, 3)
    assert batch["image_name"][12] == b"dashcam_train.record0"


def test_a_pipeline_file_gives_its_readers_and_steps(records):
    path = CONFIGS / "older_pipeline.config"
    pipeline = config_util.read_config(path)
    assert (pipeline.eval_input_reader.num_examples, pipeline.eval_input_reader.shuffle) == (
        6,
        False,
    )
    assert pipeline.ood_eval_input_reader.ignore_label == [255]
    configs = config_util.get_configs_from_pipeline_file(path, "train_config { batch_size: 3 }")
    assert configs["ood_eval_input_config"] == pipeline.ood_eval_input_reader
    train = configs["train_config"]
    dataset = build(
        configs["train_input_config"], batch_size=train.batch_size, steps=train.preprocessor_step
    )
    assert dataset.element_spec["labels_class"].shape == (3, 25, 25, 1)
    assert next(iter(dataset))["image"].shape == (3, 25, 25, 3)


def test_eval_config_pads_with_its_own_ignore_label():
    padded = "eval_input_type { padded_eval_input { height: 7 width: 9 } }"
    text = f"eval_config {{ ignore_label: 50 {padded} }} eval_input_reader {{ {block('a')} }}"
    pipeline = config_util.read_config(saved(text))
    write_block("a", 1)
    kind = pipeline.eval_config.eval_input_type
    (example,) = build(pipeline.eval_input_reader, 1, eval_input_type=kind).as_numpy_iterator()
    assert (example["labels_class"] == 50).sum() == 7 * 9 - 6 * 8


def test_typos_and_swapped_files_are_refused():
    with pytest.raises(ConfigError, match='Did you mean "rheight"'):
        config_util.read_input_reader(saved(block("a", "num_examples: 1 rhieght: 2")))
    with pytest.raises(ConfigError, match="bare reader"):
        config_util.read_config(CONFIGS / "single_source.config", CONFIGS / "noise_ood.config")


def test_fields_without_effect_are_named(caplog):
    text = block(write_block("a", 1)) + block("b", "repetitions: 0")
    text += "equal_mix: true min_after_dequeue: 1 shuffle_buffer: 7 queue_capacity: 9"
    assert segmentation_plan.to_plan(reader(text)).order.record_buffer == 7
    for name in ("equal_mix", "min_after_dequeue", "queue_capacity"):
        assert f"{name} has no effect" in caplog.text
    assert "2 (b) is left out" in caplog.text
