import pytest
from google.protobuf import text_format

from bakeline.builders import config_util
from bakeline.errors import ConfigError
from bakeline.protos import image_resizer_pb2, model_pb2, pipeline_pb2

PIPELINE = """
model {
  ssd {
    num_classes: 3
    box_coder { faster_rcnn_box_coder { y_scale: 10.0 } }
    image_resizer { fixed_shape_resizer { height: 30 width: 40 } }
    feature_extractor { type: 'ssd_mobilenet_v2' conv_hyperparams { activation: RELU_6, } }
  }
}
train_config: {
  batch_size: 8; batch_size: 4
  optimizer { momentum_optimizer: { learning_rate: { steps: [1, 2] } } }
  fine_tune_checkpoint: "PATH_TO_BE_CONFIGURED/model.ckpt"
  fine_tune_checkpoint_version: V2
  data_augmentation_options { random_horizontal_flip {} }
}
train_input_reader { tf_record_input_reader { input_path: "PATH_TO_BE_CONFIGURED/train" } }
eval_config { metrics_set: "coco_detection_metrics" use_moving_averages: false }
eval_input_reader { name: "first" }
eval_input_reader { name: "second" }
graph_rewriter { quantization { delay: 48000 } }
[my.extension] { size: 1 }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, override=None):
        (tmp_path / "pipeline.config").write_text(text)
        return config_util.get_configs_from_pipeline_file(tmp_path / "pipeline.config", override)

    return load


def test_a_pipeline_loads_without_a_word(load, caplog):
    configs = load(PIPELINE)
    assert not caplog.records
    assert config_util.get_number_of_classes(configs["model"]) == 3
    assert config_util.get_image_resizer_config(configs["model"]).fixed_shape_resizer.width == 40
    assert configs["train_config"].batch_size == 4
    assert configs["train_config"].fine_tune_checkpoint.endswith("model.ckpt")
    assert [reader.name for reader in configs["eval_input_configs"]] == ["first", "second"]
    assert configs["eval_input_config"].name == "first"
    assert "graph_rewriter_config" in configs


def test_absent_parts_have_no_key(load):
    expected = {"model", "train_config", "train_input_config", "eval_config", "eval_input_configs"}
    assert set(load("train_config {}")) == expected


def test_an_override_is_merged_on_top(load):
    configs = load(PIPELINE, "train_config { batch_size: 2 sync_replicas: true }")
    assert configs["train_config"].batch_size == 2
    assert len(configs["train_config"].data_augmentation_options) == 1


def test_edits_survive_the_trip_through_a_proto(load):
    configs = load(PIPELINE)
    configs["eval_input_config"].label_map_path = "edited"
    pipeline = config_util.create_pipeline_proto_from_configs(configs)
    assert pipeline.eval_input_reader[0].label_map_path == "edited"
    assert config_util.create_configs_from_pipeline_proto(pipeline) == configs


@pytest.mark.parametrize(
    ("right", "typo"),
    [
        ("input_path", "input_paht"),
        ("random_horizontal_flip", "random_horizontal_flop"),
        ("fixed_shape_resizer", "fixed_size_resizer"),
        ("height", "heigth"),
    ],
)
def test_a_typo_in_a_reader_step_or_resizer_is_an_error(load, right, typo):
    with pytest.raises(ConfigError, match=f'line .*"{typo}". Did you mean "{right}"'):
        load(PIPELINE.replace(right, typo))


def test_a_near_miss_elsewhere_is_an_error(load):
    with pytest.raises(ConfigError, match='Did you mean "data_augmentation_options"'):
        load(PIPELINE.replace("data_augmentation_options", "data_augmentation_option"))


def test_another_kind_of_file_is_refused(load):
    with pytest.raises(ConfigError, match="no pipeline file"):
        load('tf_record_input_reader { input_path: "train" }')


@pytest.mark.parametrize(
    ("resizer", "size"),
    [
        ("fixed_shape_resizer { height: 3 width: 4 }", [3, 4]),
        ("keep_aspect_ratio_resizer { max_dimension: 900 pad_to_max_dimension: true }", [900, 900]),
        ("keep_aspect_ratio_resizer {}", [-1, -1]),
        ("identity_resizer {}", [-1, -1]),
        ("conditional_shape_resizer {}", [-1, -1]),
        ("pad_to_multiple_resizer { multiple: 32 }", [-1, -1]),
    ],
)
def test_spatial_image_size(resizer, size):
    config = text_format.Parse(resizer, image_resizer_pb2.ImageResizer())
    assert config_util.get_spatial_image_size(config) == size


def test_empty_messages_are_refused():
    with pytest.raises(ValueError, match="image_resizer is empty"):
        config_util.get_spatial_image_size(image_resizer_pb2.ImageResizer())
    with pytest.raises(ValueError, match="no model"):
        config_util.get_number_of_classes(model_pb2.DetectionModel())


def test_each_block_may_have_a_file_of_its_own(tmp_path):
    texts = {
        "model": "ssd { num_classes: 3 loss {} }",
        "train": "batch_size: 5 optimizer {}",
        "train_input": 'name: "a"',
        "eval": "num_examples: 7",
        "eval_input": 'name: "b"',
        "graph_rewriter": "quantization { delay: 1 }",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    configs = config_util.get_configs_from_multiple_files(*(tmp_path / name for name in texts))
    assert config_util.create_pipeline_proto_from_configs(configs) == text_format.Parse(
        """model { ssd { num_classes: 3 } } train_config { batch_size: 5 } graph_rewriter {}
        train_input_reader { name: "a" } eval_config { num_examples: 7 }
        eval_input_reader { name: "b" }""",
        pipeline_pb2.TrainEvalPipelineConfig(),
    )
    alone = config_util.get_configs_from_multiple_files(eval_config_path=tmp_path / "eval")
    assert set(alone) == {"eval_config"}
    (tmp_path / "model").write_text(PIPELINE)
    with pytest.raises(ConfigError, match=r"line 2.*get_configs_from_pipeline_file"):
        config_util.get_configs_from_multiple_files(tmp_path / "model")


@pytest.mark.parametrize(
    ("model", "sizes"),
    [
        ("faster_rcnn { context_config { max_num_context_features: 9 } }", (9, 2057)),
        ("faster_rcnn { context_config { context_feature_length: 4 } }", (2000, 4)),
        ("ssd {}", (None, None)),
    ],
)
def test_context_sizes(model, sizes):
    config = text_format.Parse(model, model_pb2.DetectionModel())
    assert config_util.get_max_num_context_features(config) == sizes[0]
    assert config_util.get_context_feature_length(config) == sizes[1]
