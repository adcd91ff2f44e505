import re

import pytest
from absl import flags
from google.protobuf import text_format

import bakeline
from bakeline.errors import ConfigError

READER = """
tf_record_input_reader { input_path: "a" } seed: 1 feature { key: "n" type: INT64 }
step { random_horizontal_flip {} } step { bake_skeleton { anisotropy: [1, 1, 1] } }
"""
SEGMENTATION = 'tf_record_input_reader { input_path: "a" repetitions: 2 }'
PIPELINE = """
model { ssd { num_classes: 1 loss {} } } train_config { batch_size: 2 }
train_input_reader { tf_record_input_reader { input_path: "a" } }
eval_input_reader { name: "val" tf_record_input_reader { input_path: "b" } }
"""


@pytest.fixture
def load(tmp_path):
    def load(text, *settings, more=()):
        (path := tmp_path / "a.config").write_text(text)
        bakeline.define_flags(values := flags.FlagValues(), config=path)
        values(["script", *more, *(f"--set={setting}" for setting in settings)])
        return bakeline.config_from_flags(values)

    return load


@pytest.mark.parametrize(
    ("setting", "old", "new"),
    [
        (r"label_map_path=C:\to, a=b", "seed", r'label_map_path: "C:\\to, a=b" seed'),
        ("name='007'", "seed", 'name: "007" seed'),
        ("seed=010", "seed: 1", "seed: 10"),
        ("seed = 1e3", "seed: 1", "seed: 1000"),
        ("seed=", "seed: 1", ""),
        ("shuffle=False", "seed", "shuffle: false seed"),
        ("engine=batch", "seed", "engine: BATCH seed"),
        ('input_path=[0-9]*, "b,c"', '"a"', '["[0-9]*", "b,c"]'),
        ("tf_record_input_reader.input_path+=b", '"a"', '["a", "b"]'),
        ("step[0].probability=.25", "flip {}", "flip { probability: 0.25 }"),
        ("step.random_horizontal_flip.probability=1", "flip {}", "flip { probability: 1 }"),
        ("step[bake_skeleton].anisotropy=[1, 2, 3.5]", "1, 1, 1", "1, 2, 3.5"),
        ("step[-1].bake_skeleton.anisotropy[1]=4", "1, 1, 1", "1, 4, 1"),
        ("step[0]={ random_vertical_flip {} }", "horizontal", "vertical"),
        ("step[0]=", "step { random_horizontal_flip {} }", ""),
        ("step+={ skeleton_to_mask {} }", "] } }", "] } } step { skeleton_to_mask {} }"),
        ("feature[n].type=float", "INT64", "FLOAT"),
        ("output={}", "seed", "output {} seed"),
    ],
)
def test_a_setting_does_what_an_edit_of_the_file_does(load, setting, old, new):
    found = load(READER, setting)
    assert found == text_format.Parse(READER.replace(old, new), type(found)())


@pytest.mark.parametrize(
    ("text", "setting", "message"),
    [
        (READER, "shuffle", "as in num_epochs=1"),
        (READER, "shufle=1", 'Did you mean "shuffle"'),
        (READER, "step[0].probabilty=1", 'flip has no field "probabilty". Did you mean "prob'),
        (READER, "engine=fast", "one of GRAPH, BATCH"),
        (READER, "seed=1.5", "whole number"),
        (READER, "num_epochs=-1", "out of range"),
        (READER, "seed.x=1", "is a value"),
        (READER, "seed[0]=1", "is no list"),
        (READER, "output=3", "is a block"),
        (READER, "step[2].probability=1", "has 2 item"),
        (READER, "step.probability=1", "step[0] random_horizontal_flip, step[1] bake_skeleton"),
        (READER, "step[0].random_vertical_flip.probability=1", "would replace"),
        (READER, "volume_input_reader={}", "would replace"),
        (SEGMENTATION * 2, "input_path=b", "tf_record_input_reader[1]"),
        (PIPELINE, "shuffle=1", "train_input_reader.shuffle or eval_input_reader.shuffle"),
        (PIPELINE + "eval_input_reader {}", "eval_input_reader.seed=1", "reader[0] val"),
        ("train_input_reader {}", "eval_input_reader.seed=1", "has no eval_input_reader"),
    ],
)
def test_a_wrong_setting_is_explained(load, text, setting, message):
    with pytest.raises(ConfigError, match=f"^{re.escape(setting)} cannot.*{re.escape(message)}"):
        load(text, setting)


def test_a_pipelines_own_readers_are_changed(load):
    settings = "eval_input_reader.input_path=c", "eval_input_reader[val].seed=3"
    configs = load(PIPELINE, *settings, "model.num_classes=7", more=["--batch_size=5"])
    (reader,) = configs["eval_input_configs"]
    assert (reader.tf_record_input_reader.input_path, reader.seed) == (["c"], 3)
    assert (configs["model"].ssd.num_classes, configs["train_config"].batch_size) == (7, 5)


def test_the_segmentation_dialect_is_changed_too(load):
    (block,) = load(SEGMENTATION, "input_path=b").tf_record_input_reader
    assert (block.input_path, block.repetitions) == (["b"], 2)
    configs = load(f"eval_input_reader {{ {SEGMENTATION} }}", "eval_config.ignore_label=9")
    assert configs["eval_input_config"].ignore_label == [9]


@pytest.mark.parametrize(
    ("text", "stray"),
    [
        (READER + "ignore_label: 255", "ignore_label"),
        (PIPELINE.replace('name: "val"', "ignore_label: 255"), "ignore_label"),
        (SEGMENTATION + " ignore_label: 255 step {}", "step"),
    ],
)
def test_a_field_of_the_other_dialect_is_named(load, text, stray):
    with pytest.raises(ConfigError, match=f'Remove "{stray}"'):
        load(text)


def test_the_flags_are_in_the_scripts_help_and_the_config_is_needed():
    bakeline.define_flags(values := flags.FlagValues())
    assert "--set" in values.main_module_help()
    values(["script"])
    with pytest.raises(ConfigError, match="--config must be given"):
        bakeline.config_from_flags(values)
